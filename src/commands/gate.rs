//! `rowproof gate`.

use std::io::ErrorKind::ConnectionRefused;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use crate::options::{Options, duration};
use crate::report::{Format, Outcome, Output, not_compared, printable};
use crate::server::GateAnswer;

/// How much longer than `--timeout` the sidecar gets to answer.
const GRACE: Duration = Duration::from_secs(3);
const STARTING: Duration = Duration::from_secs(1);

pub fn run(options: &Options) -> Result<u8> {
    let timeout = options.value("timeout", duration(Duration::ZERO))?;
    let max_age = options.optional("max-age", duration(Duration::ZERO))?;
    let mut query: String = max_age.iter().map(|age| format!("&max-age={}ms", age.as_millis())).collect();
    if options.switch("redact")? {
        query += "&redact=true";
    }
    let watcher = options.text("watcher").unwrap_or_default().trim_end_matches('/');
    let base = if watcher.contains("://") { watcher.to_owned() } else { format!("http://{watcher}") };
    let mut output = Output::open(options)?;
    // A proxy in the environment is for the internet, and a cached answer would be a stale verdict.
    let agent = ureq::Agent::config_builder()
        .proxy(None)
        .timeout_connect(Some(GRACE))
        .timeout_global(Some(timeout + GRACE))
        .build();
    let (agent, since) = (agent.new_agent(), Instant::now());
    let answer = loop {
        match agent.get(format!("{base}/gate?timeout={}ms{query}", timeout.as_millis())).call() {
            // A sidecar that was started a moment ago is not listening yet.
            Err(ureq::Error::Io(error)) if error.kind() == ConnectionRefused && since.elapsed() < STARTING => {
                std::thread::sleep(STARTING / 20);
            }
            answer => break answer,
        }
    };
    let answer = answer.and_then(|mut answer| answer.body_mut().read_to_string());
    let remedy = || {
        format!("no verdict from {base}. --watcher takes the --metrics-listen address of a running `rowproof watch`")
    };
    let answer: GateAnswer = serde_json::from_str(&answer.with_context(remedy)?).with_context(remedy)?;
    if max_age.is_some() && answer.verdict == Outcome::Consistent && answer.read_in_full.is_none() {
        bail!("the sidecar at {base} is of a release that has no --max-age. Upgrade it");
    }
    if output.withholds(answer.verdict) {
        return Ok(0);
    }
    if output.format == Format::Json {
        output.json(&answer)?;
        return Ok(answer.verdict.exit_code());
    }
    let qualifiers: String = answer.qualifiers.iter().map(|qualifier| format!(" ({qualifier})")).collect();
    let mut lines = vec![format!("{}{qualifiers}", answer.verdict.name())];
    if let Some(through) = &answer.verified_through {
        lines.extend(through.position.iter().map(|position| format!("position {position}")));
        lines.extend(through.gtids.iter().map(|gtids| format!("gtids    {gtids}")));
        lines.push(format!("time     {:.3}", through.time));
    }
    lines.extend(answer.read_in_full.map(|time| format!("read     every row since {time:.0}")));
    let of_target =
        |each: &GateAnswer| format!("{:<12} {}", each.verdict.name(), each.target.as_deref().unwrap_or_default());
    lines.extend(answer.targets.iter().map(of_target));
    lines.extend(answer.reason.iter().chain(&answer.tables).cloned());
    lines.extend(answer.limited_by.iter().map(|limits| format!("limited by  {limits}")));
    lines.extend(not_compared(&answer.not_compared).map(|kinds| format!("not compared  {kinds}")));
    lines.extend(answer.assumes.iter().map(|sentence| format!("assumes  {sentence}")));
    output.write(&lines.iter().map(|line| printable(line) + "\n").collect::<String>())?;
    Ok(answer.verdict.exit_code())
}

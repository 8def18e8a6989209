//! `rowproof doctor`. It writes nothing.

use anyhow::Result;
use check::facts::{self, Standing};
use check::{FenceChoice, Preflight};

use super::new_run_id;
use crate::options::Options;
use crate::report::{Output, printable};

pub async fn run(options: &Options) -> Result<u8> {
    let mut output = Output::open(options)?;
    if options.switch("print-grants")? {
        let sides = ["source", "target"].into_iter().filter(|side| options.text(side).is_some());
        let addresses = sides.map(|side| options.address(side)).collect::<Result<Vec<_>>>()?;
        let mut grants = vec![engines::grants(addresses.first()), engines::grants(addresses.last())];
        grants.dedup();
        return output.write(&grants.join("\n")).map(|()| 0);
    }
    let preflight = Preflight::connect(&options.settings(&new_run_id())?, None).await?;
    let mut say = |name: &str, text: &str| output.write(&format!("{name:<14} {}\n", printable(text)));
    for (side, server) in [("source", &preflight.link.source), ("target", &preflight.link.target)] {
        let identity = server.identity();
        say(
            side,
            &format!(
                "{} {} at {}, {}",
                identity.product,
                identity.version,
                identity.url,
                if identity.tls { "TLS" } else { "no TLS" }
            ),
        )?;
    }
    let state = |offer: Result<(), proto::Error>| offer.map_or_else(|why| format!("no: {why}"), |()| "yes".to_owned());
    say(preflight.link.source.dialect().log_name(), &state(preflight.follower.clone().map(drop)))?;
    say("builtin", &state(preflight.builtin().await.map(drop)))?;
    say("replica fence", &state(preflight.link.replica.clone().map(drop)))?;
    let survey = &preflight.survey;
    say("tables", &format!("{} to check", survey.jobs.iter().filter(|job| job.plan.is_ok()).count()))?;
    for job in &survey.jobs {
        job.plan.as_ref().err().iter().try_for_each(|why| say("skipped", &format!("{}: {why}", job.name)))?;
    }
    for spot in &survey.blind_spots {
        say("skipped", &format!("{}: {}", spot.name, spot.reason().unwrap_or_default()))?;
    }
    survey.notes.iter().try_for_each(|note| say("note", note))?;
    let decision = preflight.decide().await?;
    say("method", &format!("{} ({})", decision.method(), decision.why))?;
    let fence = preflight.fence(&decision).await?;
    let may_be_row =
        fence == FenceChoice::None && preflight.settings.fence == FenceChoice::Auto && decision.ledger.is_some();
    say(
        "fence",
        if may_be_row { "none, or row once the replication task has carried __tencentdb__" } else { fence.name() },
    )?;
    for (fact, standing) in preflight.facts(fence) {
        let (name, text) = match standing {
            Standing::Proved(evidence) => ("proved", evidence),
            Standing::Assumed(sentence) => ("assumed", sentence),
            Standing::Unneeded(how) => ("done without", how),
        };
        say(name, &format!("{}: {text}", fact.statement()))?;
    }
    facts::stalls(&preflight.link, &preflight.settings).iter().try_for_each(|stall| say("would stall", stall))?;
    preflight.link.close().await;
    Ok(0)
}

//! `rowproof runs` and `rowproof report`, which need no server.

use std::path::Path;

use anyhow::{Context, Result, bail};
use engines::Address;
use serde_json::json;

use crate::options::{Options, number};
use crate::recorder::assemble;
use crate::report::{FORMAT, Format, Output, Report, columns, merge};
use crate::store::{Run, Store};

pub fn runs(options: &Options) -> Result<u8> {
    let store = Store::existing(&options.state_dir()?)?;
    let runs = store.as_ref().map(Store::runs).transpose()?.unwrap_or_default();
    let status = |run: &Run| match &store {
        _ if run.finished => "finished",
        Some(store) if store.is_claimed(&run.report.run) => "running",
        _ => "interrupted",
    };
    let mut output = Output::open(options)?;
    if output.format == Format::Json {
        let entry = |run: &Run| {
            let Report { run: id, verdict, label, started, finished, method, scope, source, target, .. } = &run.report;
            json!({
                "run": id, "status": status(run), "verdict": verdict, "label": label, "started": started, "finished": finished,
                "method": method, "scope": scope, "source": source, "target": target,
            })
        };
        output.json(&runs.iter().map(entry).collect::<Vec<_>>())?;
        return Ok(0);
    }
    let line = |run: &Run| {
        let report = &run.report;
        let started = report.started.map(|time| format!("{time:.0}")).unwrap_or_default();
        let target = report.target.as_ref().map_or("", |target| &target.url);
        let cells = [
            &report.run,
            &started,
            status(run),
            report.verdict.name(),
            &report.scope,
            target,
            report.label.as_deref().unwrap_or(""),
        ];
        cells.map(String::from).to_vec()
    };
    output
        .write(&columns(&["RUN", "STARTED", "STATUS", "VERDICT", "SCOPE", "TARGET", "LABEL"], runs.iter().map(line)))?;
    Ok(0)
}

pub fn report(options: &Options, names: &[&str]) -> Result<u8> {
    let is_file = |name: &str| Path::new(name).is_file() || name.contains('/') || name.ends_with(".json");
    let expected = options.optional("expect", number(1, 1_000_000))?;
    let one = |name: &&str| {
        if is_file(name) {
            read(name).with_context(|| format!("the report {name}"))
        } else {
            stored(options, Some(name))
        }
    };
    let mut reports =
        if names.is_empty() { vec![stored(options, None)?] } else { names.iter().map(one).collect::<Result<_>>()? };
    // One part's file alone is a merge that lacks the others.
    let is_merge = reports.len() > 1
        || expected.is_some()
        || (names.iter().any(|name| is_file(name)) && reports[0].part.is_some());
    let report = if is_merge { merge(reports, expected)? } else { reports.remove(0) };
    Output::open(options)?.report(report)
}

pub fn open_store(options: &Options) -> Result<Store> {
    let dir = options.state_dir()?;
    Store::existing(&dir)?.with_context(|| format!("no run is stored in {} (--state-dir)", dir.display()))
}

/// The source's and the target's.
pub fn dialects(run: &Run) -> Result<[&'static dyn engines::Dialect; 2]> {
    let of = |side: &'static str| {
        let url = run.options.get(side).and_then(|urls| urls.first()).context("the stored run names no servers")?;
        anyhow::Ok(engines::dialect(&Address::parse(side, url)?))
    };
    Ok([of("source")?, of("target")?])
}

fn stored(options: &Options, name: Option<&str>) -> Result<Report> {
    let store = open_store(options)?;
    let run = store.run(name)?;
    Ok(assemble(run.report.clone(), &store.tables(&run.report.run)?, dialects(&run)?))
}

fn read(path: &str) -> Result<Report> {
    let text = std::fs::read_to_string(path)?;
    let mut report: Report =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).context("it is not what --format json writes")?;
    if report.format > FORMAT {
        bail!("it has format {}, and this rowproof knows up to {FORMAT}. Use a newer rowproof", report.format);
    }
    if report.format == 0 || report.run.is_empty() || (report.tables.is_empty() && report.finished.is_none()) {
        bail!("it is not the report of a check");
    }
    report.conclude();
    Ok(report)
}

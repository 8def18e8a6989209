//! `rowproof compare` and `rowproof cleanup`, which need only the checksum tables.

use anyhow::Result;
use check::Preflight;

use super::new_run_id;
use crate::options::Options;
use crate::report::{FORMAT, Output, Report, TableReport};

pub async fn compare(options: &Options, run: Option<&str>) -> Result<u8> {
    let link = Preflight::link(&options.settings(&new_run_id())?).await?;
    let found = link.ledger.clone()?.read(run.filter(|run| !run.eq_ignore_ascii_case("latest"))).await?;
    let which =
        if found.has_target_table { "both servers' checksum tables" } else { "the source's checksum table alone" };
    let mut report = Report {
        format: FORMAT,
        run: found.run,
        method: "builtin".into(),
        scope: found.scope,
        version: env!("CARGO_PKG_VERSION").into(),
        source: Some(link.source.identity().into()),
        target: Some(link.target.identity().into()),
        notes: vec![format!("from {which}, which name chunks and not rows, and leave out the rows that were hot")],
        tables: found.tables.iter().map(|(table, chunks)| TableReport::of_ledger(table, chunks)).collect(),
        ..Report::default()
    };
    report.conclude();
    link.close().await;
    Output::open(options)?.report(report)
}

pub async fn cleanup(options: &Options) -> Result<u8> {
    let link = Preflight::link(&options.settings(&new_run_id())?).await?;
    let removed = link.ledger.clone()?.remove().await?;
    link.close().await;
    let lines: String = removed.iter().map(|name| format!("removed {name}\n")).collect();
    Output::open(options)?.write(if removed.is_empty() { "nothing to remove\n" } else { &lines })?;
    Ok(0)
}

//! `rowproof check --plan`.

use anyhow::Result;
use check::{Job, Preflight};
use proto::{HashAt, Plan, StructureDiff};
use serde::Serialize;

use super::new_run_id;
use crate::options::Options;
use crate::report::{Format, Output, columns, printable};

#[derive(Default, Serialize)]
struct Entry {
    table: String,
    target_table: String,
    key: Vec<String>,
    index: Option<String>,
    estimated_rows: u64,
    estimated_bytes: u64,
    chunking: String,
    hash_at: Option<HashAt>,
    /// Each compared column's name on the source and on the target.
    columns: Vec<[String; 2]>,
    #[serde(rename = "where")]
    filter: Option<String>,
    structure: Vec<StructureDiff>,
    /// Why its rows would not be compared.
    reason: Option<String>,
}

pub async fn run(options: &Options) -> Result<u8> {
    let preflight = Preflight::connect(&options.settings(&new_run_id())?, None).await?;
    let decision = preflight.decide().await?;
    let fence = preflight.fence(&decision).await?.name();
    let hidden = preflight.survey.blind_spots.iter().map(|spot| Entry {
        table: spot.name.to_string(),
        reason: spot.skipped.clone(),
        ..Entry::default()
    });
    let entries: Vec<Entry> = preflight.survey.jobs.iter().map(entry).chain(hidden).collect();
    let mut output = Output::open(options)?;
    if output.format == Format::Json {
        output.json(
            &serde_json::json!({ "format": 1, "method": decision.method(), "fence": fence, "tables": entries }),
        )?;
    } else {
        let table = columns(&["TABLE", "KEY", ">~ROWS", ">~SIZE", "CHUNKS", "HASH", "NOTES"], entries.iter().map(line));
        output.write(&format!(
            "{table}\nmethod {} ({}), fence {fence}\n",
            decision.method(),
            printable(&decision.why)
        ))?;
    }
    preflight.link.close().await;
    Ok(0)
}

fn entry(job: &Job) -> Entry {
    let (table, target_table, structure) = (job.name.to_string(), job.target_name.to_string(), job.structure.clone());
    let bare = Entry { table, target_table, structure, reason: job.plan.clone().err(), ..Entry::default() };
    let Ok(plan) = &job.plan else { return bare };
    let source = &plan.source;
    Entry {
        key: if plan.keyless() { Vec::new() } else { source.key_names() },
        index: source.index.clone(),
        estimated_rows: source.table.estimated_rows,
        estimated_bytes: source.table.estimated_rows.saturating_mul(source.row_bytes()),
        chunking: chunking(plan),
        hash_at: Some(source.hashing.at),
        columns: (0..source.fields.len())
            .map(|at| [source, &plan.target].map(|view| view.column(at).name.clone()))
            .collect(),
        filter: source.filter.clone(),
        ..bare
    }
}

fn chunking(plan: &Plan) -> String {
    let within = if plan.ordered { "key ranges" } else { "whole" };
    if plan.partitions.is_empty() {
        within.to_owned()
    } else {
        format!("{} partitions, {within}", plan.partitions.len())
    }
}

fn line(entry: &Entry) -> Vec<String> {
    let renamed = (entry.target_table != entry.table && !entry.target_table.is_empty())
        .then(|| format!("-> {}", entry.target_table));
    let columns = entry.columns.iter().filter(|[from, to]| from != to).map(|[from, to]| format!("{from} -> {to}"));
    let filter = entry.filter.as_ref().map(|filter| format!("where {filter}"));
    let structure = entry.structure.iter().map(|diff| format!("{} {} differs", diff.kind, diff.name));
    let reason = entry.reason.as_ref().map(|why| format!("skipped: {why}"));
    let notes: Vec<String> = renamed.into_iter().chain(columns).chain(filter).chain(structure).chain(reason).collect();
    vec![
        entry.table.clone(),
        if entry.key.is_empty() { "-".into() } else { entry.key.join(",") },
        entry.estimated_rows.to_string(),
        bytesize::ByteSize(entry.estimated_bytes).to_string(),
        entry.chunking.clone(),
        entry.hash_at.map(|at| format!("{at:?}").to_lowercase()).unwrap_or_default(),
        notes.join("; "),
    ]
}

//! Reads a run back from the checksum tables.

use std::collections::{BTreeMap, HashMap};

use proto::{Checksum, LEDGER_DATABASE, Result, TableName, Verdict};

use super::safety;
use super::schema::{CHECKSUMS, TABLE_CHECKSUMS, TARGET_CHECKSUMS, qualified};
use crate::mysql::quote;
use crate::mysql::record::Record;
use crate::mysql::server::Server;
use crate::{LedgerChunk, LedgerRun, LedgerTable};

pub async fn read(source: &Server, target: &Server, run: Option<&str>) -> Result<LedgerRun> {
    let none = |what: &str| {
        source
            .connector
            .address
            .refusal(format!("{LEDGER_DATABASE} holds {what}. Run `rowproof check --method builtin`"))
    };
    if !safety::own_tables(source).await?.contains_key(TABLE_CHECKSUMS) {
        return Err(none("no checksum tables"));
    }
    let run = match run {
        Some(run) => run.trim().to_uppercase(),
        None => source.reads.value(&format!("SELECT MAX(run_id) FROM {}", qualified(TABLE_CHECKSUMS))).await?,
    };
    let of_run = |table: &str, order: &str| {
        format!("SELECT * FROM {} WHERE run_id = {} ORDER BY {order}", qualified(table), quote::text(&run))
    };
    let mut scope = String::new();
    let mut tables: BTreeMap<TableName, (u64, LedgerTable, Vec<LedgerChunk>)> = BTreeMap::new();
    for record in source.reads.records(&of_run(TABLE_CHECKSUMS, "attempt")).await? {
        scope = record.optional("scope").map_or(scope, String::from);
        tables.insert(name(&record), (attempt(&record), table(&record), Vec::new()));
    }
    if tables.is_empty() {
        return Err(none(&if run.is_empty() { "no run".to_owned() } else { format!("no run {run}") }));
    }
    let mut replayed = HashMap::new();
    if safety::tables(target).await?.contains_key(TARGET_CHECKSUMS) {
        for record in target.reads.records(&of_run(TARGET_CHECKSUMS, "attempt")).await? {
            replayed.insert((name(&record), attempt(&record), record.number("chunk")), sum(&record, "target"));
        }
    }
    for record in source.reads.records(&of_run(CHECKSUMS, "attempt, chunk")).await? {
        let Some((last, table, chunks)) = tables.get_mut(&name(&record)) else { continue };
        if attempt(&record) > *last {
            // Begun, and not concluded.
            (*last, table.verdict, table.reason, *chunks) = (attempt(&record), None, None, Vec::new());
        }
        if attempt(&record) == *last {
            let own = replayed.get(&(name(&record), *last, record.number::<u64>("chunk")));
            chunks.push(LedgerChunk {
                number: record.number("chunk").unwrap_or(0),
                lower: record.optional("lower_boundary").map(String::from),
                upper: record.optional("upper_boundary").map(String::from),
                source: sum(&record, "source").unwrap_or_default(),
                target: own.copied().unwrap_or_else(|| sum(&record, "target")),
                verdict: verdict(&record),
            });
        }
    }
    let tables = tables.into_values().map(|(_, table, chunks)| (table, chunks)).collect();
    Ok(LedgerRun { run, scope, has_target_table: !replayed.is_empty(), tables })
}

fn name(record: &Record) -> TableName {
    TableName::new(record.text("db"), record.text("tbl"))
}

fn attempt(record: &Record) -> u64 {
    record.number("attempt").unwrap_or(0)
}

fn verdict(record: &Record) -> Option<Verdict> {
    Verdict::ALL.into_iter().find(|verdict| verdict.name() == record.text("verdict"))
}

fn sum(record: &Record, side: &str) -> Option<Checksum> {
    let crc = u64::from_str_radix(record.optional(&format!("{side}_crc"))?, 16).ok()?;
    Some(Checksum { crc, count: record.number(&format!("{side}_cnt"))? })
}

fn table(record: &Record) -> LedgerTable {
    LedgerTable {
        name: name(record),
        verdict: verdict(record),
        reason: record.optional("reason").map(String::from),
        chunks: record.number("chunks").unwrap_or(0),
        source: sum(record, "source").unwrap_or_default(),
        target: sum(record, "target").unwrap_or_default(),
    }
}

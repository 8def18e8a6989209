//! The rows of the checksum tables, as statements.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use proto::{Checksum, ChunkResult, Key, RowHasher, TableName, Value, View};

use super::schema::{ATTEMPTS, NO_TARGET, TABLE_CHECKSUMS, qualified};
use crate::mysql::quote::{self, list};
use crate::mysql::server::Server;
use crate::{Attempt, Database, Written};

pub type Cells = Vec<(&'static str, Value)>;

/// The target that rows are about, or none for an agent's.
pub struct Subject {
    /// Tells servers apart, under whatever address they were reached.
    pub server: String,
    endpoint: Option<String>,
    /// It may be the one that a release which named no target last checked.
    pub inherits: AtomicBool,
}

impl Subject {
    pub fn of(target: &Server) -> Self {
        let hash = RowHasher::hash([&Value::Text(target.identity().instance.clone())], 0);
        Self {
            server: format!("{hash:016x}"),
            endpoint: Some(target.connector.address.endpoint()),
            inherits: false.into(),
        }
    }

    pub fn none() -> Self {
        Self { server: NO_TARGET.into(), endpoint: None, inherits: false.into() }
    }

    /// Says whose these attempts are. It goes with each of their writes, so that no row is ever without it.
    pub fn claim<'a>(&self, run: &str, attempts: impl Iterator<Item = (&'a TableName, u64)>) -> String {
        let endpoint = self.endpoint.as_deref().map_or_else(|| "NULL".to_owned(), quote::text);
        let inherits = u8::from(self.inherits.load(Relaxed));
        let row = |(name, attempt): (&TableName, u64)| {
            let texts = list([run, &name.database, &name.table, &self.server].map(quote::text));
            format!("({texts}, {attempt}, {endpoint}, {inherits}, NOW())")
        };
        let (table, rows) = (qualified(ATTEMPTS), list(attempts.map(row)));
        format!("INSERT IGNORE INTO {table} (run_id, db, tbl, server, attempt, target, inherits, ts) VALUES {rows}")
    }

    /// A row of the attempt's, with its claim.
    pub fn write(&self, attempt: &Attempt, table: &str, cells: &Cells) -> Vec<String> {
        vec![self.claim(&attempt.run, [(&attempt.table, attempt.number)].into_iter()), upsert(table, cells)]
    }

    /// The rows with attempt 0, which list a run's tables.
    pub fn announce(&self, run: &str, scope: &str, tables: &[TableName]) -> Vec<String> {
        let row = |name: &TableName| {
            format!("({}, 0, NOW())", list([run, &name.database, &name.table, scope].map(quote::text)))
        };
        let (table, rows) = (qualified(TABLE_CHECKSUMS), list(tables.iter().map(row)));
        vec![
            self.claim(run, tables.iter().map(|name| (name, 0))),
            format!("INSERT IGNORE INTO {table} (run_id, db, tbl, scope, attempt, ts) VALUES {rows}"),
        ]
    }
}

pub fn chunk_row(attempt: &Attempt, view: &View, chunk: &ChunkResult) -> Cells {
    let bound = |key: &Option<Key>| key.as_ref().map(Key::to_string).as_deref().map_or(Value::Null, text);
    let mut cells = attempt_row(attempt);
    cells.extend([
        ("chunk", int(chunk.number)),
        ("chunk_index", view.index.as_deref().map_or(Value::Null, text)),
        ("chunk_partition", chunk.span.partition.as_deref().map_or(Value::Null, text)),
        ("lower_boundary", bound(&chunk.span.lower)),
        ("upper_boundary", bound(&chunk.span.upper)),
    ]);
    cells
}

/// `look` makes each write of a chunk's row differ from the last, so that the binlog has it.
pub fn source_row(attempt: &Attempt, view: &View, chunk: &ChunkResult, look: u64) -> Cells {
    let hashing = format!("{:?} {:?} {}", view.hashing.at, view.hashing.fold, view.hashing.salt).to_lowercase();
    let mut cells = chunk_row(attempt, view, chunk);
    cells.extend(sum(["source_crc", "source_cnt"], chunk.source));
    cells.extend([("hashing", text(&hashing)), ("look", int(look))]);
    cells
}

pub fn text(text: &str) -> Value {
    Value::Text(text.to_owned())
}

pub fn int(number: u64) -> Value {
    Value::Int(number.into())
}

pub fn sum([crc, count]: [&'static str; 2], sum: Checksum) -> Cells {
    vec![(crc, text(&sum.hex())), (count, int(sum.count))]
}

pub fn attempt_row(attempt: &Attempt) -> Cells {
    let TableName { database, table } = &attempt.table;
    vec![("run_id", text(&attempt.run)), ("db", text(database)), ("tbl", text(table)), ("attempt", int(attempt.number))]
}

/// Every key holds a number of this process's own, so this never updates an earlier run's row.
pub fn upsert(table: &str, cells: &Cells) -> String {
    let literal = |value: &Value| match value {
        Value::Text(text) => quote::text(text),
        other => other.to_string(),
    };
    let sets = list(cells.iter().map(|(name, value)| format!("{name} = {}", literal(value))));
    format!("INSERT INTO {} SET {sets}, ts = NOW() ON DUPLICATE KEY UPDATE {sets}, ts = NOW()", qualified(table))
}

pub fn echo(cells: &Cells, names: &[&str]) -> Written {
    Written(
        names.iter().filter_map(|name| cells.iter().find(|cell| cell.0 == *name)).map(|cell| cell.1.clone()).collect(),
    )
}

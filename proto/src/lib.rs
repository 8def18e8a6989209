//! The vocabulary that every other crate shares. No I/O.

mod abridge;
mod catalog;
mod cause;
mod change;
mod checksum;
mod diff_kind;
mod document;
mod error;
mod inventory;
mod json;
mod leniency;
mod outcome;
mod plan;
mod provision;
mod reach;
mod record;
pub mod redaction;
mod span;
mod value;

pub use catalog::{
    Advance, Catalog, Column, Counter, Definition, Effect, Index, IndexPart, Meaning, Object, Table, TableName,
    Trigger, Withheld,
};
pub use cause::{Cause, CauseKind, Stamp};
pub use change::{Affected, Cell, Change, Event, Point, Position};
pub use checksum::{Checksum, Fold, HashAt, Hashing, RowHasher};
pub use diff_kind::DiffKind;
pub use document::in_name_order;
pub use error::{Error, ErrorKind, Result};
pub use inventory::{Item, NotCompared, Tally, Treatment};
pub use json::{EditKind, Json, JsonEdit};
pub use leniency::Leniency;
pub use outcome::{ChunkResult, Counts, Dependency, RowDiff, Step, StructureDiff, Verdict};
pub use plan::{Field, Plan, View};
pub use provision::{Provision, Provisions};
pub use reach::{Prefix, Reach};
pub use record::{Record, Sums};
pub use span::Span;
pub use value::{Float, Key, Kind, Row, TypedJson, Value, ValueDigest, uuid_spellings};

/// Locks a mutex whose data stays usable after a panic elsewhere.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// The database that holds the built-in check's tables.
pub const LEDGER_DATABASE: &str = "__tencentdb__";

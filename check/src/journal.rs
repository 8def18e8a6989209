//! Where a check's results go, and what a later one takes from there.

use proto::{ChunkResult, Plan, Result, RowDiff, Span, TableName};
use reader::Spool;

use crate::outcome::TableResult;

/// What an earlier run leaves to do of a table.
#[derive(Clone, Debug, Default)]
pub struct Resumption {
    /// Of the plan that the rest refers to.
    pub fingerprint: u64,
    /// Consistent chunks, which stand.
    pub kept: Vec<ChunkResult>,
    /// To be read again, whole.
    pub again: Vec<Span>,
    pub uncut: Vec<Span>,
}

/// Keeps a run's results as they come. An error from it ends the run.
pub trait Journal: Send + Sync {
    /// A table's chunks come in order, each with what is uncut after it. Number 1 starts the table afresh, and the
    /// last may come twice.
    fn chunk(&self, plan: &Plan, chunk: &ChunkResult, uncut: &[Span]) -> Result<()>;

    /// `diffs` has every differing row if `Settings::all_rows` is set. A routine may come after a table of its name.
    fn table(&self, result: TableResult, diffs: Spool<RowDiff>) -> Result<()>;

    /// The table is gone from both sides.
    fn dropped(&self, table: &TableName) -> Result<()>;
}

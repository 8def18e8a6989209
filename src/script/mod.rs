//! Repair and undo scripts, for the stock client or, where there is none, for rowproof itself.

mod audience;
mod undo;

use std::io::{BufWriter, Write};

use anyhow::{Context, Result};
pub use audience::Audience;
use check::Spool;
use check::repair::{Speller, Statement, advances, by_hand, obstacle, transactions, warnings};
use proto::{Plan, RowDiff, StructureDiff};
pub use undo::{UndoScript, is_spare_room};

use crate::private::create_private;
use crate::report::printable;

/// What was found of one table, view or sequence.
pub struct Found<'a> {
    pub name: String,
    pub rows: Option<(&'a Plan, &'a Spool<RowDiff>)>,
    pub structure: &'a [StructureDiff],
    /// Why it may have more wrong rows.
    pub unsettled: Option<&'a str>,
}

impl<'a> Found<'a> {
    pub fn of(result: &'a check::TableResult, diffs: &'a Spool<RowDiff>) -> Self {
        let rows = result.plan.as_deref().map(|plan| (plan, diffs));
        Self { name: result.name.to_string(), rows, structure: &result.structure, unsettled: result.reason() }
    }
}

pub struct Script {
    sink: BufWriter<Box<dyn Write + Send>>,
    audience: Audience,
    speller: Speller,
    /// No table had to be left out.
    pub is_whole: bool,
}

impl Script {
    /// With no `path`, on standard output.
    pub fn create(path: Option<&str>, audience: Audience, speller: Speller, run: &str) -> Result<Self> {
        let sink: Box<dyn Write + Send> = match path {
            Some(path) => Box::new(create_private(path.as_ref())?),
            None => Box::new(std::io::stdout()),
        };
        let preamble =
            audience.preamble(&format!("rowproof run {run}."), " A row that has changed since is left alone.");
        let mut script = Self { sink: BufWriter::new(sink), audience, speller, is_whole: true };
        script.sink.write_all(preamble.as_bytes())?;
        script.flush()?;
        Ok(script)
    }

    pub fn table(&mut self, Found { name, rows, structure, unsettled }: Found<'_>) -> Result<()> {
        let (dialect, mut rows) = (self.audience.dialect, rows.filter(|(_, diffs)| !diffs.is_empty()));
        let obstacle = rows.map(|(plan, diffs)| obstacle(plan, diffs)).transpose()?.flatten();
        let (advances, by_hand) = (advances(rows, structure)?, by_hand(&name, structure));
        if rows.is_none() && advances.is_empty() && by_hand.is_empty() {
            return Ok(());
        }
        if dialect.interpreter().is_none() {
            writeln!(self.sink)?;
        }
        self.comment(&rows.map_or(name, |(plan, _)| plan.target.table.name.to_string()))?;
        if let Some(why) = obstacle {
            (rows, self.is_whole) = (None, false);
            self.warn(&why)?;
        }
        by_hand.iter().try_for_each(|advice| self.comment(advice))?;
        if let Some((plan, diffs)) = rows {
            warnings(plan).iter().try_for_each(|warning| self.warn(warning))?;
            unsettled.into_iter().try_for_each(|why| self.comment(&format!("More rows may differ: {why}")))?;
            transactions(plan, diffs, |steps| {
                let statements = self.speller.transaction(&plan.target, &steps)?;
                let written = self.audience.transaction(&statements, '\n', &mut self.sink);
                written.map_err(|error| {
                    proto::ErrorKind::Storage.because(format!("cannot write the repair script: {error}"))
                })
            })?;
        }
        let moves: Vec<_> =
            advances.iter().filter_map(|advance| dialect.advance(advance).map(Statement::Text)).collect();
        if !moves.is_empty() {
            self.audience.transaction(&moves, '\n', &mut self.sink)?;
        }
        self.flush()
    }

    /// In the script and in the log.
    pub fn warn(&mut self, warning: &str) -> Result<()> {
        tracing::warn!("{}", printable(warning));
        self.comment(warning)
    }

    fn comment(&mut self, text: &str) -> Result<()> {
        writeln!(self.sink, "{}", self.audience.dialect.comment(text)).context("cannot write the repair script")
    }

    fn flush(&mut self) -> Result<()> {
        self.sink.flush().context("cannot write the repair script")
    }
}

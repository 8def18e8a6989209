//! Repair and undo scripts, for the stock client or, where there is none, for rowproof itself.

mod undo;

use std::fs::{File, OpenOptions};
use std::io::{BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use check::Spool;
use check::repair::{Footing, advances, by_hand, obstacle, transactions, warnings};
use engines::{Dialect, Frame, Link};
use proto::{Plan, RowDiff, StructureDiff};
pub use undo::{UndoScript, is_spare_room};

use crate::report::{Server, printable};

/// For files that hold row values.
pub fn create_private(path: &Path) -> Result<File> {
    let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path);
    file.with_context(|| format!("cannot write {}", path.display()))
}

/// The servers that a script is made for.
#[derive(Clone)]
pub struct Audience {
    pub dialect: &'static dyn Dialect,
    /// The source and the target.
    servers: [Server; 2],
    frame: Frame,
    pub unlogged: bool,
}

impl Audience {
    pub fn new(dialect: &'static dyn Dialect, servers: [Server; 2], footing: &Footing, unlogged: bool) -> Self {
        Self { dialect, servers, frame: dialect.frame(&footing.script, unlogged), unlogged }
    }

    pub fn of(link: &Link, unlogged: bool) -> Self {
        let servers = [&link.source, &link.target].map(|server| server.identity().into());
        Self::new(link.target.dialect(), servers, &Footing::of(link), unlogged)
    }

    /// The line by which rowproof knows that a script which it is to run is meant for this server.
    pub fn mark(&self) -> String {
        self.dialect.comment(&format!("For the target {}", self.servers[1].id))
    }

    fn preamble(&self, title: &str, remark: &str) -> String {
        let named = |side: &str, server: &Server| format!("{side}: {} ({})", server.url, server.instance());
        let (source, target) = (named("Source", &self.servers[0]), named("Target", &self.servers[1]));
        if !self.dialect.has_client() {
            let title = format!("{title} Run `rowproof repair --apply` with this file.{remark} {source}. {target}");
            return format!("{}\n{}\n", self.dialect.comment(&title), self.mark());
        }
        let comments = [format!("{title} Run this on the target.{remark}"), source, target]
            .map(|line| self.dialect.comment(&line));
        let settings = self.frame.prologue.iter().map(|setting| format!("{setting};"));
        comments.into_iter().chain(settings).map(|line| line + "\n").collect()
    }

    /// The statements as one transaction, each followed by `separator`.
    fn transaction(&self, statements: &[String], separator: char) -> String {
        let end = if self.dialect.has_client() { ";" } else { "" };
        let all = self.frame.begin.iter().chain(statements).chain(&self.frame.commit);
        all.map(|statement| format!("{statement}{end}{separator}")).collect()
    }
}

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
    /// No table had to be left out.
    pub is_whole: bool,
}

impl Script {
    /// With no `path`, on standard output.
    pub fn create(path: Option<&str>, audience: Audience, run: &str) -> Result<Self> {
        let sink: Box<dyn Write + Send> = match path {
            Some(path) => Box::new(create_private(path.as_ref())?),
            None => Box::new(std::io::stdout()),
        };
        let preamble =
            audience.preamble(&format!("rowproof run {run}."), " A row that has changed since is left alone.");
        let mut script = Self { sink: BufWriter::new(sink), audience, is_whole: true };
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
        if dialect.has_client() {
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
                let statements: Vec<String> =
                    steps.iter().flat_map(|step| dialect.statements(&plan.target, step)).collect();
                let written = self.sink.write_all(self.audience.transaction(&statements, '\n').as_bytes());
                written.map_err(|error| {
                    proto::ErrorKind::Storage.because(format!("cannot write the repair script: {error}"))
                })
            })?;
        }
        let moves: Vec<String> = advances.iter().filter_map(|advance| dialect.advance(advance)).collect();
        if !moves.is_empty() {
            self.sink.write_all(self.audience.transaction(&moves, '\n').as_bytes())?;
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

//! Repair statements, and the session that applies them.

use async_trait::async_trait;
use proto::{DiffKind, Key, Kind, Result, RowDiff, Span, Step, Value, View};

use super::column::{Base, Codec};
use super::pool::Session;
use super::query;
use super::quote::{self, ident, list, stored};
use crate::sql::After;
use crate::{Dialect, Writer};

/// READ COMMITTED takes no gap locks and lets go of rows that do not match, so the applier is not held up.
const NO_GAP_LOCKS: &str = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED";

pub struct MySqlDialect;

impl Dialect for MySqlDialect {
    fn select(&self, view: &View, span: &Span) -> String {
        let order = list(Codec::keys(view).into_iter().map(|key| key.name));
        let order = if view.keyless { String::new() } else { format!(" ORDER BY {order}") };
        format!("SELECT * {}{order}", query::clauses(view, span, None, query::filter(view)))
    }

    fn all_of(&self, filters: &[&str]) -> String {
        crate::sql::all_of(filters)
    }

    fn comment(&self, text: &str) -> String {
        crate::sql::comment(text)
    }

    fn prologue(&self, unlogged: bool) -> Vec<String> {
        let settings = [
            "SET NAMES utf8mb4",
            "SET time_zone = '+00:00'",
            // Strict, so that a value which does not fit is refused and not cut; zero stays zero.
            "SET sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES'",
            // Off, a foreign key neither cascades nor minds the order of tables.
            "SET foreign_key_checks = 0",
            "SET sql_safe_updates = 0",
        ];
        let on_replica = ["SET sql_log_bin = 0", NO_GAP_LOCKS].into_iter().filter(|_| unlogged);
        settings.into_iter().chain(on_replica).map(String::from).collect()
    }

    fn transaction(&self) -> [&'static str; 2] {
        ["START TRANSACTION", "COMMIT"]
    }

    fn statements(&self, view: &View, step: &Step) -> Vec<String> {
        let row = Mending { view, codecs: Codec::all(view), table: quote::table(&view.table.name), diff: step.diff() };
        match (step, row.diff.kind()) {
            (Step::Lift(_, slot), _) => row.lift(*slot),
            (Step::Restore(_, slot), _) => row.restore(*slot),
            (Step::Mend(_), DiffKind::Missing) => row.insert(),
            (Step::Mend(_), DiffKind::Extra) => row.delete(),
            (Step::Mend(_), DiffKind::Changed) => row.update().into_iter().collect(),
        }
    }
}

struct Mending<'a> {
    view: &'a View,
    codecs: Vec<Codec>,
    table: String,
    diff: &'a RowDiff,
}

impl Mending<'_> {
    /// The source's value for each column that can be written.
    fn wanted(&self) -> impl Iterator<Item = (usize, &Codec, String)> {
        let values = self.codecs.iter().zip(self.diff.source.iter().flatten()).enumerate();
        values
            .filter(|(_, (codec, _))| !codec.column.generated)
            .map(|(at, (codec, value))| (at, codec, stored(codec, value)))
    }

    fn has_key(&self) -> String {
        query::has_key(&self.codecs, &self.diff.key)
    }

    /// True only of a row that holds exactly these values, whatever its collations call equal.
    fn holds(&self, values: &[Value]) -> String {
        let keyed = !self.view.keyless;
        let fields = self.codecs.iter().zip(values).enumerate().filter(|(at, _)| !self.diff.moving.contains(at));
        let tests = fields.filter_map(|(at, (codec, value))| {
            let exact = |literal: String| format!("CAST({} AS BINARY) = {literal}", codec.utf8());
            Some(match value {
                Value::Null => query::is_null(codec),
                _ if codec.field.kind == Kind::Uuid => {
                    query::has_key(std::slice::from_ref(codec), &Key(vec![value.clone()]))
                }
                Value::Bytes(raw) if codec.foreign && codec.field.kind != Kind::Bytes => {
                    format!("CAST({} AS BINARY) = {}", codec.name, quote::bytes(raw))
                }
                Value::Bytes(raw) => exact(quote::bytes(raw)),
                Value::Json(json) => exact(quote::text(json.text())),
                Value::Text(text) if codec.column.charset.is_some() => exact(quote::text(text)),
                _ if keyed && at < self.view.key_len => return None,
                _ => format!("{} = {}", codec.name, stored(codec, value)),
            })
        });
        keyed.then(|| self.has_key()).into_iter().chain(tests).collect::<Vec<_>>().join(" AND ")
    }

    fn seen(&self) -> String {
        self.holds(self.diff.target.as_deref().unwrap_or_default())
    }

    /// Notes whether a table with no unique key still has as many copies as were seen.
    fn count_copies(&self) -> String {
        let (table, copy) = (&self.table, self.holds(self.diff.target.as_ref().unwrap_or(&self.diff.key.0)));
        format!("SELECT COUNT(*) = {} INTO @rowproof_seen FROM {table} WHERE {copy}", self.diff.held)
    }

    fn insert(&self) -> Vec<String> {
        let table = &self.table;
        let (names, values): (Vec<_>, Vec<_>) =
            self.wanted().map(|(_, codec, value)| (codec.name.clone(), value)).unzip();
        let insert = format!("INSERT INTO {table} ({}) SELECT {} FROM DUAL WHERE", list(names), list(values));
        if !self.view.keyless {
            return vec![format!("{insert} NOT EXISTS (SELECT 1 FROM {table} WHERE {})", self.has_key())];
        }
        let copies = std::iter::repeat_n(format!("{insert} @rowproof_seen"), self.diff.copies as usize);
        std::iter::once(self.count_copies()).chain(copies).collect()
    }

    fn delete(&self) -> Vec<String> {
        let delete = format!("DELETE FROM {} WHERE {}", self.table, self.seen());
        if !self.view.keyless && self.diff.held == self.diff.copies {
            return vec![format!("{delete} LIMIT {}", self.diff.copies)];
        }
        vec![self.count_copies(), format!("{delete} AND @rowproof_seen LIMIT {}", self.diff.copies)]
    }

    /// `None` if only generated columns differ, which no statement can mend.
    fn update(&self) -> Option<String> {
        let changed: Vec<usize> = self.diff.changed_fields().map(|(at, ..)| at).collect();
        let changes = self.wanted().filter(|(at, ..)| changed.contains(at));
        let mut sets: Vec<String> = changes.map(|(_, codec, value)| format!("{} = {value}", codec.name)).collect();
        if sets.is_empty() {
            return None;
        }
        // A column that is assigned does not take its ON UPDATE value.
        let rewritten = |column: usize| changed.iter().any(|&at| self.view.fields[at].column == column);
        for (at, column) in self.view.table.columns.iter().enumerate() {
            let stamp = matches!(Base::parse(&column.declared), Some(Base::DateTime { .. }));
            if stamp && !column.generated && !rewritten(at) {
                sets.push(format!("{0} = {0}", ident(&column.name)));
            }
        }
        Some(format!("UPDATE {} SET {} WHERE {} LIMIT 1", self.table, list(sets), self.seen()))
    }

    /// Each stored column, with the variable that keeps its value while the row is lifted.
    fn kept(&self, slot: usize) -> Vec<(String, String)> {
        let stored = self.view.table.columns.iter().enumerate().filter(|(_, column)| !column.generated);
        stored.map(|(at, column)| (ident(&column.name), format!("@rowproof_{slot}_{at}"))).collect()
    }

    fn lift(&self, slot: usize) -> Vec<String> {
        let (names, variables): (Vec<_>, Vec<_>) = self.kept(slot).into_iter().unzip();
        let (table, seen, lifted) = (&self.table, self.seen(), format!("@rowproof_{slot}"));
        vec![
            format!("SET {lifted} = 0"),
            format!(
                "SELECT 1, {} INTO {lifted}, {} FROM {table} WHERE {seen} FOR UPDATE",
                list(names),
                list(variables)
            ),
            format!("DELETE FROM {table} WHERE {seen} AND {lifted}"),
        ]
    }

    /// The second statement acts only where a client has gone on after the first was refused.
    fn restore(&self, slot: usize) -> Vec<String> {
        let (names, old): (Vec<_>, Vec<_>) = self.kept(slot).into_iter().unzip();
        let changed: Vec<usize> = self.diff.changed_fields().map(|(at, ..)| at).collect();
        let mut new = old.clone();
        for (_, codec, value) in self.wanted().filter(|(at, ..)| changed.contains(at)) {
            names.iter().position(|name| *name == codec.name).into_iter().for_each(|at| new[at].clone_from(&value));
        }
        let (table, names) = (&self.table, list(names));
        let is_out = format!("@rowproof_{slot} AND NOT EXISTS (SELECT 1 FROM {table} WHERE {})", self.has_key());
        [new, old]
            .map(|values| format!("INSERT INTO {table} ({names}) SELECT {} FROM DUAL WHERE {is_out}", list(values)))
            .to_vec()
    }
}

pub struct MySqlWriter(Session);

impl MySqlWriter {
    pub async fn open(mut session: Session) -> Result<Self> {
        session.after = After::Close;
        // Inside a transaction, a proxy asks the server that will take the writes.
        session.run("START TRANSACTION").await?;
        // A server that logs statements refuses READ COMMITTED.
        let logs_rows = session.value("SELECT @@binlog_format").await? != "STATEMENT";
        session.run("ROLLBACK").await?;
        // Parallel appliers that wait for their turn to commit can deadlock with this unseen, so it gives way soon.
        let own = logs_rows
            .then_some(NO_GAP_LOCKS)
            .into_iter()
            .chain(["SET innodb_lock_wait_timeout = 1", "START TRANSACTION"]);
        session
            .run(&MySqlDialect.prologue(false).iter().map(String::as_str).chain(own).collect::<Vec<_>>().join(";"))
            .await?;
        Ok(Self(session))
    }
}

#[async_trait]
impl Writer for MySqlWriter {
    async fn run(&mut self, statements: &[String]) -> Result<u64> {
        let mut changed = 0;
        for statement in statements {
            let rows = self.0.run(statement).await?;
            changed += if statement.starts_with("SELECT") { 0 } else { rows };
        }
        Ok(changed)
    }

    async fn commit(&mut self) -> Result<()> {
        self.0.run("COMMIT").await.map(drop)
    }
}

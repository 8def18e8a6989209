//! Repair statements.

use proto::{Advance, DiffKind, RowDiff, Span, Step, Value, View};

use super::column::Codec;
use super::connector::PRINTING;
use super::quote::{self, ident};
use super::{guard, large, literal, query};
use crate::sql::{self, list};
use crate::{Dialect, End, Frame, ScriptTarget};

/// As a replica's applier does: foreign keys neither cascade nor mind the order of tables, and ordinary triggers do
/// not fire. An account that may not set it gets an error, which undoes the transaction.
const AS_REPLICA: &str = "SET LOCAL session_replication_role = replica";

pub struct PostgresDialect;

impl Dialect for PostgresDialect {
    fn select(&self, view: &View, span: &Span) -> String {
        let order = if view.keyless { String::new() } else { format!(" ORDER BY {}", query::key_order(view)) };
        format!("SELECT * {}{order}", query::from(view, span, sql::filter(view)))
    }

    fn closed_end(&self) -> End {
        End::Upper
    }

    fn all_of(&self, filters: &[&str]) -> String {
        sql::all_of(filters)
    }

    fn comment(&self, text: &str) -> String {
        sql::comment(text)
    }

    /// All is in each transaction: psql goes on after an error, and a pooler passes a session on.
    fn frame(&self, target: &ScriptTarget, _unlogged: bool) -> Frame {
        let settings = PRINTING.iter().map(|(name, value)| format!("SET LOCAL {name} = {}", quote::text(value)));
        let refusal =
            "RAISE EXCEPTION 'rowproof: this script was made for another server, or for this one at another address'";
        let guard = format!(
            "DO {}",
            quote::text(&format!("BEGIN IF ({}) IS NOT TRUE THEN {refusal}; END IF; END", target.test))
        );
        let begin = vec!["START TRANSACTION".into(), settings.collect::<Vec<_>>().join("; "), guard];
        Frame { prologue: Vec::new(), begin, commit: vec!["COMMIT".into()] }
    }

    fn script_target(&self, id: &str) -> ScriptTarget {
        ScriptTarget { test: guard::of_id(id), local: Vec::new() }
    }

    fn advance(&self, Advance { sequence, past }: &Advance) -> Option<String> {
        let name = quote::table(sequence);
        let is_behind = format!("last_value < {past} OR (last_value = {past} AND NOT is_called)");
        Some(format!("SELECT setval({}, {past}) FROM {name} WHERE {is_behind}", quote::text(&name)))
    }

    fn log_name(&self) -> &'static str {
        "WAL"
    }

    fn statements(&self, view: &View, steps: &[Step]) -> Vec<String> {
        let (codecs, relation) = (&Codec::all(view), &query::relation(&view.table));
        steps.iter().flat_map(|step| Mending { view, codecs, relation, diff: step.diff() }.statements(step)).collect()
    }
}

struct Mending<'a> {
    view: &'a View,
    codecs: &'a [Codec],
    relation: &'a str,
    diff: &'a RowDiff,
}

impl Mending<'_> {
    fn statements(&self, step: &Step) -> Vec<String> {
        let statements = match (step, self.diff.kind()) {
            (Step::Lift(_, slot), _) => self.lift(*slot),
            (Step::Restore(_, slot), _) => self.restore(*slot),
            (Step::Mend(_), DiffKind::Missing) => vec![self.insert()],
            (Step::Mend(_), DiffKind::Extra) => vec![self.delete()],
            (Step::Mend(_), DiffKind::Changed) => self.update().into_iter().collect(),
        };
        self.view.table.has_side_effects.then(|| AS_REPLICA.to_owned()).into_iter().chain(statements).collect()
    }

    /// The name and the source's value of each column that can be written: all, or those that differ.
    fn wanted(&self) -> Vec<(String, String)> {
        let changed: Vec<usize> = self.diff.changed_fields().map(|(at, ..)| at).collect();
        let values = self.codecs.iter().zip(self.diff.source.iter().flatten()).enumerate();
        values
            .filter(|(at, (codec, _))| !codec.column.generated && (self.diff.target.is_none() || changed.contains(at)))
            .map(|(at, (codec, value))| match value {
                Value::Digest(digest) => (codec.name.clone(), large::staged(codec, at, digest)),
                _ => (codec.name.clone(), literal::stored(codec, value)),
            })
            .collect()
    }

    /// True only of a row that holds exactly these values.
    fn holds(&self, values: &[Value]) -> String {
        let fields = self.codecs.iter().zip(values).enumerate().filter(|(at, _)| !self.diff.moving.contains(at));
        let key = (!self.view.keyless).then(|| query::has_key(self.codecs, &self.diff.key));
        let exact = fields.map(|(_, (codec, value))| match value {
            Value::Digest(digest) => large::holds(codec, digest),
            _ => literal::holds(codec, value),
        });
        let exact = exact.filter(|test| key.as_ref().is_none_or(|key| !key.split(" AND ").any(|part| part == test)));
        key.iter().cloned().chain(exact).collect::<Vec<_>>().join(" AND ")
    }

    fn seen(&self) -> String {
        self.holds(self.diff.target.as_deref().unwrap_or(&self.diff.key.0))
    }

    /// Whether a table with no unique key still has as many copies as were seen.
    fn has_same_copies(&self) -> String {
        format!("(SELECT count(*) FROM {} WHERE {}) = {}", self.relation, self.seen(), self.diff.held)
    }

    fn insert_into(&self, names: Vec<String>) -> String {
        let is_numbered = self.view.table.columns.iter().any(|column| column.self_numbered);
        let overriding = if is_numbered { " OVERRIDING SYSTEM VALUE" } else { "" };
        format!("INSERT INTO {} ({}){overriding}", quote::table(&self.view.table.name), list(names))
    }

    fn insert(&self) -> String {
        let (names, values) = self.wanted().into_iter().unzip::<_, _, _, Vec<_>>();
        let rest = match self.view.keyless {
            true => format!("FROM generate_series(1, {}) WHERE {}", self.diff.copies, self.has_same_copies()),
            false => {
                let key = query::has_key(self.codecs, &self.diff.key);
                format!("WHERE NOT EXISTS (SELECT 1 FROM {} WHERE {key})", self.relation)
            }
        };
        format!("{} SELECT {} {rest}", self.insert_into(names), list(values))
    }

    /// Picks `copies` of the rows that were seen. Two partitions may use one `ctid`.
    fn some(&self, copies: u64) -> String {
        let (relation, seen) = (&self.relation, self.seen());
        format!("{seen} AND (tableoid, ctid) IN (SELECT tableoid, ctid FROM {relation} WHERE {seen} LIMIT {copies})")
    }

    fn delete(&self) -> String {
        match !self.view.keyless && self.diff.held == self.diff.copies && self.is_unique() {
            true => format!("DELETE FROM {} WHERE {}", self.relation, self.seen()),
            false => format!(
                "DELETE FROM {} WHERE {} AND {}",
                self.relation,
                self.some(self.diff.copies),
                self.has_same_copies()
            ),
        }
    }

    /// Whether an index keeps the key from being there twice.
    fn is_unique(&self) -> bool {
        let is_key = |part: &proto::IndexPart| {
            self.view.fields[..self.view.key_len].iter().any(|field| Some(field.column) == part.column)
        };
        let is_whole = !self.diff.key.0.contains(&Value::Null);
        is_whole && self.view.table.indexes.iter().any(|index| index.unique && index.parts.iter().all(is_key))
    }

    /// `None` if only generated columns differ, which no statement can mend.
    fn update(&self) -> Option<String> {
        let which = if self.is_unique() { self.seen() } else { self.some(1) };
        // No UPDATE can set a column that is GENERATED ALWAYS AS IDENTITY.
        if self.diff.changed_fields().any(|(at, ..)| self.codecs[at].column.self_numbered) {
            return Some(format!("{} {}", self.take_out(&which), self.put_back("lifted")));
        }
        let sets = list(self.wanted().into_iter().map(|(name, value)| format!("{name} = {value}")));
        (!sets.is_empty()).then(|| format!("UPDATE {} SET {sets} WHERE {which}", self.relation))
    }

    fn stored_columns(&self) -> Vec<String> {
        self.view.table.columns.iter().filter(|column| !column.generated).map(|column| ident(&column.name)).collect()
    }

    fn take_out(&self, which: &str) -> String {
        format!(
            "WITH lifted AS (DELETE FROM {} WHERE {which} RETURNING {})",
            self.relation,
            list(self.stored_columns())
        )
    }

    /// Inserts the row in `from`, mended.
    fn put_back(&self, from: &str) -> String {
        let (names, wanted) = (self.stored_columns(), self.wanted());
        let value =
            |name: &String| wanted.iter().find(|(changed, _)| changed == name).map_or(name, |(_, value)| value).clone();
        let values = list(names.iter().map(value));
        format!("{} SELECT {values} FROM {from}", self.insert_into(names))
    }

    /// A temporary table keeps the row, with the columns that are not compared, while it is out.
    fn lift(&self, slot: usize) -> Vec<String> {
        let (relation, names) = (&self.relation, list(self.stored_columns()));
        vec![
            format!("CREATE TEMPORARY TABLE rowproof_{slot} AS SELECT {names} FROM {relation} WHERE FALSE"),
            format!("{} INSERT INTO rowproof_{slot} SELECT * FROM lifted", self.take_out(&self.seen())),
        ]
    }

    fn restore(&self, slot: usize) -> Vec<String> {
        vec![self.put_back(&format!("rowproof_{slot}")), format!("DROP TABLE rowproof_{slot}")]
    }
}

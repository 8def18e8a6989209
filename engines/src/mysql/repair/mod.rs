//! Repairs: `statements` writes them, `writer` runs them on the target, and `relay` sends them through the source.

mod audience;
mod relay;
mod statements;
mod writer;

pub use audience::{LEAVE_GALERA, script_target};
use proto::{Span, Step, View};
pub use relay::StatementRelay;
use statements::{Mending, NO_GAP_LOCKS, SETTINGS, choice};
pub use writer::MySqlWriter;

use super::column::Codec;
use super::query;
use super::quote::list;
use crate::{Dialect, End, Frame, ScriptTarget};

pub struct MySqlDialect;

impl Dialect for MySqlDialect {
    fn select(&self, view: &View, span: &Span) -> String {
        let order = list(Codec::keys(view).into_iter().map(|key| key.name));
        let order = if view.keyless { String::new() } else { format!(" ORDER BY {order}") };
        format!("SELECT * {}{order}", query::clauses(view, span, None, query::filter(view)))
    }

    fn restart(&self, table: &proto::TableName, _: &proto::Counter, next: i128) -> Option<String> {
        Some(format!("ALTER TABLE {} AUTO_INCREMENT = {next}", super::quote::table(table)))
    }

    fn closed_end(&self) -> End {
        End::Upper
    }

    fn all_of(&self, filters: &[&str]) -> String {
        crate::sql::all_of(filters)
    }

    fn comment(&self, text: &str) -> String {
        crate::sql::comment(text)
    }

    fn frame(&self, target: &ScriptTarget, unlogged: bool) -> Frame {
        // For a client that goes on after an error, as with --force.
        let read_only_unless = |test: &str| choice(test, "DO 0", "SET SESSION TRANSACTION READ ONLY");
        let mut prologue: Vec<String> = SETTINGS.map(String::from).into();
        prologue.push(format!("SET @rowproof_here = {}", target.test));
        prologue.extend(read_only_unless("@rowproof_here"));
        prologue.push(
            "SET sql_mode = IF(@rowproof_here, @@sql_mode, 'rowproof: this script was made for another server')".into(),
        );
        if unlogged {
            let are_set: Vec<String> = target.local.iter().map(|setting| setting.replace("SET ", "@@")).collect();
            prologue.extend(
                target
                    .local
                    .iter()
                    .cloned()
                    .chain(read_only_unless(&are_set.join(" AND ")))
                    .chain([NO_GAP_LOCKS.into()]),
            );
        }
        Frame { prologue, begin: vec!["START TRANSACTION".into()], commit: vec!["COMMIT".into()] }
    }

    fn script_target(&self, id: &str) -> ScriptTarget {
        script_target(id, false)
    }

    fn statements(&self, view: &View, steps: &[Step]) -> Vec<String> {
        let codecs = Codec::all(view);
        let statements = |(at, step): (usize, &Step)| {
            let replaces = steps[..at].last().is_some_and(|last| last.is_replaced_by(step));
            Mending::new(view, &codecs, step.diff()).statements(step, replaces)
        };
        steps.iter().enumerate().flat_map(statements).collect()
    }
}

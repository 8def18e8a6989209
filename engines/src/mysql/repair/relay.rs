//! `--via source`: statements that match no row on the source, and mend a replica that differs.
//!
//! A row event would stop a replica that lacks the row, or has it already, so these are logged as statements. Each is
//! right for a replica in any state. The source's rows stay locked from their reading to the commit, so in the binlog
//! the statements come after the write whose values they hold and before the next.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use proto::{Column, DiffKind, ErrorKind, IndexPart, Key, Plan, Result, RowDiff, Step, Table, View};

use super::statements::{Mending, SETTINGS};
use super::writer::{GIVE_WAY, rows};
use crate::Relay;
use crate::mysql::column::{Base, Codec};
use crate::mysql::pool::Session;
use crate::mysql::quote::{ident, list};
use crate::mysql::server::Server;
use crate::mysql::topology::{self, Topology};
use crate::sql::After;

const INSTEAD: &str = "Leave out --via source";

pub struct StatementRelay {
    pub source: Arc<Server>,
    pub target: Arc<Server>,
}

impl StatementRelay {
    async fn session(&self) -> Result<Session> {
        let mut session = self.source.logged.session().await?;
        session.after = After::Close;
        for setting in SETTINGS.into_iter().chain([GIVE_WAY]) {
            session.run(setting).await?;
        }
        match session.run("SET binlog_format = 'STATEMENT'").await {
            Err(_) if session.last_code == Some(1227) => {
                Err(self.source.lacks(self.source.unlogged_privilege(), "*.*").await)
            }
            set => set.map(|_| session),
        }
    }

    async fn takes_statements(&self) -> Result<bool> {
        if self.target.is_mariadb() || self.target.version() < (8, 0) {
            return Ok(true);
        }
        let table = "performance_schema.replication_applier_configuration";
        let Some(channels) = self.target.reads.session().await?.try_records(&format!("SELECT * FROM {table}")).await?
        else {
            return Err(self.target.lacks("SELECT", table).await);
        };
        Ok(channels.iter().all(|channel| {
            channel.text("REQUIRE_ROW_FORMAT") != "YES" && channel.text("PRIVILEGE_CHECKS_USER").is_empty()
        }))
    }
}

#[async_trait]
impl Relay for StatementRelay {
    async fn preflight(&self) -> Result<Vec<String>> {
        let (source, target) = (&self.source, &self.target);
        let (of_source, of_target) = tokio::try_join!(Topology::read(source), Topology::read(target))?;
        let role = of_source.role(source).await?;
        let is_ring = |channel: &crate::mysql::channel::Channel| channel.names(target);
        let refusal = match (&of_source.group, &of_target.group) {
            (Some(group), _) | (_, Some(group)) => format!("{group} takes no write that is logged as a statement"),
            _ if role.is_passive => "the source is read-only".into(),
            _ if role.upstreams.is_none() || !of_source.known_channels().iter().all(is_ring) => {
                "the source may itself be a replica, where a write is an errant transaction. Check against its primary"
                    .into()
            }
            _ if !self.takes_statements().await? => {
                "the target's applier has REQUIRE_ROW_FORMAT or a PRIVILEGE_CHECKS_USER, and may stop".into()
            }
            _ => String::new(),
        };
        if !refusal.is_empty() {
            return Err(ErrorKind::Setup.because(format!("--via source cannot be used: {refusal}. {INSTEAD}")));
        }
        self.session().await?;
        let warnings = [
            (
                of_target.relays && topology::count_replicas(target).await? != Some(0),
                "the target passes the repair on as the rows that it changed. A replica behind it is mended if it has the \
                 same damage, and stops if it already has a row that the target lacked, or lacks one that was extra there",
            ),
            (
                topology::count_replicas(source).await?.is_none_or(|replicas| replicas > 1),
                "the source's other replicas get the statements too, and were not looked at. One stops if it lacks a column \
                 of a repaired table, or takes only rows",
            ),
        ];
        Ok(warnings.into_iter().filter(|(holds, _)| *holds).map(|(_, warning)| warning.into()).collect())
    }

    fn admit(&self, plan: &Plan) -> Result<()> {
        let (source, target) = (&plan.source.table, &plan.target.table);
        let columns = |view: &View| -> Vec<_> {
            view.table
                .columns
                .iter()
                .map(|column| (column.name.to_lowercase(), column.generated, kind(column)))
                .collect()
        };
        let names =
            |view: &View| -> Vec<_> { (0..view.fields.len()).map(|at| view.column(at).name.to_lowercase()).collect() };
        let is_key = |index: &proto::Index| {
            index.unique && index.parts.len() == plan.source.key_len && Some(&index.name) == plan.source.index.as_ref()
        };
        let why = if source.name != target.name || names(&plan.source) != names(&plan.target) {
            "it, or one of its columns, has another name on the target".into()
        } else if !columns(&plan.source).iter().all(|column| columns(&plan.target).contains(column)) {
            "one of its columns is lacking on the target, generated there, or of another type".into()
        } else if !uniques(target).is_subset(&uniques(source)) {
            "the target has a unique index that the source lacks".into()
        } else if !source.indexes.iter().any(is_key) || source.lacks_snapshots {
            "its rows cannot be locked one by one, which takes InnoDB and a unique key".into()
        } else if source.unlogged {
            "the source's binlog does not have all its changes".into()
        } else if source.hides_triggers || target.hides_triggers {
            "a statement fires the replicas' triggers, and without the TRIGGER privilege an account sees none".into()
        } else if let Some(trigger) = source.triggers.iter().chain(&target.triggers).next() {
            format!("a statement would fire the trigger {trigger} on the replicas")
        } else {
            return Ok(());
        };
        Err(ErrorKind::Query
            .because(format!("{} cannot be repaired through the source: {why}. {INSTEAD}", source.name)))
    }

    async fn send(&self, plan: &Plan, steps: &[Step]) -> Result<bool> {
        let (view, mut session) = (&plan.source, self.session().await?);
        // A replica's filters go by the default database.
        session.run(&format!("USE {}", ident(&view.table.name.database))).await?;
        session.run("START TRANSACTION").await?;
        let whole =
            View { fields: [&view.fields[..view.key_len], &view.stored_fields()].concat(), ..View::clone(view) };
        let keys: Vec<Key> = steps.iter().map(|step| step.diff().key.clone()).collect();
        let rows = rows(&mut session, (&whole, None), &keys, true).await?;
        for step in steps {
            let key = &step.diff().key;
            let row = rows.iter().find(|row| row.values.starts_with(&key.0));
            if row.is_some() != step.diff().source.is_some() {
                return Ok(false);
            }
            let now = RowDiff::new(key.clone(), row.map(|row| row.values.clone()), None);
            let Some(statement) = statement(view, &whole, now, step.writes_as()) else { continue };
            if session.run(&statement).await? > 0 {
                let why = "a statement of the repair matched a row of the source, and was rolled back";
                return Err(ErrorKind::Query.because(format!("source: {why}. {INSTEAD}")));
            }
        }
        session.run("COMMIT").await.map(|_| true)
    }
}

/// A statement with IGNORE would cut a value to fit another.
fn kind(column: &Column) -> (String, Option<String>, bool) {
    let is_int = matches!(Base::parse(&column.declared), Some(Base::Int { .. } | Base::Year));
    // Versions differ in whether they print a display width, and in what they call utf8.
    let declared = column.declared.replace(|c: char| is_int && "()0123456789".contains(c), "");
    (declared, column.charset.as_ref().map(|charset| charset.replace("utf8mb3", "utf8")), column.nullable)
}

fn uniques(table: &Table) -> BTreeSet<Vec<(Option<String>, Option<usize>)>> {
    let part = |part: &IndexPart| (part.column.map(|at| table.columns[at].name.to_lowercase()), part.prefix);
    table.indexes.iter().filter(|index| index.unique).map(|index| index.parts.iter().map(part).collect()).collect()
}

/// `now` has the source's row, in the fields of `whole`. With IGNORE, a replica that cannot take it does not stop.
fn statement(view: &View, whole: &View, mut now: RowDiff, kind: DiffKind) -> Option<String> {
    let (table, codecs) = (ident(&view.table.name.table), Codec::all(whole));
    let Some(values) = now.source.clone() else {
        return Some(format!("DELETE FROM {table} WHERE {}", Mending::new(whole, &codecs, &now).holds(&now.key.0)));
    };
    let is_compared = |at: &usize| view.fields.iter().any(|field| field.column == whole.fields[*at].column);
    let (compared, others): (Vec<usize>, _) = (view.key_len..whole.fields.len()).partition(is_compared);
    now.moving = others;
    let row = Mending::new(whole, &codecs, &now);
    let differs = format!("{} AND ({}) IS NOT TRUE", row.has_key(), row.holds(&values));
    Some(match kind {
        DiffKind::Extra => format!("DELETE FROM {table} WHERE {differs}"),
        DiffKind::Changed => format!("UPDATE IGNORE {table} SET {} WHERE {differs}", row.assignments(&compared)?),
        DiffKind::Missing => {
            let stored = row.wanted(|at| at >= view.key_len);
            let (names, values): (Vec<_>, Vec<_>) = stored.map(|(_, codec, value)| (codec.name.clone(), value)).unzip();
            format!(
                "INSERT IGNORE INTO {table} ({}) SELECT {} FROM DUAL WHERE NOT EXISTS (SELECT 1 FROM {table} WHERE {})",
                list(names),
                list(values),
                row.has_key()
            )
        }
    })
}

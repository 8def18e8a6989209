//! Mends the target while replication runs.
//!
//! Each transaction's rows are judged again, behind the fence, just before it. Each statement then changes its
//! row only if the row still holds what that look saw. So a replicated write that lands in between wins, and
//! one that lands later is applied on top.

use std::collections::HashMap;
use std::sync::Arc;

use comparator::{RowVerdict, Suspect};
use engines::Relay;
use proto::{Advance, DiffKind, Error, ErrorKind, Key, Plan, Position, Result, RowDiff, Step, Verdict};
use reader::Spool;

use super::steps::{inseparable, inserts_first, keys, transactions, uncompared};
use super::triggers::obstacle;
use super::write::{End, Undo, Writes};
use crate::journal::Resumption;
use crate::outcome::TableResult;
use crate::rows::{self, Grounds};
use crate::session::Session;
use crate::survey::Job;
use crate::table::{self, Work};

/// A row that changes under the repair is left for the next round.
const ROUNDS: usize = 4;

pub struct Mender<'a> {
    session: Arc<Session>,
    writes: Writes<'a>,
    /// With it, nothing is written to the target itself.
    relay: Option<Arc<dyn Relay>>,
    max_rows: u64,
}

/// The differences in `from`'s spans as they are now, with all their values. Writes nothing.
pub async fn find_again(
    session: &Arc<Session>,
    job: &Job,
    from: Option<Resumption>,
) -> Result<(TableResult, Spool<RowDiff>)> {
    let found = table::check(session, job.clone(), Work { from, ..Work::default() }).await?;
    Ok(found.unwrap_or_else(|| (TableResult::of(&job.name, &job.target_name), Spool::default())))
}

impl<'a> Mender<'a> {
    pub async fn new(
        session: &Arc<Session>,
        unlogged: bool,
        relay: Option<Arc<dyn Relay>>,
        max_rows: u64,
        undo: Undo<'a>,
    ) -> Result<Self> {
        if relay.is_none() {
            // Fails now if the account cannot write unlogged.
            session.link.target.writer(unlogged).await?;
        }
        let writes = Writes { session: session.clone(), unlogged, undo, changed: 0 };
        Ok(Self { session: session.clone(), writes, relay, max_rows })
    }

    /// How many rows have been changed.
    pub fn changed(&self) -> u64 {
        self.writes.changed
    }

    /// Why these rows cannot be repaired exactly. A table with triggers is repaired on trial; nothing is committed.
    pub async fn objection(&mut self, plan: &Plan, diffs: &Spool<RowDiff>) -> Result<Option<String>> {
        if let Some(relay) = &self.relay {
            let mut swaps = false;
            transactions(plan, diffs, |steps| {
                swaps |= steps.iter().any(|step| step.lifts() > 0);
                Ok(())
            })?;
            let loss = (swaps && !uncompared(&plan.target).is_empty()).then(|| {
                format!(
                    "{} cannot be repaired through the source: rows swap unique values, and one would lose its uncompared \
                     columns. Leave out --via source",
                    plan.name()
                )
            });
            return Ok(relay.admit(plan).err().map(|error| error.message).or(loss));
        }
        let (table, obstacle) = (&plan.target.table, obstacle(plan, diffs)?);
        if obstacle.is_some() || table.triggers.is_empty() || table.lacks_snapshots {
            return Ok(obstacle);
        }
        for steps in all_transactions(plan, diffs)?.iter() {
            match self.writes.in_transaction(plan, &steps?, true).await {
                Ok(End::Obstructed(why)) => return Ok(Some(why)),
                // It may need what an earlier one would have committed. Each is rehearsed again in its turn.
                Ok(End::Done) | Err(Error { kind: ErrorKind::Query | ErrorKind::Transient, .. }) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    pub async fn advance(&self, advance: &Advance) -> Result<()> {
        let target = &self.session.link.target;
        let mut writer = target.writer(self.writes.unlogged).await?;
        writer.run(target.dialect().advance(advance).as_slice()).await?;
        writer.commit().await
    }

    /// Mends what `find_again` found. Returns why rows were left, if it is known.
    pub async fn mend(
        &mut self,
        job: &Job,
        (mut result, mut diffs): (TableResult, Spool<RowDiff>),
    ) -> Result<Option<String>> {
        let mut refusal = None;
        for round in 1..=ROUNDS {
            let Some(plan) = result.plan.clone().filter(|_| {
                !diffs.is_empty() && result.counts().differing() <= self.max_rows.saturating_sub(self.writes.changed)
            }) else {
                break;
            };
            if plan.keyless() && !uncompared(&plan.target).is_empty() {
                return Ok(Some(
                    "not repaired: with no key, a row cannot keep its uncompared columns. Give --key".into(),
                ));
            }
            // A later round has other rows, and may have another table.
            if round > 1
                && let Some(why) = self.objection(&plan, &diffs).await?
            {
                return Ok(Some(why));
            }
            let all = all_transactions(&plan, &diffs)?;
            if all.is_empty() {
                break;
            }
            refusal = self.run_all(&plan, all).await?.map(|error| error.message);
            if round == ROUNDS {
                break;
            }
            result.chunks.retain(|chunk| chunk.verdict() != Verdict::Consistent && !chunk.is_only_behind());
            result.chunks.iter_mut().for_each(|chunk| chunk.is_uncut = false);
            let again = Resumption::of(plan.fingerprint(), &result.chunks, &[])?;
            let earlier = (result.counts(), result.rows);
            (result, diffs) = find_again(&self.session, job, Some(again)).await?;
            if self.relay.is_some() && earlier.0 == result.counts() && earlier.1 == result.rows {
                let why = "what was sent through the source changed nothing here. A replica in between passes on only what it \
                           changes itself, and a row that does not fit is skipped. Leave out --via source";
                return Ok(refusal.or(Some(why.into())));
            }
        }
        Ok(refusal)
    }

    /// Returns the error of the last step that the server refused.
    async fn run_all(&mut self, plan: &Plan, transactions: Spool<Vec<Step>>) -> Result<Option<Error>> {
        let mut refusal = None;
        // A row that is to go may be all that the target has of one that it refused.
        let is_spared = |step: &Step, refusal: &Option<Error>| {
            refusal.is_some() && inserts_first(plan) && step.diff().kind() == DiffKind::Extra
        };
        for steps in transactions.iter() {
            let mut steps = steps?;
            steps.retain(|step| !is_spared(step, &refusal));
            if steps.is_empty() || self.refusal(plan, &steps).await?.is_none() {
                continue;
            }
            // One row that the server refuses must not hold up the others.
            for steps in inseparable(plan, &steps) {
                if !is_spared(&steps[0], &refusal) {
                    refusal = self.refusal(plan, steps).await?.or(refusal);
                }
            }
        }
        Ok(refusal)
    }

    /// Runs a transaction, and returns the error if the server refuses it.
    async fn refusal(&mut self, plan: &Plan, steps: &[Step]) -> Result<Option<Error>> {
        let mut failures = 0;
        loop {
            let Err(error) = self.transact(plan, steps).await else { return Ok(None) };
            match self.session.retry.back_off(error, &mut failures).await {
                Err(error) if error.kind == ErrorKind::Query => return Ok(Some(error)),
                other => other?,
            }
        }
    }

    async fn transact(&mut self, plan: &Plan, steps: &[Step]) -> Result<()> {
        let steps = if plan.keyless() {
            self.counted_again(plan, steps).await?
        } else {
            self.judged_again(plan, steps).await?
        };
        // The versions to be written may be later than the look's fence: the target must have had those too.
        self.session.replayer.catch_up().await?;
        match self.relay.clone() {
            _ if steps.is_empty() => Ok(()),
            Some(relay) => self.writes.through_source(&*relay, plan, &steps).await,
            None if plan.target.table.lacks_snapshots => self.writes.one_by_one(plan, &steps).await,
            None => match self.writes.in_transaction(plan, &steps, false).await? {
                End::Done => Ok(()),
                End::Obstructed(why) => Err(ErrorKind::Query.because(why)),
            },
        }
    }

    /// For a table with no key: the steps whose rows the source still has as often, before and after the fence.
    async fn counted_again(&self, plan: &Plan, steps: &[Step]) -> Result<Vec<Step>> {
        let mut steps = steps.to_vec();
        for _ in 0..2 {
            let (Session { agent, replayer, .. }, keys) = (&*self.session, keys(&steps));
            replayer.catch_up().await?;
            let source = agent.record(agent.reader.rows(&plan.source, &keys, None)).await?;
            let pending = match replayer.fence.behind() {
                Some(_) => rows::pending(&self.session, plan).await?.of(&keys, Position::default())?,
                None => Default::default(),
            };
            let copies = |key: &Key| {
                let now = source.value.iter().filter(|row| row.in_filter && row.values == key.0).count() as u64;
                comparator::copies_rewound(
                    pending.get(key).map_or(&[], Vec::as_slice),
                    now,
                    (source.start, source.position()),
                )
            };
            steps.retain(|step| copies(&step.diff().key) == Some(step.diff().inverse().held));
        }
        Ok(steps)
    }

    /// The steps whose rows still differ in the same way, with their present values.
    async fn judged_again(&self, plan: &Plan, steps: &[Step]) -> Result<Vec<Step>> {
        let suspects = keys(steps).into_iter().map(|key| Suspect::new(key, None)).collect();
        let grounds = Grounds { is_known_to_differ: true, ..Grounds::default() };
        let verdicts: HashMap<Key, RowVerdict> =
            rows::judge(&self.session, plan, suspects, grounds).await?.into_iter().collect();
        let fresh = |old: &RowDiff| {
            let Some(RowVerdict::Wrong(diffs)) = verdicts.get(&old.key) else { return None };
            let mut alike = diffs.iter().filter(|diff| diff.kind() == old.kind());
            alike.clone().find(|diff| diff.target == old.target).or_else(|| alike.next()).cloned()
        };
        Ok(steps.iter().filter_map(|step| Some(step.with(fresh(step.diff())?))).collect())
    }
}

fn all_transactions(plan: &Plan, diffs: &Spool<RowDiff>) -> Result<Spool<Vec<Step>>> {
    let mut all = Spool::default();
    transactions(plan, diffs, |steps| all.push(&steps)).map(|()| all)
}

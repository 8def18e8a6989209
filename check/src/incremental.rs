//! After the full pass, goes on to what has changed meanwhile, so that the verdict is of a recent moment.
//!
//! A table's window opens before it is read, and is drained in rounds. So at a round's end, each row has been read
//! since its last change before the round began. A table that is not consistent has its verdict, and drops out.

mod debts;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use debts::Debts;
use futures_util::StreamExt;
use proto::{ChunkResult, Key, Plan, Point, Position, Result, RowDiff, Span, TableName, Verdict};
use replayer::Follower;

use crate::changed::tally;
use crate::retry::is_fatal;
use crate::settle::Ruling;
use crate::{Checker, Job, Journal, Scope, Settings, Spool, TableResult};

/// Rounds that are hardly shorter than the best so far, before the phase gives up on getting closer.
const MOST_STALLS: u32 = 2;

/// How many changed keys are in memory at a time.
const KEYS_AT_ONCE: usize = 100_000;

/// Every table that is consistent is so through `point`.
pub struct CaughtUp {
    pub point: Point,
    /// Why that is further back than `--catch-up`.
    pub note: Option<String>,
}

struct Followed {
    debts: Debts,
    result: TableResult,
}

/// What a round found wanting in one table.
#[derive(Default)]
struct Flaws {
    keys: HashSet<Key>,
    chunk: ChunkResult,
    /// Those for the report, and all if they are wanted for a repair.
    rows: Vec<RowDiff>,
    all: Spool<RowDiff>,
}

impl Flaws {
    fn add(&mut self, ruling: &Ruling, settings: &Settings) -> Result<()> {
        let (chunk, rows) = tally([ruling]);
        self.chunk.counts += chunk.counts;
        self.chunk.reason = self.chunk.reason.take().or(chunk.reason);
        rows.iter().filter(|_| settings.all_rows).try_for_each(|diff| self.all.push(diff))?;
        let room = settings.row_cap.saturating_sub(self.rows.len());
        self.rows.extend(rows.into_iter().take(room));
        Ok(())
    }
}

pub struct Increments {
    checker: Arc<Checker>,
    follower: Arc<Follower>,
    limit: Duration,
    tables: BTreeMap<TableName, Followed>,
    known: BTreeSet<TableName>,
    surveyed: Position,
    /// The views that differed at the last survey, and when that was.
    pub objects: Option<(Vec<TableResult>, Instant)>,
}

impl Increments {
    /// `None` where there is no such phase. It must come before any table is read.
    pub fn open(checker: &Arc<Checker>, jobs: &[Job]) -> Option<Self> {
        let log = checker.link.log.as_ref().ok().filter(|log| log.wants_catch_up())?;
        let follower = checker.follower.clone().filter(|_| !matches!(checker.settings.scope, Scope::Sample(_)))?;
        let (tables, known, surveyed, objects) = Default::default();
        let limit = checker.settings.catch_up + log.delay();
        let mut increments = Self { checker: checker.clone(), follower, limit, tables, known, surveyed, objects };
        jobs.iter().for_each(|job| increments.follow(job));
        Some(increments)
    }

    fn follow(&mut self, job: &Job) {
        let debts = Debts::new(self.follower.keys_in(&job.name, &Span::default()));
        let result = TableResult::of(&job.name, &job.target_name);
        self.known.insert(job.name.clone());
        self.tables.insert(job.name.clone(), Followed { debts, result });
    }

    /// Takes the result of reading a table whole; `None` if it is gone.
    pub fn note(&mut self, name: &TableName, result: Option<&TableResult>) {
        // A table with no chunk is another part's.
        let is_followed = |result: &&TableResult| result.verdict() == Verdict::Consistent && !result.chunks.is_empty();
        match (self.tables.get_mut(name), result.filter(is_followed)) {
            (Some(table), Some(result)) => table.result = result.clone(),
            _ => drop(self.tables.remove(name)),
        }
        if result.is_none() {
            self.known.remove(name);
        }
    }

    /// `pass` is how long the full pass took. `None` if no round was completed.
    pub async fn catch_up(&mut self, pass: Duration, journal: &Arc<dyn Journal>) -> Result<Option<CaughtUp>> {
        let (mut best, mut stalls, mut through) = (pass, 0, None);
        loop {
            let (began, checker) = (Instant::now(), self.checker.clone());
            let point = match self.round(journal).await {
                Ok(ControlFlow::Continue(Some(point))) => point,
                Ok(_) => return Ok(through),
                Err(error) if is_fatal(&error) => return Err(error),
                Err(error) => {
                    let why =
                        Ruling::Undecided(format!("what changed during the check could not be verified: {error}"));
                    for table in std::mem::take(&mut self.tables).into_values() {
                        let mut flaws = Flaws::default();
                        flaws.add(&why, &checker.settings)?;
                        amend(table.result, flaws, journal)?;
                    }
                    return Ok(through);
                }
            };
            let behind = began.elapsed();
            tracing::info!(through = point.name, ?behind, "verified what had changed");
            stalls += u32::from(behind > best.mul_f64(0.75));
            best = best.min(behind);
            if behind <= self.limit || stalls >= MOST_STALLS {
                let note = (behind > self.limit).then(|| {
                    format!(
                        "the check ended {behind:.1?} behind the source, and not within --catch-up: the target lags \
                         by more, or rows change faster than they can be verified"
                    )
                });
                return Ok(Some(CaughtUp { point, note }));
            }
            through = Some(CaughtUp { point, note: None });
        }
    }

    /// Verifies all changes up to the point that it returns.
    async fn round(&mut self, journal: &Arc<dyn Journal>) -> Result<ControlFlow<(), Option<Point>>> {
        let checker = self.checker.clone();
        let point = checker.retrying(|| checker.fence.barrier()).await?;
        let position = point.as_ref().map(|point| point.position).unwrap_or_default();
        checker.retrying(|| self.follower.reach(position)).await?;
        let (mut whole, mut flaws) = (BTreeSet::new(), BTreeMap::new());
        let (mut changed, mut count) = (Vec::new(), 0);
        for (name, table) in &self.tables {
            let is_current = |plan: &Arc<_>| checker.plan(name).is_some_and(|current| Arc::ptr_eq(plan, &current));
            let plan = table.result.plan.clone().filter(|plan| is_current(plan) && !plan.source.table.unlogged);
            let Some((plan, owed)) = plan.zip(table.debts.take()) else {
                whole.insert(name.clone());
                continue;
            };
            let mut owed = owed.iter().peekable();
            while owed.peek().is_some() {
                let keys: Vec<Key> = owed.by_ref().take(KEYS_AT_ONCE).collect::<Result<_>>()?;
                count += keys.len();
                changed.push((plan.clone(), keys));
                if count >= KEYS_AT_ONCE {
                    self.verify(std::mem::take(&mut changed), &mut flaws, &mut whole).await?;
                    count = 0;
                }
            }
        }
        self.verify(changed, &mut flaws, &mut whole).await?;
        for (name, flaws) in flaws.into_iter().filter(|(name, _)| !whole.contains(name)) {
            let Some(table) = self.tables.remove(&name) else { continue };
            if amend(table.result, flaws, journal)? == Verdict::Inconsistent && checker.settings.fail_fast {
                return Ok(ControlFlow::Break(()));
            }
        }
        let jobs = self.plan_afresh(whole, journal).await?;
        let flow = checker.check_tables(jobs, HashMap::new(), journal, |name, result| self.note(name, result)).await?;
        Ok(flow.map_continue(|()| point))
    }

    /// Adds what the rows have wrong to `flaws`, and each table whose rows could not be judged to `whole`.
    async fn verify(
        &self,
        changed: Vec<(Arc<Plan>, Vec<Key>)>,
        flaws: &mut BTreeMap<TableName, Flaws>,
        whole: &mut BTreeSet<TableName>,
    ) -> Result<()> {
        let mut verified = self.checker.verify(changed);
        while let Some((name, _, rulings)) = verified.next().await {
            match rulings {
                Ok(rulings) => {
                    for (key, ruling) in rulings.into_iter().filter(|(_, ruling)| *ruling != Ruling::Right) {
                        let flaws = flaws.entry(name.clone()).or_default();
                        if flaws.keys.insert(key) {
                            flaws.add(&ruling, &self.checker.settings)?;
                        }
                    }
                }
                Err(error) if is_fatal(&error) => return Err(error),
                // Reading the whole table either works, or gives the reason.
                Err(_) => drop(whole.insert(name)),
            }
        }
        Ok(())
    }

    /// The jobs for these tables and for new ones. The journal forgets what it had of them.
    async fn plan_afresh(&mut self, mut names: BTreeSet<TableName>, journal: &Arc<dyn Journal>) -> Result<Vec<Job>> {
        let checker = self.checker.clone();
        if names.is_empty() && !checker.is_altered_since(self.surveyed) {
            return Ok(Vec::new());
        }
        self.surveyed = checker.retrying(|| checker.pass_fence()).await?;
        let now = checker.retrying(|| checker.survey()).await?;
        self.objects = Some((now.objects, Instant::now()));
        let mut jobs = now.jobs;
        jobs.retain(|job| names.remove(&job.name) || !self.known.contains(&job.name));
        for gone in names {
            self.note(&gone, None);
            journal.dropped(&gone)?;
        }
        for job in &jobs {
            checker.switch_to(&job.name, Some(job), self.surveyed).await?;
            self.follow(job);
        }
        jobs.iter().try_for_each(|job| journal.dropped(&job.name))?;
        Ok(jobs)
    }
}

/// Replaces a table's entry in the journal with one that has these flaws too, and returns its verdict.
fn amend(
    mut result: TableResult,
    Flaws { chunk, rows, all, .. }: Flaws,
    journal: &Arc<dyn Journal>,
) -> Result<Verdict> {
    result.chunks.push(ChunkResult { number: result.chunks.len() as u64 + 1, ..chunk });
    journal.dropped(&result.name)?;
    for (plan, chunk) in result.plan.iter().flat_map(|plan| result.chunks.iter().map(move |chunk| (plan, chunk))) {
        // A run that is killed here must not take the table for done.
        let is_last = chunk.number == result.chunks.len() as u64;
        journal.chunk(plan, chunk, &Vec::from_iter((!is_last).then(Span::default)))?;
    }
    result.rows = rows;
    let verdict = result.verdict();
    journal.table(result, all).map(|()| verdict)
}

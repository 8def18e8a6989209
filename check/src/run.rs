//! One pass over all tables.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Instant;

use proto::{ChunkResult, Plan, Result, RowDiff, Span, TableName, Verdict};
use tokio::task::JoinSet;

use crate::incremental::Increments;
use crate::retry::{is_fatal, joined};
use crate::table::Work;
use crate::{CaughtUp, Checker, Job, Spool, Survey, TableResult};

/// Tables under way at once. Most of them only wait for their turn, or for the target.
const OPEN_TABLES: usize = 64;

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
    /// A table's chunks come in order, each with what is uncut after it. Number 1 starts the table afresh.
    fn chunk(&self, plan: &Plan, chunk: &ChunkResult, uncut: &[Span]) -> Result<()>;

    /// `diffs` has every differing row if `Settings::all_rows` is set. A routine may come after a table of its name.
    fn table(&self, result: TableResult, diffs: Spool<RowDiff>) -> Result<()>;

    /// The table is gone from both sides.
    fn dropped(&self, table: &TableName) -> Result<()>;
}

impl Checker {
    /// Returns when all is done or, with `--fail-fast`, at the first inconsistent table. `is_whole` says that no
    /// earlier pass has vouched for any row, so that this one can go on to what has changed since it began.
    pub async fn run(
        self: &Arc<Self>,
        survey: Survey,
        from: HashMap<TableName, Resumption>,
        is_whole: bool,
        journal: Arc<dyn Journal>,
    ) -> Result<Option<CaughtUp>> {
        let mut since = Instant::now();
        let Survey { jobs, mut objects, blind_spots, .. } = survey;
        self.announce(
            jobs.iter().map(|job| job.name.clone()).chain(blind_spots.iter().map(|spot| spot.name.clone())).collect(),
        )
        .await?;
        let mut increments = Increments::open(self, &jobs).filter(|_| is_whole);
        let (planned, mut is_any_gone) = (jobs.iter().map(|job| job.name.clone()).collect::<HashSet<_>>(), false);
        let note = |name: &TableName, result: Option<&TableResult>| {
            is_any_gone |= result.is_none();
            increments.iter_mut().for_each(|increments| increments.note(name, result));
        };
        if self.check_tables(jobs, from, &journal, note).await?.is_break() {
            return Ok(None);
        }
        // A table that is gone may be there under another name. The incremental phase finds those by itself.
        if is_any_gone && increments.is_none() {
            let jobs = self.new_jobs(&planned).await?;
            if self.check_tables(jobs, HashMap::new(), &journal, |_, _| ()).await?.is_break() {
                return Ok(None);
            }
        }
        let mut caught_up = None;
        if let Some(increments) = &mut increments {
            caught_up = increments.catch_up(since.elapsed(), &journal).await?;
            if let Some(fresh) = increments.objects.take() {
                (objects, since) = fresh;
            }
        }
        let objects = self.object_results(objects, since).await?;
        for entry in blind_spots.into_iter().chain(objects) {
            // So that `compare` passes nothing that the run did not.
            if entry.verdict() != Verdict::Consistent {
                self.conclude(self.new_attempt(&entry.name), &entry).await?;
            }
            journal.table(entry, Spool::default())?;
        }
        Ok(caught_up)
    }

    /// `note` sees each result, or `None` for a table that is gone. Breaks off where `--fail-fast` says so.
    pub(crate) async fn check_tables(
        self: &Arc<Self>,
        jobs: Vec<Job>,
        mut from: HashMap<TableName, Resumption>,
        journal: &Arc<dyn Journal>,
        mut note: impl FnMut(&TableName, Option<&TableResult>),
    ) -> Result<ControlFlow<()>> {
        let (mut jobs, mut tasks) = (jobs.into_iter(), JoinSet::new());
        loop {
            for job in jobs.by_ref().take(OPEN_TABLES - tasks.len()) {
                let (checker, journal) = (self.clone(), journal.clone());
                let on_chunk =
                    Arc::new(move |plan: &Plan, chunk: &ChunkResult, uncut: &[Span]| journal.chunk(plan, chunk, uncut));
                let work =
                    Work { from: from.remove(&job.name), recorded: true, on_chunk: Some(on_chunk), ..Work::default() };
                tasks.spawn(async move { Ok((job.clone(), checker.check_table(job, work).await?)) });
            }
            let Some(task) = tasks.join_next().await else { return Ok(ControlFlow::Continue(())) };
            let (job, outcome) = joined(task)?;
            note(&job.name, outcome.as_ref().map(|(result, _)| result));
            match outcome {
                None if job.is_on_source => {
                    let result = TableResult::gone(&job.name, &job.target_name);
                    self.conclude(self.new_attempt(&job.name), &result).await?;
                    journal.dropped(&job.name)?;
                    journal.table(result, Spool::default())?;
                }
                None => journal.dropped(&job.name)?,
                Some((result, diffs)) => {
                    let verdict = result.verdict();
                    journal.table(result, diffs)?;
                    if self.settings.fail_fast && verdict == Verdict::Inconsistent {
                        return Ok(ControlFlow::Break(()));
                    }
                }
            }
        }
    }

    /// The selected tables that there are now, beyond those that were planned.
    async fn new_jobs(&self, planned: &HashSet<TableName>) -> Result<Vec<Job>> {
        let find = || async {
            let position = self.pass_fence().await?;
            let mut jobs = self.survey().await?.jobs;
            jobs.retain(|job| !planned.contains(&job.name));
            for job in &jobs {
                self.switch_to(&job.name, Some(job), position).await?;
            }
            Ok(jobs)
        };
        // The run is incomplete with them or without.
        self.retrying(find).await.or_else(|error| if is_fatal(&error) { Err(error) } else { Ok(Vec::new()) })
    }

    pub(crate) async fn announce(&self, tables: Vec<TableName>) -> Result<()> {
        let Some(ledger) = &self.ledger else { return Ok(()) };
        let scope = self.settings.scope.name();
        let scope = self.settings.part.map_or_else(|| scope.to_owned(), |part| format!("{scope}, part {part}"));
        self.retrying(|| ledger.tables.announce(&self.settings.run, &scope, &tables)).await
    }

    /// The views and routines that have differed since `since`, or why that cannot be told.
    pub(crate) async fn object_results(&self, objects: Vec<TableResult>, since: Instant) -> Result<Vec<TableResult>> {
        match self.retrying(|| self.confirm_objects(objects.clone(), since)).await {
            Err(error) if !is_fatal(&error) => {
                let undecided =
                    |object| TableResult { undecided: Some(error.message.clone()), structure: Vec::new(), ..object };
                Ok(objects.into_iter().map(undecided).collect())
            }
            other => other,
        }
    }
}

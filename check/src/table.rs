//! One table from its catalog entry to its result. DDL sends it back to the start.

use std::sync::Arc;
use std::time::Duration;

use engines::{Attempt, LedgerTable};
use jiff::Timestamp;
use proto::{ChunkResult, ErrorKind, Plan, Result, RowDiff, Span, StructureDiff, TableName};

use crate::pipeline::TableCheck;
use crate::retry::is_fatal;
use crate::{Checker, Job, Resumption, Spool, TableResult};

/// Gets a table's chunks in order, each with what is still uncut after it. Number 1 starts the table afresh.
pub type OnChunk = Arc<dyn Fn(&Plan, &ChunkResult, &[Span]) -> Result<()> + Send + Sync>;

/// How to go through a table.
#[derive(Clone, Default)]
pub struct Work {
    /// Serves only if the table's plan is still the same.
    pub from: Option<Resumption>,
    /// Writes the checksum tables, in the built-in check.
    pub recorded: bool,
    pub on_chunk: Option<OnChunk>,
    /// The least time to take for each row.
    pub pace: Duration,
}

impl Checker {
    /// `None` if the table has been dropped on both sides. The spool has the differing rows that were kept.
    /// Fails only if the whole run cannot go on.
    pub(crate) async fn check_table(
        self: &Arc<Self>,
        mut job: Job,
        mut work: Work,
    ) -> Result<Option<(TableResult, Spool<RowDiff>)>> {
        let (mut failures, mut replans) = (0, 0);
        loop {
            let attempt = async {
                let planned = if replans > 0 { self.replan(&job).await? } else { Some(job.clone()) };
                let Some(planned) = planned else { return Ok(None) };
                let Some(confirmed) = self.confirm(planned).await? else { return Ok(None) };
                job = confirmed;
                self.attempt(&job, &work).await.map(Some)
            };
            let error = match attempt.await {
                Ok(outcome) => return Ok(outcome),
                Err(error) if error.kind == ErrorKind::Schema && replans <= self.settings.retries => {
                    self.observer.error(&error);
                    tracing::info!(table = %job.name, %error, "planning the table again");
                    (replans, work.from) = (replans + 1, None);
                    continue;
                }
                Err(error) => self.back_off(error, &mut failures).await.err(),
            };
            match error {
                Some(error) if is_fatal(&error) => return Err(error),
                Some(error) => {
                    let result =
                        TableResult { undecided: Some(error.message), ..TableResult::of(&job.name, &job.target_name) };
                    return Ok(Some((result, Spool::default())));
                }
                None => {}
            }
        }
    }

    async fn attempt(self: &Arc<Self>, job: &Job, work: &Work) -> Result<(TableResult, Spool<RowDiff>)> {
        let mut result =
            TableResult { structure: job.structure.clone(), ..TableResult::of(&job.name, &job.target_name) };
        let mut diffs = Spool::default();
        let attempt = work.recorded.then(|| self.new_attempt(&job.name)).flatten();
        match &job.plan {
            Ok(plan) => {
                result.plan = Some(plan.clone());
                Arc::new(TableCheck::new(self, plan, attempt.clone()))
                    .check_chunks(work, &mut result, &mut diffs)
                    .await?;
                match self.retrying(|| self.look_back(job, plan, result.counts().missing > 0)).await {
                    Ok(collisions) => result.structure.extend(collisions),
                    Err(error) if is_fatal(&error) || error.kind == ErrorKind::Schema => return Err(error),
                    Err(error) => result.undecided = Some(error.message),
                }
                self.audit_indexes(plan, &mut result).await?;
            }
            Err(why) => result.skipped = Some(why.clone()),
        }
        self.conclude(attempt, &result).await?;
        Ok((result, diffs))
    }

    /// `None` outside the built-in check.
    pub(crate) fn new_attempt(&self, table: &TableName) -> Option<Attempt> {
        let number = Timestamp::now().as_microsecond().unsigned_abs();
        self.ledger.as_ref().map(|_| Attempt { run: self.settings.run.clone(), table: table.clone(), number })
    }

    pub(crate) async fn conclude(&self, attempt: Option<Attempt>, result: &TableResult) -> Result<()> {
        let (Some(ledger), Some(attempt)) = (&self.ledger, attempt) else { return Ok(()) };
        let [source, target] = result.checksums();
        let (verdict, reason) = (Some(result.verdict()), result.reason().map(String::from));
        let table = LedgerTable {
            name: result.name.clone(),
            verdict,
            reason,
            chunks: result.chunks.len() as u64,
            source,
            target,
        };
        self.retrying(|| ledger.tables.conclude(&attempt, &table)).await
    }

    /// What can only be told once the rows have been read.
    async fn look_back(&self, job: &Job, plan: &Plan, lacks_rows: bool) -> Result<Vec<StructureDiff>> {
        // With no log to show DDL, the table must still be the same one.
        if self.follower.is_none() || plan.source.table.unlogged {
            let now = self.describe(job, false).await?.and_then(|job| job.plan.ok());
            if now.is_none_or(|now| now.fingerprint() != plan.fingerprint()) {
                return Err(ErrorKind::Schema.because(format!("{} was altered during the check", job.name)));
            }
        }
        self.collisions(job, plan, lacks_rows).await
    }
}

//! Keeps several of a table's chunks in flight, so that the source is not idle while the target works.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use agent::{Chunker, Pause, Sample, Sizer};
use engines::Attempt;
use proto::{ChunkResult, ErrorKind, Fold, Key, Plan, Result, RowDiff, Span, Verdict};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::task::JoinSet;

use crate::chunk::Checked;
use crate::retry::{is_fatal, joined};
use crate::table::Work;
use crate::{Checker, Scope, Spool, TableResult};

/// A table's differing rows are kept for the report until they take this much.
const KEPT_BYTES: usize = 32 << 20;

pub struct TableCheck {
    pub checker: Arc<Checker>,
    pub plan: Arc<Plan>,
    pub sizer: Arc<Sizer>,
    pub attempt: Option<Attempt>,
    /// Chunks go straight to a look at their rows.
    pub lists_first: AtomicBool,
    /// Some row that held still has had different hashes.
    pub has_differed: AtomicBool,
    pub convicted: AtomicU64,
    /// No more chunks are cut: one failed in a way that the next would too, or `--fail-fast` has its answer.
    halted: AtomicBool,
}

/// A chunk that is done, and what was uncut after it.
type Done = (Checked, Vec<Span>);

impl TableCheck {
    pub fn new(checker: &Arc<Checker>, plan: &Arc<Plan>, attempt: Option<Attempt>) -> Self {
        let fixed = checker.settings.chunk_rows.or(checker.sample().map(|sample| sample.chunk_rows(plan)));
        let sizer = Arc::new(Sizer::new(&plan.source, fixed, checker.throttle.rate(&plan.source).map(|rate| rate / 2)));
        let (lists_first, has_differed, convicted, halted) = Default::default();
        Self {
            checker: checker.clone(),
            plan: plan.clone(),
            sizer,
            attempt,
            lists_first,
            has_differed,
            convicted,
            halted,
        }
    }

    pub fn fold(&self) -> Fold {
        self.plan.source.hashing.fold
    }

    pub async fn check_chunks(
        self: Arc<Self>,
        work: &Work,
        result: &mut TableResult,
        diffs: &mut Spool<RowDiff>,
    ) -> Result<()> {
        let (checker, settings) = (&self.checker, &self.checker.settings);
        let from = work.from.clone().filter(|from| from.fingerprint == self.plan.fingerprint());
        // What was left to do of a sample is sampled again, and a chunk that failed is read whole.
        let (kept, again, todo) = from.map_or_else(
            || (Vec::new(), Vec::new(), Chunker::everything(&self.plan, settings.part)),
            |from| (from.kept, from.again, from.uncut),
        );
        let sides = || [checker.link.source.clone(), checker.link.target.clone()];
        let chunkers = [
            Chunker::new(&self.plan, sides(), &self.sizer, again, (None, None)),
            Chunker::new(&self.plan, sides(), &self.sizer, todo, (settings.part, checker.sample())),
        ];
        let (sender, mut finished) = mpsc::unbounded_channel::<Done>();
        let cutting = self.cut(kept, chunkers, work.pace, sender);
        let collecting = async {
            let (mut early, mut reported) = (BTreeMap::new(), HashSet::new());
            while let Some(done) = finished.recv().await {
                early.insert(done.0.result.number, done);
                while let Some((mut checked, uncut)) = early.remove(&(result.chunks.len() as u64 + 1)) {
                    self.keep_rows(&mut checked, &mut reported, &mut result.rows, diffs)?;
                    work.on_chunk.iter().try_for_each(|on_chunk| on_chunk(&self.plan, &checked.result, &uncut))?;
                    result.chunks.push(checked.result);
                }
            }
            Result::<()>::Ok(())
        };
        let (has_skipped, ()) = tokio::try_join!(cutting, collecting)?;
        if has_skipped && result.chunks.iter().all(|chunk| chunk.source_rows + chunk.target.count == 0) {
            result.undecided = Some("the sample met none of its rows. Raise --sample".into());
        }
        Ok(())
    }

    /// Sends every chunk of the table to `done`: read, or with the reason why not. Returns whether a sample has left
    /// any out.
    async fn cut(
        self: &Arc<Self>,
        kept: Vec<ChunkResult>,
        mut chunkers: [Chunker; 2],
        pace: Duration,
        done: mpsc::UnboundedSender<Done>,
    ) -> Result<bool> {
        let checker = &self.checker;
        let uncut = |chunkers: &[Chunker; 2]| [chunkers[0].rest(), chunkers[1].rest()].concat();
        let (mut tasks, mut number, mut failures) = (JoinSet::new(), 0, 0);
        for chunk in kept {
            number += 1;
            let result = ChunkResult { number, ..chunk };
            self.record(&result).await?;
            drop(done.send((Checked { result, ..Checked::default() }, uncut(&chunkers))));
        }
        let cutter = if is_all_cut(&chunkers) { None } else { Some(checker.cutters.acquire().await) };
        let stop = loop {
            while let Some(task) = tasks.try_join_next() {
                joined(task)?;
            }
            if self.halted.load(Relaxed) || is_all_cut(&chunkers) {
                break None;
            }
            let rows = self.sizer.rows();
            let next = async {
                let (Ok(open), Ok(turn)) =
                    (checker.open_chunks.clone().acquire_owned().await, checker.looks.clone().acquire_owned().await)
                else {
                    return Ok(None);
                };
                self.admit(rows).await?;
                let chunker = usize::from(chunkers[0].is_done());
                Result::<_>::Ok(chunkers[chunker].next().await?.map(|span| (span, open, turn)))
            };
            match next.await {
                Ok(Some((span, open, turn))) => {
                    (number, failures) = (number + 1, 0);
                    let (table, done, uncut) = (self.clone(), done.clone(), uncut(&chunkers));
                    tasks.spawn(async move {
                        let checked = table.finish(number, &span, rows, turn).await?;
                        drop((done.send((checked, uncut)), open));
                        Ok(())
                    });
                    if !is_all_cut(&chunkers) {
                        tokio::time::sleep(pace.mul_f64(rows as f64)).await;
                    }
                }
                Ok(None) => {}
                Err(error) if error.kind == ErrorKind::Slow && rows > 1 => drop(self.sizer.shrink(rows)),
                Err(error) => match checker.back_off(error, &mut failures).await {
                    Err(error) if is_fatal(&error) || error.kind == ErrorKind::Schema => return Err(error),
                    Err(error) => break Some(error.message),
                    Ok(()) => {}
                },
            }
        };
        drop(cutter);
        while let Some(task) = tasks.join_next().await {
            joined(task)?;
        }
        let rest = uncut(&chunkers);
        for (at, span) in rest.iter().enumerate() {
            number += 1;
            let reason = stop.clone().or_else(|| Some("not read, as an earlier chunk ended the table's check".into()));
            let result = ChunkResult { number, span: span.clone(), reason, is_uncut: true, ..ChunkResult::default() };
            self.record(&result).await?;
            drop(done.send((Checked { result, ..Checked::default() }, rest[at + 1..].to_vec())));
        }
        Ok(chunkers[1].has_skipped())
    }

    /// Waits, with no snapshot open, until production and the limits allow `rows` more.
    pub async fn admit(&self, rows: u64) -> Result<()> {
        let checker = &self.checker;
        let paused = |why: Pause, time: Duration| checker.observer.paused(why, time);
        checker.throttle.await_window(paused).await;
        while checker.settings.pause_lag.is_some_and(|most| checker.fence.lag() > Some(most)) {
            checker.throttle.await_target(checker.pass_fence(), paused).await?;
        }
        checker.throttle.admit(&self.plan.source, rows, paused).await
    }

    /// A chunk that cannot be read is undecided. Only what ends the table's attempt is an error.
    async fn finish(&self, number: u64, span: &Span, admitted: u64, turn: OwnedSemaphorePermit) -> Result<Checked> {
        let (checker, since) = (&self.checker, Instant::now());
        let checked = match self.check_chunk(number, span, turn).await {
            Err(error) if is_fatal(&error) || error.kind == ErrorKind::Schema => return Err(error),
            Err(error) => {
                self.halted.fetch_or(error.kind != ErrorKind::Slow, Relaxed);
                let result =
                    ChunkResult { number, span: span.clone(), reason: Some(error.message), ..ChunkResult::default() };
                Checked { result, ..Checked::default() }
            }
            Ok(checked) => checked,
        };
        if self.plan.ordered || self.plan.source.index.is_none() {
            checker.throttle.correct(&self.plan.source, admitted, checked.result.source_rows);
        }
        self.halted.fetch_or(checker.settings.fail_fast && checked.result.verdict() == Verdict::Inconsistent, Relaxed);
        self.record(&checked.result).await?;
        checker.observer.chunk(&checked.result, since.elapsed());
        Ok(checked)
    }

    async fn record(&self, chunk: &ChunkResult) -> Result<()> {
        let (Some(ledger), Some(attempt)) = (&self.checker.ledger, &self.attempt) else { return Ok(()) };
        self.checker.retrying(|| ledger.tables.settle(attempt, &self.plan.source, chunk)).await
    }

    /// A row that changes its key can be convicted in two chunks; it counts in the first.
    fn keep_rows(
        &self,
        checked: &mut Checked,
        reported: &mut HashSet<Key>,
        rows: &mut Vec<RowDiff>,
        all: &mut Spool<RowDiff>,
    ) -> Result<()> {
        let (settings, first) = (&self.checker.settings, rows.len());
        let mut weight: usize = if checked.diffs.is_empty() { 0 } else { rows.iter().map(RowDiff::weight).sum() };
        for diff in checked.diffs.iter() {
            let diff = diff?;
            if !self.plan.keyless() && reported.contains(&diff.key) {
                checked.result.counts.uncount(diff.kind(), diff.copies);
                continue;
            }
            if settings.all_rows {
                all.push(&diff)?;
            }
            if rows.len() < settings.row_cap && weight < KEPT_BYTES {
                weight += diff.weight();
                rows.push(diff);
            }
        }
        reported.extend(rows[first..].iter().map(|diff| diff.key.clone()));
        Ok(())
    }
}

impl Checker {
    fn sample(&self) -> Option<Sample> {
        match self.settings.scope {
            Scope::Sample(percent) => Some(Sample { percent, seed: self.settings.seed }),
            Scope::Full | Scope::Count => None,
        }
    }
}

fn is_all_cut(chunkers: &[Chunker; 2]) -> bool {
    chunkers.iter().all(|chunker| chunker.is_done())
}

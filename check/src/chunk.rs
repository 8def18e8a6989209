//! From a chunk to its verdict: look, look closer if need be, and settle the suspects.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use proto::{ChunkResult, DiffKind, ErrorKind, Key, Result, RowDiff, Span, View};
use tokio::sync::OwnedSemaphorePermit;

use crate::Spool;
use crate::listing::{Group, Groups};
use crate::look::{Depth, Look};
use crate::lost::Lost;
use crate::pipeline::TableCheck;
use crate::settle::{Case, Ruling};

const BATCH_ROWS: u64 = 2000;
const BATCH_BYTES: u64 = 2 << 20;

/// How many rows are read by key at a time.
pub fn batch_rows(view: &View) -> usize {
    (BATCH_BYTES / view.row_bytes()).clamp(1, BATCH_ROWS) as usize
}

#[derive(Default)]
pub struct Checked {
    pub result: ChunkResult,
    /// Those of its differing rows whose values were read.
    pub diffs: Spool<RowDiff>,
}

impl TableCheck {
    /// `turn` is a place in the pipeline, given up as soon as both sides are read.
    pub async fn check_chunk(&self, number: u64, span: &Span, turn: OwnedSemaphorePermit) -> Result<Checked> {
        let mut whole = Checked {
            result: ChunkResult { number, span: span.clone(), ..ChunkResult::default() },
            ..Checked::default()
        };
        let (mut rest, mut turn, mut piece_rows, mut failures) = (Some(span.clone()), Some(turn), None, 0);
        let can_split = self.plan.source.index.is_some() || self.plan.target.index.is_some();
        while let Some(span) = rest.clone() {
            let attempt = async {
                let (piece, after) = self.first_piece(span, piece_rows).await?;
                Result::<_>::Ok((self.check_piece(number, &piece, turn.take()).await?, after))
            };
            match attempt.await {
                Ok((piece, after)) => {
                    self.absorb(&mut whole, piece)?;
                    (rest, failures) = (after, 0);
                }
                // What no index splits is tried once more, in case it was the connection that fell silent.
                Err(error) if error.kind == ErrorKind::Slow && !can_split && piece_rows.is_none() => {
                    self.checker.observer.error(&error);
                    piece_rows = Some(1);
                }
                Err(error) if error.kind == ErrorKind::Slow && piece_rows != Some(1) => {
                    self.checker.observer.error(&error);
                    piece_rows = Some(self.sizer.shrink(piece_rows.unwrap_or_else(|| self.sizer.rows())));
                }
                Err(error) => self.checker.back_off(error, &mut failures).await?,
            }
        }
        Ok(whole)
    }

    /// After a query ran into the time limit, the chunk is read in pieces that neither side has more rows in.
    async fn first_piece(&self, span: Span, rows: Option<u64>) -> Result<(Span, Option<Span>)> {
        let Some(rows) = rows.filter(|_| self.plan.ordered) else { return Ok((span, None)) };
        let on_source = self.checker.source.boundary(&self.plan.source, &span, rows).await?;
        let on_target =
            self.checker.target.boundary(&self.plan.target, &span.clone().cut(on_source.clone()).0, rows).await?;
        Ok(span.cut(on_target.or(on_source)))
    }

    async fn check_piece(&self, number: u64, span: &Span, turn: Option<OwnedSemaphorePermit>) -> Result<Checked> {
        let first = if self.lists_first.load(Relaxed) { Depth::Rows } else { Depth::Sums };
        let in_turn = async |turn: Option<OwnedSemaphorePermit>| match turn {
            Some(turn) => Some(turn),
            None => self.checker.looks.clone().acquire_owned().await.ok(),
        };
        // Small tables hold nothing while they wait, so many can go at once, and share fences and commits.
        let mut turn = in_turn(turn).await.filter(|_| first == Depth::Rows || !self.is_small(span));
        let mut look = self.look(number, span, first, Duration::ZERO).await?;
        if look.groups.is_none() {
            turn = in_turn(turn).await;
            self.checker.throttle.correct(&self.plan.source, 0, look.source.count);
            look = self.look(number, span, Depth::Rows, Duration::ZERO).await?;
        }
        drop(turn);
        let groups =
            look.groups.take().ok_or_else(|| ErrorKind::Query.because("the chunk's rows could not be listed"))?;
        if self.plan.keyless() && look.source != look.target {
            return self.settle_copies(number, span, look, groups).await;
        }
        let mut checked = Checked::of(&look);
        self.settle_suspects(span, &look, groups, &mut checked).await?;
        if checked.result.source == checked.result.target && checked.result.counts != Default::default() {
            // The row that differs has left the chunk under a new key; the checksums must still show it.
            (checked.result.source, checked.result.target, checked.result.hot_rows) = (look.source, look.target, 0);
        }
        Ok(checked)
    }

    async fn settle_suspects(&self, span: &Span, look: &Look, mut groups: Groups, checked: &mut Checked) -> Result<()> {
        let (mut batch, mut quiet, mut steady, mut lost) = (Vec::new(), 0, None, Lost::default());
        while let Some(group) = groups.next_differing()? {
            quiet += u64::from(!look.touched.keys.contains(&group.key));
            if self.checker.settings.ignore_extra && group.source.count == 0 {
                checked.ignore(&group, self);
            } else if self.has_enough_rows() && self.is_plainly_wrong(span, look, &group, &mut steady).await? {
                let kind = match (group.source.count, group.target.count) {
                    (0, _) => DiffKind::Extra,
                    (_, 0) => DiffKind::Missing,
                    _ => DiffKind::Changed,
                };
                checked.result.counts.count(kind, 1);
            } else {
                batch.push(group);
                if batch.len() >= batch_rows(&self.plan.source) {
                    self.settle_batch(look, std::mem::take(&mut batch), checked, &mut lost).await?;
                }
            }
        }
        // Where checksums keep failing to tell, the next chunks do without them.
        let was_far_behind = look.target_read.duration_since(look.source_read) > Duration::from_secs(1);
        let differed = look.source != look.target;
        let is_widespread = quiet > 3.max(self.slices(span).len() as u64);
        self.lists_first.store(differed && (is_widespread || was_far_behind), Relaxed);
        self.settle_batch(look, batch, checked, &mut lost).await?;
        match self.still_listed(span, lost).await? {
            0 => {}
            rows => checked.leave_open(
                rows,
                "rows cannot be found by their converted keys, or are in the wrong partition. Give another --key"
                    .into(),
            ),
        }
        Ok(())
    }

    /// Whether the report has all the values that it will show.
    pub fn has_enough_rows(&self) -> bool {
        !self.checker.settings.all_rows && self.is_known_to_differ()
    }

    fn is_known_to_differ(&self) -> bool {
        self.convicted.load(Relaxed) >= self.checker.settings.rows_kept() as u64
    }

    /// Whether the hashes alone show that the row differs. `steady` caches whether the source's chunk is unchanged.
    async fn is_plainly_wrong(
        &self,
        span: &Span,
        look: &Look,
        group: &Group,
        steady: &mut Option<bool>,
    ) -> Result<bool> {
        let (checker, plan) = (&self.checker, &self.plan);
        let is_filtered_out = plan.source.filter.is_some() && group.source.count != group.target.count;
        if !plan.exact_hashes || !look.is_level || is_filtered_out || group.source.count.max(group.target.count) > 1 {
            return Ok(false);
        }
        match checker.follower.as_ref().filter(|_| !plan.source.table.unlogged && look.touched.overflow.is_none()) {
            Some(follower) => {
                let slack = checker.slack(&look.ticket);
                let is_old = || {
                    look.target_read.saturating_duration_since(follower.quiet_since(plan.name(), &group.key)) >= slack
                };
                Ok(!look.touched.keys.contains(&group.key) && (slack.is_zero() || is_old()))
            }
            None if steady.is_none() => Ok(*steady.insert(
                self.read(&checker.source, &plan.source, std::slice::from_ref(span), Depth::Sums).await?.sum
                    == look.source,
            )),
            None => Ok(*steady == Some(true)),
        }
    }

    async fn settle_batch(&self, look: &Look, batch: Vec<Group>, checked: &mut Checked, lost: &mut Lost) -> Result<()> {
        let cases =
            batch.iter().map(|group| Case::new(group.key.clone(), Some((group.source, look.source_read)))).collect();
        let groups: HashMap<&Key, &Group> = batch.iter().map(|group| (&group.key, group)).collect();
        let mut cleared = Vec::new();
        for (key, ruling) in
            self.checker.settle(&self.plan, cases, look.window.as_ref(), self.is_known_to_differ()).await?
        {
            match ruling {
                Ruling::Right => cleared.extend(groups.get(&key).copied()),
                Ruling::Wrong(diffs) => diffs.iter().try_for_each(|diff| checked.convict(diff, self))?,
                Ruling::Undecided(why) => checked.leave_open(1, why),
            }
        }
        cleared.iter().for_each(|group| checked.set_aside(group, self));
        cleared.retain(|group| !look.touched.keys.contains(&group.key));
        self.note_lost(&cleared, lost).await
    }

    fn absorb(&self, whole: &mut Checked, piece: Checked) -> Result<()> {
        let (sum, part) = (&mut whole.result, piece.result);
        sum.source.add(part.source, self.fold());
        sum.target.add(part.target, self.fold());
        sum.source_rows += part.source_rows;
        sum.hot_rows += part.hot_rows;
        sum.ignored += part.ignored;
        sum.counts += part.counts;
        sum.reason = sum.reason.take().or(part.reason);
        if whole.diffs.is_empty() {
            whole.diffs = piece.diffs;
            return Ok(());
        }
        piece.diffs.iter().try_for_each(|diff| whole.diffs.push(&diff?))
    }
}

impl Checked {
    pub fn of(look: &Look) -> Self {
        let result = ChunkResult {
            source_rows: look.source.count,
            source: look.source,
            target: look.target,
            ..ChunkResult::default()
        };
        Self { result, diffs: Spool::default() }
    }

    /// Takes a row that proved right out of both checksums.
    pub fn set_aside(&mut self, group: &Group, table: &TableCheck) {
        self.take_out(group, table);
        self.result.hot_rows += 1;
    }

    pub fn ignore(&mut self, group: &Group, table: &TableCheck) {
        self.take_out(group, table);
        self.result.ignored += group.target.count - group.source.count;
    }

    fn take_out(&mut self, group: &Group, table: &TableCheck) {
        self.result.source.remove(group.source, table.fold());
        self.result.target.remove(group.target, table.fold());
    }

    pub fn convict(&mut self, diff: &RowDiff, table: &TableCheck) -> Result<()> {
        self.result.counts.count(diff.kind(), diff.copies);
        table.convicted.fetch_add(1, Relaxed);
        let settings = &table.checker.settings;
        if settings.all_rows || self.diffs.len() < settings.row_cap as u64 { self.diffs.push(diff) } else { Ok(()) }
    }

    pub fn leave_open(&mut self, rows: u64, why: String) {
        self.result.counts.undecided += rows;
        self.result.reason.get_or_insert(why);
    }
}

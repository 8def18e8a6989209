//! One look at one chunk.
//!
//! The two sides are read at different moments, so under writes they differ in the rows that changed between
//! them. A look never convicts; it only narrows. Rows whose hashes agree are equal, whatever the log says, and
//! all others come out as suspects for `settle`. The window makes that cheap: with the hot rows taken out of
//! both checksums, the rest usually agrees, and the chunk need not be listed row by row.

use std::time::{Duration, Instant};

use proto::{Checksum, ChunkResult, Key, Position, Result, Span, View};
use replayer::{Ticket, Touched, Window};

use crate::checker::meet;
use crate::listing::{Groups, Listing};
use crate::pipeline::TableCheck;
use crate::side::{self, Reading, Side};

/// Past this share of a chunk, listing all its rows is cheaper than fetching the hot ones by key.
const HOT_SHARE: u64 = 8;
const FEW_HOT_ROWS: u64 = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// A checksum of each side.
    Sums,
    /// Each row's key and hash. It keeps no snapshot open, so it also serves a target that is far behind.
    Rows,
}

pub struct Look {
    pub source: Checksum,
    pub target: Checksum,
    /// Holds every key under which the sides differ; `None` if only a look at the rows can tell.
    pub groups: Option<Groups>,
    /// Open since before `start`.
    pub window: Option<Window>,
    pub touched: Touched,
    /// L and H.
    pub start: Position,
    pub end: Position,
    /// P.
    pub ticket: Ticket,
    pub source_read: Instant,
    pub target_read: Instant,
}

impl TableCheck {
    /// `patience` is an extra wait after the fence, for a fence that is not exact.
    pub async fn look(&self, number: u64, span: &Span, depth: Depth, patience: Duration) -> Result<Look> {
        let (checker, plan) = (&self.checker, &self.plan);
        checker.fence.ensure_moving().await?;

        // 1. Open the window. L is a position up to which every commit is visible.
        let window = checker.follower.as_ref().map(|follower| match (plan.keyless(), depth) {
            (true, Depth::Rows) => follower.all_changes(plan.name()),
            _ => follower.keys_in(plan.name(), span),
        });
        let start = checker.fence.barrier().await?.map(|point| point.position).unwrap_or_default();

        // 2. The agent reads the source and, in the built-in check, commits the checksum row.
        let mut source = self.read(&checker.source, &plan.source, span, depth).await?;
        let source_read = Instant::now();
        let ticket = self.publish(number, span, source.sum).await?;

        // 3. Once the target has applied everything up to P, the replayer reads it. H is the log's end after that.
        checker.fence.pass(&ticket).await?;
        tokio::time::sleep(patience).await;
        let target_read = Instant::now();
        let mut target = self.read(&checker.target, &plan.target, span, depth).await?;
        let end = checker.fence.end().await?;
        if plan.ordered {
            self.sizer.observe(source.sum.count, source.took.max(target.took));
        }

        // 4. DDL in (L, H] voids the look, even if the checksums agree.
        let touched = match &window {
            Some(window) => window.touched_until(end).await?,
            None => Touched::default(),
        };

        // 5. Find the keys under which the sides differ.
        let groups = match (source.listing.take(), target.listing.take()) {
            _ if source.sum == target.sum => Some(Groups::new(Default::default(), self.fold())?),
            (Some(source), Some(target)) => Some(Groups::new([source, target], self.fold())?),
            _ => self.take_out_hot_rows(span, &touched, [&mut source, &mut target]).await?,
        };
        Ok(Look {
            source: source.sum,
            target: target.sum,
            groups,
            window,
            touched,
            start,
            end,
            ticket,
            source_read,
            target_read,
        })
    }

    pub async fn read(&self, side: &Side, view: &View, span: &Span, depth: Depth) -> Result<Reading> {
        let mut reading = Reading { listing: (depth == Depth::Rows).then(Listing::default), ..Reading::default() };
        if self.plan.ordered || view.index.is_none() {
            let hold = depth == Depth::Sums && self.can_take_out();
            side.read(view, span, &mut reading, hold).await?;
            return Ok(reading);
        }
        // The sides sort the key differently, so each goes through the whole table by pages in its own order.
        let mut rest = Some(span.clone());
        while let Some(span) = rest {
            let (rows, before) = (self.sizer.rows(), (reading.sum.count, reading.took));
            let bound = side.boundary(view, &span, rows).await?;
            let (page, after) = span.cut(bound);
            side.read(view, &page, &mut reading, false).await?;
            self.sizer.observe(reading.sum.count - before.0, reading.took - before.1);
            rest = after;
            if rest.is_some() {
                self.admit(rows).await?;
            }
        }
        Ok(reading)
    }

    /// Returns the ticket for P, which the built-in check takes once the replayer has met its row in the log.
    async fn publish(&self, number: u64, span: &Span, sum: Checksum) -> Result<Ticket> {
        let checker = &self.checker;
        let (Some(ledger), Some(attempt), Some(follower)) = (&checker.ledger, &self.attempt, &checker.follower) else {
            return checker.fence.ticket().await;
        };
        let window = follower.all_changes(&ledger.checksums);
        let chunk = ChunkResult { number, span: span.clone(), source: sum, ..ChunkResult::default() };
        let written = ledger.tables.publish(attempt, &self.plan.source, &chunk).await?;
        let ticket = checker.fence.ticket().await?;
        if let Some(written) = written {
            meet(&window, ticket.position(), &written).await?;
        }
        Ok(ticket)
    }

    fn can_take_out(&self) -> bool {
        let lacks_snapshots = self.plan.source.table.lacks_snapshots || self.plan.target.table.lacks_snapshots;
        self.plan.ordered && !lacks_snapshots && self.checker.follower.is_some()
    }

    /// Reads the hot rows' hashes from both open snapshots. If all else agrees, only they can differ.
    async fn take_out_hot_rows(
        &self,
        span: &Span,
        touched: &Touched,
        sides: [&mut Reading; 2],
    ) -> Result<Option<Groups>> {
        let mut rest = [sides[0].sum, sides[1].sum];
        let [Some(source), Some(target)] = sides.map(|side| side.held.take()?.take()) else { return Ok(None) };
        let hot: Vec<Key> = touched.keys.iter().cloned().collect();
        if hot.is_empty() || hot.len() as u64 > FEW_HOT_ROWS.max(rest[0].count / HOT_SHARE) {
            return Ok(None);
        }
        let (source, target) = tokio::try_join!(
            side::hashes(source, &self.plan.source, span, &hot),
            side::hashes(target, &self.plan.target, span, &hot)
        )?;
        rest[0].remove(source.sum, self.fold());
        rest[1].remove(target.sum, self.fold());
        (rest[0] == rest[1]).then(|| Groups::new([source, target], self.fold())).transpose()
    }
}

//! One look at one chunk.
//!
//! The two sides are read at different moments, so under writes they differ in the rows that changed between
//! them. A look never convicts; it only narrows. Rows whose hashes agree are equal, whatever the log says, and
//! all others come out as suspects for `settle`. `narrow` finds them without listing the whole chunk.

mod narrow;

use std::time::{Duration, Instant};

use proto::{Checksum, ChunkResult, Position, Result, Span, View};
use replayer::{Ticket, Touched, Window};

use crate::checker::meet;
use crate::listing::{Groups, Listing};
use crate::pipeline::TableCheck;
use crate::side::{Reading, Side};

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
    /// The target had nothing that the source lacked at H.
    pub is_level: bool,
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
        let slices = if depth == Depth::Sums { self.slices(span) } else { vec![span.clone()] };

        // 1. Open the window. L is a position up to which every commit is visible.
        let window = checker.follower.as_ref().map(|follower| match (plan.keyless(), depth) {
            (true, Depth::Rows) => follower.all_changes(plan.name()),
            _ => follower.keys_in(plan.name(), span),
        });
        let start = checker.fence.barrier().await?.map(|point| point.position).unwrap_or_default();

        // 2. The agent reads the source and, in the built-in check, commits the checksum row.
        let mut source = self.read(&checker.source, &plan.source, &slices, depth).await?;
        let source_read = Instant::now();
        let ticket = self.publish(number, span, source.sum).await?;

        // 3. Once the target has applied everything up to P, the replayer reads it. H is the log's end after that.
        checker.fence.pass(&ticket).await?;
        tokio::time::sleep(patience).await;
        let target_read = Instant::now();
        let mut target = self.read(&checker.target, &plan.target, &slices, depth).await?;
        // Where rows are judged on this look alone, H must come after all that a target which is ahead has shown.
        let mut is_level = checker.link.leads.is_empty();
        if !is_level && source.sum != target.sum && (plan.keyless() || self.has_enough_rows()) {
            checker.guard.await_source(&checker.link, true).await?;
            is_level = true;
        }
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
            _ => self.narrow(span, &slices, &touched, [&mut source, &mut target]).await?,
        };
        Ok(Look {
            source: source.sum,
            target: target.sum,
            groups,
            window,
            touched,
            start,
            end,
            is_level,
            ticket,
            source_read,
            target_read,
        })
    }

    /// `slices` make up one chunk.
    pub async fn read(&self, side: &Side, view: &View, slices: &[Span], depth: Depth) -> Result<Reading> {
        let mut reading = Reading { listing: (depth == Depth::Rows).then(Listing::default), ..Reading::default() };
        if self.plan.ordered || view.index.is_none() {
            let hold = depth == Depth::Sums && slices.first().is_some_and(|slice| self.can_narrow(slice));
            side.read(view, slices, &mut reading, hold).await?;
            return Ok(reading);
        }
        // The sides sort the key differently, so each goes through the whole table by pages in its own order.
        let mut rest = slices.first().cloned();
        while let Some(span) = rest {
            let (rows, before) = (self.sizer.rows(), (reading.sum.count, reading.took));
            let bound = side.boundary(view, &span, rows).await?;
            let (page, after) = span.cut(bound);
            side.read(view, &[page], &mut reading, false).await?;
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
}

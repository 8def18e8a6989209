//! Waits until the target has applied all that the source had at some moment.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use engines::{Clock, Ledger, Progress, Replica};
use proto::{ErrorKind, Point, Position, Result, lock};
use tokio::sync::Mutex as AsyncMutex;

pub enum FenceKind {
    /// Exact.
    Replica(Arc<dyn Replica>),
    /// A heartbeat row shows up on the target. Parallel appliers may bring it up to this much early.
    Row(Arc<dyn Ledger>, Duration),
    /// Nothing tells; the target is taken to be at most `--max-lag` behind.
    None,
}

/// A moment on the source, for the target to reach.
#[derive(Clone, Debug)]
pub struct Ticket {
    /// `None` for a source that cannot tell its position.
    pub point: Option<Point>,
    /// How long after passing the fence the target may still lack a write from before this moment.
    pub slack: Duration,
    beat: Option<u64>,
    pub issued: Instant,
}

impl Ticket {
    pub fn position(&self) -> Position {
        self.point.as_ref().map(|point| point.position).unwrap_or_default()
    }

    /// Whether passing the fence says nothing of the target.
    pub fn is_blind(&self) -> bool {
        self.beat.is_none() && !self.slack.is_zero()
    }
}

/// The last answer to a question, and when it was put. Callers take turns, so that many need no more connections
/// than one, and they share an answer to a question that was put after they asked.
type Shared<T> = AsyncMutex<Option<(Instant, T)>>;

/// A ticket's point and heartbeat.
type Goal = (Option<Point>, Option<u64>);

pub struct Fence {
    kind: FenceKind,
    clock: Option<Arc<dyn Clock>>,
    max_lag: Duration,
    barrier: Shared<Point>,
    end: Shared<Position>,
    progress: Shared<(Goal, Progress)>,
    /// A ticket that did not pass in time. Until it does, nobody waits again.
    overdue: Mutex<Option<Ticket>>,
    lag: Mutex<Duration>,
    /// Why the last ticket may have passed too early.
    unproved: Mutex<Option<String>>,
}

impl Fence {
    pub fn new(kind: FenceKind, clock: Option<Arc<dyn Clock>>, max_lag: Duration) -> Self {
        let (barrier, end, progress, overdue, lag, unproved) = Default::default();
        Self { kind, clock, max_lag, barrier, end, progress, overdue, lag, unproved }
    }

    pub fn name(&self) -> &'static str {
        match self.kind {
            FenceKind::Replica(_) => "replica",
            FenceKind::Row(..) => "row",
            FenceKind::None => "none",
        }
    }

    /// How long the target has lately taken to pass; `None` if that cannot be known.
    pub fn lag(&self) -> Option<Duration> {
        let overdue = lock(&self.overdue).as_ref().map(|ticket| ticket.issued.elapsed());
        (!matches!(self.kind, FenceKind::None)).then(|| overdue.unwrap_or_else(|| *lock(&self.lag)))
    }

    /// Why no difference may rest on the last ticket's passing.
    pub fn unproved(&self) -> Option<String> {
        lock(&self.unproved).clone()
    }

    /// A point at or after all that any reader of the source has seen, up to which all is visible.
    pub async fn barrier(&self) -> Result<Option<Point>> {
        let Some(clock) = &self.clock else { return Ok(None) };
        let asked = Instant::now();
        let mut last = self.barrier.lock().await;
        if last.as_ref().is_none_or(|(began, _)| *began < asked) {
            let (began, point) = (Instant::now(), clock.barrier().await?);
            if last.as_ref().is_some_and(|(_, last)| point.position < last.position) {
                return Err(ErrorKind::Gap.because("source: its log has been reset"));
            }
            *last = Some((began, point));
        }
        Ok(last.as_ref().map(|(_, point)| point.clone()))
    }

    /// At or after all that the target has seen.
    pub async fn end(&self) -> Result<Position> {
        let Some(clock) = &self.clock else { return Ok(Position::default()) };
        let asked = Instant::now();
        match &mut *self.end.lock().await {
            Some((began, end)) if *began > asked => Ok(*end),
            last => Ok(last.insert((Instant::now(), clock.end().await?)).1),
        }
    }

    pub async fn ticket(&self) -> Result<Ticket> {
        let point = self.barrier().await?;
        let (slack, beat) = match &self.kind {
            FenceKind::Replica(_) => (Duration::ZERO, None),
            FenceKind::Row(ledger, early) => match ledger.beat().await? {
                Some((beat, _)) => (*early, Some(beat)),
                None => (self.max_lag, None),
            },
            FenceKind::None => (self.max_lag, None),
        };
        Ok(Ticket { point, slack, beat, issued: Instant::now() })
    }

    /// Fails with `ErrorKind::Lag` after `--max-lag`, or at once while an earlier ticket is overdue.
    pub async fn pass(&self, ticket: &Ticket) -> Result<()> {
        let since = Instant::now();
        loop {
            let progress = self.progress(ticket).await?;
            let Progress::Behind(trouble) = progress else {
                *lock(&self.unproved) = if let Progress::Unproved(why) = progress { Some(why) } else { None };
                *lock(&self.lag) = since.elapsed();
                return Ok(());
            };
            self.ensure_moving().await?;
            let waited = since.elapsed();
            if waited >= self.max_lag {
                lock(&self.overdue).get_or_insert_with(|| ticket.clone());
                return Err(self.too_late(trouble));
            }
            let known = *lock(&self.lag);
            *lock(&self.lag) = waited.max(known);
            tokio::time::sleep((waited / 8).clamp(Duration::from_millis(1), Duration::from_millis(100))).await;
        }
    }

    /// Fails while a ticket is overdue, which spares the source a read that nothing could be compared with.
    pub async fn ensure_moving(&self) -> Result<()> {
        let Some(overdue) = lock(&self.overdue).clone() else { return Ok(()) };
        match self.progress(&overdue).await? {
            Progress::Behind(trouble) => Err(self.too_late(trouble)),
            Progress::Applied | Progress::Unproved(_) => {
                *lock(&self.overdue) = None;
                Ok(())
            }
        }
    }

    async fn progress(&self, ticket: &Ticket) -> Result<Progress> {
        let (asked, question) = (Instant::now(), (ticket.point.clone(), ticket.beat));
        match &mut *self.progress.lock().await {
            Some((began, (answered, progress))) if *began > asked && *answered == question => Ok(progress.clone()),
            last => Ok(last.insert((Instant::now(), (question, self.ask_target(ticket).await?))).1.1.clone()),
        }
    }

    async fn ask_target(&self, ticket: &Ticket) -> Result<Progress> {
        match (&self.kind, &ticket.point, ticket.beat) {
            // A replica that needs a point is not offered for a source that has none.
            (FenceKind::Replica(replica), point, _) => replica.progress(&point.clone().unwrap_or_default()).await,
            (FenceKind::Row(ledger, _), _, Some(beat)) if ledger.last_beat_on_target().await? < beat => {
                let why =
                    "the heartbeat row has not arrived. If the task does not carry __tencentdb__, use --fence none";
                Ok(Progress::Behind(Some(why.into())))
            }
            _ => Ok(Progress::Applied),
        }
    }

    fn too_late(&self, trouble: Option<String>) -> proto::Error {
        let trouble = trouble.unwrap_or_else(|| "let it catch up, or raise --max-lag".into());
        ErrorKind::Lag.because(format!("the target is more than {:?} behind (--max-lag): {trouble}", self.max_lag))
    }
}

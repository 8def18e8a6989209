//! What all of a run's tasks share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use agent::Throttle;
use comparator::Selection;
use engines::{Ledger, Link, Written};
use proto::{Cell, ErrorKind, Plan, Point, Position, Result, TableName, View, lock};
use replayer::{Fence, FenceKind, Follower, Window};
use tokio::sync::Semaphore;

use crate::facts::{self, Guard, Indexes};
use crate::side::Side;
use crate::{Context, FenceChoice, Observer, Preflight, Settings, Survey};

/// Chunks that have been read and are waiting for the verdict on a few rows. They hold no snapshot.
const OPEN_CHUNKS: usize = 48;

pub struct Checker {
    pub settings: Settings,
    pub link: Link,
    pub(crate) method: &'static str,
    notes: Vec<String>,
    assumes: Vec<String>,
    start: Option<Point>,
    pub(crate) selection: Selection,
    pub(crate) source: Side,
    pub(crate) target: Side,
    pub(crate) fence: Fence,
    pub(crate) guard: Guard,
    pub(crate) indexes: Indexes,
    pub(crate) follower: Option<Arc<Follower>>,
    pub(crate) ledger: Option<Builtin>,
    pub(crate) throttle: Throttle,
    pub(crate) observer: Arc<dyn Observer>,
    /// Chunks between their source read and their target read: the depth of the pipeline.
    pub(crate) looks: Arc<Semaphore>,
    pub(crate) open_chunks: Arc<Semaphore>,
    /// Tables that are being cut into chunks.
    pub(crate) cutters: Semaphore,
    /// Tables whose catalog entries or counters are being read, each of which takes a connection.
    pub(crate) inquiries: Semaphore,
    /// The latest write of a hot row that the target was seen to have.
    pub(crate) sign_of_life: Mutex<Option<Instant>>,
    plans: Mutex<HashMap<TableName, Arc<Plan>>>,
}

pub(crate) struct Builtin {
    pub tables: Arc<dyn Ledger>,
    pub checksums: TableName,
}

impl Checker {
    /// For the built-in check, this is the first write. `before_reading` can open windows that miss nothing.
    pub async fn open(
        preflight: Preflight,
        observer: Arc<dyn Observer>,
        before_reading: impl FnOnce(&Self, &Survey),
    ) -> Result<(Arc<Self>, Survey)> {
        let servers = [preflight.link.source.clone(), preflight.link.target.clone()];
        let throttle = Throttle::new(&preflight.settings.limits, servers).await?;
        let decision = preflight.decide().await?;
        let mut notes = vec![format!("method {}: {}", decision.method(), decision.why)];
        if let Err(why) = &preflight.follower {
            notes.push(format!("the source's log is not read, so a row that never holds still stays undecided: {why}"));
        }
        let views = match &decision.ledger {
            Some(ledger) => Some(ledger.open().await?),
            None => None,
        };
        let fence = preflight.fence(&decision).await?;
        let assumes = facts::assumptions(preflight.facts(fence));
        let Preflight { settings, link, follower, survey, selection } = preflight;
        let fence = match (fence, &link.replica, &decision.ledger) {
            (FenceChoice::Replica, Ok(replica), _) => FenceKind::Replica(replica.clone()),
            (FenceChoice::Row, _, Some(ledger)) => FenceKind::Row(ledger.clone(), settings.row_fence_slack()),
            _ => FenceKind::None,
        };
        let fence = Fence::new(fence, link.clock.clone().ok(), settings.max_lag);
        // While looks wait for a slow log, the servers can read for many more.
        let is_slow = follower.is_ok() && link.log.as_ref().is_ok_and(|log| !log.delay().is_zero());
        let checker = Self {
            method: decision.method(),
            notes: [notes, survey.notes.clone()].concat(),
            assumes,
            guard: Guard::new(&settings),
            indexes: Indexes::default(),
            start: fence.barrier().await?,
            source: Side::new(&link.source, settings.threads),
            target: Side::new(&link.target, settings.threads),
            follower: follower.ok(),
            ledger: decision
                .ledger
                .zip(views.as_ref())
                .map(|(tables, [checksums, _])| Builtin { tables, checksums: checksums.table.name.clone() }),
            looks: Arc::new(Semaphore::new(2 * settings.threads + if is_slow { OPEN_CHUNKS } else { 2 })),
            open_chunks: Arc::new(Semaphore::new(OPEN_CHUNKS + 2 * settings.threads)),
            cutters: Semaphore::new(settings.threads + 1),
            inquiries: Semaphore::new(settings.threads),
            sign_of_life: Mutex::default(),
            plans: Mutex::default(),
            settings,
            link,
            selection,
            fence,
            throttle,
            observer,
        };
        survey
            .jobs
            .iter()
            .filter_map(|job| job.plan.as_ref().ok())
            .for_each(|plan| checker.adopt(plan, Position::default()));
        before_reading(&checker, &survey);
        checker.start_following(views).await?;
        Ok((Arc::new(checker), survey))
    }

    pub fn context(&self) -> Context {
        Context {
            method: self.method,
            fence: self.fence.name(),
            servers: [&self.link.source, &self.link.target].map(|server| server.identity().clone()),
            are_two: !self.link.same_server,
            notes: self.notes.clone(),
            assumes: self.assumes.clone(),
            start: self.start.clone(),
        }
    }

    pub(crate) fn reads_log(&self) -> bool {
        self.follower.is_some()
    }

    /// How far the target and rowproof's own log reader are behind the source, where that is known.
    pub fn lags(&self) -> [Option<Duration>; 2] {
        [self.fence.lag(), self.follower.as_ref().map(|follower| follower.lag())]
    }

    /// Ends abandoned queries, and disconnects.
    pub async fn close(&self) {
        self.link.close().await;
    }

    /// Makes `plan` the table's current one.
    pub(crate) fn adopt(&self, plan: &Arc<Plan>, planned_at: Position) {
        lock(&self.plans).insert(plan.name().clone(), plan.clone());
        self.follower.iter().for_each(|follower| follower.follow(&plan.source, planned_at));
    }

    pub(crate) fn forget(&self, table: &TableName) {
        lock(&self.plans).remove(table);
        self.follower.iter().for_each(|follower| follower.unfollow(table));
    }

    pub(crate) fn plan(&self, table: &TableName) -> Option<Arc<Plan>> {
        lock(&self.plans).get(table).cloned()
    }

    /// Starts the log reader and, for the built-in check, sends a heartbeat round: a filter or a statement
    /// format that keeps rows out of the log would otherwise hang the first chunk.
    async fn start_following(&self, ledger_views: Option<[Arc<View>; 2]>) -> Result<()> {
        let Some(follower) = &self.follower else { return Ok(()) };
        // Other runs create and truncate these tables, which does not change their shape.
        ledger_views.iter().flatten().for_each(|view| follower.follow(view, Position { file: u64::MAX, offset: 0 }));
        follower.start();
        let (Some(ledger), Some([_, heartbeats])) = (&self.ledger, ledger_views) else { return Ok(()) };
        let window = follower.all_changes(&heartbeats.table.name);
        // A reader that is catching up after a restart gets the time that it needs.
        loop {
            match follower.reach(self.fence.end().await?).await {
                Err(error) if error.kind == ErrorKind::Lag => {}
                other => break other?,
            }
        }
        match ledger.tables.beat().await? {
            Some((_, written)) => meet(&window, self.fence.end().await?, &written).await,
            None => Ok(()),
        }
    }
}

/// Waits for the log to show the row that the agent wrote. What it shows is only compared, never run.
pub(crate) async fn meet(window: &Window, end: Position, written: &Written) -> Result<()> {
    let changes = window.changes(Position::default(), end).await?;
    let agrees =
        |(cell, value): (&Cell, _)| matches!(cell, Cell::Value(logged) if logged == value) || *cell == Cell::Kept;
    let shows = |cells: &[Cell]| cells.len() == written.0.len() && cells.iter().zip(&written.0).all(agrees);
    if changes.list.iter().any(|(_, change)| shows(&change.cells)) {
        return Ok(());
    }
    Err(ErrorKind::Setup.because(
        "source: a row written to __tencentdb__ did not show in its log as a row event. Have it log rows and let that \
         database through its filters, or use --method independent",
    ))
}

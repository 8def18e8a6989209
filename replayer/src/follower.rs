//! Reads the change log without pause, and hands each change to the windows that are open on its table.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use engines::{Batch, ChangeLog, Detail, Interests, LogReader, Resume};
use proto::{Affected, Error, ErrorKind, Event, Key, Position, Result, TableName, View, lock};
use tokio::sync::watch;
use tokio::task::AbortHandle;

use crate::gathered::{Gathered, WINDOW_BYTES};
use crate::recent::{Recent, Witness};

const SCHEMA_EVENTS_KEPT: usize = 10_000;
const RECONNECT_PAUSE: Duration = Duration::from_millis(500);

pub(crate) struct Followed {
    view: Arc<View>,
    pub windows: HashMap<u64, Gathered>,
    /// When rows last changed without the log saying which; at first, when following began.
    last_opaque: Instant,
    /// DDL has come since the view was planned.
    pub stale: bool,
    planned_at: Position,
}

pub(crate) struct State {
    pub tables: foldhash::HashMap<TableName, Followed>,
    pub next_window: u64,
    /// The sum of the windows' weights.
    pub weight: usize,
    schema_events: VecDeque<(Position, Affected)>,
    recent: Recent,
    position: Position,
    bookmark: Option<String>,
}

#[derive(Clone, Default)]
struct Status {
    position: Position,
    /// Passing if it is `Transient`; otherwise the follower has ended.
    error: Option<Error>,
}

pub struct Follower {
    pub(crate) state: Mutex<State>,
    log: Arc<dyn ChangeLog>,
    status: watch::Sender<Status>,
    /// Opened, and not yet read.
    waiting: Mutex<Option<Box<dyn LogReader>>>,
    task: Mutex<Option<AbortHandle>>,
    max_lag: Duration,
    lag: Mutex<Duration>,
}

impl Follower {
    /// Opens the log. Nothing is read until `start`, so that tables can be followed from the first event on.
    pub async fn open(log: Arc<dyn ChangeLog>, from: Option<&Resume>, max_lag: Duration) -> Result<Arc<Self>> {
        let state = State {
            tables: HashMap::default(),
            next_window: 0,
            weight: 0,
            schema_events: VecDeque::new(),
            recent: Recent::new(max_lag),
            position: Position::default(),
            bookmark: from.map(|from| from.bookmark.clone()),
        };
        let (status, waiting, task, lag) = Default::default();
        let follower = Arc::new(Self { state: Mutex::new(state), log, status, waiting, task, max_lag, lag });
        let reader = follower.log.read(from, follower.interests()).await?;
        *lock(&follower.waiting) = Some(reader);
        Ok(follower)
    }

    /// Does nothing the second time.
    pub fn start(self: &Arc<Self>) {
        if let Some(reader) = lock(&self.waiting).take() {
            *lock(&self.task) = Some(tokio::spawn(read_on(Arc::downgrade(self), reader)).abort_handle());
        }
    }

    /// `view` must come from a catalog read after `planned_at` was visible. Open windows stay open.
    pub fn follow(&self, view: &Arc<View>, planned_at: Position) {
        let mut state = lock(&self.state);
        let name = &view.table.name;
        let stale = state.altered_since(planned_at, |affected| affected.covers(name));
        let windows = state.tables.remove(name).map(|followed| followed.windows).unwrap_or_default();
        let followed = Followed { view: view.clone(), windows, last_opaque: Instant::now(), stale, planned_at };
        state.tables.insert(name.clone(), followed);
    }

    pub fn unfollow(&self, table: &TableName) {
        let mut state = lock(&self.state);
        let windows = state.tables.remove(table).into_iter().flat_map(|followed| followed.windows.into_values());
        state.weight -= windows.map(|window| window.weight).sum::<usize>();
    }

    /// Returns once every change up to `position` has reached the windows.
    pub async fn reach(&self, position: Position) -> Result<()> {
        let mut status = self.status.subscribe();
        let is_final = |status: &Status| status.error.as_ref().is_some_and(|error| error.kind != ErrorKind::Transient);
        let arrival = status.wait_for(|status| status.position >= position || is_final(status));
        let (since, limit) = (Instant::now(), self.max_lag.max(Duration::from_secs(10)));
        drop(tokio::time::timeout(limit, arrival).await);
        *lock(&self.lag) = since.elapsed();
        let status = self.status.borrow().clone();
        match status.error {
            Some(error) if error.kind != ErrorKind::Transient || status.position < position => Err(error),
            _ if status.position >= position => Ok(()),
            _ => Err(ErrorKind::Lag.because(format!("rowproof has fallen over {limit:?} behind in the source's log"))),
        }
    }

    /// How long the last wait for the log took.
    pub fn lag(&self) -> Duration {
        *lock(&self.lag)
    }

    /// Whether DDL that `matters` has come after `position`.
    pub fn altered_since(&self, position: Position, matters: impl Fn(&Affected) -> bool) -> bool {
        lock(&self.state).altered_since(position, matters)
    }

    /// The row has surely not changed since then, as far as the log has been read.
    pub fn quiet_since(&self, table: &TableName, key: &Key) -> Instant {
        let state = lock(&self.state);
        let opaque = state.tables.get(table).map_or_else(Instant::now, |followed| followed.last_opaque);
        state.recent.last_change(table, key).map_or(opaque, |changed| changed.max(opaque))
    }

    /// For a table that was followed at `then`, and of which the target had all by `by` earlier.
    pub fn backdate(&self, table: &TableName, then: Instant, by: Duration) {
        if let Some(followed) = lock(&self.state).tables.get_mut(table).filter(|followed| followed.last_opaque <= then)
        {
            followed.last_opaque = then.checked_sub(by).unwrap_or(then).min(followed.last_opaque);
        }
    }

    pub fn witnesses(&self) -> Vec<Witness> {
        lock(&self.state).recent.witnesses(self.max_lag)
    }

    /// Where to read on from so as to miss nothing that has not yet reached the windows.
    pub fn bookmark(&self) -> Option<String> {
        lock(&self.state).bookmark.clone()
    }

    fn interests(self: &Arc<Self>) -> Interests {
        let follower = Arc::downgrade(self);
        // A change decoded before a window opens is before that window's L, so it is not missed for its cells.
        Arc::new(move |table| {
            let follower = follower.upgrade()?;
            let state = lock(&follower.state);
            let followed = state.tables.get(table)?;
            let wants_cells = followed.windows.values().any(Gathered::wants_cells);
            Some((followed.view.clone(), if wants_cells { Detail::Rows } else { Detail::Keys }))
        })
    }

    fn take_in(&self, batch: Batch) {
        let mut state = lock(&self.state);
        // After a reconnect, the start of a transaction comes again.
        let (known, now) = (state.position, Instant::now());
        for (position, event) in batch.events.into_iter().filter(|(position, _)| *position > known) {
            state.dispatch(position, event, now);
        }
        state.position = known.max(batch.position);
        state.bookmark = Some(batch.bookmark);
        self.status.send_replace(Status { position: state.position, error: None });
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        lock(&self.task).take().iter().for_each(AbortHandle::abort);
    }
}

impl State {
    fn dispatch(&mut self, position: Position, event: Event, now: Instant) {
        match event {
            Event::Rows(table, changes) => {
                let Some(followed) = self.tables.get_mut(&table) else { return };
                for window in followed.windows.values_mut() {
                    self.weight -= window.weight;
                    changes.iter().for_each(|change| window.add(position, change));
                    self.weight += window.weight;
                }
                self.recent.note(&table, changes.iter().flat_map(|change| change.keys()), now);
                let is_checked = !followed.view.keyless && table.database != proto::LEDGER_DATABASE;
                if let Some(key) = changes.last().and_then(|change| change.new.as_ref()).filter(|_| is_checked) {
                    self.recent.offer_witness(&table, key, now);
                }
                self.keep_within_budget();
            }
            Event::Opaque(affected, why) => {
                for followed in covered(&mut self.tables, &affected) {
                    followed.last_opaque = now;
                    followed.windows.values_mut().for_each(|window| window.doubt(position, why));
                }
            }
            Event::Schema(affected) => {
                covered(&mut self.tables, &affected)
                    .for_each(|followed| followed.stale |= position > followed.planned_at);
                self.schema_events.push_back((position, affected));
                if self.schema_events.len() > SCHEMA_EVENTS_KEPT {
                    // What is forgotten may have touched any table.
                    self.schema_events.pop_front();
                    self.schema_events[0].1 = Affected::All;
                }
            }
        }
    }

    fn keep_within_budget(&mut self) {
        while self.weight > WINDOW_BYTES {
            let windows = self.tables.values_mut().flat_map(|followed| followed.windows.values_mut());
            let Some(largest) = windows.max_by_key(|window| window.weight) else { return };
            self.weight -= largest.weight;
            largest.shed();
        }
    }

    fn altered_since(&self, position: Position, matters: impl Fn(&Affected) -> bool) -> bool {
        self.schema_events.iter().rev().take_while(|event| event.0 > position).any(|event| matters(&event.1))
    }
}

fn covered<'a>(
    tables: &'a mut foldhash::HashMap<TableName, Followed>,
    affected: &'a Affected,
) -> impl Iterator<Item = &'a mut Followed> {
    tables.iter_mut().filter(|(name, _)| affected.covers(name)).map(|(_, followed)| followed)
}

/// Rides out lost connections. Any other error ends it, and every later `reach` with it.
async fn read_on(follower: Weak<Follower>, reader: Box<dyn LogReader>) {
    let mut reader: Result<_> = Ok(reader);
    loop {
        let batch = match &mut reader {
            Ok(reader) => reader.next().await,
            Err(error) => Err(error.clone()),
        };
        let Some(follower) = follower.upgrade() else { return };
        let error = match batch {
            Ok(batch) => {
                follower.take_in(batch);
                continue;
            }
            Err(error) => error,
        };
        let bookmark = follower.bookmark().filter(|_| error.kind == ErrorKind::Transient);
        if reader.is_ok() {
            tracing::warn!(%error, "lost the source's log");
        }
        let kind = if bookmark.is_none() && error.kind == ErrorKind::Transient { ErrorKind::Gap } else { error.kind };
        follower.status.send_modify(|status| status.error = Some(Error { kind, ..error }));
        let Some(bookmark) = bookmark else { return };
        let (log, interests) = (follower.log.clone(), follower.interests());
        drop((follower, reader));
        tokio::time::sleep(RECONNECT_PAUSE).await;
        reader = log.read(Some(&Resume { bookmark, gtids: String::new() }), interests).await;
    }
}

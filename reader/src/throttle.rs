//! Decides when the next chunk may start. Callers hold no snapshot while they wait here.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use engines::Database;
use jiff::Timestamp;
use proto::{Result, View, lock};
use tokio::time::Instant;

use crate::Schedule;
use crate::gauge::Gauge;

const POLL: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, Default)]
pub struct Limits {
    pub schedule: Option<Schedule>,
    /// A status figure of either server or, ending in `/s`, its rise in a second; and the most it may be.
    pub max_load: Vec<(String, f64)>,
    pub rows_per_second: Option<u64>,
    pub bytes_per_second: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    Window,
    Load,
    Rate,
    Lag,
}

impl Pause {
    pub const ALL: [Self; 4] = [Self::Window, Self::Load, Self::Rate, Self::Lag];

    pub fn name(self) -> &'static str {
        match self {
            Self::Window => "window",
            Self::Load => "load",
            Self::Rate => "rate",
            Self::Lag => "lag",
        }
    }
}

/// Is told of each wait as it passes.
pub type OnPause = Arc<dyn Fn(Pause, Duration) + Send + Sync>;

/// For one server.
pub struct Throttle {
    limits: Limits,
    paused: OnPause,
    /// One caller waits at a time, so that a pause is counted once.
    turn: tokio::sync::Mutex<Gauge>,
    window_turn: tokio::sync::Mutex<()>,
    lag_turn: tokio::sync::Mutex<()>,
    /// When the rows read so far will have been paid for.
    paid_at: Mutex<Instant>,
}

impl Throttle {
    /// Fails if the server has no such figure as `--max-load` names.
    pub async fn new(limits: &Limits, side: &'static str, server: &Arc<dyn Database>, paused: OnPause) -> Result<Self> {
        let (mut gauge, window_turn, lag_turn) =
            (Gauge::new(side, server, &limits.max_load), Default::default(), Default::default());
        gauge.read().await?;
        let (limits, paid_at) = (limits.clone(), Mutex::new(Instant::now()));
        Ok(Self { limits, paused, turn: gauge.into(), window_turn, lag_turn, paid_at })
    }

    /// The rows of this table that the limits allow each second.
    pub fn rate(&self, view: &View) -> Option<u64> {
        let by_bytes = self.limits.bytes_per_second.map(|bytes| (bytes / view.row_bytes()).max(1));
        self.limits.rows_per_second.into_iter().chain(by_bytes).min()
    }

    /// As `admit`, within the hours in which tables may be scanned.
    pub async fn admit_scan(&self, view: &View, rows: u64) -> Result<()> {
        self.await_window().await;
        self.admit(view, rows).await
    }

    async fn await_window(&self) {
        let Some(hours) = &self.limits.schedule else { return };
        let _turn = self.window_turn.lock().await;
        if !hours.is_open(Timestamp::now()) {
            tracing::info!(reason = Pause::Window.name(), "paused: outside --window");
        }
        while !hours.is_open(Timestamp::now()) {
            tokio::time::sleep(POLL).await;
            (self.paused)(Pause::Window, POLL);
        }
    }

    /// Waits for the target to catch up.
    pub async fn await_target<T>(&self, caught_up: impl Future<Output = T>) -> T {
        let counting = async {
            let _turn = self.lag_turn.lock().await;
            loop {
                tokio::time::sleep(POLL / 5).await;
                (self.paused)(Pause::Lag, POLL / 5);
            }
        };
        tokio::select! {
            outcome = caught_up => outcome,
            never = counting => never,
        }
    }

    /// Waits until `rows` more may be read.
    pub async fn admit(&self, view: &View, rows: u64) -> Result<()> {
        let (asked, mut gauge) = (Instant::now(), self.turn.lock().await);
        let mut announced = None;
        loop {
            let unpaid = lock(&self.paid_at).saturating_duration_since(Instant::now());
            let (pause, wait, why) = if !unpaid.is_zero() {
                (Pause::Rate, unpaid.min(POLL / 5), None)
            } else if let Some(why) = gauge.overload(asked).await? {
                (Pause::Load, POLL, Some(why))
            } else {
                self.correct(view, 0, rows);
                return Ok(());
            };
            if let Some(why) = why.filter(|_| announced.replace(pause) != Some(pause)) {
                tracing::info!(reason = pause.name(), "paused: {why}");
            }
            tokio::time::sleep(wait).await;
            (self.paused)(pause, wait);
        }
    }

    /// Settles up when a read that was admitted for `expected` rows had `read`.
    pub fn correct(&self, view: &View, expected: u64, read: u64) {
        let Some(rate) = self.rate(view) else { return };
        let cost = Duration::from_secs_f64(expected.abs_diff(read) as f64 / rate as f64);
        let mut paid_at = lock(&self.paid_at);
        *paid_at = match read > expected {
            true => Instant::now().max(*paid_at) + cost,
            false => paid_at.checked_sub(cost).unwrap_or(*paid_at),
        };
    }
}

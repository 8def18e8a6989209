//! Keeps a verdict current: one full sweep, and from then on just what the log shows changed.
//!
//! A table's window opens before its sweep begins and is drained in rounds, so each row is either read by the
//! sweep and unchanged since, or verified again after its last change.

mod board;
mod checkpoint;
mod resurvey;
mod round;
mod tasks;
mod watched;

use std::sync::Arc;
use std::time::Duration;

pub use board::{Board, Mark, Phase, Status};
pub use checkpoint::{Checkpoint, Keeper};
use engines::{Lease, Link};
use proto::{Error, ErrorKind, Result, RowHasher, Value};
use round::Watcher;

use crate::{FenceChoice, Method, Observer, Preflight, Settings};

const RECONNECT_PAUSE: Duration = Duration::from_secs(1);
const LEASE_RENEWAL: Duration = Duration::from_secs(1);
/// Under the time after which the server lets go of a lock that is not renewed.
const LEASE_SILENCE: Duration = Duration::from_secs(10);

pub struct Watch {
    pub settings: Settings,
    /// Every row is read again at least this often.
    pub resweep: Duration,
    pub observer: Arc<dyn Observer>,
    pub keeper: Arc<dyn Keeper>,
    pub board: Arc<Board>,
    pub checkpoint: Option<Checkpoint>,
}

impl Watch {
    /// Runs until it is dropped. It returns only an error in the set-up that it started with.
    pub async fn run(mut self) -> Error {
        let mut last_message = String::new();
        loop {
            let Err(error) = self.session().await;
            self.observer.error(&error);
            if error.kind == ErrorKind::Setup && !self.board.has_started() {
                return error;
            }
            if error.kind == ErrorKind::Gap {
                self.checkpoint = None;
            }
            if self.board.has_started() {
                self.allow_for_changes();
            }
            if error.message != last_message {
                tracing::warn!(%error, kind = error.kind.name(), "connecting again");
            }
            self.board.interrupt(Phase::Connecting, &error.message);
            self.board.close_links().await;
            last_message = error.message;
            tokio::time::sleep(RECONNECT_PAUSE).await;
        }
    }

    /// What was right to refuse at the start must not lock a running sidecar out: the source may since have been
    /// made read-only for the cutover, and a table that an option names may have been dropped.
    fn allow_for_changes(&mut self) {
        let settings = &mut self.settings;
        settings.names_must_match = false;
        if settings.method == Method::Builtin {
            settings.method = Method::Auto;
        }
        if settings.fence == FenceChoice::Row {
            settings.fence = FenceChoice::Auto;
        }
    }

    async fn session(&mut self) -> Result<std::convert::Infallible> {
        let link = Preflight::link(&self.settings).await?;
        self.board.add_link(&link);
        let mut lease = self.lease(&link).await?;
        let renewing = async {
            loop {
                tokio::time::sleep(LEASE_RENEWAL).await;
                let silent = |_| ErrorKind::Transient.because("source: the connection that holds the lock is silent");
                tokio::time::timeout(LEASE_SILENCE, lease.renew()).await.map_err(silent)??;
            }
        };
        let watching = async { Watcher::open(self).await?.watch(self).await };
        tokio::select! {
            lost = renewing => lost,
            ended = watching => ended,
        }
    }

    /// Two sidecars on one job would both write and both load the servers, so the second stands by.
    async fn lease(&self, link: &Link) -> Result<Box<dyn Lease>> {
        let job = format!("{} {:?} {:?}", link.target.identity().instance, self.settings.rules, self.settings.part);
        let name = format!("rowproof watch {:016x}", RowHasher::hash([&Value::Text(job)], 0));
        let mut announced = false;
        loop {
            if let Some(lease) = link.source.lease(&name).await? {
                return Ok(lease);
            }
            let why = "standing by, as another sidecar is watching the same tables";
            if !std::mem::replace(&mut announced, true) {
                tracing::info!("{why}");
            }
            self.board.interrupt(Phase::Standby, why);
            tokio::time::sleep(LEASE_RENEWAL).await;
        }
    }
}

//! What the engines find out about two servers and the replication between them. `check::facts` draws the conclusions.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use proto::{Point, Result};
use serde::{Deserialize, Serialize};

use crate::{ChangeLog, Clock, Database, Ledger, Relay};

/// Who a server is.
#[derive(Clone, Debug)]
pub struct Identity {
    /// Without the password.
    pub url: String,
    pub product: &'static str,
    pub version: String,
    /// What the server calls itself. A clone may have the same.
    pub id: String,
    /// The id that a release without this field stored, then ` at ` and what tells clones apart. It survives a restart.
    pub instance: String,
    pub tls: bool,
    /// How each read is known to have run on this server.
    pub routing: &'static str,
    /// How rowproof's settings are known to hold for its own queries, and for no others.
    pub session: &'static str,
    pub script: ScriptTarget,
}

/// What a script needs to know of the server that it is for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ScriptTarget {
    /// A condition that holds on this server alone.
    pub test: String,
    /// The statements that keep a session's writes on this server. Empty if none can.
    pub local: Vec<String>,
}

impl Identity {
    /// Whether this is the server that was stored under this name, by any release.
    pub fn answers_to(&self, stored: &str) -> bool {
        self.instance == stored || self.instance.split_once(" at ").is_some_and(|(short, _)| short == stored)
    }
}

/// A server's part in replication, at one moment.
#[derive(Clone, Debug, Default)]
pub struct Role {
    /// The servers and groups whose changes it applies. `None` if the account may not ask.
    pub upstreams: Option<Vec<String>>,
    /// That of them which is a group, and whether it has other members.
    pub group: Option<(String, bool)>,
    /// It keeps no log that any task could follow.
    pub is_unfollowable: bool,
    /// The application cannot write to it.
    pub is_passive: bool,
    /// Differs at two moments if the log's settings have changed, or replication has written past the log.
    pub log_state: String,
    /// Which of its appliers or receivers is not running.
    pub stopped: Option<String>,
    /// Which of the replicas that it keeps a place in its log for is not reading.
    pub unread: Option<String>,
    /// How long it is set to wait before it applies a change.
    pub delay: Duration,
    /// Why it takes no repair, and the remedy.
    pub read_only: Option<String>,
}

/// What a statement about the link rests on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Basis {
    /// With the evidence.
    Proved(String),
    /// A sentence that is printed with the verdict.
    Assumed(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Progress {
    Applied,
    /// With the reason, if the replica gives one.
    Behind(Option<String>),
    /// It may have applied everything, and this is why that is not sure. Equal rows count, and differences do not.
    Unproved(String),
}

/// The target, where it is the source's own kind of replica.
#[async_trait]
pub trait Replica: Send + Sync {
    /// Why the target's position is one in the source's history.
    fn basis(&self) -> Basis;

    /// `Applied` only if every transaction up to the point is visible on the target. Fails with `ErrorKind::Moved` if
    /// the target's position has turned out to be another server's.
    async fn progress(&self, point: &Point) -> Result<Progress>;
}

/// How a change can reach the target before it reaches the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// Both are members of one group, which applies any member's writes on all.
    Group,
    /// The source replicates from the target.
    FromTarget,
    /// Both replicate from the same server.
    Siblings,
    /// The source replicates from some server, which may feed the target too, or be fed by it.
    Unknown,
}

/// A way in which the target may be ahead of the source.
#[async_trait]
pub trait Lead: Send + Sync {
    fn route(&self) -> Route;

    /// Waits, for at most `limit`, until the source shows all that the target can have got this way by now.
    async fn catch_up(&self, limit: Duration) -> Result<Progress>;
}

/// The target's clock, and the source as its replica.
pub(crate) struct FromTarget<C, R> {
    pub clock: C,
    pub back: R,
}

#[async_trait]
impl<C: Clock, R: Replica> Lead for FromTarget<C, R> {
    fn route(&self) -> Route {
        Route::FromTarget
    }

    async fn catch_up(&self, limit: Duration) -> Result<Progress> {
        let point = self.clock.barrier().await?;
        poll(limit, || self.back.progress(&point)).await
    }
}

/// Whether what is written to the target, and logged, comes to the source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Backflow {
    #[default]
    No,
    /// The source has an upstream that cannot be seen through, and the target may have replicas.
    Perhaps,
    Yes,
}

/// Asks until the answer is not `Behind`, or `limit` has passed.
pub(crate) async fn poll<F>(limit: Duration, mut ask: impl FnMut() -> F) -> Result<Progress>
where
    F: Future<Output = Result<Progress>>,
{
    let since = Instant::now();
    loop {
        match ask().await? {
            Progress::Behind(_) if since.elapsed() < limit => {}
            last => return Ok(last),
        }
        tokio::time::sleep((since.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(100))).await;
    }
}

/// The two servers, and what they offer together. Each `Err` says what is lacking, and the remedy.
pub struct Link {
    pub source: Arc<dyn Database>,
    pub target: Arc<dyn Database>,
    /// The source's and the target's, from before all else here was found out.
    pub roles: [Role; 2],
    pub clock: Result<Arc<dyn Clock>>,
    pub log: Result<Arc<dyn ChangeLog>>,
    pub replica: Result<Arc<dyn Replica>>,
    pub leads: Vec<Arc<dyn Lead>>,
    pub backflow: Backflow,
    pub ledger: Result<Arc<dyn Ledger>>,
    pub relay: Result<Arc<dyn Relay>>,
    /// Both addresses lead to one server.
    pub same_server: bool,
}

impl Link {
    /// The target may be applying some server's change log, so a logged write to it could be an errant transaction.
    pub fn target_replicates(&self) -> bool {
        let Role { upstreams, group, .. } = &self.roles[1];
        upstreams.as_ref().is_none_or(|upstreams| upstreams.len() > usize::from(group.is_some()))
    }

    pub fn has_lead(&self, route: Route) -> bool {
        self.leads.iter().any(|lead| lead.route() == route)
    }

    /// Ends abandoned queries, and disconnects.
    pub async fn close(&self) {
        tokio::join!(self.source.close(), self.target.close());
    }
}

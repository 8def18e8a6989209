//! What all connections have in common.

use std::time::Duration;

use proto::Reach;

/// How rowproof behaves on every connection.
#[derive(Clone, Debug, Default)]
pub struct Manners {
    /// Named in a comment on each query.
    pub run: String,
    pub query_timeout: Duration,
    pub threads: usize,
    /// What is needed of the source's log, and of the target's.
    pub reach: [Reach; 2],
    pub slots: Option<SlotUse>,
}

/// The consent to make replication slots.
#[derive(Clone, Copy, Debug)]
pub struct SlotUse {
    /// A slot that holds back more bytes of the log is dropped.
    pub most_wal: u64,
    /// With it, a slot outlives the run. Runs that go on from each other have the same.
    pub kept_as: Option<u64>,
}

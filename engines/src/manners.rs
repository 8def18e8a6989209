//! What all connections have in common.

use std::time::Duration;

/// How rowproof behaves on every connection.
#[derive(Clone, Debug)]
pub struct Manners {
    /// Named in a comment on each query.
    pub run: String,
    pub query_timeout: Duration,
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

//! What all connections have in common.

use std::time::Duration;

/// How rowproof behaves on every connection.
#[derive(Clone, Debug)]
pub struct Manners {
    /// Named in a comment on each query.
    pub run: String,
    pub query_timeout: Duration,
}

//! Waiting on a condition.

use std::time::{Duration, Instant};

pub(crate) const DEADLINE: Duration = Duration::from_secs(60);
pub(crate) const POLL: Duration = Duration::from_millis(10);

/// Polls until `condition` holds. Panics naming `what` after 60 seconds.
pub async fn eventually(what: &str, condition: impl AsyncFnMut() -> bool) {
    assert!(in_time(condition).await, "waited {DEADLINE:?} in vain for: {what}");
}

/// As [`eventually`], for callers that have more to say about a failure.
pub(crate) async fn in_time(mut condition: impl AsyncFnMut() -> bool) -> bool {
    let deadline = Instant::now() + DEADLINE;
    let mut pause = POLL;
    while Instant::now() < deadline {
        // A query to a frozen server never returns.
        if let Ok(true) = tokio::time::timeout_at(deadline.into(), condition()).await {
            return true;
        }
        tokio::time::sleep(pause).await;
        pause = (pause + POLL / 5).min(POLL * 5);
    }
    false
}

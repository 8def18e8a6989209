//! What the end of the source's log has of each table.

use std::sync::Arc;

use proto::{Key, Plan};
use tokio::sync::OnceCell;
use tokio::time::Instant;

/// A table's last write in the stretch of the log that was read.
#[derive(Clone)]
pub enum Last {
    None,
    /// If the target has this row as the source does, it has applied that write.
    Telling(Key),
    Other,
}

/// With the moment at which reading began.
pub type LastWrites = OnceCell<(Instant, Vec<(Arc<Plan>, Last)>)>;

//! Reads one server, a few queries at a time and in bounded memory, and yields to production. The agent has a reader
//! for the source, and each replayer one for its target.

mod busy;
mod gauge;
mod held;
mod listing;
mod read;
mod schedule;
mod sizer;
mod spool;
mod throttle;

pub use held::Held;
pub use listing::{Group, Groups, Listing};
pub use read::{Extent, Reader, Summed};
pub use schedule::Schedule;
pub use sizer::Sizer;
pub use spool::{Cursor, Spool};
pub use throttle::{Limits, MaxLoad, OnPause, Pause, Throttle, Urgency};

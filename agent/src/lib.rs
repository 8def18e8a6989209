//! The source side: cuts tables into chunks, and yields to production.

mod chunker;
mod part;
mod schedule;
mod sizer;
mod throttle;

pub use chunker::{Chunker, Sample};
pub use part::Part;
pub use schedule::Schedule;
pub use sizer::Sizer;
pub use throttle::{Limits, Pause, Throttle};

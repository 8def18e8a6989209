//! Decides. Catalogs, rows and a window of changes go in; plans, verdicts and repair steps come out. No I/O, so
//! it can be tested against simulated histories.

mod copies;
mod history;
mod judge;
mod pairing;
mod pattern;
mod planning;
mod reorder;
mod selection;
#[cfg(test)]
mod simulation;
mod structure;

pub use copies::{Copies, Tallies};
pub use judge::{Finding, Reading, judge};
pub use pairing::{Pairing, Subject, pair};
pub use planning::{PlanOptions, plan};
pub use reorder::{Claims, Move, reorder};
pub use selection::{Rules, Selection};
pub use structure::Structure;

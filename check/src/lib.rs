//! The one check loop. `run` goes through the tables, `table` takes one to its result, `pipeline` goes through its
//! chunks, `look` compares a chunk and `settle` judges the rows that a look left in doubt. Every engine, both
//! methods, `watch` and `repair` go this way.

mod changed;
mod checker;
mod chunk;
mod counters;
pub mod facts;
mod incremental;
mod keyless;
mod listing;
mod look;
mod lost;
mod method;
mod outcome;
mod pipeline;
mod proof;
pub mod repair;
mod retry;
mod run;
mod settings;
mod settle;
mod side;
mod spool;
mod survey;
mod table;
pub mod watch;

pub use agent::{Limits, Part, Pause, Schedule};
pub use checker::Checker;
pub use incremental::CaughtUp;
pub use method::{Decision, Preflight};
pub use outcome::{Context, Observer, TableResult};
pub use retry::pause_after;
pub use run::{Journal, Resumption};
pub use settings::{FenceChoice, Method, Scope, Settings};
pub use spool::Spool;
pub use survey::{Job, Survey};

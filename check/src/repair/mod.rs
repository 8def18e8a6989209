//! Mends the target: `steps` orders the writes, `apply` judges each row again, and `write` makes them.

mod apply;
pub(crate) mod footing;
mod pending;
mod rest;
pub(crate) mod speller;
mod steps;
mod triggers;
mod undo;
mod write;

pub use apply::{Mender, find_again};
pub use footing::Footing;
pub use pending::skip_idle_waits;
pub use rest::{advances, by_hand};
pub use speller::{Speller, Statement};
pub use steps::{transactions, warnings};
pub use triggers::obstacle;
pub use write::Undo;

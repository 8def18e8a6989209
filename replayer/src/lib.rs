//! The target side. A `Replayer` knows one target: it waits at the `Fence` until the target has applied all that a
//! record saw, and then makes the matching reading. Its `Follower` reads the source's log in a task of its own, and
//! tells which rows changed in between: in brief for whole chunks (`Trail`), and in full for a few rows (`Window`).
//! A `Listener` does the same with the target's own log.

mod distinct;
mod fence;
mod follower;
mod gathered;
mod history;
mod listener;
mod recent;
mod replayer;
mod state;
mod trail;
mod window;

pub use fence::{Behind, Fence, FenceKind, Passed};
pub use follower::Follower;
pub use gathered::Touched;
pub use history::Writes;
pub use listener::Listener;
pub use recent::Witness;
pub use replayer::{Reading, Replayer};
pub use trail::Trail;
pub use window::{Changes, Window};

//! The sidecar, its gate and its metrics.

mod faults;
mod gate;
mod gentleness;
mod listening;
mod metrics;
mod parts;
pub mod rig;
mod survival;
mod verdict;

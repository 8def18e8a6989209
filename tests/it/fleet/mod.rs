//! One agent and many replayers: several targets, at any delay, together or apart.

mod apart;
mod delay;
mod moves;
mod replay;
pub mod rig;
mod stopped;
mod targets;
mod upgrade;
mod watching;

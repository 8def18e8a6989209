//! A repair does no harm, can be undone at any instant, and finishes the job.

mod finish;
mod interrupted;
mod postgres;
mod publications;
mod random;
mod refused;
mod relay;
pub mod rig;
mod topology;
mod triggers;

//! A repair does no harm, can be undone at any instant, and finishes the job.

mod exact;
mod feeders;
mod finish;
mod in_flight;
mod interrupted;
mod keys;
mod postgres;
mod publications;
mod random;
mod refused;
mod relay;
pub mod rig;
mod scripts;
mod setups;
mod topology;
mod triggers;

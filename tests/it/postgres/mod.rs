//! PostgreSQL to PostgreSQL, and MySQL to PostgreSQL.

mod access;
mod cases;
mod connecting;
mod cross;
mod databases;
mod harmless;
mod kinds;
mod live;
mod pgloader;
mod repair;
pub mod rig;
mod scale;
mod structure;
mod types;
mod wal;
mod watch;

//! Private PostgreSQL servers, replication between them, pgbench and PgBouncer.

mod install;
mod pgbench;
mod pgbouncer;
mod replication;
mod server;

pub use install::Version;
pub use pgbench::Pgbench;
pub use pgbouncer::PgBouncer;
pub use server::Postgres;

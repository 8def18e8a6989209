//! Database adapters. All SQL and all wire formats live here.

mod address;
mod api;
mod mysql;

use std::time::Duration;

pub use address::Address;
pub use api::*;
use proto::Result;

/// How rowproof behaves on every connection.
#[derive(Clone, Debug)]
pub struct Manners {
    /// Named in a comment on each query.
    pub run: String,
    pub query_timeout: Duration,
}

/// Connects to both servers, and finds out what they offer. Writes nothing.
pub async fn connect(source: &Address, target: &Address, manners: &Manners) -> Result<Link> {
    mysql::link(source, target, manners).await
}

/// The dialect of the server at `address`, without connecting.
pub fn dialect(_address: &Address) -> &'static dyn Dialect {
    &mysql::MySqlDialect
}

/// The statements that give an account all that rowproof can use.
pub fn grants() -> &'static str {
    mysql::GRANTS
}

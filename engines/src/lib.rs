//! Database adapters. All SQL and all wire formats live here.

mod address;
mod api;
mod link;
mod mongodb;
mod mysql;
mod postgres;
mod sql;

use std::time::Duration;

pub use address::Address;
use address::Engine;
pub use api::*;
pub use link::*;
use proto::Result;

const NO_RELAY: &str = "--via source needs a native MySQL or MariaDB replica as the target. Leave it out";

/// How rowproof behaves on every connection.
#[derive(Clone, Debug)]
pub struct Manners {
    /// Named in a comment on each query.
    pub run: String,
    pub query_timeout: Duration,
}

/// Connects to both servers, and finds out what they offer. Writes nothing.
pub async fn connect(source: &Address, target: &Address, manners: &Manners) -> Result<Link> {
    if [source.engine, target.engine].contains(&Engine::MongoDb) {
        return mongodb::link(source, target, manners).await;
    }
    sql::link(source, target, manners).await
}

/// The dialect of the server at `address`, without connecting.
pub fn dialect(address: &Address) -> &'static dyn Dialect {
    if address.engine == Engine::MongoDb { &mongodb::MongoDialect } else { sql::dialect(address) }
}

/// The statements that give an account all that rowproof can use, on the server at `address`. With none, on MySQL.
pub fn grants(address: Option<&Address>) -> &'static str {
    if address.is_some_and(|address| address.engine == Engine::MongoDb) {
        mongodb::GRANTS
    } else {
        sql::grants(address)
    }
}

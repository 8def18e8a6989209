//! Database adapters. All SQL and all wire formats live here.

mod address;
mod api;
mod bookkeeping;
mod dialect;
mod identity;
mod large;
mod ledger;
mod libpq;
mod link;
mod manners;
mod mongodb;
mod mysql;
mod option_files;
mod postgres;
mod small;
mod sql;
mod sql_link;
mod tls;

pub use address::Address;
use address::Engine;
pub use api::*;
pub use bookkeeping::{Bookkeeping, StorageProgress, TableRecord};
pub use dialect::*;
pub use identity::*;
pub use large::{Abridger, PIECE, Parcel, Staging, Vault};
pub use ledger::*;
pub use link::*;
pub use manners::{Manners, SlotUse};
pub use mysql::Found;
use proto::Result;
pub use small::SmallReads;

/// Connects to both servers, and finds out what they offer. Writes nothing.
pub async fn connect(source: &Address, target: &Address, manners: &Manners) -> Result<Link> {
    if [source.engine, target.engine].contains(&Engine::MongoDb) {
        return mongodb::link(source, target, manners).await;
    }
    sql_link::link(source, target, manners).await
}

/// Connects to a source alone. Writes nothing.
pub async fn origin(source: &Address, manners: &Manners) -> Result<Origin> {
    match source.engine {
        Engine::MySql => mysql::origin(source, manners).await,
        _ => Err(source.refusal("agent and replay need the checksum tables of MySQL or MariaDB. Use `rowproof check`")),
    }
}

/// The replicas of `servers`, and theirs, each once and none of `servers` among them. They are reached as `login` is.
pub async fn replicas(servers: &[Address], login: &Address, manners: &Manners) -> Result<Vec<Found>> {
    match servers.iter().chain([login]).find(|server| server.engine != Engine::MySql) {
        None => mysql::replicas(servers, login, manners).await,
        Some(other) => Err(other.refusal("--replicas needs MySQL or MariaDB. Name each replica with --target")),
    }
}

/// The databases of a PostgreSQL cluster, each of which takes a link of its own.
pub async fn databases(address: &Address, manners: &Manners) -> Result<Vec<String>> {
    match address.engine {
        Engine::Postgres | Engine::OpenGauss => postgres::databases(address, manners).await,
        _ => {
            Err(address.refusal("--all-databases is for PostgreSQL on both sides. Leave it out: a run covers them all"))
        }
    }
}

/// The dialect of the server at `address`, without connecting.
pub fn dialect(address: &Address) -> &'static dyn Dialect {
    if address.engine == Engine::MongoDb { &mongodb::MongoDialect } else { sql_link::dialect(address) }
}

/// Each engine's name, and all that its catalog can hold.
pub const INVENTORY: [(&str, &[proto::Item]); 3] =
    [("MySQL, MariaDB", mysql::INVENTORY), ("PostgreSQL", postgres::INVENTORY), ("MongoDB", mongodb::INVENTORY)];

/// The statements that give an account all that rowproof can use, on the server at `address`. With none, on MySQL.
pub fn grants(address: Option<&Address>) -> &'static str {
    if address.is_some_and(|address| address.engine == Engine::MongoDb) {
        mongodb::GRANTS
    } else {
        sql_link::grants(address)
    }
}

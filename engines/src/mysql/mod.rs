//! MySQL, MariaDB and servers that speak their protocol.

mod binlog;
mod catalog;
mod clock;
mod column;
mod connector;
mod error;
mod filters;
mod grants;
mod gtid;
mod ledger;
mod pool;
mod query;
mod quote;
mod record;
mod repair;
mod replica;
mod server;
mod snapshot;

use std::sync::Arc;

pub use grants::GRANTS;
use proto::{ErrorKind, Result};
pub use repair::MySqlDialect;
use server::Server;

use crate::{Address, ChangeLog, Clock, Database, Ledger, Link, Manners, Replica};

pub async fn link(source: &Address, target: &Address, manners: &Manners) -> Result<Link> {
    let (source, target) = tokio::join!(Server::connect(source, manners), Server::connect(target, manners));
    let (source, target) = (source?, target?);
    let clock = offered(has_clock(&source).await)?;
    let log = clock.clone().and_then(|()| logs_rows(&source));
    let channels = offered(replica::channels(&target).await)?;
    let replica = match clock.clone().and(channels.clone()) {
        Ok(channels) => offered(replica::NativeReplica::find(&source, &target, &channels).await)?,
        Err(error) => Err(error),
    };
    Ok(Link {
        same_server: is_same_server(&source, &target).await?,
        target_replicates: channels.map_or(true, |channels| !channels.is_empty()),
        clock: clock.map(|()| Arc::new(clock::MySqlClock(source.clone())) as Arc<dyn Clock>),
        log: log.map(|()| Arc::new(binlog::Binlog(source.clone())) as Arc<dyn ChangeLog>),
        replica: replica.map(|replica| Arc::new(replica) as Arc<dyn Replica>),
        ledger: Ok(Arc::new(ledger::MySqlLedger::new(&source, &target)) as Arc<dyn Ledger>),
        source,
        target,
    })
}

/// Tells "the server does not offer this" from a lost connection, which must not change the method.
fn offered<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Err(error) if error.kind != ErrorKind::Setup => Err(error),
        other => Ok(other),
    }
}

async fn has_clock(source: &Server) -> Result<()> {
    let address = &source.connector.address;
    if !source.has_binlog() {
        return Err(address.refusal("the binlog is off. Start the server with log_bin and binlog_format=ROW"));
    }
    clock::status(source, &mut source.reads.session().await?).await?;
    let relays = ["log_slave_updates", "log_replica_updates"].iter().any(|name| source.variable(name) == "ON");
    if !relays && replica::is_replica(source).await? {
        return Err(address.refusal(
            "it is a replica that leaves what it applies out of its binlog. Start it with log_replica_updates=ON",
        ));
    }
    Ok(())
}

fn logs_rows(source: &Server) -> Result<()> {
    match source.variable("binlog_format") {
        "ROW" => Ok(()),
        format => Err(source
            .connector
            .address
            .refusal(format!("binlog_format is {format}. Run: SET GLOBAL binlog_format=ROW;"))),
    }
}

/// Host names and server ids prove nothing either way; a lock seen from both addresses does.
async fn is_same_server(source: &Server, target: &Server) -> Result<bool> {
    let name = format!("rowproof {:032x}", rand::random::<u128>());
    match source.lease(&name).await {
        Ok(_lease) => target.is_leased(&name).await,
        Err(error) => Err(error),
    }
    .or_else(|error| match error.kind {
        // A proxy that has no user locks.
        ErrorKind::Query | ErrorKind::Setup => Ok(source.identity().id == target.identity().id),
        _ => Err(error),
    })
}

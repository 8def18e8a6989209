//! PostgreSQL, and openGauss, which descends from its version 9.2.

mod catalog;
mod clock;
mod column;
mod connector;
mod database;
mod digest;
mod error;
mod feed;
mod guard;
mod lead;
mod literal;
mod part;
mod pool;
mod query;
mod quote;
mod repair;
mod server;
mod snapshot;
mod standby;
mod subscriber;
mod tls;
mod topology;
mod writer;

use std::sync::Arc;

use proto::Result;
pub use repair::PostgresDialect;
use server::Server;
use standby::Standby;
use subscriber::Subscriber;

use crate::sql::{Source, Target};
use crate::{Address, Clock, Link, Manners, Replica};

pub const GRANTS: &str = include_str!("grants.sql");

pub async fn link(source: &Address, target: &Address, manners: &Manners) -> Result<Link> {
    let (source, target) = tokio::try_join!(Server::connect(source, manners), Server::connect(target, manners))?;
    source.spell_like(&target);
    target.spell_like(&source);
    let (from, to) = tokio::try_join!(as_source(&source), as_target(&target))?;
    let subscriber = Subscriber::find(&source, &target).await?;
    feed::assign(&source, &target, subscriber.as_ref()).await?;
    let is_downstream = subscriber.as_ref().is_some_and(|subscriber| subscriber.is_fed_by_source_alone);
    let replica = match (&from.clock, subscriber) {
        (Err(why), _) => Err(why.clone()),
        (Ok(_), Some(subscriber)) => Ok(Arc::new(subscriber) as Arc<dyn Replica>),
        (Ok(_), None) if target.is_standby() && target.is_kin_of(&source) => {
            Standby::find(&source, &target).await?.map(|standby| Arc::new(standby) as Arc<dyn Replica>)
        }
        (Ok(_), None) => Err(target.address().refusal("it is neither a standby of the source nor subscribed to it")),
    };
    let leads = lead::find(&source, &target, is_downstream).await?;
    let backflow = lead::backflow(&source, &target, &leads, replica.is_ok()).await?;
    Ok(Link { replica, leads, backflow, same_server: source.is_same_as(&target).await?, ..from.with(to) })
}

pub async fn source(address: &Address, manners: &Manners) -> Result<Source> {
    as_source(&Server::connect(address, manners).await?).await
}

pub async fn target(address: &Address, manners: &Manners) -> Result<Target> {
    as_target(&Server::connect(address, manners).await?).await
}

async fn as_source(server: &Arc<Server>) -> Result<Source> {
    let address = server.address();
    let clock = match server.version() >= 10 {
        true => Ok(Arc::new(clock::WalClock::new(server)) as Arc<dyn Clock>),
        false => Err(address.refusal("only PostgreSQL 10 and later tell rowproof their position")),
    };
    let log = Err(address.refusal("reading its log would take a replication slot, and rowproof creates none"));
    Ok(Source {
        database: server.clone(),
        role: topology::role(server).await?,
        clock,
        log,
        leads: lead::of_source(server),
    })
}

async fn as_target(server: &Arc<Server>) -> Result<Target> {
    let log = Err(proto::ErrorKind::Setup.because("target: rowproof does not read PostgreSQL's log"));
    Ok(Target { database: server.clone(), role: topology::role(server).await?, log })
}

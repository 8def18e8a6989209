//! What the SQL engines share, and the links between them.

mod session;
mod text;
mod trigger;

use std::sync::Arc;

use proto::{ErrorKind, Result};
pub use session::{After, LEASE_LIMIT, Limit, TIDY_LIMIT, silence, supervised};
pub use text::{all_of, batches, comment, exactly, filter, list};
pub use trigger::effect;

use crate::address::Engine;
use crate::{Address, Backflow, ChangeLog, Clock, Database, Dialect, Lead, Link, Manners, Role, mysql, postgres};

/// What a source offers whatever the target is.
pub struct Source {
    pub database: Arc<dyn Database>,
    pub role: Role,
    pub clock: Result<Arc<dyn Clock>>,
    pub log: Result<Arc<dyn ChangeLog>>,
    /// For a target of which nothing is known.
    pub leads: Vec<Arc<dyn Lead>>,
}

pub struct Target {
    pub database: Arc<dyn Database>,
    pub role: Role,
}

impl Source {
    /// The link as it is between two engines that know nothing of each other.
    pub fn with(self, target: Target) -> Link {
        let lacks = |why: &str| ErrorKind::Setup.because(why);
        Link {
            source: self.database,
            target: target.database,
            roles: [self.role, target.role],
            clock: self.clock,
            log: self.log,
            replica: Err(lacks("the target is of another engine, and does not tell how far it has come")),
            leads: self.leads,
            ledger: Err(lacks(
                "--method builtin needs MySQL on both sides; any other link has only --method independent",
            )),
            backflow: Backflow::No,
            relay: Err(lacks(crate::NO_RELAY)),
            same_server: false,
        }
    }
}

pub async fn link(source: &Address, target: &Address, manners: &Manners) -> Result<Link> {
    let (source, target) = match (source.engine == Engine::MySql, target.engine == Engine::MySql) {
        (true, true) => return mysql::link(source, target, manners).await,
        (false, false) => return postgres::link(source, target, manners).await,
        (true, false) => tokio::try_join!(mysql::source(source, manners), postgres::target(target, manners))?,
        (false, true) => tokio::try_join!(postgres::source(source, manners), mysql::target(target, manners))?,
    };
    Ok(source.with(target))
}

pub fn dialect(address: &Address) -> &'static dyn Dialect {
    if address.engine == Engine::MySql { &mysql::MySqlDialect } else { &postgres::PostgresDialect }
}

pub fn grants(address: Option<&Address>) -> &'static str {
    if address.is_none_or(|address| address.engine == Engine::MySql) { mysql::GRANTS } else { postgres::GRANTS }
}

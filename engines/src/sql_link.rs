//! Picks the SQL engines for two addresses.

use proto::Result;

use crate::address::Engine;
use crate::{Address, Dialect, Link, Manners, mysql, postgres};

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

//! One MySQL or MariaDB server.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use proto::{Catalog, ErrorKind, Key, Result, Span, TableName, View};
use tokio_util::task::TaskTracker;

use super::column::Codec;
use super::connector::Connector;
use super::pool::{Pool, Purpose, Session};
use super::record::Record;
use super::repair::{self, MySqlDialect, MySqlWriter};
use super::snapshot::{self, MySqlSnapshot};
use super::{catalog, query, quote, topology};
use crate::sql::{After, LEASE_LIMIT, Limit, TIDY_LIMIT};
use crate::{Address, CatalogRequest, Database, Dialect, Identity, Lease, Manners, NoLease, Role, Snapshot, Writer};

pub struct Server {
    pub connector: Arc<Connector>,
    pub reads: Arc<Pool>,
    pub logged: Arc<Pool>,
    pub unlogged: Arc<Pool>,
    /// The global variables, as they were on connecting.
    variables: HashMap<String, String>,
    identity: Identity,
    tidying: TaskTracker,
}

impl Server {
    pub async fn connect(address: &Address, manners: &Manners) -> Result<Arc<Self>> {
        let connector = Arc::new(Connector::new(address, manners)?);
        let tidying = TaskTracker::new();
        let reads = Pool::new(&connector, Purpose::Reads, &tidying);
        let pair = |record: Record| (record.at(0).to_lowercase(), record.at(1).to_owned());
        let variables: HashMap<_, _> = reads.records("SHOW GLOBAL VARIABLES").await?.into_iter().map(pair).collect();
        let mariadb = connector.is_mariadb();
        let has_binlog = variables.get("log_bin").is_some_and(|value| value == "ON");
        Ok(Arc::new(Self {
            logged: Pool::new(&connector, Purpose::LoggedWrites, &tidying),
            unlogged: Pool::new(
                &connector,
                if has_binlog { Purpose::UnloggedWrites } else { Purpose::LoggedWrites },
                &tidying,
            ),
            identity: Identity {
                url: address.to_string(),
                product: if mariadb { "MariaDB" } else { "MySQL" },
                version: variables.get("version").cloned().unwrap_or_default(),
                id: connector.server_id().to_owned(),
                instance: connector.instance().to_owned(),
                tls: connector.uses_tls(),
                routing: match connector.is_split() {
                    true => {
                        "a proxy splits reads, so all run in transactions; each request returns the server's identity"
                    }
                    false => "each request returns the server's identity",
                },
                session: "each request returns the session's settings",
                script: repair::script_target(connector.instance(), has_galera(&variables)),
            },
            connector,
            reads,
            variables,
            tidying,
        }))
    }

    /// Empty for a variable that this server lacks.
    pub fn variable(&self, name: &str) -> &str {
        self.variables.get(name).map_or("", String::as_str)
    }

    pub fn has_variable(&self, name: &str) -> bool {
        self.variables.contains_key(name)
    }

    pub fn is_mariadb(&self) -> bool {
        self.connector.is_mariadb()
    }

    pub fn has_binlog(&self) -> bool {
        self.variable("log_bin") == "ON"
    }

    pub fn is_galera(&self) -> bool {
        has_galera(&self.variables)
    }

    pub fn has_gtids(&self) -> bool {
        self.is_mariadb() || self.variable("gtid_mode") == "ON"
    }

    /// Major and minor.
    pub fn version(&self) -> (u32, u32) {
        let mut parts = self.identity.version.split('.').map(|part| part.parse().unwrap_or(0));
        (parts.next().unwrap_or(0), parts.next().unwrap_or(0))
    }

    /// Asks the server now. A privileged account writes through `read_only`, so trying a write would not tell.
    pub async fn is_read_only(&self) -> Result<bool> {
        Ok(!matches!(self.reads.value("SELECT @@GLOBAL.read_only").await?.as_str(), "0" | "OFF"))
    }

    /// The account, ready for a GRANT.
    pub async fn account(&self) -> Result<String> {
        let account = self.reads.value("SELECT CURRENT_USER()").await?;
        let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
        Ok(format!("{}@{}", quote::ident(user), quote::ident(host)))
    }

    /// An error that names the privilege that is lacking, and the statement that gives it.
    pub async fn lacks(&self, privileges: &str, on: &str) -> proto::Error {
        match self.account().await {
            Ok(account) => self
                .connector
                .address
                .refusal(format!("the account lacks a privilege. Run: GRANT {privileges} ON {on} TO {account};")),
            Err(error) => error,
        }
    }

    /// Host names and server ids prove nothing either way; a lock seen from both addresses does.
    pub async fn is_same_as(&self, other: &Self) -> Result<bool> {
        let name = format!("'rowproof {:032x}'", rand::random::<u128>());
        let mut holder = self.reads.session().await?;
        holder.after = After::Close;
        let taken = holder.try_records(&format!("SELECT GET_LOCK({name}, 0)")).await?;
        let seen = other.reads.session().await?.try_records(&format!("SELECT IS_USED_LOCK({name})")).await?;
        // A pool may have let go of the lock meanwhile, and some servers have none.
        let held = holder.try_records(&format!("SELECT RELEASE_LOCK({name})")).await?;
        Ok(match (taken.and(held).as_deref(), seen.as_deref()) {
            (Some([held]), Some([seen])) if held.at(0) == "1" => !seen.at(0).is_empty(),
            _ => self.identity.instance == other.identity.instance,
        })
    }

    /// The privilege that `SET sql_log_bin=0` needs.
    pub fn unlogged_privilege(&self) -> &'static str {
        match (self.is_mariadb(), self.version()) {
            (true, version) if version >= (10, 5) => "BINLOG ADMIN",
            (false, version) if version >= (8, 0) => "SESSION_VARIABLES_ADMIN",
            _ => "SUPER",
        }
    }

    /// Fails, with the GRANT, if the account cannot keep its writes out of the binlog.
    pub async fn unlogged_session(&self) -> Result<Session> {
        match self.unlogged.session().await {
            Err(error) if error.kind == ErrorKind::Setup => Err(self.lacks(self.unlogged_privilege(), "*.*").await),
            other => other,
        }
    }
}

#[async_trait]
impl Database for Server {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn dialect(&self) -> &'static dyn Dialect {
        &MySqlDialect
    }

    async fn role(&self) -> Result<Role> {
        topology::Topology::read(self).await?.role(self).await
    }

    async fn catalog(&self, request: CatalogRequest<'_>) -> Result<Catalog> {
        catalog::read(self, request).await
    }

    async fn snapshot(&self) -> Result<Box<dyn Snapshot>> {
        Ok(Box::new(MySqlSnapshot::open(&self.reads, self.has_binlog()).await?))
    }

    async fn boundary(&self, view: &View, span: &Span, rows: u64) -> Result<Option<Key>> {
        let mut keys = Codec::keys(view);
        keys.iter_mut().for_each(|key| key.field = key.field.for_bounds(&key.column));
        // Qualified, so that no select expression is taken for the column.
        let table = quote::ident(&view.table.name.table);
        let order = quote::list(keys.iter().map(|key| format!("{table}.{}", key.name)));
        let (selects, from) = (query::selects(&keys), query::from(view, span, None));
        let rest = format!("{selects} {from} ORDER BY {order} LIMIT {}, 1", rows.saturating_sub(1));
        let mut found = None;
        let mut keep = |row: mysql_async::Row| {
            found = Some(Key(snapshot::read(&keys, row.unwrap_raw())));
            Ok(())
        };
        self.reads
            .session()
            .await?
            .stream(&snapshot::timed_select(&self.reads, &rest), Limit::Whole, &mut keep)
            .await?;
        Ok(found)
    }

    async fn greatest(&self, table: &TableName, column: &str) -> Result<Option<i128>> {
        let sql = format!("SELECT MAX({}) FROM {}", quote::ident(column), quote::table(table));
        Ok(self.reads.value(&sql).await?.parse().ok())
    }

    async fn load(&self, name: &str) -> Result<f64> {
        let status = self.reads.records(&format!("SHOW GLOBAL STATUS LIKE {}", quote::text(name))).await?;
        let found = status.iter().find(|record| record.at(0).eq_ignore_ascii_case(name));
        found.and_then(|record| record.at(1).parse().ok()).ok_or_else(|| {
            self.connector.address.refusal(format!(
                "--max-load names `{name}`, which is no number in SHOW GLOBAL STATUS. Try Threads_running"
            ))
        })
    }

    async fn lease(&self, name: &str) -> Result<Option<Box<dyn Lease>>> {
        let mut session = self.reads.session().await?;
        session.after = After::Close;
        let name = quote::text(name);
        session.run(&format!("SET wait_timeout = {}", LEASE_LIMIT.as_secs())).await?;
        // Galera may have no user locks. Two sidecars then both run.
        let answer = session.try_records(&format!("SELECT GET_LOCK({name}, 0)")).await?;
        Ok(match answer.as_deref() {
            None => Some(Box::new(NoLease)),
            Some([taken]) if taken.at(0) == "1" => Some(Box::new(UserLock { session, name })),
            Some(_) => None,
        })
    }

    async fn writer(&self, unlogged: bool) -> Result<Box<dyn Writer>> {
        let mut session = if unlogged { self.unlogged_session().await? } else { self.logged.session().await? };
        session.after = After::Close;
        // Galera replicates what the binlog leaves out.
        if unlogged && self.is_galera() {
            match session.run(repair::LEAVE_GALERA).await {
                Err(error) if error.kind == ErrorKind::Setup => return Err(self.lacks("SUPER", "*.*").await),
                left => left?,
            };
        }
        Ok(Box::new(MySqlWriter::open(session).await?))
    }

    async fn close(&self) {
        self.tidying.close();
        // The limit is for a query that its owner has not abandoned.
        drop(tokio::time::timeout(2 * TIDY_LIMIT, self.tidying.wait()).await);
        tokio::join!(self.reads.close(), self.logged.close(), self.unlogged.close());
    }
}

fn has_galera(variables: &HashMap<String, String>) -> bool {
    variables.get("wsrep_provider").is_some_and(|provider| !matches!(provider.as_str(), "" | "none"))
}

struct UserLock {
    session: Session,
    name: String,
}

#[async_trait]
impl Lease for UserLock {
    async fn renew(&mut self) -> Result<()> {
        match self.session.value(&format!("SELECT IS_USED_LOCK({}) = CONNECTION_ID()", self.name)).await?.as_str() {
            "1" => Ok(()),
            _ => Err(ErrorKind::Transient.because("the server no longer holds this run's lock")),
        }
    }
}

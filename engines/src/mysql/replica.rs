//! The `replica` fence: how far a native replica has come.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use proto::{Point, Result, lock};

use super::clock::{self, gtids};
use super::gtid::GtidSet;
use super::record::Record;
use super::server::Server;
use crate::{Progress, Replica};

/// One row of the replica status.
#[derive(Clone)]
pub struct Channel(pub Record);

impl Channel {
    /// Takes the column's newer name.
    pub fn get(&self, name: &str) -> &str {
        self.0
            .optional(name)
            .unwrap_or_else(|| self.0.text(&name.replace("Source", "Master").replace("Replica", "Slave")))
    }

    /// Whether it reads straight from `source`, so that its file positions are that server's.
    fn follows(&self, source: &Server) -> bool {
        let address = &source.connector.address;
        match (self.get("Source_UUID"), self.get("Source_Server_Id")) {
            // MariaDB forgets the id until it has connected.
            ("", "0") => {
                self.get("Source_Host") == address.host() && self.get("Source_Port") == source.variable("port")
            }
            ("", id) => id == source.variable("server_id"),
            (uuid, _) => uuid == source.variable("server_uuid"),
        }
    }

    fn has_passed(&self, point: &Point) -> bool {
        let offset = self.get("Exec_Source_Log_Pos").parse().unwrap_or(0);
        let applied = clock::position(self.get("Relay_Source_Log_File"), offset);
        // A replica that is cut off may hold a position from before the source's binlog was reset.
        applied == Some(point.position) || (applied > Some(point.position) && self.get("Replica_IO_Running") == "Yes")
    }

    /// The error's text is left out, as it may quote a row.
    fn trouble(&self) -> Option<String> {
        let stopped = |thread: &str, number: &str| match number {
            "" | "0" => format!("the replica's {thread} is stopped"),
            number => format!("the replica's {thread} is stopped by error {number}"),
        };
        if self.get("Replica_SQL_Running") != "Yes" {
            Some(stopped("applier", self.get("Last_SQL_Errno")))
        } else if self.get("Replica_IO_Running") != "Yes" {
            Some(stopped("receiver", self.get("Last_IO_Errno")))
        } else {
            None
        }
    }
}

pub async fn channels(server: &Server) -> Result<Vec<Channel>> {
    let (sql, privilege) = match (server.is_mariadb(), server.version()) {
        (true, version) => {
            ("SHOW ALL SLAVES STATUS", if version >= (10, 5) { "SLAVE MONITOR" } else { "REPLICATION CLIENT" })
        }
        (false, version) => {
            (if version >= (8, 1) { "SHOW REPLICA STATUS" } else { "SHOW SLAVE STATUS" }, "REPLICATION CLIENT")
        }
    };
    match server.reads.session().await?.try_records(sql).await? {
        Some(records) => Ok(records.into_iter().map(Channel).collect()),
        None => Err(server.lacks(privilege, "*.*").await),
    }
}

pub async fn is_replica(server: &Server) -> Result<bool> {
    match channels(server).await {
        // MariaDB has a privilege of its own for this, but shows anyone that it has never applied anything.
        Err(_) if server.is_mariadb() && server.variable("gtid_slave_pos").is_empty() => Ok(false),
        channels => Ok(!channels?.is_empty()),
    }
}

async fn executed(target: &Server) -> Result<GtidSet> {
    let name = if target.is_mariadb() { "gtid_slave_pos" } else { "gtid_executed" };
    gtids(&target.reads.value(&format!("SELECT @@GLOBAL.{name}")).await?)
}

pub struct NativeReplica {
    source: Arc<Server>,
    target: Arc<Server>,
    by_gtid: bool,
    /// The source's transactions at the start.
    initial: GtidSet,
    /// Those of them that this replica was never sent, and never will be.
    excused: Mutex<GtidSet>,
}

impl NativeReplica {
    pub async fn find(source: &Arc<Server>, target: &Arc<Server>, channels: &[Channel]) -> Result<Self> {
        let has_gtids = |server: &Server| server.is_mariadb() || server.variable("gtid_mode") == "ON";
        let by_gtid = source.is_mariadb() == target.is_mariadb() && has_gtids(source) && has_gtids(target);
        let (mut initial, mut excused) = (GtidSet::default(), GtidSet::default());
        let mut related = channels.iter().any(|channel| channel.follows(source));
        if by_gtid && !channels.is_empty() {
            let applied = executed(target).await?;
            if source.is_mariadb() {
                initial = gtids(source.variable("gtid_binlog_pos"))?;
                related |= target.variable("gtid_slave_pos").contains(&format!("-{}-", source.variable("server_id")));
            } else {
                let uuid = source.variable("server_uuid");
                initial = gtids(&source.reads.value("SELECT @@GLOBAL.gtid_executed").await?)?;
                if !related && applied.0.contains_key(uuid) {
                    // Further down a chain there are no file positions to go by: excuse only former sources
                    // that the replica has never heard of, and whose transactions the source has purged.
                    related = true;
                    excused = gtids(&source.reads.value("SELECT @@GLOBAL.gtid_purged").await?)?;
                    excused.0.retain(|origin, _| !origin.starts_with(uuid) && !applied.0.contains_key(origin));
                }
            }
        }
        if !related {
            return Err(target.connector.address.refusal("it is not a native replica of the source"));
        }
        Ok(Self { source: source.clone(), target: target.clone(), by_gtid, initial, excused: Mutex::new(excused) })
    }

    /// The whole set counts: with parallel appliers, a later transaction may be there before an earlier one.
    async fn lacking(&self, point: &Point) -> Result<GtidSet> {
        let lacking = gtids(&point.gtids)?.minus(&executed(&self.target).await?);
        Ok(lacking.minus(&lock(&self.excused)))
    }
}

#[async_trait]
impl Replica for NativeReplica {
    async fn progress(&self, point: &Point) -> Result<Progress> {
        if self.by_gtid && self.lacking(point).await?.is_empty() {
            return Ok(Progress::Applied);
        }
        let channels = channels(&self.target).await?;
        let direct = channels.iter().find(|channel| channel.follows(&self.source));
        if let Some(channel) = direct.filter(|channel| channel.has_passed(point)) {
            if !self.by_gtid {
                return Ok(Progress::Applied);
            }
            // MariaDB, when it follows GTIDs, applies domains side by side, and its file position runs ahead of a
            // slow one. All that it tells then is that the receiver has everything it will ever get up to here.
            if matches!(channel.get("Using_Gtid"), "" | "No") {
                let never_sent = self.initial.minus(&executed(&self.target).await?);
                *lock(&self.excused) = never_sent;
                return Ok(Progress::Applied);
            }
            let (received, mut never_sent) = (gtids(channel.get("Gtid_IO_Pos"))?, self.initial.clone());
            never_sent.0.retain(|domain, _| !received.0.contains_key(domain));
            *lock(&self.excused) = never_sent;
        }
        let gone = channels.is_empty().then(|| "the target no longer replicates".to_owned());
        Ok(Progress::Behind(gone.or_else(|| direct.into_iter().chain(&channels).next()?.trouble())))
    }
}

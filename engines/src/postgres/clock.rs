//! The source's position in its write-ahead log.
//!
//! Replicas get only what is flushed, so a fence can wait for no more than that. But with `synchronous_commit=off`
//! a commit is visible before it is flushed, and what follows the last commit may stay unflushed for long.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use jiff::Timestamp;
use proto::{ErrorKind, Point, Position, Result, lock};

use super::server::Server;
use crate::Clock;

/// The server flushes a commit within three times `wal_writer_delay`.
const FLUSH_DELAYS: u32 = 4;

/// As far as another server can have read this one's log.
pub async fn end_of_log(server: &Server) -> Result<u64> {
    let sql = "SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END";
    let [end] = server.pool.row(sql).await?;
    lsn(&end).ok_or_else(|| ErrorKind::Query.because(format!("{}: it tells no position", server.address().side)))
}

pub struct WalClock {
    server: Arc<Server>,
    /// The transactions that had ended at the last barrier, and the end of the log then, flushed or not.
    last: Mutex<Option<(String, Option<u64>)>>,
}

impl WalClock {
    pub fn new(server: &Arc<Server>) -> Self {
        Self { server: server.clone(), last: Mutex::default() }
    }

    async fn after_all_commits(&self) -> Result<u64> {
        if self.server.is_standby() {
            return end_of_log(&self.server).await;
        }
        let mut session = self.server.pool.session().await?;
        let now = "SELECT txid_current_snapshot(), pg_current_wal_insert_lsn(), pg_current_wal_flush_lsn(), \
                   extract(epoch FROM current_setting('wal_writer_delay')::interval)";
        let [ended, inserted, flushed, delay] = session.row(now).await?;
        let known = lock(&self.last).clone().filter(|(last, _)| *last == ended).map(|(_, inserted)| inserted);
        let (since, inserted, mut flushed) = (Instant::now(), known.unwrap_or(lsn(&inserted)), lsn(&flushed));
        let limit = Duration::from_secs_f64(delay.parse().unwrap_or(0.2)) * FLUSH_DELAYS;
        while known.is_none() && flushed < inserted && since.elapsed() < limit {
            pause(since).await;
            let [now] = session.row("SELECT pg_current_wal_flush_lsn()").await?;
            flushed = lsn(&now);
        }
        *lock(&self.last) = Some((ended, inserted));
        flushed.min(inserted).ok_or_else(|| ErrorKind::Query.because("source: it tells no position"))
    }
}

#[async_trait]
impl Clock for WalClock {
    async fn barrier(&self) -> Result<Point> {
        let (time, offset) = (Timestamp::now(), self.after_all_commits().await?);
        let name = format!("{:X}/{:X}", offset >> 32, offset as u32);
        Ok(Point { position: Position { file: 0, offset }, name, gtids: String::new(), writers: String::new(), time })
    }

    /// Only the end of a window needs this, and with no log there is none.
    async fn end(&self) -> Result<Position> {
        Ok(Position { file: 0, offset: u64::MAX })
    }
}

async fn pause(since: Instant) {
    tokio::time::sleep((since.elapsed() / 4).clamp(Duration::from_millis(1), Duration::from_millis(50))).await;
}

pub fn lsn(text: &str) -> Option<u64> {
    let (high, low) = text.split_once('/')?;
    Some(u64::from_str_radix(high, 16).ok()? << 32 | u64::from_str_radix(low, 16).ok()?)
}

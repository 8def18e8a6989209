//! The write-ahead log as a change log, through logical decoding.

mod layout;
mod login;
mod message;
mod passive;
mod pgoutput;
mod plugin;
mod queue;
mod reader;
mod rows;
mod slots;
mod test_decoding;
mod wire;

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
pub use passive::Passive;
use plugin::Plugin;
use proto::{ErrorKind, Result, lock};
use reader::Reader;

use super::clock::lsn;
use super::server::Server;
use crate::{ChangeLog, Interests, LogReader, Resume};

struct Wal {
    server: Arc<Server>,
    plugin: Plugin,
    /// See `SlotUse::kept_as`.
    job: Option<u64>,
    /// The latest reader's.
    slot: Mutex<String>,
}

/// The inner error is why it is not read. Must come after the server has taken its part in the link.
pub async fn log(server: &Arc<Server>) -> Result<Result<Arc<dyn ChangeLog>>> {
    let Some(usage) = server.slot_use() else {
        return Ok(Err(server
            .address()
            .refusal("its WAL is read through a temporary slot, which takes --method builtin")));
    };
    match slots::admit_settings(server).await {
        Err(error) if error.kind == ErrorKind::Setup => return Ok(Err(error)),
        admitted => admitted?,
    }
    if usage.kept_as.is_some() {
        slots::admit_keeping(server).await?;
    }
    let plugin = Plugin::choose(server).await?;
    if plugin.is_partial {
        server.decode_only_published();
    }
    Ok(Ok(Arc::new(Wal { server: server.clone(), plugin, job: usage.kept_as, slot: Mutex::default() })))
}

impl Wal {
    /// The position, and the version of the publications then.
    fn place<'a>(&self, bookmark: &'a str) -> Result<(u64, &'a str)> {
        let foreign =
            || ErrorKind::Gap.because(format!("{}: the place kept is not in its WAL", self.server.address().side));
        bookmark.split_once(' ').and_then(|(position, version)| Some((lsn(position)?, version))).ok_or_else(foreign)
    }
}

#[async_trait]
impl ChangeLog for Wal {
    async fn read(&self, from: Option<&Resume>, interests: Interests) -> Result<Box<dyn LogReader>> {
        let from = from.map(|from| self.place(&from.bookmark)).transpose()?;
        // `pgoutput` goes by the publications as they were at each change.
        let is_same = from.is_none_or(|(_, version)| version == self.plugin.version);
        let plugin = if is_same { self.plugin.clone() } else { Plugin::default() };
        let slot = slots::make(&self.server, &plugin, from.map(|(position, _)| position)).await?;
        if let Some(job) = self.job
            && let Err(error) = slots::keep(&self.server, job, &slot.name).await
        {
            tracing::warn!(%error, "no slot is kept from here on");
        }
        lock(&self.slot).clone_from(&slot.name);
        Ok(Box::new(Reader::new(&self.server, plugin, slot, interests).await?))
    }

    fn outlasts(&self) -> Result<()> {
        let why = || self.server.address().refusal("its WAL is not kept between runs without --keep-slot");
        self.job.map(drop).ok_or_else(why)
    }

    async fn release(&self, bookmark: &str, goes_on: bool) -> Result<()> {
        let (Some(job), slot) = (self.job, lock(&self.slot).clone()) else { return Ok(()) };
        match slots::release(&self.server, job, self.place(bookmark)?.0).await? {
            ..2 if goes_on => slots::keep(&self.server, job, &slot).await,
            _ => Ok(()),
        }
    }

    fn lacks_ddl(&self) -> bool {
        true
    }
}

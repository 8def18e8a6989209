//! Answers a request with a record.

use std::sync::Arc;

use proto::{Record, Result};
use reader::Reader;

use crate::clock::SharedClock;

pub struct Agent {
    pub reader: Reader,
    pub clock: Arc<SharedClock>,
}

impl Agent {
    /// Runs a read of the source between two positions of its log. Every read that a verdict rests on goes this way.
    pub async fn record<T>(&self, read: impl Future<Output = Result<T>>) -> Result<Record<T>> {
        let start = self.clock.barrier().await?.map(|point| point.position).unwrap_or_default();
        let value = read.await?;
        Ok(Record { start, point: self.clock.barrier().await?, value })
    }
}

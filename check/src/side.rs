//! Reading one server, a few queries at a time.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use engines::{Database, HashSink, Snapshot};
use proto::{Checksum, ErrorKind, Key, Result, Row, Span, View, lock};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::AbortHandle;

use crate::listing::Listing;

pub struct Side {
    pub database: Arc<dyn Database>,
    turns: Semaphore,
}

/// What has been read of a chunk on one side.
#[derive(Default)]
pub struct Reading {
    pub sum: Checksum,
    /// Of each span that was read, unless its rows were listed.
    pub sums: Vec<Checksum>,
    /// Filled if it is `Some` beforehand.
    pub listing: Option<Listing>,
    pub held: Option<Held>,
    pub took: Duration,
}

impl Side {
    pub fn new(database: &Arc<dyn Database>, threads: usize) -> Self {
        Self { database: database.clone(), turns: Semaphore::new(threads) }
    }

    /// Adds the spans' rows to `reading`. A snapshot is opened only once it is this query's turn.
    pub async fn read(&self, view: &View, spans: &[Span], reading: &mut Reading, hold: bool) -> Result<()> {
        let _turn = self.turns.acquire().await;
        let (since, fold) = (Instant::now(), view.hashing.fold);
        let mut snapshot = self.database.snapshot().await?;
        let opening = since.elapsed();
        match &mut reading.listing {
            Some(listing) => {
                for span in spans {
                    snapshot.hashes(view, span, None, &mut |key, hash| listing.push(key, hash, fold)).await?;
                }
                listing.end_run()?;
                reading.sum = listing.sum;
            }
            None => {
                reading.sums = match snapshot.checksums(view, spans).await {
                    Err(error) if error.kind == ErrorKind::Slow && view.index.is_none() => {
                        snapshot = self.database.snapshot().await?;
                        streamed_sums(&mut *snapshot, view, spans).await?
                    }
                    sums => sums?,
                };
                reading.sums.iter().for_each(|sum| reading.sum.add(*sum, fold));
            }
        }
        // Less the round trips, which opening shows the cost of: no smaller chunk would save them.
        let query = since.elapsed() - opening;
        reading.took += query.saturating_sub(2 * opening).max(query / 4);
        reading.held = hold.then(|| Held::new(snapshot));
        Ok(())
    }

    /// Takes a turn, and a snapshot for it.
    pub async fn snapshot(&self) -> Result<(Option<SemaphorePermit<'_>>, Box<dyn Snapshot>)> {
        Ok((self.turns.acquire().await.ok(), self.database.snapshot().await?))
    }

    pub async fn boundary(&self, view: &View, span: &Span, rows: u64) -> Result<Option<Key>> {
        let _turn = self.turns.acquire().await;
        self.database.boundary(view, span, rows).await
    }

    pub async fn rows(&self, view: &View, keys: &[Key]) -> Result<Vec<Row>> {
        let _turn = self.turns.acquire().await;
        self.database.snapshot().await?.rows(view, keys).await
    }

    pub async fn hashes(&self, view: &View, keys: &[Key]) -> Result<Listing> {
        let _turn = self.turns.acquire().await;
        let (mut snapshot, mut listing) = (self.database.snapshot().await?, Listing::default());
        snapshot
            .hashes(view, &Span::default(), Some(keys), &mut |key, hash| listing.push(key, hash, view.hashing.fold))
            .await?;
        Ok(listing)
    }

    /// Reads on in a held snapshot, and holds it again. False if it has closed.
    pub async fn read_on(
        &self,
        reading: &mut Reading,
        view: &View,
        spans: &[Span],
        keys: Option<&[Key]>,
        sink: HashSink<'_>,
    ) -> Result<bool> {
        // A few rows by their keys do not wait behind whole chunks.
        let _turn = if keys.is_none() { Some(self.turns.acquire().await) } else { None };
        let Some(mut snapshot) = reading.held.take().and_then(Held::take) else { return Ok(false) };
        for span in spans {
            snapshot.hashes(view, span, keys, sink).await?;
        }
        reading.held = Some(Held::new(snapshot));
        Ok(true)
    }
}

/// For a scan that no index can split and that passes `--query-timeout`. Its rows come one by one, so it may go on for
/// as long as they keep coming.
async fn streamed_sums(snapshot: &mut dyn Snapshot, view: &View, spans: &[Span]) -> Result<Vec<Checksum>> {
    let mut sums = vec![Checksum::default(); spans.len()];
    for (span, sum) in spans.iter().zip(&mut sums) {
        let mut add = |_, hash| {
            sum.add_row(hash, view.hashing.fold);
            Ok(())
        };
        snapshot.hashes(view, span, None, &mut add).await?;
    }
    Ok(sums)
}

/// An open snapshot that closes by itself when its patience runs out, whatever its owner is waiting for.
pub struct Held {
    snapshot: Arc<Mutex<Option<Box<dyn Snapshot>>>>,
    timer: AbortHandle,
}

impl Held {
    fn new(snapshot: Box<dyn Snapshot>) -> Self {
        let patience = snapshot.patience();
        let snapshot = Arc::new(Mutex::new(Some(snapshot)));
        let slot = Arc::downgrade(&snapshot);
        let timer = tokio::spawn(async move {
            tokio::time::sleep(patience).await;
            drop(slot.upgrade().and_then(|slot| lock(&slot).take()));
        });
        Self { snapshot, timer: timer.abort_handle() }
    }

    pub fn take(self) -> Option<Box<dyn Snapshot>> {
        lock(&self.snapshot).take()
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.timer.abort();
    }
}

//! What a restarted `watch` goes on from: one row for each job.

use anyhow::Result;
use check::watch::{Checkpoint, Keeper};
use proto::{ErrorKind, Span, lock};
use rusqlite::OptionalExtension;

use super::file::Store;

pub struct Checkpoints {
    pub store: std::sync::Arc<Store>,
    pub job: String,
    pub redact: bool,
}

impl Checkpoints {
    pub fn last(&self) -> Result<Option<Checkpoint>> {
        let sql = "SELECT checkpoint FROM checkpoints WHERE job = ?1";
        let text: Option<String> =
            lock(&self.store.connection).query_row(sql, [&self.job], |row| row.get(0)).optional()?;
        let unreadable =
            |error: &serde_json::Error| tracing::warn!(%error, "the checkpoint cannot be read, so all is swept again");
        Ok(text.and_then(|text| serde_json::from_str(&text).inspect_err(unreadable).ok()))
    }
}

impl Keeper for Checkpoints {
    fn keep(&self, checkpoint: &Checkpoint) -> proto::Result<()> {
        let mut checkpoint = checkpoint.clone();
        // A table that is left out is swept again.
        checkpoint.tables.retain(|table| !self.redact || table.owed.iter().chain(&table.uncut).all(Span::is_numeric));
        let saved = self.store.write(|db| {
            Ok(db.execute(
                "INSERT OR REPLACE INTO checkpoints VALUES (?1, ?2)",
                [&self.job, &serde_json::to_string(&checkpoint)?],
            )?)
        });
        saved.map(drop).map_err(|error| {
            ErrorKind::Storage.because(format!("cannot write to {}: {error}", self.store.dir.display()))
        })
    }
}

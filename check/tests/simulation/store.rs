//! What outlives a restart: one target's run, and its checkpoint.

use std::sync::{Arc, Mutex};

use proto::{ChunkResult, Plan, Result, RowDiff, Span, TableName, Verdict, lock};
use rowproof_check::watch::{Checkpoint, Keeper};
use rowproof_check::{Begun, Host, Journal, Observer, Resumption, Session, Spool, Survey, TableResult};

use crate::server::table_name;

#[derive(Default)]
pub struct Kept {
    source: String,
    bookmark: Option<String>,
    progress: Option<(u64, Vec<Span>)>,
    chunks: Vec<ChunkResult>,
    pub result: Option<TableResult>,
    /// The result is as of the target's own position.
    pub is_behind: bool,
    pub checkpoint: Option<Checkpoint>,
}

#[derive(Clone, Default)]
pub struct Store(pub Arc<Mutex<Kept>>);

impl Store {
    fn resumption(&self) -> Begun {
        let kept = lock(&self.0);
        let from = kept.progress.clone().map(|(fingerprint, uncut)| {
            let (good, bad): (Vec<_>, Vec<_>) =
                kept.chunks.iter().cloned().partition(|chunk| chunk.verdict() == Verdict::Consistent);
            (
                table_name(),
                Resumption { fingerprint, kept: good, again: bad.into_iter().map(|chunk| chunk.span).collect(), uncut },
            )
        });
        Begun { is_whole: from.is_none(), from: from.into_iter().collect() }
    }
}

impl Host for Store {
    fn journal(&self) -> Arc<dyn Journal> {
        Arc::new(self.clone())
    }

    fn bookmark(&self) -> Option<String> {
        lock(&self.0).bookmark.clone()
    }

    fn begin(&self, session: &Arc<Session>, _: &mut Survey, is_void: bool) -> Result<Begun> {
        let (mut kept, source) = (lock(&self.0), session.context.servers[0].instance.clone());
        if is_void || kept.source != source {
            *kept = Kept { source, ..Kept::default() };
        }
        if session.has_gap || kept.bookmark.is_none() {
            kept.bookmark.clone_from(&session.bookmark);
        }
        (kept.result, kept.is_behind) = (None, session.context.is_behind);
        drop(kept);
        Ok(self.resumption())
    }

    fn reopen(&self, _: &Arc<Session>, survey: &mut Survey) -> Begun {
        let mut kept = lock(&self.0);
        kept.is_behind = kept.result.take_if(|result| result.verdict() == Verdict::Undecided).is_some();
        survey.jobs.retain(|_| kept.is_behind);
        drop(kept);
        self.resumption()
    }
}

impl Journal for Store {
    fn chunk(&self, plan: &Plan, chunk: &ChunkResult, uncut: &[Span]) -> Result<()> {
        let mut kept = lock(&self.0);
        kept.chunks.truncate(chunk.number as usize - 1);
        kept.chunks.push(chunk.clone());
        kept.progress = Some((plan.fingerprint(), uncut.to_vec()));
        Ok(())
    }

    fn table(&self, result: TableResult, _: Spool<RowDiff>) -> Result<()> {
        assert!(lock(&self.0).result.replace(result).is_none(), "a table has two results");
        Ok(())
    }

    fn dropped(&self, _: &TableName) -> Result<()> {
        let mut kept = lock(&self.0);
        (kept.result, kept.progress, kept.chunks) = Default::default();
        Ok(())
    }
}

impl Keeper for Store {
    fn keep(&self, checkpoint: &Checkpoint) -> Result<()> {
        lock(&self.0).checkpoint = Some(checkpoint.clone());
        Ok(())
    }
}

impl Observer for Store {}

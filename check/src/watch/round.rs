//! The rounds of one connection to the two servers.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use engines::Resume;
use futures_util::StreamExt;
use jiff::Timestamp;
use proto::{ErrorKind, Position, Result, Span, TableName, Verdict, lock};

use super::watched::Watched;
use super::{Checkpoint, Mark, Phase, Status, Watch};
use crate::retry::is_fatal;
use crate::{Checker, Preflight, Survey, TableResult, facts};

const ROUND: Duration = Duration::from_millis(500);
/// While a gate is waiting.
const HURRIED_ROUND: Duration = Duration::from_millis(50);
const KEEP_EVERY: Duration = Duration::from_secs(2);
const MOST_SWEEPS: usize = 64;
/// A table this small is one chunk, which cannot be paced.
const SMALL_TABLE: u64 = 20_000;

pub struct Watcher {
    pub checker: Arc<Checker>,
    pub tables: BTreeMap<TableName, Watched>,
    pub blind_spots: Vec<TableResult>,
    /// Views and routines that differ: since when, and whether that has outlasted the target's lag.
    pub objects: Vec<(TableResult, Instant, bool)>,
    /// The position that the last survey covers, when it began, and how long it took.
    pub surveyed: (Position, Instant, Duration),
    kept: Instant,
    pruned: Instant,
}

impl Watcher {
    pub async fn open(watch: &Watch) -> Result<Self> {
        let from = watch
            .checkpoint
            .as_ref()
            .map(|saved| Resume { bookmark: saved.bookmark.clone(), gtids: saved.gtids.clone() });
        let preflight = Preflight::connect(&watch.settings, from.as_ref()).await?;
        watch.board.add_link(&preflight.link);
        let mut tables = BTreeMap::new();
        let open_windows = |checker: &Checker, survey: &Survey| {
            tables.extend(survey.jobs.iter().map(|job| (job.name.clone(), Watched::new(checker, job.clone()))));
        };
        let (checker, survey) = Checker::open(preflight, watch.observer.clone(), open_windows).await?;
        checker.announce(tables.keys().cloned().collect()).await?;
        let saved = watch.checkpoint.clone().filter(|saved| checker.reads_log() && can_resume(&checker, saved));
        for saved in saved.into_iter().flat_map(|saved| saved.tables) {
            tables.entry(saved.name.clone()).and_modify(|table| table.restore(saved));
        }
        tracing::info!(
            run = checker.settings.run,
            method = checker.method,
            fence = checker.fence.name(),
            tables = tables.len(),
            "watching"
        );
        let now = Instant::now();
        let objects = survey.objects.into_iter().map(|object| (object, now, false)).collect();
        let surveyed = (Position::default(), now, Duration::ZERO);
        Ok(Self { checker, tables, blind_spots: survey.blind_spots, objects, surveyed, kept: now, pruned: now })
    }

    pub async fn watch(mut self, watch: &mut Watch) -> Result<Infallible> {
        let mut gates = watch.board.gates.subscribe();
        watch.board.publish(self.status(None));
        loop {
            // In this order, a round knows of every gate that it is late enough to answer.
            let start = (Instant::now(), Timestamp::now());
            let waiting = *gates.borrow_and_update();
            let asked = waiting.asked.filter(|_| waiting.waiting > 0);
            let trouble = match self.round(watch, start, asked).await {
                Err(error) if is_fatal(&error) => return Err(error),
                Err(error) => {
                    watch.observer.error(&error);
                    Some(error.message)
                }
                Ok(()) => None,
            };
            let (before, status) = (watch.board.status(), self.status(trouble));
            if (before.verdict(), &before.trouble) != (status.verdict(), &status.trouble) {
                let verdict =
                    if status.verdict() == Verdict::Undecided { "incomplete" } else { status.verdict().name() };
                tracing::info!(verdict, trouble = status.trouble, "the verdict has changed");
            }
            watch.board.publish(status);
            drop(tokio::time::timeout(if asked.is_some() { HURRIED_ROUND } else { ROUND }, gates.changed()).await);
        }
    }

    /// `asked` is when a gate that is still waiting asked.
    async fn round(
        &mut self,
        watch: &mut Watch,
        (began, time): (Instant, Timestamp),
        asked: Option<Instant>,
    ) -> Result<()> {
        let checker = self.checker.clone();
        let ticket = checker.fence.ticket().await?;
        checker.fence.pass(&ticket).await?;
        let mark = Mark { began, time, point: ticket.point.clone() };
        if let Some(follower) = &checker.follower {
            // To the end, as the transactions that the mark names may run ahead of its position.
            follower.reach(checker.fence.end().await?).await?;
        }
        checker.guard.roles(&checker.link).await?;
        let bookmark = checker.follower.as_ref().and_then(|follower| follower.bookmark());
        self.tables.values_mut().try_for_each(|table| table.collect(checker.settings.rows_kept()))?;
        if self.needs_survey(watch.resweep, asked) {
            self.resurvey(checker.slack(&ticket)).await?;
        }
        if self.pruned.elapsed() > watch.resweep / 2 {
            // Each resweep adds rows to the checksum tables.
            checker.announce(self.tables.keys().cloned().collect()).await?;
            self.pruned = Instant::now();
        }
        let slack = if ticket.is_blind() { checker.slack(&ticket) } else { Duration::ZERO };
        self.tables.values_mut().for_each(|table| table.take_changes(slack));
        self.start_tasks(&mark, watch.resweep, asked);
        self.verify_keys().await?;
        for table in self.tables.values_mut() {
            let is_idle = table.task.is_none() && table.owed.is_empty() && table.keys.is_empty();
            // A flaw may have been mended since it was read, and a gate must not fail on that.
            let is_current = asked.is_none() || table.flawed.is_empty();
            if table.covered.is_some() && is_idle && is_current && table.is_intact(&checker) {
                table.verified = Some(mark.clone());
            }
        }
        if let Some(bookmark) = bookmark {
            self.keep(watch, bookmark, mark.point.map(|point| point.gtids).unwrap_or_default());
        }
        Ok(())
    }

    fn start_tasks(&mut self, mark: &Mark, resweep: Duration, asked: Option<Instant>) {
        let checker = &self.checker;
        let mut room = MOST_SWEEPS.saturating_sub(self.tables.values().filter(|table| table.task.is_some()).count());
        for table in self.tables.values_mut().filter(|table| table.task.is_none() && table.is_intact(checker)) {
            if room > 0 && (table.covered.is_none() || table.has_ranges()) {
                table.start_work(checker, mark, asked);
                room -= usize::from(table.task.is_some());
            }
        }
        // A table is due halfway through the period, and all tables together get less than the other half.
        let rows = |table: &Watched| {
            table.covered.iter().flat_map(|covered| &covered.chunks).map(|chunk| chunk.source_rows).sum::<u64>()
        };
        let pace = resweep.mul_f64(0.4 / self.tables.values().map(rows).sum::<u64>().max(1) as f64);
        let age = |table: &Watched| mark.time.duration_since(table.read_at).unsigned_abs();
        let resweeps = || self.tables.values().filter_map(|table| table.resweep.as_ref());
        // One fewer than may be cut at once, so that an owed range never waits behind resweeps.
        let (mut room, mut is_pacing) =
            (checker.settings.threads.saturating_sub(resweeps().count()), resweeps().any(|task| task.is_paced));
        let is_due = |table: &&mut Watched| {
            table.resweep.is_none() && table.covered.is_some() && table.plan().is_some() && age(table) >= resweep / 2
        };
        let mut due: Vec<&mut Watched> = self.tables.values_mut().filter(is_due).collect();
        due.sort_by_key(|table| table.read_at);
        for table in due {
            let is_paced = rows(table) > SMALL_TABLE && age(table) < resweep;
            if room > 0 && !(is_paced && is_pacing) {
                table.start_resweep(checker, mark, if is_paced { pace } else { Duration::ZERO });
                (room, is_pacing) = (room - 1, is_pacing || is_paced);
            }
        }
    }

    /// Judges the changed rows, and the open ones again. Keys whose batch fails stay owed.
    async fn verify_keys(&mut self) -> Result<()> {
        let checker = self.checker.clone();
        let mut changed = Vec::new();
        for table in self.tables.values_mut() {
            let Some(plan) = checker.plan(&table.job.name).filter(|_| !table.keys.is_empty() || !table.open.is_empty())
            else {
                continue;
            };
            let mut keys = std::mem::take(&mut table.keys);
            keys.extend(table.open.keys().cloned());
            changed.push((plan, keys));
        }
        let mut verified = checker.verify(changed);
        let mut failure = None;
        while let Some((name, keys, rulings)) = verified.next().await {
            let Some(table) = self.tables.get_mut(&name) else { continue };
            if rulings.is_err() {
                table.fall_short();
            }
            match rulings {
                Ok(rulings) => {
                    rulings.into_iter().for_each(|(key, ruling)| table.note(key, ruling, checker.settings.rows_kept()))
                }
                Err(error) if is_fatal(&error) => return Err(error),
                Err(error) if error.kind == ErrorKind::Lag => {
                    table.keys.extend(keys);
                    failure = Some(error);
                }
                // Reading the whole table either works, or gives the reason.
                Err(_) => table.owe(Span::default()),
            }
        }
        failure.map_or(Ok(()), Err)
    }

    fn keep(&mut self, watch: &mut Watch, bookmark: String, gtids: String) {
        if self.kept.elapsed() < KEEP_EVERY {
            return;
        }
        let tables = self.tables.values().filter_map(|table| table.saved(&self.checker)).collect();
        let link = &self.checker.link;
        let servers = [&link.source, &link.target].map(|server| server.identity().instance.clone());
        let log_state = link.roles[0].log_state.clone();
        let checkpoint = watch.checkpoint.insert(Checkpoint { bookmark, gtids, servers, log_state, tables });
        if let Err(error) = watch.keeper.keep(checkpoint) {
            watch.observer.error(&error);
            tracing::warn!(%error, "a restart would have to go back further");
        }
        self.kept = Instant::now();
    }

    fn status(&self, trouble: Option<String>) -> Status {
        let unconfirmed = |(object, _, confirmed): &(TableResult, Instant, bool)| match *confirmed
            || object.structure.iter().all(|diff| diff.waived)
        {
            true => object.clone(),
            false => TableResult {
                undecided: Some("its definition differs, and DDL may be on its way".into()),
                ..TableResult::of(&object.name, &object.target_name)
            },
        };
        let results = self.tables.values().map(|table| table.result(&self.checker));
        let marks: Option<Vec<&Mark>> = self.tables.values().map(|table| table.verified.as_ref()).collect();
        let (mut read, mut all) = (0.0, 0.0);
        for table in self.tables.values() {
            let size = table.plan().map_or(0, |plan| plan.source.table.estimated_rows).max(1) as f64;
            let so_far =
                lock(&table.swept).iter().flat_map(|swept| &swept.1).map(|chunk| chunk.source_rows).sum::<u64>() as f64;
            (read, all) = (read + if table.covered.is_some() { size } else { so_far.min(0.99 * size) }, all + size);
        }
        let mut context = self.checker.context();
        if self.checker.reads_log() {
            context.assumes.extend(facts::assumptions_of_watch(&self.checker.link));
        }
        Status {
            phase: Phase::Watching,
            context: Some(context),
            trouble,
            tables: results
                .chain(self.blind_spots.iter().cloned())
                .chain(self.objects.iter().map(unconfirmed))
                .collect(),
            verified: marks.and_then(|marks| marks.into_iter().min_by_key(|mark| mark.began).cloned()),
            progress: read / f64::max(all, 1.0),
            lags: self.checker.lags(),
        }
    }
}

/// Whether these are the servers that were read, and the source's log has had all its writes since.
fn can_resume(Checker { link, .. }: &Checker, saved: &Checkpoint) -> bool {
    let mut servers = [&link.source, &link.target].into_iter().zip(&saved.servers);
    servers.all(|(server, stored)| server.identity().answers_to(stored)) && saved.log_state == link.roles[0].log_state
}

//! `check --since`: what is owed a verdict now is what an earlier run left open, and what either log names since.
//! Whatever the logs cannot vouch for is read in full.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use engines::Resume;
use proto::{ErrorKind, Event, Key, Plan, Result, TableName, lock};
use reader::Spool;

use super::anchor::{Anchor, Baseline, Known};
use super::walk::{Side, Walk};
use crate::journal::Resumption;
use crate::session::Session;
use crate::survey::Survey;

/// Of the keys in memory, over all tables. Past it, they go to temporary files.
const KEY_BYTES: usize = 64 << 20;
/// A row costs about this many times as much by key as in a scan.
const COST_BY_KEY: u64 = 10;
/// A table is never read in full for fewer changed keys than this.
const FEW_KEYS: u64 = 100_000;

#[derive(Default)]
pub struct Narrowed {
    pub from: HashMap<TableName, Resumption>,
    /// Which tables are read in full, and why.
    pub notes: Vec<String>,
    /// From where the source's log, and the target's, have been read.
    pub bookmarks: Option<[String; 2]>,
}

/// One table's.
#[derive(Default)]
struct Owed {
    keys: BTreeSet<Key>,
    spilled: Spool<Key>,
    /// Why it is read in full.
    whole: Option<String>,
}

/// For the survey's tables that `is_open`.
pub async fn narrow(
    session: &Session,
    survey: &Survey,
    baseline: &Baseline,
    is_open: impl Fn(&TableName) -> bool,
) -> Result<Narrowed> {
    let in_full = |why: &str| {
        let note = format!("every row is read, and not only what changed since run {}: {why}", baseline.run);
        Ok(Narrowed { notes: vec![note], ..Narrowed::default() })
    };
    let bookmarks = match baseline.anchor.lead_to(&Anchor::of(session, survey)) {
        Ok(bookmarks) => bookmarks,
        Err(why) => return in_full(&why),
    };
    let (mut plans, mut known, mut whole) = (Vec::new(), Vec::new(), BTreeMap::<String, Vec<String>>::new());
    for plan in survey.jobs.iter().filter(|job| is_open(&job.name)).filter_map(|job| job.plan.as_ref().ok()) {
        match known_of(baseline, plan) {
            Ok(table) => (plans.push(plan.clone()), known.push(table)).0,
            Err(why) => whole.entry(why.into()).or_default().push(plan.name().to_string()),
        }
    }
    tracing::info!(target = session.settings.target_name, since = baseline.run, "reading both logs");
    let owed = match changes(session, &plans, bookmarks).await {
        Err(error) if matches!(error.kind, ErrorKind::Transient | ErrorKind::Moved) => return Err(error),
        Err(error) => return in_full(&error.message),
        Ok(owed) => owed,
    };
    let mut from = HashMap::new();
    for ((plan, known), mut owed) in plans.iter().zip(known).zip(owed) {
        owed.keys.extend(known.keys.iter().cloned());
        owed.spill(plan)?;
        let Owed { spilled, whole: why, .. } = owed;
        let (again, keys, read_at) = (known.spans.clone(), Arc::new(spilled), Some(known.read_at));
        let rest = Resumption { fingerprint: plan.fingerprint(), again, keys, read_at, ..Resumption::default() };
        match why.or_else(|| (!rest.serves(plan)).then(|| "that run's differences are not all listed".into())) {
            Some(why) => whole.entry(why).or_default().push(plan.name().to_string()),
            None => drop(from.insert(plan.name().clone(), rest)),
        }
    }
    let note = |(why, tables): (String, Vec<String>)| match tables.split_at(tables.len().min(5)) {
        (first, []) => format!("{}: read in full, as {why}", first.join(", ")),
        (first, rest) => format!("{} and {} more: read in full, as {why}", first.join(", "), rest.len()),
    };
    Ok(Narrowed { from, notes: whole.into_iter().map(note).collect(), bookmarks: Some(bookmarks.clone()) })
}

fn known_of<'a>(baseline: &'a Baseline, plan: &Plan) -> Result<&'a Known, &'static str> {
    match baseline.tables.get(plan.name()) {
        None => Err("the earlier run has no whole verdict on it"),
        Some(_) if !baseline.anchor.plans.contains(&plan.meaning()) => {
            Err("it was made anew, or its structure or what is selected of it has changed")
        }
        Some(_) if plan.source.table.unlogged || plan.target.table.unlogged => Err("a log leaves it out"),
        Some(known) if plan.keyless() && !(known.keys.is_empty() && known.spans.is_empty()) => {
            Err("it has no key, and differed")
        }
        Some(known) => Ok(known),
    }
}

/// For each of `plans`.
async fn changes(session: &Session, plans: &[Arc<Plan>], bookmarks: &[String; 2]) -> Result<Vec<Owed>> {
    let state = Mutex::new((plans.iter().map(|_| Owed::default()).collect::<Vec<_>>(), 0));
    let walk = async |side: Side, bookmark: &String| {
        let take = |at: usize, event: &Event, _: Option<&_>| {
            let (owed, weight) = &mut *lock(&state);
            *weight += owed[at].add(&plans[at], side, event);
            if *weight > KEY_BYTES {
                *weight = 0;
                owed.iter_mut().zip(plans).try_for_each(|(owed, plan)| owed.spill(plan))?;
            }
            Ok(())
        };
        Walk { session, side, plans, is_detailed: false }.run(Resume::at(bookmark), take).await
    };
    tokio::try_join!(walk(Side::Source, &bookmarks[0]), walk(Side::Target, &bookmarks[1]))?;
    // Its settings may have changed while it was read.
    session.guard.roles(&session.link).await?;
    Ok(std::mem::take(&mut lock(&state).0))
}

impl Owed {
    /// Returns the memory that it takes.
    fn add(&mut self, plan: &Plan, side: Side, event: &Event) -> usize {
        let why = match event {
            _ if self.whole.is_some() => return 0,
            Event::Rows(..) if plan.keyless() => "it has no key, and has been written to".into(),
            Event::Rows(_, changes) => {
                let keys = changes.iter().flat_map(|change| change.keys());
                let new = keys.filter(|key| !self.keys.contains(key) && self.keys.insert((*key).clone()));
                return new.map(|key| key.weight() + size_of::<Key>()).sum();
            }
            Event::Opaque(_, why) => format!("on the {}, {why}", side.name()),
            Event::Schema(_) => format!("the {}'s log has DDL that may touch it", side.name()),
        };
        *self = Self { whole: Some(why), ..Self::default() };
        0
    }

    /// In order, so that neighbours share the server's pages.
    fn spill(&mut self, plan: &Plan) -> Result<()> {
        let keys = std::mem::take(&mut self.keys);
        if self.spilled.len() + keys.len() as u64 > FEW_KEYS.max(plan.source.table.estimated_rows / COST_BY_KEY) {
            *self = Self { whole: Some("so much of it has changed that a scan is faster".into()), ..Self::default() };
            return Ok(());
        }
        keys.iter().try_for_each(|key| self.spilled.push(key))
    }
}

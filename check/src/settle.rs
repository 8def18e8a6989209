//! The verdict on single rows. Each look reads them afresh on both sides, under a window of their own.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use comparator::{Finding, Reading};
use proto::{Checksum, DiffKind, Key, Plan, Result, Row, RowDiff, lock};
use replayer::{Changes, Ticket, Window};

use crate::Checker;
use crate::listing::{Groups, Listing};
use crate::proof::{INCOMPLETE, NO_FENCE, NO_LOG, grown};

#[derive(Clone, Debug, PartialEq)]
pub enum Ruling {
    Right,
    Wrong(Vec<RowDiff>),
    Undecided(String),
}

/// A row that has no ruling yet.
pub struct Case {
    key: Key,
    /// Its hash on the source when it was first suspected, and when that was.
    first_seen: Option<(Checksum, Instant)>,
    /// Without a window to trust: how it has differed, since when, and in how many looks.
    steady: Option<(Vec<RowDiff>, Instant, u32)>,
    /// The version of the target's row in the last of those looks.
    held: Option<u64>,
    /// When it was first found missing from a table whose rows expire.
    missed: Option<Instant>,
    /// Looks that could not tell, as the row was changing.
    strikes: u32,
}

impl Case {
    pub fn new(key: Key, first_seen: Option<(Checksum, Instant)>) -> Self {
        Self { key, first_seen, steady: None, held: None, missed: None, strikes: 0 }
    }
}

enum Next {
    Rule(Ruling),
    /// Wrong, but the target may still be on its way, for this much longer.
    Wait(Duration),
    Strike(String),
}

/// One look at the rows.
struct Hearing {
    findings: Vec<Finding>,
    ticket: Ticket,
    target_read: Instant,
    hot: HashSet<Key>,
    /// The versions of the target's rows.
    held: HashMap<Key, u64>,
    /// Why the window cannot be trusted, and then the keys whose source rows changed while the target was read.
    doubt: Option<(&'static str, HashSet<Key>)>,
}

impl Checker {
    /// Rules on each case, and on each key that its row has taken since `earlier` opened. With `hasty`, the table
    /// is known to differ, and the source's row being the same before and after is proof enough.
    pub(crate) async fn settle(
        &self,
        plan: &Plan,
        mut cases: Vec<Case>,
        earlier: Option<&Window>,
        hasty: bool,
    ) -> Result<Vec<(Key, Ruling)>> {
        let (mut rulings, mut window, mut patience) = (Vec::new(), None, Duration::ZERO);
        let mut thorough = !self.guard.needs_thoroughness(&self.link);
        while !cases.is_empty() {
            window = self.next_window(plan, &mut cases, window.as_ref().or(earlier))?;
            let hearing = self.hear(plan, &mut cases, window.as_ref(), (patience, thorough)).await?;
            let mut nexts: Vec<Next> = Vec::new();
            for (case, finding) in cases.iter_mut().zip(&hearing.findings) {
                nexts.push(self.weigh(plan, case, finding, &hearing, hasty));
            }
            let is_conviction = |next: &Next| matches!(next, Next::Rule(Ruling::Wrong(_)));
            let wait = match nexts.iter().any(is_conviction) {
                true if !std::mem::replace(&mut thorough, true) => Some(Duration::ZERO),
                true if !self.may_report(&hearing.ticket, hasty).await? => Some(Duration::from_secs(1)),
                _ => None,
            };
            if let Some(wait) = wait {
                nexts.iter_mut().filter(|next| is_conviction(next)).for_each(|next| *next = Next::Wait(wait));
            }
            let (mut longest_wait, mut struck) = (Duration::ZERO, false);
            for (mut case, next) in std::mem::take(&mut cases).into_iter().zip(nexts) {
                match next {
                    Next::Rule(ruling) => rulings.push((case.key, ruling)),
                    Next::Strike(why) if case.strikes >= self.settings.rechecks => {
                        rulings.push((case.key, Ruling::Undecided(why)))
                    }
                    Next::Strike(_) => {
                        (case.strikes, struck) = (case.strikes + 1, true);
                        longest_wait = longest_wait.max(hearing.ticket.slack);
                        cases.push(case);
                    }
                    Next::Wait(rest) => {
                        longest_wait = longest_wait.max(rest);
                        cases.push(case);
                    }
                }
            }
            // Past an exact fence, waiting would only give the rows more time to change.
            patience = if struck && longest_wait.is_zero() { Duration::ZERO } else { grown(patience, longest_wait) };
            // Looks in the same instant would show nothing of whether a row holds still.
            if struck || (hearing.doubt.is_some() && !cases.is_empty() && longest_wait.is_zero()) {
                tokio::time::sleep(self.settings.recheck_interval).await;
            }
        }
        Ok(rulings)
    }

    fn next_window(&self, plan: &Plan, cases: &mut Vec<Case>, last: Option<&Window>) -> Result<Option<Window>> {
        let keys = keys(cases);
        let Some(last) = last else {
            return Ok(self.follower.as_ref().map(|follower| follower.changes_to(plan.name(), &keys)));
        };
        let (window, taken) = last.hand_over(&keys)?;
        // A row keeps its strikes under a new key, or one that never stops moving would be followed for ever.
        let strikes = cases.iter().map(|case| case.strikes).max().unwrap_or(0);
        cases.extend(taken.into_iter().map(|key| Case { strikes, ..Case::new(key, None) }));
        Ok(Some(window))
    }

    /// L, the source, P and the fence, the target, H, and the comparator's findings.
    async fn hear(
        &self,
        plan: &Plan,
        cases: &mut [Case],
        window: Option<&Window>,
        (patience, thorough): (Duration, bool),
    ) -> Result<Hearing> {
        let keys = keys(cases);
        let start = self.fence.barrier().await?.map(|point| point.position).unwrap_or_default();
        let source = self.source.rows(&plan.source, &keys).await?;
        let ticket = self.fence.ticket().await?;
        self.fence.pass(&ticket).await?;
        tokio::time::sleep(patience).await;
        let changes = async || match window {
            Some(window) if !plan.source.table.unlogged => window.changes(start, self.fence.end().await?).await,
            _ => Ok(Changes { list: Vec::new(), doubt: Some(NO_LOG) }),
        };
        // The target is also read under the keys that the rows have taken so far.
        let mut wanted: HashSet<Key> = keys.iter().cloned().collect();
        wanted.extend(changes().await?.list.iter().filter_map(|(_, change)| Some(change.moved()?.1.clone())));
        let target_read = Instant::now();
        let target = self.target.rows(&plan.target, &wanted.into_iter().collect::<Vec<_>>()).await?;
        let (view, fence) = (&plan.source, ticket.position());
        let unchanged = Reading { view, keys: &keys, source: &source, target: &target, changes: &[], fence };
        let mut logged = changes().await?;
        // A target that is ahead holds versions which the source is yet to log, so H must come after those.
        let is_right = |finding: &Finding| *finding == Finding::Right;
        if !self.link.leads.is_empty()
            && !comparator::judge(&Reading { changes: &logged.list, ..unchanged }).iter().all(is_right)
        {
            self.guard.await_source(&self.link, thorough).await?;
            logged = changes().await?;
        }
        let Changes { list, doubt } = logged;
        let reading = Reading { changes: &list, ..unchanged };
        let mut findings = comparator::judge(&reading);
        let hot: HashSet<Key> = list.iter().flat_map(|(_, change)| change.keys()).cloned().collect();
        // A hot row that has turned right, and is there, shows that the target has applied a write of just now.
        let is_held = |key: &Key| target.iter().any(|row| row.values.starts_with(&key.0));
        let shows_life =
            |(key, finding): (&Key, &Finding)| *finding == Finding::Right && hot.contains(key) && is_held(key);
        if ticket.is_blind() && !patience.is_zero() && keys.iter().zip(&findings).any(shows_life) {
            *lock(&self.sign_of_life) = Some(ticket.issued);
        }
        let doubt = match doubt.filter(|_| findings.iter().any(|finding| matches!(finding, Finding::Wrong(_)))) {
            Some(why) => {
                let (after, changed) = self.changed_on_source(plan, cases, &source, &ticket).await?;
                // A target that has the version which the source has by now is right too.
                let later = comparator::judge(&Reading { source: &after, changes: &[], ..reading });
                findings
                    .iter_mut()
                    .zip(later)
                    .filter(|(finding, later)| matches!((&**finding, later), (Finding::Wrong(_), Finding::Right)))
                    .for_each(|(finding, later)| *finding = later);
                Some((why, changed))
            }
            None => None,
        };
        let held = target.iter().filter_map(|row| Some((row.key(plan.target.key_len), row.version?))).collect();
        Ok(Hearing { findings, ticket, target_read, hot, held, doubt })
    }

    /// The source's rows again, and the keys whose rows have changed. It also forgets each first sighting that the
    /// row has changed since.
    async fn changed_on_source(
        &self,
        plan: &Plan,
        cases: &mut [Case],
        before: &[Row],
        ticket: &Ticket,
    ) -> Result<(Vec<Row>, HashSet<Key>)> {
        let keys = keys(cases);
        let by_key = |rows: &[Row]| -> HashMap<Key, Row> {
            rows.iter().map(|row| (row.key(plan.source.key_len), row.clone())).collect()
        };
        let rows = self.source.rows(&plan.source, &keys).await?;
        let (before, after) = (by_key(before), by_key(&rows));
        if !self.slack(ticket).is_zero() && cases.iter().any(|case| case.first_seen.is_some() && case.steady.is_none())
        {
            let listing = self.source.hashes(&plan.source, &keys).await?;
            let mut groups = Groups::new([listing, Listing::default()], plan.source.hashing.fold)?;
            let mut hashes = HashMap::new();
            while let Some(group) = groups.next()? {
                hashes.insert(group.key, group.source);
            }
            for case in cases {
                case.first_seen.take_if(|(hash, _)| *hash != hashes.get(&case.key).copied().unwrap_or_default());
            }
        }
        Ok((rows, keys.into_iter().filter(|key| before.get(key) != after.get(key)).collect()))
    }

    fn weigh(&self, plan: &Plan, case: &mut Case, finding: &Finding, hearing: &Hearing, hasty: bool) -> Next {
        let counts = |diff: &&RowDiff| !self.settings.ignore_extra || diff.kind() != DiffKind::Extra;
        let diffs: Vec<RowDiff> = match finding {
            Finding::Wrong(diffs) if diffs.iter().any(|diff| counts(&diff)) => {
                diffs.iter().filter(counts).cloned().collect()
            }
            Finding::Right | Finding::Wrong(_) => return Next::Rule(Ruling::Right),
            Finding::Unsure | Finding::Follow(_) => return Next::Strike(INCOMPLETE.into()),
            Finding::NoKey => {
                return Next::Rule(Ruling::Undecided("the columns of --key are not unique on the source".into()));
            }
        };
        let expiry = Duration::from_secs(plan.target.table.expiry_seconds);
        let may_have_expired =
            !hasty && self.settings.rechecks > 0 && diffs.iter().all(|diff| diff.kind() == DiffKind::Missing);
        if may_have_expired && case.missed.get_or_insert(hearing.ticket.issued).elapsed() < expiry {
            return Next::Wait(Duration::from_secs(2));
        }
        let (ticket, is_hot) = (&hearing.ticket, hearing.hot.contains(&case.key));
        let (written, has_enough_looks) = match (&hearing.doubt, &self.follower) {
            (None, _) if is_hot && !ticket.slack.is_zero() && self.settings.rechecks == 0 => {
                return Next::Strike(NO_FENCE.into());
            }
            (None, Some(follower)) if !is_hot => {
                (follower.quiet_since(plan.name(), &case.key).min(ticket.issued), true)
            }
            (None, _) => (ticket.issued, true),
            (Some((why, changed)), _) => {
                let (last, held) =
                    (case.steady.take(), std::mem::replace(&mut case.held, hearing.held.get(&case.key).copied()));
                // A row that keeps coming and going has no version on the source, but a new one each time on the target.
                let is_back = held != case.held && diffs.iter().any(|diff| diff.kind() == DiffKind::Extra);
                if is_hot || changed.contains(&case.key) || last.as_ref().is_some_and(|last| last.0 != diffs || is_back)
                {
                    case.first_seen = None;
                    return Next::Strike(format!("rows did not hold still, and {why}"));
                }
                // A value can change and change back between two reads, so one look is not enough.
                let first = case.first_seen.map_or(ticket.issued, |(_, time)| time);
                let (since, looks) = last.map_or((first, 1), |(_, since, looks)| (since, looks + 1));
                case.steady = Some((diffs.clone(), since, looks));
                if hasty && !self.settings.all_rows {
                    return Next::Rule(Ruling::Wrong(diffs));
                }
                (since, hasty || looks > self.settings.rechecks.min(2))
            }
        };
        match self.slack(ticket).saturating_sub(hearing.target_read.saturating_duration_since(written)) {
            rest if rest.is_zero() && has_enough_looks => Next::Rule(Ruling::Wrong(diffs)),
            // A hot row starts afresh in each look, so it needs the whole slack in one.
            _ if is_hot => Next::Wait(ticket.slack),
            rest => Next::Wait(rest),
        }
    }
}

fn keys(cases: &[Case]) -> Vec<Key> {
    cases.iter().map(|case| case.key.clone()).collect()
}

//! The verdict in a table with no key, where a row cannot be read by itself: each look lists them all.
//!
//! A value that is equal in any look is settled. The exception is a missing value that then leaves the source:
//! it may be a lost row that was updated, so all that differs in that look is suspected afresh.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use comparator::{Copies, Tallies};
use proto::{DiffKind, Key, Result, Row, RowDiff, Span};
use replayer::Changes;
use serde::{Deserialize, Serialize};

use crate::Spool;
use crate::chunk::Checked;
use crate::listing::{Group, Groups};
use crate::look::{Depth, Look};
use crate::pipeline::TableCheck;
use crate::proof::{NO_FENCE, NO_LOG, TWINS, grown};

const MOST_LOOKS: u32 = 16;
/// Each costs a comparison for every row of the table. More than these do not differ alike, look after look, by chance.
const MOST_RESTLESS: usize = 20;

#[derive(Serialize, Deserialize)]
struct Suspect {
    group: Group,
    /// It differed in the look before, too.
    is_old: bool,
    /// For how many looks it has had these counts, and since how long after the first look.
    looks: u32,
    since: Duration,
}

/// What one look made of the suspects.
#[derive(Default)]
struct Round {
    checked: Checked,
    suspects: Spool<Suspect>,
    /// Suspects that were there before and only need more time, and the longest that one needs.
    waiting: u64,
    wait: Duration,
    is_unsure: bool,
}

impl TableCheck {
    pub async fn settle_copies(&self, number: u64, span: &Span, mut look: Look, mut groups: Groups) -> Result<Checked> {
        let (checker, first) = (&self.checker, look.source_read);
        let (mut earlier, mut patience, mut strikes) = (None, Duration::ZERO, 0);
        for looks in 1.. {
            let mut round = self.round(span, &look, groups, earlier.as_ref(), first).await?;
            let counts = round.checked.result.counts;
            if counts.differing() > 0 && !checker.may_report(&look.ticket, false).await? {
                (round.waiting, round.wait) = (1, Duration::from_secs(1));
            }
            strikes += u32::from(round.is_unsure);
            let is_done = counts.undecided == 0 || strikes > checker.settings.rechecks;
            if (is_done && round.waiting == 0) || looks >= MOST_LOOKS {
                return Ok(round.checked);
            }
            if round.is_unsure {
                tokio::time::sleep(checker.settings.recheck_interval).await;
            }
            (earlier, patience) = (Some(round.suspects), grown(patience, round.wait));
            self.admit(look.source.count).await?;
            look = self.look(number, span, Depth::Rows, patience).await?;
            let Some(next) = look.groups.take() else { break };
            groups = next;
        }
        Err(proto::ErrorKind::Query.because("the chunk's rows could not be listed"))
    }

    /// Nothing changed and the fence is exact, so whatever differs is wrong, and need not be kept for another look.
    fn at_rest(&self, look: &Look, mut groups: Groups) -> Result<Checked> {
        let mut checked = Checked::of(look);
        while let Some(group) = groups.next_differing()? {
            let (source, target) = (group.source.count, group.target.count);
            if self.checker.settings.ignore_extra && target > source {
                checked.ignore(&group, self);
            } else if self.has_enough_rows() {
                checked
                    .result
                    .counts
                    .count(if source > target { DiffKind::Missing } else { DiffKind::Extra }, source.abs_diff(target));
            } else {
                checked.convict(&RowDiff::of_copies(group.key, source, target), self)?;
            }
        }
        Ok(checked)
    }

    async fn round(
        &self,
        span: &Span,
        look: &Look,
        mut groups: Groups,
        earlier: Option<&Spool<Suspect>>,
        first: Instant,
    ) -> Result<Round> {
        let (checker, plan) = (&self.checker, &self.plan);
        let changes = match look.window.as_ref().filter(|_| !plan.source.table.unlogged) {
            Some(window) => window.changes(look.start, look.end).await?,
            None => Changes { list: Vec::new(), doubt: Some(NO_LOG) },
        };
        let slack = checker.slack(&look.ticket);
        if earlier.is_none() && changes.list.is_empty() && changes.doubt.is_none() && slack.is_zero() {
            return Ok(Round { checked: self.at_rest(look, groups)?, ..Round::default() });
        }
        let partial = plan.source.filter.is_some() || span.partition.is_some();
        let mut tallies = Tallies::new(&changes.list, look.ticket.position(), partial);
        let (differing, vanished) = join(&mut groups, earlier, &mut tallies, look.source_read - first)?;

        let enough_looks = 2 + checker.settings.rechecks.min(1);
        let restless = self.restless(&differing, enough_looks).await?;
        let mut round = Round { checked: Checked::of(look), is_unsure: vanished, ..Round::default() };
        for suspect in differing.iter() {
            let suspect = suspect?;
            let Group { key, source, target } = &suspect.group;
            let verdict = tallies.verdict(key, source.count, target.count);
            if checker.settings.ignore_extra && target.count > source.count {
                round.checked.ignore(&suspect.group, self);
                continue;
            }
            if verdict == Copies::Right || (earlier.is_some() && !suspect.is_old && !vanished) {
                round.checked.set_aside(&suspect.group, self);
                continue;
            }
            let is_hot = tallies.is_hot(key) || restless.contains(key);
            let (written, why) = match (changes.doubt, &checker.follower) {
                _ if verdict == Copies::Unsure => (None, TWINS),
                (Some(why), _) => ((!is_hot).then_some(first + suspect.since), why),
                (None, _) if is_hot => ((slack == look.ticket.slack).then_some(look.ticket.issued), NO_FENCE),
                (None, follower) => {
                    (follower.as_ref().map(|log| log.quiet_since(plan.name(), key).min(look.ticket.issued)), NO_FENCE)
                }
            };
            let rest = written.map(|written| slack.saturating_sub(look.target_read.saturating_duration_since(written)));
            let has_enough_looks = changes.doubt.is_none() || suspect.looks >= enough_looks;
            if rest == Some(Duration::ZERO) && has_enough_looks {
                round.checked.convict(&RowDiff::of_copies(key.clone(), source.count, target.count), self)?;
            } else {
                round.checked.leave_open(source.count.abs_diff(target.count), why.to_owned());
                round.is_unsure |= rest.is_none() || (suspect.is_old && suspect.looks == 1 && changes.doubt.is_some());
                round.waiting += u64::from(rest.is_some() && (earlier.is_none() || suspect.looks > 1));
                round.wait = round.wait.max(rest.filter(|_| !is_hot).unwrap_or(slack));
            }
            round.suspects.push(&suspect)?;
        }
        Ok(round)
    }

    /// With no log, a value that comes and goes can differ alike in every look. Of the suspects that have had enough
    /// looks, finds those whose rows are not the very same ones, in unequal numbers, before and after a fence.
    async fn restless(&self, suspects: &Spool<Suspect>, enough_looks: u32) -> Result<HashSet<Key>> {
        let (checker, plan) = (&self.checker, &self.plan);
        let ripe =
            suspects.iter().filter(|suspect| suspect.as_ref().map_or(true, |suspect| suspect.looks >= enough_looks));
        let keys: Vec<Key> =
            ripe.take(MOST_RESTLESS + 1).map(|suspect| Ok(suspect?.group.key)).collect::<Result<_>>()?;
        if keys.is_empty() || keys.len() > MOST_RESTLESS || checker.follower.is_some() || checker.settings.rechecks == 0
        {
            return Ok(HashSet::new());
        }
        let read = async || {
            Result::<_>::Ok([
                checker.target.rows(&plan.target, &keys).await?,
                checker.source.rows(&plan.source, &keys).await?,
            ])
        };
        let before = read().await?;
        checker.pass_fence().await?;
        let after = read().await?;
        let is_restless = |key: &&Key| {
            let [before, after] = [&before, &after].map(|sides| sides.each_ref().map(|rows| versions(rows, key)));
            before != after || after[0].len() == after[1].len()
        };
        Ok(keys.iter().filter(is_restless).cloned().collect())
    }
}

fn versions(rows: &[Row], key: &Key) -> Vec<Option<u64>> {
    let mut versions: Vec<_> =
        rows.iter().filter(|row| row.in_filter && row.values == key.0).map(|row| row.version).collect();
    versions.sort_unstable();
    versions
}

/// The groups that differ, each with its past, and whether a missing row has left the source.
fn join(
    groups: &mut Groups,
    earlier: Option<&Spool<Suspect>>,
    tallies: &mut Tallies<'_>,
    now: Duration,
) -> Result<(Spool<Suspect>, bool)> {
    let is_missing = |suspect: &Suspect| suspect.group.source.count > suspect.group.target.count;
    let mut earlier = earlier.into_iter().flat_map(Spool::iter);
    let (mut next, mut differing, mut vanished) = (earlier.next().transpose()?, Spool::default(), false);
    while let Some(group) = groups.next()? {
        tallies.note(&group.key, group.source.count, group.target.count);
        let mut old = None;
        while let Some(suspect) = next.take_if(|suspect| suspect.group.key <= group.key) {
            let stays = suspect.group.key == group.key;
            vanished |= is_missing(&suspect) && (!stays || group.source.count < suspect.group.source.count);
            old = stays.then_some(suspect);
            next = earlier.next().transpose()?;
        }
        if group.differs() {
            let steady = old.as_ref().filter(|old| old.group == group);
            let (looks, since) = steady.map_or((1, now), |old| (old.looks + 1, old.since));
            differing.push(&Suspect { group, is_old: old.is_some(), looks, since })?;
        }
    }
    for suspect in next.map(Ok).into_iter().chain(earlier) {
        vanished |= is_missing(&suspect?);
    }
    Ok((differing, vanished))
}

//! With no fence, spares the wait for `--max-lag` where the source's log shows that nothing is on its way.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use proto::{Cell, Change, Event, Key, Plan, Result, Stamp};
use tokio::time::Instant;

use super::walk::{Side, Walk};
use crate::blame::has_arrived;
use crate::last_write::Last;
use crate::session::Session;

const LOG_BYTES: u64 = 256 << 20;
/// Past this many written rows, none is known to have been written only once.
const MOST_ROWS: usize = 2_000_000;

/// For a table whose differences wait. If the log does not tell, they go on waiting.
pub async fn credit(session: &Session, plan: &Plan) -> Result<()> {
    let (settings, Some(follower)) = (&session.settings, &session.replayer.follower) else { return Ok(()) };
    let read = async || {
        let began = Instant::now();
        let lasts = tokio::time::timeout(settings.max_lag / 2, last_writes(session)).await;
        (began, lasts.ok().and_then(Result::ok).unwrap_or_default())
    };
    let (began, lasts) = session.last_writes.get_or_init(read).await;
    match lasts.iter().find(|(known, _)| known.name() == plan.name() && **known == *plan) {
        Some((_, Last::None)) => follower.backdate(plan.name(), *began, settings.max_lag),
        Some((_, Last::Telling(key))) if has_arrived(session, plan.name(), key).await? => {
            // Parallel appliers may bring the table's earlier writes a little later, counted from now.
            let rest = settings.row_fence_slack() + began.elapsed();
            follower.backdate(plan.name(), *began, settings.max_lag.saturating_sub(rest));
        }
        _ => {}
    }
    Ok(())
}

/// `Last::None` only if the stretch reaches back `--max-lag`.
async fn last_writes(session: &Session) -> Result<Vec<(Arc<Plan>, Last)>> {
    let (log, plans) = (session.link.log.clone()?, session.plans.all());
    let Some(from) = log.recent(LOG_BYTES).await? else { return Ok(Vec::new()) };
    let unwritten = if log.age(&from).await? >= session.settings.max_lag { Last::None } else { Last::Other };
    let (mut lasts, hasher, mut written) = (vec![unwritten; plans.len()], RandomState::new(), HashSet::new());
    let take = |at: usize, event: &Event, _: Option<&Stamp>| {
        lasts[at] = Last::Other;
        for change in if let Event::Rows(_, changes) = event { &changes[..] } else { &[] } {
            // A row that was written twice may be back at a value which the target has had all along.
            let is_new = |key: &&Key| written.len() < MOST_ROWS && written.insert(hasher.hash_one((at, key)));
            let is_first = change.keys().filter(is_new).count() == change.keys().count();
            let key = change.new.clone().filter(|_| is_first && shows(&plans[at], change));
            lasts[at] = key.map_or(Last::Other, Last::Telling);
        }
        Ok(())
    };
    Walk { session, side: Side::Source, plans: &plans, is_detailed: true }.run(from, take).await?;
    Ok(plans.into_iter().zip(lasts).collect())
}

/// Whether the write has changed what is compared of its row.
fn shows(plan: &Plan, change: &Change) -> bool {
    let differs = |pair: (&Cell, &Cell)| matches!(pair, (Cell::Value(old), Cell::Value(new)) if old != new);
    let is_strict = plan.source.fields.iter().all(|field| field.leniency.is_strict());
    !plan.keyless() && (change.old.is_none() || (is_strict && change.before.iter().zip(&change.cells).any(differs)))
}

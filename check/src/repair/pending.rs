//! With no fence, a row is repaired once it has been still for `--max-lag`. The log can show that it already has been.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Instant;

use engines::{Detail, Interests};
use proto::{Event, Key, Plan, Position, Result, TableName};

use crate::proof::contents;
use crate::{Checker, Job};

/// Past this many written rows, the source is not idle.
const MOST_ROWS: usize = 1_000_000;

/// Each table's last write, with its row if that is still there and had no other. One that was written twice may be back
/// at a value which the target has had all along.
type Newest = HashMap<TableName, (Position, Option<Key>)>;

impl Checker {
    /// Spares the tables to which nothing is on its way the wait. If that cannot be told, they wait.
    pub async fn skip_idle_waits(&self, jobs: &[Job]) {
        if let Ok(Err(error)) = tokio::time::timeout(self.settings.max_lag, self.credit_idle(jobs)).await {
            tracing::info!(%error, "the source's recent writes are not known, so the repair waits for --max-lag");
        }
    }

    async fn credit_idle(&self, jobs: &[Job]) -> Result<()> {
        let (began, max_lag) = (Instant::now(), self.settings.max_lag);
        let plans: HashMap<TableName, Arc<Plan>> =
            jobs.iter().filter_map(|job| Some((job.name.clone(), job.plan.clone().ok()?))).collect();
        let Some(follower) = self.follower.as_ref().filter(|_| self.fence.name() == "none") else { return Ok(()) };
        let Some(newest) = self.newest_writes(&plans).await? else { return Ok(()) };
        let mut arrived = Position::default();
        for (table, (position, key)) in &newest {
            let (Some(plan), Some(key)) = (plans.get(table), key) else { continue };
            let keys = std::slice::from_ref(key);
            let (source, target) =
                tokio::try_join!(self.source.rows(&plan.source, keys), self.target.rows(&plan.target, keys))?;
            if !source.is_empty() && source.iter().map(contents).eq(target.iter().map(contents)) {
                arrived = arrived.max(*position);
            }
        }
        for table in plans.keys() {
            match newest.get(table) {
                None => follower.backdate(table, began, max_lag),
                // Parallel appliers may bring an earlier write a little later.
                Some((last, _)) if *last <= arrived => {
                    follower.backdate(table, began, max_lag - self.settings.row_fence_slack())
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// Within the last `--max-lag`. `None` if the log cannot be read from a time.
    async fn newest_writes(&self, plans: &HashMap<TableName, Arc<Plan>>) -> Result<Option<Newest>> {
        let Ok(log) = &self.link.log else { return Ok(None) };
        let Some(from) = log.rewind(self.settings.max_lag).await? else { return Ok(None) };
        let views: HashMap<_, _> = plans.iter().map(|(name, plan)| (name.clone(), plan.source.clone())).collect();
        let interests: Interests = Arc::new(move |table| Some((views.get(table)?.clone(), Detail::Keys)));
        let (end, mut reader, mut newest) =
            (self.fence.end().await?, log.read(Some(&from), interests).await?, Newest::new());
        let (hasher, mut written) = (RandomState::new(), HashSet::new());
        while written.len() < MOST_ROWS {
            let batch = reader.next().await?;
            for (position, event) in batch.events {
                match event {
                    Event::Rows(table, changes) => {
                        for change in changes {
                            let is_first = written.insert(hasher.hash_one((&table, change.keys().last())));
                            newest.insert(TableName::clone(&table), (position, change.new.filter(|_| is_first)));
                        }
                    }
                    Event::Opaque(affected, _) | Event::Schema(affected) => {
                        newest.extend(
                            plans
                                .keys()
                                .filter(|name| affected.covers(name))
                                .map(|name| (name.clone(), (position, None))),
                        );
                    }
                }
            }
            if batch.position >= end {
                return Ok(Some(newest));
            }
        }
        Ok(None)
    }
}

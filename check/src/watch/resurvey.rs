//! Notices new, altered and dropped tables.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use proto::{Counter, Plan, Result, TableName};

use super::round::Watcher;
use super::watched::Watched;
use crate::Survey;

/// While the structure differs, or no log would show DDL.
const SURVEY_EVERY: Duration = Duration::from_secs(5);
/// A catalog that reads faster than this is read again for each gate, which finds DDL on the target alone.
const QUICK_SURVEY: Duration = Duration::from_millis(400);

impl Watcher {
    pub fn needs_survey(&self, resweep: Duration, asked: Option<Instant>) -> bool {
        let (checker, (position, began, took)) = (&self.checker, self.surveyed);
        let is_altered = checker.is_altered_since(position);
        let differs = |table: &Watched| {
            table.plan().is_none()
                || table.covered.iter().any(|covered| covered.structure.iter().any(|diff| !diff.waived))
        };
        let is_unsettled = checker.follower.is_none() || !self.objects.is_empty() || self.tables.values().any(differs);
        is_altered
            || self
                .tables
                .values()
                .any(|table| (table.task.is_none() || table.covered.is_some()) && !table.is_intact(checker))
            || began.elapsed() > if is_unsettled { SURVEY_EVERY.max(10 * took) } else { (resweep / 2).max(10 * took) }
            || asked.is_some_and(|asked| asked > began && (is_unsettled || took < QUICK_SURVEY))
    }

    pub async fn resurvey(&mut self, slack: Duration) -> Result<()> {
        let (checker, began) = (self.checker.clone(), Instant::now());
        if !self.objects.is_empty() {
            checker.guard.await_source(&checker.link, true).await?;
        }
        let position = checker.pass_fence().await?;
        let reading = Instant::now();
        let Survey { jobs, objects, blind_spots, .. } = checker.survey().await?;
        let took = reading.elapsed();
        let names: HashSet<&TableName> = jobs.iter().map(|job| &job.name).collect();
        self.tables.extract_if(.., |name, _| !names.contains(name)).for_each(|(name, _)| checker.forget(&name));
        for job in jobs {
            let shape = |plan: &Result<Arc<Plan>, String>| plan.clone().map(|plan| plan.fingerprint());
            let is_same = |table: &&mut Watched| {
                let is_mended = table.covered.is_some()
                    && job.structure.iter().all(|diff| diff.waived || table.job.structure.contains(diff));
                // A first sweep that is under way plans the table again by itself, if need be.
                let is_valid = table.is_intact(&checker)
                    || (table.covered.is_none()
                        && table.task.is_some()
                        && table.window.as_ref().is_none_or(|window| window.is_open()));
                is_valid
                    && shape(&table.job.plan) == shape(&job.plan)
                    && (is_mended || table.job.structure == job.structure)
            };
            let Some(table) = self.tables.get_mut(&job.name).filter(is_same) else {
                self.tables.remove(&job.name);
                checker.switch_to(&job.name, Some(&job), position).await?;
                self.tables.insert(job.name.clone(), Watched::new(&checker, job));
                continue;
            };
            table.job.structure = job.structure.clone();
            if let Some(covered) = &mut table.covered {
                // A sequence falls behind as rows arrive; any other counter only by DDL, which starts a new sweep.
                let collided = covered.structure.iter().any(|diff| Counter::KINDS.contains(&diff.kind.as_str()));
                let may_collide = |plan: &&Arc<Plan>| {
                    collided || plan.target.table.counters.iter().any(|counter| counter.is_sequence)
                };
                let counters = match job.plan.as_ref().ok().filter(may_collide) {
                    Some(plan) => checker.collisions(&job, plan, false).await?,
                    None => Vec::new(),
                };
                covered.structure = [job.structure, counters].concat();
            }
        }
        let known = std::mem::take(&mut self.objects);
        for object in objects {
            let since = known
                .iter()
                .find(|old| (&old.0.name, &old.0.structure) == (&object.name, &object.structure))
                .map(|old| old.1);
            self.objects.push((object, since.unwrap_or(began), since.is_some_and(|since| since.elapsed() >= slack)));
        }
        (self.blind_spots, self.surveyed) = (blind_spots, (position, began, took));
        Ok(())
    }
}

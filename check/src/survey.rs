//! Reads both catalogs, and turns them into work.

use std::sync::Arc;
use std::time::Instant;

use comparator::{PlanOptions, Selection, Structure, Subject};
use engines::{CatalogRequest, Link};
use proto::{Catalog, ErrorKind, Plan, Position, Result, StructureDiff, Table, TableName, Withheld};

use crate::{Checker, Scope, Settings, TableResult, facts};

/// One table to check.
#[derive(Clone, Debug)]
pub struct Job {
    pub name: TableName,
    pub target_name: TableName,
    /// Or why its rows cannot be compared.
    pub plan: Result<Arc<Plan>, String>,
    pub structure: Vec<StructureDiff>,
    pub(crate) is_on_source: bool,
    /// Since when `structure` has been the same.
    pub(crate) since: Instant,
}

#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub jobs: Vec<Job>,
    /// Views and routines that differ.
    pub objects: Vec<TableResult>,
    /// Places where an account may not see every table, and definitions that it may not read.
    pub blind_spots: Vec<TableResult>,
    pub notes: Vec<String>,
}

/// With `validate`, an option that matches nothing is an error.
pub(crate) async fn survey(settings: &Settings, selection: &Selection, link: &Link, validate: bool) -> Result<Survey> {
    let (source, target) = catalogs(settings.structure, selection, link, None).await?;
    if validate {
        selection.validate(&source, &target)?;
    }
    let pairing = comparator::pair(selection, &source, &target, settings.ignore_extra)?;
    let mut on_source = pairing.subjects.iter().filter(|subject| subject.source.is_some());
    on_source.try_for_each(|subject| facts::admit_pair(link, &subject.name, &subject.target_name))?;
    let structure = structure(settings, selection, link, &source, &target);
    let object = |(name, diff): (TableName, StructureDiff)| TableResult {
        structure: vec![diff],
        ..TableResult::of(&name, &selection.target_name(&name))
    };
    let blind_spot =
        |(name, why): (TableName, String)| TableResult { skipped: Some(why), ..TableResult::of(&name, &name) };
    let owned = |owner| format!("the tables of {owner} are left out, as each server's rows in them are its own");
    let withheld = pairing.subjects.iter().filter_map(|subject| withheld(subject.source.as_ref()?));
    let notes = structure.notes().into_iter().chain(pairing.owners.iter().map(owned)).chain(withheld).collect();
    Ok(Survey {
        jobs: pairing.subjects.into_iter().map(|subject| job(settings, &structure, &subject)).collect(),
        objects: structure.of_objects(settings.ignore_extra).into_iter().map(object).collect(),
        blind_spots: pairing.blind_spots.into_iter().chain(structure.unreadable_objects()).map(blind_spot).collect(),
        notes,
    })
}

fn withheld(table: &Table) -> Option<String> {
    let Withheld { filter, columns, .. } = &table.withheld;
    let rows = filter.as_ref().map(|filter| format!("the rows outside {filter}"));
    let columns = (!columns.is_empty()).then(|| format!("the columns {}", columns.join(", ")));
    let what = rows.into_iter().chain(columns).reduce(|rows, columns| format!("{rows} and {columns}"))?;
    Some(format!("{}: {what} are not published, so they are neither compared nor repaired", table.name))
}

async fn catalogs(
    structure: bool,
    selection: &Selection,
    link: &Link,
    only: Option<&Job>,
) -> Result<(Catalog, Catalog)> {
    let (on_source, on_target) =
        (|name: &str| selection.reads_on_source(name), |name: &str| selection.reads_on_target(name));

    tokio::try_join!(
        link.source.catalog(CatalogRequest { wants_database: &on_source, only: only.map(|job| &job.name), structure }),
        link.target.catalog(CatalogRequest {
            wants_database: &on_target,
            only: only.map(|job| &job.target_name),
            structure
        }),
    )
}

fn structure<'a>(
    settings: &Settings,
    selection: &'a Selection,
    link: &Link,
    source: &'a Catalog,
    target: &'a Catalog,
) -> Structure<'a> {
    let loose = link.source.identity().product != link.target.identity().product;
    Structure { selection, source, target, full: settings.structure, loose }
}

fn job(settings: &Settings, structure: &Structure<'_>, subject: &Subject) -> Job {
    let mut filters = structure.selection.filters(&subject.name);
    filters.extend(subject.source.iter().filter_map(|table| table.withheld.filter.as_deref()));
    let filter = match filters[..] {
        [] => None,
        [one] => Some(one.to_owned()),
        ref several => Some(engines::dialect(&settings.source).all_of(several)),
    };
    let options = PlanOptions {
        filter: filter.as_deref(),
        leniency: &settings.leniency,
        hash_at: settings.hash_at,
        seed: settings.seed,
        keys_only: settings.scope == Scope::Count,
    };
    let plan = match (&subject.source, &subject.target) {
        (Some(source), Some(target)) => comparator::plan(structure.selection, source, target, options).map(Arc::new),
        (Some(_), None) => Err("the target lacks this table".into()),
        (None, _) => Err("only the target has this table".into()),
    };
    let (name, target_name) = (subject.name.clone(), subject.target_name.clone());
    let is_on_source = subject.source.is_some();
    Job { name, target_name, plan, structure: structure.of_table(subject), is_on_source, since: Instant::now() }
}

impl Checker {
    /// The catalogs as they are now.
    pub(crate) async fn survey(&self) -> Result<Survey> {
        let mut survey = survey(&self.settings, &self.selection, &self.link, false).await?;
        survey.jobs.iter_mut().for_each(|job| self.indexes.avoid(job));
        Ok(survey)
    }

    /// Waits until the target has applied, and the log reader has seen, all DDL so far. Returns that position.
    pub(crate) async fn pass_fence(&self) -> Result<Position> {
        let ticket = self.fence.ticket().await?;
        self.fence.pass(&ticket).await?;
        if let Some(follower) = &self.follower {
            follower.reach(ticket.position()).await?;
        }
        Ok(ticket.position())
    }

    /// The table as the catalogs have it now; `None` if it is gone from both sides. Its plan needs no `definitions`.
    pub(crate) async fn describe(&self, old: &Job, definitions: bool) -> Result<Option<Job>> {
        let _turn = self.inquiries.acquire().await;
        let (source, target) = catalogs(definitions, &self.selection, &self.link, Some(old)).await?;
        let subject = Subject {
            name: old.name.clone(),
            target_name: old.target_name.clone(),
            source: source.tables.first().cloned(),
            target: target.tables.first().cloned(),
        };
        let mut new =
            job(&self.settings, &structure(&self.settings, &self.selection, &self.link, &source, &target), &subject);
        self.indexes.avoid(&mut new);
        if new.structure == old.structure {
            new.since = old.since;
        }
        Ok((subject.source.is_some() || (subject.target.is_some() && !self.settings.ignore_extra)).then_some(new))
    }

    /// Like `describe`, behind the fence, and makes the new plan current.
    pub(crate) async fn replan(&self, old: &Job) -> Result<Option<Job>> {
        let position = self.pass_fence().await?;
        let job = self.describe(old, self.settings.structure).await?;
        self.switch_to(&old.name, job.as_ref(), position).await?;
        Ok(job)
    }

    pub(crate) async fn switch_to(&self, name: &TableName, job: Option<&Job>, planned_at: Position) -> Result<()> {
        match job.and_then(|job| job.plan.as_ref().ok()) {
            Some(plan) => self.adopt(plan, planned_at),
            None => self.forget(name),
        }
        // Whatever was decoded with the old plan must be through before a window opens.
        match &self.follower {
            Some(follower) => follower.reach(self.fence.end().await?).await,
            None => Ok(()),
        }
    }

    /// A difference in structure may be DDL on its way to either side. It counts once it has outlasted that.
    pub(crate) async fn confirm(&self, mut job: Job) -> Result<Option<Job>> {
        let mut changes = 0;
        while job.structure.iter().any(|diff| !diff.waived) {
            let before = job.since;
            self.guard.await_source(&self.link, true).await?;
            let Some(fresh) = self.replan(&job).await? else { return Ok(None) };
            job = fresh;
            changes += u32::from(job.since != before);
            if job.since == before && self.has_outlasted_lag(job.since).await? {
                break;
            }
            if changes > self.settings.rechecks + 2 {
                return Err(ErrorKind::Query.because("its structure kept changing during the check"));
            }
        }
        Ok(Some(job))
    }

    /// The views and routines that still differ once the target has had time.
    pub(crate) async fn confirm_objects(
        &self,
        mut objects: Vec<TableResult>,
        since: Instant,
    ) -> Result<Vec<TableResult>> {
        while objects.iter().flat_map(|object| &object.structure).any(|diff| !diff.waived) {
            self.guard.await_source(&self.link, true).await?;
            self.pass_fence().await?;
            let now = self.survey().await?.objects;
            let was_known = |still: &TableResult| objects.iter().any(|object| object.name == still.name);
            objects = now.into_iter().filter(was_known).collect();
            if objects.is_empty() || self.has_outlasted_lag(since).await? {
                break;
            }
        }
        Ok(objects)
    }
}

//! `rowproof repair`: `print` writes a script, `apply` mends the target, and `replay` runs a script.

mod apply;
mod print;
mod replay;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use check::repair::Footing;
use check::{Checker, Job, Preflight, Resumption, Scope, Settings, Spool, Survey, TableResult};
use engines::Link;
use futures_util::{StreamExt, TryStreamExt, stream};
use proto::{RowDiff, TableName, Verdict};

use super::new_run_id;
use super::stored::open_store;
use crate::metrics::Metrics;
use crate::options::Options;
use crate::script::Audience;
use crate::store::{Run, Store, TableState};

type Tables = BTreeMap<TableName, TableState>;

/// What a run did not pass, as it is now.
struct Fresh {
    checker: Arc<Checker>,
    /// Without the tables that the run passed.
    survey: Survey,
    /// For each of the survey's jobs.
    found: Vec<(TableResult, Spool<RowDiff>)>,
}

pub async fn run(options: Options, name: Option<&str>) -> Result<u8> {
    if options.repairs_via_source()? && !options.switch("apply")? {
        bail!("--via source locks each row on the source while it is sent, which no script can. Add --apply");
    }
    // No run's id has a dot or a slash.
    if let Some(path) = name.filter(|name| name.contains(['.', '/']) || Path::new(name).is_file()) {
        return replay::run(&options, path).await;
    }
    let store = open_store(&options)?;
    let run = store.run(name)?;
    if options.switch("apply")? {
        apply::run(options, store, run).await
    } else {
        print::run(options, &store, &run).await
    }
}

/// The tables that the run found consistent, and the others.
fn tables(store: &Store, run: &Run) -> Result<(Tables, Tables)> {
    let is_passed = |(_, table): &(TableName, TableState)| {
        table.report.as_ref().is_some_and(|report| report.verdict == Verdict::Consistent)
    };
    Ok(store.tables(&run.report.run)?.into_iter().partition(is_passed))
}

/// To the servers that the run checked, and no others.
async fn connect(options: &Options, run: &Run) -> Result<Preflight> {
    let settings =
        Settings { scope: Scope::Full, all_rows: true, fail_fast: false, ..options.settings(&new_run_id())? };
    let mut preflight = Preflight::connect(&settings, None).await.context(NO_PASSWORD)?;
    admit_servers(run, &preflight.link)?;
    if preflight.link.roles[0].is_unfollowable {
        preflight.settings.max_lag = settings.row_fence_slack().max(settings.recheck_interval).min(settings.max_lag);
    }
    Ok(preflight)
}

const NO_PASSWORD: &str =
    "a repair asks the servers again, and no password is stored: give --source and --target as for the check";

fn admit_servers(run: &Run, link: &Link) -> Result<()> {
    for (side, checked, now) in
        [("source", &run.report.source, &link.source), ("target", &run.report.target, &link.target)]
    {
        if let Some(checked) = checked.as_ref().filter(|checked| !now.identity().answers_to(checked.instance())) {
            bail!(
                "--{side} is not the server that run {} checked, {}. Correct it, or check this one first",
                run.report.run,
                checked.url
            );
        }
    }
    Ok(())
}

/// Whom a script is for. Fails where a write to the target could reach the source, or collide with replication.
pub fn audience(options: &Options, settings: &Settings, link: &Link) -> Result<Audience> {
    Ok(Audience::of(link, Footing::of(link).admit(options.repairs_logged()?, settings.fence)?))
}

/// Checks `tables` again, and keeps every differing row.
async fn find_again(preflight: Preflight, tables: &Tables) -> Result<Fresh> {
    let (checker, mut survey) = Checker::open(preflight, Arc::new(Metrics::new()?), |_, _| ()).await?;
    survey.jobs.retain(|job| tables.contains_key(&job.name));
    survey.objects.retain(|object| tables.contains_key(&object.name));
    checker.skip_idle_waits(&survey.jobs).await;
    let failed = |job: &Job| tables.get(&job.name).and_then(|state| state.clone().failed_part().resumption());
    let jobs: Vec<(Job, Option<Resumption>)> = survey.jobs.iter().map(|job| (job.clone(), failed(job))).collect();
    let find = async |(job, from): (Job, Option<Resumption>)| checker.find_again(&job, from).await;
    let found = stream::iter(jobs).map(find).buffered(16).try_collect().await?;
    Ok(Fresh { checker, survey, found })
}

fn undo_path(options: &Options, store: &Store, audience: &Audience, id: &str) -> PathBuf {
    let extension = if audience.dialect.has_client() { "sql" } else { "jsonl" };
    options.text("undo-sql").map_or_else(|| store.dir.join(format!("undo-{id}.{extension}")), PathBuf::from)
}

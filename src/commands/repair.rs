//! `rowproof repair`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use check::repair::Mender;
use check::{Checker, Job, Preflight, Resumption, Scope, Settings, Spool, TableResult};
use futures_util::{StreamExt, TryStreamExt, stream};
use proto::{ErrorKind, RowDiff, TableName, Verdict};

use super::stored::{self, open_store};
use super::{dialects, new_run_id};
use crate::metrics::Metrics;
use crate::options::{Options, number};
use crate::report::{Output, Report, TableReport};
use crate::script::{Script, UndoScript, trigger_warning};
use crate::store::{Run, Store, TableState};

type Found = (Job, (TableResult, Spool<RowDiff>));

pub async fn run(mut options: Options, name: Option<&str>) -> Result<u8> {
    let store = open_store(&options)?;
    let run = store.run(name)?;
    let mut tables = store.tables(&run.report.run)?;
    tables.retain(|_, table| table.report.as_ref().is_none_or(|report| report.verdict != Verdict::Consistent));
    let applies = options.switch("apply")?;
    let path = options.text("repair-sql").or(options.text("output")).map(String::from);
    let has_rows = |table: &TableState| {
        table.findings.is_some() || table.report.as_ref().is_some_and(|report| report.differing() == 0)
    };
    if !applies && run.report.scope != Scope::Count.name() && tables.values().all(has_rows) {
        let unlogged = options.repairs_unlogged(run.target_replicates)?;
        let mut script = Script::create(path.as_deref(), stored::dialects(&run)?[1], &run.report.run, unlogged)?;
        for (findings, table) in tables.values().filter_map(|table| table.findings.as_ref().zip(table.report.as_ref()))
        {
            let mut diffs = Spool::default();
            findings.rows.iter().try_for_each(|diff| diffs.push(diff))?;
            script.table(&findings.plan, &diffs, table.reason.as_deref())?;
        }
        return Ok(0);
    }

    options.fall_back_on(&run.options, &run.report.run);
    let (checker, found) = find_again(&options, &run, tables).await?;
    let unlogged = options.repairs_unlogged(checker.link.target_replicates)?;
    let status = if applies {
        apply(&options, &store, &run, &checker, found, unlogged).await
    } else {
        let mut script = Script::create(path.as_deref(), checker.link.target.dialect(), &run.report.run, unlogged)?;
        let mut planned =
            found.iter().filter_map(|(_, (result, diffs))| Some((result.plan.as_ref()?, diffs, result.reason())));
        planned.try_for_each(|(plan, diffs, reason)| script.table(plan, diffs, reason)).map(|()| 0)
    };
    checker.close().await;
    status
}

/// Checks again what the run did not find consistent, and keeps every differing row.
async fn find_again(
    options: &Options,
    run: &Run,
    mut tables: BTreeMap<TableName, TableState>,
) -> Result<(Arc<Checker>, Vec<Found>)> {
    let settings =
        Settings { scope: Scope::Full, all_rows: true, fail_fast: false, ..options.settings(&new_run_id())? };
    let preflight = Preflight::connect(&settings, None).await.context(
        "a repair reads the rows again, and no password is stored: give --source and --target as for the check",
    )?;
    if run.report.target.as_ref().is_some_and(|checked| checked.id != preflight.link.target.identity().id) {
        bail!("--target is not the server that run {} checked. Correct it, or check this one first", run.report.run);
    }
    let (checker, survey) = Checker::open(preflight, Arc::new(Metrics::new()?), |_, _| ()).await?;
    let failed = |job: Job| {
        let state = tables.remove(&job.name)?;
        // What a run did not get to is no finding of it.
        let from = state.failed_part().resumption().map(|from| Resumption { uncut: Vec::new(), ..from });
        Some((job, from))
    };
    let find =
        async |(job, from): (Job, Option<Resumption>)| checker.find_again(&job, from).await.map(|found| (job, found));
    let found = stream::iter(survey.jobs.into_iter().filter_map(failed)).map(find).buffered(16).try_collect().await?;
    Ok((checker, found))
}

async fn apply(
    options: &Options,
    store: &Store,
    run: &Run,
    checker: &Arc<Checker>,
    found: Vec<Found>,
    unlogged: bool,
) -> Result<u8> {
    let max_rows = options.value("max-rows", number(0, u64::MAX))?;
    let differing: u64 = found.iter().map(|(_, (result, _))| result.counts().differing()).sum();
    if differing > max_rows {
        bail!(
            "{differing} rows differ, which is more than --max-rows {max_rows}. Nothing was changed. Raise it, or copy the tables again"
        );
    }
    let mut output = Output::open(options)?;
    let mut report =
        Report { only_failed: Some(run.report.run.clone()), ..Report::begin(&checker.settings, options.text("label")) };
    report.set_context(&checker.context());
    let default_path = || store.dir.join(format!("undo-{}.sql", checker.settings.run));
    let path = options.text("undo-sql").map_or_else(default_path, PathBuf::from);
    let mut undo = UndoScript::create(&path, checker.link.target.dialect(), &run.report.run, unlogged)?;
    tracing::info!(path = %path.display(), "writing the undo script");
    let mut keep = |statements: Vec<String>| {
        undo.add(&statements)
            .map_err(|error| ErrorKind::Storage.because(format!("cannot write {}: {error}", path.display())))
    };
    let mended = async {
        let mut mender = Mender::new(checker, unlogged, max_rows, &mut keep).await?;
        for (job, found) in found {
            let warning = found.0.plan.as_deref().filter(|_| !found.1.is_empty()).and_then(trigger_warning);
            report.notes.extend(warning.inspect(|warning| tracing::warn!("{warning}")));
            report.tables.push(TableReport::of(&mender.mend(&job, found).await?, dialects(&checker.settings)));
        }
        anyhow::Ok(mender.changed)
    };
    let changed = mended.await;
    undo.finish()?;
    let changed = changed.with_context(|| format!("the repair stopped; {} undoes what it did", path.display()))?;
    report.notes.push(format!(
        "{changed} rows were repaired, and {} undoes that. This report is the check that followed",
        path.display()
    ));
    report.finished = Some(jiff::Timestamp::now());
    report.conclude();
    output.report(report)
}

//! `rowproof repair`.

mod replay;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use check::repair::Mender;
use check::{Checker, FenceChoice, Job, Preflight, Resumption, Scope, Settings, Spool, TableResult};
use engines::Link;
use futures_util::{StreamExt, TryStreamExt, stream};
use proto::{ErrorKind, RowDiff, TableName, Verdict};

use super::stored::{self, open_store};
use super::{dialects, new_run_id};
use crate::metrics::Metrics;
use crate::options::{Options, number};
use crate::report::{Output, Report, TableReport, printable};
use crate::script::{Audience, Script, UndoScript};
use crate::store::{Run, Store, TableState};

type Found = (Job, (TableResult, Spool<RowDiff>));

pub async fn run(mut options: Options, name: Option<&str>) -> Result<u8> {
    // No run's id has a dot or a slash.
    if let Some(path) = name.filter(|name| name.contains(['.', '/']) || Path::new(name).is_file()) {
        return replay::run(&options, path).await;
    }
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
        let id = run.report.target.as_ref().map(|target| target.id.clone()).unwrap_or_default();
        let audience = Audience { dialect: stored::dialects(&run)?[1], id, unlogged };
        let mut script = Script::create(path.as_deref(), &audience, &run.report.run)?;
        for (findings, table) in tables.values().filter_map(|table| table.findings.as_ref().zip(table.report.as_ref()))
        {
            let mut diffs = Spool::default();
            findings.rows.iter().try_for_each(|diff| diffs.push(diff))?;
            script.table(&findings.plan, &diffs, table.reason.as_deref())?;
        }
        return Ok(0);
    }

    let mut inherited = run.options.clone();
    // These may have been a shortcut for a look. A write takes them only if they are given again.
    inherited.retain(|name, _| !applies || !["fence", "rechecks"].contains(&name.as_str()));
    options.fall_back_on(&inherited, &run.report.run);
    let (checker, found, others) = find_again(&options, &run, tables).await?;
    let status = if applies {
        apply(&options, &store, &run, &checker, found, others).await
    } else {
        let unlogged = options.repairs_unlogged(checker.link.target_replicates())?;
        let mut script = Script::create(path.as_deref(), &Audience::of(&checker.link, unlogged), &run.report.run)?;
        let mut planned =
            found.iter().filter_map(|(_, (result, diffs))| Some((result.plan.as_ref()?, diffs, result.reason())));
        planned.try_for_each(|(plan, diffs, reason)| script.table(plan, diffs, reason)).map(|()| 0)
    };
    checker.close().await;
    status
}

/// Checks again what the run did not find consistent, and keeps every differing row. The reports are the run's
/// on what has no rows to repair.
async fn find_again(
    options: &Options,
    run: &Run,
    mut tables: BTreeMap<TableName, TableState>,
) -> Result<(Arc<Checker>, Vec<Found>, Vec<TableReport>)> {
    let settings =
        Settings { scope: Scope::Full, all_rows: true, fail_fast: false, ..options.settings(&new_run_id())? };
    let preflight = Preflight::connect(&settings, None).await.context(
        "a repair reads the rows again, and no password is stored: give --source and --target as for the check",
    )?;
    for (side, checked, now) in
        [("source", &run.report.source, &preflight.link.source), ("target", &run.report.target, &preflight.link.target)]
    {
        if checked.as_ref().is_some_and(|checked| !now.identity().answers_to(checked.instance())) {
            bail!(
                "--{side} is not the server that run {} checked. Correct it, or check this one first",
                run.report.run
            );
        }
    }
    let (checker, survey) = Checker::open(preflight, Arc::new(Metrics::new()?), |_, _| ()).await?;
    let failed = |job: Job| tables.remove(&job.name).map(|state| (job, state.failed_part().resumption()));
    let find =
        async |(job, from): (Job, Option<Resumption>)| checker.find_again(&job, from).await.map(|found| (job, found));
    let found = stream::iter(survey.jobs.into_iter().filter_map(failed)).map(find).buffered(16).try_collect().await?;
    Ok((checker, found, tables.into_values().filter_map(|table| table.report).collect()))
}

/// Refuses where a write could undo newer data, or stop an applier.
async fn refuse_harm(link: &Link, settings: &Settings) -> Result<()> {
    if link.leads.iter().any(|lead| lead.route() == engines::Route::FromTarget) {
        bail!(
            "the source replicates from the target, so a repair would undo the target's newer writes. Swap --source and --target"
        );
    }
    if let (true, Err(why), FenceChoice::Auto) = (link.target_replicates(), &link.replica, settings.fence) {
        bail!(
            "the target may be a replica whose progress cannot be seen ({why}), and a row that is still on its way would stop its applier. If it has caught up, add --fence none"
        );
    }
    Ok(())
}

fn undo_path(options: &Options, store: &Store, audience: &Audience, id: &str) -> PathBuf {
    let extension = if audience.dialect.has_client() { "sql" } else { "jsonl" };
    options.text("undo-sql").map_or_else(|| store.dir.join(format!("undo-{id}.{extension}")), PathBuf::from)
}

async fn apply(
    options: &Options,
    store: &Store,
    run: &Run,
    checker: &Arc<Checker>,
    found: Vec<Found>,
    others: Vec<TableReport>,
) -> Result<u8> {
    refuse_harm(&checker.link, &checker.settings).await?;
    let unlogged = options.repairs_unlogged(checker.link.target_replicates())?;
    let max_rows = options.value("max-rows", number(0, u64::MAX))?;
    let differing: u64 = found.iter().map(|(_, (result, _))| result.counts().differing()).sum();
    if differing > max_rows {
        bail!(
            "{differing} rows differ, which is more than --max-rows {max_rows}. Nothing was changed. Raise it, or copy the tables again"
        );
    }
    let mut output = Output::open(options)?;
    let mut report = Report {
        only_failed: Some(run.report.run.clone()),
        tables: others,
        ..Report::begin(&checker.settings, options.text("label"))
    };
    report.set_context(&checker.context());
    let audience = Audience::of(&checker.link, unlogged);
    let path = undo_path(options, store, &audience, &checker.settings.run);
    let mut undo = UndoScript::create(&path, &audience, &format!("the repair of rowproof run {}", run.report.run))?;
    tracing::info!(path = %path.display(), "writing the undo script");
    let mut keep = |statements: Option<Vec<String>>| {
        let Some(statements) = statements else {
            undo.retract();
            return Ok(());
        };
        undo.add(&statements)
            .map_err(|error| ErrorKind::Storage.because(format!("cannot write {}: {error}", path.display())))
    };
    let mended = async {
        let mut mender = Mender::new(checker, unlogged, max_rows, &mut keep).await?;
        for (job, found) in found {
            let warnings = found
                .0
                .plan
                .as_deref()
                .filter(|_| !found.1.is_empty())
                .map(check::repair::warnings)
                .unwrap_or_default();
            warnings.iter().for_each(|warning| tracing::warn!("{}", printable(warning)));
            report.notes.extend(warnings);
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

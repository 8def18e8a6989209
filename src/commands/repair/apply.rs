//! `rowproof repair --apply`, which mends the target, checks it again, and stores that as a run.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use check::repair::{Footing, Mender, Statement, advances, by_hand, warnings};
use check::{Journal, Preflight, Spool, TableResult};
use engines::Relay;
use proto::{ChunkResult, ErrorKind, Plan, RowDiff, Span, TableName, Verdict};

use super::fresh::{Fresh, Tables, audience, connect, find_again, tables, undo_path};
use crate::commands::common::{job_key, stop_signal};
use crate::options::{Options, number};
use crate::recorder::Recorder;
use crate::report::{Output, Report, printable};
use crate::script::{Audience, UndoScript};
use crate::store::{Run, Store};

/// What the mending has to say.
#[derive(Default)]
struct Account {
    notes: Vec<String>,
    /// Why rows of a table were left.
    refusals: HashMap<TableName, String>,
}

impl Account {
    fn warn(&mut self, warning: String) {
        tracing::warn!("{}", printable(&warning));
        self.notes.push(warning);
    }
}

pub async fn run(mut options: Options, store: Store, run: Run) -> Result<u8> {
    // A repair that has been undone is to be made again from what the check found.
    let run = store.runs()?.into_iter().find(|check| Some(&check.id) == run.repair_of.as_ref()).unwrap_or(run);
    let (passed, tables) = tables(&store, &run)?;
    let mut inherited = run.options.clone();
    // These may have been a shortcut for a look. A write takes them only if they are given again.
    inherited.retain(|name, _| !["fence", "rechecks"].contains(&name.as_str()));
    options.fall_back_on(&inherited, &run.report.run);
    Output::format(&options)?;
    let (preflight, mut account) = (connect(&options, &run).await?, Account::default());
    let (audience, relay) = route(&options, &preflight, &mut account).await?;
    let mut report = Report::begin(&preflight.settings, options.text("label"));
    (report.only_failed, report.redacted) = (Some(run.report.run.clone()), options.switch("redact")?);
    // What a sample or a count did not look at is no better known after its repair.
    (report.scope, report.sample_percent) = (run.report.scope.clone(), run.report.sample_percent);
    let mut fresh = find_again(preflight, &tables).await?;
    let session = fresh.session.clone();
    let status = async {
        let mut output = mend(&options, &store, &run, (&audience, relay), &mut fresh, &mut account).await?;
        report.set_context(&session.context);
        report.notes.append(&mut account.notes);
        let repair = Run {
            id: report.run.clone(),
            report,
            options: options.stored()?,
            target_replicates: session.link.target_replicates(),
            footing: Some(Footing::of(&session.link)),
            repair_of: Some(run.id.clone()),
            passed: run.passed.iter().cloned().chain(passed.into_keys()).collect(),
            job: job_key(&options.settings(&run.report.run)?)?,
            ..Run::default()
        };
        output.report(check_again(store, repair, fresh, tables, account.refusals).await?)
    };
    let status = status.await;
    session.close().await;
    status
}

/// Whom the undo script is for, and the relay if the repair is to go through the source.
async fn route(
    options: &Options,
    preflight: &Preflight,
    account: &mut Account,
) -> Result<(Audience, Option<Arc<dyn Relay>>)> {
    let Preflight { link, settings, .. } = preflight;
    if !options.repairs_via_source()? {
        let audience = audience(options, settings, link)?;
        return link.roles[1].read_only.as_ref().map_or(Ok((audience, None)), |why| Err(anyhow!("target: {why}")));
    }
    if options.repairs_logged()? == Some(false) {
        bail!("--via source goes through the source's binlog. Leave out --repair-binlog");
    }
    if let Some((behind, _)) = &preflight.behind {
        bail!("what is sent through the source would only queue up: {}. Leave out --via source", behind.why);
    }
    let relay = link.relay.clone()?;
    relay.preflight().await?.into_iter().for_each(|warning| account.warn(warning));
    Ok((Audience::of(link, true), Some(relay)))
}

/// Returns where the report goes, which is opened before the first write.
async fn mend(
    options: &Options,
    store: &Store,
    run: &Run,
    (audience, relay): (&Audience, Option<Arc<dyn Relay>>),
    fresh: &mut Fresh,
    account: &mut Account,
) -> Result<Output> {
    let (session, max_rows) = (fresh.session.clone(), options.value("max-rows", number(0, u64::MAX))?);
    let differing: u64 = fresh.found.iter().map(|(result, _)| result.counts().differing()).sum();
    if differing > max_rows {
        bail!(
            "{differing} rows differ, which is more than --max-rows {max_rows}. Nothing was changed. Raise it, or copy the tables again"
        );
    }
    let mut no_undo = |_| Ok(());
    let mut trial = Mender::new(&session, audience.unlogged, relay.clone(), max_rows, &mut no_undo).await?;
    let mut objections = Vec::new();
    for (result, diffs) in fresh.found.iter().filter(|(_, diffs)| !diffs.is_empty()) {
        if let Some(plan) = &result.plan {
            objections.extend(trial.objection(plan, diffs).await?);
        }
    }
    if !objections.is_empty() {
        bail!("{}. Nothing was changed. --exclude leaves a table out", printable(&objections.join(". ")));
    }
    let (output, stop) = (Output::open(options)?, stop_signal()?);
    let path = undo_path(options, store, audience, &session.settings.run);
    let mut undo = UndoScript::create(&path, audience, &format!("the repair of rowproof run {}", run.report.run))?;
    tracing::info!(path = %path.display(), "writing the undo script");
    let mut keep = |statements: Option<Vec<Statement>>| {
        let kept = match statements {
            Some(statements) => undo.add(&statements),
            None => undo.retract(),
        };
        kept.map_err(|error| ErrorKind::Storage.because(format!("cannot write {}: {error}", path.display())))
    };
    let done = if relay.is_some() { "sent through the source" } else { "repaired" };
    let mut mender = Mender::new(&session, audience.unlogged, relay, max_rows, &mut keep).await?;
    let ended = tokio::select! {
        ended = mend_tables(&mut mender, fresh, account) => ended,
        () = stop => Err(anyhow!("stopped by a signal")),
    };
    let (changed, path) = (mender.changed(), undo.finish());
    ended.with_context(|| format!("the repair stopped; {} undoes what it did", path.display()))?;
    account.notes.push(format!(
        "{changed} rows were {done}, and {} undoes that. This report is the check that followed",
        path.display()
    ));
    if session.context.is_behind && changed > 0 {
        account.notes.push("they are as of the target's own position. Now start its applier, and check again".into());
    }
    Ok(output)
}

async fn mend_tables(mender: &mut Mender<'_>, fresh: &mut Fresh, account: &mut Account) -> Result<()> {
    let objects = fresh.survey.objects.iter().map(|object| (None, (object.clone(), Spool::default())));
    for (job, (result, diffs)) in fresh.survey.jobs.iter().map(Some).zip(fresh.found.drain(..)).chain(objects) {
        let rows = result.plan.as_deref().filter(|_| !diffs.is_empty()).map(|plan| (plan, &diffs));
        rows.into_iter().flat_map(|(plan, _)| warnings(plan)).for_each(|warning| account.warn(warning));
        // Before the rows, so that a repair which is stopped leaves none in a sequence's way.
        for advance in advances(rows, &result.structure)? {
            match mender.advance(&advance).await {
                Ok(()) => {
                    account.notes.push(format!("the sequence {} was moved past {}", advance.sequence, advance.past))
                }
                Err(error) => account.warn(format!(
                    "the sequence {} is still to be moved past {}: {error}",
                    advance.sequence, advance.past
                )),
            }
        }
        if let Some(job) = job {
            account.refusals.extend(mender.mend(job, (result, diffs)).await?.map(|why| (job.name.clone(), why)));
        }
    }
    Ok(())
}

/// Checks what the run did not pass, as a run of its own.
async fn check_again(
    store: Store,
    repair: Run,
    fresh: Fresh,
    mut tables: Tables,
    refusals: HashMap<TableName, String>,
) -> Result<Report> {
    let Fresh { session, mut survey, .. } = fresh;
    let _claim = store.claim(&repair.report.run)?;
    let is_surveyed = |name: &TableName| survey.jobs.iter().any(|job| job.name == *name);
    let others: Tables = tables.extract_if(.., |name, _| !is_surveyed(name)).collect();
    let tables = tables.into_iter().map(|(name, state)| (name, state.failed_part())).collect();
    // Only a check, which has the user's --keep-runs, removes runs.
    let recorder = Arc::new(Recorder::new(repair, tables, Arc::new(store), u32::MAX, &session.settings));
    let from = recorder.begin(&survey, false);
    // A table that is gone, or is left out now, is no better for it.
    for (name, state) in others {
        if let Some(report) =
            state.report.filter(|report| report.differing() > 0 || report.verdict == Verdict::Undecided)
        {
            recorder.carry(&name, report);
            survey
                .blind_spots
                .push(TableResult { skipped: Some("the repair left it out".into()), ..TableResult::of(&name, &name) });
        }
    }
    let ended = tokio::select! {
        ended = check::pass(&session, survey, (from, None), Arc::new(Explained(recorder.clone(), refusals))) => ended.err().map(|error| error.message),
        () = stop_signal()? => Some("stopped by a signal".into()),
    };
    Ok(recorder.finish(ended))
}

/// Adds to each result why it was not mended.
struct Explained(Arc<Recorder>, HashMap<TableName, String>);

impl Journal for Explained {
    fn chunk(&self, plan: &Plan, chunk: &ChunkResult, uncut: &[Span]) -> proto::Result<()> {
        self.0.chunk(plan, chunk, uncut)
    }

    fn table(&self, mut result: TableResult, diffs: Spool<RowDiff>) -> proto::Result<()> {
        result.undecided = result.undecided.or_else(|| self.1.get(&result.name).filter(|_| !diffs.is_empty()).cloned());
        result.notes.extend(by_hand(&result.name.to_string(), &result.structure));
        self.0.table(result, diffs)
    }

    fn dropped(&self, table: &TableName) -> proto::Result<()> {
        self.0.dropped(table)
    }
}

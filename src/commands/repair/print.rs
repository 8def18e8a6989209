//! `rowproof repair`, which prints a script and writes to no server.

use anyhow::{Context, Result, bail};
use check::repair::{Footing, Speller};
use check::{FenceChoice, Preflight, Scope, Spool};

use super::fresh::{Fresh, NO_PASSWORD, Tables, admit_servers, audience, connect, find_again, tables};
use crate::commands::common::new_run_id;
use crate::commands::stored;
use crate::options::Options;
use crate::script::{Audience, Found, Script};
use crate::store::{Run, Store, TableState};

const UNPROVED: &str = "An earlier release stored this run, and its servers do not answer. Make sure that the target named here is the \
                        replica, and that it has caught up";

/// Exits with 3 if a table had to be left out.
pub async fn run(mut options: Options, store: &Store, run: &Run) -> Result<u8> {
    options.fall_back_on(&run.options, &run.report.run);
    let (_, tables) = tables(store, run)?;
    let has_rows = |table: &TableState| {
        table.findings.is_some() || table.report.as_ref().is_some_and(|report| report.differing() == 0)
    };
    if run.report.scope != Scope::Count.name() && tables.values().all(has_rows) {
        let footing = footing(&options, run).await?;
        // An earlier release knew neither what triggers do, nor what a publication withholds.
        let is_current = |footing: &Footing| {
            run.footing.is_some() && (!footing.needs_fence || run.report.fence == FenceChoice::Replica.name())
        };
        if footing.as_ref().is_none_or(is_current) {
            return from_store(&options, run, &tables, footing);
        }
    }
    let preflight = connect(&options, run).await?;
    let audience = audience(&options, &preflight.settings, &preflight.link)?;
    let Fresh { session, survey, found } = find_again(preflight, &tables).await?;
    session.close().await;
    let (mut script, no_rows) = (create(&options, audience, session.speller.clone(), run)?, Spool::default());
    found.iter().try_for_each(|(result, diffs)| script.table(Found::of(result, diffs)))?;
    survey.objects.iter().try_for_each(|object| script.table(Found::of(object, &no_rows)))?;
    Ok(status(&script))
}

/// The run's own, unless other URLs are given. `None` for a run that has none, and whose servers do not answer.
async fn footing(options: &Options, run: &Run) -> Result<Option<Footing>> {
    let given = options.stored()?;
    let is_as_stored = ["source", "target"].iter().all(|side| given.get(*side) == run.options.get(*side));
    if is_as_stored && run.footing.is_some() {
        return Ok(run.footing.clone());
    }
    let link = match Preflight::link(&options.settings(&new_run_id())?).await {
        Err(_) if is_as_stored => return Ok(None),
        link => link.with_context(|| format!("run {} checked other URLs, so {NO_PASSWORD}", run.report.run))?,
    };
    link.close().await;
    admit_servers(run, &link)?;
    Ok(Some(Footing::of(&link)))
}

fn from_store(options: &Options, run: &Run, tables: &Tables, footing: Option<Footing>) -> Result<u8> {
    let (Some(source), Some(target)) = (run.report.source.clone(), run.report.target.clone()) else {
        bail!("run {} never reached its servers. Check again", run.report.run);
    };
    let (dialect, is_proved) = (stored::dialects(run)?[1], footing.is_some());
    let footing =
        footing.unwrap_or_else(|| Footing::unknown(run.target_replicates, dialect.script_target(target.instance())));
    let unlogged = footing.admit(options.repairs_logged()?, options.fence()?)?;
    let audience = Audience::new(dialect, [source, target], &footing, unlogged);
    let mut script = create(options, audience, Speller::plain(dialect), run)?;
    if !is_proved {
        script.warn(UNPROVED)?;
    }
    for (findings, report) in
        tables.values().filter_map(|table| Some((table.findings.as_ref(), table.report.as_ref()?)))
    {
        let mut diffs = Spool::default();
        findings.iter().flat_map(|findings| &findings.rows).try_for_each(|diff| diffs.push(diff))?;
        let rows = findings.map(|findings| (&*findings.plan, &diffs));
        script.table(Found {
            name: report.table.clone(),
            rows,
            structure: &report.structure,
            unsettled: report.reason.as_deref(),
        })?;
    }
    Ok(status(&script))
}

fn create(options: &Options, audience: Audience, speller: Speller, run: &Run) -> Result<Script> {
    Script::create(options.text("repair-sql").or(options.text("output")), audience, speller, &run.report.run)
}

fn status(script: &Script) -> u8 {
    if script.is_whole { 0 } else { 3 }
}

//! What a check starts from: nothing, an unfinished run, or what an earlier run did not pass.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use check::Settings;
use proto::{TableName, Verdict};

use super::{job_key, new_run_id};
use crate::options::Options;
use crate::report::Report;
use crate::store::{Claim, Run, Store, TableState};

pub struct Start {
    pub settings: Settings,
    pub run: Run,
    pub tables: BTreeMap<TableName, TableState>,
    /// The ids of the servers that `tables` speaks of.
    pub servers: Option<[String; 2]>,
    pub claim: Claim,
}

impl Start {
    pub fn new(options: &mut Options, store: &Store) -> Result<Self> {
        let resumes = options.switch("resume")?;
        let unfinished: Vec<Run> = store.runs()?.into_iter().filter(|run| resumes && !run.finished).collect();
        let earlier = match options.text("only-failed") {
            Some(_) if resumes => {
                bail!("--resume and --only-failed do not go together. --resume alone goes on with either kind of run")
            }
            Some(name) => Some(store.run(Some(name))?),
            None => None,
        };
        // Given a source, `--resume` looks for that job; given none, it takes the latest run's.
        if let Some(run) = earlier.as_ref().or(unfinished.first().filter(|_| options.text("source").is_none())) {
            options.fall_back_on(&run.options, &run.report.run);
        }
        let mut settings = options.settings(&new_run_id())?;
        let job = job_key(&settings)?;
        let redacted = options.switch("redact")?;
        if let Some(mut run) = unfinished.into_iter().find(|run| run.job == job) {
            let id = run.report.run.clone();
            let claim = store.claim(&id)?.with_context(|| format!("run {id} is still going in another process"))?;
            tracing::info!(run = id, "resuming");
            (run.report.finished, run.report.reason, run.report.redacted) =
                (None, None, run.report.redacted || redacted);
            (settings.run, settings.seed) = (id, run.report.seed);
            return Ok(Self {
                tables: store.tables(&settings.run)?,
                servers: servers(&run.report),
                settings,
                run,
                claim,
            });
        }
        if resumes {
            tracing::info!("no unfinished run has these servers and filters, so this is a new one");
        }
        let mut report = Report { redacted, ..Report::begin(&settings, options.text("label")) };
        let (mut tables, mut passed) = (BTreeMap::new(), BTreeSet::new());
        if let Some(earlier) = &earlier {
            if earlier.job != job {
                bail!(
                    "run {} had other servers, filters or --scope. Leave those options out, and --only-failed takes that run's",
                    earlier.report.run
                );
            }
            report.only_failed = Some(earlier.report.run.clone());
            passed = earlier.passed.clone();
            for (name, state) in store.tables(&earlier.report.run)? {
                match state.report.as_ref().is_some_and(|report| report.verdict == Verdict::Consistent) {
                    true => drop(passed.insert(name)),
                    false => drop(tables.insert(name, state.failed_part())),
                }
            }
        }
        let claim = store.claim(&settings.run)?.context("the run's id is taken")?;
        let run = Run {
            report,
            options: options.stored()?,
            target_replicates: true,
            footing: None,
            repair_of: None,
            passed,
            job,
            finished: false,
        };
        Ok(Self { settings, run, tables, servers: earlier.and_then(|run| servers(&run.report)), claim })
    }
}

fn servers(report: &Report) -> Option<[String; 2]> {
    Some([report.source.as_ref()?.instance().into(), report.target.as_ref()?.instance().into()])
}

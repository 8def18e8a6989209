//! `rowproof check`.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use check::repair::Footing;
use check::{Checker, Preflight, Settings, Survey};
use indicatif::HumanCount;
use proto::{ErrorKind, Verdict, lock};

use super::start::Start;
use super::{dialects, repair, stop_signal};
use crate::logging;
use crate::metrics::Metrics;
use crate::options::{Options, number};
use crate::recorder::Recorder;
use crate::report::{Outcome, Output, Through};
use crate::script::Script;
use crate::server::{self, Site, View};
use crate::store::Store;

const LOG_PROGRESS_EVERY: Duration = Duration::from_secs(10);

struct Check {
    options: Options,
    settings: Settings,
    recorder: Arc<Recorder>,
    metrics: Arc<Metrics>,
    /// The present connection, and the rows that the catalog expects.
    current: Mutex<Option<(Arc<Checker>, u64)>>,
    output: Mutex<Option<Output>>,
}

pub async fn run(mut options: Options) -> Result<u8> {
    Output::format(&options)?;
    let keep_runs = options.value("keep-runs", number(1, u32::MAX))?;
    let store = Arc::new(Store::open(&options.state_dir()?)?);
    let Start { settings, run, tables, servers, claim: _claim } = Start::new(&mut options, &store)?;
    let recorder = Arc::new(Recorder::new(run, tables, store, keep_runs, dialects(&settings)));
    let (current, output) = Default::default();
    let check = Arc::new(Check { options, settings, recorder, metrics: Arc::new(Metrics::new()?), current, output });
    if let Some(address) = check.options.text("metrics-listen") {
        let (metrics, check) = (check.metrics.clone(), check.clone());
        server::serve(address, Site { metrics, view: Box::new(move || check.view()), board: None }).await?;
    }
    let stop = stop_signal()?;
    let ended = tokio::select! {
        ended = check.passes(servers) => ended,
        () = check.show_progress() => Ok(()),
        () = stop => Err(anyhow::anyhow!("stopped by a signal")),
    };
    logging::progress_bar().into_iter().for_each(|bar| bar.finish_and_clear());
    check.disconnect().await;
    // With no output open, the check never began.
    let Some(mut output) = lock(&check.output).take() else { return ended.map(|()| Outcome::Incomplete.exit_code()) };
    let reason = ended.err().map(|error| format!("{error:#}. --resume goes on from here"));

    output.report(check.recorder.finish(reason))
}

impl Check {
    /// A gap in the log or a failover ends a pass, and the next goes on with what is left.
    async fn passes(&self, mut known: Option<[String; 2]>) -> Result<()> {
        for failures in 0.. {
            let error = match self.pass(&mut known).await {
                Err(error) if failures < self.settings.retries && lock(&self.output).is_some() => error,
                ended => return ended,
            };
            let kind = error.downcast_ref::<proto::Error>().map(|error| error.kind);
            let is_reconnecting = failures > 0 && lock(&self.current).is_none() && kind == Some(ErrorKind::Transient);
            if !matches!(kind, Some(ErrorKind::Gap | ErrorKind::Moved)) && !is_reconnecting {
                return Err(error);
            }
            let follows_up = |checker: &Checker| checker.link.log.as_ref().is_ok_and(|log| log.wants_catch_up());
            if lock(&self.current).as_ref().is_some_and(|(checker, _)| follows_up(checker)) {
                // What has changed in the rows that were read is no longer known, so none of them counts.
                known = Some(Default::default());
            }
            tracing::warn!(%error, "connecting again");
            self.disconnect().await;
            tokio::time::sleep(check::pause_after(failures)).await;
        }
        Ok(())
    }

    async fn pass(&self, known: &mut Option<[String; 2]>) -> Result<()> {
        let preflight = Preflight::connect(&self.settings, None).await?;
        let Survey { jobs, objects, blind_spots, .. } = &preflight.survey;
        if jobs.is_empty() && objects.is_empty() && blind_spots.is_empty() {
            bail!("there is no table to check. Look at --include and --exclude, and at what the account may read");
        }
        let (checker, mut survey) = Checker::open(preflight, self.metrics.clone(), |_, _| ()).await?;
        let context = checker.context();
        tracing::info!(run = self.settings.run, method = context.method, fence = context.fence, "checking");
        context.notes.iter().for_each(|note| tracing::info!("{note}"));
        if context.fence == "none" && self.settings.rechecks > 0 {
            let wait = self.settings.max_lag;
            tracing::info!(
                "with no fence, a difference counts after {wait:?} (--max-lag); for data at rest, add --rechecks 0"
            );
        }
        let afresh = {
            let mut run = lock(&self.recorder.run);
            // What was read on other servers says nothing of these.
            let is_other =
                |known: [String; 2]| context.servers.iter().zip(known).any(|(now, known)| !now.answers_to(&known));
            let afresh = known.replace(context.servers.clone().map(|server| server.instance)).is_some_and(is_other);
            if afresh {
                (run.passed, run.report.only_failed, run.report.verified_through) = Default::default();
            }
            run.report.set_context(&context);
            (run.target_replicates, run.footing) = (checker.link.target_replicates(), Some(Footing::of(&checker.link)));
            survey.jobs.retain(|job| !run.passed.contains(&job.name));
            afresh
        };
        self.open_files(&checker)?;
        let expected = survey
            .jobs
            .iter()
            .filter_map(|job| job.plan.as_ref().ok())
            .map(|plan| plan.source.table.estimated_rows)
            .sum();
        *lock(&self.current) = Some((checker.clone(), self.share_of(expected)));
        let from = self.recorder.begin(&survey, afresh);
        let is_whole = from.is_empty() && lock(&self.recorder.run).passed.is_empty();
        if let Some(caught_up) = checker.run(survey, from, is_whole, self.recorder.clone()).await? {
            let report = &mut lock(&self.recorder.run).report;
            report.verified_through = Some(Through::of(Some(&caught_up.point), caught_up.point.time));
            report.notes.extend(caught_up.note);
        }
        Ok(())
    }

    /// Only now that the check can run, so that a typo costs nobody the last report. Each pass finds all
    /// differing rows again, so it starts the script again.
    fn open_files(&self, checker: &Checker) -> Result<()> {
        if let Some(path) = self.options.text("repair-sql") {
            let audience = repair::audience(&self.options, &self.settings, &checker.link)?;
            *lock(&self.recorder.script) = Some(Script::create(Some(path), audience, &self.settings.run)?);
        }
        *lock(&self.output) = Some(Output::open(&self.options)?);
        Ok(())
    }

    async fn disconnect(&self) {
        let current = lock(&self.current).take();
        if let Some((checker, _)) = current {
            checker.close().await;
        }
    }

    fn share_of(&self, rows: u64) -> u64 {
        let percent = self.settings.scope.percent().unwrap_or(100.0);
        (rows as f64 * percent / 100.0) as u64 / self.settings.part.map_or(1, |part| part.count.into())
    }

    /// The rows done and expected. The catalog's figure is a guess, so it never reads as finished.
    fn progress(&self) -> (u64, u64) {
        let done = self.recorder.rows_done();
        (done, lock(&self.current).as_ref().map_or(0, |current| current.1).max(done + done / 50 + 1))
    }

    async fn show_progress(&self) {
        let (bar, since, mut logged) = (logging::progress_bar(), Instant::now(), Instant::now());
        loop {
            tokio::time::sleep(Duration::from_millis(250)).await;
            let (done, expected) = self.progress();
            let rate = (self.metrics.rows.get() as f64 / since.elapsed().as_secs_f64()) as u64;
            if let Some(bar) = bar {
                bar.set_length(expected);
                bar.set_message(format!("{} rows/s", HumanCount(rate)));
                bar.set_position(done);
            } else if logged.elapsed() >= LOG_PROGRESS_EVERY {
                let eta_seconds = (expected - done).checked_div(rate);
                tracing::info!(
                    rows = done,
                    percent = 100 * done / expected,
                    rows_per_second = rate,
                    eta_seconds,
                    "progress"
                );
                logged = Instant::now();
            }
        }
    }

    fn view(&self) -> View {
        let (mut report, (done, expected)) = (self.recorder.report(), self.progress());
        if report.finished.is_none() || report.tables_with(Verdict::Undecided) > 0 {
            report.verified_through = None;
        }
        let lags = lock(&self.current).as_ref().map(|(checker, _)| checker.lags());
        View {
            report,
            progress: done as f64 / expected as f64,
            is_ready: lags.is_some(),
            lags: lags.unwrap_or_default(),
            is_standby: false,
        }
    }
}

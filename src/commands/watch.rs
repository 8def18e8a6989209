//! `rowproof watch`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use check::watch::{Board, Phase, Watch};
use check::{Scope, Settings};

use super::{dialects, job_key, new_run_id, stop_signal};
use crate::metrics::Metrics;
use crate::options::{Options, duration};
use crate::report::{Report, TableReport, Through};
use crate::server::{self, Site, View};
use crate::store::{Checkpoints, Store};

const DEFAULT_ADDRESS: &str = "127.0.0.1:9723";
const LOG_PROGRESS_EVERY: Duration = Duration::from_secs(30);

pub async fn run(options: &Options) -> Result<u8> {
    let settings = Settings { fail_fast: false, all_rows: false, ..options.settings(&new_run_id())? };
    if settings.scope != Scope::Full {
        bail!("watch checks every row, so it takes no --scope or --sample");
    }
    let resweep = options.value("resweep", duration(Duration::from_secs(1)))?;
    let keeper = Checkpoints {
        store: Store::open(&options.state_dir()?)?,
        job: job_key(&settings)?,
        redact: options.switch("redact")?,
    };
    let (metrics, board) = (Arc::new(Metrics::new()?), Arc::new(Board::default()));
    let (head, seen, sides) = (Report::begin(&settings, options.text("label")), board.clone(), dialects(&settings));
    let site = Site {
        metrics: metrics.clone(),
        view: Box::new(move || view(&head, &seen, sides)),
        board: Some(board.clone()),
    };
    server::serve(options.text("metrics-listen").unwrap_or(DEFAULT_ADDRESS), site).await?;
    let stop = stop_signal()?;
    let watch = Watch {
        settings,
        resweep,
        observer: metrics.clone(),
        checkpoint: keeper.last()?,
        keeper: Arc::new(keeper),
        board: board.clone(),
    };
    let ended = tokio::select! {
        error = watch.run() => Err(error.into()),
        () = log_progress(&board, &metrics) => Ok(0),
        () = stop => Ok(0),
    };
    board.close_links().await;
    ended.inspect(|_| tracing::info!("stopped"))
}

fn view(head: &Report, board: &Board, dialects: [&dyn engines::Dialect; 2]) -> View {
    let (status, mut report) = (board.status(), head.clone());
    status.context.iter().for_each(|context| report.set_context(context));
    report.verified_through = status.verified.as_ref().map(|mark| Through::of(mark.point.as_ref(), mark.time));
    report.reason =
        status.trouble.clone().or_else(|| status.verified.is_none().then(|| "not every row has been read yet".into()));
    report.tables = status.tables.iter().map(|table| TableReport::of(table, dialects)).collect();
    report.conclude();
    let (is_ready, is_standby) = (status.phase == Phase::Watching, status.phase == Phase::Standby);
    View { report, progress: status.progress, lags: status.lags, is_ready, is_standby }
}

async fn log_progress(board: &Board, metrics: &Metrics) {
    loop {
        tokio::time::sleep(LOG_PROGRESS_EVERY).await;
        let status = board.status();
        let through = status.verified.as_ref().and_then(|mark| mark.point.as_ref()).map(|point| point.name.as_str());
        let verdict = crate::report::Outcome::from(status.verdict()).name();
        tracing::info!(
            verdict,
            through,
            swept_percent = (100.0 * status.progress) as u64,
            rows = metrics.rows.get(),
            "progress"
        );
    }
}

//! The HTTP side: metrics, probes, the status page and the gate. Nothing here shows a row value.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Json, Response};
use axum::routing::get;
use check::watch::Board;
use serde::{Deserialize, Serialize};

use crate::metrics::Metrics;
use crate::options::duration;
use crate::report::{Outcome, Report, Through};

/// How things stand at this moment.
pub struct View {
    pub report: Report,
    pub progress: f64,
    /// The target's, and the log reader's.
    pub lags: [Option<Duration>; 2],
    /// Connected to both servers, and at work.
    pub is_ready: bool,
    pub is_standby: bool,
}

pub struct Site {
    pub metrics: Arc<Metrics>,
    pub view: Box<dyn Fn() -> View + Send + Sync>,
    /// Only `watch` has a gate.
    pub board: Option<Arc<Board>>,
}

/// What `/gate` answers.
#[derive(Debug, Serialize, Deserialize)]
pub struct GateAnswer {
    pub format: u32,
    pub verdict: Outcome,
    pub reason: Option<String>,
    pub verified_through: Option<Through>,
    /// What narrows the verdict's meaning, such as `--part`.
    pub qualifiers: Vec<String>,
    /// What the verdict takes on trust.
    #[serde(default)]
    pub assumes: Vec<String>,
    /// A line on each of the first tables that are not consistent.
    pub tables: Vec<String>,
}

/// A port alone, or `:PORT`, is on loopback.
pub async fn serve(address: &str, site: Site) -> Result<()> {
    let port = address.trim_start_matches(':');
    let address = if port.parse::<u16>().is_ok() { format!("127.0.0.1:{port}") } else { address.to_owned() };
    let listener = tokio::net::TcpListener::bind(&address)
        .await
        .with_context(|| format!("cannot listen on {address} (--metrics-listen)"))?;
    tracing::info!(address = %listener.local_addr()?, "serving metrics");
    let routes = axum::Router::new()
        .route("/", get(page))
        .route("/metrics", get(metrics))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/gate", get(gate))
        .with_state(Arc::new(site));
    tokio::spawn(async move { axum::serve(listener, routes).await });
    Ok(())
}

async fn page(State(site): State<Arc<Site>>) -> Html<String> {
    let mut report = (site.view)().report;
    for table in &mut report.tables {
        (table.rows, table.chunks, table.rows_capped) = (Vec::new(), Vec::new(), false);
    }
    report.redacted = true;
    Html(report.html(true))
}

async fn metrics(State(site): State<Arc<Site>>) -> Response {
    match site.metrics.scrape(&(site.view)()) {
        Ok(text) => ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

async fn ready(State(site): State<Arc<Site>>) -> (StatusCode, String) {
    match (site.view)() {
        View { is_ready: true, .. } => (StatusCode::OK, "ready\n".into()),
        view => (StatusCode::SERVICE_UNAVAILABLE, view.report.reason.unwrap_or_default() + "\n"),
    }
}

async fn gate(State(site): State<Arc<Site>>, Query(query): Query<HashMap<String, String>>) -> Response {
    let Some(board) = &site.board else {
        return (StatusCode::NOT_FOUND, "only `rowproof watch` has a gate\n").into_response();
    };
    let timeout = match duration(Duration::ZERO)(query.get("timeout").map_or("30s", String::as_str)) {
        Ok(timeout) => timeout,
        Err(why) => return (StatusCode::BAD_REQUEST, format!("timeout: {why}\n")).into_response(),
    };
    let (verdict, status) = board.gate(timeout).await;
    let failed = status.tables.iter().filter(|table| table.verdict() != proto::Verdict::Consistent).take(50);
    let line = |table: &check::TableResult| {
        let rows = Some(table.counts().differing()).filter(|rows| *rows > 0).map(|rows| format!("{rows} rows differ"));
        let structure =
            table.structure.iter().find(|diff| !diff.waived).map(|diff| format!("{} {} differs", diff.kind, diff.name));
        let why: Vec<String> = [rows, structure, table.reason().map(String::from)].into_iter().flatten().collect();
        format!("{}: {}: {}", table.name, table.verdict().name(), why.join("; "))
    };
    let late = format!("not all changes up to the source's present position were verified within {timeout:?}");
    let (verdict, report) = (Outcome::from(verdict), (site.view)().report);
    Json(GateAnswer {
        format: 1,
        verdict,
        reason: status.trouble.clone().or((verdict == Outcome::Incomplete).then_some(late)),
        verified_through: status.verified.as_ref().map(|mark| Through::of(mark.point.as_ref(), mark.time)),
        qualifiers: report.qualifiers(),
        assumes: report.assumes,
        tables: failed.map(line).collect(),
    })
    .into_response()
}

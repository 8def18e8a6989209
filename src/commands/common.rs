//! What several commands need.

use anyhow::Result;
use check::Settings;
use engines::Dialect;
use tokio::signal::unix::{SignalKind, signal};

pub fn new_run_id() -> String {
    ulid::Ulid::generate().to_string()
}

pub fn dialects(settings: &Settings) -> [&'static dyn Dialect; 2] {
    [&settings.source, &settings.target].map(engines::dialect)
}

/// Equal for two runs that check the same thing, so that one can go on from the other.
pub fn job_key(settings: &Settings) -> Result<String> {
    let Settings { source, target, rules, scope, ignore_extra, structure, part, .. } = settings;

    let urls = [source, target].map(ToString::to_string);
    // Only where it is given, so that the keys of stored runs still match.
    let leniency =
        if settings.leniency.is_strict() { String::new() } else { serde_json::to_string(&settings.leniency)? };
    Ok(serde_json::to_string(&(
        urls,
        rules,
        scope.name(),
        scope.percent(),
        ignore_extra,
        structure,
        part.map(|part| part.to_string()),
    ))? + &leniency
        + if settings.cutover { " cutover" } else { "" })
}

/// From this call on, SIGTERM and SIGINT resolve the future and no longer end the process.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

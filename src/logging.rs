//! Logs and the progress bar, both on standard error.

use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use tracing::Level;

static BAR: LazyLock<ProgressBar> = LazyLock::new(ProgressBar::hidden);
static IS_JSON: AtomicBool = AtomicBool::new(false);

/// Lifts the bar for each log line.
struct Stderr;

impl Write for Stderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // A closed or full standard error must not end a check.
        drop(BAR.suspend(|| io::stderr().write_all(line)));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn start(json: bool, level: Level) {
    IS_JSON.store(json, Relaxed);
    let builder = tracing_subscriber::fmt().with_writer(|| Stderr).with_max_level(level).with_target(false);
    match json {
        true => builder.json().flatten_event(true).init(),
        false => builder.with_ansi(io::stderr().is_terminal()).init(),
    }
}

pub fn fatal(message: &str) {
    match IS_JSON.load(Relaxed) {
        true => tracing::error!("{message}"),
        false => drop(writeln!(Stderr, "error: {message}")),
    }
}

/// `None` unless standard error is a terminal.
pub fn progress_bar() -> Option<&'static ProgressBar> {
    if !io::stderr().is_terminal() || IS_JSON.load(Relaxed) {
        return None;
    }
    let style = ProgressStyle::with_template("{wide_bar} {percent:>3}%  {human_pos} rows  {msg}  ETA {eta}");
    BAR.set_style(style.ok()?);
    BAR.set_draw_target(ProgressDrawTarget::stderr());
    Some(&BAR)
}

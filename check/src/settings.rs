use std::time::Duration;

use agent::{Limits, Part};
use comparator::Rules;
use engines::Address;
use proto::{HashAt, Leniency};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Auto,
    Builtin,
    Independent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FenceChoice {
    Auto,
    Replica,
    Row,
    None,
}

impl FenceChoice {
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Replica => "replica",
            Self::Row => "row",
            Self::None => "none",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    Full,
    /// This percentage of each table's chunks.
    Sample(f64),
    /// Which rows there are, and not their values.
    Count,
}

impl Scope {
    pub fn percent(self) -> Option<f64> {
        if let Self::Sample(percent) = self { Some(percent) } else { None }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Full => "full",
            Self::Sample(_) => "sample",
            Self::Count => "count",
        }
    }
}

/// docs/options.md says what each means.
#[derive(Clone, Debug)]
pub struct Settings {
    pub run: String,
    pub source: Address,
    pub target: Address,
    pub rules: Rules,
    pub leniency: Leniency,
    /// An option that names no table or column is an error.
    pub names_must_match: bool,
    pub method: Method,
    pub fence: FenceChoice,
    pub scope: Scope,
    pub ignore_extra: bool,
    pub structure: bool,
    pub part: Option<Part>,
    pub threads: usize,
    pub chunk_rows: Option<u64>,
    pub hash_at: HashAt,
    /// Salts the hashes and places the sample.
    pub seed: u32,
    pub rechecks: u32,
    pub recheck_interval: Duration,
    pub query_timeout: Duration,
    pub retries: u32,
    pub fail_fast: bool,
    pub max_lag: Duration,
    pub catch_up: Duration,
    pub pause_lag: Option<Duration>,
    pub limits: Limits,
    /// How many differing rows of a table are kept with their values.
    pub row_cap: usize,
    /// Every differing row is wanted with its values, for a repair.
    pub all_rows: bool,
}

impl Settings {
    /// How many differing rows are judged one by one, even where the report lists fewer.
    pub(crate) fn rows_kept(&self) -> usize {
        self.row_cap.max(100)
    }

    /// How much earlier than a write before it parallel appliers are taken to bring a heartbeat row.
    pub fn row_fence_slack(&self) -> Duration {
        self.recheck_interval.saturating_mul(self.rechecks).min(self.max_lag)
    }
}

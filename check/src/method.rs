//! Chooses the method from what the servers offer. Writes nothing.

use std::sync::Arc;

use comparator::Selection;
use engines::{Ledger, Link, Manners, Resume};
use proto::{ErrorKind, Result};
use replayer::Follower;

use crate::facts::{self, Fact, Standing};
use crate::repair::Footing;
use crate::survey::{Survey, survey};
use crate::{FenceChoice, Method, Settings};

/// Both servers connected, the log opened, and the catalogs read, in that order: so the log has all DDL that
/// the catalogs lack.
pub struct Preflight {
    pub settings: Settings,
    pub link: Link,
    /// Or why the log cannot be read.
    pub follower: Result<Arc<Follower>>,
    pub survey: Survey,
    pub(crate) selection: Selection,
}

pub struct Decision {
    /// `Some` for the built-in check.
    pub ledger: Option<Arc<dyn Ledger>>,
    pub why: String,
}

impl Decision {
    pub fn method(&self) -> &'static str {
        if self.ledger.is_some() { "builtin" } else { "independent" }
    }
}

impl Preflight {
    /// With `from`, fails with `ErrorKind::Gap` if the log no longer reaches back that far.
    pub async fn connect(settings: &Settings, from: Option<&Resume>) -> Result<Self> {
        let selection = Selection::new(&settings.rules)?;
        admit_options(settings)?;
        let link = Self::link(settings).await?;
        let follower = match &link.log {
            Ok(log) if settings.rechecks == 0 && !log.delay().is_zero() => {
                Err(ErrorKind::Setup.because("it is slow to come, and --rechecks 0 asks for no waiting"))
            }
            Ok(log) => Follower::open(log.clone(), from, settings.max_lag.max(log.delay())).await,
            Err(why) => Err(why.clone()),
        };
        if let Some(error) = follower.as_ref().err().filter(|error| error.kind != ErrorKind::Setup) {
            return Err(error.clone());
        }
        let survey = survey(settings, &selection, &link, settings.names_must_match).await?;
        Ok(Self { settings: settings.clone(), link, follower, survey, selection })
    }

    pub async fn link(settings: &Settings) -> Result<Link> {
        let manners = Manners { run: settings.run.clone(), query_timeout: settings.query_timeout };
        engines::connect(&settings.source, &settings.target, &manners).await
    }

    /// Fails, with the remedy, if the built-in check cannot run here without harm.
    pub async fn builtin(&self) -> Result<Arc<dyn Ledger>> {
        let ledger = self.link.ledger.clone()?;
        self.follower.as_ref().map_err(Clone::clone)?;
        ledger.preflight().await?;
        Ok(ledger)
    }

    pub async fn decide(&self) -> Result<Decision> {
        let independent = |why: String| Decision { ledger: None, why };
        let exists = async || match &self.link.ledger {
            Ok(ledger) => ledger.exists().await,
            Err(_) => Ok(false),
        };
        let decision = match self.settings.method {
            Method::Builtin => Decision { ledger: Some(self.builtin().await?), why: "as asked".into() },
            Method::Independent => independent("as asked".into()),
            // Other replicas cannot be seen from here, so only the user can vouch for a first write.
            Method::Auto if !exists().await? => independent(match &self.link.ledger {
                Ok(_) => "the checksum tables do not exist; --method builtin creates them".into(),
                Err(why) => why.to_string(),
            }),
            Method::Auto => match self.builtin().await {
                Ok(ledger) => {
                    Decision { ledger: Some(ledger), why: "the checksum tables exist and are safe to use".into() }
                }
                Err(error) if error.kind == ErrorKind::Setup => independent(format!("builtin is ruled out: {error}")),
                Err(error) => return Err(error),
            },
        };
        match (self.settings.fence, &self.link.replica) {
            (FenceChoice::Row, _) if decision.ledger.is_none() => {
                Err(ErrorKind::Setup.because("--fence row needs the heartbeat row that --method builtin writes"))
            }
            (FenceChoice::Replica, Err(why)) => {
                Err(ErrorKind::Setup.because(format!("--fence replica cannot be used: {why}")))
            }
            _ => Ok(decision),
        }
    }

    /// What a verdict behind this fence would rest on.
    pub fn facts(&self, fence: FenceChoice) -> Vec<(Fact, Standing)> {
        facts::list(&self.link, self.follower.clone().map(drop), fence, &self.settings)
    }

    /// The fence for a decision. It is final only once the checksum tables exist.
    pub async fn fence(&self, decision: &Decision) -> Result<FenceChoice> {
        Ok(match (self.settings.fence, &decision.ledger) {
            // A row that is repaired while it is on its way stops the applier, whatever the user takes for granted.
            _ if self.settings.all_rows && Footing::of(&self.link).needs_fence => FenceChoice::Replica,
            (FenceChoice::Auto, _) if self.link.replica.is_ok() => FenceChoice::Replica,
            (FenceChoice::Auto, Some(ledger)) if ledger.is_carried().await? => FenceChoice::Row,
            (FenceChoice::Auto, _) => FenceChoice::None,
            (chosen, _) => chosen,
        })
    }
}

/// An option that the engine could only ignore is refused.
fn admit_options(settings: &Settings) -> Result<()> {
    let (dialect, rules) = (engines::dialect(&settings.source), &settings.rules);
    let of_columns = [
        ("--ignore-column", !rules.ignore_column.is_empty()),
        ("--only-column", !rules.only_column.is_empty()),
        ("--key", !rules.key.is_empty()),
        ("--float-tolerance, --time-zone, --empty-as-null and --zero-dates-as-null", !settings.leniency.is_strict()),
    ];
    if let Some((option, _)) = of_columns.iter().find(|(_, is_given)| *is_given && !dialect.has_columns()) {
        return Err(ErrorKind::Setup.because(format!(
            "documents are paired by their ids and compared whole, so leave out {option}. --scope count compares the \
             ids alone"
        )));
    }
    rules.filter.iter().filter_map(|rule| rule.split_once('=')).try_for_each(|(_, filter)| dialect.admit_filter(filter))
}

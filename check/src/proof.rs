//! When a difference may be reported although the fence is not exact.
//!
//! A ticket's slack is how long the target may go on lacking a write after the fence has passed. A row is
//! convicted only if the target was read at least that long after the version it lacks was written.

use std::time::{Duration, Instant};

use proto::{ErrorKind, Result, Row, Value, lock};
use replayer::Ticket;

use crate::{Checker, FenceChoice};

const FIRST_PATIENCE: Duration = Duration::from_millis(200);

/// Why a row is left undecided.
pub const NO_LOG: &str = "the source's log does not cover this table";
pub const INCOMPLETE: &str = "the log leaves out values of rows that kept changing";
pub const NO_FENCE: &str = "rows changed during the check, and nothing tells whether the target has caught up";
pub const TWINS: &str = "identical rows kept changing in a table with no key";

/// How long to wait, in the next look, between reading the source and reading the target.
pub fn grown(patience: Duration, slack: Duration) -> Duration {
    (patience * 3).max(FIRST_PATIENCE).min(slack.max(FIRST_PATIENCE / 4))
}

impl Checker {
    /// `--rechecks 0` asks for what one look shows.
    pub(crate) fn slack(&self, ticket: &Ticket) -> Duration {
        if self.settings.rechecks == 0 { Duration::ZERO } else { ticket.slack }
    }

    /// For something that has differed since `since`. If it has not lasted long enough, pauses before saying so.
    pub(crate) async fn has_outlasted_lag(&self, since: Instant) -> Result<bool> {
        let ticket = self.fence.ticket().await?;
        let rest = self.slack(&ticket).saturating_sub(since.elapsed());
        if rest.is_zero() && self.may_report(&ticket, false).await? {
            return Ok(true);
        }
        tokio::time::sleep((since.elapsed() / 2).min(rest).max(FIRST_PATIENCE)).await;
        Ok(false)
    }

    /// The last step before a difference counts. False if it is too early to tell; `ErrorKind::Lag` if the target may
    /// just be behind. With `hasty`, the target has already shown that it is not.
    pub(crate) async fn may_report(&self, ticket: &Ticket, hasty: bool) -> Result<bool> {
        let [source, target] = self.guard.roles(&self.link).await?;
        if self.settings.rechecks == 0 || hasty {
            return Ok(true);
        }
        let unsure = |why: String| {
            ErrorKind::Lag
                .because(format!("rows differ, and may be on their way: {why}. If none are, add --fence none"))
        };
        if let Some(why) = self.fence.unproved() {
            return Err(unsure(format!("target: {why}")));
        }
        if !ticket.is_blind() {
            return Ok(true);
        }
        if let Some(is_moving) = self.target_is_moving().await? {
            return Ok(is_moving);
        }
        // Whatever the target replicates from may be fed by the source.
        let delay = (target.delay >= self.settings.max_lag && !target.delay.is_zero())
            .then(|| format!("it applies changes with a delay of {:?}", target.delay));
        let upstream = source.unread.filter(|_| self.link.target_replicates()).map(|why| format!("source: {why}"));
        match target.stopped.or(delay).map(|why| format!("target: {why}")).or(upstream) {
            Some(why) if self.settings.fence == FenceChoice::Auto => Err(unsure(why)),
            _ => Ok(true),
        }
    }

    /// With no fence, a stopped task looks like damage. So the target must show one of the source's recent writes.
    /// `None` if none is known, false if it is too early to tell, and `ErrorKind::Lag` if it shows none.
    async fn target_is_moving(&self) -> Result<Option<bool>> {
        let Some(follower) = &self.follower else { return Ok(None) };
        let max_lag = self.settings.max_lag;
        let witnesses = follower.witnesses();
        let Some(oldest) = witnesses.first().map(|witness| witness.written) else { return Ok(None) };
        if lock(&self.sign_of_life).is_some_and(|written| written >= oldest || written.elapsed() < 2 * max_lag) {
            return Ok(Some(true));
        }
        for witness in &witnesses {
            let Some(plan) = self.plan(&witness.table) else { continue };
            let keys = [witness.key.clone()];
            match tokio::try_join!(self.source.rows(&plan.source, &keys), self.target.rows(&plan.target, &keys)) {
                Ok((source, target))
                    if !source.is_empty() && source.iter().map(contents).eq(target.iter().map(contents)) =>
                {
                    return Ok(Some(true));
                }
                Err(error) if error.kind == ErrorKind::Transient => return Err(error),
                _ => {}
            }
        }
        if oldest.elapsed() < max_lag {
            return Ok(Some(false));
        }
        Err(ErrorKind::Lag.because(format!(
            "the target shows none of the source's recent writes: its replication is stopped, or more than {max_lag:?} \
             behind (--max-lag)"
        )))
    }
}

/// Without its version, which is each server's own.
pub fn contents(row: &Row) -> (&[Value], bool) {
    (&row.values, row.in_filter)
}

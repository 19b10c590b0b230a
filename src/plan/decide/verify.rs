//! How an upgrade that is applied, and may yet be rolled back, has fared.

use std::time::Duration;

use jiff::Timestamp;

use crate::addon::lifecycle::{Lifecycle, Protection, Steady};
use crate::plan::facts::{AddonFacts, Verdict};

pub enum Finding {
    /// It has been Ready for long enough.
    Proven,
    /// It goes on being verified, with this protection.
    Open(Protection),
    /// Takes the cause.
    Failed(String),
    /// It is past its deadline and not Ready, by a sign that is too loose to roll back for.
    Doubtful(String),
    /// It is past its deadline, and cannot be read.
    Unknown,
}

pub fn verify(addon: &AddonFacts, protection: &Protection, now: Timestamp) -> Finding {
    let (verdict, after) = (&addon.verdict, Duration::from_secs(protection.seconds));
    let is_overdue = protection.deadline.is_some_and(|it| it <= now);
    let steady = protection.steady.as_ref();
    let restart = steady.and_then(|it| addon.restarts.since(&it.restarts));
    let with = |steady| {
        Finding::Open(Protection {
            steady,
            ..protection.clone()
        })
    };
    // A node that joins or drains does not stop a clock that is running.
    let has_lasted =
        steady.is_some() && restart.is_none() && (verdict.works() || verdict.transit().is_some());
    let awaited_until = verdict
        .transit()
        .filter(|it| it.is_rolled_out)
        .and_then(|it| it.awaited_since?.checked_add(after).ok());
    match (verdict, restart) {
        _ if verdict.works() && protection.min_ready().is_zero() => Finding::Proven,
        _ if has_lasted && protection.steady_until().is_some_and(|it| it <= now) => Finding::Proven,
        _ if has_lasted => with(steady.cloned()),
        (_, Some(restart)) if is_overdue => Finding::Failed(format!(
            "not Ready for {:?} on end after {after:?}: {restart}",
            protection.min_ready()
        )),
        // One that is Ready at its deadline is given the time to stay so.
        _ if verdict.starts_the_clock() => with(Some(Steady {
            since: now,
            restarts: addon.restarts.fingerprint(),
        })),
        (Verdict::Unknown, _) if !is_overdue => with(steady.cloned()),
        _ if !is_overdue => with(None),
        // The rest is Ready, and a pod on a new node has as long as the others had.
        _ if awaited_until.is_some_and(|it| it > now) => Finding::Open(Protection {
            deadline: awaited_until,
            steady: None,
            ..protection.clone()
        }),
        (Verdict::Failing(why) | Verdict::InTransit(why, _), _) => Finding::Failed(format!(
            "not Ready after {after:?}: {}",
            addon.with_exit_code(why)
        )),
        (Verdict::Doubtful(why), _) => Finding::Doubtful(why.clone()),
        _ => Finding::Unknown,
    }
}

impl AddonFacts {
    /// Whether the revision that runs counts as one that works.
    pub fn has_proved_itself(&self, now: Timestamp) -> bool {
        match &self.installed.lifecycle {
            Lifecycle::Verifying { protection, .. } => {
                matches!(verify(self, protection, now), Finding::Proven)
            }
            _ => self.verdict.works(),
        }
    }

    /// Between two crashes, a pod's own state does not say how it ended.
    pub fn with_exit_code(&self, why: &str) -> String {
        match self.restarts.since(&Default::default()) {
            Some(restart) if !why.contains("exit code") => format!("{why}; {restart}"),
            _ => why.to_owned(),
        }
    }
}

//! Follows an upgrade that is rolled back if it fails, from its apply until it is Ready.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use semver::Version;

use super::desired::{DesiredAddon, DesiredState};
use super::{AddonPlan, Policy};
use crate::addon::overrides;
use crate::addon::record::AddonKey;
use crate::addon::rollback::{Rollout, label};
use crate::k8s::object::text_at;

/// What a pass does about an upgrade that is rolled back if it fails.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RolloutStep {
    /// Apply it, and put off its prune and its node marks.
    Apply(Rollout),
    Wait(Rollout),
    /// It is Ready, so do what was put off.
    Finish,
}

/// How the revision that runs is doing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Verdict {
    /// It was not looked at, or could not be read.
    #[default]
    Unknown,
    Ready,
    /// It works, and some of its pods are still an earlier revision's.
    AwaitsNodeRoll,
    /// Not Ready, by a sign that is too loose to roll back for.
    Doubtful(String),
    Failing(String),
}

impl DesiredState {
    pub fn note_verdicts(&mut self, mut verdicts: HashMap<AddonKey, Verdict>) {
        for addon in &mut self.addons {
            if let Some(verdict) = verdicts.remove(&addon.key) {
                addon.verdict = verdict;
            }
        }
    }
}

impl DesiredAddon {
    /// The stored rollout, if it is of the revision that the channel still offers.
    pub fn own_rollout(&self) -> Option<&Rollout> {
        let rollout = self.installed.rollout.as_ref();
        rollout.filter(|rollout| self.rollback.is_none() && rollout.revision == self.revision())
    }

    /// Takes the next step of a stored rollout. The result is a warning.
    pub fn follow_rollout(&mut self, now: Timestamp, server: &Version) -> Option<String> {
        let mut rollout = self.own_rollout()?.clone();
        let state = self.installed.state().cloned().unwrap_or_default();
        let stuck = state
            .hooks
            .as_ref()
            .map(|hooks| &hooks.waiting)
            .filter(|it| !it.is_empty());
        let failure = stuck.map_or(state.failure.clone(), |why| {
            format!("not done in time: {why}")
        });
        let is_overdue = rollout.is_overdue(now);
        let is_finishing = rollout.applied && self.installed.unfinished().is_some();
        let warning = match self.verdict.clone() {
            _ if !rollout.applied => {
                self.rollout = Some(RolloutStep::Apply(rollout.clone()));
                return (is_overdue && !failure.is_empty())
                    .then(|| self.roll_back_for(&failure, &rollout, server).err())?;
            }
            verdict
                if is_finishing || matches!(verdict, Verdict::Ready | Verdict::AwaitsNodeRoll) =>
            {
                (self.entry.needs_rolling_update, self.rollout) =
                    (rollout.nodes, Some(RolloutStep::Finish));
                return None;
            }
            Verdict::Failing(why) if is_overdue && self.history.is_some() => {
                let cause = format!(
                    "not Ready after {:?}: {why}",
                    Duration::from_secs(rollout.seconds)
                );
                let refusal = self.roll_back_for(&cause, &rollout, server).err()?;
                rollout.deadline = None;
                Some(refusal)
            }
            Verdict::Doubtful(why) if is_overdue => {
                rollout.deadline = None;
                Some(format!(
                    "it is not Ready by its deadline, and is not rolled back for so loose a sign: {why}. Its prune and node marks go on waiting; say what counts with {}",
                    overrides::advice(&self.key.name, "health: […]")
                ))
            }
            _ => is_overdue.then(|| "its deadline has passed, and it is not rolled back while its objects or its history cannot be read".to_owned()),
        };
        self.rollout = Some(RolloutStep::Wait(rollout));
        warning
    }

    pub fn rollback_after(&self, policy: &Policy) -> Option<Duration> {
        self.entry
            .rollback
            .map(|it| it.after)
            .or(policy.rollback_after)
    }

    /// Whether the channel's revision would replace one that is recorded.
    pub fn begins_upgrade(&self) -> bool {
        self.applies_now()
            && self.rollback.is_none()
            && self.rollout.is_none()
            && self.installed.record.is_some()
            && (self.replaces_a_revision() || self.installed.rollout.is_some())
    }

    /// Has an upgrade that begins rolled back if it fails. The error says why it will not be.
    pub fn protect(
        &mut self,
        policy: &Policy,
        now: Timestamp,
        server: &Version,
    ) -> Result<(), String> {
        // A fix for a revision that has not proved itself falls back to the same one.
        let earlier = self.installed.rollout.clone();
        let inherited = earlier
            .as_ref()
            .and_then(|it| self.history.as_ref()?.numbered(it.fallback))
            .cloned();
        if let Some(earlier) = &earlier {
            if inherited
                .as_ref()
                .is_some_and(|fallback| fallback.revision == self.revision())
            {
                // No node has rolled away from it.
                self.entry.needs_rolling_update = None;
                return Ok(());
            }
            self.entry.needs_rolling_update = self.entry.needs_rolling_update.or(earlier.nodes);
        }
        let asked = self
            .rollback_after(policy)
            .map(|after| after.as_secs().max(1));
        let Some(seconds) = asked.or(earlier.map(|it| it.seconds)) else {
            return Ok(());
        };
        let is_ready = matches!(self.verdict, Verdict::Ready | Verdict::AwaitsNodeRoll);
        let fallback = match (self.running_entry(), &inherited) {
            (Some(running), _) if is_ready => running,
            (_, Some(inherited)) => inherited,
            (Some(_), None) => return Err("the revision that runs is not Ready".to_owned()),
            (None, None) => return Err("the revision that runs is not in its history".to_owned()),
        };
        if !fallback.fits(server) {
            return Err(format!(
                "revision {} ({}) is not for Kubernetes {server}",
                fallback.number,
                label(&fallback.version, &fallback.revision)
            ));
        }
        let mut daemon_sets = self
            .objects()
            .iter()
            .map(|it| &it.object)
            .filter(|it| it.id.group_kind() == ("apps", "DaemonSet"));
        if let Some(object) =
            daemon_sets.find(|it| text_at(&it.value(), "/spec/updateStrategy/type") == "OnDelete")
        {
            return Err(format!(
                "{} is updated OnDelete, and proves nothing until a node rolls",
                object.id
            ));
        }
        let rollout = Rollout {
            revision: self.revision(),
            fallback: fallback.number,
            deadline: None,
            seconds,
            applied: false,
            nodes: self.entry.needs_rolling_update,
        };
        self.rollout = Some(RolloutStep::Apply(rollout.starting(now)));
        Ok(())
    }
}

impl AddonPlan {
    /// Whether its prune and its node marks wait until it is Ready.
    pub fn defers(&self) -> bool {
        matches!(self.rollout, Some(RolloutStep::Apply(_)))
    }

    pub fn rollout_once_applied(&self, now: Timestamp) -> Option<Rollout> {
        match &self.rollout {
            Some(RolloutStep::Apply(rollout)) => Some(
                Rollout {
                    applied: true,
                    ..rollout.clone()
                }
                .starting(now),
            ),
            _ => None,
        }
    }
}

//! Turns an addon's desired state into an earlier revision, and decides when that is due.

use std::time::Duration;

use jiff::Timestamp;
use semver::Version;

use super::desired::DesiredAddon;
use super::{AddonPlan, Policy};
use crate::addon::channel::Entry;
use crate::addon::history::{HistoryEntry, Mark};
use crate::addon::installed::Installed;
use crate::addon::overrides;
use crate::addon::record::{AnnotationPatch, Record, Revision};
use crate::addon::rollback::{Rollback, Rollout, label};
use crate::k8s::object::text_at;
use crate::k8s::text::shortened;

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

#[derive(Debug, thiserror::Error)]
pub enum TargetError {
    #[error(
        "its history has no earlier revision; `channels history addon {0}` shows what was saved"
    )]
    NoEarlier(String),
    #[error("its history has no revision {0}; `channels history addon {1}` shows what was saved")]
    NoSuch(u64, String),
    #[error(
        "revision {0} is the one that was rolled back; `channels retry addon {1}` lets the channel apply it again"
    )]
    Rejected(u64, String),
    #[error("it runs revision {0} already")]
    Current(u64),
    #[error("it has no record, so there is nothing to roll back")]
    NotRecorded,
}

impl Entry {
    /// What the state remembers of an addon's entry.
    pub fn from_state(name: &str, namespace: &str, installed: &Installed) -> Self {
        let settings = installed
            .state()
            .map(|state| state.settings.clone())
            .unwrap_or_default();
        let mut entry = Self {
            name: name.to_owned(),
            namespace: namespace.to_owned(),
            version: settings.version,
            health: settings.health,
            drift: settings.drift,
            needs_pki: settings.needs_pki,
            depends_on: settings.depends_on,
            ignore: settings.ignore,
            ..Self::default()
        };
        entry.prune.inventory = settings.prune_inventory;
        entry
    }
}

impl DesiredAddon {
    /// Makes the rollback's revision the desired one.
    pub fn hold_at(&mut self, rollback: Rollback) {
        let entry = &mut self.entry;
        (entry.version, entry.needs_rolling_update) = (rollback.version.clone(), rollback.nodes);
        // The saved rules replace these when the revision is loaded.
        entry.health = self
            .installed
            .state()
            .map(|state| state.settings.health.clone())
            .unwrap_or_default();
        (self.rollback, self.rollout, self.objects) = (Some(rollback), None, None);
        self.skipped.clear();
        self.hooks.clear();
    }

    /// The saved revision that runs.
    pub fn running_entry(&self) -> Option<&HistoryEntry> {
        self.history.as_ref()?.running(&self.installed)
    }

    /// The revision that was last applied, in whole or in part, and whether only the record names it.
    fn latest_revision(&self) -> Option<(Revision, bool)> {
        let installed = &self.installed;
        let attempted = installed
            .unfinished()
            .filter(|attempt| !attempt.removing)
            .map(|attempt| &attempt.revision);
        let known = attempted
            .or(installed.running())
            .map(|revision| (revision.clone(), false));
        known.or_else(|| Some((installed.record.as_ref()?.revision(), true)))
    }

    /// Plans `rollback addon`. Returns the target, and the revision that is left if it was saved.
    pub fn roll_back_by_hand(
        &mut self,
        to: Option<u64>,
    ) -> Result<(HistoryEntry, Option<HistoryEntry>), TargetError> {
        let (installed, name) = (&self.installed, self.key.name.clone());
        let history = self.history.clone().unwrap_or_default();
        let (latest, known_by_record) = self
            .latest_revision()
            .filter(|_| installed.record.is_some())
            .ok_or(TargetError::NotRecorded)?;
        let held = installed
            .rollback
            .clone()
            .filter(|held| held.to == latest || held.rejects(&latest));
        let is_at_rest =
            installed.unfinished().is_none() && held.as_ref().is_none_or(|held| held.to == latest);
        let from = match &held {
            Some(held) if is_at_rest => history.numbered(held.number),
            Some(held) => history.last_of(&held.rejected),
            None => history.last_of(&latest),
        };
        let rejected = held.as_ref().map_or(&latest, |held| &held.rejected);
        let target = match (to, &held) {
            (Some(number), _) => history
                .numbered(number)
                .ok_or_else(|| TargetError::NoSuch(number, name.clone()))?,
            // Running the command again finishes a rollback that was cut short.
            (None, Some(held)) if !is_at_rest => history
                .numbered(held.number)
                .ok_or_else(|| TargetError::NoSuch(held.number, name.clone()))?,
            (None, _) => history
                .rollback_target(
                    from.map_or(u64::MAX, |from| from.number),
                    &[rejected, &latest],
                )
                .ok_or_else(|| TargetError::NoEarlier(name.clone()))?,
        };
        if target.revision == latest && (is_at_rest || held.is_none()) {
            return Err(TargetError::Current(target.number));
        } else if target.revision == *rejected {
            return Err(TargetError::Rejected(target.number, name));
        }
        let rejected_version = if known_by_record {
            String::new()
        } else {
            self.entry.version.clone()
        };
        let first = Rollback {
            rejected: latest.clone(),
            known_by_record,
            rejected_version,
            ..Rollback::default()
        };
        let mut rollback = held.unwrap_or(first).going_to(target);
        rollback.cause.take_if(|_| is_at_rest);
        let chosen = (target.clone(), from.cloned());
        self.hold_at(rollback);
        Ok(chosen)
    }

    /// Begins an automatic rollback, or says why there can be none.
    pub fn roll_back_for(
        &mut self,
        cause: &str,
        rollout: &Rollout,
        server: &Version,
    ) -> Result<(), String> {
        let fallback = self
            .history
            .as_ref()
            .and_then(|history| history.numbered(rollout.fallback));
        let why_not = match fallback {
            Some(fallback) if fallback.fits(server) => {
                let rollback = Rollback {
                    rejected: self.revision(),
                    rejected_version: self.entry.version.clone(),
                    cause: Some(shortened(cause, 600).into_owned()),
                    ..Rollback::default()
                };
                let rollback = rollback.going_to(fallback);
                self.hold_at(rollback);
                return Ok(());
            }
            Some(_) => format!("is not for Kubernetes {server}"),
            None => "cannot be found in its history".to_owned(),
        };
        Err(format!(
            "it is not rolled back, as revision {} {why_not}: {cause}",
            rollout.fallback
        ))
    }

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

impl Rollback {
    fn going_to(self, target: &HistoryEntry) -> Self {
        Self {
            to: target.revision.clone(),
            number: target.number,
            version: target.version.clone(),
            ..self
        }
    }
}

/// Why `rollback addon` goes to this revision.
pub fn choice(target: &HistoryEntry, was_named: bool) -> String {
    let why = match (
        was_named,
        target.is(Mark::SeenReady) && !target.is(Mark::RolledBack),
    ) {
        (true, _) => format!("whose status is {:?}", target.status()),
        (false, true) => "the last that was seen Ready".to_owned(),
        (false, false) => "the previous one, as no earlier one was seen Ready".to_owned(),
    };
    format!(
        "revision {} ({}), {why}",
        target.number,
        label(&target.version, &target.revision)
    )
}

impl AddonPlan {
    /// Whether its prune and its node marks wait until it is Ready.
    pub fn defers(&self) -> bool {
        matches!(self.rollout, Some(RolloutStep::Apply(_)))
    }

    /// The annotations to write before any object, or all by themselves if no revision is due.
    pub fn first_annotations(&self) -> Vec<AnnotationPatch> {
        let (key, installed, mut patches) = (&self.key, &self.installed, Vec::new());
        if let Some(rollback) = &self.rollback {
            if installed.rollback.as_ref() != Some(rollback) {
                patches.push(AnnotationPatch::rollback(key, Some(rollback)));
                patches.push(AnnotationPatch::record(
                    key,
                    Some(&Record::new(&self.channel, &rollback.rejected)),
                ));
            }
            patches.extend(
                (!installed.paused && !installed.paused_for_rollback)
                    .then(|| AnnotationPatch::paused_for_rollback(key)),
            );
        } else if !self.has_new_revision() {
            patches.extend(installed.end_rollback(key));
            patches.extend(
                installed
                    .has_overtaken_attempt
                    .then(|| AnnotationPatch::attempt(key, None)),
            );
        }
        match &self.rollout {
            Some(RolloutStep::Apply(rollout) | RolloutStep::Wait(rollout))
                if installed.rollout.as_ref() != Some(rollout) =>
            {
                patches.push(AnnotationPatch::rollout(key, Some(rollout)))
            }
            // An upgrade still needs to know what the one before it put off.
            None if installed.has_rollout_annotation
                && (self.rollback.is_some() || !self.has_new_revision()) =>
            {
                patches.push(AnnotationPatch::rollout(key, None))
            }
            _ => {}
        }
        patches
    }

    /// The annotations that end a new revision's apply.
    pub fn last_annotations(&self, now: Timestamp) -> Vec<AnnotationPatch> {
        let key = &self.key;
        let mut patches = vec![AnnotationPatch::attempt(key, None)];
        if self.rollback.is_none() {
            patches.push(AnnotationPatch::record(
                key,
                Some(&Record::new(&self.channel, &self.revision)),
            ));
            patches.extend(self.installed.end_rollback(key));
            let waiting = self.rollout_once_applied(now);
            patches.extend(
                (waiting.is_some() || self.installed.has_rollout_annotation)
                    .then(|| AnnotationPatch::rollout(key, waiting.as_ref())),
            );
        }
        patches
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

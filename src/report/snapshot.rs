//! How the installed addons are doing, from their state and the last read of their objects.

use std::collections::{BTreeSet, HashSet};

use crate::addon::channel::DriftMode;
use crate::addon::due::{DueReason, DueRevision};
use crate::addon::installed::Installed;
use crate::addon::overrides::InForce;
use crate::addon::record::{AddonKey, Revision};
use crate::addon::rollback::{Rollback, Rollout};
use crate::addon::state::Role;
use crate::addon::state::storage::Stored;
use crate::health::{Cause, Health, Rule, reason};
use crate::k8s::object::ObjectId;
use crate::plan::drift::Drift;
use crate::plan::outcome::Outcome;
use crate::plan::rollout::Verdict;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StatusSnapshot {
    pub addons: Vec<AddonView>,
    /// Whether everything has been read, or has failed to be.
    pub settled: bool,
    /// What cannot be read at the moment.
    pub errors: Vec<String>,
    /// The records or the state cannot be read, so even the list of addons may be out of date.
    pub is_state_unreadable: bool,
    pub present_pki: HashSet<ObjectId>,
    /// The UID of the Namespace `kube-system`.
    pub cluster: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AddonView {
    pub key: AddonKey,
    pub version: String,
    pub hash: String,
    pub channel: String,
    pub paused: bool,
    /// The revision that runs, unless another is being applied.
    pub revision: Option<Revision>,
    pub rollback: Option<Rollback>,
    pub rollout: Option<Rollout>,
    pub overrides: BTreeSet<InForce>,
    pub rules: Vec<Rule>,
    pub pending: Option<DueRevision>,
    /// False for an addon that is only pending.
    pub is_installed: bool,
    pub drift_mode: DriftMode,
    /// What its record and state say against it, whatever its objects do.
    pub note: Option<Cause>,
    pub objects: Vec<ObjectView>,
    pub leftovers: Vec<ObjectId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectView {
    pub id: ObjectId,
    pub health: Health,
    pub drift: Option<Drift>,
}

/// What the last read of an object showed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectStatus {
    pub exists: bool,
    pub health: Health,
    pub drift: Option<Drift>,
}

impl StatusSnapshot {
    /// What the addon's health means for a rollback.
    pub fn verdict(&self, key: &AddonKey) -> Verdict {
        let is_known = self.settled && !self.is_state_unreadable;
        let Some(addon) = self
            .addons
            .iter()
            .find(|addon| is_known && addon.key == *key && addon.note.is_none())
        else {
            return Verdict::Unknown;
        };
        let has_reason = |object: &ObjectView, reasons: &[&str]| {
            object
                .health
                .cause()
                .is_some_and(|cause| reasons.contains(&cause.reason.as_str()))
        };
        if addon.has_unread_objects() {
            return Verdict::Unknown;
        }
        let mut unready: Vec<&ObjectView> = addon
            .objects
            .iter()
            .filter(|object| !object.health.is_ready())
            .collect();
        unready.sort_by_key(|object| std::cmp::Reverse(object.health.severity()));
        let counts = |object: &&&ObjectView| object.health.is_sure(&object.id);
        match (unready.iter().find(counts), unready.first()) {
            (Some(failing), _) => Verdict::Failing(failing.cause()),
            (None, Some(doubtful)) => Verdict::Doubtful(doubtful.cause()),
            _ if addon
                .objects
                .iter()
                .any(|object| has_reason(object, &[reason::AWAITING_NODE_ROLL])) =>
            {
                Verdict::AwaitsNodeRoll
            }
            _ => Verdict::Ready,
        }
    }

    /// Whether a revision that this pass left waiting has become Ready.
    pub fn finishes_any(&self, pass: &Outcome) -> bool {
        pass.rollouts.iter().any(|(key, rollout)| {
            let runs_it = |addon: &AddonView| {
                addon.key == *key && addon.revision.as_ref() == Some(&rollout.revision)
            };
            self.addons.iter().any(runs_it)
                && matches!(self.verdict(key), Verdict::Ready | Verdict::AwaitsNodeRoll)
        })
    }

    /// Whether an addon that this pass held for its dependencies could now be applied.
    pub fn releases_any(&self, pass: &Outcome) -> bool {
        // An old revision that is Ready counts for nothing while the new one waits or fails.
        let is_due = |name: &String| {
            pass.waiting.iter().any(|(addon, _)| addon.name == *name)
                || pass.errors.iter().any(|error| {
                    error
                        .addon
                        .as_ref()
                        .is_some_and(|addon| addon.name == *name)
                })
        };
        let is_ready = |name: &String| {
            let mut named = self
                .addons
                .iter()
                .filter(|addon| addon.key.name == *name)
                .peekable();
            !is_due(name) && named.peek().is_some() && named.all(|addon| addon.health().is_ready())
        };
        self.settled
            && pass
                .waiting
                .iter()
                .any(|(_, names)| names.iter().all(is_ready))
    }
}

impl AddonView {
    pub fn new(
        key: &AddonKey,
        installed: &Installed,
        default_drift: DriftMode,
        status_of: impl Fn(&ObjectId) -> Option<ObjectStatus>,
    ) -> Self {
        let settings = installed
            .state()
            .map(|state| state.settings.clone())
            .unwrap_or_default();
        let drift_mode = settings.drift.unwrap_or(default_drift);
        let note = note_on(installed);
        // Drift is not reported during an upgrade.
        let heeds_drift = drift_mode != DriftMode::Ignore && note.is_none();
        let (mut objects, mut leftovers) = (Vec::new(), Vec::new());
        for item in installed.inventory() {
            let id = item.object.clone();
            match status_of(&id) {
                status if item.role == Role::Leftover => leftovers.extend(
                    (note.is_none() && status.is_some_and(|status| status.exists)).then_some(id),
                ),
                Some(status) => objects.push(ObjectView {
                    id,
                    health: status.health,
                    drift: status.drift.filter(|_| heeds_drift && item.role.is_owned()),
                }),
                None => objects.push(ObjectView {
                    id,
                    health: crate::health::unknown("it has not been read yet"),
                    drift: None,
                }),
            }
        }
        Self {
            key: key.clone(),
            version: settings.version,
            overrides: settings.overrides,
            rules: settings.health,
            pending: installed.due.clone(),
            is_installed: installed.record.is_some()
                || installed.state().is_some()
                || installed.corruption().is_some(),
            hash: installed
                .record
                .as_ref()
                .map(|record| record.manifest_hash.clone())
                .unwrap_or_default(),
            channel: installed.channel().to_owned(),
            paused: installed.paused,
            revision: installed.running().filter(|_| note.is_none()).cloned(),
            rollback: installed.rollback.clone(),
            rollout: installed.rollout.clone(),
            drift_mode,
            note,
            objects,
            leftovers,
        }
    }

    /// The worst of its objects' verdicts, and Progressing at best if it has a note.
    pub fn health(&self) -> Health {
        let verdicts = self
            .objects
            .iter()
            .map(|object| &object.health)
            .filter(|health| !health.is_ready());
        let noted = self.note.clone().map(Health::Progressing);
        verdicts
            .rev()
            .chain(&noted)
            .max_by_key(|health| health.severity())
            .cloned()
            .unwrap_or(Health::Ready(None))
    }

    /// One line for each thing that keeps it from being Ready, the worst first.
    pub fn causes(&self) -> Vec<String> {
        let mut objects: Vec<&ObjectView> = self
            .objects
            .iter()
            .filter(|object| !object.health.is_ready())
            .collect();
        objects.sort_by_key(|object| std::cmp::Reverse(object.health.severity()));
        let note = self
            .note
            .as_ref()
            .map(|note| format!("{}: {}", note.reason, note.message));
        note.into_iter()
            .chain(objects.into_iter().map(ObjectView::cause))
            .collect()
    }

    /// The causes that fail the probe and cluster validation. A paused addon has none.
    pub fn binding_causes(&self) -> Vec<String> {
        let failing = self
            .objects
            .iter()
            .filter(|object| !self.paused && object.health.fails_probe());
        failing.map(ObjectView::cause).collect()
    }

    pub fn has_unread_objects(&self) -> bool {
        self.objects.iter().any(|object| {
            object
                .health
                .cause()
                .is_some_and(|cause| cause.reason == reason::NOT_READ)
        })
    }

    /// That it is held by a rollback, or may yet be rolled back.
    pub fn rollback_note(&self) -> Option<String> {
        let waiting = |rollout: &Rollout| match rollout.deadline {
            Some(deadline) => format!(
                "it goes back to revision {} unless it is Ready by {deadline:.0}; its prune and node marks wait until it is",
                rollout.fallback
            ),
            None => "its prune and node marks wait until it is Ready".to_owned(),
        };
        self.rollout
            .as_ref()
            .map(waiting)
            .or_else(|| Some(self.rollback.as_ref()?.describe(&self.key)))
    }

    pub fn drifted(&self) -> impl Iterator<Item = (&ObjectId, &Drift)> {
        self.objects
            .iter()
            .filter_map(|object| Some((&object.id, object.drift.as_ref()?)))
    }
}

impl ObjectView {
    pub fn cause(&self) -> String {
        match self.health.cause() {
            Some(cause) => format!(
                "{}: {}: {}{}",
                self.id,
                cause.reason,
                cause.message,
                if cause.advisory { " (advisory)" } else { "" }
            ),
            None => self.id.to_string(),
        }
    }
}

/// None of these is Unhealthy: a failed pass fails `/readyz` by itself.
fn note_on(installed: &Installed) -> Option<Cause> {
    let hook = installed
        .state()
        .and_then(|state| state.hooks.as_ref())
        .map_or("", |hooks| &hooks.waiting);
    let failed = installed
        .due
        .as_ref()
        .filter(|due| due.reason == DueReason::Failed)
        .map(|due| due.message.as_str());
    let failure = installed
        .state()
        .map(|state| state.failure.as_str())
        .filter(|it| !it.is_empty())
        .or(failed)
        .unwrap_or_default();
    let (reason, message) = match (&installed.stored, installed.unfinished()) {
        (Stored::Newer(_), _) => (
            "StateUnreadable",
            installed.check_format().err()?.to_string(),
        ),
        _ if installed.corruption().is_some() => (
            "StateUnreadable",
            format!("{}; the next apply repairs it", installed.corruption()?),
        ),
        (_, Some(attempt)) if attempt.removing => {
            ("Removing", "its removal has not finished".to_owned())
        }
        (_, Some(_)) if !hook.is_empty() => ("AwaitingHook", format!("it waits for its {hook}")),
        (_, Some(_)) if failure.is_empty() => {
            ("Applying", "an apply has begun and not finished".to_owned())
        }
        (_, Some(_)) => ("ApplyFailed", failure.to_owned()),
        _ if installed.record.is_none() && !failure.is_empty() => {
            ("ApplyFailed", failure.to_owned())
        }
        _ if installed.record.is_none() && installed.due.is_some() => {
            ("NotApplied", "it is not installed yet".to_owned())
        }
        _ if installed.trusted_state().is_none()
            && let Some(due) = installed
                .due
                .as_ref()
                .filter(|due| due.reason == DueReason::NotAdopted) =>
        {
            ("NotAdopted", due.message.clone())
        }
        _ if installed.record.is_none() => (
            "NotApplied",
            "it has no record; the next apply installs it".to_owned(),
        ),
        _ if installed.trusted_state().is_none() => (
            "NotAdopted",
            "kOps applied it, and its objects are not known until `channels apply channel URL --yes` has run".to_owned(),
        ),
        _ => return None,
    };
    Some(Cause::new(reason, message))
}

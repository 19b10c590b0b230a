//! How the installed addons are doing, from their state and the last read of their objects.

use std::collections::{BTreeSet, HashSet};

use jiff::Timestamp;

use crate::addon::channel::DriftMode;
use crate::addon::due::{DueReason, DueRevision};
use crate::addon::expiry::Expiry;
use crate::addon::installed::Installed;
use crate::addon::lifecycle::{Hold, Lifecycle, Protection};
use crate::addon::overrides::InForce;
use crate::addon::record::{AddonKey, Revision};
use crate::addon::state::Role;
use crate::addon::track::{Earlier, Sighting};
use crate::health::{Cause, Health, Restart, Restarts, Rule, Transit, reason};
use crate::k8s::object::ObjectId;
use crate::plan::drift::Drift;
use crate::plan::facts::Verdict;
use crate::plan::outcome::Wait;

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
    /// The revision whose objects these are. `None` while that is not known, or a change is unfinished.
    pub revision: Option<Revision>,
    pub hold: Option<Hold>,
    pub protection: Option<Protection>,
    /// As it is stored. `ready_since` takes what its objects say now into account.
    pub sighting: Option<Sighting>,
    pub earlier: Vec<Earlier>,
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
    /// Those of the leftovers that are pruned once no pod uses them.
    pub in_use: Vec<ObjectId>,
    /// The first of its certificates to expire.
    pub certificate: Option<Expiry>,
    /// Of the pods that are read, which during a protected upgrade are its new ones.
    pub restarts: Restarts,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectView {
    pub id: ObjectId,
    pub health: Health,
    pub drift: Option<Drift>,
    pub(super) transit: Option<Transit>,
}

/// What the last read of an object showed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectStatus {
    pub exists: bool,
    pub health: Health,
    pub drift: Option<Drift>,
    pub transit: Option<Transit>,
    pub restarts: Vec<Restart>,
}

impl Default for ObjectStatus {
    fn default() -> Self {
        Self {
            exists: false,
            health: Health::Ready(None),
            drift: None,
            transit: None,
            restarts: Vec::new(),
        }
    }
}

impl StatusSnapshot {
    /// What the addon's health means for a rollback.
    pub fn verdict(&self, key: &AddonKey) -> Verdict {
        let is_known = self.settled && !self.is_state_unreadable;
        let Some(addon) = self
            .addons
            .iter()
            .find(|addon| is_known && addon.key == *key && addon.revision.is_some())
        else {
            return Verdict::Unknown;
        };
        let mut unready: Vec<&ObjectView> = addon
            .objects
            .iter()
            .filter(|object| !object.health.is_ready())
            .collect();
        unready.sort_by_key(|object| std::cmp::Reverse(object.health.severity()));
        let is_failing =
            |object: &&&ObjectView| object.health.is_sure(&object.id) && object.transit.is_none();
        let awaits_roll = |object: &ObjectView| object.has_reason(reason::AWAITING_NODE_ROLL);
        let transit = unready
            .iter()
            .filter_map(|it| it.transit)
            .reduce(Transit::and);
        let is_in_transit = |object: &&&ObjectView| object.transit.is_some();
        match (unready.iter().find(is_failing), unready.first()) {
            (Some(failing), _) => Verdict::Failing(failing.cause()),
            (None, Some(_))
                if let Some((object, transit)) =
                    unready.iter().find(is_in_transit).zip(transit) =>
            {
                match unready.iter().all(|it| it.transit.is_some()) {
                    true => Verdict::InTransit(object.cause(), transit),
                    false => Verdict::Failing(object.cause()),
                }
            }
            _ if addon.has_unread_objects() => Verdict::Unknown,
            (None, Some(doubtful)) => Verdict::Doubtful(doubtful.cause()),
            _ if addon.objects.iter().any(awaits_roll) => Verdict::AwaitsNodeRoll,
            _ => Verdict::Ready,
        }
    }

    pub fn restarts(&self, key: &AddonKey) -> Restarts {
        let addon = self.addons.iter().find(|addon| addon.key == *key);
        addon.map(|it| it.restarts.clone()).unwrap_or_default()
    }

    /// Whether what an addon waits for has come about, as far as health tells.
    pub fn ends(&self, key: &AddonKey, wait: &Wait) -> bool {
        let is_ready = |name: &String| {
            let mut named = self
                .addons
                .iter()
                .filter(|it| it.key.name == *name)
                .peekable();
            named.peek().is_some() && named.all(|addon| addon.health().is_ready())
        };
        let own = self.addons.iter().find(|addon| addon.key == *key);
        match wait {
            Wait::Dependencies(names) => self.settled && names.iter().all(is_ready),
            Wait::Ready(revision) => own.is_some_and(|it| {
                // Another runner may have rolled it back.
                (it.revision.as_ref() == Some(revision) && self.verdict(key).starts_the_clock())
                    || it.hold.as_ref().is_some_and(|hold| hold.rejects(revision))
            }),
            Wait::Lapse(restarts) => own.is_some_and(|it| {
                matches!(
                    self.verdict(key),
                    Verdict::Failing(_) | Verdict::Doubtful(_)
                ) || (self.settled && it.restarts.since(restarts).is_some())
            }),
            Wait::NewPlan | Wait::Deletes(_) | Wait::Hook(_) => false,
        }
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
        let (mut objects, mut leftovers, mut in_use, mut restarts) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for item in installed.inventory() {
            let id = item.object.clone();
            let status = status_of(&id).unwrap_or_else(|| ObjectStatus {
                health: crate::health::unknown("it has not been read yet"),
                ..ObjectStatus::default()
            });
            if item.role != Role::Leftover {
                restarts.extend(status.restarts);
                objects.push(ObjectView {
                    id,
                    health: status.health,
                    drift: status.drift.filter(|_| heeds_drift && item.role.is_owned()),
                    transit: status.transit,
                });
            } else if note.is_none() && status.exists {
                if item.is_in_use {
                    in_use.push(id.clone());
                }
                leftovers.push(id);
            }
        }
        if let Some(protection) = installed.lifecycle.protection() {
            restarts.retain(|it| protection.covers_pod(it.pod_created));
        }
        let lifecycle = &installed.lifecycle;
        // An upgrade stays protected if its record is deleted.
        let is_known = note.is_none() || matches!(lifecycle, Lifecycle::Verifying { .. });
        let shown = lifecycle.target().or(lifecycle.running());
        Self {
            key: key.clone(),
            version: shown.map(|it| it.version.clone()).unwrap_or_default(),
            sighting: installed.sighting(),
            earlier: installed.earlier(),
            overrides: settings.changes(),
            rules: settings.health,
            pending: installed.due.clone(),
            is_installed: installed.exists(),
            hash: installed.running_hash().unwrap_or_default(),
            channel: installed.channel().to_owned(),
            paused: installed.paused,
            revision: lifecycle
                .running()
                .filter(|_| is_known)
                .map(|it| it.revision.clone()),
            hold: lifecycle.hold().cloned(),
            protection: lifecycle.protection().cloned(),
            drift_mode,
            note,
            objects,
            leftovers,
            in_use,
            certificate: installed
                .trusted_state()
                .and_then(|it| it.certificate.clone()),
            restarts: Restarts(restarts),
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
        self.objects
            .iter()
            .any(|object| object.has_reason(reason::NOT_READ))
    }

    /// Whether no controller has looked at any of the objects that are not Ready.
    pub fn awaits_controllers(&self) -> bool {
        let mut unready = self.objects.iter().filter(|it| !it.health.is_ready());
        unready.all(|it| it.has_reason(reason::STALE_STATUS) || it.has_reason(reason::NO_STATUS))
    }

    /// That it is held by a rollback, or may yet be rolled back.
    pub fn rollback_note(&self) -> Option<String> {
        let Some(protection) = &self.protection else {
            return self.hold_note();
        };
        let rest = "its prune and node marks wait until it is";
        Some(match (protection.steady_until(), protection.deadline) {
            (Some(time), _) => format!(
                "it has to stay Ready until {time:.0}; its prune and node marks wait until then"
            ),
            (None, Some(deadline)) => {
                format!(
                    "it goes back to revision {} unless it is Ready by {deadline:.0}; {rest}",
                    protection.fallback
                )
            }
            (None, None) => format!("{rest} Ready"),
        })
    }

    pub fn hold_note(&self) -> Option<String> {
        let hold = self.hold.as_ref()?;
        let mut unready = self
            .objects
            .iter()
            .filter(|it| self.note.is_none() && it.health.is_sure(&it.id))
            .peekable();
        let note = hold.describe(&self.key);
        Some(match unready.peek().is_some() {
            false => note,
            true if unready.all(|it| it.transit.is_some()) => {
                format!("{note}; revision {} is not Ready yet", hold.number)
            }
            true => format!("{note}; revision {} is not Ready either", hold.number),
        })
    }

    /// Whether it is Ready, and no upgrade of it has failed that nobody has dealt with.
    pub fn is_well(&self) -> bool {
        let was_refused = self
            .pending
            .as_ref()
            .is_some_and(|it| it.reason == DueReason::Failed);
        let was_rolled_back = self.hold.as_ref().is_some_and(|it| it.cause.is_some());
        self.health().is_ready() && (self.paused || !(was_refused || was_rolled_back))
    }

    pub fn certificate_warning(&self) -> Option<String> {
        self.certificate.as_ref()?.warning(Timestamp::now())
    }

    pub fn drifted(&self) -> impl Iterator<Item = (&ObjectId, &Drift)> {
        self.objects
            .iter()
            .filter_map(|object| Some((&object.id, object.drift.as_ref()?)))
    }
}

impl ObjectView {
    pub(super) fn has_reason(&self, reason: &str) -> bool {
        self.health
            .cause()
            .is_some_and(|cause| cause.reason == reason)
    }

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
    let (lifecycle, due) = (&installed.lifecycle, installed.due.as_ref());
    let because = |reason| {
        due.filter(|it| it.reason == reason)
            .map(|it| it.message.clone())
    };
    let failure = lifecycle.failure().map(|it| it.message.clone());
    let failure = failure.or_else(|| because(DueReason::Failed));
    let hook = lifecycle
        .hooks()
        .map(|it| &it.waiting)
        .filter(|it| !it.is_empty());
    let lacks_record = !installed.exists() || installed.running_hash().is_none();
    let (reason, message) = match (lifecycle, failure) {
        _ if let Err(newer) = installed.check_format() => ("StateUnreadable", newer.to_string()),
        _ if let Some(why) = installed.corruption() => {
            ("StateUnreadable", format!("{why}; the next apply repairs it"))
        }
        (Lifecycle::Removing { .. }, _) => ("Removing", "its removal has not finished".to_owned()),
        _ if let Some(hook) = hook => ("AwaitingHook", format!("it waits for its {hook}")),
        (_, Some(failure)) if lifecycle.is_unfinished() || lacks_record => ("ApplyFailed", failure),
        _ if lifecycle.is_unfinished() => ("Applying", "an apply has begun and not finished".to_owned()),
        _ if lacks_record && (due.is_some() || !installed.exists()) => ("NotApplied", "it is not installed yet".to_owned()),
        _ if lacks_record => ("NotApplied", "it has no record; the next apply installs it".to_owned()),
        _ if installed.trusted_state().is_some() => return None,
        _ => (
            "NotAdopted",
            because(DueReason::NotAdopted).unwrap_or(
                "kOps applied it, and its objects are not known until `channels apply channel URL --yes` has run".to_owned(),
            ),
        ),
    };
    Some(Cause::new(reason, message))
}

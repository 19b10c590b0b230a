//! What a pass did. Its output, the log, Events and metrics are views of this.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::decide::Action;
use super::error::{Error, Problem};
use super::facts::SkipReason;
use super::prune::Guard;
use super::whole::{AddonPlan, Plan};
use crate::addon::due::Gate;
use crate::addon::helm::Release;
use crate::addon::history::HistoryEntry;
use crate::addon::lifecycle::{Hold, Lifecycle, Versioned};
use crate::addon::record::{AddonKey, Revision};
use crate::k8s::discovery::ApiResource;
use crate::k8s::fingerprint::Fingerprint;
use crate::k8s::object::ObjectId;

#[derive(Default)]
pub struct Outcome {
    pub addons: BTreeMap<AddonKey, AddonOutcome>,
    /// Those that stopped no addon's operations, or the whole pass.
    pub other_errors: Vec<Error>,
    pub warnings: Vec<String>,
    /// The addons that the channels are responsible for, if the pass got far enough to know.
    pub scope: Option<BTreeSet<AddonKey>>,
}

#[derive(Default)]
pub struct AddonOutcome {
    /// Where it stands now.
    pub lifecycle: Lifecycle,
    /// The revision that its plan was for.
    pub target: Versioned,
    pub events: Vec<Event>,
    pub errors: Vec<Error>,
    /// Corrections of drift that were refused. What becomes of an addon's objects once it is
    /// recorded never makes the loop unready.
    pub failed_corrections: Vec<Error>,
    /// Whether an automatic rollback fails the pass, as it does until someone has dealt with it.
    pub reports_hold: bool,
    pub wait: Option<Wait>,
    pub gate: Option<Gate>,
    /// When its protected upgrade is next decided on, if this runner is to see to that.
    pub deadline: Option<Timestamp>,
    /// Whether its upgrade or rollback has met a fault that may pass, and is tried again soon.
    pub is_retried: bool,
    /// The revision that runs, if it is known to be in the history.
    pub saved: Option<HistoryEntry>,
}

#[derive(Clone, PartialEq)]
pub enum Event {
    /// Applied and recorded, or given its PKI. Takes the change of version.
    Updated(String),
    Adopted,
    /// It has become Ready, and has done what its upgrade put off.
    Finished,
    RolledBack(Hold),
    /// Only its lifecycle has changed.
    Stored,
    Removed,
    Applied(ObjectId),
    /// It was applied to put drift back.
    Corrected(ObjectId),
    Deleted(ObjectId),
    /// It was deleted to be made again, or by a hook's policy.
    Replaced(ObjectId),
    /// It would have outlasted a rollback.
    PodDeleted(ObjectId),
    Disowned(ObjectId),
    /// The plan would have deleted it, and a guard kept it at the last moment.
    Kept(ObjectId, Guard),
    Retired(Release),
}

/// What has to happen before an addon can go on.
#[derive(Clone, PartialEq)]
pub enum Wait {
    /// Nothing but another plan.
    NewPlan,
    /// A plan that shows the deletes which the last turned out to need. Takes the addon's own
    /// webhook configurations that are in the way.
    Deletes(Vec<ObjectId>),
    /// These addons are to become Ready.
    Dependencies(Vec<String>),
    Hook(AwaitedHook),
    /// This revision is to become Ready.
    Ready(Revision),
    /// It is Ready, and may cease to be. Takes the restarts that are known.
    Lapse(Fingerprint),
}

#[derive(Clone, PartialEq)]
pub struct AwaitedHook {
    pub id: ObjectId,
    pub resource: ApiResource,
    /// Set if it has failed.
    pub retry_at: Option<Timestamp>,
    pub message: String,
}

impl Event {
    /// Whether it stands for all of an addon's plan.
    pub fn ends_a_change(&self) -> bool {
        matches!(
            self,
            Self::Updated(_) | Self::Finished | Self::RolledBack(_) | Self::Removed
        )
    }
}

impl AddonOutcome {
    /// Of an addon whose plan has yet to be carried out.
    pub fn new(plan: &AddonPlan) -> Self {
        let is_heeded = !matches!(
            plan.action,
            Action::Skip(SkipReason::Paused | SkipReason::NotSelected)
        );
        Self {
            lifecycle: plan.installed.lifecycle.clone(),
            target: plan.target.clone(),
            errors: plan.errors.clone(),
            reports_hold: plan.action == Action::RollBack
                || (is_heeded && plan.is_offered && !plan.due && plan.gate.is_none()),
            gate: plan.gate.as_ref().map(|(gate, _)| gate.clone()),
            saved: plan.history.running.clone().filter(|_| !plan.writes()),
            ..Self::default()
        }
    }

    pub fn is_done(&self) -> bool {
        self.events.iter().any(Event::ends_a_change)
    }

    pub fn hook(&self) -> Option<&AwaitedHook> {
        match &self.wait {
            Some(Wait::Hook(hook)) => Some(hook),
            _ => None,
        }
    }
}

impl Outcome {
    /// Of a plan that writes nothing.
    pub fn of(plan: &Plan) -> Self {
        let addons = plan.addons.iter();
        Self {
            addons: addons
                .map(|it| (it.key.clone(), AddonOutcome::new(it)))
                .collect(),
            other_errors: plan.errors.clone(),
            warnings: plan.all_warnings(),
            scope: None,
        }
    }

    /// With any of these the pass has failed.
    pub fn errors(&self) -> Vec<Error> {
        let mut errors = self.other_errors.clone();
        for (key, addon) in &self.addons {
            let hold = addon.lifecycle.hold();
            if let Some(hold) = hold.filter(|it| it.cause.is_some() && addon.reports_hold) {
                errors.push(Error::of_addon(
                    key,
                    Problem::Held(key.clone(), Box::new(hold.clone())),
                ));
            }
            errors.extend(addon.errors.iter().cloned());
        }
        errors
    }

    pub fn failed_corrections(&self) -> impl Iterator<Item = &Error> {
        self.addons.values().flat_map(|it| &it.failed_corrections)
    }

    pub fn events(&self) -> impl Iterator<Item = (&AddonKey, &Event)> {
        let addons = self.addons.iter();
        addons.flat_map(|(key, addon)| addon.events.iter().map(move |event| (key, event)))
    }

    pub fn count(&self, is_counted: impl Fn(&Event) -> bool) -> usize {
        self.events().filter(|(_, event)| is_counted(event)).count()
    }

    /// Adds what a later plan of the same pass did. That has the last word on all but the events.
    pub fn merge(&mut self, later: Self) {
        for (key, mut addon) in later.addons {
            if let Some(mut earlier) = self.addons.remove(&key) {
                let mut events = earlier.events.iter();
                addon.reports_hold |= events.any(|it| matches!(it, Event::RolledBack(_)));
                addon
                    .events
                    .splice(..0, std::mem::take(&mut earlier.events));
                addon
                    .failed_corrections
                    .append(&mut earlier.failed_corrections);
                // A hook that has failed is not looked at again by the same pass.
                let has_failed = earlier.hook().is_some_and(|it| it.retry_at.is_some());
                if has_failed && addon.lifecycle.hooks().is_some() {
                    addon.wait = addon.wait.or(earlier.wait);
                }
            }
            self.addons.insert(key, addon);
        }
        self.other_errors = later.other_errors;
        later.warnings.into_iter().for_each(|it| self.warn(it));
    }

    pub fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        Self {
            other_errors: vec![error],
            ..Self::default()
        }
    }
}

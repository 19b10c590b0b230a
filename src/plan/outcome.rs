//! What a pass did.

use std::collections::{BTreeMap, BTreeSet};

use super::desired::Hold;
use super::{Action, Plan};
use crate::addon::error::Error;
use crate::addon::record::AddonKey;
use crate::addon::rollback::Rollout;
use crate::k8s::discovery::ApiResource;
use crate::k8s::object::ObjectId;
use crate::plan::prune::Guard;

#[derive(Default)]
pub struct Outcome {
    /// Applied and recorded, or given their PKI.
    pub updated: Vec<AddonKey>,
    pub adopted: Vec<AddonKey>,
    pub removed: Vec<AddonKey>,
    /// Of the updated, those that went back to an earlier revision, each with what it is held at.
    pub rolled_back: Vec<(AddonKey, String)>,
    /// Of the updated, those that had become Ready and did only what they had put off.
    pub finished: Vec<AddonKey>,
    /// The change of version of each that was updated.
    pub versions: BTreeMap<AddonKey, String>,
    /// Addons with a new revision of which an object was refused, each with the first error.
    pub failed_part_way: Vec<(AddonKey, String)>,
    /// Upgrades that are applied, and not yet known to be Ready.
    pub rollouts: Vec<(AddonKey, Rollout)>,
    pub deleted: Vec<(AddonKey, ObjectId)>,
    pub released: Vec<(AddonKey, ObjectId)>,
    pub corrected: Vec<(AddonKey, ObjectId)>,
    /// What was applied of addons that have no finished revision to show for it.
    pub applied: Vec<(AddonKey, ObjectId)>,
    /// How many objects were deleted to be made again.
    pub recreated: usize,
    /// Addons that failed for want of a recreation that the plan did not show. A new plan can.
    pub to_plan_again: Vec<AddonKey>,
    /// Objects that the plan would have deleted, and that a guard kept at the last moment.
    pub skipped: Vec<(ObjectId, Guard)>,
    /// Each with the addons that it waits for.
    pub waiting: Vec<(AddonKey, Vec<String>)>,
    /// Hooks that are running, or have failed and are to run again.
    pub hooks: Vec<AwaitedHook>,
    /// Some addon's first hooks have ended, so a new plan can apply its objects.
    pub has_ended_hooks: bool,
    /// Helm releases that were retired, each as a sentence that says how to undo that.
    pub retired: Vec<String>,
    /// With any of these the pass has failed.
    pub errors: Vec<Error>,
    /// Corrections of drift that were refused. What becomes of an addon's objects once it is
    /// recorded never makes the loop unready.
    pub failed_corrections: Vec<Error>,
    pub warnings: Vec<String>,
    /// The addons that the channels are responsible for, if the pass got far enough to know.
    pub scope: Option<BTreeSet<AddonKey>>,
}

#[derive(Clone)]
pub struct AwaitedHook {
    pub addon: AddonKey,
    pub id: ObjectId,
    pub resource: ApiResource,
    /// Set if it has failed.
    pub retry_at: Option<jiff::Timestamp>,
    pub message: String,
}

impl Outcome {
    /// Of a plan that is not carried out.
    pub fn of_preview(plan: &Plan) -> Self {
        Self {
            errors: plan
                .all_errors()
                .into_iter()
                .chain(plan.automatic_rollbacks())
                .collect(),
            scope: Some(
                plan.addons
                    .iter()
                    .filter(|addon| addon.action != Action::Hold(Hold::NotSelected))
                    .map(|addon| addon.key.clone())
                    .collect(),
            ),
            ..Self::default()
        }
    }

    /// Adds what a later plan of the same pass did. That meets some errors and warnings again.
    pub fn merge(&mut self, later: Self) {
        fn add_new<T: PartialEq>(all: &mut Vec<T>, more: Vec<T>) {
            let known = all.len();
            for item in more {
                if !all[..known].contains(&item) {
                    all.push(item);
                }
            }
        }
        add_new(&mut self.updated, later.updated);
        add_new(&mut self.errors, later.errors);
        add_new(&mut self.failed_corrections, later.failed_corrections);
        add_new(&mut self.warnings, later.warnings);
        self.adopted.extend(later.adopted);
        self.removed.extend(later.removed);
        self.applied.extend(later.applied);
        self.deleted.extend(later.deleted);
        self.released.extend(later.released);
        self.corrected.extend(later.corrected);
        self.skipped.extend(later.skipped);
        self.recreated += later.recreated;
        self.waiting = later.waiting;
        self.hooks = later.hooks;
        self.retired.extend(later.retired);
        self.rollouts = later.rollouts;
        self.rolled_back.extend(later.rolled_back);
        self.finished.extend(later.finished);
        self.versions.extend(later.versions);
        self.scope = later.scope.or(self.scope.take());
    }

    pub fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Whether an addon has come to a state in which another may depend on it.
    pub fn has_progressed(&self) -> bool {
        !self.updated.is_empty() || !self.adopted.is_empty()
    }

    /// How long it is until the first rollout may have to be rolled back.
    pub fn time_to_next_deadline(
        &self,
        counts: impl Fn(&AddonKey, jiff::Timestamp) -> bool,
    ) -> Option<std::time::Duration> {
        let deadline = self
            .rollouts
            .iter()
            .filter_map(|(key, rollout)| rollout.deadline.filter(|deadline| counts(key, *deadline)))
            .min()?;
        Some(
            deadline
                .duration_since(jiff::Timestamp::now())
                .try_into()
                .unwrap_or_default(),
        )
    }

    pub fn first_error_of(&self, addon: &AddonKey) -> Option<&Error> {
        self.errors
            .iter()
            .find(|error| error.addon.as_ref() == Some(addon))
    }
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        Self {
            errors: vec![error],
            ..Self::default()
        }
    }
}

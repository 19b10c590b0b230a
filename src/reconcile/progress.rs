//! How far each addon of a plan has got.

use std::collections::{BTreeMap, BTreeSet};

use super::writer::StateDraft;
use crate::k8s::api_error::Rejection;
use crate::k8s::object::ObjectId;
use crate::plan::AddonPlan;
use crate::plan::error::{Error, Problem};
use crate::plan::outcome::{Event, Wait};
use crate::plan::prune::PruneDecision;

/// One for each addon of the plan, at the same position.
pub struct AddonProgress {
    pub phase: Phase,
    pub draft: StateDraft,
    /// Why its first write failed.
    pub state_refusal: Option<Problem>,
    /// The applies that have succeeded, and those that have failed, by position.
    pub applied: BTreeSet<usize>,
    pub failed: BTreeMap<usize, Problem>,
    /// What has become of each prune so far.
    pub prunes: Vec<PruneDecision>,
    /// Its webhook configurations that fail open for now, by position.
    pub failing_open: BTreeSet<usize>,
    /// Its undeclared ones that are down, and that the plan does not delete.
    pub blocking: Vec<ObjectId>,
    /// With any of these its change does not end.
    pub errors: Vec<Error>,
    /// These fail the pass, and do not hold the change back.
    pub prerequisite_errors: Vec<Error>,
    /// Its hooks have not ended, so the rest is left to a later plan.
    pub is_suspended: bool,
    pub wait: Option<Wait>,
    pub events: Vec<Event>,
    /// Whether the history that ends its change has been sent ahead of the rest.
    pub is_history_sent: bool,
    pub has_history_failed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// Nothing of it is written.
    Idle,
    /// Its state says what is about to happen.
    Begun,
    /// That could not be written. Its objects are applied, and nothing of it is deleted.
    Untracked,
    Committed,
}

impl AddonProgress {
    pub fn new(addon: &AddonPlan) -> Self {
        Self {
            phase: Phase::Idle,
            draft: StateDraft::new(&addon.installed, addon.state.clone()),
            state_refusal: None,
            applied: BTreeSet::new(),
            failed: BTreeMap::new(),
            prunes: addon.prunes.iter().map(|op| op.decision.clone()).collect(),
            failing_open: BTreeSet::new(),
            blocking: Vec::new(),
            errors: addon.errors.clone(),
            prerequisite_errors: Vec::new(),
            is_suspended: false,
            wait: None,
            events: Vec::new(),
            is_history_sent: false,
            has_history_failed: false,
        }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Begun | Phase::Untracked)
    }

    /// Whether nothing has failed so far, and nothing has to be waited for.
    pub fn may_go_on(&self) -> bool {
        self.failed.is_empty()
            && self.errors.is_empty()
            && self.state_refusal.is_none()
            && !self.is_suspended
    }

    pub fn apply_errors(&self, addon: &AddonPlan) -> Vec<Error> {
        let error = |(index, problem): (&usize, &Problem)| {
            let op = &addon.applies[*index];
            addon.error_at(&op.object, addon.explain(op, problem.clone()))
        };
        self.failed.iter().map(error).collect()
    }

    /// The errors beside those of its applies.
    pub fn other_errors(&self, addon: &AddonPlan) -> impl Iterator<Item = Error> {
        let state = self
            .state_refusal
            .clone()
            .map(|it| Error::of_addon(&addon.key, it));
        state.into_iter().chain(self.errors.clone())
    }

    /// Whether it has failed for want of a delete that the plan did not show. A new plan can.
    pub fn needs_deletes(&self, addon: &AddonPlan) -> bool {
        let needs_recreate = |(index, problem): (&usize, &Problem)| {
            problem.is(Rejection::Immutable) && addon.may_recreate(&addon.applies[*index])
        };
        !self.blocking.is_empty() || self.failed.iter().any(needs_recreate)
    }
}

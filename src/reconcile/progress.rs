//! How far each addon of a plan has got.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::conflicts::ConflictError;
use crate::addon::error::Error;
use crate::addon::state::State;
use crate::health::Cause;
use crate::k8s::api_error::{ApiError, Rejection};
use crate::plan::AddonPlan;
use crate::plan::prune::PruneDecision;

/// One for each addon of the plan, at the same position.
#[derive(Default)]
pub struct AddonProgress {
    pub phase: Phase,
    /// The state as it should be by now.
    pub state: Rc<State>,
    /// What the cluster holds, and the names of its parts.
    pub stored: Option<Rc<State>>,
    pub parts: Vec<String>,
    /// Why the state could not be written at first.
    pub state_refusal: Option<ApiError>,
    /// The applies that have succeeded, and those that have failed, by position.
    pub applied: BTreeSet<usize>,
    pub failed: BTreeMap<usize, ApplyError>,
    /// What has become of each prune so far.
    pub prunes: Vec<PruneDecision>,
    /// With any of these it is not recorded.
    pub errors: Vec<Error>,
    /// These fail the pass, and do not hold back the record.
    pub prerequisite_errors: Vec<Error>,
    pub warnings: Vec<String>,
    /// Its hooks have not ended, so the rest is left to a later plan.
    pub is_suspended: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Phase {
    /// Nothing of it is written.
    #[default]
    Idle,
    /// Its state says what is about to happen.
    Begun,
    /// That could not be written. Its objects are applied, and nothing of it is deleted.
    Untracked,
    Committed,
}

#[derive(Debug)]
pub enum ApplyError {
    Conflict(ConflictError),
    /// Applied, but the reply says that it is not well.
    Unhealthy(Cause),
    KindNotServed(super::apply::KindError),
    /// It was deleted to be made again.
    HeldByFinalizer,
    /// It has to be recreated, which needs the addon's state to have been written.
    NotRecreated(ApiError),
}

impl From<ApiError> for ApplyError {
    fn from(error: ApiError) -> Self {
        Self::Conflict(ConflictError::Refused(error))
    }
}

impl ApplyError {
    pub fn refusal(&self) -> Option<&ApiError> {
        match self {
            Self::Conflict(ConflictError::Refused(error)) => Some(error),
            _ => None,
        }
    }

    pub fn is(&self, rejection: Rejection) -> bool {
        self.refusal()
            .is_some_and(|error| error.rejection() == rejection)
    }
}

impl std::fmt::Display for ApplyError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Conflict(ConflictError::Refused(error)) => error.fmt(f),
            Self::Conflict(ConflictError::NotRecreated(_, why)) => why.fmt(f),
            Self::Unhealthy(cause) => write!(
                f,
                "applied, but unhealthy: {}: {}",
                cause.reason, cause.message
            ),
            Self::KindNotServed(error) => error.fmt(f),
            Self::HeldByFinalizer => {
                f.write_str("it was deleted to be made again, and a finalizer still holds it")
            }
            Self::NotRecreated(error) => {
                write!(
                    f,
                    "{error}; it is not recreated, as the addon's state could not be written"
                )
            }
        }
    }
}

impl AddonProgress {
    pub fn new(addon: &AddonPlan) -> Self {
        Self {
            state: addon.state.clone(),
            stored: addon.installed.state().cloned(),
            parts: addon.installed.parts.clone(),
            prunes: addon.prunes.iter().map(|op| op.decision.clone()).collect(),
            errors: addon.errors.clone(),
            ..Self::default()
        }
    }

    pub fn state_mut(&mut self) -> &mut State {
        Rc::make_mut(&mut self.state)
    }

    pub fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Begun | Phase::Untracked)
    }

    pub fn is_sound(&self) -> bool {
        self.failed.is_empty() && self.errors.is_empty() && !self.is_suspended
    }

    pub fn apply_errors(&self, addon: &AddonPlan) -> Vec<Error> {
        let error = |(index, error): (&usize, &ApplyError)| {
            let op = &addon.applies[*index];
            match error {
                ApplyError::Conflict(conflict) => {
                    addon.error_at(&op.object, conflict.describe(&addon.key, op))
                }
                other => addon.error_at(&op.object, other),
            }
        };
        self.failed.iter().map(error).collect()
    }
}

//! How far each addon of a plan has got.

use std::collections::BTreeMap;

use crate::addon::error::Error;
use crate::addon::state::State;
use crate::k8s::api_error::{ApiError, Rejection};
use crate::plan::AddonPlan;
use crate::plan::explain;

/// One for each addon of the plan, at the same position.
#[derive(Default)]
pub struct AddonProgress {
    /// Whether it has writes left to make.
    pub open: bool,
    /// Whether the books could be written beforehand. If not, nothing of it is deleted.
    pub booked: bool,
    /// What the cluster holds.
    pub stored: Option<State>,
    /// By step.
    pub troubles: BTreeMap<usize, ApplyError>,
    pub supply_faults: Vec<Error>,
}

#[derive(Debug, thiserror::Error)]
pub enum ApplyError {
    #[error(transparent)]
    Refused(#[from] ApiError),
    /// Applied, but the reply says that it is not well.
    #[error("{0}")]
    Unhealthy(String),
    #[error("{0}")]
    Other(String),
}

impl ApplyError {
    pub fn rejection(&self) -> Option<Rejection> {
        match self {
            Self::Refused(error) => Some(error.rejection()),
            Self::Unhealthy(_) | Self::Other(_) => None,
        }
    }
}

impl AddonProgress {
    pub fn new(addon: &AddonPlan) -> Self {
        let open = addon.writes();
        Self {
            open,
            booked: open,
            stored: addon.installed.state().filter(|_| open).cloned(),
            ..Self::default()
        }
    }

    pub fn is_sound(&self, addon: &AddonPlan) -> bool {
        self.troubles.is_empty() && addon.errors.is_empty()
    }

    /// A supply that is missing fails the addon, though it does not hold back the record.
    pub fn has_succeeded(&self, addon: &AddonPlan) -> bool {
        self.is_sound(addon) && self.supply_faults.is_empty()
    }

    pub fn step_faults(&self, addon: &AddonPlan) -> Vec<Error> {
        let error = |(step, trouble): (&usize, &ApplyError)| {
            let step = &addon.steps[*step];
            match trouble {
                ApplyError::Refused(error) => addon.fault_at(
                    &step.object,
                    explain::refusal(error, &step.object, step.live.as_ref()),
                ),
                ApplyError::Unhealthy(why) | ApplyError::Other(why) => {
                    addon.fault_at(&step.object, why)
                }
            }
        };
        self.troubles.iter().map(error).collect()
    }
}

//! How far each addon of a plan has got.

use std::collections::BTreeMap;

use crate::explain;
use crate::fault::Fault;
use crate::plan::AddonPlan;
use crate::rejection::{ApiError, Rejection};
use crate::state::State;

/// One for each addon of the plan, at the same position.
#[derive(Default)]
pub struct Work {
    /// Whether it has writes left to make.
    pub open: bool,
    /// Whether the books could be written beforehand. If not, nothing of it is deleted.
    pub booked: bool,
    /// What the cluster holds.
    pub stored: Option<State>,
    /// By step.
    pub troubles: BTreeMap<usize, Trouble>,
    pub supply_faults: Vec<Fault>,
}

#[derive(Debug, thiserror::Error)]
pub enum Trouble {
    #[error(transparent)]
    Refused(#[from] ApiError),
    /// Applied, but the reply says that it is not well.
    #[error("{0}")]
    Unhealthy(String),
    #[error("{0}")]
    Other(String),
}

impl Trouble {
    pub fn rejection(&self) -> Option<Rejection> {
        match self {
            Self::Refused(error) => Some(error.rejection()),
            Self::Unhealthy(_) | Self::Other(_) => None,
        }
    }
}

impl Work {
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
        self.troubles.is_empty() && addon.faults.is_empty()
    }

    /// A supply that is missing fails the addon, though it does not hold back the record.
    pub fn has_succeeded(&self, addon: &AddonPlan) -> bool {
        self.is_sound(addon) && self.supply_faults.is_empty()
    }

    pub fn step_faults(&self, addon: &AddonPlan) -> Vec<Fault> {
        let fault = |(step, trouble): (&usize, &Trouble)| {
            let step = &addon.steps[*step];
            match trouble {
                Trouble::Refused(error) => addon.fault_at(
                    &step.object,
                    explain::refusal(error, &step.object, step.live.as_ref()),
                ),
                Trouble::Unhealthy(why) | Trouble::Other(why) => addon.fault_at(&step.object, why),
            }
        };
        self.troubles.iter().map(fault).collect()
    }
}

//! Whether a CRD may be applied although its objects would lose fields.

use std::fmt;

use super::error::{Problem, about};
use super::policy::Policy;
use super::whole::{AddonPlan, Note};
use crate::addon::overrides::advice;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lost {
    /// Someone has set it, and nothing can bring it back.
    Value,
    /// Its controller wrote it.
    Status,
    /// The old schema filled it in.
    Default,
}

pub struct FieldLoss {
    pub lost: Lost,
    pub path: String,
    /// The objects that have it, as a message lists them.
    pub holders: String,
}

impl fmt::Display for FieldLoss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, holders, .. } = self;
        match self.lost {
            Lost::Default => write!(
                f,
                "its new schema lacks {path}, which has only its old default in {holders}"
            ),
            Lost::Value | Lost::Status => write!(
                f,
                "its new schema lacks {path}, which would be lost from {holders}"
            ),
        }
    }
}

impl AddonPlan {
    /// Takes in the check of the CRD that is its apply at `index`. Returns whether that refuses the
    /// addon. With `is_outline` nothing is to be written, and whoever asks may lack the right to list.
    pub(super) fn add_field_losses(
        &mut self,
        index: usize,
        losses: Result<Vec<FieldLoss>, Problem>,
        (policy, is_outline): (&Policy, bool),
        warnings: &mut Vec<String>,
    ) -> bool {
        let crd = self.applies[index].object.clone();
        let is_allowed = policy.allow_field_loss || self.entry.allow_field_loss;
        let way_out = advice(&self.key.name, "allowFieldLoss: true");
        let mut warn = |text| warnings.push(about(&self.key, format!("{}: {text}", crd.id)));
        let mut refusals = Vec::new();
        match losses {
            Err(why) if is_allowed || is_outline => warn(format!(
                "cannot tell whether it drops a field that objects have: {why}"
            )),
            Err(why) => refusals.push(Problem::FieldLossUnknown(Box::new(why), way_out)),
            Ok(losses) => {
                for loss in losses {
                    let text = loss.to_string();
                    if loss.lost != Lost::Default {
                        let note = Note::DataLoss(text.clone());
                        self.notes.push((crd.id.clone(), note));
                    }
                    match loss.lost {
                        _ if is_allowed => warn(text),
                        Lost::Value => refusals.push(Problem::FieldLoss(text, way_out.clone())),
                        Lost::Status if policy.strict => refusals.push(Problem::Strict(text)),
                        Lost::Status | Lost::Default => warn(text),
                    }
                }
            }
        }
        let is_refused = !refusals.is_empty();
        for problem in refusals {
            self.errors.push(self.error_at(&crd, problem));
        }
        is_refused
    }
}

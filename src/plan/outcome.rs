//! What a pass did.

use std::collections::BTreeSet;

use crate::addon::error::Error;
use crate::addon::record::AddonKey;
use crate::k8s::object::ObjectId;
use crate::plan::prune::Guard;

#[derive(Default)]
pub struct Outcome {
    /// Applied and recorded, or given their PKI.
    pub updated: Vec<AddonKey>,
    pub adopted: Vec<AddonKey>,
    pub removed: Vec<AddonKey>,
    pub deleted: Vec<(AddonKey, ObjectId)>,
    pub corrected: Vec<(AddonKey, ObjectId)>,
    /// Objects that the plan would have deleted, and a last look kept.
    pub spared: Vec<(ObjectId, Guard)>,
    /// Each with the addons that it waits for.
    pub waiting: Vec<(AddonKey, Vec<String>)>,
    /// With any of these the pass has failed.
    pub errors: Vec<Error>,
    /// Corrections of drift that were refused. What becomes of an addon's objects once it is
    /// recorded never makes the loop unready.
    pub failed_corrections: Vec<Error>,
    pub warnings: Vec<String>,
    /// The addons that the channels are responsible for, if the pass got far enough to know.
    pub scope: Option<BTreeSet<AddonKey>>,
}

impl Outcome {
    /// Later rounds of a pass meet some errors again.
    pub fn add_errors(&mut self, errors: impl IntoIterator<Item = Error>) {
        let known = self.errors.len();
        for error in errors {
            if !self.errors[..known].contains(&error) {
                self.errors.push(error);
            }
        }
    }

    /// Grows whenever an addon comes to a state in which another may depend on it.
    pub fn progress(&self) -> usize {
        self.updated
            .iter()
            .chain(&self.adopted)
            .collect::<BTreeSet<_>>()
            .len()
    }
}

//! What a pass did.

use std::collections::BTreeSet;

use crate::fault::Fault;
use crate::object::ObjectId;
use crate::prune::Guard;
use crate::record::AddonKey;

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
    pub faults: Vec<Fault>,
    /// Corrections of drift that were refused. What becomes of an addon's objects once it is
    /// recorded never makes the loop unready.
    pub failed_corrections: Vec<Fault>,
    pub warnings: Vec<String>,
    /// The addons that the channels are responsible for, if the pass got far enough to know.
    pub scope: Option<BTreeSet<AddonKey>>,
}

impl Outcome {
    /// Later rounds of a pass meet some faults again.
    pub fn add_faults(&mut self, faults: impl IntoIterator<Item = Fault>) {
        let known = self.faults.len();
        for fault in faults {
            if !self.faults[..known].contains(&fault) {
                self.faults.push(fault);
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

//! What `diff` leaves unchecked for someone who may only read.

use std::collections::BTreeSet;

use super::decide::Action;
use super::live::LiveState;
use super::prune::cascade::Cascades;
use super::whole::Plan;
use crate::addon::installed::Installation;
use crate::k8s::metadata::{Metadata, Observed};
use crate::k8s::object::ObjectId;
use crate::k8s::text::{counted, shortened};

/// Why an apply is unchecked, where the user lacks the right to a dry run.
pub const NO_DRY_RUN: &str = "a dry run needs the right to write";
/// The same, where they may not even read the object.
pub const CLOSED: &str = "you may not read it";

impl LiveState {
    /// Takes each Secret that the user may not read to be as the inventories have it.
    pub fn assume_closed_secrets(&mut self, installation: &Installation) {
        for (id, observed) in self.objects.iter_mut().filter(|it| it.0.is_secret()) {
            if !observed.as_ref().is_err_and(|it| it.is_unauthorised()) {
                continue;
            }
            let states = installation.addons.values().filter_map(|it| it.state());
            let uid = states
                .filter_map(|it| it.entry(id))
                .find_map(|it| it.uid.clone());
            *observed = Ok(uid.map_or(Observed::Absent, |uid| {
                let metadata = Metadata {
                    name: id.name.clone(),
                    namespace: id.namespace.clone(),
                    uid,
                    ..Metadata::default()
                };
                Observed::Live(metadata.into())
            }));
            self.closed.insert(id.clone());
        }
    }

    /// Adds the Secrets that may be listed, and not read whole.
    pub fn note_closed_secrets(&mut self) {
        for (id, compared) in &self.comparisons {
            if id.is_secret() && compared.as_ref().is_err_and(|it| it.is_unauthorised()) {
                self.closed.insert(id.clone());
            }
        }
    }
}

fn listed(names: impl IntoIterator<Item = String>) -> String {
    shortened(&Vec::from_iter(names).join(", "), 400).into_owned()
}

impl Plan {
    /// Takes back what has been concluded from Secrets that were only assumed.
    pub(super) fn disregard(&mut self, closed: &BTreeSet<ObjectId>) {
        if closed.is_empty() {
            return;
        }
        for addon in &mut self.addons {
            addon.drift.retain(|it| !closed.contains(&it.id));
            if addon.action == Action::Maintain {
                addon.applies.retain(|it| !closed.contains(&it.object.id));
            }
            let applies = addon.applies.iter_mut();
            for op in applies.filter(|it| closed.contains(&it.object.id)) {
                op.managers = None;
                op.handover = None;
            }
        }
        (self.unread).retain(|it| it.object().is_none_or(|id| !closed.contains(id)));
        self.warnings.push(format!(
            "you may not read {}, so no change to their values and no drift is shown: {}",
            counted(closed.len(), "Secret"),
            listed(
                closed
                    .iter()
                    .map(|it| format!("{}/{}", it.namespace, it.name))
            )
        ));
        self.closed.clone_from(closed);
    }
}

impl Cascades {
    /// Leaves out the kinds that the user may not list, and returns a warning that says so.
    pub fn excuse_closed_kinds(&mut self) -> Option<String> {
        let closed = self.unlisted.extract_if(.., |it| it.1.is_unauthorised());
        let kinds = BTreeSet::from_iter(closed.map(|it| it.0.kind));
        (!kinds.is_empty()).then(|| {
            format!(
                "an apply may keep an object that this diff deletes, if it owns or holds one of a kind that you may not list: {}",
                listed(kinds)
            )
        })
    }
}

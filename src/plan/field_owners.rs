//! What the planner knows about who else writes an object's fields.

use super::controllers::{self, LiveValues};
use super::error::about;
use super::ops::ApplyOp;
use super::ownership::Handover;
use super::planner::Planner;
use super::whole::AddonPlan;
use crate::addon::state::InventoryEntry;
use crate::k8s::metadata::Metadata;
use crate::k8s::object::{Object, ObjectId};

impl Planner<'_> {
    pub fn live_values(&self, addon: &AddonPlan, id: &ObjectId) -> LiveValues<'_> {
        let is_dropped = |entry: &InventoryEntry| {
            let autoscaler = &entry.object;
            controllers::is_autoscaler(autoscaler)
                && autoscaler.namespace == id.namespace
                && self.owners.needed_by(autoscaler, true).is_none()
        };
        LiveValues {
            claim_size: self.live.claim_sizes.get(id).map_or("", String::as_str),
            loses_autoscaler: self.live.get(id).is_some_and(controllers::is_autoscaled)
                && !self.live.autoscaled.contains(id)
                && addon.installed.inventory().iter().any(is_dropped),
        }
    }

    pub fn handover(&self, addon: &AddonPlan, object: &Object, live: &Metadata) -> Handover {
        let previous = addon
            .installed
            .state()
            .and_then(|state| state.entry(&object.id));
        let leaves_replicas =
            self.live.autoscaled.contains(&object.id) && controllers::drops_replicas(object, live);
        Handover::new(object, live, previous, leaves_replicas)
    }
}

impl AddonPlan {
    /// A warning for each field that has left the manifest and that a controller keeps alive.
    pub(super) fn fields_that_stay(&self, op: &ApplyOp) -> impl Iterator<Item = String> {
        let held = op
            .handover
            .iter()
            .zip(&op.live)
            .flat_map(|(handover, live)| handover.kept_by_controllers(live));
        held.map(|(path, manager)| {
            let message = format!("{path} has left the manifest, but stays while the field manager {manager:?} holds it");
            about(&self.key, format!("{}: {message}", op.object.id))
        })
    }
}

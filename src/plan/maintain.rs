//! An addon that is not due: adopting what kOps applied, and finding drift.

use std::collections::HashMap;

use super::apply_ops::replace_declared;
use super::desired::DesiredAddon;
use super::diff;
use super::drift::{self, Drift};
use super::error::{Error, Problem, Step};
use super::live::Comparison;
use super::ops::Drifted;
use super::planner::Planner;
use super::whole::{AddonPlan, Plan};
use crate::addon::channel::DriftMode;
use crate::addon::state::{Decrypted, InventoryEntry, Role};
use crate::k8s::metadata::Metadata;

impl Planner<'_> {
    /// How an object of a current revision has drifted, by its metadata or else by a comparison.
    fn drift(&self, entry: &InventoryEntry, live: Option<&Metadata>) -> Option<Drift> {
        let differs = entry.role.is_owned() && self.comparison(entry) == Some(Comparison::Differs);
        drift::detect(entry, live).or_else(|| {
            let edit = live.and_then(|live| drift::hidden_edit(entry, live, None));
            differs.then(|| edit.unwrap_or_else(Drift::overwritten))
        })
    }

    /// Builds the inventory of what kOps applied, from the manifest and the live objects.
    pub fn adopt_objects(
        &self,
        desired: &DesiredAddon,
        addon: &mut AddonPlan,
    ) -> Result<(), Error> {
        let mut entries = Vec::new();
        for object in desired.objects() {
            let live = self
                .metadata(object)
                .map_err(|error| addon.error_at(&object.object, error))?;
            let mut entry =
                self.unapplied_entry(addon, object, self.owners.role(desired, &object.object.id));
            // kOps may have failed part-way through another revision, so no digest is assumed,
            // except where that would run a finished Job again.
            entry.digest = entry.expires.then(|| diff::digest(&object.object));
            if let Some(live) = live.filter(|live| live.may_be_ours()) {
                entry.uid = Some(live.uid.clone());
                let paths = drift::adopted_baseline(live, &object.object.value());
                entry.fields = drift::stored(&entry, live, paths);
            }
            if let Some(drift) = self
                .drift(&entry, live)
                .filter(|_| desired.drift_mode(&self.pass.policy) != DriftMode::Ignore)
            {
                addon.drift.push(Drifted {
                    id: entry.object.clone(),
                    drift,
                    corrected: false,
                    preview: self.apply_op(addon, object, entry.role).ok().flatten(),
                });
            }
            entries.push(self.verified(addon, &entry, object).unwrap_or(entry));
        }
        replace_declared(addon.state_mut(), entries, false);
        Ok(())
    }

    /// For a current addon: follows changes of owner, and reports or corrects drift.
    pub fn maintain_objects(&self, desired: &DesiredAddon, addon: &mut AddonPlan, plan: &mut Plan) {
        let mode = desired.drift_mode(&self.pass.policy);
        let objects: HashMap<_, _> = desired.ids().zip(desired.objects()).collect();
        let before = addon.state.clone();
        for entry in before.inventory.iter().filter(|it| it.is_declared()) {
            let id = &entry.object;
            let apply_op =
                |addon: &AddonPlan| self.apply_op(addon, objects.get(id)?, Role::Owned).ok()?;
            let changes_hands = self.owners.changes_hands(desired, entry);
            if changes_hands || self.owners.role(desired, id) == Role::Shared {
                // It is ours again only once the apply has succeeded.
                let decrypted = match changes_hands && self.was_decrypted(id) {
                    // The other addon is about to forget the object.
                    true => Some(Decrypted::Now),
                    false => entry.decrypted,
                };
                addon.state_mut().update(InventoryEntry {
                    role: Role::Shared,
                    decrypted,
                    ..entry.clone()
                });
                let op = apply_op(addon).filter(|_| changes_hands);
                addon.applies.extend(op);
                continue;
            }
            if self.live.fails_open(id) {
                addon.applies.extend(apply_op(addon));
                continue;
            }
            let live = match (self.live.objects.get(id), self.live.comparisons.get(id)) {
                _ if mode == DriftMode::Ignore => continue,
                (Some(Err(error)), _) | (_, Some(Err(error))) => {
                    plan.unread.push(Error::of_object(
                        &addon.key,
                        id,
                        Problem::Request(Step::ReadForDrift, error.clone()),
                    ));
                    continue;
                }
                (Some(Ok(found)), _) => found.live(),
                (None, _) => continue,
            };
            if let Some(drift) = self.drift(entry, live) {
                let mut preview = apply_op(addon);
                let was_applied_again = drift == Drift::overwritten()
                    || entry
                        .last_apply
                        .as_ref()
                        .zip(live)
                        .is_some_and(|(last, live)| last.is_superseded(live));
                // That was kOps, which knows of no overrides.
                let lost_overrides = was_applied_again && desired.effect.changes(id);
                let correction = preview.take_if(|_| mode == DriftMode::Correct || lost_overrides);
                addon.drift.push(Drifted {
                    id: id.clone(),
                    drift,
                    corrected: correction.is_some(),
                    preview,
                });
                addon.applies.extend(correction);
            } else if let Some(verified) = objects
                .get(id)
                .and_then(|it| self.verified(addon, entry, it))
            {
                // Others' writes come and go, so one that leaves our entry alone is not worth storing.
                match entry.last_apply.as_ref().zip(live) {
                    Some((last, live))
                        if !last.is_superseded(live) && entry.uid == verified.uid => {}
                    _ => addon.verified.push(verified),
                }
            }
        }
    }
}

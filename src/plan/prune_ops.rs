//! What becomes of objects that an addon no longer declares.

use std::collections::BTreeMap;

use super::addon::Planner;
use super::desired::DesiredAddon;
use super::prune::{self, Guard, PruneCandidate, PruneDecision, PruneReason};
use super::rollout::RolloutStep;
use super::{AddonPlan, Plan, PruneOp, found};
use crate::addon::error::Error;
use crate::addon::record::AddonKey;
use crate::addon::state::InventoryEntry;
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::Metadata;
use crate::k8s::object::ObjectId;

impl Planner<'_> {
    fn prune_op(
        &self,
        addon: &AddonPlan,
        resource: &ApiResource,
        live: &Metadata,
        reason: PruneReason,
    ) -> PruneOp {
        let id = resource.id(&live.namespace, &live.name);
        let needed_by = self.owners.needed_by(&id, addon.is_waiting());
        let decision = match needed_by.or(self.owners.wanted_by_another(&id, &addon.key)) {
            Some(other) => PruneDecision::Keep(Guard::Declared(other.clone())),
            None => prune::decide(&PruneCandidate {
                id: &id,
                live,
                reason,
            }),
        };
        PruneOp {
            id,
            resource: resource.clone(),
            resource_version: live.resource_version.clone(),
            decision,
            diff: None,
        }
    }

    pub fn plan_prunes(&self, desired: &DesiredAddon, addon: &mut AddonPlan, plan: &mut Plan) {
        let prune = &desired.entry.prune;
        // A current addon prunes only what its revision would have, had something not kept it.
        let is_waiting = matches!(desired.rollout, Some(RolloutStep::Wait(_)));
        let is_due =
            (desired.has_new_revision() || desired.starts_pruning()) && desired.rollback.is_none();
        let is_asked_for = |entry: &InventoryEntry, live: &Metadata| {
            let is_selected = || {
                prune.kinds.iter().any(|kind| {
                    kind.field_selector.is_empty() && kind.selects(&entry.object, &live.labels)
                })
            };
            match prune.inventory {
                _ if desired.rollback.is_some()
                    && (entry.object.is_crd() || entry.object.is_secret()) =>
                {
                    Err(Guard::Rollback)
                }
                _ if is_waiting => Err(Guard::UntilReady),
                true if is_due || entry.moving => Ok(()),
                true => Err(Guard::UntilNextRevision),
                false if entry.moving && is_selected() => Ok(()),
                false => Err(Guard::NotAskedFor),
            }
        };
        self.prune_leftovers(addon, is_asked_for, plan);
        let mut ops: BTreeMap<ObjectId, PruneOp> = addon
            .prunes
            .drain(..)
            .map(|op| (op.id.clone(), op))
            .collect();
        match self.live.selected.get(&addon.key) {
            Some(Ok(selected)) => {
                let selected = selected.iter().map(|(resource, live)| {
                    self.prune_op(addon, resource, live, PruneReason::Selector)
                });
                ops.extend(selected.map(|op| (op.id.clone(), op)));
            }
            Some(Err(error)) => addon.errors.push(Error::of_addon(
                &addon.key,
                format!("nothing is pruned: {error}"),
            )),
            None => {}
        }
        addon.prunes = ops.into_values().collect();
        if desired.installed.corruption().is_some() {
            addon.keep_all(&Guard::CorruptState);
        }
    }

    /// Decides on each leftover of the inventory. `is_asked_for` gives what keeps one that no guard does.
    pub fn prune_leftovers(
        &self,
        addon: &mut AddonPlan,
        is_asked_for: impl Fn(&InventoryEntry, &Metadata) -> Result<(), Guard>,
        plan: &mut Plan,
    ) {
        let restored = addon.was_restored;
        let leftovers = addon
            .state
            .inventory
            .iter()
            .filter(|entry| !entry.is_declared());
        for entry in leftovers.cloned().collect::<Vec<_>>() {
            let id = &entry.object;
            let resource = self
                .desired
                .discovery
                .find(&id.group, &id.kind, &entry.version)
                .ok()
                .flatten();
            let observed = self.live.objects.get(id);
            let op = match observed.map(|it| it.as_ref().map(|it| it.live().zip(resource))) {
                Some(Ok(Some((live, resource)))) => {
                    let found =
                        (entry.found || found::is_marked(live)) && !self.takes_ownership(addon);
                    let mut op = self.prune_op(
                        addon,
                        resource,
                        live,
                        PruneReason::Inventory {
                            entry: &entry,
                            restored,
                            found,
                        },
                    );
                    if let (true, Err(guard)) = (op.writes(), is_asked_for(&entry, live)) {
                        op.decision = PruneDecision::Keep(guard);
                    }
                    op
                }
                Some(Ok(None)) => {
                    plan.deleted
                        .extend(entry.uid.clone().map(|uid| (uid, id.clone())));
                    PruneOp {
                        id: id.clone(),
                        resource: ApiResource::core(&id.kind),
                        resource_version: String::new(),
                        decision: PruneDecision::Gone,
                        diff: None,
                    }
                }
                Some(Err(error)) if is_asked_for(&entry, &Metadata::default()).is_ok() => {
                    addon.errors.push(Error::of_object(
                        &addon.key,
                        id,
                        format!("cannot be read, so nothing is deleted: {error}"),
                    ));
                    continue;
                }
                Some(Err(_)) | None => continue,
            };
            let moving = match &op.decision {
                PruneDecision::Keep(Guard::Declared(other)) => !self.holds(other, id),
                PruneDecision::Delete { .. } | PruneDecision::Release { .. } => entry.moving,
                PruneDecision::Keep(_) | PruneDecision::Gone => false,
            };
            addon.state_mut().update(InventoryEntry { moving, ..entry });
            addon.prunes.push(op);
        }
    }

    /// Whether the addon's stored inventory has the object.
    fn holds(&self, addon: &AddonKey, id: &ObjectId) -> bool {
        let installed = self.desired.installation.addons.get(addon);
        installed
            .and_then(|it| it.state())
            .is_some_and(|state| state.declares(id))
    }
}

impl AddonPlan {
    pub(super) fn keep_all(&mut self, guard: &Guard) {
        for op in self.prunes.iter_mut().filter(|op| op.writes()) {
            op.decision = PruneDecision::Keep(guard.clone());
        }
    }
}

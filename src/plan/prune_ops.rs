//! What becomes of objects that an addon no longer declares.

use std::collections::BTreeMap;

use super::decide::Action;
use super::desired::DesiredAddon;
use super::error::{Error, Problem, Step};
use super::existing;
use super::ops::PruneOp;
use super::order::ADMISSION;
use super::planner::Planner;
use super::prune::{self, Guard, PruneCandidate, PruneDecision, PruneReason};
use super::whole::{AddonPlan, Plan};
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
        let decision = match needed_by
            .or_else(|| self.owners.wanted_by_another(&id, Some(live), &addon.key))
        {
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
            selectors: Vec::new(),
            diff: None,
        }
    }

    pub fn plan_prunes(&self, desired: &DesiredAddon, addon: &mut AddonPlan, plan: &mut Plan) {
        let prune = &desired.entry.prune;
        // A current addon prunes only what its revision would have, had something not kept it.
        let is_held = desired.takes_from_history() && desired.intent.lifecycle.hold().is_some();
        let is_unproven =
            addon.action == Action::Maintain && addon.lifecycle().protection().is_some();
        let is_due = (desired.applies_revision() || desired.starts_pruning()) && !is_held;
        let is_asked_for = |entry: &InventoryEntry, live: &Metadata| {
            let is_selected = || {
                prune.kinds.iter().any(|kind| {
                    kind.field_selector.is_empty() && kind.selects(&entry.object, &live.labels)
                })
            };
            let id = &entry.object;
            match prune.inventory {
                _ if is_held && (id.is_crd() || id.is_secret()) => Err(Guard::Rollback),
                _ if entry.crds_folder.is_some() => Err(Guard::CrdsFolder),
                _ if is_unproven => Err(Guard::UntilReady),
                // What served such a webhook goes with the revision, and it would refuse for ever.
                _ if is_held && entry.prune_is_due && id.group == ADMISSION => Ok(()),
                _ if desired.tried.blocking.contains(id) => Ok(()),
                true if is_due || entry.prune_is_due => Ok(()),
                true => Err(Guard::UntilNextRevision),
                false
                    if entry.is_in_use
                        && prune
                            .kinds
                            .iter()
                            .any(|kind| kind.selects(id, &live.labels)) =>
                {
                    Ok(())
                }
                false if entry.prune_is_due && is_selected() => Ok(()),
                false => Err(Guard::NotAskedFor),
            }
        };
        self.prune_leftovers(addon, is_asked_for, plan);
        let mut ops: BTreeMap<ObjectId, PruneOp> = addon
            .prunes
            .drain(..)
            .map(|op| (op.id.clone(), op))
            .collect();
        let selectors = |id: &ObjectId, live: &Metadata| {
            let kinds = prune.kinds.iter();
            Vec::from_iter(kinds.filter(|it| it.selects(id, &live.labels)).cloned())
        };
        for op in ops.values_mut().filter(|_| !prune.inventory) {
            let live = self.live.get(&op.id);
            op.selectors = live.map_or_else(Vec::new, |live| selectors(&op.id, live));
        }
        match self.live.selected.get(&addon.key) {
            Some(Ok(selected)) => {
                for (resource, live) in selected {
                    let mut op = self.prune_op(addon, resource, live, PruneReason::Selector);
                    if !(prune.inventory && ops.get(&op.id).is_some_and(PruneOp::deletes)) {
                        op.selectors = selectors(&op.id, live);
                    }
                    ops.insert(op.id.clone(), op);
                }
            }
            Some(Err(problem)) => addon
                .errors
                .push(Error::of_addon(&addon.key, problem.clone())),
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
                .pass
                .discovery
                .find(&id.group, &id.kind, &entry.version)
                .ok()
                .flatten();
            let observed = self.live.objects.get(id);
            let op = match observed.map(|it| it.as_ref().map(|it| it.live().zip(resource))) {
                Some(Ok(Some((live, resource)))) => {
                    let found =
                        (entry.found || existing::is_marked(live)) && !self.takes_ownership(addon);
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
                        selectors: Vec::new(),
                        diff: None,
                    }
                }
                Some(Err(error)) if is_asked_for(&entry, &Metadata::default()).is_ok() => {
                    addon.errors.push(Error::of_object(
                        &addon.key,
                        id,
                        Problem::Request(Step::ReadForPrune, error.clone()),
                    ));
                    continue;
                }
                Some(Err(_)) | None => continue,
            };
            let prune_is_due = match &op.decision {
                PruneDecision::Keep(Guard::Declared(other)) => !self.holds(other, id),
                PruneDecision::Delete { .. } | PruneDecision::Disown { .. } => entry.prune_is_due,
                PruneDecision::Keep(_) | PruneDecision::Gone => false,
            };
            addon.state_mut().update(InventoryEntry {
                prune_is_due,
                is_in_use: entry.is_in_use && prune_is_due,
                ..entry
            });
            addon.prunes.push(op);
        }
    }

    /// Whether the addon's stored inventory has the object.
    fn holds(&self, addon: &AddonKey, id: &ObjectId) -> bool {
        let installed = self.pass.installation.addons.get(addon);
        installed
            .and_then(|it| it.state())
            .is_some_and(|state| state.declares(id))
    }
}

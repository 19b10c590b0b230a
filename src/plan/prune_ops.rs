//! What becomes of objects that an addon no longer declares.

use std::collections::{BTreeMap, HashSet};

use super::addon::Inputs;
use super::desired::DesiredAddon;
use super::{Action, AddonPlan, Change, Plan, PruneOp};
use crate::addon::error::Error;
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::Metadata;
use crate::k8s::object::ObjectId;
use crate::k8s::text::counted;
use crate::plan::prune::{self, Case, Guard, PruneDecision, PruneReason};

impl Inputs<'_> {
    fn pruning(&self, resource: &ApiResource, live: &Metadata, claim: PruneReason) -> PruneOp {
        let id = resource.id(&live.namespace, &live.name);
        let disposal = prune::verdict(&Case {
            id: &id,
            live,
            claim,
            declared: &self.owners.declared,
        });
        PruneOp {
            id,
            resource: resource.clone(),
            resource_version: live.resource_version.clone(),
            disposal,
        }
    }

    pub fn plan_prunings(&self, candidate: &DesiredAddon, addon: &mut AddonPlan, plan: &mut Plan) {
        let selected = match self.seen.selected.get(&addon.key) {
            Some(Ok(selected)) => selected.as_slice(),
            Some(Err(why)) => {
                addon.errors.push(Error::of_addon(
                    &addon.key,
                    format!("nothing is pruned: {why}"),
                ));
                &[]
            }
            None => &[],
        };
        self.dispose_of_leftovers(addon, candidate.entry.prune.inventory, selected, plan);
        if candidate.installed.corruption().is_some() {
            addon.keep_all(&Guard::CorruptState);
        }
    }

    /// Leftovers of a current addon are pruned when its entry first asks for that, and otherwise
    /// only reported.
    pub fn tend_leftovers(&self, candidate: &DesiredAddon, addon: &mut AddonPlan, plan: &mut Plan) {
        self.dispose_of_leftovers(addon, candidate.starts_pruning(), &[], plan);
        if candidate.entry.prune.inventory && !candidate.starts_pruning() {
            // Whatever kept them has gone since, so they go with the next revision.
            for pruning in addon
                .prunings
                .iter_mut()
                .filter(|pruning| pruning.disposal == PruneDecision::Keep(Guard::NotAskedFor))
            {
                pruning.disposal = PruneDecision::Keep(Guard::UntilNextRevision);
            }
        }
    }

    pub fn dispose_of_leftovers(
        &self,
        addon: &mut AddonPlan,
        by_inventory: bool,
        selected: &[(ApiResource, Metadata)],
        plan: &mut Plan,
    ) {
        let mut prunings: BTreeMap<ObjectId, PruneOp> = BTreeMap::new();
        let mut errors = Vec::new();
        for item in addon.leftovers() {
            let id = &item.object;
            let resource = self
                .survey
                .discovery
                .find(&id.group, &id.kind, &item.version)
                .ok()
                .flatten();
            let pruning = match self
                .seen
                .live
                .get(id)
                .map(|found| found.as_ref().map(|found| found.live().zip(resource)))
            {
                Some(Ok(Some((live, resource)))) => {
                    let mut pruning = self.pruning(resource, live, PruneReason::Inventory(item));
                    if pruning.deletes() && !by_inventory {
                        pruning.disposal = PruneDecision::Keep(Guard::NotAskedFor);
                    }
                    pruning
                }
                Some(Ok(None)) => {
                    plan.departed
                        .extend(item.uid.clone().map(|uid| (uid, id.clone())));
                    PruneOp {
                        id: id.clone(),
                        resource: ApiResource::core(&id.kind),
                        resource_version: String::new(),
                        disposal: PruneDecision::Gone,
                    }
                }
                Some(Err(error)) if by_inventory => {
                    errors.push(Error::of_object(
                        &addon.key,
                        id,
                        format!("cannot be read, so nothing is deleted: {error}"),
                    ));
                    continue;
                }
                Some(Err(_)) | None => continue,
            };
            prunings.insert(id.clone(), pruning);
        }
        for (resource, live) in selected {
            let pruning = self.pruning(resource, live, PruneReason::Selector);
            // A selector matches the addon's present objects too, which is no event.
            if !matches!(pruning.disposal, PruneDecision::Keep(Guard::Declared(_))) {
                prunings.insert(pruning.id.clone(), pruning);
            }
        }
        addon.prunings = prunings.into_values().collect();
        addon.errors.extend(errors);
    }
}

impl AddonPlan {
    /// Keeps an object that was to be deleted, if there is a reason to.
    pub fn spare(&mut self, pruning: usize, reason: Option<Guard>) {
        let Some(guard) = reason else { return };
        let pruning = &mut self.prunings[pruning];
        if let Guard::Deferred(why) = &guard {
            self.errors.push(Error::of_object(
                &self.key,
                &pruning.id,
                format!("not deleted: {why}"),
            ));
        }
        pruning.disposal = PruneDecision::Keep(guard);
    }

    fn keep_all(&mut self, guard: &Guard) {
        for pruning in self.prunings.iter_mut().filter(|pruning| pruning.deletes()) {
            pruning.disposal = PruneDecision::Keep(guard.clone());
        }
    }

    fn deletions(&self) -> impl Iterator<Item = &ObjectId> {
        let pruned = self
            .prunings
            .iter()
            .filter(|pruning| pruning.deletes())
            .map(|pruning| &pruning.id);
        pruned.chain(
            self.steps
                .iter()
                .filter(|step| step.change == Change::Recreate)
                .map(|step| &step.object.id),
        )
    }
}

impl Plan {
    /// Deletes nothing in this pass. The addons that would have fail, and so stay due.
    pub(super) fn defer_deletes(&mut self, why: &str) {
        for addon in self
            .addons
            .iter_mut()
            .filter(|addon| addon.deletions().next().is_some())
        {
            addon.errors.push(Error::of_addon(
                &addon.key,
                format!("nothing is deleted: {why}"),
            ));
            addon.keep_all(&Guard::Deferred("held back".to_owned()));
            if addon.action == Action::Remove || addon.deletions().next().is_some() {
                addon.refuse();
            }
        }
    }

    /// The last word on deletes, once every other guard has had its say.
    pub fn limit_deletes(&mut self, limit: usize) {
        for addon in self
            .addons
            .iter_mut()
            .filter(|addon| !addon.errors.is_empty())
        {
            addon.keep_all(&Guard::Deferred("its addon has failed".to_owned()));
            if addon.action == Action::Remove {
                addon.refuse();
            }
        }
        let count = self
            .addons
            .iter()
            .flat_map(AddonPlan::deletions)
            .collect::<HashSet<_>>()
            .len();
        self.spare_deletes = limit.saturating_sub(count);
        if count > limit {
            let objects = counted(count, "object");
            self.defer_deletes(&format!("this pass would delete {objects}, and the limit is {limit}; if that is meant, pass --max-deletes {count}"));
        }
    }
}

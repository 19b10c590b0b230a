//! A plan in the making. It says what else has to be read, and takes in the answers.

use std::collections::{HashMap, HashSet};
use std::ops::Deref;

use super::addon::Planner;
use super::desired::DesiredState;
use super::dry_run::{DryRun, Warning};
use super::live::LiveState;
use super::object_diff::ObjectDiff;
use super::owners::Owners;
use super::prune::cascade::{self, Cascades, PendingDeletes};
use super::prune::{Guard, PruneDecision};
use super::{Action, AddonPlan, Change, OpIndex, Plan, Policy, PruneOp};
use crate::addon::error::Error;
use crate::addon::record::AddonKey;
use crate::addon::state::{Role, State};
use crate::k8s::api_error::ApiError;
use crate::k8s::discovery::ApiResource;
use crate::k8s::object::ObjectId;
use crate::k8s::text::counted;

pub struct Draft<'a> {
    plan: Plan,
    desired: &'a DesiredState,
    owners: Owners<'a>,
    policy: &'a Policy,
}

impl Deref for Draft<'_> {
    type Target = Plan;

    fn deref(&self) -> &Plan {
        &self.plan
    }
}

impl<'a> Draft<'a> {
    pub fn new(desired: &'a DesiredState, live: &LiveState, policy: &'a Policy) -> Self {
        let owners = Owners::of(desired);
        let is_removed = |key: &AddonKey| desired.removals.iter().any(|(other, _)| other == key);
        let mut plan = Plan {
            orphans: desired
                .orphans
                .iter()
                .filter(|key| !is_removed(key))
                .cloned()
                .collect(),
            errors: desired.errors.clone(),
            warnings: [desired.warnings.as_slice(), &owners.warnings].concat(),
            namespaces: desired.installation.namespaces.clone(),
            ..Plan::default()
        };
        let planner = Planner {
            desired,
            live,
            policy,
            owners: &owners,
        };
        for addon in &desired.addons {
            let addon = planner.plan(addon, &mut plan);
            plan.addons.push(addon);
        }
        for (key, entries) in &desired.removals {
            let addon = planner.plan_removal(key, entries, &mut plan);
            plan.addons.push(addon);
        }
        plan.add_missing_namespaces();
        if let Some(unknown) = &owners.unknown {
            plan.defer_deletes(&format!("{unknown} could not be loaded, and may declare what would be pruned; fix that first"));
        }
        Self {
            plan,
            desired,
            owners,
            policy,
        }
    }

    pub fn add_dry_runs(
        &mut self,
        results: Vec<(OpIndex, DryRun, Option<ObjectDiff>)>,
        warnings: Vec<(OpIndex, Warning)>,
    ) {
        let mut refused = HashSet::new();
        for ((a, index), warning) in warnings {
            let addon = &mut self.plan.addons[a];
            let object = &addon.applies[index].object;
            if let Warning::DataLoss(text) = &warning {
                addon.data_losses.push(format!("{}: {text}", object.id));
            }
            match warning {
                Warning::DataLoss(text) | Warning::Deprecation(text) if self.policy.strict => {
                    let error = addon.error_at(
                        object,
                        format!("nothing of the addon is applied, because of --strict: {text}"),
                    );
                    addon.errors.push(error);
                    refused.insert(a);
                }
                Warning::DataLoss(text) | Warning::Deprecation(text) | Warning::Other(text) => {
                    self.plan
                        .warnings
                        .push(Error::of_object(&addon.key, &object.id, text).to_string());
                }
            }
        }
        for ((a, index), result, diff) in results {
            let addon = &mut self.plan.addons[a];
            let (is_waiting, is_blocked) = (addon.is_waiting(), addon.is_all_or_nothing());
            let op = &mut addon.applies[index];
            op.diff = diff;
            match result {
                DryRun::Accepted => {}
                DryRun::WithRemnants(handover) => op.handover = Some(handover),
                DryRun::Inconclusive(why) => op.unchecked = Some(why),
                DryRun::Recreate => op.change = Change::Recreate,
                // Its dependency may be what it lacks. It is tried again before it is applied.
                DryRun::Rejected(why) if is_waiting => {
                    op.unchecked = Some(format!("it waits, and a dry run fails for now: {why}"))
                }
                DryRun::Rejected(why) => {
                    let lead = if is_blocked {
                        "nothing of the addon is applied, as a dry run failed"
                    } else {
                        "a dry run failed"
                    };
                    let error =
                        addon.error_at(&addon.applies[index].object, format!("{lead}: {why}"));
                    addon.errors.push(error);
                    refused.extend(is_blocked.then_some(a));
                }
            }
        }
        refused
            .into_iter()
            .for_each(|a| self.plan.addons[a].refuse());
    }

    pub fn add_drift_previews(&mut self, mut diffs: HashMap<ObjectId, ObjectDiff>) {
        let drift = self
            .plan
            .addons
            .iter_mut()
            .flat_map(|addon| &mut addon.drift);
        for op in drift.filter_map(|drifted| drifted.preview.as_mut()) {
            op.diff = diffs.remove(&op.object.id);
        }
    }

    /// Takes in what releasing each object would change, or why the server refuses that.
    pub fn add_release_dry_runs(&mut self, results: Vec<(OpIndex, Result<ObjectDiff, ApiError>)>) {
        for ((a, index), result) in results {
            let op = &mut self.plan.addons[a].prunes[index];
            match result.map_err(|error| Guard::of_refused_release(&error)) {
                Ok(diff) => op.diff = Some(diff),
                Err(Some(guard)) => op.decision = PruneDecision::Keep(guard),
                Err(None) => {}
            }
        }
    }

    /// Takes in, for each addon, what Helm has stored of the releases that its objects name.
    pub fn add_helm_releases(&mut self, stored: Vec<Vec<Option<super::helm::StoredRelease>>>) {
        self.plan
            .addons
            .iter_mut()
            .zip(stored)
            .for_each(|(addon, stored)| addon.add_helm_releases(stored));
    }

    /// The objects that would be deleted, for which what goes along has to be listed.
    pub fn deletes(&self, with_waiting: bool) -> Vec<&ObjectId> {
        let addons = self
            .addons
            .iter()
            .filter(|addon| addon.errors.is_empty() && (with_waiting || !addon.is_waiting()));
        addons.flat_map(AddonPlan::deletes).collect()
    }

    /// `spent` is how many objects the pass has deleted already.
    pub fn finish(mut self, cascades: &Cascades, spent: usize) -> Plan {
        self.leave_what_kops_calls_current();
        self.keep_what_owns_others(cascades);
        self.keep_what_holds_others(cascades);
        self.keep_orphans_that_are_needed();
        self.plan.limit_deletes(self.policy.max_deletes, spent);
        self.follow_new_owners();
        for addon in &self.plan.addons {
            self.plan.warnings.extend(
                addon
                    .applies
                    .iter()
                    .flat_map(|op| addon.fields_that_stay(op)),
            );
        }
        self.plan
    }

    /// kOps misses every change to an addon with no hash. One that we find and cannot apply must not
    /// fail a pass that kOps's program would call good.
    fn leave_what_kops_calls_current(&mut self) {
        for (addon, desired) in self.plan.addons.iter_mut().zip(&self.desired.addons) {
            if desired.differs_from_cluster
                && desired.installed.trusted_state().is_none()
                && addon.action == Action::Refuse
            {
                self.plan
                    .warnings
                    .extend(addon.errors.drain(..).map(|error| {
                        format!(
                            "{error}; kOps's record calls the addon current, so it is left as it is"
                        )
                    }));
                (addon.action, addon.due) = (Action::Hold(super::desired::Hold::NextPass), false);
            }
        }
    }

    fn pending_deletes(&self) -> PendingDeletes {
        let addons = || self.addons.iter().filter(|addon| addon.errors.is_empty());
        let pruned = addons()
            .flat_map(|addon| &addon.prunes)
            .filter(|op| op.deletes());
        let recreated = addons()
            .flat_map(|addon| &addon.applies)
            .filter(|op| op.change == Change::Recreate);
        (pruned.filter_map(|op| Some((op.decision.uid()?.clone(), op.id.clone()))))
            .chain(
                recreated
                    .filter_map(|op| Some((op.live.as_ref()?.uid.clone(), op.object.id.clone()))),
            )
            .collect()
    }

    /// Keeps, and does not recreate, what the garbage collector would take something along with.
    fn keep_what_owns_others(&mut self, cascades: &Cascades) {
        let protected = cascades.protected(&self.pending_deletes(), &self.owners);
        let guard = |uid: &String, id| {
            protected
                .get(uid)
                .cloned()
                .or_else(|| cascades.unknown_dependents(&id))
        };
        for addon in self
            .plan
            .addons
            .iter_mut()
            .filter(|addon| addon.errors.is_empty())
        {
            for op in addon.prunes.iter_mut().filter(|op| op.deletes()) {
                if let Some(guard) = op.decision.uid().and_then(|uid| guard(uid, op.id.clone())) {
                    addon.errors.extend(guard.error(&addon.key, &op.id));
                    op.decision = PruneDecision::Keep(guard);
                }
            }
            let recreated = addon
                .applies
                .iter()
                .filter(|op| op.change == Change::Recreate);
            let refusals: Vec<Error> = recreated
                .filter_map(|op| {
                    let guard = guard(&op.live.as_ref()?.uid, op.object.id.clone())?;
                    Some(addon.error_at(
                        &op.object,
                        format!("an immutable field changes, and `recreate` does not replace the object: {guard}"),
                    ))
                })
                .collect();
            if !refusals.is_empty() {
                addon.errors.extend(refusals);
                addon.refuse();
            }
        }
    }

    fn keep_what_holds_others(&mut self, cascades: &Cascades) {
        let mut ours = self.pending_deletes();
        let recreated = self
            .addons
            .iter()
            .flat_map(|addon| &addon.applies)
            .filter_map(|op| op.live.as_ref());
        recreated.for_each(|live| drop(ours.remove(&live.uid)));
        let mut pending = self.deleted.clone();
        pending.extend(ours.clone());
        let removed: HashSet<&AddonKey> =
            self.desired.removals.iter().map(|(key, _)| key).collect();
        let listed: Vec<&AddonKey> = self.desired.addons.iter().map(|addon| &addon.key).collect();
        let is_container = |(a, _): OpIndex, op: &PruneOp| {
            op.deletes() && self.addons[a].errors.is_empty() && cascade::is_container(&op.id)
        };
        for (a, index) in self.find_prunes(is_container) {
            let addon = &mut self.plan.addons[a];
            let op = &mut addon.prunes[index];
            let guard = cascades
                .needed(&op.id, &self.owners, &listed)
                .or_else(|| cascades.guard(&op.id, &removed, &mut pending));
            if let Some(guard) = guard {
                addon.errors.extend(guard.error(&addon.key, &op.id));
                op.decision = PruneDecision::Keep(guard);
            }
        }
        // The check just before a delete counts our own objects only once they have really gone.
        pending.retain(|uid, _| !ours.contains_key(uid));
        self.plan.deleted.extend(pending);
    }

    /// An orphan may have been renamed, so it stays until its replacement has been applied.
    fn keep_orphans_that_are_needed(&mut self) {
        let plan = &mut self.plan;
        let failed = plan
            .addons
            .iter()
            .find(|addon| addon.due && !addon.errors.is_empty());
        let failed = failed.map(|addon| addon.key.clone());
        let held = plan
            .addons
            .iter()
            .filter(|addon| addon.due && matches!(addon.action, Action::Hold(_)));
        let held = held.map(|addon| addon.key.clone()).next();
        let Some(replacement) = failed.or(held) else {
            return;
        };
        for orphan in plan.addons.extract_if(.., |addon| addon.is_orphan) {
            plan.warnings
                .push(super::explain::orphan_stays(&orphan.key, &replacement));
            plan.orphans.push(orphan.key);
        }
    }

    /// An addon that the pass leaves alone must not go on believing that it was the last to apply
    /// an object, or it would never apply that again.
    fn follow_new_owners(&mut self) {
        let active: HashSet<&AddonKey> = self
            .plan
            .addons
            .iter()
            .filter(|addon| addon.is_active())
            .map(|addon| &addon.key)
            .collect();
        let listed = self.desired.addons.iter().map(|addon| &addon.key);
        let mut states = Vec::new();
        for key in listed
            .chain(&self.desired.orphans)
            .filter(|key| !active.contains(key))
        {
            let Some(installed) = self.desired.installation.addons.get(key) else {
                continue;
            };
            let has_new_owner = |id: &ObjectId| {
                self.owners
                    .owner(id)
                    .is_some_and(|owner| active.contains(&owner.key))
            };
            if let Some(state) = installed.state()
                && state
                    .inventory
                    .iter()
                    .any(|it| it.role.is_owned() && has_new_owner(&it.object))
            {
                let mut state = State::clone(state);
                for entry in state
                    .inventory
                    .iter_mut()
                    .filter(|it| it.role.is_owned() && has_new_owner(&it.object))
                {
                    entry.role = Role::Shared;
                }
                states.push((state, installed.parts.clone()));
            }
        }
        self.plan.other_states = states;
    }
}

impl Plan {
    /// A chart's output, for one, leaves its Namespace to whoever installs it.
    fn add_missing_namespaces(&mut self) {
        for a in 0..self.addons.len() {
            let addon = &self.addons[a];
            if !addon.has_new_revision() || self.namespaces.contains(&addon.key.namespace) {
                continue;
            }
            let id = ObjectId::of_namespace(&addon.key.namespace);
            let in_time = self
                .addons
                .iter()
                .filter(|other| addon.is_waiting() || !other.is_waiting());
            if !in_time
                .flat_map(|other| &other.applies)
                .any(|op| op.object.id == id)
            {
                self.addons[a]
                    .prerequisites
                    .push((id, ApiResource::core("Namespace")));
            }
        }
    }

    /// Deletes nothing in this pass. The addons that would have fail, and so stay due.
    fn defer_deletes(&mut self, why: &str) {
        let removes = |addon: &AddonPlan| {
            addon.deletes().next().is_some() || addon.prunes.iter().any(PruneOp::writes)
        };
        for addon in self.addons.iter_mut().filter(|addon| removes(addon)) {
            addon.errors.push(Error::of_addon(
                &addon.key,
                format!("nothing is deleted: {why}"),
            ));
            addon.keep_all(&Guard::Deferred("held back".to_owned()));
            if addon.action == Action::Remove || addon.deletes().next().is_some() {
                addon.refuse();
            }
        }
    }

    /// One limit covers every addon, also those that wait.
    fn limit_deletes(&mut self, limit: usize, spent: usize) {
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
        let count = spent
            + self
                .addons
                .iter()
                .flat_map(AddonPlan::deletes)
                .collect::<HashSet<_>>()
                .len();
        if count > limit {
            let objects = counted(count, "object");
            self.defer_deletes(&format!("this pass would delete {objects}, and the limit is {limit}; if that is meant, pass --max-deletes {count}"));
        }
    }
}

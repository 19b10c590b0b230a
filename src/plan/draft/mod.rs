//! A plan in the making. It says what else has to be read, and takes in the answers.

mod dry_runs;

use std::collections::{BTreeSet, HashSet};
use std::ops::Deref;
use std::rc::Rc;

use super::decide::Action;
use super::desired::DesiredState;
use super::error::{Error, Problem, RecreateError};
use super::facts::SkipReason;
use super::live::LiveState;
use super::ops::{Change, OpIndex, PruneOp, Purpose, StoredRelease};
use super::owners::Owners;
use super::planner::Planner;
use super::pods::Pods;
use super::policy::Policy;
use super::prune::cascade::{self, Cascades};
use super::prune::{Guard, PendingDeletes, PruneDecision};
use super::whole::{AddonPlan, Plan};
use crate::addon::record::AddonKey;
use crate::addon::state::{InventoryEntry, Role};
use crate::k8s::discovery::ApiResource;
use crate::k8s::object::ObjectId;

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
    pub fn new(desired: &'a DesiredState, live: &LiveState) -> Self {
        let (pass, owners) = (&desired.pass, Owners::of(desired));
        let mut plan = Plan {
            errors: pass.errors.clone(),
            warnings: [pass.warnings.as_slice(), &owners.warnings].concat(),
            closed_namespaces: pass.closed_namespaces.clone(),
            ..Plan::default()
        };
        let planner = Planner {
            pass,
            addons: &desired.addons,
            live,
            owners: &owners,
        };
        for addon in &desired.addons {
            let addon = planner.plan(addon, &mut plan);
            plan.addons.push(addon);
        }
        plan.disregard(&live.closed);
        if pass.policy.may_only_read {
            let known: HashSet<&AddonKey> = desired.addons.iter().map(|it| &it.key).collect();
            for (key, installed) in &pass.installation.addons {
                if installed.exists() && !known.contains(key) {
                    let url = installed.channel().to_owned();
                    plan.unlisted.entry(url).or_default().push(key.clone());
                }
            }
        }
        plan.add_missing_namespaces(|name| pass.installation.namespaces.contains(name));
        if let Some(unknown) = &owners.unknown {
            // A rollback needs no source.
            let is_in_doubt = |addon: &AddonPlan| {
                addon.action != Action::RollBack && addon.prunes.iter().any(PruneOp::writes)
            };
            plan.defer_deletes(&Problem::MayBeDeclared(unknown.clone()), is_in_doubt);
        }
        Self {
            plan,
            desired,
            owners,
            policy: &pass.policy,
        }
    }

    /// Takes in, for each addon, the errors that refuse it.
    pub fn refuse(&mut self, errors: Vec<Vec<Error>>) {
        for (addon, errors) in self.plan.addons.iter_mut().zip(errors) {
            if !errors.is_empty() {
                addon.errors.extend(errors);
                addon.give_up(Action::Refuse);
            }
        }
    }

    pub fn excuse_closed_kinds(&mut self, cascades: &mut Cascades) {
        if self.policy.may_only_read {
            self.plan.warnings.extend(cascades.excuse_closed_kinds());
        }
    }

    /// Takes in, for each addon, what Helm has stored of the releases that its objects name.
    pub fn add_helm_releases(&mut self, stored: Vec<Vec<Option<StoredRelease>>>) {
        self.plan
            .addons
            .iter_mut()
            .zip(stored)
            .for_each(|(addon, stored)| addon.add_helm_releases(stored));
    }

    pub fn pod_namespaces(&self) -> BTreeSet<String> {
        let addons = self.plan.addons.iter().zip(&self.desired.addons);
        addons
            .flat_map(|(addon, desired)| addon.pod_namespaces(desired))
            .collect()
    }

    pub fn add_pods(&mut self, pods: &Pods) {
        for (addon, desired) in self.plan.addons.iter_mut().zip(&self.desired.addons) {
            addon.wait_for_pods(pods);
            self.plan
                .warnings
                .extend(addon.find_stuck_pods(desired, pods));
        }
    }

    /// The objects that exist and would be deleted, for which what goes along has to be listed.
    pub fn deletes(&self, with_waiting: bool) -> Vec<ObjectId> {
        let counts = |addon: &AddonPlan| with_waiting || !addon.is_waiting();
        self.pending_deletes(counts).into_values().collect()
    }

    /// `spent` is how many objects the pass has deleted already.
    pub fn finish(mut self, cascades: &Cascades, spent: usize) -> Plan {
        self.leave_what_kops_calls_current();
        self.keep_what_owns_others(cascades);
        self.keep_what_holds_others(cascades);
        self.keep_orphans_that_are_needed();
        self.plan.limit_deletes(self.policy.max_deletes, spent);
        self.update_other_states();
        for (addon, desired) in self.plan.addons.iter_mut().zip(&self.desired.addons) {
            addon.irreversible = addon.irreversible_changes(desired);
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
            if desired
                .offer
                .as_ref()
                .is_some_and(|it| it.differs_from_cluster)
                && desired.installed.is_stale
                && addon.action == Action::Refuse
            {
                for error in addon.errors.drain(..) {
                    let text = format!(
                        "{error}; kOps's record calls the addon current, so it is left as it is"
                    );
                    self.plan.warnings.push(text);
                }
                addon.action = Action::Skip(SkipReason::NextPass);
                addon.due = false;
            }
        }
    }

    fn pending_deletes(&self, counts: impl Fn(&AddonPlan) -> bool) -> PendingDeletes {
        let mut pending = PendingDeletes::new();
        for addon in self
            .addons
            .iter()
            .filter(|it| it.errors.is_empty() && counts(it))
        {
            let pruned = addon.prunes.iter().filter(|op| op.deletes());
            pending
                .extend(pruned.filter_map(|op| Some((op.decision.uid()?.clone(), op.id.clone()))));
            for op in addon
                .applies
                .iter()
                .filter(|op| op.change == Change::Recreate)
            {
                pending.extend(
                    op.live
                        .as_ref()
                        .map(|live| (live.uid.clone(), op.object.id.clone())),
                );
            }
        }
        pending
    }

    /// Keeps, and does not recreate, what the garbage collector would take something along with.
    fn keep_what_owns_others(&mut self, cascades: &Cascades) {
        let protected = cascades.protected(&self.pending_deletes(|_| true), |id| {
            self.owners.is_declared(id)
        });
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
                    addon
                        .errors
                        .extend(Error::of_guard(&addon.key, &op.id, &guard));
                    op.decision = PruneDecision::Keep(guard);
                }
            }
            let mut refusals = Vec::new();
            for index in 0..addon.applies.len() {
                let op = &addon.applies[index];
                let live = op.live.as_ref().filter(|_| op.change == Change::Recreate);
                let Some(guard) = live.and_then(|live| guard(&live.uid, op.object.id.clone()))
                else {
                    continue;
                };
                let (object, fields) = (op.object.clone(), "an immutable field changes".to_owned());
                let kept = match op.purpose {
                    Purpose::Hook => addon.keep_hook(index, guard),
                    _ => Err(Problem::NotRecreated(fields, RecreateError::Kept(guard))),
                };
                refusals.extend(kept.err().map(|problem| addon.error_at(&object, problem)));
            }
            if !refusals.is_empty() {
                addon.errors.extend(refusals);
                addon.give_up(Action::Refuse);
            }
        }
    }

    fn keep_what_holds_others(&mut self, cascades: &Cascades) {
        let mut ours = self.pending_deletes(|_| true);
        let recreated = self
            .addons
            .iter()
            .flat_map(|addon| &addon.applies)
            .filter_map(|op| op.live.as_ref());
        recreated.for_each(|live| drop(ours.remove(&live.uid)));
        let mut pending = self.deleted.clone();
        pending.extend(ours.clone());
        let keys = |is_wanted: fn(&super::desired::DesiredAddon) -> bool| {
            let addons = self.desired.addons.iter();
            addons.filter(move |it| is_wanted(it)).map(|it| &it.key)
        };
        let removed: HashSet<&AddonKey> = keys(|it| it.intent.action == Action::Remove).collect();
        let listed: Vec<&AddonKey> = keys(|it| it.offer.is_some()).collect();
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
                addon
                    .errors
                    .extend(Error::of_guard(&addon.key, &op.id, &guard));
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
        let due = || plan.addons.iter().filter(|addon| addon.due);
        let failed = due().find(|addon| !addon.errors.is_empty());
        let skipped = due().find(|addon| matches!(addon.action, Action::Skip(_) | Action::Store));
        let gated = plan.addons.iter().find(|addon| addon.gate.is_some());
        let Some(replacement) = failed.or(skipped).or(gated).map(|addon| addon.key.clone()) else {
            return;
        };
        for orphan in plan
            .addons
            .iter_mut()
            .filter(|it| it.is_removed_as_orphan())
        {
            plan.warnings
                .push(super::explain::orphan_stays(&orphan.key, &replacement));
            orphan.errors.clear();
            orphan.give_up(Action::Skip(SkipReason::NotOffered));
        }
    }

    /// An addon that the pass leaves alone must not go on believing that it was the last to apply
    /// an object, or it would never apply that again. Its record may be owed too.
    fn update_other_states(&mut self) {
        let active = self.plan.addons.iter().filter(|addon| addon.is_active());
        let active: HashSet<&AddonKey> = active.map(|addon| &addon.key).collect();
        let own = self
            .desired
            .addons
            .iter()
            .filter(|it| it.offer.is_some() || it.is_orphan);
        let own: HashSet<&AddonKey> = own.map(|addon| &addon.key).collect();
        let mut states = Vec::new();
        for (key, installed) in &self.desired.pass.installation.addons {
            let Some(mut state) = installed.state().filter(|_| !active.contains(key)).cloned()
            else {
                continue;
            };
            let has_new_owner = |entry: &InventoryEntry| {
                let owner = self
                    .owners
                    .owner(&entry.object)
                    .filter(|_| own.contains(key));
                entry.role.is_owned() && owner.is_some_and(|owner| active.contains(&owner.key))
            };
            if state.inventory.iter().any(has_new_owner) {
                let inventory = Rc::make_mut(&mut state).inventory.iter_mut();
                for entry in inventory.filter(|entry| has_new_owner(entry)) {
                    entry.role = Role::Shared;
                }
            } else if !installed.needs_tidying() {
                continue;
            }
            states.push((installed.clone(), state));
        }
        self.plan.other_states = states;
    }
}

impl Plan {
    /// A chart's output, for one, leaves its Namespace to whoever installs it.
    fn add_missing_namespaces(&mut self, exists: impl Fn(&String) -> bool) {
        for a in 0..self.addons.len() {
            let addon = &self.addons[a];
            if !addon.action.applies_revision() || exists(&addon.key.namespace) {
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

    /// The addons that are `concerned` delete nothing in this pass. They fail, and so stay due,
    /// unless their prune was to wait anyway.
    fn defer_deletes(&mut self, why: &Problem, concerned: impl Fn(&AddonPlan) -> bool) {
        for addon in self.addons.iter_mut().filter(|addon| concerned(addon)) {
            let error = Error::of_addon(&addon.key, why.clone());
            addon.keep_all(&Guard::Deferred("held back".to_owned()));
            let needs_them = match why {
                Problem::MayBeDeclared(_) => false,
                _ => addon.deletes().next().is_some(),
            };
            if addon.defers() && !needs_them {
                self.warnings.push(error.to_string());
                continue;
            }
            addon.errors.push(error);
            if addon.action == Action::Remove || needs_them {
                addon.give_up(Action::Refuse);
            }
        }
    }

    /// One limit covers every addon, also those that wait.
    fn limit_deletes(&mut self, limit: usize, spent: usize) {
        for addon in self.addons.iter_mut().filter(|it| !it.errors.is_empty()) {
            addon.keep_all(&Guard::Deferred("its addon has failed".to_owned()));
            if addon.action == Action::Remove {
                addon.give_up(Action::Refuse);
            }
        }
        let deletes: HashSet<_> = self.addons.iter().flat_map(AddonPlan::deletes).collect();
        let count = spent + deletes.len();
        if count > limit {
            self.defer_deletes(&Problem::TooManyDeletes { count, limit }, |addon| {
                addon.deletes().next().is_some() || addon.prunes.iter().any(PruneOp::writes)
            });
        }
    }
}

//! What running pods mean for a plan: a prune waits for them, and a rollback deletes those that are stuck.

use std::collections::{BTreeSet, HashMap};

use super::decide::Action;
use super::desired::DesiredAddon;
use super::error::{Error, Problem, Step, about};
use super::ops::{PodOp, PruneOp};
use super::prune::{Guard, PruneDecision};
use super::whole::AddonPlan;
use crate::addon::state::{InventoryEntry, Role};
use crate::k8s::api_error::ApiError;
use crate::k8s::object::{Object, ObjectId, text_at};
use crate::k8s::pod::{Pod, can_be_used};

/// By namespace.
pub type Pods = HashMap<String, Result<Vec<Pod>, ApiError>>;

fn has_pods(id: &ObjectId) -> bool {
    matches!(
        id.group_kind(),
        ("apps", "Deployment" | "DaemonSet" | "StatefulSet")
    )
}

/// Whether its controller may leave a pod that is not Ready on a template that it no longer has.
fn keeps_broken_pods(workload: &Object) -> bool {
    workload.id.kind == "StatefulSet"
        || text_at(&workload.value(), "/spec/updateStrategy/type") == "OnDelete"
}

impl AddonPlan {
    /// A removal deletes the pods too, and a protected upgrade prunes nothing yet.
    fn may_wait_for_pods(&self, op: &PruneOp) -> bool {
        op.deletes() && can_be_used(&op.id) && self.action != Action::Remove && !self.defers()
    }

    fn restored_workloads<'a>(
        &self,
        desired: &'a DesiredAddon,
    ) -> impl Iterator<Item = &'a super::object::DesiredObject> {
        let is_rollback = self.action == Action::RollBack;
        desired
            .objects()
            .iter()
            .filter(move |it| is_rollback && has_pods(&it.object.id))
    }

    /// The namespaces whose pods it depends on.
    pub(super) fn pod_namespaces(&self, desired: &DesiredAddon) -> BTreeSet<String> {
        let pruned = self.prunes.iter().filter(|op| self.may_wait_for_pods(op));
        let restored = self.restored_workloads(desired).map(|it| &it.object.id);
        pruned
            .map(|op| &op.id)
            .chain(restored)
            .map(|id| id.namespace.clone())
            .collect()
    }

    /// Keeps what a pod still uses, and has the first pass after that pod has gone prune it.
    pub(super) fn wait_for_pods(&mut self, pods: &Pods) {
        let mut waiting: Vec<(usize, Guard)> = Vec::new();
        for (index, op) in self
            .prunes
            .iter()
            .enumerate()
            .filter(|it| self.may_wait_for_pods(it.1))
        {
            let guard = match pods.get(&op.id.namespace) {
                Some(Ok(pods)) => {
                    let user = pods.iter().find(|pod| pod.uses.contains(&op.id));
                    user.map(|pod| format!("pod {} still uses {}", pod.id.name, op.id))
                }
                Some(Err(error)) => Some(format!(
                    "the pods that may use {} cannot be listed: {error}",
                    op.id
                )),
                None => None,
            };
            let Some(guard) = guard.map(Guard::InUse) else {
                continue;
            };
            let namespace = ObjectId::of_namespace(&op.id.namespace);
            let around = self
                .prunes
                .iter()
                .position(|it| it.id == namespace && it.deletes());
            waiting.extend(
                [index]
                    .into_iter()
                    .chain(around)
                    .map(|it| (it, guard.clone())),
            );
        }
        for (index, guard) in waiting {
            let op = &mut self.prunes[index];
            let uid = op.decision.uid().cloned();
            op.decision = PruneDecision::Keep(guard);
            // What a selector matches may be in no inventory yet.
            let entry = self.state.entry(&op.id).cloned().unwrap_or(InventoryEntry {
                object: op.id.clone(),
                version: op.resource.version.clone(),
                resource: op.resource.plural.clone(),
                role: Role::Leftover,
                ..InventoryEntry::default()
            });
            let mut inventory = std::mem::take(&mut self.state_mut().inventory);
            inventory.retain(|it| it.object != entry.object);
            inventory.push(InventoryEntry {
                uid: uid.or(entry.uid.clone()),
                prune_is_due: true,
                is_in_use: true,
                ..entry
            });
            self.state_mut().set_inventory(inventory);
        }
    }

    /// Finds the pods that are not Ready, and that would outlast a rollback. Returns a warning.
    pub(super) fn find_stuck_pods(
        &mut self,
        desired: &DesiredAddon,
        pods: &Pods,
    ) -> Option<String> {
        let is_sent = |id: &ObjectId| self.applies.iter().any(|op| op.object.id == *id);
        // An earlier pass may have put the templates back, and been cut short.
        let is_resumed = self.installed.lifecycle.is_same_change(self.lifecycle());
        let (mut stuck, mut unread) = (Vec::new(), None);
        for workload in self.restored_workloads(desired) {
            let (object, resource) = (&workload.object, workload.resource());
            let pods = match pods.get(&object.id.namespace) {
                Some(Ok(pods)) => &pods[..],
                Some(Err(error)) => {
                    unread = Some(Problem::Request(Step::ListPods, error.clone()));
                    continue;
                }
                None => continue,
            };
            let is_changed = is_sent(&object.id);
            let keeps_template = (is_changed || is_resumed) && keeps_broken_pods(object);
            for pod in pods
                .iter()
                .filter(|it| it.controller.is(&object.id) && !it.is_ready && !it.is_terminating)
            {
                let has_old_settings = pod
                    .uses
                    .iter()
                    .any(|id| id.kind != "ServiceAccount" && is_sent(id));
                if let Some(resource) =
                    resource.filter(|_| keeps_template || (has_old_settings && !is_changed))
                {
                    stuck.push(PodOp {
                        id: pod.id.clone(),
                        uid: pod.uid.clone(),
                        workload: object.id.clone(),
                        resource: resource.clone(),
                        has_old_settings,
                    });
                }
            }
        }
        self.stuck_pods = stuck;
        match unread? {
            problem if problem.is_transient() => {
                self.errors.push(Error::of_addon(&self.key, problem))
            }
            problem => return Some(about(&self.key, problem)),
        }
        None
    }
}

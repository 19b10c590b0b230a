//! Which of an addon's objects are sent, and what the inventory says of each meanwhile.

use serde_json::Value;

use super::addon::Inputs;
use super::desired::DesiredAddon;
use super::resolve::{DesiredObject, Mapping};
use super::{Action, AddonPlan, ApplyOp, Change, Drifted, Plan};
use crate::addon::channel::DriftMode;
use crate::addon::error::Error;
use crate::addon::state::{InventoryEntry, Role};
use crate::k8s::api_error::Rejection;
use crate::k8s::metadata::Metadata;
use crate::plan::diff;
use crate::plan::drift::{self, Drift};
use crate::plan::ownership;

/// Why an object cannot be sent.
struct PlanError {
    why: String,
    /// The rest of the addon may be what clears it, and so is applied all the same.
    mendable: bool,
}

fn new_item(declaration: &DesiredObject, role: Role) -> InventoryEntry {
    let object = &declaration.object;
    InventoryEntry {
        object: object.id.clone(),
        version: object.version.clone(),
        resource: declaration
            .resource()
            .map(|resource| resource.plural.clone())
            .unwrap_or_default(),
        role,
        expires: object.id.group_kind() == ("batch", "Job")
            && object
                .value()
                .pointer("/spec/ttlSecondsAfterFinished")
                .is_some_and(Value::is_number),
        ..InventoryEntry::default()
    }
}

impl Inputs<'_> {
    fn live(&self, declaration: &DesiredObject) -> Result<Option<&Metadata>, PlanError> {
        if let Mapping::Unknown(unavailable) = &declaration.target {
            return Err(PlanError {
                why: unavailable.to_string(),
                mendable: true,
            });
        }
        match self.seen.live.get(&declaration.object.id) {
            Some(Ok(found)) => Ok(found.live()),
            Some(Err(error)) => Err(PlanError {
                why: format!("cannot be read: {error}"),
                mendable: error.rejection() == Rejection::WebhookDown,
            }),
            None => Err(PlanError {
                why: "was not read before planning".to_owned(),
                mendable: false,
            }),
        }
    }

    fn step(&self, declaration: &DesiredObject, role: Role) -> Result<ApplyOp, PlanError> {
        let live = self.live(declaration)?;
        let Some(resource) = declaration.resource() else {
            let version = &declaration.object.version;
            let why = match &declaration.target {
                Mapping::NotServed(Some(other)) => {
                    format!("the API server does not serve this kind at {version}; use {other}")
                }
                _ => format!(
                    "the API server does not serve this kind in {:?}, and no addon that is being applied has its CRD; add the CRD, or check apiVersion and kind",
                    format!("{}/{version}", declaration.object.id.group).trim_start_matches('/')
                ),
            };
            return Err(PlanError {
                why,
                mendable: false,
            });
        };
        Ok(ApplyOp {
            object: ownership::yield_to_controllers(&declaration.object, live),
            resource: resource.clone(),
            served: matches!(declaration.target, Mapping::Served(_)),
            change: if live.is_some() {
                Change::Update
            } else {
                Change::Create
            },
            live: live.cloned(),
            item: InventoryEntry {
                digest: Some(diff::digest(&declaration.object)),
                ..new_item(declaration, role)
            },
            known_to_differ: true,
            diff: None,
            unchecked: None,
        })
    }

    /// Plans a new revision's objects. Returns whether the addon must not be written at all.
    pub fn plan_steps(&self, candidate: &DesiredAddon, addon: &mut AddonPlan) -> bool {
        let mut blocked = false;
        let mut items = Vec::new();
        for declaration in candidate.declarations() {
            let id = &declaration.object.id;
            let before = addon.state.item(id).cloned();
            let role = self.owners.role(&addon.key, id, before.as_ref());
            let uid = before.and_then(|item| item.uid);
            let unsettled = InventoryEntry {
                uid,
                pending: true,
                ..new_item(declaration, role)
            };
            items.push(match self.step(declaration, role) {
                // An owner that is waiting or paused leaves it to us to make the object at all.
                Ok(step)
                    if role == Role::Shared
                        && (step.live.is_some() || self.owners.owner_applies(id)) =>
                {
                    new_item(declaration, role)
                }
                Ok(step) => self
                    .unless_unchanged(candidate, step, addon)
                    .unwrap_or(unsettled),
                Err(obstacle) => {
                    blocked |= addon.action == Action::Upgrade && !obstacle.mendable;
                    addon
                        .errors
                        .push(addon.fault_at(&declaration.object, obstacle.why));
                    unsettled
                }
            });
        }
        replace_declared(addon, items);
        blocked
    }

    /// Adds the step, or returns the inventory's entry if the object is known to be unchanged.
    fn unless_unchanged(
        &self,
        candidate: &DesiredAddon,
        mut step: ApplyOp,
        addon: &mut AddonPlan,
    ) -> Option<InventoryEntry> {
        let id = step.object.id.clone();
        let applied = candidate.applied(&id);
        let mode = candidate.drift_mode(self.policy);
        let drift = applied.and_then(|item| drift::detect(item, step.live.as_ref()));
        let same = applied.is_some_and(|item| item.digest == step.item.digest)
            && (!id.is_secret() || self.seen.same_secrets.contains(&id));
        let is_sent = !same
            || step.live.as_ref().is_some_and(Metadata::is_terminating)
            // A revision is not applied while a part of it is missing. An edit stays unless asked for.
            || drift.as_ref().is_some_and(|drift| *drift == Drift::Deleted || mode == DriftMode::Correct);
        step.known_to_differ = applied.is_some_and(|item| item.digest.is_some());
        if let Some(drift) = drift.filter(|_| mode != DriftMode::Ignore) {
            addon.drift.push(Drifted {
                id,
                drift,
                corrected: is_sent,
                illustration: (!is_sent).then(|| step.clone()),
            });
        }
        if is_sent {
            addon.steps.push(step);
        }
        applied.filter(|_| !is_sent).cloned()
    }

    /// Builds the inventory of what kOps applied, from the manifest and the live objects.
    pub fn adopt_objects(
        &self,
        candidate: &DesiredAddon,
        addon: &mut AddonPlan,
    ) -> Result<(), Error> {
        let mut items = Vec::new();
        for declaration in candidate.declarations() {
            let object = &declaration.object;
            let live = self
                .live(declaration)
                .map_err(|obstacle| addon.fault_at(object, obstacle.why))?;
            let mut item = new_item(
                declaration,
                self.owners
                    .role(&addon.key, &object.id, addon.state.item(&object.id)),
            );
            // kOps may have failed part-way through another revision, so no digest is assumed,
            // except where that would run a finished Job again.
            item.digest = item.expires.then(|| diff::digest(object));
            if let Some(live) = live.filter(|live| live.may_be_ours()) {
                item.uid = Some(live.uid.clone());
                item.fields = drift::adopted_baseline(live, &object.value());
            }
            if let Some(drift) = drift::detect(&item, live)
                .filter(|_| candidate.drift_mode(self.policy) != DriftMode::Ignore)
            {
                addon.drift.push(Drifted {
                    id: object.id.clone(),
                    drift,
                    corrected: false,
                    illustration: self.step(declaration, item.role).ok(),
                });
            }
            items.push(item);
        }
        replace_declared(addon, items);
        Ok(())
    }

    /// For a current addon: follows changes of owner, and reports or corrects drift.
    pub fn tend_objects(&self, candidate: &DesiredAddon, addon: &mut AddonPlan, plan: &mut Plan) {
        let mode = candidate.drift_mode(self.policy);
        let declarations: std::collections::HashMap<_, _> = candidate
            .declarations()
            .iter()
            .map(|declaration| (&declaration.object.id, declaration))
            .collect();
        let step =
            |item: &InventoryEntry| self.step(declarations.get(&item.object)?, Role::Owned).ok();
        for item in addon
            .state
            .inventory
            .iter_mut()
            .filter(|item| item.is_declared())
        {
            if self.owners.role(&addon.key, &item.object, Some(item)) == Role::Shared {
                item.role = Role::Shared;
                continue;
            }
            if candidate.inherits(item, self.owners) {
                addon.steps.extend(step(item));
                continue;
            }
            let drift = match self
                .seen
                .live
                .get(&item.object)
                .filter(|_| mode != DriftMode::Ignore)
            {
                Some(Ok(found)) => drift::detect(item, found.live()),
                Some(Err(error)) => {
                    plan.unjudged.push(Error::of_object(
                        &addon.key,
                        &item.object,
                        format!("not checked for drift: {error}"),
                    ));
                    None
                }
                None => None,
            };
            let Some(drift) = drift else { continue };
            let mut illustration = step(item);
            let correction = illustration.take_if(|_| mode == DriftMode::Correct);
            addon.drift.push(Drifted {
                id: item.object.clone(),
                drift,
                corrected: correction.is_some(),
                illustration,
            });
            addon.steps.extend(correction);
        }
    }
}

/// Makes the inventory the union of `declared` and what it held before, so that no object is lost
/// from object whatever becomes of the pass.
fn replace_declared(addon: &mut AddonPlan, declared: Vec<InventoryEntry>) {
    let before = std::mem::take(&mut addon.state.inventory);
    addon.state.set_inventory(declared);
    let dropped = before
        .into_iter()
        .filter(|item| addon.state.item(&item.object).is_none());
    let mut items: Vec<InventoryEntry> = dropped
        .map(|item| InventoryEntry {
            role: Role::Leftover,
            digest: None,
            fields: Default::default(),
            ..item
        })
        .collect();
    items.append(&mut addon.state.inventory);
    addon.state.set_inventory(items);
}

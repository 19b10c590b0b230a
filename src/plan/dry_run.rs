//! What a dry run proves about a step, given everything else that the pass will do.

use std::collections::HashSet;

use super::{ApplyOp, Change, Plan};
use crate::k8s::api_error::{ApiError, Rejection};
use crate::k8s::object::ObjectId;
use crate::plan::order::Stage;
use crate::plan::ownership;

/// The objects that the pass writes.
pub struct PlannedWrites {
    created: HashSet<ObjectId>,
    updated: HashSet<ObjectId>,
    /// A webhook configuration or an admission policy is among them.
    admission: bool,
}

impl PlannedWrites {
    pub fn of(plan: &Plan) -> Self {
        let ids = |created: bool| -> HashSet<ObjectId> {
            let steps = plan.addons.iter().flat_map(|addon| &addon.steps);
            steps
                .filter(|step| (step.change == Change::Create) == created)
                .map(|step| step.object.id.clone())
                .collect()
        };
        let updated = ids(false);
        Self {
            admission: updated
                .iter()
                .any(|id| id.group == "admissionregistration.k8s.io"),
            created: plan
                .addons
                .iter()
                .flat_map(|addon| &addon.prerequisites)
                .map(|(id, _)| id.clone())
                .chain(ids(true))
                .collect(),
            updated,
        }
    }

    /// Why a dry run is not even worth sending.
    pub fn rules_out(&self, step: &ApplyOp) -> Option<&'static str> {
        if !step.served {
            Some("its CRD comes in the same pass")
        } else {
            self.created
                .contains(&namespace_of(step))
                .then_some("its Namespace comes in the same pass")
        }
    }

    /// Why a dry run's refusal says nothing about the real apply.
    pub fn excuses(&self, step: &ApplyOp, error: &ApiError) -> Option<String> {
        let id = &step.object.id;
        let is_other_service =
            |other: &ObjectId| other.group_kind() == ("", "Service") && other != id;
        let why = match error.rejection() {
            Rejection::WebhookDown => return Some(format!("a webhook is down: {error}")),
            Rejection::Transient => return None,
            _ if Stage::of(id) >= Stage::Config
                && self.updated.contains(&step.resource.crd_id()) =>
            {
                "its CRD changes in the same pass"
            }
            Rejection::Forbidden | Rejection::Denied
                if self.updated.contains(&namespace_of(step)) =>
            {
                "its Namespace changes in the same pass"
            }
            Rejection::Denied if self.admission => "admission rules change in the same pass",
            Rejection::Forbidden | Rejection::NotFound | Rejection::Denied
                if self.names_something_new(error, id) =>
            {
                "it needs an object that comes in the same pass"
            }
            Rejection::Invalid
                if step.live.as_ref().and_then(ownership::takeover).is_some()
                    && !is_about_values(error) =>
            {
                "its fields are yet to be taken over from kubectl"
            }
            Rejection::Allocated if self.updated.iter().any(is_other_service) => {
                "another Service, which may hold its port or address, changes in the same pass"
            }
            _ => return None,
        };
        Some(why.to_owned())
    }

    fn names_something_new(&self, error: &ApiError, own: &ObjectId) -> bool {
        let message = error.to_string();
        let is_named = |id: &ObjectId| {
            message.contains(&format!("\"{}\" not found", id.name))
                || message.contains(&format!("name {} was found", id.name))
        };
        self.created.iter().any(|id| id != own && is_named(id))
    }
}

/// Whether the refusal is one that dropping old fields cannot cure.
fn is_about_values(error: &ApiError) -> bool {
    error.status().is_some_and(|status| status.code == 500)
        || error
            .causes()
            .iter()
            .any(|cause| cause.field.starts_with("status.storedVersions"))
}

fn namespace_of(step: &ApplyOp) -> ObjectId {
    ObjectId::new("", "Namespace", "", &step.object.id.namespace)
}

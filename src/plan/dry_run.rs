//! What a dry run proves about an apply, given everything else that the pass will do.

use std::collections::HashSet;

use super::error::Problem;
use super::ops::{ApplyOp, Change, OpIndex};
use super::whole::{AddonPlan, Plan};
use crate::k8s::api_error::{ApiError, Rejection};
use crate::k8s::object::{ObjectId, items_at};
use crate::plan::order::{ADMISSION, Stage, admission_names};
use crate::plan::ownership::Handover;

/// What the dry run of one apply showed.
pub enum DryRun {
    Accepted,
    /// Accepted, once the parts that cannot stay beside the manifest go too.
    WithRemnants(Box<Handover>),
    Inconclusive(String),
    /// Only an immutable field is in the way, and the replacement is valid.
    Recreate,
    Rejected(Problem),
}

/// Something to know about an apply, which only `--strict` lets stop it.
pub enum Warning {
    Deprecation(String),
    Other(String),
}

impl Warning {
    /// Of a `Warning` header.
    pub fn from_server(text: String) -> Self {
        if text.to_ascii_lowercase().contains("deprecat") {
            Self::Deprecation(text)
        } else {
            Self::Other(text)
        }
    }
}

/// The objects that the pass writes.
#[derive(Default)]
pub struct PlannedWrites {
    created: HashSet<ObjectId>,
    updated: HashSet<ObjectId>,
    /// A webhook configuration or an admission policy is among them.
    admission: bool,
    /// The webhooks of addons whose workloads change, which may be what serves them.
    upgraded_webhooks: Vec<String>,
}

impl PlannedWrites {
    /// Those that come no later than an addon that `waits`, or one that does not.
    pub fn of(plan: &Plan, waits: bool) -> Self {
        let mut writes = Self::default();
        for addon in plan
            .addons
            .iter()
            .filter(|addon| waits || !addon.is_waiting())
        {
            writes.admission |= addon
                .prunes
                .iter()
                .any(|op| op.deletes() && op.id.group == ADMISSION);
            if addon
                .applies
                .iter()
                .any(|op| Stage::of(&op.object.id) == Stage::Workload)
            {
                let configurations = addon.webhooks.iter().map(|op| op.object.value());
                writes
                    .upgraded_webhooks
                    .extend(configurations.flat_map(|it| admission_names(&it)));
            }
            writes
                .created
                .extend(addon.prerequisites.iter().map(|(id, _)| id.clone()));
            for op in &addon.applies {
                match op.change {
                    Change::Create => writes.created.insert(op.object.id.clone()),
                    Change::Update | Change::Recreate => {
                        writes.updated.insert(op.object.id.clone())
                    }
                };
            }
        }
        writes.admission |= writes.updated.iter().any(|id| id.group == ADMISSION);
        writes
    }

    /// Why a dry run is not even worth sending.
    pub fn rules_out(&self, op: &ApplyOp) -> Option<&'static str> {
        if !op.served {
            Some("its CRD comes in the same pass")
        } else {
            self.created
                .contains(&namespace_of(op))
                .then_some("its Namespace comes in the same pass")
        }
    }

    /// Why a dry run's refusal says nothing about the real apply.
    pub fn inconclusive(&self, op: &ApplyOp, error: &ApiError) -> Option<String> {
        let id = &op.object.id;
        let is_other_service =
            |other: &ObjectId| other.group_kind() == ("", "Service") && other != id;
        let why = match error.rejection() {
            Rejection::WebhookDown => return Some(format!("a webhook is down: {error}")),
            Rejection::Transient => return None,
            Rejection::OldManagedFields if op.managers_at_its_version().is_some() => {
                "its managedFields name another API version, and are rewritten first"
            }
            _ if Stage::of(id) >= Stage::Config && self.updated.contains(&op.resource.crd_id()) => {
                "its CRD changes in the same pass"
            }
            Rejection::Forbidden | Rejection::Denied
                if self.updated.contains(&namespace_of(op)) =>
            {
                "its Namespace changes in the same pass"
            }
            Rejection::Denied if self.upgraded_webhooks.iter().any(|name| error.names(name)) => {
                "the addon of the webhook that denies it is upgraded in the same pass"
            }
            Rejection::Denied if self.admission => "admission rules change in the same pass",
            Rejection::Forbidden | Rejection::NotFound | Rejection::Denied
                if self.names_something_new(error, id) =>
            {
                "it needs an object that comes in the same pass"
            }
            Rejection::Invalid
                if op
                    .handover
                    .iter()
                    .zip(&op.live)
                    .any(|(handover, live)| handover.entries(live).is_some())
                    && !is_about_values(error) =>
            {
                "its fields are yet to be taken over"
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

/// Whether a hook that runs first may cure a refusal.
pub enum Cure {
    Possible,
    /// If the fault is with the object that exists, which the hook may delete or change.
    IfItCouldBeCreated,
    Impossible,
}

impl Cure {
    pub fn of(addon: &AddonPlan, op: &ApplyOp, error: &ApiError) -> Self {
        let is_own_webhook = || {
            let configurations = addon.webhooks.iter().map(|op| op.object.value());
            let mut names = configurations.flat_map(|it| admission_names(&it));
            names.any(|name| error.names(&name))
        };
        // Charts that cannot have Helm upgrade their CRDs have a Job do it.
        let may_get_new_crd = Stage::of(&op.object.id) == Stage::Custom
            && !addon.state.declares(&op.resource.crd_id());
        match error.rejection() {
            Rejection::Transient | Rejection::Conflict => Self::Impossible,
            Rejection::Allocated | Rejection::NotFound => Self::Possible,
            Rejection::Forbidden if names_something_missing(error) => Self::Possible,
            Rejection::Denied if is_own_webhook() => Self::Possible,
            Rejection::Invalid if may_get_new_crd => Self::Possible,
            _ if op.live.is_some() => Self::IfItCouldBeCreated,
            _ => Self::Impossible,
        }
    }
}

/// As of a Pod's ServiceAccount or PriorityClass.
fn names_something_missing(error: &ApiError) -> bool {
    let message = error.to_string();
    message.contains("\" not found") || message.ends_with(" was found")
}

/// Whether the refusal is one that dropping old fields cannot cure.
fn is_about_values(error: &ApiError) -> bool {
    error.status().is_some_and(|status| status.code == 500)
        || error
            .causes()
            .iter()
            .any(|cause| cause.field.starts_with("status.storedVersions"))
}

fn namespace_of(op: &ApplyOp) -> ObjectId {
    ObjectId::of_namespace(&op.object.id.namespace)
}

impl Plan {
    /// Objects at a version that a CRD of this plan deprecates. The server cannot know that yet.
    pub fn deprecated_by_new_crds(&self) -> Vec<(OpIndex, Warning)> {
        let mut warnings = Vec::new();
        for at in self.find_applies(|_, op| {
            op.object.id.is_crd() && op.object.mentions("\"deprecated\":true")
        }) {
            let (id, crd) = (&self.apply(at).object.id, self.apply(at).object.value());
            let is_decrypted = self.apply(at).object.is_decrypted;
            for version in items_at(&crd, "/spec/versions")
                .iter()
                .filter(|it| it["deprecated"] == true)
            {
                for at in self.find_applies(|_, op| {
                    version["name"] == op.resource.version && op.resource.crd_id() == *id
                }) {
                    let resource = &self.apply(at).resource;
                    let default =
                        || format!("{} {} is deprecated", resource.api_version(), resource.kind);
                    warnings.push((
                        at,
                        Warning::Deprecation(
                            version["deprecationWarning"]
                                .as_str()
                                .filter(|_| !is_decrypted)
                                .map_or_else(default, str::to_owned),
                        ),
                    ));
                }
            }
        }
        warnings
    }
}

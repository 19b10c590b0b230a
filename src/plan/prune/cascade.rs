//! The guards for what a delete takes along: all that is in a Namespace or of a CRD's kind, and
//! whatever the garbage collector finds to be owned.

use std::collections::{HashMap, HashSet};

use super::decision::{Guard, PendingDeletes};
use super::guards::{is_storage, keep_mark};
use crate::addon::history::HISTORY_LABEL;
use crate::addon::record::AddonKey;
use crate::k8s::api_error::{ApiError, Rejection};
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::Metadata;
use crate::k8s::object::ObjectId;
use crate::plan::existing;
use crate::plan::order::Stage;
use crate::plan::owners::Owners;

/// An object that may go with another.
pub struct Dependent {
    id: ObjectId,
    uid: String,
    owners: Vec<String>,
    terminating: bool,
    marked_keep: bool,
    /// It holds the values of Secrets for a saved revision.
    is_history: bool,
}

impl Dependent {
    pub fn new(id: ObjectId, live: Metadata) -> Self {
        // These are given a copy of their owner's annotations.
        let is_copy = !live.owner_references.is_empty()
            && matches!(
                id.group_kind(),
                ("apps", "ReplicaSet" | "ControllerRevision")
            );
        Self {
            id,
            terminating: live.is_terminating(),
            is_history: live.labels.contains_key(HISTORY_LABEL),
            marked_keep: !is_copy && (keep_mark(&live).is_some() || existing::is_marked(&live)),
            owners: live.owner_references.into_iter().map(|it| it.uid).collect(),
            uid: live.uid,
        }
    }
}

pub fn is_container(id: &ObjectId) -> bool {
    id.is_namespace() || id.is_crd()
}

/// What a Namespace or a CRD says of itself.
#[derive(Default)]
pub struct Container {
    /// The kind that a CRD defines.
    pub kind: Option<ApiResource>,
    /// The addons whose records are on a Namespace.
    pub records: Vec<AddonKey>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum CascadeError {
    #[error("objects that cannot be listed, if any, as it serves no version")]
    NoVersionServed,
    #[error(transparent)]
    Api(#[from] ApiError),
}

/// What deleting some objects could take along.
#[derive(Default)]
pub struct Cascades {
    pub containers: HashMap<ObjectId, Result<Container, CascadeError>>,
    pub dependents: Vec<Dependent>,
    /// Kinds that could not be listed.
    pub unlisted: Vec<(ApiResource, ApiError)>,
    /// Why no kind is known.
    pub undiscovered: Option<ApiError>,
}

impl Cascades {
    /// Whether an object is in the Namespace, or of the CRD's kind.
    pub fn holds(&self, container: &ObjectId, id: &ObjectId) -> bool {
        match self.containers.get(container) {
            Some(Ok(Container {
                kind: Some(kind), ..
            })) => id.group_kind() == (&kind.group, &kind.kind),
            _ => container.is_namespace() && id.namespace == container.name,
        }
    }

    /// Whether one of the `listed` addons, or what any addon declares, would go with `container`.
    /// That may not exist yet, so no list shows it.
    pub fn needed(
        &self,
        container: &ObjectId,
        owners: &Owners,
        listed: &[&AddonKey],
    ) -> Option<Guard> {
        let is_inside =
            |addon: &&&AddonKey| container.is_namespace() && addon.namespace == container.name;
        if let Some(addon) = listed.iter().find(is_inside) {
            return Some(holds_record(addon));
        }
        let (id, addon) = owners.first_declared(|id| self.holds(container, id))?;
        Some(Guard::HoldsOthers(format!(
            "{id}, which addon {:?} declares",
            addon.name
        )))
    }

    /// Why `container` must stay, if it must. What cannot be seen counts as there.
    pub fn guard(
        &self,
        container: &ObjectId,
        removed: &HashSet<&AddonKey>,
        pending: &mut PendingDeletes,
    ) -> Option<Guard> {
        let unknown =
            |why: String| Some(Guard::Deferred(format!("cannot tell what it holds: {why}")));
        let records = match self.containers.get(container)? {
            Ok(container) => &container.records,
            Err(error @ CascadeError::NoVersionServed) => {
                return Some(Guard::HoldsOthers(error.to_string()));
            }
            Err(error) => return unknown(error.to_string()),
        };
        if let Some(addon) = records.iter().find(|addon| !removed.contains(addon)) {
            return Some(holds_record(addon));
        }
        let is_inside = |kind: &ApiResource| {
            self.holds(
                container,
                &kind.id(if kind.namespaced { &container.name } else { "" }, ""),
            )
        };
        if let Some((kind, error)) = self.unlisted.iter().find(|(kind, _)| is_inside(kind)) {
            return unknown(format!("{}: {error}", kind.kind));
        }
        let inside = self
            .dependents
            .iter()
            .filter(|it| self.holds(container, &it.id));
        survivors(inside.collect(), pending)
    }

    /// For each of the `pending` deletes, by UID, something that it owns and that must not go with it.
    pub fn protected(
        &self,
        pending: &PendingDeletes,
        is_declared: impl Fn(&ObjectId) -> bool,
    ) -> HashMap<String, Guard> {
        let by_uid: HashMap<&String, &Dependent> =
            self.dependents.iter().map(|it| (&it.uid, it)).collect();
        let is_protected = |it: &&Dependent| {
            let must_stay =
                it.marked_keep || is_storage(&it.id) || is_container(&it.id) || is_declared(&it.id);
            must_stay && !it.terminating && !pending.contains_key(&it.uid)
        };
        let mut guards = HashMap::new();
        for dependent in self.dependents.iter().filter(is_protected) {
            let (mut next, mut seen): (Vec<&String>, _) =
                (dependent.owners.iter().collect(), HashSet::new());
            while let Some(owner) = next.pop() {
                if seen.insert(owner) {
                    next.extend(by_uid.get(owner).into_iter().flat_map(|it| &it.owners));
                }
                if pending.contains_key(owner) {
                    guards
                        .entry(owner.clone())
                        .or_insert_with(|| Guard::Owns(dependent.id.to_string()));
                }
            }
        }
        guards
    }

    /// Why we cannot tell what the object owns. An aggregated API or a conversion webhook that is
    /// down must not stop every prune, so only some kinds count.
    pub fn unknown_dependents(&self, id: &ObjectId) -> Option<Guard> {
        let may_own_claims = Stage::of(id) == Stage::Custom || id.kind == "StatefulSet";
        let counts = |(kind, error): &&(ApiResource, ApiError)| {
            let example = kind.id("", "");
            match Stage::of(&example) {
                Stage::Custom => kind.group == id.group,
                _ => {
                    error.rejection() == Rejection::Transient
                        || (may_own_claims && is_storage(&example))
                }
            }
        };
        let unlisted = self
            .unlisted
            .iter()
            .find(counts)
            .map(|(kind, error)| format!("{}: {error}", kind.kind));
        let why = self
            .undiscovered
            .as_ref()
            .map(ToString::to_string)
            .or(unlisted)?;
        Some(Guard::Deferred(format!("cannot tell what it owns: {why}")))
    }
}

fn holds_record(addon: &AddonKey) -> Guard {
    Guard::HoldsOthers(format!("the record of addon {:?}", addon.name))
}

/// Whether anything inside would outlive the deletion of `pending`.
///
/// What follows them is added to `pending`: by the time of a second look the
/// garbage collector may have taken a ReplicaSet and not yet its Pods.
fn survivors(mut staying: Vec<&Dependent>, pending: &mut PendingDeletes) -> Option<Guard> {
    let endpoints: HashSet<ObjectId> = (pending.values())
        .filter(|id| id.group_kind() == ("", "Service"))
        .map(|service| ObjectId {
            kind: "Endpoints".to_owned(),
            ..service.clone()
        })
        .collect();
    loop {
        let before = staying.len();
        staying.retain(|dependent| {
            let follows_its_owners = !dependent.owners.is_empty()
                && dependent
                    .owners
                    .iter()
                    .all(|owner| pending.contains_key(owner));
            let is_incidental = follows_its_owners
                || dependent.is_history
                || endpoints.contains(&dependent.id)
                || is_namespace_default(&dependent.id);
            let goes = pending.contains_key(&dependent.uid)
                || dependent.terminating
                || (is_incidental
                    && !dependent.marked_keep
                    && dependent.id.kind != "PersistentVolumeClaim");
            if goes {
                pending.insert(dependent.uid.clone(), dependent.id.clone());
            }
            !goes
        });
        if staying.len() == before {
            break;
        }
    }
    let first = staying
        .iter()
        .min_by_key(|dependent| (!dependent.owners.is_empty(), &dependent.id))?;
    Some(Guard::HoldsOthers(match staying.len() - 1 {
        0 => first.id.to_string(),
        more => format!("{} and {more} more", first.id),
    }))
}

/// What Kubernetes itself puts in every Namespace.
fn is_namespace_default(id: &ObjectId) -> bool {
    matches!(
        (id.group.as_str(), id.kind.as_str(), id.name.as_str()),
        ("", "ServiceAccount", "default")
            | ("", "ConfigMap", "kube-root-ca.crt")
            | ("" | "events.k8s.io", "Event", _)
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::k8s::metadata::fixture;

    fn dependent(kind: &str, name: &str, owners: &[&str]) -> Dependent {
        let owners: Vec<_> = owners.iter().map(|uid| json!({"uid": uid})).collect();
        Dependent::new(
            ObjectId::new("", kind, "n", name),
            fixture(json!({"uid": format!("{kind}/{name}"), "ownerReferences": owners})),
        )
    }

    #[test]
    fn only_what_is_ours_or_follows_it_may_go() {
        let pending = HashMap::from([(
            "Service/ours".to_owned(),
            ObjectId::new("", "Service", "n", "ours"),
        )]);
        for (dependents, holds) in [
            (vec![], None),
            (
                vec![
                    dependent("Service", "ours", &[]),
                    dependent("Endpoints", "ours", &[]),
                ],
                None,
            ),
            (
                vec![
                    dependent("ServiceAccount", "default", &[]),
                    dependent("Event", "e", &[]),
                ],
                None,
            ),
            (
                vec![
                    dependent("Pod", "p", &["Set/s"]),
                    dependent("Set", "s", &["Service/ours"]),
                ],
                None,
            ),
            (
                vec![dependent("Endpoints", "theirs", &[])],
                Some("Endpoints n/theirs"),
            ),
            (
                vec![dependent("Pod", "p", &["Service/ours", "elsewhere"])],
                Some("Pod n/p"),
            ),
            (
                vec![dependent("PersistentVolumeClaim", "c", &["Service/ours"])],
                Some("PersistentVolumeClaim n/c"),
            ),
            (
                vec![
                    dependent("Pod", "p", &["Set/s"]),
                    dependent("Set", "s", &[]),
                ],
                Some("Set n/s and 1 more"),
            ),
        ] {
            assert_eq!(
                survivors(dependents.iter().collect(), &mut pending.clone()),
                holds.map(|what| Guard::HoldsOthers(what.to_owned()))
            );
        }
    }
}

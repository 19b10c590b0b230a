//! The guard for a Namespace or a CRD, whose deletion takes everything in it along.

use std::collections::{HashMap, HashSet};

use super::{Guard, KEEP_ANNOTATION};
use crate::addon::record::AddonKey;
use crate::k8s::api_error::ApiError;
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::Metadata;
use crate::k8s::object::ObjectId;
use crate::plan::live::ListError;
use crate::plan::owners::Owners;

/// What is known of one object inside.
pub struct Dependent {
    id: ObjectId,
    uid: String,
    owners: Vec<String>,
    terminating: bool,
    marked_keep: bool,
}

impl Dependent {
    pub fn new(id: ObjectId, live: Metadata) -> Self {
        Self {
            id,
            terminating: live.is_terminating(),
            marked_keep: live.annotations.contains_key(KEEP_ANNOTATION),
            owners: live
                .owner_references
                .into_iter()
                .map(|owner| owner.uid)
                .collect(),
            uid: live.uid,
        }
    }
}

pub fn is_container(id: &ObjectId) -> bool {
    id.is_namespace() || id.is_crd()
}

/// What a Namespace or a CRD holds.
#[derive(Default)]
pub struct Contents {
    /// The kind that a CRD defines.
    pub kind: Option<ApiResource>,
    /// The addons whose records are on a Namespace.
    pub records: Vec<AddonKey>,
    pub dependents: Vec<Dependent>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum CascadeError {
    #[error("objects that cannot be listed, if any, as it serves no version")]
    NoVersionServed,
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    List(#[from] ListError),
}

/// What deleting each of some objects would take along.
#[derive(Default)]
pub struct Cascades(pub HashMap<ObjectId, Result<Contents, CascadeError>>);

impl Cascades {
    /// Whether one of the `listed` addons, or what any addon declares, would go with `container`.
    /// That may not exist yet, so no list shows it.
    pub fn needed(
        &self,
        container: &ObjectId,
        owners: &Owners,
        listed: &[&AddonKey],
    ) -> Option<Guard> {
        let is_this = |namespace: &String| container.is_namespace() && *namespace == container.name;
        if let Some(addon) = listed.iter().find(|addon| is_this(&addon.namespace)) {
            return Some(holds_record(addon));
        }
        let contents = self.0.get(container).and_then(|it| it.as_ref().ok());
        let kind = contents.and_then(|contents| contents.kind.as_ref());
        let (id, addon) = owners.first_declared(|id| {
            is_this(&id.namespace)
                || kind.is_some_and(|kind| id.group_kind() == (&kind.group, &kind.kind))
        })?;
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
        match self.0.get(container)? {
            Ok(contents) => (contents
                .records
                .iter()
                .find(|addon| !removed.contains(addon)))
            .map(holds_record)
            .or_else(|| survivors(&contents.dependents, pending)),
            Err(error @ CascadeError::NoVersionServed) => {
                Some(Guard::HoldsOthers(error.to_string()))
            }
            Err(error) => Some(Guard::Deferred(format!(
                "cannot tell what it holds: {error}"
            ))),
        }
    }
}

fn holds_record(addon: &AddonKey) -> Guard {
    Guard::HoldsOthers(format!("the record of addon {:?}", addon.name))
}

/// Our objects that are deleted or about to be, by UID.
pub type PendingDeletes = HashMap<String, ObjectId>;

/// Whether anything inside would outlive the deletion of `pending`.
///
/// What follows them is added to `pending`: by the time of a second look the
/// garbage collector may have taken a ReplicaSet and not yet its Pods.
fn survivors(dependents: &[Dependent], pending: &mut PendingDeletes) -> Option<Guard> {
    let endpoints: HashSet<ObjectId> = (pending.values())
        .filter(|id| id.group_kind() == ("", "Service"))
        .map(|service| ObjectId {
            kind: "Endpoints".to_owned(),
            ..service.clone()
        })
        .collect();
    let mut staying: Vec<&Dependent> = dependents.iter().collect();
    loop {
        let before = staying.len();
        staying.retain(|dependent| {
            let follows_its_owners = !dependent.owners.is_empty()
                && dependent
                    .owners
                    .iter()
                    .all(|owner| pending.contains_key(owner));
            let is_incidental = follows_its_owners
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
                survivors(&dependents, &mut pending.clone()),
                holds.map(|what| Guard::HoldsOthers(what.to_owned()))
            );
        }
    }
}

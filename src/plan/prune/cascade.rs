//! The guard for a Namespace or a CRD, whose deletion takes everything in it along.

use std::collections::{HashMap, HashSet};

use super::{Declared, Guard, KEEP_ANNOTATION};
use crate::k8s::metadata::Metadata;
use crate::k8s::object::ObjectId;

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

/// Whether an addon declares something that would go with `container`. Such an object may not exist
/// yet, so no list shows it. `defines` is a CRD's group and kind.
pub fn needed(
    container: &ObjectId,
    defines: Option<(&str, &str)>,
    declared: &Declared,
) -> Option<Guard> {
    let is_inside = |id: &ObjectId| match defines {
        Some(kind) => id.group_kind() == kind,
        None => id.namespace == container.name,
    };
    let (id, addon) = declared.iter().filter(|(id, _)| is_inside(id)).min()?;
    Some(Guard::HoldsOthers(format!(
        "{id}, which addon {:?} declares",
        addon.name
    )))
}

/// Our objects that are deleted or about to be, by UID.
pub type PendingDeletes = HashMap<String, ObjectId>;

/// Whether anything inside would outlive the deletion of `doomed`.
///
/// What follows them is added to `doomed`: by the time of a second look the
/// garbage collector may have taken a ReplicaSet and not yet its Pods.
pub fn occupied(dependents: &[Dependent], doomed: &mut PendingDeletes) -> Option<Guard> {
    let endpoints: HashSet<ObjectId> = (doomed.values())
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
                    .all(|owner| doomed.contains_key(owner));
            let is_incidental = follows_its_owners
                || endpoints.contains(&dependent.id)
                || is_namespace_default(&dependent.id);
            let goes = doomed.contains_key(&dependent.uid)
                || dependent.terminating
                || (is_incidental
                    && !dependent.marked_keep
                    && dependent.id.kind != "PersistentVolumeClaim");
            if goes {
                doomed.insert(dependent.uid.clone(), dependent.id.clone());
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
    use crate::addon::record::AddonKey;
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
        let doomed = HashMap::from([(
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
                occupied(&dependents, &mut doomed.clone()),
                holds.map(|what| Guard::HoldsOthers(what.to_owned()))
            );
        }
    }

    #[test]
    fn what_an_addon_is_about_to_use_stays() {
        let declared =
            Declared::from([(ObjectId::new("g", "Widget", "n", "w"), AddonKey::default())]);
        let namespace = |name| ObjectId::new("", "Namespace", "", name);
        assert!(needed(&namespace("n"), None, &declared).is_some());
        assert!(needed(&namespace("m"), None, &declared).is_none());
        assert!(needed(&ObjectId::default(), Some(("g", "Widget")), &declared).is_some());
        assert!(needed(&ObjectId::default(), Some(("g", "Gadget")), &declared).is_none());
    }
}

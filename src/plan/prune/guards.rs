//! The guards that need nothing but one object's metadata.

use super::decision::{Guard, KEEP_ANNOTATION, PruneDecision};
use crate::addon::history::HISTORY_LABEL;
use crate::addon::hooks::Hook;
use crate::addon::state::InventoryEntry;
use crate::addon::state::storage::STATE_LABEL;
use crate::k8s::metadata::{HELM_RESOURCE_POLICY, KEEP_MARKS, Metadata};
use crate::k8s::object::ObjectId;
use crate::plan::existing;

/// Why an object is up for deletion.
#[derive(Clone, Copy)]
pub enum PruneReason<'a> {
    /// It matches a selector that the entry gives for its kind.
    Selector,
    /// A hook's delete policy says so, or the hook is to run again.
    Hook,
    /// It has left the manifest. `restored` says that a backup has given its addon's objects new UIDs.
    Inventory {
        entry: &'a InventoryEntry,
        restored: bool,
        found: bool,
    },
}

pub struct PruneCandidate<'a> {
    pub id: &'a ObjectId,
    pub live: &'a Metadata,
    pub reason: PruneReason<'a>,
}

type Check = fn(&PruneCandidate) -> Option<Guard>;

/// These leave an object as it is.
const GUARDS: [Check; 3] = [not_ours, holds_state, marked];
/// These stop a delete, and not disowning.
const DELETE_GUARDS: [Check; 3] = [controller_owned, system_namespace, holds_data];

pub fn decide(candidate: &PruneCandidate) -> PruneDecision {
    // A selector deletes whatever it matches, as in kOps.
    let is_found = matches!(candidate.reason, PruneReason::Inventory { found: true, .. });
    let mut guards = GUARDS
        .iter()
        .chain(DELETE_GUARDS.iter().filter(|_| !is_found));
    let uid = candidate.live.uid.clone();
    match guards.find_map(|guard| guard(candidate)) {
        Some(guard) => PruneDecision::Keep(guard),
        None if candidate.live.is_terminating() => PruneDecision::Gone,
        None if is_found => PruneDecision::Disown { uid },
        None => PruneDecision::Delete { uid },
    }
}

/// What keeps an object from being deleted, whatever an inventory says of it.
pub fn keeps(id: &ObjectId, live: &Metadata) -> Option<Guard> {
    guard(id, live, PruneReason::Selector)
}

/// The same for the object of a hook.
pub fn keeps_hook(id: &ObjectId, live: &Metadata) -> Option<Guard> {
    guard(id, live, PruneReason::Hook)
}

fn guard(id: &ObjectId, live: &Metadata, reason: PruneReason) -> Option<Guard> {
    match decide(&PruneCandidate { id, live, reason }) {
        PruneDecision::Keep(guard) => Some(guard),
        _ => None,
    }
}

/// The annotation or label that asks for the object to be kept.
pub fn keep_mark(live: &Metadata) -> Option<String> {
    // Whoever wrote `True` or `yes` meant the same.
    let is_set =
        |value: &String| !value.eq_ignore_ascii_case("false") && value != existing::KEEP_VALUE;
    if live.annotations.get(KEEP_ANNOTATION).is_some_and(is_set) {
        return Some(KEEP_ANNOTATION.to_owned());
    }
    let (key, value) = KEEP_MARKS.iter().find(|(key, wanted)| {
        let values = live
            .annotations
            .get(*key)
            .into_iter()
            .chain(live.labels.get(*key));
        values
            .flat_map(|list| list.split(','))
            .any(|value| value.trim().eq_ignore_ascii_case(wanted))
    })?;
    Some(format!("{key}: {value}"))
}

pub fn is_system_namespace(id: &ObjectId) -> bool {
    id.is_namespace() && (id.name == "default" || id.name.starts_with("kube-"))
}

/// Whether a kind can be deleted and made again with nothing lost.
pub fn may_recreate(id: &ObjectId) -> bool {
    !(id.is_namespace() || id.is_crd() || is_storage(id))
}

/// Whether a rollback may delete it to make it again, although no entry asks for that. Nothing is
/// lost with these, and making one again runs nothing twice.
pub fn is_replaceable(id: &ObjectId) -> bool {
    matches!(
        id.group_kind(),
        ("", "ConfigMap" | "Secret")
            | ("apps", "Deployment" | "DaemonSet")
            | (
                "rbac.authorization.k8s.io",
                "RoleBinding" | "ClusterRoleBinding"
            )
    )
}

pub fn is_storage(id: &ObjectId) -> bool {
    matches!(
        id.group_kind(),
        ("", "PersistentVolume" | "PersistentVolumeClaim")
    )
}

fn not_ours(candidate: &PruneCandidate) -> Option<Guard> {
    matches!(candidate.reason, PruneReason::Inventory { entry, restored, .. } if entry.is_anothers_crd() || !entry.is(candidate.live, restored))
        .then_some(Guard::NotOurs)
}

fn holds_state(candidate: &PruneCandidate) -> Option<Guard> {
    [STATE_LABEL, HISTORY_LABEL]
        .iter()
        .any(|label| candidate.live.labels.contains_key(*label))
        .then_some(Guard::State)
}

fn marked(candidate: &PruneCandidate) -> Option<Guard> {
    // To Helm its own mark means nothing on a hook, and a Job can only run again as a new one.
    if matches!(candidate.reason, PruneReason::Hook) && Hook::runs(candidate.id) {
        let mut live = candidate.live.clone();
        live.annotations.remove(HELM_RESOURCE_POLICY);
        return keep_mark(&live).map(Guard::KeepMark);
    }
    keep_mark(candidate.live).map(Guard::KeepMark)
}

fn controller_owned(candidate: &PruneCandidate) -> Option<Guard> {
    let owner = candidate
        .live
        .owner_references
        .iter()
        .find(|owner| owner.controller == Some(true))?;
    Some(Guard::ControllerOwned(format!(
        "{} {}",
        owner.kind, owner.name
    )))
}

fn system_namespace(candidate: &PruneCandidate) -> Option<Guard> {
    is_system_namespace(candidate.id).then_some(Guard::SystemNamespace)
}

/// An entry that lists the kind under `prune.kinds` has asked for these by name, as it can in kOps.
fn holds_data(candidate: &PruneCandidate) -> Option<Guard> {
    (is_storage(candidate.id) && matches!(candidate.reason, PruneReason::Inventory { .. }))
        .then_some(Guard::HoldsData)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::k8s::metadata::fixture;

    fn guard_of(kind: &str, name: &str, metadata: Value, reason: PruneReason) -> Option<Guard> {
        match decide(&PruneCandidate {
            id: &ObjectId::new("", kind, "", name),
            live: &fixture(metadata),
            reason,
        }) {
            PruneDecision::Keep(guard) => Some(guard),
            _ => None,
        }
    }

    #[test]
    fn the_uid_or_the_field_manager_must_be_ours() {
        for (uid, unconfirmed, manager, kept) in [
            (Some("live"), false, "helm", false),
            (Some("old"), false, "kops", false),
            (Some("old"), false, "helm", true),
            (Some("old"), true, "kops", false),
            (Some("old"), true, "helm", true),
            (None, true, "kops", false),
            (None, true, "helm", true),
        ] {
            let entry = InventoryEntry {
                uid: uid.map(str::to_owned),
                unconfirmed,
                ..InventoryEntry::default()
            };
            let live = json!({"uid": "live", "managedFields": [{"manager": manager, "operation": "Apply"}]});
            assert_eq!(
                guard_of(
                    "Service",
                    "a",
                    live,
                    PruneReason::Inventory {
                        entry: &entry,
                        restored: false,
                        found: false
                    }
                ),
                kept.then_some(Guard::NotOurs),
                "{entry:?} {manager}"
            );
        }
    }

    #[test]
    fn our_state_stays() {
        for (label, kept) in [(STATE_LABEL, true), ("state", false)] {
            assert_eq!(
                guard_of(
                    "ConfigMap",
                    "a",
                    json!({"labels": {label: "true"}}),
                    PruneReason::Selector
                ),
                kept.then_some(Guard::State)
            );
        }
    }

    #[test]
    fn annotated_objects_stay() {
        for (key, value, kept) in [
            (KEEP_ANNOTATION, "True", true),
            (KEEP_ANNOTATION, "", true),
            (KEEP_ANNOTATION, "false", false),
            (KEEP_ANNOTATION, "found", false),
            ("helm.sh/resource-policy", "keep", true),
            ("helm.sh/resource-policy", "", false),
            ("kustomize.toolkit.fluxcd.io/prune", "enabled", false),
            (
                "argocd.argoproj.io/sync-options",
                "Validate=false, Prune=false",
                true,
            ),
            ("argocd.argoproj.io/sync-options", "PruneLast=false", false),
        ] {
            let guard = guard_of(
                "Service",
                "a",
                json!({"annotations": {key: value}}),
                PruneReason::Selector,
            );
            assert_eq!(
                matches!(guard, Some(Guard::KeepMark(_))),
                kept,
                "{key}: {value}"
            );
        }
    }

    #[test]
    fn controlled_objects_stay() {
        for (controller, kept) in [
            (json!(true), true),
            (json!(false), false),
            (Value::Null, false),
        ] {
            let live = json!({"ownerReferences": [{"kind": "Job", "name": "j", "controller": controller}]});
            assert_eq!(
                guard_of("Pod", "a", live, PruneReason::Selector),
                kept.then(|| Guard::ControllerOwned("Job j".to_owned()))
            );
        }
    }

    #[test]
    fn system_namespaces_stay() {
        for (kind, name, kept) in [
            ("Namespace", "default", true),
            ("Namespace", "kube-flannel", true),
            ("Namespace", "kubernetes", false),
            ("ServiceAccount", "default", false),
        ] {
            assert_eq!(
                guard_of(kind, name, json!({}), PruneReason::Selector),
                kept.then_some(Guard::SystemNamespace),
                "{name}"
            );
        }
    }

    #[test]
    fn storage_stays_unless_its_kind_is_listed() {
        let entry = InventoryEntry {
            uid: Some(String::new()),
            ..InventoryEntry::default()
        };
        for (kind, reason, kept) in [
            (
                "PersistentVolume",
                PruneReason::Inventory {
                    entry: &entry,
                    restored: false,
                    found: false,
                },
                true,
            ),
            (
                "PersistentVolumeClaim",
                PruneReason::Inventory {
                    entry: &entry,
                    restored: false,
                    found: false,
                },
                true,
            ),
            ("PersistentVolumeClaim", PruneReason::Selector, false),
            (
                "ConfigMap",
                PruneReason::Inventory {
                    entry: &entry,
                    restored: false,
                    found: false,
                },
                false,
            ),
        ] {
            assert_eq!(
                guard_of(kind, "a", json!({}), reason),
                kept.then_some(Guard::HoldsData),
                "{kind}"
            );
        }
    }
}

//! The guards that need nothing but one object's metadata.

use super::{Declared, Guard, KEEP_ANNOTATION, PruneDecision};
use crate::addon::state::InventoryEntry;
use crate::addon::state::storage::STATE_LABEL;
use crate::k8s::metadata::Metadata;
use crate::k8s::object::ObjectId;

/// Why an object is up for deletion.
#[derive(Clone, Copy)]
pub enum PruneReason<'a> {
    /// It matches a selector that the entry gives for its kind.
    Selector,
    Inventory(&'a InventoryEntry),
}

pub struct Case<'a> {
    pub id: &'a ObjectId,
    pub live: &'a Metadata,
    pub claim: PruneReason<'a>,
    pub declared: &'a Declared,
}

const GUARDS: [fn(&Case) -> Option<Guard>; 7] = [
    declared,
    not_ours,
    bookkeeping,
    keep_annotation,
    controller_owned,
    system_namespace,
    holds_data,
];

pub fn verdict(case: &Case) -> PruneDecision {
    match GUARDS.iter().find_map(|guard| guard(case)) {
        Some(guard) => PruneDecision::Keep(guard),
        None if case.live.is_terminating() => PruneDecision::Gone,
        None => PruneDecision::Delete {
            uid: case.live.uid.clone(),
        },
    }
}

/// Whether a kind can be deleted and made again with nothing lost.
pub fn may_recreate(id: &ObjectId) -> bool {
    !(id.is_namespace() || id.is_crd() || is_storage(id))
}

fn is_storage(id: &ObjectId) -> bool {
    matches!(
        id.group_kind(),
        ("", "PersistentVolume" | "PersistentVolumeClaim")
    )
}

fn declared(case: &Case) -> Option<Guard> {
    case.declared.get(case.id).cloned().map(Guard::Declared)
}

fn not_ours(case: &Case) -> Option<Guard> {
    matches!(case.claim, PruneReason::Inventory(item) if !item.is(case.live))
        .then_some(Guard::NotOurs)
}

fn bookkeeping(case: &Case) -> Option<Guard> {
    case.live
        .labels
        .contains_key(STATE_LABEL)
        .then_some(Guard::State)
}

fn keep_annotation(case: &Case) -> Option<Guard> {
    // Whoever wrote `True` or `yes` meant the same.
    let value = case.live.annotations.get(KEEP_ANNOTATION)?;
    (!value.eq_ignore_ascii_case("false")).then_some(Guard::KeepAnnotation)
}

fn controller_owned(case: &Case) -> Option<Guard> {
    let owner = case
        .live
        .owner_references
        .iter()
        .find(|owner| owner.controller == Some(true))?;
    Some(Guard::ControllerOwned(format!(
        "{} {}",
        owner.kind, owner.name
    )))
}

fn system_namespace(case: &Case) -> Option<Guard> {
    let name = &case.id.name;
    (case.id.is_namespace() && (name == "default" || name.starts_with("kube-")))
        .then_some(Guard::SystemNamespace)
}

/// An entry that lists the kind under `prune.kinds` has asked for these by name, as it can in kOps.
fn holds_data(case: &Case) -> Option<Guard> {
    (is_storage(case.id) && matches!(case.claim, PruneReason::Inventory(_)))
        .then_some(Guard::HoldsData)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::addon::record::AddonKey;
    use crate::k8s::metadata::fixture;

    fn guard_of(kind: &str, name: &str, metadata: Value, claim: PruneReason) -> Option<Guard> {
        let declared = Declared::from([(
            ObjectId::new("", "Service", "", "declared"),
            AddonKey::new("n", "other"),
        )]);
        match verdict(&Case {
            id: &ObjectId::new("", kind, "", name),
            live: &fixture(metadata),
            claim,
            declared: &declared,
        }) {
            PruneDecision::Keep(guard) => Some(guard),
            PruneDecision::Delete { .. } | PruneDecision::Gone => None,
        }
    }

    #[test]
    fn declared_objects_stay() {
        for (kind, name, kept) in [
            ("Service", "declared", true),
            ("Secret", "declared", false),
            ("Service", "b", false),
        ] {
            assert_eq!(
                guard_of(kind, name, json!({}), PruneReason::Selector),
                kept.then(|| Guard::Declared(AddonKey::new("n", "other")))
            );
        }
    }

    #[test]
    fn the_uid_must_be_ours() {
        for (uid, pending, manager, kept) in [
            (Some("live"), false, "helm", false),
            (Some("old"), false, "kops", true),
            (Some("old"), true, "kops", false),
            (Some("old"), true, "helm", true),
            (None, true, "kops", false),
            (None, true, "helm", true),
        ] {
            let item = InventoryEntry {
                uid: uid.map(str::to_owned),
                pending,
                ..InventoryEntry::default()
            };
            let live = json!({"uid": "live", "managedFields": [{"manager": manager, "operation": "Apply"}]});
            assert_eq!(
                guard_of("Service", "a", live, PruneReason::Inventory(&item)),
                kept.then_some(Guard::NotOurs),
                "{item:?} {manager}"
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
        for (value, kept) in [("true", true), ("True", true), ("", true), ("false", false)] {
            let live = json!({"annotations": {KEEP_ANNOTATION: value}});
            assert_eq!(
                guard_of("Service", "a", live, PruneReason::Selector),
                kept.then_some(Guard::KeepAnnotation),
                "{value}"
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
        let item = InventoryEntry {
            uid: Some(String::new()),
            ..InventoryEntry::default()
        };
        for (kind, claim, kept) in [
            ("PersistentVolume", PruneReason::Inventory(&item), true),
            ("PersistentVolumeClaim", PruneReason::Inventory(&item), true),
            ("PersistentVolumeClaim", PruneReason::Selector, false),
            ("ConfigMap", PruneReason::Inventory(&item), false),
        ] {
            assert_eq!(
                guard_of(kind, "a", json!({}), claim),
                kept.then_some(Guard::HoldsData),
                "{kind}"
            );
        }
    }
}

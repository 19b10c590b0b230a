//! The guards that need nothing but one object's metadata.

use super::{Declared, Disposal, Guard, KEEP_ANNOTATION};
use crate::metadata::Metadata;
use crate::object::ObjectId;
use crate::state::Item;
use crate::state::storage::STATE_LABEL;

/// Why an object is up for deletion.
#[derive(Clone, Copy)]
pub enum Claim<'a> {
    /// It matches a selector that the entry gives for its kind.
    Selector,
    Inventory(&'a Item),
}

pub struct Case<'a> {
    pub id: &'a ObjectId,
    pub live: &'a Metadata,
    pub claim: Claim<'a>,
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

pub fn verdict(case: &Case) -> Disposal {
    match GUARDS.iter().find_map(|guard| guard(case)) {
        Some(guard) => Disposal::Keep(guard),
        None if case.live.is_terminating() => Disposal::Gone,
        None => Disposal::Delete {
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
    matches!(case.claim, Claim::Inventory(item) if !item.is(case.live)).then_some(Guard::NotOurs)
}

fn bookkeeping(case: &Case) -> Option<Guard> {
    case.live
        .labels
        .contains_key(STATE_LABEL)
        .then_some(Guard::Bookkeeping)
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
    (is_storage(case.id) && matches!(case.claim, Claim::Inventory(_))).then_some(Guard::HoldsData)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::metadata::fixture;
    use crate::record::AddonKey;

    fn guard_of(kind: &str, name: &str, metadata: Value, claim: Claim) -> Option<Guard> {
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
            Disposal::Keep(guard) => Some(guard),
            Disposal::Delete { .. } | Disposal::Gone => None,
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
                guard_of(kind, name, json!({}), Claim::Selector),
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
            let item = Item {
                uid: uid.map(str::to_owned),
                pending,
                ..Item::default()
            };
            let live = json!({"uid": "live", "managedFields": [{"manager": manager, "operation": "Apply"}]});
            assert_eq!(
                guard_of("Service", "a", live, Claim::Inventory(&item)),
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
                    Claim::Selector
                ),
                kept.then_some(Guard::Bookkeeping)
            );
        }
    }

    #[test]
    fn annotated_objects_stay() {
        for (value, kept) in [("true", true), ("True", true), ("", true), ("false", false)] {
            let live = json!({"annotations": {KEEP_ANNOTATION: value}});
            assert_eq!(
                guard_of("Service", "a", live, Claim::Selector),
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
                guard_of("Pod", "a", live, Claim::Selector),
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
                guard_of(kind, name, json!({}), Claim::Selector),
                kept.then_some(Guard::SystemNamespace),
                "{name}"
            );
        }
    }

    #[test]
    fn storage_stays_unless_its_kind_is_listed() {
        let item = Item {
            uid: Some(String::new()),
            ..Item::default()
        };
        for (kind, claim, kept) in [
            ("PersistentVolume", Claim::Inventory(&item), true),
            ("PersistentVolumeClaim", Claim::Inventory(&item), true),
            ("PersistentVolumeClaim", Claim::Selector, false),
            ("ConfigMap", Claim::Inventory(&item), false),
        ] {
            assert_eq!(
                guard_of(kind, "a", json!({}), claim),
                kept.then_some(Guard::HoldsData),
                "{kind}"
            );
        }
    }
}

//! Which fields of a live object we take over, so that an apply can remove them.

use serde_json::{Map, Value, json};

use crate::k8s::api_error::ApiError;
use crate::k8s::fields::{
    Field, field_names, is_blank, members, remove_as_applied, take, topmost, unite,
};
use crate::k8s::fingerprint::Fingerprint;
use crate::k8s::metadata::{ADDON_MANAGER, ManagedFieldsEntry, Metadata, is_our_annotation};
use crate::k8s::object::Object;

pub const REPLICAS: &str = ".spec.replicas";

/// Client-side writers of manifests. An apply never removes a field that one of them holds.
const PREDECESSORS: [&str; 3] = ["kubectl-edit", "kubectl-client-side-apply", ADDON_MANAGER];

pub fn is_predecessor(entry: &ManagedFieldsEntry) -> bool {
    entry.operation == "Update"
        && entry.subresource.is_empty()
        && PREDECESSORS.contains(&entry.manager.as_str())
}

/// Whether the name is that of a tool which installs manifests, or of a person's command.
pub fn is_known_installer(entry: &ManagedFieldsEntry) -> bool {
    const INSTALLERS: [&str; 9] = [
        "kubectl",
        "helm",
        "kustomize",
        "argocd",
        "kapp",
        "terraform",
        "pulumi",
        "before-first-apply",
        ADDON_MANAGER,
    ];
    let name = entry.manager.to_ascii_lowercase();
    name != "kops-controller"
        && INSTALLERS
            .iter()
            .any(|installer| name.starts_with(installer))
}

/// An update that leaves a value as it is gains no field. So a manager that shares one with us by
/// an update wrote it before we did, as an installer does.
fn wrote_first(entry: &ManagedFieldsEntry) -> bool {
    let is_controller = || {
        ["controller", "operator", "injector", "scaler"]
            .iter()
            .any(|word| entry.manager.contains(word))
    };
    entry.operation == "Update" && !is_controller()
}

/// The object's `managedFields` with our predecessors' fields made ours; `None` if they hold none.
pub fn takeover(live: &Metadata) -> Option<Vec<ManagedFieldsEntry>> {
    let template = live.our_entry().or_else(|| {
        live.managed_fields
            .iter()
            .find(|entry| is_predecessor(entry))
    })?;
    let mut ours = live.our_entry().map(ManagedFieldsEntry::fields);
    let mut entries = Vec::new();
    let mut took = false;
    for entry in live.managed_fields.iter().filter(|entry| !entry.is_ours()) {
        if !is_predecessor(entry) {
            entries.push(entry.clone());
            continue;
        }
        let mut fields = entry.fields();
        if let Some(kept) = split_off_our_annotations(&mut fields) {
            entries.push(with_fields(entry, &kept));
        }
        if fields.as_object().is_some_and(|fields| !fields.is_empty()) {
            took = true;
            match &mut ours {
                Some(ours) => unite(ours, &fields),
                None => ours = Some(fields),
            }
        }
    }
    entries.push(as_ours(template, &ours?));
    took.then_some(entries)
}

/// What has to change in an object's `managedFields` before an apply, so that the apply removes
/// just the fields that have left the manifest.
#[derive(Clone)]
pub struct Handover {
    declared: Object,
    /// The fields that our last apply had. Others may have taken some of them since.
    previous: Fingerprint,
    /// An autoscaler takes over `replicas`, which would otherwise go back to 1.
    leaves_replicas: bool,
    /// Parts that have left the manifest and go whoever has fields in them, each with those managers.
    pub remnants: Vec<(String, String)>,
}

impl Handover {
    /// `None` if we are the only manager, and keep nothing that we drop.
    pub fn new(
        declared: &Object,
        live: &Metadata,
        previous: Fingerprint,
        leaves_replicas: bool,
    ) -> Option<Self> {
        if !leaves_replicas && live.other_entries().next().is_none() {
            return None;
        }
        // The server removes a list's item with all that is in it, unless another manager holds the item itself.
        let (value, mut remnants) = (declared.value(), Vec::new());
        let items = topmost(&our_fields(live), &value, |field| {
            field.value.is_none() && field.path.ends_with(']')
        });
        for entry in live.other_entries().filter(|_| !items.is_empty()) {
            let (fields, is_item) = (entry.fields(), |field: &Field| items.contains(&field.path));
            let held: Vec<Field> = members(&fields, &value)
                .into_iter()
                .filter(is_item)
                .collect();
            let inside = topmost(&fields, &value, is_item)
                .into_iter()
                .filter(|path| held.iter().all(|it| it.path != *path));
            remnants.extend(inside.map(|path| (path, entry.manager.clone())));
        }
        Some(Self {
            declared: declared.clone(),
            previous,
            leaves_replicas,
            remnants,
        })
    }

    /// Whether a field, looked up in the new manifest, was in an earlier one; and if so, whether it
    /// goes although `entry` holds it.
    fn dropped(&self, live: &Metadata) -> impl Fn(&ManagedFieldsEntry, &Field) -> Option<bool> {
        let ours = members(&our_fields(live), &Value::Null);
        let ours = Fingerprint::of(ours.iter().map(|it| it.path.as_str()));
        move |entry, field| {
            // An item cannot stay without its key.
            let is_gone = field.value.is_none() && (field.is_leaf || field.path.ends_with(']'));
            let is_shared = ours.contains(&field.path);
            (is_gone && (is_shared || self.previous.contains(&field.path))).then(|| {
                entry.subresource.is_empty()
                    && (is_known_installer(entry) || (is_shared && wrote_first(entry)))
            })
        }
    }

    /// The object's new `managedFields`, unless they can stay as they are.
    pub fn entries(&self, live: &Metadata) -> Option<Vec<ManagedFieldsEntry>> {
        let (declared, dropped) = (self.declared.value(), self.dropped(live));
        let taken_over = takeover(live);
        let mut has_changed = taken_over.is_some();
        let (mine, others): (Vec<_>, Vec<_>) = taken_over
            .unwrap_or_else(|| live.managed_fields.clone())
            .into_iter()
            .partition(ManagedFieldsEntry::is_ours);
        let mut ours = mine
            .first()
            .map(ManagedFieldsEntry::fields)
            .unwrap_or_default();
        let mut entries = Vec::new();
        for entry in &others {
            let mut fields = entry.fields();
            let is_remnant =
                |field: &Field| self.remnants.iter().any(|(path, _)| *path == field.path);
            let taken = take(&mut fields, &declared, |field| {
                is_remnant(field) || dropped(entry, field) == Some(true)
            });
            if !is_blank(&taken) {
                has_changed = true;
                if is_blank(&ours) {
                    ours = taken
                } else {
                    unite(&mut ours, &taken)
                }
            }
            entries.extend((!is_blank(&fields)).then(|| with_fields(entry, &fields)));
        }
        has_changed |= !is_blank(&take(&mut ours, &declared, |field| {
            self.leaves_replicas && field.path == REPLICAS
        }));
        entries.push(as_ours(mine.first().or(others.first())?, &ours));
        has_changed.then_some(entries)
    }

    /// The same, with the remnants that may be what `error` finds invalid. `None` if there are none.
    pub fn with_remnants(&self, live: &Metadata, error: &ApiError) -> Option<Self> {
        let (declared, mut remnants) = (self.declared.value(), self.remnants.clone());
        // Items that others have added to a list are not part of what we dropped from it.
        let parts = topmost(&our_fields(live), &declared, |field| {
            field.value.is_none() && !field.is_list
        });
        let is_at_fault = |path: &String| {
            error
                .causes()
                .iter()
                .any(|cause| field_names(&cause.field).starts_with(&field_names(path)))
        };
        for entry in live.other_entries() {
            let held = topmost(&entry.fields(), &declared, |field| {
                parts.contains(&field.path)
            });
            remnants.extend(
                held.into_iter()
                    .filter(is_at_fault)
                    .map(|path| (path, entry.manager.clone())),
            );
        }
        (remnants.len() > self.remnants.len()).then(|| Self {
            remnants,
            ..self.clone()
        })
    }

    /// The fields that have left the manifest and stay, each with the controller that holds it.
    pub fn kept_by_controllers(&self, live: &Metadata) -> Vec<(String, String)> {
        let (declared, dropped) = (self.declared.value(), self.dropped(live));
        let stays = |path: &String| {
            !path.ends_with(".caBundle")
                && !self.remnants.iter().any(|(part, _)| path.starts_with(part))
        };
        let controllers = live.other_entries().filter(|entry| !entry.is_autoscaling());
        controllers
            .flat_map(|entry| {
                topmost(&entry.fields(), &declared, |field| {
                    dropped(entry, field) == Some(false)
                })
                .into_iter()
                .filter(stays)
                .map(|path| (path, entry.manager.clone()))
            })
            .collect()
    }

    /// Turns the result of an apply as another field manager, which removes nothing, into that of ours.
    pub fn remove_dropped(&self, merged: &mut Value) {
        let live = Metadata::of(merged);
        let entries = self.entries(&live).unwrap_or(live.managed_fields);
        let kept: Vec<Value> = entries
            .iter()
            .filter(|it| !it.is_ours())
            .map(|it| it.fields())
            .collect();
        for ours in entries.iter().filter(|it| it.is_ours()) {
            remove_as_applied(merged, &ours.fields(), &kept.iter().collect::<Vec<_>>());
        }
    }
}

/// The object's `managedFields` with every entry at `api_version`; `None` if they all are. An entry
/// keeps the version that wrote it, and later applies fail if that lacks a field or has gone.
pub fn at_version(live: &Metadata, api_version: &str) -> Option<Vec<ManagedFieldsEntry>> {
    let mut entries: Vec<ManagedFieldsEntry> = Vec::new();
    for entry in &live.managed_fields {
        // A manager has an entry for each version at which it has made an update.
        let is_same = |it: &&mut ManagedFieldsEntry| {
            (&it.manager, &it.operation, &it.subresource)
                == (&entry.manager, &entry.operation, &entry.subresource)
        };
        match entries.iter_mut().find(is_same) {
            Some(same) => {
                let mut fields = same.fields();
                unite(&mut fields, &entry.fields());
                *same = with_fields(same, &fields);
            }
            None => entries.push(ManagedFieldsEntry {
                api_version: api_version.to_owned(),
                ..entry.clone()
            }),
        }
    }
    live.managed_fields
        .iter()
        .any(|entry| entry.api_version != api_version)
        .then_some(entries)
}

fn our_fields(live: &Metadata) -> Value {
    live.our_entry()
        .map(ManagedFieldsEntry::fields)
        .unwrap_or_default()
}

fn as_ours(template: &ManagedFieldsEntry, fields: &Value) -> ManagedFieldsEntry {
    ManagedFieldsEntry {
        manager: ADDON_MANAGER.to_owned(),
        operation: "Apply".to_owned(),
        subresource: String::new(),
        ..with_fields(template, fields)
    }
}

fn with_fields(entry: &ManagedFieldsEntry, fields: &Value) -> ManagedFieldsEntry {
    ManagedFieldsEntry {
        fields_v1: serde_json::value::to_raw_value(fields).ok(),
        ..entry.clone()
    }
}

/// Takes records, pauses and `keep` out of a set. No manifest has them, so were they ours, the next
/// apply would delete them.
fn split_off_our_annotations(fields: &mut Value) -> Option<Value> {
    let metadata = fields.get_mut("f:metadata")?.as_object_mut()?;
    let annotations = metadata.get_mut("f:annotations")?.as_object_mut()?;
    let is_ours = |element: &str| is_our_annotation(element.trim_start_matches("f:"));
    let kept: Map<String, Value> = annotations
        .clone()
        .into_iter()
        .filter(|(element, _)| is_ours(element))
        .collect();
    if kept.is_empty() {
        return None;
    }
    annotations.retain(|element, _| element != "." && !is_ours(element));
    if annotations.is_empty() {
        metadata.remove("f:annotations");
    }
    if metadata.is_empty() {
        fields.as_object_mut()?.remove("f:metadata");
    }
    Some(json!({"f:metadata": {"f:annotations": kept}}))
}

/// The fields that others hold and `declared` does not have, each with its manager.
pub fn leftovers(live: &Metadata, declared: &Value) -> Vec<(String, String)> {
    let mut found = Vec::new();
    for entry in live.other_entries().filter(|entry| !is_predecessor(entry)) {
        let fields = members(&entry.fields(), declared);
        let undeclared = fields
            .into_iter()
            .filter(|field| field.is_leaf && field.value.is_none());
        found.extend(undeclared.map(|field| (field.path, entry.manager.clone())));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::k8s::metadata::fixture;

    fn live(entries: &[(&str, &str, Value)]) -> Metadata {
        let entry = |(manager, operation, fields): &(&str, &str, Value)| json!({"manager": manager, "operation": operation, "fieldsV1": fields});
        fixture(json!({"managedFields": entries.iter().map(entry).collect::<Vec<_>>()}))
    }

    fn summary(entries: &[ManagedFieldsEntry]) -> Vec<(&str, &str, Value)> {
        entries
            .iter()
            .map(|entry| (&*entry.manager, &*entry.operation, entry.fields()))
            .collect()
    }

    #[test]
    fn predecessors_are_taken_over_and_controllers_are_not() {
        let before = live(&[
            ("kubectl-edit", "Update", json!({"f:a": {}})),
            ("controller", "Update", json!({"f:b": {}})),
            ("kops", "Update", json!({"f:c": {}})),
            ("kops", "Apply", json!({"f:d": {}})),
        ]);
        let expected = [
            ("controller", "Update", json!({"f:b": {}})),
            ("kops", "Apply", json!({"f:a": {}, "f:c": {}, "f:d": {}})),
        ];
        assert_eq!(summary(&takeover(&before).unwrap()), expected);
        assert!(takeover(&live(&expected)).is_none());
    }

    #[test]
    fn records_are_never_taken_over() {
        let kept = json!({"f:metadata": {"f:annotations": {"f:addons.k8s.io/a": {}}}});
        let mixed =
            json!({"f:metadata": {"f:annotations": {".": {}, "f:addons.k8s.io/a": {}, "f:b": {}}}});
        let expected = [
            ("kops", "Update", kept),
            (
                "kops",
                "Apply",
                json!({"f:metadata": {"f:annotations": {"f:b": {}}}}),
            ),
        ];
        assert_eq!(
            summary(&takeover(&live(&[("kops", "Update", mixed)])).unwrap()),
            expected
        );
        assert!(takeover(&live(&expected)).is_none());
    }

    #[test]
    fn a_dropped_field_is_taken_from_installers_and_not_from_controllers() {
        let declared = Object::new(&json!({"kept": 1}), 1);
        let both = json!({"f:kept": {}, "f:dropped": {}});
        for (manager, operation, is_taken) in [
            ("helm", "Update", true),
            ("kubectl", "Apply", true),
            ("HashiCorp", "Update", true),
            ("helm-controller", "Apply", true),
            ("some-operator", "Update", false),
            ("tuner", "Apply", false),
        ] {
            let before = live(&[
                (
                    manager,
                    operation,
                    json!({"f:kept": {}, "f:dropped": {}, "f:theirs": {}}),
                ),
                ("kops", "Apply", both.clone()),
            ]);
            let handover =
                Handover::new(&declared, &before, Fingerprint::default(), false).unwrap();
            let expected = [
                (manager, operation, json!({"f:kept": {}, "f:theirs": {}})),
                ("kops", "Apply", both.clone()),
            ];
            assert_eq!(
                handover.entries(&before).as_deref().map(summary),
                is_taken.then(|| expected.to_vec())
            );
            assert_eq!(
                handover.kept_by_controllers(&before).is_empty(),
                is_taken,
                "{manager}"
            );
        }
    }
}

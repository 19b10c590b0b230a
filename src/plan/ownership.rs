//! Which fields of a live object we take over, and which we leave to controllers.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Map, Value, json};

use crate::k8s::fields::{members, remove, unite};
use crate::k8s::metadata::{ADDON_MANAGER, ManagedFieldsEntry, Metadata, is_our_annotation};
use crate::k8s::object::{Object, items_at};

/// Client-side writers of manifests. An apply never removes a field that one of them holds.
const PREDECESSORS: [&str; 3] = ["kubectl-edit", "kubectl-client-side-apply", ADDON_MANAGER];

fn is_predecessor(entry: &ManagedFieldsEntry) -> bool {
    entry.operation == "Update"
        && entry.subresource.is_empty()
        && PREDECESSORS.contains(&entry.manager.as_str())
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
    let ours = with_fields(template, &ours?);
    entries.push(ManagedFieldsEntry {
        manager: ADDON_MANAGER.to_owned(),
        operation: "Apply".to_owned(),
        ..ours
    });
    took.then_some(entries)
}

/// Removes from the result of a dry run the fields that the real apply removes too, because they
/// are taken over first. Returns whether there were any.
pub fn remove_taken_over(result: &mut Value) -> bool {
    let entries = Metadata::of(result).managed_fields;
    let (taken, others): (Vec<_>, Vec<_>) = entries.iter().partition(|entry| is_predecessor(entry));
    if taken.is_empty() {
        return false;
    }
    let mut kept: Vec<Value> = others.iter().map(|entry| entry.fields()).collect();
    kept.extend(
        taken
            .iter()
            .filter_map(|entry| split_off_our_annotations(&mut entry.fields())),
    );
    let before = result.clone();
    for entry in taken {
        remove(result, &entry.fields(), &kept.iter().collect::<Vec<_>>());
    }
    *result != before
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

/// The object as it is to be sent: without the fields that a controller fills in by design.
pub fn yield_to_controllers(object: &Object, live: Option<&Metadata>) -> Object {
    let is_cluster_role = object.id.group_kind() == ("rbac.authorization.k8s.io", "ClusterRole");
    let injected = live.is_some_and(has_injected_bundle);
    if !is_cluster_role && !injected {
        return object.clone();
    }
    let mut value = object.value();
    if is_cluster_role && value["aggregationRule"].is_object() {
        value.as_object_mut().map(|role| role.remove("rules"));
    }
    if injected {
        let wants_injection = value["metadata"]["annotations"]
            .as_object()
            .is_some_and(|annotations| annotations.keys().any(|key| key.contains("/inject-ca")));
        let webhooks = (0..items_at(&value, "/webhooks").len())
            .map(|index| format!("/webhooks/{index}/clientConfig"));
        for holder in webhooks.chain([
            "/spec".to_owned(),
            "/spec/conversion/webhook/clientConfig".to_owned(),
        ]) {
            if let Some(holder) = value.pointer_mut(&holder).and_then(Value::as_object_mut)
                && (wants_injection || !holder.get("caBundle").is_some_and(holds_certificate))
            {
                holder.remove("caBundle");
            }
        }
    }
    Object::new(&value, object.line)
}

fn has_injected_bundle(live: &Metadata) -> bool {
    let holds_bundle = |entry: &ManagedFieldsEntry| {
        entry
            .fields_v1
            .as_ref()
            .is_some_and(|set| set.get().contains("\"f:caBundle\""))
    };
    live.other_entries()
        .any(|entry| !is_predecessor(entry) && holds_bundle(entry))
}

fn holds_certificate(bundle: &Value) -> bool {
    let pem = bundle
        .as_str()
        .and_then(|text| STANDARD.decode(text.replace(['\n', '\r'], "")).ok());
    pem.is_some_and(|pem| String::from_utf8_lossy(&pem).contains("-----BEGIN CERTIFICATE"))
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
    fn only_a_placeholder_yields_and_only_to_an_injected_bundle() {
        let real = STANDARD.encode("-----BEGIN CERTIFICATE-----");
        for (bundle, holder, sent) in [
            ("Cg==", "injector", false),
            (&real, "injector", true),
            ("Cg==", "kubectl-edit", true),
        ] {
            let object = Object::new(
                &json!({"webhooks": [{"clientConfig": {"caBundle": bundle}}]}),
                1,
            );
            let live = live(&[(holder, "Update", json!({"f:caBundle": {}}))]);
            let result = yield_to_controllers(&object, Some(&live)).value();
            assert_eq!(
                result
                    .pointer("/webhooks/0/clientConfig/caBundle")
                    .is_some(),
                sent,
                "{bundle} {holder}"
            );
        }
    }
}

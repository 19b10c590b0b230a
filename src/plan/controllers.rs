//! What is sent of a declared object: not the fields that controllers fill in or have taken over.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

use super::ownership::{is_known_installer, is_predecessor};
use crate::k8s::fields::{Field, is_blank, members, remove, take};
use crate::k8s::metadata::{ManagedFieldsEntry, Metadata};
use crate::k8s::object::{Object, ObjectId, items_at, text_at};
use crate::plan::order::Stage;

pub const CLAIM_SIZE: &str = "/spec/resources/requests/storage";

/// What is known of the live object beside its metadata.
#[derive(Clone, Copy, Default)]
pub struct LiveValues<'a> {
    /// The size that a claim asks for.
    pub claim_size: &'a str,
    /// The addon is dropping the object's autoscaler, so `replicas` are the manifest's again.
    pub loses_autoscaler: bool,
}

pub fn as_sent(object: &Object, live: Option<&Metadata>, values: LiveValues) -> Object {
    let is_cluster_role = object.id.group_kind() == ("rbac.authorization.k8s.io", "ClusterRole");
    // A CRD is slow to parse, and there is nothing to leave to others in one that none has written.
    let is_only_ours = |live: &Metadata| {
        object.id.is_crd()
            && live.other_entries().all(|it| it.subresource == "status")
            && !object.mentions("\"acceptedNames\"")
    };
    if !is_cluster_role && live.is_none_or(is_only_ours) {
        return object.clone();
    }
    let mut value = object.value();
    if is_cluster_role && value["aggregationRule"].is_object() {
        value.as_object_mut().map(|role| role.remove("rules"));
    }
    if let Some(live) = live {
        leave_injected_bundles(&mut value, live);
        leave_filled_placeholders(&mut value, live);
        if is_autoscaled(live)
            && !values.loses_autoscaler
            && let Some(Value::Object(spec)) = value.get_mut("spec")
        {
            spec.remove("replicas");
        }
        // A claim can grow and cannot shrink.
        if let Some(size) = value
            .pointer_mut(CLAIM_SIZE)
            .filter(|_| is_claim(&object.id))
            && bytes(&values.claim_size.into())
                .zip(bytes(size))
                .is_some_and(|(live, declared)| live > declared)
        {
            *size = values.claim_size.into();
        }
        if Stage::of(&object.id) == Stage::Workload {
            clear_service_account(&mut value, live);
        }
    }
    object.with_value(&value)
}

pub fn is_claim(id: &ObjectId) -> bool {
    id.group_kind() == ("", "PersistentVolumeClaim")
}

pub fn is_autoscaled(live: &Metadata) -> bool {
    live.other_entries().any(ManagedFieldsEntry::is_autoscaling)
}

/// Whether the object's `replicas` may be from a manifest, and this one does not have them.
pub fn drops_replicas(object: &Object, live: &Metadata) -> bool {
    let holds = |entry: &ManagedFieldsEntry| {
        entry.mentions("replicas") && entry.fields()["f:spec"]["f:replicas"].is_object()
    };
    let entries = live.managed_fields.iter();
    entries.filter(|it| it.subresource.is_empty()).any(holds)
        && object.value()["spec"]["replicas"].is_null()
}

/// The kind and name of what a HorizontalPodAutoscaler, or KEDA's ScaledObject, scales.
pub fn scale_target(autoscaler: &Value) -> (String, String) {
    let kind = autoscaler["spec"]["scaleTargetRef"]["kind"].as_str();
    (
        kind.unwrap_or("Deployment").to_owned(),
        text_at(autoscaler, "/spec/scaleTargetRef/name").to_owned(),
    )
}

pub fn is_autoscaler(id: &ObjectId) -> bool {
    matches!(
        id.group_kind(),
        ("autoscaling", "HorizontalPodAutoscaler") | ("keda.sh", "ScaledObject")
    )
}

/// A quantity such as `1.5Gi`.
fn bytes(quantity: &Value) -> Option<f64> {
    let Some(text) = quantity.as_str() else {
        return quantity.as_f64();
    };
    let (base, text) = text
        .strip_suffix('i')
        .map_or((1000_f64, text), |rest| (1024.0, rest));
    let power = text
        .chars()
        .last()
        .and_then(|unit| "kMGTPE".find(if unit == 'K' { 'k' } else { unit }));
    match power {
        Some(power) => Some(
            text[..text.len() - 1].parse::<f64>().ok()? * base.powi(i32::try_from(power).ok()? + 1),
        ),
        None => text.parse().ok(),
    }
}

pub fn is_placeholder(value: &Value) -> bool {
    is_blank(value) || value == ""
}

/// What an installer holds is an earlier manifest's value, and nothing that was filled in.
fn leave_filled_placeholders(declared: &mut Value, live: &Metadata) {
    let fills = |entry: &&ManagedFieldsEntry| {
        !is_known_installer(entry) || entry.manager == "kubectl-patch"
    };
    for entry in live.other_entries().filter(fills) {
        let ours = members(
            &live.our_entry().map(|it| it.fields()).unwrap_or_default(),
            &Value::Null,
        );
        let is_filled = |field: &Field| {
            field.is_leaf
                && field.value.is_some_and(is_placeholder)
                && ours.iter().all(|it| it.path != field.path)
        };
        let filled = take(&mut entry.fields(), declared, is_filled);
        remove(declared, &filled, &[]);
    }
}

/// The server restores a dropped `serviceAccountName` from its alias `serviceAccount`, and prefers
/// it to a changed alias. So where we have set either, both are sent.
fn clear_service_account(declared: &mut Value, live: &Metadata) {
    if !live.managed_fields.iter().any(|entry| {
        (entry.is_ours() || is_predecessor(entry))
            && (entry.mentions("serviceAccountName") || entry.mentions("serviceAccount"))
    }) {
        return;
    }
    for pointer in [
        "/spec/template/spec",
        "/spec/jobTemplate/spec/template/spec",
    ] {
        if let Some(pod @ Value::Object(_)) = declared.pointer_mut(pointer)
            && text_at(pod, "/serviceAccountName").is_empty()
        {
            let name = Value::from(text_at(pod, "/serviceAccount"));
            (pod["serviceAccount"], pod["serviceAccountName"]) = (name.clone(), name);
        }
    }
}

fn leave_injected_bundles(value: &mut Value, live: &Metadata) {
    if !live
        .other_entries()
        .any(|entry| !is_predecessor(entry) && entry.mentions("caBundle"))
    {
        return;
    }
    let wants_injection = value["metadata"]["annotations"]
        .as_object()
        .is_some_and(|annotations| annotations.keys().any(|key| key.contains("/inject-ca")));
    let webhooks = (0..items_at(value, "/webhooks").len())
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

fn holds_certificate(bundle: &Value) -> bool {
    let pem = bundle
        .as_str()
        .and_then(|text| STANDARD.decode(text.replace(['\n', '\r'], "")).ok());
    pem.is_some_and(|pem| String::from_utf8_lossy(&pem).contains("-----BEGIN CERTIFICATE"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::k8s::metadata::fixture;

    #[test]
    fn quantities_are_read_in_every_unit() {
        for (text, expected) in [
            ("1Ki", Some(1024.0)),
            ("1.5Gi", Some(1_610_612_736.0)),
            ("2M", Some(2e6)),
            ("1e3", Some(1e3)),
            ("", None),
            ("éi", None),
        ] {
            assert_eq!(bytes(&text.into()), expected, "{text}");
        }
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
            let live = fixture(
                json!({"managedFields": [{"manager": holder, "operation": "Update", "fieldsV1": {"f:caBundle": {}}}]}),
            );
            let result = as_sent(&object, Some(&live), LiveValues::default()).value();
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

//! What has to be read from the cluster to judge an object.

use serde_json::Value;

use super::allowlists::BUILT_IN_KINDS_WITH_HEALTH;
use super::rule::Rule;
use crate::k8s::object::{ObjectId, items_at, text_at};

/// The class whose binding mode decides the verdict on a claim that is not bound.
pub fn awaited_class(object: &Value) -> Option<&str> {
    let is_pending = ObjectId::of(object).group_kind() == ("", "PersistentVolumeClaim")
        && text_at(object, "/status/phase") == "Pending";
    object["spec"]["storageClassName"]
        .as_str()
        .filter(|name| is_pending && !name.is_empty())
}

pub fn binds_late(class: &Value) -> bool {
    class["volumeBindingMode"] == "WaitForFirstConsumer"
}

/// False for the built-in kinds whose verdict needs only metadata, unless a channel has a rule.
pub(super) fn reads_status(id: &ObjectId) -> bool {
    is_custom(id) || BUILT_IN_KINDS_WITH_HEALTH.contains(&id.kind.as_str())
}

/// Whether a verdict needs the whole object. A Secret's content is never read for one.
pub fn needs_content(id: &ObjectId, rules: &[Rule]) -> bool {
    let has_rule = rules
        .iter()
        .any(|rule| (rule.group.as_str(), rule.kind.as_str()) == id.group_kind());
    reads_status(id) || (has_rule && !id.is_secret())
}

/// Whether this is a custom resource with no status, whose verdict therefore depends on its CRD.
pub fn lacks_status(object: &Value) -> bool {
    let status = &object["status"];
    let is_empty = status.is_null() || status.as_object().is_some_and(|map| map.is_empty());
    is_empty && is_custom(&ObjectId::of(object))
}

pub fn declares_conditions(crd: &Value, version: &str) -> bool {
    const CONDITIONS: &str = "/schema/openAPIV3Schema/properties/status/properties/conditions";
    items_at(crd, "/spec/versions")
        .iter()
        .any(|served| served["name"] == version && served.pointer(CONDITIONS).is_some())
}

/// The label selector of a workload's pods.
pub fn pod_selector(workload: &Value) -> Option<&Value> {
    let selector = workload.pointer("/spec/selector")?;
    owns_pods(&ObjectId::of(workload)).then_some(selector)
}

pub(super) fn owns_pods(id: &ObjectId) -> bool {
    matches!(
        id.group_kind(),
        (
            "apps",
            "Deployment" | "DaemonSet" | "StatefulSet" | "ReplicaSet"
        ) | ("batch", "Job")
    )
}

pub(super) fn is_custom(id: &ObjectId) -> bool {
    !crate::k8s::names::is_built_in(&id.group)
}

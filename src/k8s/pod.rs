//! Whose a pod is, and what it needs in order to start.

use std::collections::BTreeSet;

use serde_json::Value;

use super::object::{ObjectId, items_at, text_at};

/// The workload that a pod belongs to. Labels cannot tell, since any pod may have them.
#[derive(Clone, Debug, Default)]
pub struct Controller {
    kind: String,
    name: String,
    /// Set if its controller is a Deployment's ReplicaSet, which is named after the Deployment.
    deployment: Option<String>,
}

impl Controller {
    pub fn of(pod: &Value) -> Self {
        let mut owners = items_at(pod, "/metadata/ownerReferences").iter();
        let Some(owner) = owners.find(|owner| owner["controller"] == true) else {
            return Self::default();
        };
        let (kind, name) = (text_at(owner, "/kind"), text_at(owner, "/name"));
        let hash = format!("-{}", text_at(pod, "/metadata/labels/pod-template-hash"));
        let deployment = name.strip_suffix(&hash).filter(|_| kind == "ReplicaSet");
        Self {
            kind: kind.to_owned(),
            name: name.to_owned(),
            deployment: deployment.map(str::to_owned),
        }
    }

    pub fn is_none(&self) -> bool {
        self.kind.is_empty()
    }

    /// Whether a pod that the workload's selector matches is the workload's, or will be adopted by it.
    pub fn counts_for(pod: &Value, workload: &ObjectId) -> bool {
        let controller = Self::of(pod);
        let has_hash = pod["metadata"]["labels"]["pod-template-hash"].is_string();
        controller.is(workload)
            || (controller.is_none() && (has_hash || workload.kind != "Deployment"))
    }

    /// Takes a workload of the pod's namespace.
    pub fn is(&self, workload: &ObjectId) -> bool {
        match workload.kind.as_str() {
            "Deployment" => self.deployment.as_ref() == Some(&workload.name),
            kind => self.kind == kind && self.name == workload.name,
        }
    }
}

/// As much of a live pod as a plan needs.
#[derive(Clone, Debug)]
pub struct Pod {
    pub id: ObjectId,
    pub uid: String,
    pub resource_version: String,
    pub controller: Controller,
    /// Which template of a StatefulSet or a DaemonSet it was made from.
    pub template: String,
    pub is_ready: bool,
    pub is_terminating: bool,
    pub uses: BTreeSet<ObjectId>,
}

impl Pod {
    /// `None` for one that has ended, and will never start again.
    pub fn of(pod: &Value) -> Option<Self> {
        let text = |field: &str| text_at(&pod["metadata"], field);
        let mut conditions = items_at(pod, "/status/conditions").iter();
        let has_ended = matches!(text_at(pod, "/status/phase"), "Succeeded" | "Failed");
        (!has_ended).then(|| Self {
            id: ObjectId::new("", "Pod", text("/namespace"), text("/name")),
            uid: text("/uid").to_owned(),
            resource_version: text("/resourceVersion").to_owned(),
            controller: Controller::of(pod),
            template: text("/labels/controller-revision-hash").to_owned(),
            is_ready: conditions.any(|it| it["type"] == "Ready" && it["status"] == "True"),
            is_terminating: !text("/deletionTimestamp").is_empty(),
            uses: references(&pod["spec"], text("/namespace"), true),
        })
    }
}

/// Whether it is of a kind that `references` can give.
pub fn can_be_used(id: &ObjectId) -> bool {
    matches!(
        id.group_kind(),
        ("", "ConfigMap" | "Secret" | "ServiceAccount")
    )
}

/// The ConfigMaps, the Secrets and the ServiceAccount that a pod's spec names, or those of any
/// templates in `value`.
pub fn references(value: &Value, namespace: &str, with_optional: bool) -> BTreeSet<ObjectId> {
    let (mut found, mut next) = (BTreeSet::new(), vec![("", value)]);
    while let Some((field, value)) = next.pop() {
        let (kind, name) = match (field, value) {
            (_, Value::Array(items)) => {
                next.extend(items.iter().map(|item| (field, item)));
                continue;
            }
            ("serviceAccountName", _) => ("ServiceAccount", value),
            ("configMap" | "configMapRef" | "configMapKeyRef", _) => ("ConfigMap", &value["name"]),
            // A volume and a projection name theirs differently.
            ("secret" | "azureFile", _) if value["secretName"].is_string() => {
                ("Secret", &value["secretName"])
            }
            (
                "secret"
                | "secretRef"
                | "secretKeyRef"
                | "nodePublishSecretRef"
                | "imagePullSecrets",
                _,
            ) => ("Secret", &value["name"]),
            (_, Value::Object(fields)) => {
                next.extend(fields.iter().map(|(field, value)| (field.as_str(), value)));
                continue;
            }
            _ => continue,
        };
        if let Some(name) = name
            .as_str()
            .filter(|_| with_optional || value["optional"] != true)
        {
            found.insert(ObjectId::new("", kind, namespace, name));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_belongs_to_its_controller_or_to_that_one_s_deployment() {
        for (kind, name, workload, is_its) in [
            ("ReplicaSet", "app-abc", "Deployment app", true),
            ("ReplicaSet", "app-abc", "ReplicaSet app-abc", true),
            ("ReplicaSet", "app-canary-abc", "Deployment app", false),
            ("ReplicaSet", "app", "Deployment app", false),
            ("Job", "app-abc", "Deployment app", false),
            ("Job", "app", "DaemonSet app", false),
            ("StatefulSet", "app", "StatefulSet app", true),
        ] {
            let owner = json!({"kind": kind, "name": name, "controller": true});
            let pod = json!({"metadata": {"labels": {"pod-template-hash": "abc"}, "ownerReferences": [owner]}});
            let (kind, name) = workload.split_once(' ').unwrap();
            let id = ObjectId::new("apps", kind, "", name);
            assert_eq!(Controller::of(&pod).is(&id), is_its, "{pod} {workload}");
            assert!(!Controller::of(&json!({})).is(&id));
            assert_eq!(
                Controller::counts_for(&json!({}), &id),
                kind != "Deployment"
            );
        }
    }

    #[test]
    fn every_way_to_name_an_object_is_found() {
        let env = |source: &str, name| json!({"name": "V", "valueFrom": {source: {"name": name}}});
        let spec = json!({
            "serviceAccountName": "a",
            "imagePullSecrets": [{"name": "b"}],
            "initContainers": [{"env": [env("configMapKeyRef", "c"), env("secretKeyRef", "d")]}],
            "containers": [{"envFrom": [{"configMapRef": {"name": "e"}}, {"secretRef": {"name": "f", "optional": true}}]}],
            "volumes": [
                {"name": "v", "configMap": {"name": "g"}},
                {"secret": {"secretName": "h"}},
                {"projected": {"sources": [{"configMap": {"name": "i"}}, {"secret": {"name": "j"}}]}},
                {"csi": {"nodePublishSecretRef": {"name": "k"}, "volumeAttributes": {"secret": "text"}}},
            ],
        });
        let names = |with_optional| {
            let found = references(&spec, "n", with_optional).into_iter();
            let mut names =
                Vec::from_iter(found.map(|id| format!("{}{}", id.name, &id.kind[2..3])));
            names.sort();
            names.join(" ")
        };
        assert_eq!(names(true), "ar bc cn dc en fc gn hc in jc kc");
        assert_eq!(names(false), "ar bc cn dc en gn hc in jc kc");
    }
}

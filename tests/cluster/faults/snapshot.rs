//! Two revisions of an addon that between them make every kind of write, on a control plane that
//! can be compared with itself and put back.

use std::collections::BTreeMap;

use reqwest::Method;
use serde_json::{Value, json};
use testkit::{Addon, ControlPlane, Run, Scenario, config_map, namespace, wait_for};

use super::{LEASE, crd, node, widget};

const GROUP: &str = "example.com";
const CRD: &str = "CustomResourceDefinition";
const NODES: [&str; 2] = ["first", "second"];

/// What the channel holds, beside an addon that never changes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Revision {
    Without,
    One,
    Two,
}

/// Everything that a pass may write, by kind and name, less what differs from run to run.
#[derive(Debug, PartialEq)]
pub struct Snapshot {
    pub objects: BTreeMap<String, Value>,
    pub marked_nodes: usize,
}

/// A scenario that can be brought to each [`Revision`].
pub struct Resettable(pub Scenario);

fn selected(name: &str, value: &str) -> Value {
    let mut map = config_map("default", name, value);
    map["metadata"]["labels"] = json!({"addon": "subject"});
    map
}

fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    let found = object.pointer(pointer).and_then(Value::as_str);
    found.unwrap_or_default()
}

fn subject(revision: Revision) -> Option<Addon> {
    let objects = match revision {
        Revision::Without => return None,
        Revision::One => vec![
            selected("same", "1"),
            selected("changed", "1"),
            selected("by-selector", "1"),
            namespace("own"),
            config_map("own", "by-inventory", "1"),
            crd(GROUP),
            widget(GROUP, "own", "widget"),
        ],
        Revision::Two => vec![
            selected("same", "1"),
            selected("changed", "2"),
            config_map("default", "added", "2"),
        ],
    };
    let kinds = json!([{"kind": "ConfigMap", "labelSelector": "addon=subject"}]);
    let addon = Addon::of("subject", &objects).with("needsRollingUpdate", "all");
    Some(addon.with("prune", json!({"inventory": true, "kinds": kinds})))
}

impl Resettable {
    pub fn new() -> Self {
        let cluster = ControlPlane::fresh();
        for name in NODES {
            cluster.api().apply(&node(name));
        }
        cluster.api().apply(&config_map("default", "theirs", "1"));
        Self(Scenario::on(cluster))
    }

    /// Publishes the revision, and returns the command that brings the cluster to it.
    pub fn apply(&self, revision: Revision) -> Run {
        let steady = Addon::of("steady", &[config_map("default", "steady", "1")]);
        let addons: Vec<Addon> = std::iter::once(steady).chain(subject(revision)).collect();
        let channel = self.0.files.publish(&addons);
        let arguments = ["apply", "channel", &channel, "--yes", "--remove-orphans"];
        self.0.cluster.channels(&arguments)
    }

    /// Wipes the addon by other means than ours, and installs a revision undisturbed.
    pub fn reset_to(&self, revision: Revision) {
        let api = self.0.cluster.api();
        for object in self.objects() {
            let name = text(&object, "/metadata/name");
            if !["steady", "theirs", "kube-system"]
                .iter()
                .any(|kept| name.contains(kept))
            {
                api.send(Method::DELETE, &api.path_of(&object), None);
            }
        }
        let notes = json!({"addons.k8s.io/subject": null, "attempt.channels.addons.k8s.io/subject": null, "rollback.channels.addons.k8s.io/subject": null, "paused.channels.addons.k8s.io/subject": null});
        api.send(
            Method::DELETE,
            "/api/v1/namespaces/kube-system/secrets",
            None,
        );
        api.patch(
            "Namespace",
            "",
            "kube-system",
            &json!({"metadata": {"annotations": notes}}),
        );
        for name in NODES {
            api.patch(
                "Node",
                "",
                name,
                &json!({"metadata": {"annotations": null}}),
            );
        }
        self.settle();
        self.apply(revision).run().succeeds();
    }

    /// Stands in for the namespace controller, and saves the next run the wait for a dead holder.
    pub fn settle(&self) {
        let api = self.0.cluster.api();
        let is_leaving = |object: &Value| !text(object, "/metadata/deletionTimestamp").is_empty();
        if let Some(mut own) = api.get("Namespace", "", "own").filter(is_leaving) {
            own["spec"]["finalizers"] = json!([]);
            let body = Some(("application/json", &own));
            api.send(Method::PUT, "/api/v1/namespaces/own/finalize", body);
        }
        wait_for("a deleted CRD to go", || match api.list(CRD, "").first() {
            Some(crd) => !is_leaving(crd),
            None => api.send(Method::GET, &format!("/apis/{GROUP}/v1"), None).0 == 404,
        });
        let lease = format!("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/{LEASE}");
        api.send(Method::DELETE, &lease, None);
    }

    fn objects(&self) -> Vec<Value> {
        let api = self.0.cluster.api();
        let (_, widgets) = api.send(Method::GET, &format!("/apis/{GROUP}/v1/widgets"), None);
        let mut objects = widgets["items"].as_array().cloned().unwrap_or_default();
        objects.extend(api.list("ConfigMap", "default"));
        objects.extend(api.list("ConfigMap", "own"));
        objects.extend(api.list_labelled(
            "ConfigMap",
            "kube-system",
            "channels.addons.k8s.io/state",
        ));
        objects.extend(api.list(CRD, ""));
        objects.extend(api.get("Namespace", "", "own"));
        objects.extend(api.get("Namespace", "", "kube-system"));
        objects
    }

    pub fn uid(&self, config_map: &str) -> Option<Value> {
        let map = self
            .0
            .cluster
            .api()
            .get("ConfigMap", "default", config_map)?;
        Some(map["metadata"]["uid"].clone())
    }

    pub fn marked_nodes(&self) -> usize {
        let mut nodes = self.0.cluster.api().list("Node", "");
        nodes
            .retain(|node| node["metadata"]["annotations"]["kops.k8s.io/needs-update"].is_string());
        nodes.len()
    }

    /// The UIDs in the state are replaced by whether they are those of live objects.
    pub fn snapshot(&self) -> Snapshot {
        self.settle();
        let objects = self.objects();
        let is_live = |uid: &Value| objects.iter().any(|live| live["metadata"]["uid"] == *uid);
        let essence = |object: &Value| {
            let mut data = object["data"].clone();
            if let Some(state) = data["state.json"].as_str() {
                data = serde_json::from_str(state).unwrap();
                for item in data["inventory"].as_array_mut().unwrap() {
                    item["uid"] = is_live(&item["uid"]).into();
                    item["lastApply"] = item["lastApply"].is_object().into();
                }
            }
            let (name, metadata) = (text(object, "/metadata/name"), &object["metadata"]);
            let content = json!([
                metadata["labels"],
                metadata["annotations"],
                object["spec"],
                data
            ]);
            (format!("{}/{name}", text(object, "/kind")), content)
        };
        Snapshot {
            objects: objects.iter().map(essence).collect(),
            marked_nodes: self.marked_nodes(),
        }
    }
}

impl Snapshot {
    #[track_caller]
    pub fn assert_same_objects(&self, expected: &Self, context: &str) {
        assert!(
            !expected.objects.is_empty(),
            "nothing to compare, {context}"
        );
        for name in self.objects.keys().chain(expected.objects.keys()) {
            let shown = |snapshot: &Self| snapshot.objects.get(name).map(Value::to_string);
            assert_eq!(shown(self), shown(expected), "{name}, {context}");
        }
    }
}

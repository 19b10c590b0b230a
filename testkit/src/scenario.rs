//! A channel and a namespace of a test's own, and the objects that many tests need.

use serde_json::{Value, json};

use crate::{
    Addon, Api, Audited, ChannelDir, ControlPlane, Mark, Outcome, config_map, namespace, unique,
};

/// What one test works with.
pub struct Scenario {
    /// Where it runs.
    pub cluster: ControlPlane,
    /// Its channels and manifests.
    pub files: ChannelDir,
    /// A namespace that exists. It also makes other names unique.
    pub ns: String,
}

impl Scenario {
    /// On the test's control plane.
    #[expect(clippy::new_without_default, reason = "it starts servers")]
    pub fn new() -> Self {
        Self::on(ControlPlane::shared())
    }

    /// On the given control plane.
    pub fn on(cluster: ControlPlane) -> Self {
        let ns = unique("scenario");
        cluster.api().apply(&namespace(&ns));
        Self {
            cluster,
            files: ChannelDir::new(),
            ns,
        }
    }

    /// A client for the test itself.
    pub fn api(&self) -> &Api {
        self.cluster.api()
    }

    /// A name of this scenario's own.
    pub fn name(&self, short: &str) -> String {
        format!("{short}-{}", self.ns)
    }

    /// An addon recorded in the scenario's namespace, where its objects go unless they say otherwise.
    pub fn addon(&self, short: &str, objects: &[Value]) -> Addon {
        Addon::of(&self.name(short), objects).with("namespace", &*self.ns)
    }

    /// Publishes the addons, and runs `VERB channel` on them.
    pub fn run(&self, verb: &str, addons: &[Addon], flags: &[&str]) -> Outcome {
        self.cluster
            .channels(&[verb, "channel", &self.files.publish(addons)])
            .args(flags)
            .run()
    }

    /// Publishes the addons and applies them.
    pub fn apply(&self, addons: &[Addon]) -> Outcome {
        self.run("apply", addons, &["--yes"])
    }

    /// Publishes the addons and runs `diff`.
    pub fn diff(&self, addons: &[Addon]) -> Outcome {
        self.run("diff", addons, &[])
    }

    /// An object in the namespace.
    pub fn get(&self, kind: &str, name: &str) -> Option<Value> {
        self.api().get(kind, &self.ns, name)
    }

    /// Whether it is there and not being deleted.
    pub fn has(&self, kind: &str, name: &str) -> bool {
        self.get(kind, name)
            .is_some_and(|object| object["metadata"]["deletionTimestamp"].is_null())
    }

    /// A field of an object, which must exist.
    #[track_caller]
    pub fn at(&self, kind: &str, name: &str, pointer: &str) -> Value {
        let object = self
            .get(kind, name)
            .unwrap_or_else(|| panic!("there is no {kind} {name}"));
        object.pointer(pointer).cloned().unwrap_or_default()
    }

    /// A ConfigMap's `data.value`.
    pub fn value(&self, config_map: &str) -> Value {
        self.at("ConfigMap", config_map, "/data/value")
    }

    /// A merge patch as `manager`.
    pub fn edit(&self, manager: &str, kind: &str, name: &str, patch: Value) {
        self.api().patch_as(manager, kind, &self.ns, name, &patch);
    }

    /// kOps's record of an addon.
    pub fn record(&self, short: &str) -> Option<Value> {
        let annotations = self.at("Namespace", &self.ns, "/metadata/annotations");
        let text = annotations[format!("addons.k8s.io/{}", self.name(short))].as_str()?;
        Some(serde_json::from_str(text).unwrap())
    }

    /// Whether the record names this revision.
    pub fn is_recorded(&self, short: &str, addon: &Addon) -> bool {
        self.record(short)
            .is_some_and(|record| record["manifestHash"] == addon.hash())
    }

    /// Does what kOps's program does for an addon, and nothing of ours.
    pub fn apply_as_kops(&self, short: &str, objects: &[Value], record: Value) {
        for object in objects {
            self.api().apply_as("kops", object);
        }
        let key = format!("addons.k8s.io/{}", self.name(short));
        self.edit(
            "kops",
            "Namespace",
            &self.ns,
            json!({"metadata": {"annotations": {key: record.to_string()}}}),
        );
    }

    /// The record that kOps would write.
    pub fn kops_record(&self, addon: &Addon) -> Value {
        json!({"channel": format!("file://{}/channel.yaml", self.files.path().display()), "manifestHash": addon.hash(), "systemGeneration": 1})
    }

    /// The writes to anything but the Lease, the records and the state.
    pub fn object_writes(&self, since: Mark) -> Vec<String> {
        let is_state = |write: &Audited| {
            write.resource == "leases"
                || write.name.starts_with("channels-")
                || write.uri.contains("fieldManager=channels")
        };
        let writes = self
            .cluster
            .writes(since)
            .into_iter()
            .filter(|write| !is_state(write));
        writes
            .map(|write| format!("{} {}/{}", write.verb, write.resource, write.name))
            .collect()
    }

    /// A ConfigMap in the namespace.
    pub fn map(&self, name: &str, value: &str) -> Value {
        config_map(&self.ns, name, value)
    }

    /// Any object in the namespace.
    pub fn object(&self, api_version: &str, kind: &str, name: &str, rest: Value) -> Value {
        let metadata = json!({"name": name, "namespace": self.ns});
        merged(
            json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}),
            rest,
        )
    }

    /// A Service on port 80.
    pub fn service(&self, name: &str, spec: Value) -> Value {
        self.object(
            "v1",
            "Service",
            name,
            json!({"spec": merged(json!({"ports": [{"port": 80}]}), spec)}),
        )
    }

    /// The server rejects it.
    pub fn invalid(&self, name: &str) -> Value {
        self.service(name, json!({"ports": [{"port": 70000}]}))
    }

    /// A workload with one container.
    pub fn workload(&self, kind: &str, name: &str, app: &str, container: Value) -> Value {
        let container = merged(
            json!({"name": "main", "image": "example.com/app:1"}),
            container,
        );
        let template =
            json!({"metadata": {"labels": {"app": app}}, "spec": {"containers": [container]}});
        self.object(
            "apps/v1",
            kind,
            name,
            json!({"spec": {"selector": {"matchLabels": {"app": app}}, "template": template}}),
        )
    }

    /// An API group of this scenario's own.
    pub fn group(&self) -> String {
        format!("{}.example.com", self.ns)
    }

    /// The custom kind, with its group.
    pub fn widget_kind(&self) -> String {
        format!("Widget.{}", self.group())
    }

    /// The name of its CRD.
    pub fn crd_name(&self) -> String {
        format!("widgets.{}", self.group())
    }

    /// Its CRD.
    pub fn crd(&self, versions: &[&str]) -> Value {
        widgets_crd(&self.group(), versions)
    }

    /// An object of that kind.
    pub fn widget(&self, name: &str, rest: Value) -> Value {
        self.object(&format!("{}/v1", self.group()), "Widget", name, rest)
    }

    /// A fail-closed webhook on this namespace's `resource`, served by a Service `hook` with no pods.
    pub fn webhook(&self, resource: &str, rest: Value) -> Value {
        let hook = json!({"name": "guard.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Fail",
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.ns}},
            "clientConfig": {"service": {"name": "hook", "namespace": self.ns, "port": 80}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": [resource]}]});
        json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": self.ns}, "webhooks": [merged(hook, rest)]})
    }

    /// Waits until the API server calls the webhook for `probe`.
    pub fn await_webhook(&self, probe: &Value) {
        let path = format!("{}?dryRun=All&fieldManager=test", self.api().path_of(probe));
        crate::wait_for("the webhook to be called", || {
            self.api()
                .send(
                    reqwest::Method::PATCH,
                    &path,
                    Some(("application/apply-patch+yaml", probe)),
                )
                .0
                == 500
        });
    }
}

/// A JSON merge patch, without its deletions.
pub fn merged(mut base: Value, over: Value) -> Value {
    match (base.as_object_mut(), over) {
        (Some(fields), Value::Object(over)) => {
            for (key, value) in over {
                let old = fields.remove(&key).unwrap_or_default();
                fields.insert(key, merged(old, value));
            }
            base
        }
        (_, over) => over,
    }
}

/// The object with the label `owner=addon`.
pub fn labelled(object: Value) -> Value {
    merged(object, json!({"metadata": {"labels": {"owner": "addon"}}}))
}

/// The addon, pruned by inventory.
pub fn by_inventory(addon: Addon) -> Addon {
    addon.with("prune", json!({"inventory": true}))
}

/// The words of each line, as a script would split them.
pub fn words(text: &str) -> Vec<Vec<&str>> {
    text.lines()
        .map(|line| line.split_whitespace().collect())
        .collect()
}

/// The first version is the stored one. With no status subresource, a manifest can set status.
pub fn widgets_crd(group: &str, versions: &[&str]) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = |name: &&str| json!({"name": name, "served": true, "storage": *name == versions[0], "schema": schema});
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("widgets.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"},
            "versions": versions.iter().map(version).collect::<Value>()}})
}

impl crate::Api {
    /// Plays the Job controller.
    pub fn end_job(&self, namespace: &str, name: &str, succeeds: bool) {
        let time = "2030-01-01T00:00:00Z";
        let (types, reason) = if succeeds {
            (["SuccessCriteriaMet", "Complete"], "CompletionsReached")
        } else {
            (["FailureTarget", "Failed"], "BackoffLimitExceeded")
        };
        let conditions =
            types.map(|kind| json!({"type": kind, "status": "True", "reason": reason}));
        self.patch_status(
            "Job",
            namespace,
            name,
            &json!({"startTime": time, "completionTime": succeeds.then_some(time), "conditions": conditions}),
        );
    }
}

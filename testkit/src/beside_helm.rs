//! Two control planes that get the same charts: one from Helm, and one from `channels`.

use std::collections::{BTreeMap, BTreeSet};

use reqwest::Method;
use serde_json::{Value, json};

use crate::api::items;
use crate::{ControlPlane, Outcome, Run, Scratch, Sops, helm_directory, wait_for};

/// By kind, namespace and name.
pub type Objects = BTreeMap<String, Value>;

/// Each of the two is given the same chart, and the same flags.
pub struct BesideHelm {
    /// Where Helm installs.
    pub theirs: ControlPlane,
    /// Where `channels` does.
    pub ours: ControlPlane,
    /// Has `channel.yaml`, and is where both tools run.
    pub files: Scratch,
    sops: Sops,
    /// What is no longer compared, starting with what a server has by itself.
    left_out: BTreeSet<String>,
}

impl BesideHelm {
    /// Starts both control planes.
    pub fn start() -> Self {
        let (theirs, ours) = std::thread::scope(|scope| {
            let theirs = scope.spawn(ControlPlane::fresh);
            let ours = ControlPlane::fresh();
            (theirs.join().expect("a control plane"), ours)
        });
        Self {
            left_out: objects(&theirs, &BTreeSet::new()).into_keys().collect(),
            theirs,
            ours,
            files: Scratch::create(),
            sops: Sops::new(),
        }
    }

    fn finish(&self, cluster: &ControlPlane, run: Run) -> Outcome {
        let mut running = run
            .env("KUBECONFIG", cluster.kubeconfig())
            .env(
                "PATH",
                std::env::join_paths([&helm_directory(), self.sops.directory()]).expect("paths"),
            )
            .env("SOPS_AGE_KEY", self.sops.key())
            .in_directory(self.files.path())
            .spawn();
        wait_for("the command to end", || {
            complete_jobs(cluster);
            !running.is_running()
        });
        complete_jobs(cluster);
        running.wait()
    }

    /// Runs Helm against its control plane. Every Job succeeds.
    pub fn helm(&self, arguments: &[&str]) -> Outcome {
        let helm = Run::of(helm_directory().join("helm"), arguments);
        self.finish(&self.theirs, helm)
    }

    /// Runs `channels` against its control plane. Every Job succeeds.
    pub fn channels(&self, arguments: &[&str]) -> Outcome {
        self.finish(&self.ours, crate::channels(arguments))
    }

    /// Adds the chart to the channel, in a namespace of the release's name.
    pub fn add(&self, name: &str, chart: &str, flags: &[&str]) {
        let add = [
            "add",
            "addon",
            name,
            "--to=channel.yaml",
            "-n",
            name,
            "--encrypt-to",
            self.sops.recipient(),
            "--helm",
            chart,
        ];
        self.channels(&[&add, flags].concat()).succeeds();
    }

    /// Installs the chart on both, or upgrades to it.
    pub fn release(&self, name: &str, chart: &str, flags: &[&str]) {
        let upgrade = [
            "upgrade",
            "--install",
            "--create-namespace",
            name,
            chart,
            "-n",
            name,
        ];
        self.helm(&[&upgrade, flags].concat()).succeeds();
        // Helm leaves it to the user to upgrade what is in `crds/`.
        let installed = self.theirs.kubectl(&["get", "crds", "--no-headers"]);
        let installed = installed.run().succeeds().stdout;
        let crds = self.helm(&["show", "crds", chart]).succeeds().stdout;
        for crd in crds.split("\n---") {
            let is_it = |name: &str| crd.contains(&format!("\n  name: {name}\n"));
            if installed.split_whitespace().any(is_it) {
                let apply = [
                    "apply",
                    "--server-side",
                    "--field-manager=helm",
                    "--force-conflicts",
                    "-f-",
                ];
                self.theirs.kubectl(&apply).stdin(crd).run().succeeds();
            }
        }
        self.add(name, chart, flags);
        // A plain apply ends while a hook runs, and the next one goes on.
        wait_for("the addon to be applied", || {
            let apply = self.channels(&["apply", "channel", "channel.yaml", "--yes"]);
            apply.succeeds().stdout.contains("No update required")
        });
    }

    /// Helm's objects and ours, without what is each tool's or each server's own.
    pub fn objects(&self) -> [Objects; 2] {
        [&self.theirs, &self.ours].map(|cluster| objects(cluster, &self.left_out))
    }

    /// Leaves these out of later comparisons.
    pub fn leave_out(&mut self, objects: &Objects) {
        self.left_out.extend(objects.keys().cloned());
    }
}

fn complete_jobs(cluster: &ControlPlane) {
    for job in cluster.api().list("Job", "") {
        let [namespace, name] =
            ["namespace", "name"].map(|it| job["metadata"][it].as_str().unwrap_or(""));
        if job["status"]["conditions"].is_null() {
            cluster.api().end_job(namespace, name, true);
        }
    }
}

/// Every object of every kind that is stored and not made by the server.
fn objects(cluster: &ControlPlane, left_out: &BTreeSet<String>) -> Objects {
    const NOT_DECLARED: [&str; 8] = [
        "componentstatuses",
        "customresourcedefinitions.",
        "endpoints",
        "endpointslices.",
        "events",
        "ipaddresses.",
        "leases.",
        "flowschemas.",
    ];
    // It fails for an APIService whose pods do not run, and lists the rest.
    let kinds = cluster
        .kubectl(&["api-resources", "--verbs=list", "-oname"])
        .run()
        .stdout;
    let kinds = kinds
        .lines()
        .filter(|it| !NOT_DECLARED.iter().any(|start| it.starts_with(start)));
    let list = cluster.kubectl(&["get", &Vec::from_iter(kinds).join(","), "-A", "-ojson"]);
    let list = list.run().succeeds().json();
    // CRDs are large, so the server is not even asked for those that are left out.
    let crds = left_out
        .iter()
        .filter_map(|it| it.strip_prefix("CustomResourceDefinition /"));
    let others = Vec::from_iter(crds.map(|name| format!("metadata.name!={name}"))).join(",");
    let path =
        format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions?fieldSelector={others}");
    let mut crds = cluster.api().send(Method::GET, &path, None).1;
    for crd in crds["items"].as_array_mut().into_iter().flatten() {
        crd["kind"] = "CustomResourceDefinition".into();
    }
    let keyed = |object: &Value| {
        let text = |pointer| {
            object
                .pointer(pointer)
                .and_then(Value::as_str)
                .unwrap_or("")
        };
        let name = text("/metadata/name");
        let key = format!("{} {}/{name}", text("/kind"), text("/metadata/namespace"));
        let is_bookkeeping = name.starts_with("sh.helm.release.") || name.starts_with("channels-");
        (!is_bookkeeping && !left_out.contains(&key)).then(|| (key, comparable(object.clone())))
    };
    items(&list["items"])
        .iter()
        .chain(items(&crds["items"]))
        .filter_map(keyed)
        .collect()
}

fn comparable(mut object: Value) -> Value {
    let metadata = object["metadata"].take();
    object["metadata"] =
        json!({"labels": {}, "annotations": {}, "finalizers": metadata["finalizers"]});
    for field in ["labels", "annotations"] {
        for (key, value) in metadata[field].as_object().into_iter().flatten() {
            let is_bookkeeping = key.starts_with("meta.helm.sh/")
                || key.contains("addons.k8s.io/")
                || key == "app.kubernetes.io/managed-by"
                || (key == "name" && object["kind"] == "Namespace");
            if !is_bookkeeping {
                object["metadata"][field][key] = value.clone();
            }
        }
    }
    object["status"] = Value::Null;
    drop_allocated(&mut object);
    object
}

fn drop_allocated(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|key, _| {
                !["clusterIP", "clusterIPs", "nodePort"].contains(&key.as_str())
                    && !key.ends_with("controller-uid")
            });
            fields.values_mut().for_each(drop_allocated);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_allocated),
        _ => {}
    }
}

/// The paths at which two sets of objects differ.
pub fn differences([a, b]: [&Objects; 2]) -> BTreeSet<String> {
    fn walk(a: &Value, b: &Value, path: String, found: &mut BTreeSet<String>) {
        match (a, b) {
            _ if a == b => {}
            (Value::Object(x), Value::Object(y)) => {
                for key in BTreeSet::from_iter(x.keys().chain(y.keys())) {
                    walk(&a[key], &b[key], format!("{path}.{key}"), found);
                }
            }
            (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
                for (index, (a, b)) in a.iter().zip(b).enumerate() {
                    walk(a, b, format!("{path}.{index}"), found);
                }
            }
            (Value::Null, _) | (_, Value::Null) => {
                found.insert(format!("{path} is in only one"));
            }
            _ => {
                found.insert(path);
            }
        }
    }
    let mut found = BTreeSet::new();
    walk(&json!(a), &json!(b), String::new(), &mut found);
    found
}

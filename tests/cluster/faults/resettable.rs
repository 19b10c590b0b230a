//! A control plane on which `subject` can be brought to each revision, and wiped again.

use std::cell::{Cell, RefCell};

use reqwest::Method;
use serde_json::{Value, json};
use testkit::{Addon, ChannelDir, ControlPlane, Run, config_map, wait_for};

use super::subject::{GROUP, KEY, Kind, Revision, SOPS, STEADY, steady};
use super::traffic::Traffic;
use super::{LEASE, node, seed};

pub const CRD: &str = "CustomResourceDefinition";
const NODES: [&str; 2] = ["first", "second"];

pub struct Resettable {
    pub cluster: ControlPlane,
    pub traffic: Traffic,
    files: ChannelDir,
    /// Every revision that has been published since the last reset, in order.
    pub published: RefCell<Vec<Revision>>,
    /// The UIDs that the objects of `steady` had after the last reset.
    pub steady_uids: RefCell<[Option<Value>; 3]>,
    /// Whether `subject` is published with a window that is closed.
    pub is_window_closed: Cell<bool>,
}

pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    let found = object.pointer(pointer).and_then(Value::as_str);
    found.unwrap_or_default()
}

impl Resettable {
    pub fn new() -> Self {
        let cluster = ControlPlane::fresh();
        for name in NODES {
            cluster.api().apply(&node(name));
        }
        cluster.api().apply(&config_map("default", "theirs", "0"));
        Self {
            traffic: Traffic::start(&cluster, fastrand::Rng::with_seed(seed())),
            cluster,
            files: ChannelDir::new(),
            published: RefCell::default(),
            steady_uids: RefCell::default(),
            is_window_closed: Cell::default(),
        }
    }

    /// Publishes the revision, and returns the command that brings the cluster to it.
    pub fn apply(&self, revision: Revision) -> Run {
        let subject = revision
            .addon()
            .map(|it| match self.is_window_closed.get() {
                true => crate::fleet::closed(it),
                false => it,
            });
        let addons: Vec<Addon> = std::iter::once(steady()).chain(subject).collect();
        self.files.publish(&addons);
        if revision.is(Kind::Signed) {
            KEY.sign(self.channel().to_str().unwrap());
        }
        if let Some(overrides) = revision.overrides() {
            self.files.write("overrides.yaml", overrides.to_string());
        }
        if self.published.borrow().last() != Some(&revision) {
            self.published.borrow_mut().push(revision);
            self.traffic.begin_attempt();
        }
        self.command()
    }

    /// The command that applies what was last published, whether or not it can still be read.
    pub fn command(&self) -> Run {
        let run = self.traffic.channels(&["apply", "channel", "--yes"]);
        let mut run = run.args(["--remove-orphans"]).args([self.channel()]);
        let published = self.published.borrow();
        if published.iter().any(|it| it.is(Kind::Encrypted)) {
            run = run.env("SOPS_AGE_KEY", SOPS.key());
        }
        if published.last().unwrap().is(Kind::Signed) {
            run = run.args(["--trust", &KEY.public()]);
        }
        match published.last().unwrap().overrides() {
            Some(_) => run.args([self.files.path().join("overrides.yaml")]),
            None if published.iter().any(|it| it.overrides().is_some()) => {
                run.args(["--forget-overrides"])
            }
            None => run,
        }
    }

    pub fn channel(&self) -> std::path::PathBuf {
        self.files.path().join("channel.yaml")
    }

    /// Deletes the channel and its manifests, and returns the command that would apply them.
    pub fn without_source(&self) -> Run {
        std::fs::remove_dir_all(self.files.path()).unwrap();
        std::fs::create_dir(self.files.path()).unwrap();
        self.command()
    }

    /// `VERB addon subject`.
    pub fn tell(&self, verb: &str) -> Run {
        if verb == "retry" {
            self.traffic.begin_attempt();
        }
        self.traffic.channels(&[verb, "addon", "subject"])
    }

    /// Wipes both addons, and installs a revision undisturbed. The history has it as Ready.
    pub fn reset_to(&self, revision: Revision) {
        self.wipe();
        self.apply(revision).args(["--wait"]).run().succeeds();
        self.steady_uids.replace(STEADY.map(|name| self.uid(name)));
    }

    /// Deletes all that a runner may have written, by other means than the binary.
    fn wipe(&self) {
        let api = self.cluster.api();
        let secrets = api.list("Secret", "");
        for object in [self.objects(), self.states(), secrets].concat() {
            if text(&object, "/metadata/name") != "theirs" {
                let path = format!("{}?propagationPolicy=Background", api.path_of(&object));
                api.send(Method::DELETE, &path, None);
            }
        }
        let bare = json!({"metadata": {"annotations": null}});
        api.patch("Namespace", "", "kube-system", &bare);
        self.roll_nodes();
        self.settle();
        self.published.take();
        self.is_window_closed.set(false);
        self.traffic.lose_with_broken_deployment(None);
    }

    /// Takes the marks off the nodes, as a rolling update does.
    pub fn roll_nodes(&self) {
        let bare = json!({"metadata": {"annotations": null}});
        for name in NODES {
            self.cluster.api().patch("Node", "", name, &bare);
        }
    }

    /// Stands in for the namespace controller, and saves the next run the wait for a dead holder.
    pub fn settle(&self) {
        let api = self.cluster.api();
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

    /// Saves the next run the wait for a dead runner's claim on a notice, and for the next minute's
    /// allowance of them. Returns how many are queued.
    pub fn settle_outbox(&self) -> usize {
        let (api, name) = (self.cluster.api(), "channels-notices");
        let map = api.get("ConfigMap", "kube-system", name).unwrap();
        let mut outbox: Value = serde_json::from_str(text(&map, "/data/notices.json")).unwrap();
        outbox["claim"] = Value::Null;
        outbox["recent"] = json!([]);
        let patch = json!({"data": {"notices.json": outbox.to_string()}});
        api.patch("ConfigMap", "kube-system", name, &patch);
        outbox["queue"].as_array().unwrap().len()
    }

    /// The live objects of every kind that a manifest has.
    pub fn objects(&self) -> Vec<Value> {
        let api = self.cluster.api();
        let (_, widgets) = api.send(Method::GET, &format!("/apis/{GROUP}/v1/widgets"), None);
        let mut objects = widgets["items"].as_array().cloned().unwrap_or_default();
        for kind in ["ConfigMap", "Deployment", "Job"] {
            objects.extend(api.list(kind, "default"));
        }
        objects.extend(api.get("Secret", "default", "password"));
        objects.extend(api.list("ConfigMap", "own"));
        objects.extend(api.list(CRD, ""));
        objects.extend(api.get("Namespace", "", "own"));
        objects
    }

    /// The ConfigMaps in which runners keep what they know.
    pub fn states(&self) -> Vec<Value> {
        let mut maps = self.cluster.api().list("ConfigMap", "kube-system");
        maps.retain(|map| text(map, "/metadata/name").starts_with("channels-"));
        maps
    }

    pub fn uid(&self, config_map: &str) -> Option<Value> {
        let map = self.cluster.api().get("ConfigMap", "default", config_map)?;
        Some(map["metadata"]["uid"].clone())
    }

    pub fn marked_nodes(&self) -> usize {
        let mut nodes = self.cluster.api().list("Node", "");
        nodes
            .retain(|node| node["metadata"]["annotations"]["kops.k8s.io/needs-update"].is_string());
        nodes.len()
    }
}

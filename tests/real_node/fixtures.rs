//! The node, and workloads whose containers run a shell script.

use std::sync::LazyLock;

use serde_json::{Value, json};
use testkit::{
    Addon, BUSYBOX, ChannelDir, Image, RealNode, Run, Scenario, Server, by_inventory, merged,
    wait_for_value,
};

/// The image that the manifests in `deploy/` name.
const OWN_IMAGE: &str = "registry.example.com/channels:0.1.0";

/// A script that runs until it is stopped.
pub const SERVE: &str = "exec sleep inf";

pub struct Shared {
    pub node: RealNode,
    /// What `server` serves, which pods can reach.
    pub files: ChannelDir,
    pub server: Server,
}

pub static SHARED: LazyLock<Shared> = LazyLock::new(|| {
    let config = json!({"Entrypoint": ["/channels"], "User": "10013"});
    let image = Image::new(OWN_IMAGE, config);
    Run::of("deploy/image-root.sh", &[])
        .args([testkit::binary(), image.root()])
        .run()
        .succeeds();
    let files = ChannelDir::new();
    let server = Server::files(files.path());
    let node = RealNode::boot(&[image], &[server.address().port()]);
    Shared {
        node,
        files,
        server,
    }
});

/// A namespace of the test's own. Its pods go with the test, so that they slow no other.
pub struct OnNode(Scenario);

impl std::ops::Deref for OnNode {
    type Target = Scenario;

    fn deref(&self) -> &Scenario {
        &self.0
    }
}

impl OnNode {
    pub fn new() -> Self {
        let scenario = Scenario::on(SHARED.node.cluster());
        testkit::wait_for("the namespace's account", || {
            scenario.has("ServiceAccount", "default")
        });
        Self(scenario)
    }

    /// The workload `app`, whose one container `main` runs the script. It has a `$PORT` of its own.
    pub fn app(&self, kind: &str, script: &str, container: Value) -> Value {
        let number: u16 = self.ns.rsplit('-').next().unwrap().parse().unwrap();
        let port = 20_000 + number;
        let own_port = json!({
            "ports": [{"name": "http", "containerPort": port}],
            "env": [{"name": "PORT", "value": port.to_string()}],
        });
        let container = merged(own_port, container);
        let workload = self.workload(kind, "app", "app", json!({}));
        let template = json!({"spec": pod(script, container)});
        merged(workload, json!({"spec": {"template": template}}))
    }

    /// A Job that is tried once.
    pub fn job(&self, name: &str, pod: Value) -> Value {
        let pod = merged(pod, json!({"restartPolicy": "Never"}));
        let spec = json!({"backoffLimit": 0, "template": {"spec": pod}});
        self.object("batch/v1", "Job", name, json!({"spec": spec}))
    }

    /// The addon `a` at version `N.0.0`.
    pub fn revision(&self, number: u8, objects: &[Value]) -> [Addon; 1] {
        [by_inventory(self.addon("a", objects)).with("version", format!("{number}.0.0"))]
    }

    /// Applies the first revision, and waits until it is Ready.
    pub fn install(&self, objects: &[Value]) {
        self.run("apply", &self.revision(1, objects), &["--yes", "--wait"])
            .succeeds();
    }

    pub fn status(&self) -> Run {
        self.cluster.channels(&["status", &self.name("a")])
    }

    /// The pods of `app`, with those that are being deleted.
    pub fn pods(&self) -> Vec<Value> {
        self.api().list_labelled("Pod", &self.ns, "app=app")
    }

    /// Waits until `app` has just one pod, and it fits. Returns that pod.
    #[track_caller]
    pub fn sole_pod(&self, description: &str, fits: impl Fn(&Value) -> bool) -> Value {
        wait_for_value(description, || match &self.pods()[..] {
            [pod] if fits(pod) => Some(pod.clone()),
            _ => None,
        })
    }
}

impl Drop for OnNode {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let pods = self.api().list("Pod", &self.ns);
            for pod in pods {
                eprintln!("pod {}: {}", pod["metadata"]["name"], pod["status"]);
            }
            eprintln!("--- the node's console\n{}", SHARED.node.console(20));
        }
        self.api().delete("Namespace", "", &self.ns);
    }
}

/// The spec of a pod whose one container `main` runs the script.
pub fn pod(script: &str, container: Value) -> Value {
    let main = json!({"name": "main", "image": BUSYBOX, "command": ["sh", "-c", script]});
    json!({
        "containers": [merged(main, container)],
        // A container's first process ignores SIGTERM unless it has a handler.
        "terminationGracePeriodSeconds": 1,
        // A token and a network of its own would each add seconds to a pod's start.
        "automountServiceAccountToken": false,
        "hostNetwork": true,
    })
}

/// A container's readiness probe, on a port that the script may or may not open.
pub fn probed() -> Value {
    json!({"readinessProbe": {"tcpSocket": {"port": "http"}, "periodSeconds": 3, "timeoutSeconds": 10}})
}

/// A script that passes the probe of [`probed`].
pub const LISTEN: &str = "exec busybox httpd -f -p $PORT";

pub fn is_ready(pod: &Value) -> bool {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    pod["metadata"]["deletionTimestamp"].is_null()
        && conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
}

pub fn script(pod: &Value) -> &str {
    let script = &pod["spec"]["containers"][0]["command"][2];
    script.as_str().unwrap_or_default()
}

pub fn container(pod: &Value) -> &Value {
    &pod["status"]["containerStatuses"][0]
}

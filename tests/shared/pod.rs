//! The pods of `deploy/`, each run as its manifest says in a read-only copy of the image's files.
//!
//! They need Linux with user namespaces. `CHANNELS_BINARY` names another binary to put in the image.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use testkit::{ControlPlane, Identity, Minio, Run, Scratch, SigningKey, wait_for};

const KOPS_CHANNEL: &str = "../shared/data/kops-channels/many-addons";
const ADDONS_IN_IT: usize = 16;
const NODE: &str = "control-plane-1";

/// Makes its first argument read-only, and passes the rest to `env`.
const ENTER: &str = r#"root=$1; shift
mount --bind "$root" "$root" && mount -o remount,bind,ro "$root" && exec env -i "$@""#;

struct Image(Scratch);

impl Image {
    fn build() -> Image {
        let root = Scratch::create();
        let binary =
            std::env::var_os("CHANNELS_BINARY").map_or_else(testkit::binary, PathBuf::from);
        Run::of("deploy/image-root.sh", &[])
            .args([&binary, root.path()])
            .run()
            .succeeds();
        Image(root)
    }

    /// Stands in for a volume.
    fn mount(&self, path: &str, content: &str) {
        self.0.write(path.trim_start_matches('/'), content);
    }

    /// Further arguments go to the binary.
    fn run(&self, uid: &Value, environment: &BTreeMap<String, String>) -> Run {
        let root = self.0.path().to_str().unwrap();
        Run::of(
            "unshare",
            &["--map-root-user", "--mount", "sh", "-c", ENTER, "sh", root],
        )
        .args(
            environment
                .iter()
                .map(|(name, value)| format!("{name}={value}")),
        )
        .args([
            "/usr/bin/unshare",
            &format!("--map-user={uid}"),
            "--map-group=0",
            "--root",
            root,
            "/channels",
        ])
    }
}

/// The container's variables, with those that kOps adds for a store that is not AWS's.
fn environment(container: &Value, store: &Minio) -> BTreeMap<String, String> {
    let declared = container["env"].as_array().into_iter().flatten();
    let declared = declared.map(|variable| {
        (
            variable["name"].as_str().unwrap(),
            variable["value"].as_str().unwrap_or(NODE),
        )
    });
    let endpoint = store.endpoint();
    let added = [
        ("S3_ENDPOINT", endpoint.as_str()),
        ("S3_ACCESS_KEY_ID", Minio::KEY_ID),
        ("S3_SECRET_ACCESS_KEY", Minio::SECRET),
    ];
    declared
        .chain(added)
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

fn arguments(container: &Value) -> Vec<String> {
    let arguments = container["args"].as_array().unwrap().iter();
    arguments
        .map(|argument| argument.as_str().unwrap().replace("$(NODE_NAME)", NODE))
        .collect()
}

/// A store with a real kOps channel where the static pod looks for it.
fn state_store() -> Minio {
    let store = Minio::start();
    store.upload(Path::new(KOPS_CHANNEL), "cluster.example.com/addons");
    store
}

fn recorded_channels(cluster: &ControlPlane) -> Vec<Value> {
    let namespace = cluster.api().get("Namespace", "", "kube-system").unwrap();
    let annotations = namespace["metadata"]["annotations"]
        .as_object()
        .into_iter()
        .flatten();
    let records = annotations.filter(|(key, _)| key.starts_with("addons.k8s.io/"));
    records
        .map(|(_, record)| {
            serde_json::from_str::<Value>(record.as_str().unwrap()).unwrap()["channel"].clone()
        })
        .collect()
}

#[test]
fn the_static_pod_starts_before_the_api_server_and_applies_a_kops_channel_from_s3() {
    let (cluster, store, image) = (ControlPlane::fresh(), state_store(), Image::build());
    let manifest = std::fs::read("deploy/static-pod.yaml").unwrap();
    let as_json = cluster.kubectl(&["annotate", "--local", "-f-", "-ojson", "absent-"]);
    let pod = as_json.stdin(manifest).run().succeeds().json();
    let container = &pod["spec"]["containers"][0];
    let issued = cluster.client_certificate("kops", "system:masters");
    let encoded = |pem| base64::Engine::encode(&base64::prelude::BASE64_STANDARD, pem);
    let user = json!({"client-certificate-data": encoded(issued.certificate), "client-key-data": encoded(issued.key)});
    let kubeconfig = cluster.kubeconfig_with(&Identity::Stanza(user));
    image.mount(
        container["volumeMounts"][0]["mountPath"].as_str().unwrap(),
        &kubeconfig.to_string(),
    );
    cluster
        .api()
        .apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": NODE}}));
    let probe = &container["readinessProbe"]["httpGet"];
    let probe = format!(
        "http://{}:{}{}",
        probe["host"].as_str().unwrap(),
        probe["port"],
        probe["path"].as_str().unwrap()
    );
    let client = testkit::http_client(None);
    let readiness = || {
        client
            .get(&probe)
            .send()
            .and_then(|reply| reply.text())
            .unwrap_or_default()
    };
    let (uid, arguments) = (
        &container["securityContext"]["runAsUser"],
        arguments(container),
    );

    cluster.stop_api_server();
    let mut running = image
        .run(uid, &environment(container, &store))
        .args(&arguments)
        .spawn();
    wait_for("a pass to fail for want of the API server", || {
        assert!(running.is_running());
        running.log().contains("refused")
    });
    assert!(readiness().starts_with("apply iterations are failing\n"));
    let about_it =
        |file| std::fs::read_to_string(format!("/proc/{}/{file}", running.id())).unwrap();
    assert_eq!(about_it("uid_map").split_whitespace().next(), Some("10013"));
    assert!(
        about_it("mountinfo")
            .lines()
            .all(|mount| mount.contains(" / ro,"))
    );

    cluster.start_api_server();
    wait_for("the pod to be ready", || readiness() == "ok\n");
    assert_eq!(
        recorded_channels(&cluster),
        vec![json!(arguments.last()); ADDONS_IN_IT]
    );
    let node = cluster.api().get("Node", "", NODE).unwrap();
    assert_eq!(
        node["metadata"]["labels"]["node-role.kubernetes.io/control-plane"],
        ""
    );
    running.terminate().succeeds().never_says(Minio::SECRET);
}

#[test]
fn the_deployment_applies_a_kops_channel_as_its_service_account() {
    let (cluster, store, image) = (ControlPlane::fresh(), state_store(), Image::build());
    let kubectl = |arguments: &str| {
        cluster
            .kubectl(&[])
            .args(arguments.split(' '))
            .run()
            .succeeds()
            .stdout
    };
    kubectl("create --filename deploy/deployment.yaml");
    let deployment = cluster
        .api()
        .get("Deployment", "kube-system", "channels")
        .unwrap();
    let pod = &deployment["spec"]["template"]["spec"];
    let container = &pod["containers"][0];
    let token = kubectl(&format!(
        "create token --namespace=kube-system {}",
        pod["serviceAccountName"].as_str().unwrap()
    ));
    for (name, content) in [
        ("token", token.as_str()),
        ("ca.crt", cluster.authority()),
        ("namespace", "kube-system"),
    ] {
        image.mount(
            &format!("/var/run/secrets/kubernetes.io/serviceaccount/{name}"),
            content,
        );
    }
    let (key, signed) = (SigningKey::new(), Scratch::create());
    let channel = std::fs::read(format!("{KOPS_CHANNEL}/bootstrap-channel.yaml")).unwrap();
    key.sign(
        &signed
            .write("bootstrap-channel.yaml", channel)
            .to_string_lossy(),
    );
    store.upload(signed.path(), "cluster.example.com/addons");
    let trust = container["volumeMounts"][0]["mountPath"].as_str().unwrap();
    let public = std::fs::read_to_string(key.public()).unwrap();
    image.mount(&format!("{trust}/keys"), &public);
    let mut environment = environment(container, &store);
    environment.insert("KUBERNETES_SERVICE_HOST".into(), "127.0.0.1".into());
    environment.insert(
        "KUBERNETES_SERVICE_PORT".into(),
        cluster.url().rsplit(':').next().unwrap().into(),
    );
    // The channel is the operator's to set, and a test listens on loopback alone.
    let mut arguments = arguments(container);
    arguments.retain(|argument| !argument.starts_with("--listen") && !argument.contains("://"));
    arguments.push("s3://kops-state/cluster.example.com/addons/bootstrap-channel.yaml".into());

    let running = image
        .run(&pod["securityContext"]["runAsUser"], &environment)
        .args(arguments)
        .serve();
    for probe in ["readinessProbe", "livenessProbe"] {
        running.wait_for_probe(
            container[probe]["httpGet"]["path"].as_str().unwrap(),
            200,
            "ok",
        );
    }
    assert_eq!(recorded_channels(&cluster).len(), ADDONS_IN_IT);
    running.terminate().succeeds();
}

//! The manifests of `deploy/`, with the memory that they request as their limit.
//!
//! The image holds the binary that was built for the tests, which is larger than a release's.

use serde_json::{Value, json};
use testkit::{REAL_NODE, RealNode, merged, wait_for, wait_for_value};

use crate::fixtures::*;

/// The objects in a file of `deploy/`.
fn manifest(test: &OnNode, file: &str) -> Vec<Value> {
    let arguments = ["annotate", "--local", "-ojson", "absent-", "-f", file];
    let text = test.cluster.kubectl(&arguments).run().succeeds().stdout;
    let objects = serde_json::Deserializer::from_str(&text).into_iter();
    objects.map(Result::unwrap).collect()
}

/// Publishes an addon where the node can fetch it, and makes that the pod's channel.
fn configure(test: &OnNode, pod_spec: &mut Value) -> String {
    let file = format!("{}.yaml", test.ns);
    let addon = test.revision(1, &[test.map("applied", "1")]);
    let published = SHARED.files.publish_as(&file, &addon);
    let address = RealNode::address_of(SHARED.server.address().port());
    let container = &mut pod_spec["containers"][0];
    let channel = container["args"].as_array_mut().unwrap().last_mut();
    let channel = channel.filter(|it| it.as_str().unwrap().contains("://"));
    *channel.expect("a URL as the last argument") = json!(format!("http://{address}/{file}"));

    let resources = &mut container["resources"];
    assert_eq!(resources["requests"]["memory"], "50Mi");
    resources["limits"] = json!({"memory": "50Mi"});
    published
}

#[track_caller]
fn applies_its_addon_and_is_never_killed(test: &OnNode, selector: &str) {
    let pod = wait_for_value("our pod to be Ready", || {
        let pods = test.api().list_labelled("Pod", "kube-system", selector);
        let pod = pods.into_iter().next()?;
        let is_first_run = container(&pod)["restartCount"].as_u64().unwrap_or(0) == 0;
        assert!(is_first_run, "{:#}", pod["status"]);
        Some(pod).filter(is_ready)
    });
    assert_eq!(container(&pod)["resources"]["limits"]["memory"], "50Mi");
    assert_eq!(test.value("applied"), "1");
    test.status().run().succeeds();
}

#[test]
fn the_deployment_runs_as_its_service_account() {
    let test = OnNode::new();
    let key = testkit::SigningKey::new();
    let mut trust = testkit::config_map("kube-system", "channels-trust", "");
    trust["data"] = json!({"keys": std::fs::read_to_string(key.public()).unwrap()});
    test.api().apply(&trust);
    for mut object in manifest(&test, "deploy/deployment.yaml") {
        if object["kind"] == "Deployment" {
            key.sign(&configure(&test, &mut object["spec"]["template"]["spec"]));
        }
        test.api().apply(&object);
    }
    applies_its_addon_and_is_never_killed(&test, "app.kubernetes.io/name=channels");
    test.api().delete("Deployment", "kube-system", "channels");
}

/// Runs the script to its end in a pod that has the node's files under `/node`.
fn on_the_node(test: &OnNode, name: &str, script: &str, env: Value) {
    let mounts = json!([{"name": "node", "mountPath": "/node"}]);
    let pod = pod(script, json!({"env": env, "volumeMounts": mounts}));
    let volumes = json!({"volumes": [{"name": "node", "hostPath": {"path": "/"}}]});
    test.api().apply(&test.job(name, merged(pod, volumes)));
    wait_for(&format!("the Job {name}"), || {
        let status = test.at("Job", name, "/status");
        assert!(status["failed"].is_null(), "{status}");
        status["succeeded"] == 1
    });
}

#[test]
fn the_static_pod_runs_from_the_nodes_own_files() {
    let test = OnNode::new();
    let mut pod = manifest(&test, "deploy/static-pod.yaml").remove(0);
    configure(&test, &mut pod["spec"]);
    let arguments = pod["spec"]["containers"][0]["args"].as_array_mut();
    arguments.unwrap().push("--allow-http".into());
    // The kubelet would put its own values in for a `$(NAME)` in a variable.
    let env = json!([
        {"name": "CONFIG", "value": SHARED.node.kubeconfig().to_string()},
        {"name": "POD", "value": pod.to_string().replace('$', "$$")},
    ]);
    let write = r#"set -e; cd /node; mkdir -p var/lib/kops
        echo "$CONFIG" >var/lib/kops/kubeconfig
        chown 10013 var/lib/kops/kubeconfig; chmod 400 var/lib/kops/kubeconfig
        echo "$POD" >tmp/pod; mv tmp/pod etc/kubernetes/manifests/kops-channels.manifest"#;
    on_the_node(&test, "write", write, env);

    applies_its_addon_and_is_never_killed(&test, "k8s-app=kops-channels");
    let node = test.api().get("Node", "", REAL_NODE).unwrap();
    let role = "node-role.kubernetes.io/control-plane";
    assert_eq!(node["metadata"]["labels"][role], "");
    let remove = "rm /node/etc/kubernetes/manifests/kops-channels.manifest";
    on_the_node(&test, "remove", remove, json!([]));
}

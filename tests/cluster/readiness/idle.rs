//! What the loop costs while nothing changes.

use serde_json::json;
use testkit::{Addon, ChannelDir, ControlPlane, Server, config_map, wait_for};

use super::fixtures::*;

#[test]
fn an_idle_pass_writes_nothing_asks_little_and_fetches_no_manifest() {
    let (cluster, files) = (ControlPlane::fresh(), ChannelDir::new());
    cluster
        .api()
        .apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "here"}}));
    let issuers = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "issuers.cert-manager.io"},
        "spec": {
            "group": "cert-manager.io", "scope": "Namespaced", "names": {"kind": "Issuer", "plural": "issuers"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema":
                {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}],
        },
    });
    let signed = |name| Addon::of(name, &[config_map(NAMESPACE, name, "1")]).with("needsPKI", true);
    files.publish(&[
        Addon::of("issuers", &[issuers]),
        Addon::of("app", &[deployment("app")]),
        signed("one"),
        signed("two"),
    ]);
    let store = Server::files(files.path());
    let flags = ["--interval=100ms", "--node-name=here", "--drift=correct"];
    let runner = start_loop(&cluster, &store.url("channel.yaml"), &flags);
    let let_pass = |count: f64| {
        let enough = runner.metric("channels_passes_total") + count;
        wait_for("further passes", || {
            runner.metric("channels_passes_total") >= enough
        });
    };
    wait_for_health(&runner, "issuers", "Ready");
    let_pass(3.0);

    let (mark, fetched) = (cluster.mark(), store.requests().len());
    let_pass(12.0);
    let requests = cluster.requests(mark);
    let passes = requests
        .iter()
        .filter(|request| request.uri.starts_with("/version"))
        .count();
    assert!(
        passes > 0 && requests.len() <= 5 * passes,
        "{passes} passes: {requests:#?}"
    );
    assert_eq!(cluster.writes(mark), []);
    assert!(
        store.requests()[fetched..]
            .iter()
            .all(|request| request.path == "/channel.yaml")
    );

    cluster.api().delete("Secret", "kube-system", "one-ca");
    wait_for("a new CA", || {
        cluster
            .api()
            .get("Secret", "kube-system", "one-ca")
            .is_some()
    });
}

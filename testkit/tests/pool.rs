//! This has a process of its own, so that no other test can take the control plane in between.

use reqwest::Method;
use serde_json::json;
use testkit::{ControlPlane, Scenario, config_map};

#[test]
fn a_control_plane_is_used_again_with_nothing_of_the_last_test() {
    let spoil = || {
        let scenario = Scenario::new();
        let api = scenario.api();
        api.apply(&scenario.crd(&["v1"]));
        let finalizers = json!({"metadata": {"finalizers": ["example.com/never"]}});
        api.apply(&scenario.widget("widget", finalizers));
        let record = json!({"metadata": {"annotations": {"addons.k8s.io/a": "{}"}}});
        api.patch("Namespace", "", "kube-system", &record);
        api.delete("ClusterRole", "", "view");
        let everywhere = json!({"namespaceSelector": {"matchLabels": null}});
        api.apply(&scenario.webhook("configmaps", everywhere));
        scenario.await_webhook(&config_map("kube-system", "probe", ""));
        (
            scenario.cluster.url(),
            scenario.ns.clone(),
            scenario.group(),
        )
    };
    let (url, namespace, group) = std::thread::spawn(spoil).join().unwrap();

    let cluster = ControlPlane::shared();
    let api = cluster.api();
    assert_eq!(cluster.url(), url);
    assert_eq!(api.get("Namespace", "", &namespace), None);
    assert_eq!(
        api.send(Method::GET, &format!("/apis/{group}"), None).0,
        404
    );
    let system = api.get("Namespace", "", "kube-system").unwrap();
    assert_eq!(system["metadata"].get("annotations"), None);
    assert!(api.get("ClusterRole", "", "view").is_some());
    api.apply(&config_map("kube-system", "probe", ""));
    assert_ne!(ControlPlane::fresh().url(), url);
}

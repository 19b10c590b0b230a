//! A prune waits for the pods that use the object.

use serde_json::json;
use testkit::merged;

use crate::fixtures::*;

#[test]
fn a_config_map_is_pruned_only_after_the_last_pod_that_mounts_it() {
    let test = OnNode::new();
    let objects = |map: &str| {
        let mounts = json!({"volumeMounts": [{"name": "settings", "mountPath": "/settings"}]});
        let pod = json!({"volumes": [{"name": "settings", "configMap": {"name": map}}]});
        // The old pod then runs until the test deletes it.
        let spec = json!({"updateStrategy": {"type": "OnDelete"}, "template": {"spec": pod}});
        let app = merged(test.app("DaemonSet", SERVE, mounts), json!({"spec": spec}));
        [test.map(map, "1"), app]
    };
    test.install(&objects("settings-5f7b9c"));
    let old = test.sole_pod("the old pod", is_ready);

    let second = test.revision(2, &objects("settings-8d2e41"));
    test.apply(&second).succeeds();
    assert!(
        test.has("ConfigMap", "settings-5f7b9c"),
        "it was pruned under a running pod"
    );

    let name = old["metadata"]["name"].as_str().unwrap();
    test.api().delete("Pod", &test.ns, name);
    test.sole_pod("the new pod", |pod| {
        pod["metadata"]["uid"] != old["metadata"]["uid"] && is_ready(pod)
    });
    test.apply(&second).succeeds();
    assert!(!test.has("ConfigMap", "settings-5f7b9c"));
    assert!(test.has("ConfigMap", "settings-8d2e41"));
}

//! Writes by others that `managedFields` do not show as an edit of ours.

use reqwest::Method;
use serde_json::{Value, json};
use testkit::{Action, Reply, Scenario, merged};

#[test]
fn an_ignored_field_that_is_written_just_before_our_write_is_kept() {
    for (is_installed, is_whole) in [(true, false), (false, false), (false, true)] {
        let scenario = Scenario::new();
        let addon = |value| {
            let map = merged(scenario.map("a", value), json!({"data": {"tuned": "ours"}}));
            let ignore = match is_whole {
                true => json!([{"target": {"name": "a"}}]),
                false => json!([{"target": {"name": "a"}, "fields": [".data.tuned"]}]),
            };
            [scenario.addon("a", &[map]).with("ignore", ignore)]
        };
        if is_installed {
            scenario.apply(&addon("1")).succeeds();
        }
        let (proxy, api) = (scenario.cluster.proxy(), scenario.api().clone());
        let theirs = |edit: u8| {
            scenario.object(
                "v1",
                "ConfigMap",
                "a",
                json!({"data": {"tuned": edit.to_string()}}),
            )
        };
        let mut edits = vec![theirs(2), theirs(1)];
        proxy.on_request(move |request| {
            if request.is_write()
                && request.path.ends_with("/configmaps/a")
                && let Some(edit) = edits.pop()
            {
                api.apply_as("tuner", &edit);
            }
            Action::Pass
        });
        let channel = scenario.files.publish(&addon("2"));
        proxy
            .channels(&["apply", "channel", &channel, "--yes"])
            .run()
            .succeeds();
        let expected = match is_whole {
            true => json!({"tuned": "2"}),
            false => json!({"tuned": "2", "value": "2"}),
        };
        assert_eq!(scenario.at("ConfigMap", "a", "/data"), expected);
    }
}

/// Deletes the Deployment and makes it again from a copy, which has a field of its own.
fn restore(scenario: &Scenario, manager: &str, applies: bool, keeps_our_entry: bool) {
    let mut copy = scenario.get("Deployment", "app").unwrap();
    let entries = copy["metadata"]["managedFields"].take();
    copy["metadata"] = json!({"name": "app", "namespace": scenario.ns});
    copy["spec"]["template"]["spec"]["hostname"] = json!("theirs");
    scenario.api().delete("Deployment", &scenario.ns, "app");
    if applies {
        scenario.api().apply_as(manager, &copy);
    } else {
        let path = format!(
            "/apis/apps/v1/namespaces/{}/deployments?fieldManager={manager}",
            scenario.ns
        );
        let body = Some(("application/json", &copy));
        assert_eq!(scenario.api().send(Method::POST, &path, body).0, 201);
    }
    if keeps_our_entry {
        let made = scenario.at("Deployment", "app", "/metadata/managedFields/0");
        let patch = json!({"metadata": {"managedFields": [made, entries[0]]}});
        scenario.edit(manager, "Deployment", "app", patch);
    }
}

#[test]
fn a_dropped_field_leaves_an_object_that_a_backup_made_again() {
    for (manager, applies, keeps_our_entry, between) in [
        ("velero", false, false, "nothing"),
        ("velero", false, false, "a failure"),
        ("restore-controller", false, false, "a revision"),
        ("restorer", true, false, "a pass"),
        ("restorer", true, false, "a revision"),
        ("restorer", true, true, "a pass"),
    ] {
        let scenario = Scenario::new();
        let addon = |container, pod| {
            let app = scenario.workload("Deployment", "app", "app", container);
            [scenario.addon(
                "a",
                &[merged(app, json!({"spec": {"template": {"spec": pod}}}))],
            )]
        };
        let full = |image| {
            addon(
                json!({"image": image, "env": [{"name": "A", "value": "1"}], "ports": [{"containerPort": 80}],
                "livenessProbe": {"httpGet": {"port": 80}}, "resources": {"limits": {"cpu": "1"}}}),
                json!({"nodeSelector": {"a": "b"}, "subdomain": "ours", "volumes": [{"name": "v", "configMap": {"name": "a"}}],
                "initContainers": [{"name": "init", "image": "a"}]}),
            )
        };
        let bare = addon(json!({}), json!({}));
        scenario.apply(&full("a")).succeeds();
        restore(&scenario, manager, applies, keeps_our_entry);
        match between {
            "a pass" => drop(scenario.apply(&full("a")).succeeds()),
            "a revision" => drop(scenario.apply(&full("b")).succeeds()),
            "a failure" => {
                let proxy = scenario.cluster.proxy();
                proxy.on_request(|request| {
                    match request.is_write() && request.path.ends_with("/app") {
                        true => Action::Reply(Reply::status(403, "no")),
                        false => Action::Pass,
                    }
                });
                let channel = scenario.files.publish(&bare);
                proxy
                    .channels(&["apply", "channel", &channel, "--yes"])
                    .run()
                    .exits(1);
            }
            _ => {}
        }
        let tuned = json!({"spec": {"template": {"spec": {"subdomain": "tuned"}}}});
        scenario.edit("tuner", "Deployment", "app", tuned);
        scenario
            .diff(&bare)
            .exits(1)
            .prints("-  nodeSelector:")
            .prints("-  volumes:")
            .never_says("unchecked");
        scenario.apply(&bare).succeeds();
        let pod = scenario.at("Deployment", "app", "/spec/template/spec");
        for gone in [
            "nodeSelector",
            "volumes",
            "initContainers",
            "env",
            "ports",
            "livenessProbe",
            "limits",
        ] {
            assert!(
                !pod.to_string().contains(&format!("\"{gone}\"")),
                "{manager}, {between}: {gone} in {pod}"
            );
        }
        assert_eq!([&pod["hostname"], &pod["subdomain"]], ["theirs", "tuned"]);
        scenario.diff(&bare).succeeds();
    }
}

#[test]
fn an_edit_of_a_secret_that_kops_wrote_as_string_data_is_drift() {
    // These are `hunter1` and `hunter2`.
    let (declared, edited) = (json!("aHVudGVyMQ=="), json!("aHVudGVyMg=="));
    for (we_wrote_first, edit, drift) in [
        (false, &edited, ".data.key changed by rotator"),
        (true, &edited, ".data.key changed by rotator"),
        (false, &Value::Null, "1 field removed"),
        (true, &Value::Null, "1 field removed"),
    ] {
        let scenario = Scenario::new();
        let secret = [scenario.object(
            "v1",
            "Secret",
            "s",
            json!({"stringData": {"key": "hunter1", "empty": ""}}),
        )];
        let addon = [scenario.addon("a", &secret)];
        let status = || {
            scenario
                .cluster
                .channels(&["status", &scenario.name("a")])
                .run()
        };
        if we_wrote_first {
            scenario.apply(&addon).succeeds();
        }
        scenario.apply_as_kops("a", &secret, scenario.kops_record(&addon[0]));
        scenario.apply(&addon).succeeds();
        let harmless = json!({"data": {"key": declared, "empty": "YQ==", "theirs": "YQ=="}});
        scenario.edit("rotator", "Secret", "s", harmless);
        status().succeeds().never_says("drift");
        scenario.diff(&addon).succeeds();

        scenario.edit("rotator", "Secret", "s", json!({"data": {"key": edit}}));
        for outcome in [
            status().prints(drift),
            scenario.diff(&addon).exits(1),
            scenario
                .run("apply", &addon, &["--yes", "--drift", "correct"])
                .succeeds(),
        ] {
            outcome.never_says("hunter").never_says("aHVudGVy");
        }
        assert_eq!(
            scenario.at("Secret", "s", "/data"),
            json!({"key": declared, "empty": "YQ==", "theirs": "YQ=="})
        );
        status().succeeds().never_says("drift");
    }
}

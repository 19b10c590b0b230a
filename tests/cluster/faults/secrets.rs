//! What must never come out: a Secret's value, and a terminal's escape sequences.

use serde_json::{Value, json};
use testkit::{Addon, Running, Scenario, wait_for};

use super::{crd, widget};

/// Each value, and its base64.
const VALUES: [&str; 6] = [
    "old-hunter2!",
    "b2xkLWh1bnRlcjIh",
    "new-hunter2!",
    "bmV3LWh1bnRlcjIh",
    "hunter2",
    "86753099",
];

fn secret(scenario: &Scenario, value: impl Into<Value>) -> Value {
    let metadata = json!({"namespace": scenario.ns, "name": "login"});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"password": value.into()}})
}

/// Every byte that the commands print.
fn all_output(scenario: &Scenario) -> String {
    let channel = scenario.channel();
    let mut said = String::new();
    for command in [
        vec!["diff", "channel", &channel],
        vec!["diff", "channel", &channel, "-o=json"],
        vec!["apply", "channel", &channel, "--yes"],
        vec![
            "apply",
            "channel",
            &channel,
            "--yes",
            "-o=yaml",
            "--log-format=json",
        ],
        vec!["status", &scenario.ns, "-o=wide"],
        vec!["status", &scenario.ns, "-o=json"],
        vec!["lint", "channel", &channel],
    ] {
        let outcome = scenario.cluster.channels(&command).args(["-v=9"]).run();
        assert!(!outcome.stderr.contains("Usage:"), "{outcome}");
        said += &(outcome.stdout + &outcome.stderr);
    }
    said
}

fn loop_output(scenario: &Scenario, run: &Running, event: &str) -> String {
    let mut events = Vec::new();
    wait_for(event, || {
        events = scenario.api().list("Event", "kube-system");
        events.retain(|event| event["message"].to_string().contains(&scenario.ns));
        events.iter().any(|seen| seen["reason"] == event)
    });
    let messages = events.iter().filter_map(|event| event["message"].as_str());
    let probes = ["/readyz", "/readyz/addons", "/metrics"].map(|path| run.get(path).1);
    String::from_iter(messages) + &probes.concat() + &run.stdout() + &run.log()
}

#[track_caller]
fn assert_says_without_values(said: &str, cause: &str) {
    assert!(said.contains(cause), "no {cause:?} in {said}");
    for line in said.lines() {
        assert!(!VALUES.iter().any(|value| line.contains(value)), "{line}");
    }
}

#[test]
fn a_broken_secret_is_located_and_never_quoted() {
    let scenario = Scenario::new();
    let head = format!(
        "apiVersion: v1\nkind: Secret\nmetadata: {{name: login, namespace: {}}}\n",
        scenario.ns
    );
    for (rest, cause) in [
        ("stringData:\n  password: \"hunter2\n", ".yaml:"),
        ("stringData:\n  password: *hunter2\n", ".yaml:5"),
        ("stringData:\n  password: !!int hunter2\n", ".yaml:5"),
        ("stringData:\n  password: 86753099\n", "password"),
        ("stringData:\n  password: {hunter2}\n", "password"),
        ("stringData: hunter2\n", "stringData"),
        ("data:\n  password: hunter2!\n", "password"),
        ("stringDate:\n  password: hunter2\n", "stringDate"),
        (
            "type: kubernetes.io/dockerconfigjson\nstringData:\n  .dockerconfigjson: hunter2\n",
            "dockerconfigjson",
        ),
    ] {
        scenario
            .files
            .publish(&[scenario.pruning(Addon::new(&scenario.ns, format!("{head}{rest}")))]);
        let outcome = scenario.command().args(["-v=9"]).run().exits(1);
        assert_says_without_values(&format!("{outcome}{}", json!(scenario.states())), cause);
    }
}

#[test]
fn no_value_comes_out_even_when_a_policy_echoes_it() {
    let scenario = Scenario::new();
    scenario
        .files
        .publish(&[scenario.sole_addon(&[secret(&scenario, VALUES[0])])]);
    assert_says_without_values(&all_output(&scenario), "password");
    assert_says_without_values(
        &json!([scenario.annotations(), scenario.states()]).to_string(),
        "login",
    );

    let (admission, metadata) = (
        "admissionregistration.k8s.io/v1",
        json!({"name": scenario.ns}),
    );
    let echo = "'no admission webhook ' + string(object.data.password) + ' ' + (oldObject == null ? '' : string(oldObject.data.password))";
    scenario.api().apply(&json!({"apiVersion": admission, "kind": "ValidatingAdmissionPolicy", "metadata": metadata, "spec": {
        "matchConstraints": {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": scenario.ns}},
            "resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"], "operations": ["CREATE", "UPDATE"]}]},
        "validations": [{"expression": "false", "messageExpression": echo}]}}));
    scenario.api().apply(&json!({"apiVersion": admission, "kind": "ValidatingAdmissionPolicyBinding", "metadata": metadata,
        "spec": {"policyName": scenario.ns, "validationActions": ["Deny"]}}));
    let changed = secret(&scenario, VALUES[2]);
    let path = format!("{}?dryRun=All", scenario.api().path_of(&changed));
    wait_for("the policy to echo the value", || {
        let body = Some(("application/merge-patch+json", &changed));
        let (_, reply) = scenario.api().send(reqwest::Method::PATCH, &path, body);
        VALUES
            .iter()
            .any(|value| reply["message"].to_string().contains(value))
    });
    scenario.files.publish(&[scenario.sole_addon(&[changed])]);
    assert_says_without_values(&all_output(&scenario), "ValidatingAdmissionPolicy");
    let run = scenario.command().args(["--interval=1h", "-v=9"]).serve();
    run.wait_for_probe("/readyz", 503, "denied");
    assert_says_without_values(&loop_output(&scenario, &run, "ApplyFailed"), "denied");

    // A first install has no dry run, and the refusal is stored as the cause.
    drop(run);
    scenario.api().delete("Secret", &scenario.ns, "login");
    scenario.api().patch(
        "Namespace",
        "",
        &scenario.ns,
        &json!({"metadata": {"annotations": null}}),
    );
    scenario.api().delete(
        "ConfigMap",
        "kube-system",
        scenario.states()[0]["metadata"]["name"].as_str().unwrap(),
    );
    scenario.command().run().exits(1);
    assert_says_without_values(&json!(scenario.states()).to_string(), "denied");
}

#[test]
fn no_text_from_a_file_or_the_cluster_reaches_a_terminal_raw() {
    const HOSTILE: &str = "SHOWN\u{1b}[2J\u{9b}2J\u{202e}\r\nFORGED 1";
    let assert_harmless = |said: &str| {
        assert!(said.contains("SHOWN"), "{said}");
        for line in said.split('\n') {
            let is_raw = line.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\r']);
            assert!(!is_raw && !line.starts_with("FORGED"), "{line:?}");
        }
    };
    let scenario = Scenario::new();
    let group = format!("{}.example.com", scenario.ns);
    // YAML has no raw C1 controls.
    let as_yaml = |json: String| json.replace('\u{9b}', "\\u009b");
    let addon_with_role = |name: &str| {
        let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role",
            "metadata": {"namespace": scenario.ns, "name": name}});
        let mut objects = scenario.maps(&["a"], HOSTILE);
        objects.extend([crd(&group), widget(&group, &scenario.ns, "w"), role]);
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        scenario
            .pruning(Addon::new(&scenario.ns, as_yaml(list.to_string())))
            .with("version", HOSTILE)
            .with("id", HOSTILE)
            .with(HOSTILE, "an unknown key")
    };
    let publish = |addons: &[Addon]| {
        scenario.files.publish(addons);
        let text = as_yaml(scenario.files.read("channel.yaml"));
        scenario.files.write("channel.yaml", text);
    };
    publish(&[addon_with_role(HOSTILE)]);
    assert_harmless(&all_output(&scenario));
    assert_eq!(
        scenario.live(),
        "",
        "a name with a control character is refused"
    );
    let addon = addon_with_role("SHOWN\u{202e}");
    publish(std::slice::from_ref(&addon));
    let said = all_output(&scenario);
    assert_harmless(&said);
    assert!(scenario.sole_record().is_string(), "{said}");

    let condition =
        json!({"type": "Ready", "status": "False", "reason": HOSTILE, "message": HOSTILE});
    let kind = format!("Widget.{group}");
    scenario.api().patch(
        &kind,
        &scenario.ns,
        "w",
        &json!({"status": {"conditions": [condition]}}),
    );
    publish(&[
        addon,
        Addon::new("other", "")
            .with("manifest", HOSTILE)
            .with("namespace", &*scenario.ns),
    ]);
    assert_harmless(&all_output(&scenario));
    for format in ["text", "json"] {
        let run = scenario
            .command()
            .args(["--interval=1h", "-v=9", "--log-format", format])
            .serve();
        run.wait_for_probe("/readyz/addons", 503, "SHOWN");
        run.wait_for_log("Unhealthy");
        assert_harmless(&loop_output(&scenario, &run, "Unhealthy"));
    }
}

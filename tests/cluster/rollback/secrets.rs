//! A rollback puts Secrets back.

use testkit::namespace;

use super::*;

fn secret(scenario: &Scenario, name: &str, values: Value) -> Value {
    scenario.object("v1", "Secret", name, json!({"stringData": values}))
}

fn values(scenario: &Scenario, name: &str) -> String {
    let template = r#"-ogo-template={{range $k, $v := .data}}{{$k}}={{base64decode $v}} {{end}}"#;
    let get = scenario
        .cluster
        .kubectl(&["get", "secret", "-n", &scenario.ns, name, template]);
    get.run().succeeds().stdout.trim().to_owned()
}

fn copies(scenario: &Scenario, namespace: &str) -> Vec<String> {
    let found = scenario
        .api()
        .list_labelled("Secret", namespace, "channels.addons.k8s.io/history");
    found
        .iter()
        .map(|it| it["metadata"]["name"].as_str().unwrap().to_owned())
        .collect()
}

fn user_of(scenario: &Scenario, name: &str) -> Value {
    scenario.workload(
        "Deployment",
        "app",
        "app",
        json!({"envFrom": [{"secretRef": {"name": name}}]}),
    )
}

#[test]
fn values_go_back_and_a_key_that_someone_has_written_since_stays() {
    let scenario = Scenario::new();
    let first = json!({"changed": "hunter1", "dropped": "hunter1", "theirs": "hunter1"});
    let second = json!({"changed": "hunter2", "added": "hunter2", "theirs": "hunter2"});
    let renamed = |name| secret(&scenario, name, json!({"key": "hunter0"}));
    scenario
        .apply(&[maps(
            &scenario,
            1,
            &[secret(&scenario, "s", first), renamed("old")],
        )])
        .succeeds();
    let offered = [maps(
        &scenario,
        2,
        &[secret(&scenario, "s", second), renamed("new")],
    )];
    scenario.apply(&offered).succeeds();
    assert!(!scenario.has("Secret", "old"));
    scenario.edit(
        "kubectl-edit",
        "Secret",
        "s",
        json!({"stringData": {"theirs": "mine", "own": "mine"}}),
    );
    command(&scenario, "rollback", &["--yes", "-v=9"])
        .run()
        .succeeds()
        .prints(r#""kubectl-edit" has written its key "theirs" since"#)
        .never_says("hunter")
        .never_says("aHVudGVy");
    scenario.apply(&offered).succeeds();
    assert_eq!(
        values(&scenario, "s"),
        "changed=hunter1 dropped=hunter1 own=mine theirs=mine"
    );
    assert_eq!(values(&scenario, "old"), "key=hunter0");
}

#[test]
fn the_copies_are_beside_the_originals_and_go_with_their_revision() {
    let scenario = Scenario::new();
    let home = scenario.name("home");
    let apply = |number: u8| {
        let far = merged(
            secret(&scenario, "far", json!({"key": number.to_string()})),
            json!({"metadata": {"namespace": home}}),
        );
        let addon = maps(
            &scenario,
            number,
            &[
                namespace(&home),
                far,
                secret(&scenario, "near", json!({"key": "1"})),
            ],
        );
        scenario
            .run("apply", &[addon], &["--yes", "--history=2"])
            .succeeds()
            .never_says("Warning");
    };
    (1..=3).for_each(apply);
    for namespace in [&home, &scenario.ns] {
        let copies = copies(&scenario, namespace);
        assert!(
            matches!(&copies[..], [two, three] if two.contains(".v2.") && three.contains(".v3.")),
            "{copies:?}"
        );
    }
    assert_eq!(history_secrets(&scenario).len(), 2);
    command(&scenario, "delete", &["--yes"])
        .run()
        .succeeds()
        .prints("  delete Namespace");
    assert!(copies(&scenario, &home).is_empty() && copies(&scenario, &scenario.ns).is_empty());
}

#[test]
fn secrets_that_fill_more_than_one_secret_go_back() {
    let scenario = Scenario::new();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut revision = |number| {
        let mut noise =
            || json!({"key": String::from_iter((0..700_000).map(|_| rng.alphanumeric()))});
        let addon = maps(
            &scenario,
            number,
            &["x", "y"].map(|name| secret(&scenario, name, noise())),
        );
        scenario.apply(&[addon]).succeeds();
        ["x", "y"].map(|name| scenario.at("Secret", name, "/data"))
    };
    let first = revision(1);
    assert!(revision(2) != first && copies(&scenario, &scenario.ns).len() > 2);
    roll_back(&scenario).succeeds();
    assert!(["x", "y"].map(|name| scenario.at("Secret", name, "/data")) == first);
}

#[test]
fn without_its_values_a_rollback_refuses_if_pods_would_lack_a_secret() {
    let scenario = Scenario::new();
    let revision = |number, name| {
        maps(
            &scenario,
            number,
            &[
                secret(&scenario, name, json!({"key": "1"})),
                user_of(&scenario, name),
            ],
        )
    };
    scenario.apply(&[revision(1, "old")]).succeeds();
    scenario
        .api()
        .delete("Secret", &scenario.ns, &copies(&scenario, &scenario.ns)[0]);
    scenario.apply(&[revision(2, "new")]).succeeds();
    let mark = scenario.cluster.mark();
    roll_back(&scenario)
        .exits(1)
        .logs("/old: it is missing")
        .logs("the pods of Deployment");
    assert_eq!(scenario.object_writes(mark), [""; 0]);
    scenario
        .api()
        .apply(&secret(&scenario, "old", json!({"key": "by hand"})));
    roll_back(&scenario)
        .succeeds()
        .prints("saved without its values");
    assert_eq!(values(&scenario, "old"), "key=by hand");
}

#[test]
fn correcting_a_password_in_an_override_ends_the_hold() {
    let scenario = Scenario::new();
    let addon = |number| {
        [maps(
            &scenario,
            number,
            &[secret(&scenario, "s", json!({"password": "default"}))],
        )]
    };
    let apply = |number, password: &str| {
        let patch = json!({"target": {"kind": "Secret", "name": "s"}, "patch": {"stringData": {"password": password}}});
        let file = json!({"kind": "Addons", "spec": {"overrides": [{"addon": scenario.name("a"), "patches": [patch]}]}});
        let path = scenario.files.path().join("overrides.yaml");
        std::fs::write(&path, file.to_string()).unwrap();
        scenario
            .run("apply", &addon(number), &[path.to_str().unwrap(), "--yes"])
            .succeeds()
    };
    apply(1, "first");
    apply(2, "mistyped");
    roll_back(&scenario).succeeds();
    let mark = scenario.cluster.mark();
    apply(2, "mistyped").prints("it is held");
    assert_eq!(
        (values(&scenario, "s"), scenario.cluster.writes(mark)),
        ("password=first".to_owned(), vec![])
    );
    apply(2, "correct")
        .prints("Updated")
        .never_says("it is held");
    assert_eq!(
        (values(&scenario, "s"), scenario.value("changed")),
        ("password=correct".to_owned(), json!("2"))
    );
}

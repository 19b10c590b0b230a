//! Overrides on a cluster: what becomes due, what is ignored, and that they never vanish by accident.

use serde_json::{Value, json};
use testkit::{Addon, ControlPlane, Outcome, Scenario, by_inventory, wait_for};

/// Writes the overrides file, and returns its path.
fn overrides(scenario: &Scenario, spec: Value) -> String {
    let file = json!({"kind": "Addons", "metadata": {"name": "site"}, "spec": spec});
    scenario
        .files
        .write("overrides.yaml", format!("{file:#}\n"))
        .display()
        .to_string()
}

fn of_a(scenario: &Scenario, mut changes: Value) -> String {
    changes["addon"] = scenario.name("a").into();
    overrides(scenario, json!({"overrides": [changes]}))
}

fn set_value(name: &str, value: &str) -> Value {
    json!({"patches": [{"target": {"kind": "ConfigMap", "name": name}, "patch": {"data": {"value": value}}}]})
}

fn apply(scenario: &Scenario, addons: &[Addon], file: &str) -> Outcome {
    scenario.run("apply", addons, &[file, "--yes"])
}

fn two_addons(scenario: &Scenario, value: &str) -> [Addon; 2] {
    [
        scenario.addon(
            "a",
            &[scenario.map("a", value), scenario.map("plain", value)],
        ),
        scenario.addon("b", &[scenario.map("b", value)]),
    ]
}

#[test]
fn a_changed_override_makes_only_its_addon_due_and_a_removed_one_restores_the_manifest() {
    let scenario = Scenario::new();
    let addons = two_addons(&scenario, "1");
    scenario.apply(&addons).succeeds();
    let mut spec = json!({"images": [{"from": "example.com", "to": "mirror.example"}], "overrides": [set_value("a", "mine"), {"addon": "nothing", "recreate": true}]});
    spec["overrides"][0]["addon"] = scenario.name("a").into();
    let (file, mark) = (overrides(&scenario, spec), scenario.cluster.mark());
    scenario
        .run("diff", &addons, &[&file])
        .exits(1)
        .prints("+  value: mine");
    apply(&scenario, &addons, &file)
        .succeeds()
        .logs(r#"no channel has an addon "nothing""#)
        .never_says(&scenario.name("b"))
        .never_says("lists no addons");
    assert_eq!(scenario.object_writes(mark), ["patch configmaps/a"]);
    assert!(scenario.is_recorded("a", &addons[0]));
    assert!(!json!(scenario.states()).to_string().contains("mine"));
    let in_force = "overrides.yaml: patch {kind: ConfigMap, name: a}";
    scenario
        .run("diff", &addons, &[&file])
        .succeeds()
        .prints(in_force);
    scenario
        .cluster
        .channels(&["status", &scenario.name("a")])
        .run()
        .succeeds()
        .prints(in_force);

    let mark = scenario.cluster.mark();
    apply(&scenario, &addons, &file)
        .succeeds()
        .prints("No update required");
    assert_eq!(scenario.cluster.writes(mark), []);
    apply(&scenario, &two_addons(&scenario, "2"), &file).succeeds();
    assert_eq!(scenario.live(), "a=mine b=2 plain=2");
    overrides(&scenario, json!({"overrides": []}));
    apply(&scenario, &two_addons(&scenario, "2"), &file).succeeds();
    assert_eq!(scenario.live(), "a=2 b=2 plain=2");
}

#[test]
fn overrides_do_not_vanish_with_their_file() {
    let scenario = Scenario::new();
    let file = of_a(&scenario, set_value("a", "mine"));
    apply(&scenario, &two_addons(&scenario, "1"), &file).succeeds();
    scenario
        .apply(&two_addons(&scenario, "1"))
        .succeeds()
        .logs("overrides.yaml")
        .logs("--forget-overrides");
    let second = two_addons(&scenario, "2");
    scenario.apply(&second).exits(1).logs("--forget-overrides");
    assert_eq!(scenario.live(), "a=mine b=2 plain=1");
    for broken in [
        "",
        "kind: Addons\nspec:\n  overrides:\n",
        "kind: Addons\nspec:\n  overides: []\n",
        "<html>",
    ] {
        scenario.files.write("overrides.yaml", broken);
        apply(&scenario, &second, &file)
            .exits(1)
            .logs("--forget-overrides");
        assert_eq!(scenario.value("a"), "mine");
    }
    scenario
        .run("apply", &second, &["--yes", "--forget-overrides"])
        .succeeds();
    assert_eq!(scenario.live(), "a=2 b=2 plain=2");
    assert_eq!(scenario.apply(&second).succeeds().stderr, "");
}

#[test]
fn a_target_that_matches_nothing_or_a_bad_setting_fails_that_addon_alone() {
    let scenario = Scenario::new();
    let addons = two_addons(&scenario, "1");
    apply(&scenario, &addons, &of_a(&scenario, set_value("typo", "x")))
        .exits(1)
        .logs("overrides.yaml:")
        .logs("matches no object");
    assert_eq!(scenario.live(), "b=1");
    apply(
        &scenario,
        &two_addons(&scenario, "2"),
        &of_a(&scenario, json!({"dependsOn": ["typo"]})),
    )
    .exits(1)
    .logs("with its overrides");
    assert_eq!(scenario.live(), "b=2");
    let mut optional = set_value("typo", "x");
    optional["patches"][0]["optional"] = true.into();
    apply(&scenario, &addons, &of_a(&scenario, optional)).succeeds();
    apply(&scenario, &addons, &of_a(&scenario, set_value("typo", "x")))
        .exits(1)
        .logs("matches no object");
}

#[test]
fn what_kops_applied_without_them_gets_them_back() {
    let scenario = Scenario::new();
    let file = of_a(&scenario, set_value("a", "mine"));
    let objects = |value| [scenario.map("a", value)];
    scenario
        .files
        .publish(&[scenario.addon("a", &objects("1"))]);
    let runner = scenario.command().args([&file, "--interval=100ms"]).serve();
    runner.wait_for_probe("/readyz", 200, "ok");
    scenario.api().apply_as("kops", &objects("1")[0]);
    wait_for("the override", || scenario.value("a") == "mine");
    runner.terminate().succeeds();

    let second = scenario.addon("a", &objects("2"));
    scenario.apply_as_kops("a", &objects("2"), scenario.kops_record(&second));
    apply(&scenario, &[second], &file).succeeds();
    assert_eq!(scenario.value("a"), "mine");
}

#[test]
fn ignored_fields_keep_their_live_value_through_upgrades_corrections_and_a_rollback() {
    let scenario = Scenario::new();
    let addon = |number: u8| {
        let container = json!({"name": "app", "image": format!("example.com/app:{number}"), "resources": {"limits": {"cpu": number.to_string()}}});
        let mut map = scenario.map("map", &number.to_string());
        map["data"]["untouched"] = number.to_string().into();
        let objects = [
            scenario.workload("Deployment", "app", "app", container),
            map,
            scenario.map("once", &number.to_string()),
        ];
        [scenario
            .addon("a", &objects)
            .with("ignore", json!([{"target": {"name": "once"}}]))]
    };
    let resources = r#".spec.template.spec.containers[?(@.name=="app")].resources"#;
    let file = of_a(
        &scenario,
        json!({"drift": "correct", "ignore": [{"target": {"kind": "Deployment"}, "fields": [resources]}, {"target": {"name": "map"}, "fields": [".data.value", ".data.untouched"]}]}),
    );
    apply(&scenario, &addon(1), &file).succeeds();
    assert_eq!(scenario.live(), "map=1 once=1");
    let mut containers = scenario.at("Deployment", "app", "/spec/template/spec/containers");
    containers[0]["resources"] = json!({"limits": {"cpu": "9"}});
    scenario.edit(
        "kubectl-edit",
        "Deployment",
        "app",
        json!({"spec": {"template": {"spec": {"containers": containers}}}}),
    );
    let sidecar = json!({"spec": {"template": {"spec": {"containers": [{"name": "side", "image": "example.com/side:1"}]}}}});
    scenario.api().apply_as(
        "injector",
        &scenario.object("apps/v1", "Deployment", "app", sidecar),
    );
    for name in ["map", "once"] {
        scenario.edit(
            "kubectl-edit",
            "ConfigMap",
            name,
            json!({"data": {"value": "edited"}}),
        );
    }
    let check = |number: u8| {
        let containers = scenario.at("Deployment", "app", "/spec/template/spec/containers");
        let app = containers
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["name"] == "app")
            .unwrap();
        assert_eq!(
            (&app["resources"], &app["image"]),
            (
                &json!({"limits": {"cpu": "9"}}),
                &json!(format!("example.com/app:{number}"))
            )
        );
        assert_eq!(scenario.live(), "map=edited once=edited");
        assert_eq!(scenario.at("ConfigMap", "map", "/data/untouched"), "1");
    };
    scenario.run("diff", &addon(1), &[&file]).succeeds();
    scenario
        .run("diff", &addon(2), &[&file])
        .exits(1)
        .never_says("cpu: '2'")
        .never_says("edited");
    apply(&scenario, &addon(2), &file).succeeds();
    check(2);
    scenario
        .cluster
        .kubectl(&[
            "set",
            "image",
            "-n",
            &scenario.ns,
            "deployment/app",
            "app=example.com/app:7",
        ])
        .run()
        .succeeds();
    apply(&scenario, &addon(2), &file)
        .succeeds()
        .prints("Restored 1 object");
    check(2);
    scenario
        .cluster
        .channels(&["rollback", "addon", &scenario.name("a"), "--yes"])
        .run()
        .succeeds();
    check(1);
    scenario
        .run("diff", &addon(2), &[&file])
        .succeeds()
        .prints("held at revision 1");
}

#[test]
fn a_value_for_a_secret_is_applied_when_it_changes_and_is_never_stored_or_shown() {
    let scenario = Scenario::new();
    let secret = scenario.object(
        "v1",
        "Secret",
        "s",
        json!({"stringData": {"key": "${password}"}}),
    );
    let addons = [scenario
        .addon("a", &[secret])
        .with("values", json!({"password": null}))];
    scenario
        .apply(&addons)
        .exits(1)
        .logs("the value `password` is required");
    let mut states = Vec::new();
    for (password, encoded) in [("hunter2", "aHVudGVyMg=="), ("hunter3", "aHVudGVyMw==")] {
        let file = of_a(&scenario, json!({"values": {"password": password}}));
        scenario
            .run("diff", &addons, &[&file, "-owide"])
            .exits(1)
            .never_says(password)
            .never_says(encoded);
        apply(&scenario, &addons, &file)
            .succeeds()
            .prints("Updated");
        assert_eq!(scenario.at("Secret", "s", "/data/key"), encoded);
        apply(&scenario, &addons, &file)
            .succeeds()
            .prints("No update required");
        let mut state: Value =
            serde_json::from_str(scenario.states()[0]["data"]["state.json"].as_str().unwrap())
                .unwrap();
        state["inventory"][0]["lastApply"].take();
        states.push(state);
    }
    assert_eq!(states[0], states[1]);
}

#[test]
fn settings_reach_a_generated_entry_and_errors_show_how() {
    let scenario = Scenario::new();
    let addon = |app: &str, more: &[Value]| {
        [scenario.addon(
            "a",
            &[
                &[
                    scenario.workload("Deployment", "d", app, json!({})),
                    scenario.crd(&["v1"]),
                    scenario.widget("w", json!({})),
                ],
                more,
            ]
            .concat(),
        )]
    };
    scenario
        .apply(&addon("one", &[scenario.map("old", "1")]))
        .succeeds();
    scenario.apply(&addon("two", &[])).exits(1).logs(&format!(
        "`overrides: [{{addon: {}, recreate: true}}]`",
        scenario.name("a")
    ));
    let rule = json!({"group": scenario.group(), "kind": "Widget", "ready": ".status.done"});
    let file = overrides(
        &scenario,
        json!({"health": [rule], "overrides": [{"addon": scenario.name("a"), "recreate": true, "prune": {"inventory": true}}]}),
    );
    apply(&scenario, &addon("two", &[]), &file)
        .succeeds()
        .prints("Recreate");
    assert!(!scenario.has("ConfigMap", "old"));
    scenario
        .cluster
        .channels(&["status", &scenario.name("a")])
        .run()
        .exits(2)
        .prints("RuleNotReady")
        .prints("set prune.inventory; set recreate");
}

#[test]
fn an_excluded_object_is_pruned_and_a_bad_override_can_be_rolled_back() {
    let scenario = Scenario::new();
    let addons = [by_inventory(two_addons(&scenario, "1")[0].clone())];
    scenario.apply(&addons).succeeds();
    let file = of_a(
        &scenario,
        json!({"patches": [{"target": {"name": "plain"}, "exclude": true}]}),
    );
    apply(&scenario, &addons, &file).succeeds();
    assert_eq!(scenario.live(), "a=1");
    scenario
        .cluster
        .channels(&["rollback", "addon", &scenario.name("a"), "--yes"])
        .run()
        .succeeds();
    apply(&scenario, &addons, &file)
        .succeeds()
        .prints("held at revision 1");
    assert_eq!(scenario.live(), "a=1 plain=1");
    apply(
        &scenario,
        &addons,
        &of_a(&scenario, set_value("a", "fixed")),
    )
    .succeeds()
    .never_says("held");
    assert_eq!(scenario.live(), "a=fixed plain=1");
}

#[test]
fn a_file_for_another_cluster_stops_a_command_and_not_the_loop() {
    let scenario = Scenario::on(ControlPlane::fresh());
    scenario
        .api()
        .apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n"}}));
    let (addons, mark) = (two_addons(&scenario, "1"), scenario.cluster.mark());
    let file = overrides(&scenario, json!({"cluster": "6f1c"}));
    scenario
        .run("apply", &addons, &[&file, "--yes", "--node-name=n"])
        .exits(1)
        .logs("is for the cluster 6f1c");
    scenario.run("diff", &addons, &[&file]).exits(2);
    assert_eq!(scenario.cluster.writes(mark), []);

    let runner = scenario
        .command()
        .args([&file, "--interval=100ms", "--node-name=n"])
        .serve();
    runner.wait_for_probe("/readyz", 503, "is for the cluster 6f1c");
    assert_eq!(scenario.live(), "a=1 b=1 plain=1");
    assert!(scenario.api().get("Node", "", "n").unwrap()["metadata"]["labels"].is_object());
    let uid = scenario.api().get("Namespace", "", "kube-system").unwrap()["metadata"]["uid"].take();
    scenario
        .cluster
        .channels(&["status", "-owide"])
        .run()
        .prints(uid.as_str().unwrap());
    overrides(&scenario, json!({"cluster": uid}));
    runner.wait_for_probe("/readyz", 200, "ok");
}

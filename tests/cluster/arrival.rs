//! Objects that a revision has only on an install, or only on an upgrade.

use serde_json::{Value, json};
use testkit::{Addon, Outcome, Run, Scenario, by_inventory, helm_directory, merged};

use crate::hooks::hook;

const ONLY_ON: &str = "channels.addons.k8s.io/only-on";
const INSTALLED: &str = "both=install main=1 migrate-1=1";

fn only_on(arrival: &str, object: Value) -> Value {
    merged(
        object,
        json!({"metadata": {"annotations": {ONLY_ON: arrival}}}),
    )
}

fn chart(scenario: &Scenario, version: &str, more: &[Value]) -> [Addon; 1] {
    let objects = [
        scenario.map("main", version),
        only_on("install", scenario.map("both", "install")),
        only_on("upgrade", scenario.map("both", "upgrade")),
        only_on("install", scenario.map("migrate-1", version)),
        only_on("upgrade", scenario.map("migrate-2", version)),
    ];
    let addon = scenario.addon("a", &[&objects[..], more].concat());
    [by_inventory(addon).with("hooks", true)]
}

/// Each leaves a ConfigMap that says which event it ran for.
fn hooks(scenario: &Scenario) -> [Value; 2] {
    ["pre-install", "pre-upgrade"].map(|event| hook(scenario.map("ran", event), event, 0, ""))
}

fn tell(scenario: &Scenario, verb: &str, flags: &[&str]) -> Outcome {
    let run = scenario
        .cluster
        .channels(&[verb, "addon", &scenario.name("a")]);
    run.args(flags).run()
}

fn helm(scenario: &Scenario, arguments: &[&str]) {
    Run::of(helm_directory().join("helm"), arguments)
        .args(["-n", &scenario.ns])
        .env("KUBECONFIG", scenario.cluster.kubeconfig())
        .env("HOME", scenario.files.path())
        .in_directory(scenario.files.path())
        .run()
        .succeeds();
}

#[test]
fn an_install_keeps_its_objects_until_an_upgrade_and_a_rollback_gives_them_back() {
    let scenario = Scenario::new();
    let first = chart(&scenario, "1", &[]);
    scenario
        .diff(&first)
        .exits(1)
        .prints("migrate-1")
        .never_says("migrate-2")
        .never_says(ONLY_ON);
    scenario.apply(&first).succeeds();
    assert_eq!(scenario.live(), INSTALLED);
    let both = scenario.get("ConfigMap", "both").unwrap();
    assert_eq!(both["metadata"]["annotations"], Value::Null);

    let mark = scenario.cluster.mark();
    scenario
        .apply(&first)
        .succeeds()
        .prints("No update required");
    scenario.diff(&first).succeeds();
    assert_eq!(scenario.cluster.writes(mark), []);

    scenario.api().delete("ConfigMap", &scenario.ns, "both");
    let correcting = [first[0].clone().with("drift", "correct")];
    scenario.apply(&correcting).succeeds();
    assert_eq!(scenario.live(), INSTALLED);

    scenario.apply(&chart(&scenario, "2", &[])).succeeds();
    assert_eq!(scenario.live(), "both=upgrade main=2 migrate-2=2");
    tell(&scenario, "rollback", &["--yes"]).succeeds();
    assert_eq!(scenario.live(), INSTALLED);
    for _ in 0..2 {
        scenario.apply(&first).succeeds();
        assert_eq!(scenario.live(), INSTALLED);
    }
}

#[test]
fn an_install_stays_one_when_its_record_or_its_state_is_deleted() {
    let scenario = Scenario::new();
    let first = chart(&scenario, "1", &[]);
    scenario.apply(&first).succeeds();
    let record = format!("addons.k8s.io/{}", scenario.name("a"));
    let patch = json!({"metadata": {"annotations": {record: null}}});
    scenario.api().patch("Namespace", "", &scenario.ns, &patch);
    scenario.apply(&first).succeeds().prints("Updated");
    assert_eq!(scenario.live(), INSTALLED);

    let maps = scenario.api().list("ConfigMap", "kube-system");
    let prefix = format!("channels-{}-", scenario.name("a"));
    let mut names = maps.iter().filter_map(|it| it["metadata"]["name"].as_str());
    let state = names.find(|name| name.starts_with(&prefix)).unwrap();
    scenario.api().delete("ConfigMap", "kube-system", state);
    for _ in 0..2 {
        scenario
            .run(
                "apply",
                &[first[0].clone().with("drift", "correct")],
                &["--yes"],
            )
            .succeeds();
        assert_eq!(scenario.live(), INSTALLED);
    }
}

#[test]
fn a_failed_install_is_mended_as_an_install() {
    let scenario = Scenario::new();
    for _ in 0..2 {
        scenario
            .apply(&chart(&scenario, "0", &[scenario.invalid("bad")]))
            .exits(1);
    }
    scenario.apply(&chart(&scenario, "1", &[])).succeeds();
    assert_eq!(scenario.live(), INSTALLED);
}

#[test]
fn a_change_of_overrides_is_an_upgrade_and_patches_reach_both_variants() {
    let scenario = Scenario::new();
    scenario
        .files
        .publish(&chart(&scenario, "1", &hooks(&scenario)));
    for (extra, live) in [
        ("one", "both=install main=1 migrate-1=1 ran=pre-install"),
        ("two", "both=upgrade main=1 migrate-2=1 ran=pre-upgrade"),
    ] {
        // It replaces all the annotations, and so the one that tells the variants apart.
        let patch =
            json!([{"op": "add", "path": "/metadata/annotations", "value": {"extra": extra}}]);
        let patches = json!([{"target": {"name": "both"}, "patch": patch}]);
        let spec = json!({"overrides": [{"addon": scenario.name("a"), "patches": patches}]});
        scenario.files.write(
            "overrides.yaml",
            json!({"kind": "Addons", "spec": spec}).to_string(),
        );
        for _ in 0..2 {
            let run = scenario.command().args(["overrides.yaml"]);
            run.in_directory(scenario.files.path()).run().succeeds();
            assert_eq!(scenario.live(), live);
            assert_eq!(
                scenario.at("ConfigMap", "both", "/metadata/annotations"),
                json!({"extra": extra})
            );
        }
    }
}

#[test]
fn what_follows_kops_is_an_upgrade() {
    let scenario = Scenario::new();
    let objects = [scenario.map("main", "0")];
    let record = scenario.kops_record(&scenario.addon("a", &objects));
    scenario.apply_as_kops("a", &objects, record);
    scenario
        .apply(&chart(&scenario, "1", &hooks(&scenario)))
        .succeeds();
    assert_eq!(
        scenario.live(),
        "both=upgrade main=1 migrate-2=1 ran=pre-upgrade"
    );
}

#[test]
fn only_a_helm_release_that_still_exists_makes_it_an_upgrade() {
    let installed = "both=install main=1 migrate-1=1 ran=pre-install";
    for (uninstall, live) in [
        (&[][..], "both=upgrade main=1 migrate-2=1 ran=pre-upgrade"),
        (&["uninstall", "web"], installed),
        (&["uninstall", "web", "--keep-history"], installed),
    ] {
        let scenario = Scenario::new();
        let kept = json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}});
        let main = merged(scenario.map("main", "0"), kept);
        scenario.files.write(
            "web/Chart.yaml",
            "apiVersion: v2\nname: web\nversion: 1.0.0\n",
        );
        scenario
            .files
            .write("web/templates/main.yaml", main.to_string());
        helm(&scenario, &["install", "web", "./web"]);
        if !uninstall.is_empty() {
            helm(&scenario, uninstall);
        }
        let channel = chart(&scenario, "1", &hooks(&scenario));
        for _ in 0..2 {
            scenario
                .run("apply", &channel, &["--yes", "--take-ownership"])
                .succeeds();
            assert_eq!(scenario.live(), live, "{uninstall:?}");
        }
    }
}

#[test]
fn lint_and_get_manifests_know_the_variants() {
    let scenario = Scenario::new();
    let [addon] = chart(&scenario, "1", &hooks(&scenario));
    scenario.files.publish(std::slice::from_ref(&addon));
    let run = |words: &[&str]| testkit::channels(words).args([scenario.channel()]).run();
    run(&["lint", "channel"])
        .succeeds()
        .prints("kOps would apply the objects of both")
        .never_says("twice");
    run(&["get", "manifests"])
        .succeeds()
        .prints("migrate-1")
        .logs("--is-upgrade")
        .never_says("migrate-2")
        .never_says(ONLY_ON);
    run(&["get", "manifests", "--is-upgrade"])
        .succeeds()
        .prints("migrate-2")
        .never_says("migrate-1");

    scenario.files.publish(&[addon.with("hooks", false)]);
    run(&["lint", "channel"])
        .exits(1)
        .prints("declared twice")
        .prints("`hooks: true`");
}

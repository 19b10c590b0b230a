//! The summary of `diff`, and what a long command shows while it waits.

use serde_json::json;
use testkit::{Action, Scenario, by_inventory, on_terminal};

#[test]
fn diff_starts_with_a_summary_and_folds_descriptions() {
    let scenario = Scenario::new();
    let addon = |version: &str| {
        let mut crd = scenario.crd(&["v1"]);
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] =
            json!(format!("words of {version}"));
        let workload = scenario.workload(
            "Deployment",
            "web",
            "web",
            json!({"image": format!("example.com/web:{version}")}),
        );
        [by_inventory(scenario.addon(
            "a",
            &[
                crd,
                workload,
                scenario.map(&format!("settings-{version}"), "1"),
            ],
        ))
        .with("version", version)]
    };
    scenario.apply(&addon("1.0.0")).succeeds();
    let summary = format!(
        "addon {:?}: upgrade\n  version: 1.0.0 → 2.0.0\n  objects: 1 to create, 2 to change, 1 to prune\n  \
         image example.com/web: 1.0.0 → 2.0.0\n  deletes ConfigMap {}/settings-1.0.0\n",
        scenario.name("a"),
        scenario.ns
    );
    assert_eq!(
        scenario
            .run("diff", &addon("2.0.0"), &["--stat"])
            .exits(1)
            .stdout,
        summary
    );
    assert!(
        scenario
            .diff(&addon("2.0.0"))
            .exits(1)
            .prints("1 description changed")
            .stdout
            .starts_with(&summary)
    );

    let channel = scenario.files.publish(&addon("2.0.0"));
    let shown = |format| {
        on_terminal(
            100,
            scenario.cluster.kubeconfig(),
            &["diff", "channel", &channel, "-o", format],
        )
    };
    let folded = shown("table");
    assert!(
        folded.contains("1 description changed") && !folded.contains("words of"),
        "{folded}"
    );
    assert!(shown("wide").contains("words of 2.0.0"));
}

#[test]
fn a_slow_install_says_how_far_it_is_and_what_it_waits_for() {
    // It holds the Lease for long.
    let scenario = Scenario::on(testkit::ControlPlane::fresh());
    let proxy = scenario.cluster.proxy();
    proxy.on_request(
        |request| match request.is_write() && request.path.ends_with("/slow") {
            true => Action::Hang,
            false => Action::Pass,
        },
    );
    let channel = scenario.files.publish(&[scenario.addon(
        "a",
        &[scenario.map("quick", "1"), scenario.map("slow", "1")],
    )]);
    let arguments = [
        "apply",
        "channel",
        &channel,
        "--yes",
        "--request-timeout=3s",
    ];
    let line = format!(
        "addon {:?}: applying, 1 of 2 objects done; waiting for the API server to accept ConfigMap {}/slow",
        scenario.name("a"),
        scenario.ns
    );

    let shown = on_terminal(40, proxy.kubeconfig(), &arguments);
    assert!(shown.contains(&line), "{shown}");
    // No progress is left on the screen.
    let (_, last) = shown.rsplit_once("\x1b[2K").unwrap();
    assert!(
        shown.contains("Error: ") && !last.contains("applying"),
        "{shown}"
    );

    let cause = format!(
        "waiting for the API server to accept ConfigMap {}/slow",
        scenario.ns
    );
    proxy.channels(&arguments).run().exits(1).logs(&cause);
}

#[test]
fn what_is_mistyped_is_told_the_nearest_right_name() {
    let scenario = Scenario::new();
    let workload = |kind, container| scenario.workload(kind, "web", "web", container);
    for (object, expected) in [
        (workload("Deploymnt", json!({})), "Deployment"),
        (
            workload("Deployment", json!({"livenesProbe": {}})),
            "livenessProbe",
        ),
        (scenario.service("web", json!({"selectr": {}})), "selector"),
    ] {
        let diff = scenario.diff(&[scenario.addon("a", &[object])]);
        diff.exits(2).logs(&format!("did you mean {expected:?}?"));
    }
    scenario
        .apply(&[scenario.addon("web", &[scenario.map("a", "1")])])
        .succeeds();
    let status = scenario
        .cluster
        .channels(&["status", &scenario.name("wbe")]);
    status
        .run()
        .exits(1)
        .logs(&format!("did you mean {:?}?", scenario.name("web")));
    scenario
        .files
        .write("channel.yaml", "kind: Addon\nspec: {addons: []}\n");
    scenario
        .command()
        .run()
        .exits(1)
        .logs("did you mean \"Addons\"?");
}

//! Taking over a release that the real Helm installed.

use testkit::{Outcome, Run, Scenario, helm_directory};

/// Runs a command among the scenario's files, with Helm on its path.
pub fn with_helm(scenario: &Scenario, run: Run) -> Outcome {
    run.env("KUBECONFIG", scenario.cluster.kubeconfig())
        .env("PATH", helm_directory())
        .env("HOME", scenario.files.path())
        .in_directory(scenario.files.path())
        .run()
}

/// Runs Helm in the scenario's namespace.
pub fn helm(scenario: &Scenario, arguments: &[&str]) -> Outcome {
    let helm = Run::of(helm_directory().join("helm"), arguments);
    with_helm(scenario, helm.args(["-n", &scenario.ns]))
}

#[test]
fn a_release_is_retired_only_when_asked_for_and_covered_and_that_can_be_undone() {
    let scenario = Scenario::new();
    let (name, files) = (scenario.name("web"), &scenario.files);
    files.write(
        "chart/Chart.yaml",
        "apiVersion: v2\nname: web\nversion: 1.0.0\n",
    );
    files.write(
        "chart/templates/app.yaml",
        scenario
            .workload("Deployment", "app", "app", serde_json::json!({}))
            .to_string(),
    );
    files.write(
        "chart/templates/extra.yaml",
        "{{ if .Values.extra }}\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: extra}\n{{ end }}\n",
    );
    files.write(
        "chart/templates/hook.yaml",
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: first, annotations: {helm.sh/hook: pre-install, helm.sh/hook-delete-policy: hook-succeeded}}\n",
    );
    let run = |run| with_helm(&scenario, run);
    let helm = |verb: &str, rest: &[&str]| helm(&scenario, &[&[verb, &name], rest].concat());
    let add = |extra| {
        run(testkit::channels(&[
            "add",
            "addon",
            &name,
            "--to=channel.yaml",
            "--helm=chart",
            "-n",
            &scenario.ns,
            "--set",
            extra,
        ]))
        .succeeds()
    };
    let take_over = || {
        scenario
            .command()
            .args(["--take-ownership"])
            .run()
            .succeeds()
    };
    helm("install", &["./chart", "--set=extra=true"]).succeeds();
    let (before, mark) = (
        scenario.at("Deployment", "app", "/spec/template"),
        scenario.cluster.mark(),
    );

    add("extra=true");
    scenario
        .cluster
        .channels(&["diff", "channel", &scenario.channel()])
        .run()
        .exits(1)
        .prints("belong to the Helm release")
        .prints("--take-ownership retires it");
    add("extra=false");
    take_over().prints("is not retired, as it also has ConfigMap extra");
    helm("status", &[]).succeeds();

    add("extra=true");
    let said = take_over().prints("Retired the Helm release").stdout;
    helm("uninstall", &[]).exits(1);
    assert!(
        scenario.has("ConfigMap", "extra")
            && scenario
                .object_writes(mark)
                .iter()
                .all(|write| !write.ends_with("/first"))
    );
    assert_eq!(scenario.at("Deployment", "app", "/spec/template"), before);
    take_over().prints("No update required").never_says("Helm");

    let undo = Vec::from_iter(
        said.split_once("to undo that: kubectl ")
            .unwrap()
            .1
            .lines()
            .next()
            .unwrap()
            .split(' '),
    );
    scenario.cluster.kubectl(&undo).run().succeeds();
    helm("status", &[]).succeeds().prints("deployed");
}

//! History, rollbacks by hand and automatic, and what else an incident needs.

mod automatic;
mod by_hand;
mod history;
mod incident;
mod lasting;
mod limits;
mod pods;
mod secrets;

use serde_json::{Value, json};
use testkit::{Addon, ControlPlane, Fate, Kubelets, Outcome, Run, Scenario, by_inventory, merged};

/// The addon `a` at version `N.0.0`, with the ConfigMaps `same`, `changed` and `onlyN`.
pub fn maps(scenario: &Scenario, number: u8, more: &[Value]) -> Addon {
    let value = number.to_string();
    let objects = [
        scenario.map("same", "0"),
        scenario.map("changed", &value),
        scenario.map(&format!("only{number}"), &value),
    ];
    by_inventory(scenario.addon("a", &[&objects, more].concat()))
        .with("version", format!("{number}.0.0"))
}

/// The same with a Deployment, whose controller the test plays.
pub fn app(scenario: &Scenario, number: u8) -> Addon {
    let image = json!({"image": format!("example.com/app:{number}")});
    maps(
        scenario,
        number,
        &[scenario.workload("Deployment", "app", "app", image)],
    )
}

pub fn make_ready(scenario: &Scenario) {
    let status = json!({"observedGeneration": scenario.at("Deployment", "app", "/metadata/generation"), "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1});
    scenario
        .api()
        .patch_status("Deployment", &scenario.ns, "app", &status);
}

pub fn command(scenario: &Scenario, verb: &str, flags: &[&str]) -> Run {
    scenario
        .cluster
        .channels(&[verb, "addon", &scenario.name("a")])
        .args(flags)
}

pub fn roll_back(scenario: &Scenario) -> Outcome {
    command(scenario, "rollback", &["--yes"]).run()
}

/// As `1 Ready, 2* failed`, with a star for the current revision.
pub fn statuses(scenario: &Scenario) -> String {
    let report = command(scenario, "history", &["-ojson"])
        .run()
        .succeeds()
        .json();
    let row = |it: &Value| {
        format!(
            "{}{} {}",
            it["revision"],
            if it["current"] == true { "*" } else { "" },
            it["status"].as_str().unwrap()
        )
    };
    Vec::from_iter(report["revisions"].as_array().unwrap().iter().map(row)).join(", ")
}

fn history_secrets(scenario: &Scenario) -> Vec<Value> {
    let mut secrets =
        scenario
            .api()
            .list_labelled("Secret", "kube-system", "channels.addons.k8s.io/history");
    secrets.retain(|secret| {
        secret["metadata"]["name"]
            .to_string()
            .contains(&scenario.ns)
    });
    secrets
}

fn metric(scenario: &Scenario, name: &str, labels: &str) -> String {
    format!(
        r#"channels_addon_{name}{{addon="{}",addon_namespace="{}"{labels}}}"#,
        scenario.name("a"),
        scenario.ns
    )
}

pub fn events(scenario: &Scenario, reason: &str) -> Vec<String> {
    crate::readiness::fixtures::events(&scenario.cluster, &scenario.name("a"), reason)
}

/// A cluster with controllers and nodes. A pod with an image or a ConfigMap named `bad` crashes.
pub fn with_nodes() -> (Scenario, Kubelets) {
    let scenario = Scenario::on(ControlPlane::fresh());
    let kubelets = scenario.cluster.start_nodes();
    kubelets.decide(|pod| match pod["spec"].to_string().contains("bad") {
        true => Fate::CrashLoop,
        false => Fate::Run,
    });
    (scenario, kubelets)
}

/// A workload named `app`.
fn running(scenario: &Scenario, kind: &str, image: &str, spec: Value) -> Value {
    let workload = scenario.workload(kind, "app", "app", json!({"image": image}));
    merged(workload, json!({"spec": spec}))
}

/// The pods with this image that are not being deleted.
fn pods_with(scenario: &Scenario, image: &str) -> Vec<Value> {
    let mut pods = scenario.api().list("Pod", &scenario.ns);
    pods.retain(|it| {
        it["spec"]["containers"][0]["image"] == image
            && it["metadata"]["deletionTimestamp"].is_null()
    });
    pods
}

fn install(scenario: &Scenario, addon: Addon) {
    scenario
        .run("apply", &[addon], &["--yes", "--wait"])
        .succeeds();
}

fn cause_of(scenario: &Scenario, revision: usize) -> String {
    let report = command(scenario, "history", &["-ojson"])
        .run()
        .succeeds()
        .json();
    report["revisions"][revision - 1]["cause"]
        .as_str()
        .unwrap_or_default()
        .to_owned()
}

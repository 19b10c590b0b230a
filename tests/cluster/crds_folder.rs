//! The CRDs of a chart's `crds/` folder.

use serde_json::{Value, json};
use testkit::{Addon, Outcome, Scenario, by_inventory, merged};

use crate::with_helm::{helm, with_helm};

const KIND: &str = "CustomResourceDefinition";
const MARK: &str = "channels.addons.k8s.io/from-crds-folder";

/// Copies differ in their short name.
fn crd(scenario: &Scenario, copy: &str) -> Value {
    let names = json!({"spec": {"names": {"shortNames": [copy]}}});
    merged(scenario.crd(&["v1"]), names)
}

fn marked(crd: Value) -> Value {
    merged(crd, json!({"metadata": {"annotations": {MARK: "true"}}}))
}

fn chart(scenario: &Scenario, name: &str, copy: &str) -> Addon {
    let objects = [marked(crd(scenario, copy)), scenario.map(name, copy)];
    by_inventory(scenario.addon(name, &objects))
}

fn live_copy(scenario: &Scenario) -> Value {
    scenario.at(KIND, &scenario.crd_name(), "/spec/names/shortNames/0")
}

fn command(scenario: &Scenario, verb: &str, flags: &[&str]) -> Outcome {
    let arguments = [verb, "addon", &scenario.name("a"), "--yes"];
    scenario.cluster.channels(&arguments).args(flags).run()
}

/// Has the real Helm install a release with that copy, and the ConfigMap `name`.
fn install(scenario: &Scenario, name: &str, folder: &str, copy: &str) {
    let write = |file: &str, text: String| scenario.files.write(&format!("{name}/{file}"), text);
    write(
        "Chart.yaml",
        format!("apiVersion: v2\nname: {name}\nversion: 1.0.0\n"),
    );
    write(
        &format!("{folder}/crd.yaml"),
        crd(scenario, copy).to_string(),
    );
    write("templates/map.yaml", scenario.map(name, copy).to_string());
    helm(
        scenario,
        &["install", &scenario.name(name), &format!("./{name}")],
    )
    .succeeds();
}

#[test]
fn another_tools_crd_is_named_and_never_written_or_deleted() {
    let scenario = Scenario::new();
    let before = scenario
        .api()
        .apply_as("kubectl", &crd(&scenario, "theirs"));
    let (mark, named) = (scenario.cluster.mark(), "belongs to another tool (kubectl)");
    let first = [chart(&scenario, "a", "one")];
    scenario
        .diff(&first)
        .exits(1)
        .logs(named)
        .logs(&scenario.crd_name());
    scenario
        .apply(&first)
        .succeeds()
        .logs(named)
        .logs("--take-ownership");
    scenario.diff(&first).succeeds();
    scenario
        .run("apply", &first, &["--yes", "--drift=correct"])
        .succeeds();
    let second = [chart(&scenario, "a", "two")];
    scenario.apply(&second).succeeds().logs(named);
    command(&scenario, "rollback", &[]).succeeds();
    let without = by_inventory(scenario.addon("a", &[scenario.map("a", "three")]));
    scenario.apply(&[without]).succeeds();
    scenario.apply(&first).succeeds();
    command(&scenario, "delete", &["--take-ownership"]).succeeds();
    let writes = scenario.object_writes(mark);
    assert!(
        writes.iter().all(|it| !it.contains("customresource")),
        "{writes:?}"
    );
    assert_eq!(
        scenario.at(KIND, &scenario.crd_name(), "/spec"),
        before["spec"]
    );
}

#[test]
fn take_ownership_takes_it_over_although_the_addon_is_current() {
    let scenario = Scenario::new();
    scenario
        .api()
        .apply_as("kubectl", &crd(&scenario, "theirs"));
    let first = [chart(&scenario, "a", "one")];
    scenario.apply(&first).succeeds();
    scenario
        .run("diff", &first, &["--take-ownership"])
        .exits(1)
        .prints("one");
    let flags = ["--yes", "--take-ownership", "--drift=ignore"];
    scenario.run("apply", &first, &flags).succeeds();
    assert_eq!(live_copy(&scenario), "one");
    let second = scenario.apply(&[chart(&scenario, "a", "two")]);
    second.succeeds().never_says("another tool");
    assert_eq!(live_copy(&scenario), "two");
}

#[test]
fn our_own_is_upgraded_without_the_mark_and_stays_when_it_leaves_the_chart() {
    let scenario = Scenario::new();
    let first = chart(&scenario, "a", "one");
    let objects = [marked(crd(&scenario, "one")), scenario.map("a", "one")];
    scenario.apply_as_kops("a", &objects, scenario.kops_record(&first));
    for copy in ["two", "three"] {
        scenario.apply(&[chart(&scenario, "a", copy)]).succeeds();
        assert_eq!(live_copy(&scenario), copy);
        assert!(scenario.at(KIND, &scenario.crd_name(), "/metadata/annotations")[MARK].is_null());
    }
    command(&scenario, "rollback", &[]).succeeds();
    let without = by_inventory(scenario.addon("a", &[scenario.map("a", "four")]));
    scenario
        .apply(&[without])
        .succeeds()
        .says("stays as it would with Helm");
    assert_eq!(live_copy(&scenario), "three");
}

#[test]
fn of_two_addons_the_one_that_made_it_keeps_it_until_it_goes() {
    let scenario = Scenario::new();
    let later = chart(&scenario, "b", "later");
    scenario.apply(&[chart(&scenario, "a", "one")]).succeeds();
    for copy in ["one", "two"] {
        let both = [chart(&scenario, "a", copy), later.clone()];
        scenario.apply(&both).succeeds();
        assert_eq!(live_copy(&scenario), copy);
        scenario.diff(&both).succeeds();
    }
    let elsewhere = scenario
        .files
        .publish_as("other.yaml", &[chart(&scenario, "c", "elsewhere")]);
    scenario
        .command_for(&elsewhere)
        .run()
        .succeeds()
        .says("applies it");
    assert_eq!(live_copy(&scenario), "two");
    scenario
        .run("apply", &[later], &["--yes", "--remove-orphans"])
        .succeeds();
    assert_eq!(live_copy(&scenario), "later");
}

#[test]
fn it_yields_to_an_addon_that_has_the_crd_as_an_ordinary_object() {
    let scenario = Scenario::new();
    let owner = scenario.addon("owner", &[crd(&scenario, "owners")]);
    scenario.apply(&[chart(&scenario, "a", "one")]).succeeds();
    let both = [owner, chart(&scenario, "a", "one")];
    scenario.apply(&both).succeeds();
    assert_eq!(live_copy(&scenario), "owners");
    scenario.diff(&both).succeeds();
}

#[test]
fn with_helm_it_is_ours_if_it_came_with_the_release_that_is_taken_over() {
    let scenario = Scenario::new();
    install(&scenario, "a", "crds", "helms");
    install(&scenario, "b", "crds", "helms");
    let second = scenario
        .files
        .publish_as("other.yaml", &[chart(&scenario, "b", "seconds")]);
    scenario
        .command_for(&second)
        .run()
        .succeeds()
        .logs("belongs to another tool (helm)");
    assert_eq!(live_copy(&scenario), "helms");
    for copy in ["one", "two"] {
        scenario.apply(&[chart(&scenario, "a", copy)]).succeeds();
        assert_eq!(live_copy(&scenario), copy);
    }
}

#[test]
fn with_helm_it_is_not_ours_if_the_release_found_it_there() {
    let scenario = Scenario::new();
    scenario
        .api()
        .apply_as("kubectl", &crd(&scenario, "theirs"));
    install(&scenario, "a", "crds", "theirs");
    scenario
        .apply(&[chart(&scenario, "a", "one")])
        .succeeds()
        .logs("another tool");
    assert_eq!(live_copy(&scenario), "theirs");

    let scenario = Scenario::new();
    install(&scenario, "b", "templates", "theirs");
    let applied = scenario.apply(&[chart(&scenario, "a", "one")]).succeeds();
    applied
        .logs("it belongs to the Helm release")
        .never_says("its objects belong");
    assert_eq!(live_copy(&scenario), "theirs");
}

#[test]
fn taking_it_over_is_refused_if_objects_would_lose_values() {
    let scenario = Scenario::new();
    scenario
        .api()
        .apply_as("kubectl", &crd(&scenario, "theirs"));
    scenario.api().wait_for_kind(&scenario.widget_kind());
    scenario
        .api()
        .apply(&scenario.widget("w", json!({"spec": {"newer": 1}})));
    let mut older = marked(crd(&scenario, "one"));
    older["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = json!({"type": "object"});
    let addons = [scenario.addon("a", &[older])];
    scenario.apply(&addons).succeeds().never_says("lost");
    let taken = scenario.run("apply", &addons, &["--yes", "--take-ownership"]);
    taken.exits(1).logs("would be lost");
    scenario.apply(&addons).succeeds();
    assert_eq!(live_copy(&scenario), "theirs");
}

#[test]
fn a_rendered_chart_leaves_another_tools_crd_alone() {
    let scenario = Scenario::new();
    scenario
        .api()
        .apply_as("kubectl", &crd(&scenario, "theirs"));
    let files = &scenario.files;
    files.write(
        "chart/Chart.yaml",
        "apiVersion: v2\nname: a\nversion: 1.0.0\n",
    );
    files.write("chart/crds/crd.yaml", crd(&scenario, "one").to_string());
    files.write(
        "chart/templates/map.yaml",
        scenario.map("a", "1").to_string(),
    );
    let add = [
        "add",
        "addon",
        &scenario.ns,
        "--to=channel.yaml",
        "--helm=chart",
        "-n",
        &scenario.ns,
    ];
    with_helm(&scenario, testkit::channels(&add)).succeeds();
    scenario
        .command()
        .run()
        .succeeds()
        .logs("belongs to another tool (kubectl)");
    assert_eq!(live_copy(&scenario), "theirs");
}

//! What a manifest holds that must not be applied or shown.

use serde_json::json;
use testkit::{Scenario, merged};

#[test]
fn helms_delete_rollback_and_test_hooks_are_never_applied() {
    let scenario = Scenario::new();
    let hook = |name, events| {
        merged(
            scenario.map(name, events),
            json!({"metadata": {"annotations": {"helm.sh/hook": events}}}),
        )
    };
    let addon = [scenario.addon(
        "a",
        &[
            hook("a", "pre-install"),
            hook("a", "pre-delete"),
            hook("test", "test"),
            hook("back", "post-rollback"),
        ],
    )];
    scenario
        .run("lint", &addon, &[])
        .succeeds()
        .prints("pre-delete hook")
        .prints("3 warnings");
    scenario.diff(&addon).exits(1).prints("skip ConfigMap");
    scenario
        .apply(&addon)
        .succeeds()
        .prints("Helm pre-delete hook, and is never applied");
    assert_eq!(scenario.live(), "a=pre-install");
    assert_eq!(scenario.diff(&addon).succeeds().stdout, "");
}

#[test]
fn a_misspelt_or_misplaced_value_of_a_secret_is_never_shown() {
    let scenario = Scenario::new();
    let values = json!({"password": "hunter2"});
    let secret = |rest| [scenario.addon("a", &[scenario.object("v1", "Secret", "login", rest)])];
    for _ in ["first install", "upgrade"] {
        for rest in [
            json!({"stringdata": values}),
            json!({"metadata": {"stringData": values}}),
            json!({"metadata": {"labels": {"stringData": values}}}),
            json!({"spec": {"data": values}, "type": values}),
            values.clone(),
        ] {
            for (verb, flags) in [
                ("diff", &["-owide"][..]),
                ("diff", &["-ojson"]),
                ("apply", &["--yes", "-ojson", "-v9"]),
            ] {
                scenario
                    .run(verb, &secret(rest.clone()), flags)
                    .says("login")
                    .never_says("hunter2");
            }
        }
        scenario
            .apply(&secret(json!({"stringData": {"other": "1"}})))
            .succeeds();
    }
}

#[test]
fn removing_an_addon_names_those_that_depend_on_it() {
    let scenario = Scenario::new();
    let addon = |name| scenario.addon(name, &[scenario.map(name, "1")]);
    let (base, top) = (scenario.name("base"), scenario.name("top"));
    scenario
        .apply(&[addon("base"), addon("top").with("dependsOn", json!([base]))])
        .succeeds();
    // The state knows, even once the channel has gone.
    std::fs::remove_file(scenario.channel()).unwrap();
    let delete = |names: &[&str]| {
        scenario
            .cluster
            .channels(&["delete", "addon"])
            .args(names)
            .run()
            .succeeds()
    };
    delete(&[&base]).logs(&format!("addon {top:?} depends on {base:?}"));
    delete(&[&base, &top]).never_says("depends on");
}

//! What a rollback cannot undo, and how that is said.

use super::*;

const PROTECTED: [&str; 3] = ["--yes", "--rollback-on-failure=1h", "--min-ready=0s"];

#[test]
fn an_upgrade_that_stops_serving_a_version_in_use_says_that_it_is_not_protected() {
    let scenario = Scenario::new();
    install(
        &scenario,
        maps(
            &scenario,
            1,
            &[scenario.crd(&["v1"]), scenario.widget("w", json!({}))],
        ),
    );
    let mut crd = scenario.crd(&["v1", "v2"]);
    crd["spec"]["versions"][0]["served"] = json!(false);
    let widget = scenario.widget(
        "w",
        json!({"apiVersion": format!("{}/v2", scenario.group())}),
    );
    let second = [maps(&scenario, 2, &[crd, widget])];
    let warning = "not protected by an automatic rollback, as its CRD stops serving";
    scenario
        .run("apply", &second, &PROTECTED[1..])
        .succeeds()
        .logs(warning);
    scenario
        .run("apply", &second, &PROTECTED)
        .succeeds()
        .logs(warning);
    testkit::wait_for("discovery to drop the version", || {
        let preview = command(&scenario, "rollback", &[]).run();
        preview
            .stderr
            .contains("a rollback changes no CRD; apply a channel that has that revision")
    });
}

#[test]
fn what_has_been_made_immutable_is_made_again_and_what_must_not_be_is_named() {
    let scenario = Scenario::new();
    let mut crd = scenario.crd(&["v1"]);
    let size =
        json!({"type": "integer", "x-kubernetes-validations": [{"rule": "self >= oldSelf"}]});
    let spec = json!({"type": "object", "properties": {"size": size}});
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "properties": {"spec": spec}});
    let revision = |number: u8| {
        let frozen = merged(
            scenario.map("frozen", &number.to_string()),
            json!({"immutable": number > 1}),
        );
        maps(
            &scenario,
            number,
            &[
                frozen,
                crd.clone(),
                scenario.widget("w", json!({"spec": {"size": number}})),
            ],
        )
    };
    scenario.apply(&[revision(1)]).succeeds();
    scenario.apply(&[revision(2)]).succeeds();
    let uid = scenario.at(&scenario.widget_kind(), "w", "/metadata/uid");
    for flags in [&[][..], &["--yes"]] {
        let outcome = command(&scenario, "rollback", flags).run().succeeds();
        outcome
            .prints("Recreate ConfigMap")
            .logs("/w: it is not rolled back");
    }
    assert_eq!(scenario.live(), "changed=1 frozen=1 only1=1 same=0");
    assert_eq!(
        scenario.at(&scenario.widget_kind(), "w", "/metadata/uid"),
        uid
    );
    scenario
        .apply(&[revision(2)])
        .succeeds()
        .prints("it is held");
}

#[test]
fn the_plan_of_a_protected_upgrade_says_what_its_rollback_would_not_undo() {
    let scenario = Scenario::new();
    install(&scenario, maps(&scenario, 1, &[scenario.crd(&["v1"])]));
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]});
    let job = json!({"metadata": {"annotations": {"helm.sh/hook": "pre-upgrade"}}, "spec": {"template": {"spec": pod}}});
    let objects = [
        scenario.crd(&["v1", "v2"]),
        scenario.object("batch/v1", "Job", "migrate", job),
    ];
    let second = [maps(&scenario, 2, &objects).with("hooks", true)];
    for verb in ["apply", "diff"] {
        scenario
            .run(verb, &second, &PROTECTED[1..])
            .prints("a rollback would not undo the change to CustomResourceDefinition")
            .prints("a rollback would not undo what the pre-upgrade hook Job");
    }
    scenario
        .run("apply", &second, &[])
        .never_says("would not undo");
    let plain = [maps(&scenario, 2, &[scenario.crd(&["v1"])])];
    scenario
        .run("apply", &plain, &PROTECTED[1..])
        .prints("Protect")
        .never_says("would not undo");
}

#[test]
fn status_fails_after_an_upgrade_was_refused_and_validation_fails_with_no_node() {
    let scenario = Scenario::on(ControlPlane::fresh());
    let run = |arguments: &[&str]| scenario.cluster.channels(arguments).run();
    install(&scenario, maps(&scenario, 1, &[]));
    scenario
        .apply(&[maps(&scenario, 2, &[scenario.invalid("bad")])])
        .exits(1);
    assert_eq!(run(&["status", "-ojson"]).exits(2).json()["ready"], false);
    install(&scenario, maps(&scenario, 3, &[]));
    run(&["status"]).succeeds();
    roll_back(&scenario).succeeds();
    run(&["status"]).succeeds().prints("held");
    run(&["validate", "cluster"])
        .exits(2)
        .prints("the cluster has no node");
}

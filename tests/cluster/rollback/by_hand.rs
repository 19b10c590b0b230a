//! `rollback addon`, and the hold that it leaves.

use serde_json::json;
use testkit::{ControlPlane, Scenario, labelled, wait_for};

use super::*;

fn upgraded() -> Scenario {
    let scenario = Scenario::new();
    for number in [1, 2] {
        scenario.apply(&[maps(&scenario, number, &[])]).succeeds();
    }
    scenario
}

#[test]
fn it_previews_goes_back_and_stays_until_a_retry() {
    let scenario = upgraded();
    let (second, mark) = ([maps(&scenario, 2, &[])], scenario.cluster.mark());
    std::fs::remove_dir_all(scenario.files.path().join(scenario.name("a"))).unwrap();
    command(&scenario, "rollback", &["-owide"])
        .run()
        .succeeds()
        .logs("revision 1 (1.0.0), the last that was seen Ready")
        .prints("2.0.0 → 1.0.0")
        .prints("Prune ConfigMap")
        .prints("Must specify --yes");
    assert_eq!(scenario.cluster.writes(mark), []);
    command(&scenario, "rollback", &["--yes", "--max-deletes=0"])
        .run()
        .exits(1)
        .logs("--max-deletes 1");

    command(&scenario, "rollback", &["--yes", "--wait"])
        .run()
        .succeeds()
        .prints("Ready: 1 addon");
    assert_eq!(scenario.live(), "changed=1 only1=1 same=0");
    assert_eq!(statuses(&scenario), "1* Ready, 2 rolled back");
    assert!(scenario.is_recorded("a", &second[0]));

    let mark = scenario.cluster.mark();
    let held = "held at revision 1 (1.0.0), as 2.0.0 was rolled back by hand";
    scenario.apply(&second).succeeds().prints(held);
    scenario.diff(&second).succeeds().prints(held);
    scenario
        .cluster
        .channels(&["status", &scenario.name("a")])
        .run()
        .succeeds()
        .prints(held);
    assert_eq!(scenario.cluster.writes(mark), []);

    scenario.edit(
        "kubectl-edit",
        "ConfigMap",
        "changed",
        json!({"data": {"value": "edited"}}),
    );
    scenario
        .run("apply", &second, &["--yes", "--drift=correct"])
        .succeeds()
        .prints("Restored 1");
    for verb in ["pause", "resume"] {
        command(&scenario, verb, &[]).run().succeeds();
    }
    scenario.apply(&second).succeeds();
    assert_eq!(scenario.live(), "changed=1 only1=1 same=0");

    command(&scenario, "retry", &[]).run().succeeds();
    assert!(scenario.is_recorded("a", &maps(&scenario, 1, &[])));
    command(&scenario, "retry", &[])
        .run()
        .exits(1)
        .logs("nothing to retry");
    scenario.apply(&second).succeeds().prints("Updated");
    assert_eq!(scenario.live(), "changed=2 only2=2 same=0");
    assert_eq!(statuses(&scenario), "1 Ready, 2 rolled back, 3* Ready");
}

#[test]
fn a_new_revision_ends_the_hold_whoever_applies_it() {
    for by_kops in [false, true] {
        let scenario = upgraded();
        roll_back(&scenario).succeeds().prints("Rolled back");
        let objects = [scenario.map("changed", "3")];
        let third = scenario.addon("a", &objects);
        if by_kops {
            scenario.apply_as_kops("a", &objects, scenario.kops_record(&third));
        }
        scenario.apply(&[third]).succeeds().never_says("held");
        assert_eq!(scenario.value("changed"), "3");
        assert_eq!(
            scenario.annotations().as_object().unwrap().len(),
            1,
            "{}",
            scenario.annotations()
        );
    }
}

#[test]
fn it_chooses_the_last_ready_revision_or_the_previous_or_the_named() {
    let scenario = Scenario::new();
    for number in 1..=4 {
        scenario.apply(&[app(&scenario, number)]).succeeds();
        if number == 2 {
            make_ready(&scenario);
        }
    }
    command(&scenario, "rollback", &["--to=4"])
        .run()
        .exits(1)
        .logs("runs revision 4 already");
    command(&scenario, "rollback", &["--to=7"])
        .run()
        .exits(1)
        .logs("no revision 7");
    command(&scenario, "pause", &[]).run().succeeds();
    roll_back(&scenario)
        .succeeds()
        .logs("revision 2 (2.0.0), the last that was seen Ready");
    roll_back(&scenario)
        .succeeds()
        .logs("revision 1 (1.0.0), the previous one, as no earlier one was seen Ready");
    command(&scenario, "rollback", &["--to=4"])
        .run()
        .exits(1)
        .logs("channels retry addon");
    command(&scenario, "rollback", &["--to=3", "--yes"])
        .run()
        .succeeds();
    assert_eq!(
        scenario
            .cluster
            .channels(&["status", &scenario.name("a"), "-ojson"])
            .run()
            .json()["addons"][0]["paused"],
        true
    );
    command(&scenario, "resume", &[]).run().succeeds();
    scenario
        .apply(&[app(&scenario, 4)])
        .succeeds()
        .prints("held at revision 3");
    assert_eq!(scenario.live(), "changed=3 only3=3 same=0");
}

#[test]
fn crds_and_new_secrets_stay_as_they_are_and_the_plan_says_so() {
    let scenario = Scenario::new();
    let secret =
        |name, value| scenario.object("v1", "Secret", name, json!({"data": {"key": value}}));
    let mut newer = testkit::widgets_crd(&format!("new.{}", scenario.group()), &["v1"]);
    newer["spec"]["names"] = json!({"kind": "Widget", "plural": "widgets"});
    let second = [maps(
        &scenario,
        2,
        &[
            scenario.crd(&["v1", "v2"]),
            newer.clone(),
            secret("s", "BBBB"),
            secret("added", "BBBB"),
        ],
    )];
    scenario
        .apply(&[maps(
            &scenario,
            1,
            &[scenario.crd(&["v1"]), secret("s", "AAAA")],
        )])
        .succeeds();
    scenario.apply(&second).succeeds();
    let mark = scenario.cluster.mark();
    roll_back(&scenario)
        .succeeds()
        .prints("a rollback leaves a CRD as it is")
        .prints("a rollback deletes no CRD and no Secret");
    scenario
        .run("apply", &second, &["--yes", "--drift=correct"])
        .succeeds();
    scenario.diff(&second).succeeds();
    let mut writes = scenario.object_writes(mark);
    writes.sort();
    assert_eq!(
        writes,
        [
            "delete configmaps/only2",
            "patch configmaps/changed",
            "patch configmaps/only1",
            "patch secrets/s"
        ]
    );
}

#[test]
fn it_deletes_only_what_the_newer_revision_added_and_only_if_the_addon_prunes() {
    let selector =
        json!({"kinds": [{"kind": "ConfigMap", "labelSelector": "owner=addon", "namespaces": []}]});
    for (mut prune, expected) in [
        (json!({}), "added=2 changed=1 theirs=0"),
        (selector, "changed=1 theirs=0"),
    ] {
        let scenario = Scenario::new();
        if let Some(kind) = prune.pointer_mut("/kinds/0") {
            kind["namespaces"] = json!([scenario.ns]);
        }
        let addon = |names: &[&str], value| {
            scenario
                .addon(
                    "a",
                    &Vec::from_iter(names.iter().map(|name| labelled(scenario.map(name, value)))),
                )
                .with("prune", prune.clone())
        };
        scenario.apply(&[addon(&["changed"], "1")]).succeeds();
        scenario
            .apply(&[addon(&["changed", "added"], "2")])
            .succeeds();
        scenario.api().apply(&labelled(scenario.map("theirs", "0")));
        roll_back(&scenario).succeeds();
        assert_eq!(scenario.live(), expected);
    }
}

#[test]
fn the_loop_stays_ready_and_reports_the_hold_and_nodes_roll_back_too() {
    let scenario = Scenario::on(ControlPlane::fresh());
    let addon = |number| [maps(&scenario, number, &[]).with("needsRollingUpdate", "all")];
    scenario.apply(&addon(1)).succeeds();
    scenario.files.publish(&addon(2));
    let runner = scenario.command().args(["--interval=100ms"]).serve();
    runner.wait_for_probe("/readyz", 200, "ok");
    assert!(events(&scenario, "Updated")[0].ends_with("1.0.0 → 2.0.0"));
    scenario
        .api()
        .apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n"}}));

    roll_back(&scenario).succeeds().prints("Mark Node n");
    wait_for("the Event", || !events(&scenario, "Held").is_empty());
    let info = metric(
        &scenario,
        "info",
        &format!(r#",version="1.0.0",hash="{}""#, addon(1)[0].hash()),
    );
    wait_for("the version", || runner.get("/metrics").1.contains(&info));
    let enough = runner.metric("channels_passes_total") + 3.0;
    wait_for("more passes", || {
        runner.metric("channels_passes_total") >= enough
    });
    assert_eq!(
        (
            runner.metric(&metric(&scenario, "held", "")),
            runner.metric("channels_pass_errors_total")
        ),
        (1.0, 0.0)
    );
    assert_eq!(
        (
            scenario.value("changed"),
            events(&scenario, "RolledBack").len()
        ),
        (json!("1"), 1)
    );
}

#[test]
fn no_other_addon_deletes_what_the_rejected_revision_declares() {
    for is_removed in [true, false] {
        let scenario = Scenario::new();
        let moved = [scenario.map("moved", "1")];
        let old = |objects| by_inventory(scenario.addon("old", objects));
        scenario
            .apply(&[old(&moved), maps(&scenario, 1, &[])])
            .succeeds();
        let mut channel = vec![maps(&scenario, 2, &moved)];
        scenario.apply(&channel).succeeds();
        roll_back(&scenario).succeeds();
        let uid = scenario.at("ConfigMap", "moved", "/metadata/uid");
        assert!(uid.is_string());

        channel.extend((!is_removed).then(|| old(&[])));
        scenario
            .run("apply", &channel, &["--yes", "--remove-orphans"])
            .succeeds();
        command(&scenario, "retry", &[]).run().succeeds();
        scenario.apply(&channel).succeeds();
        assert_eq!(scenario.at("ConfigMap", "moved", "/metadata/uid"), uid);
    }
}

#[test]
fn a_channel_that_goes_back_too_prunes_the_new_secret() {
    for is_retried in [true, false] {
        let scenario = Scenario::new();
        let secret =
            |name, value| scenario.object("v1", "Secret", name, json!({"data": {"key": value}}));
        let first = [maps(
            &scenario,
            1,
            &[secret("dropped", "AAAA"), secret("edited", "AAAA")],
        )];
        scenario.apply(&first).succeeds();
        scenario
            .apply(&[maps(
                &scenario,
                2,
                &[secret("added", "BBBB"), secret("edited", "BBBB")],
            )])
            .succeeds();
        roll_back(&scenario).succeeds();
        if is_retried {
            command(&scenario, "retry", &[]).run().succeeds();
        }
        scenario.diff(&first).exits(1);
        scenario.apply(&first).succeeds();
        assert_eq!(
            ["dropped", "edited"].map(|name| scenario.at("Secret", name, "/data/key")),
            ["AAAA"; 2]
        );
        assert!(!scenario.has("Secret", "added"));
        scenario
            .apply(&first)
            .succeeds()
            .prints("No update required");
    }
}

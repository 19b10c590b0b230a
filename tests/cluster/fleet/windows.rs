//! An upgrade begins only inside a window, and no repair waits for one.

use serde_json::json;
use testkit::{Scenario, by_inventory, merged, wait_for};

use super::{closed, overrides, row, status, window_in};
use crate::readiness::fixtures::{HOURLY, start_loop};
use crate::rollback::{app, command, events, make_ready, maps};

#[test]
fn an_upgrade_waits_and_everything_says_until_when() {
    let scenario = Scenario::new();
    let (windows, opens) = window_in(5);
    let gated = |number| [maps(&scenario, number, &[]).with("windows", windows.clone())];
    scenario.apply(&gated(1)).succeeds().prints("Updated");

    let waits = format!("it waits for a window, which opens at {opens}");
    let held = scenario.run("apply", &gated(2), &["--yes", "--wait"]);
    let held = held
        .succeeds()
        .prints(&waits)
        .prints("1 upgrade yet to begin");
    held.never_says("Updated").never_says("No update required");
    assert_eq!(scenario.live(), "changed=1 only1=1 same=0");
    let diff = scenario.diff(&gated(2)).succeeds();
    diff.prints(&waits).prints("1.0.0 → 2.0.0");
    status(&scenario, &[]).succeeds().prints(&waits);
    let pending = &row(&scenario)["pending"];
    assert_eq!(
        json!([pending["reason"], pending["until"]]),
        json!(["Window", opens])
    );

    let mark = scenario.cluster.mark();
    scenario.apply(&gated(2)).succeeds();
    assert_eq!(
        scenario.cluster.writes(mark).len(),
        0,
        "waiting writes nothing"
    );
    let runner = start_loop(&scenario.cluster, &scenario.channel(), &[HOURLY]);
    let until = runner.metric("channels_addon_pending_until_timestamp_seconds");
    assert_eq!(
        until,
        opens.parse::<jiff::Timestamp>().unwrap().as_second() as f64
    );
    assert!(runner.get("/metrics").1.contains(r#"reason="Window"} 1"#));
    drop(runner);

    scenario
        .run("diff", &gated(2), &["--now"])
        .exits(1)
        .prints("1 to prune");
    scenario
        .run("apply", &gated(2), &["--yes", "--now"])
        .succeeds();
    assert_eq!(scenario.live(), "changed=2 only2=2 same=0");
    assert!(row(&scenario)["pending"].is_null());
    let open = maps(&scenario, 3, &[]).with("windows", window_in(0).0);
    scenario.apply(&[open]).succeeds();
    assert_eq!(scenario.value("changed"), "3");
}

#[test]
fn drift_is_put_back_to_the_revision_that_runs() {
    for (history, is_listed) in [("--history=5", false), ("--history=0", true)] {
        let scenario = Scenario::new();
        let revision = |number: u8| {
            let data = json!({"data": {"key": format!("{number:04}")}});
            let names = json!({"spec": {"names": {"shortNames": [format!("w{number}")]}}});
            let crd = merged(scenario.crd(&["v1"]), names);
            closed(maps(
                &scenario,
                number,
                &[scenario.object("v1", "Secret", "key", data), crd],
            ))
        };
        scenario
            .run("apply", &[revision(1)], &["--yes", history])
            .succeeds();
        let offered = &[revision(1), revision(2)][usize::from(!is_listed)..];
        let channel = scenario.files.publish(offered);
        let runner = start_loop(
            &scenario.cluster,
            &channel,
            &[HOURLY, history, "--drift=correct"],
        );

        let (crd, name) = ("CustomResourceDefinition", scenario.crd_name());
        scenario.edit(
            "human",
            "ConfigMap",
            "changed",
            json!({"data": {"value": "edited"}}),
        );
        scenario.edit("human", "Secret", "key", json!({"data": {"key": "9999"}}));
        scenario.edit(
            "human",
            crd,
            &name,
            json!({"spec": {"names": {"shortNames": ["x"]}}}),
        );
        scenario.api().delete("ConfigMap", &scenario.ns, "only1");
        wait_for("the drift to be put back", || {
            scenario.live() == "changed=1 only1=1 same=0"
                && scenario.at("Secret", "key", "/data/key") == "0001"
                && scenario.at(crd, &name, "/spec/names/shortNames/0") == "w1"
        });
        runner.wait_for_probe("/readyz", 200, "ok");
        runner.terminate().never_says("Updated");
        let row = row(&scenario);
        assert_eq!(
            json!([row["version"], row["pending"]["version"]]),
            json!(["1.0.0", "2.0.0"])
        );
    }
}

#[test]
fn going_back_never_waits_and_going_forward_again_does() {
    let scenario = Scenario::new();
    let apply = |number| {
        scenario
            .apply(&[closed(maps(&scenario, number, &[]))])
            .succeeds()
    };
    let runs = |number: &str| assert_eq!(scenario.value("changed"), number);
    for number in 1..=3 {
        scenario.apply(&[maps(&scenario, number, &[])]).succeeds();
    }
    apply(2).prints("Updated");
    runs("2");
    apply(3).prints("waits for a window");
    command(&scenario, "rollback", &["--yes", "--to=1"])
        .run()
        .succeeds();
    runs("1");
    command(&scenario, "retry", &[]).run().succeeds();
    apply(2).prints("waits for a window");
    runs("1");
}

#[test]
fn an_upgrade_that_has_begun_is_rolled_back_or_finished() {
    let scenario = Scenario::new();
    scenario.apply(&[app(&scenario, 1)]).succeeds();
    make_ready(&scenario);
    let protected = |number, after: &str| {
        app(&scenario, number).with("rollback", json!({"after": after, "minReady": "0s"}))
    };
    let verifying = |addon, number: &str| {
        scenario.files.publish(&[addon]);
        let runner = scenario.command().spawn();
        wait_for("the upgrade to be applied", || {
            let row = row(&scenario);
            row["version"] == number
                && row["rollbackDeadline"].is_string()
                && row["reason"] != "Applying"
        });
        runner.terminate();
    };
    verifying(protected(2, "1h"), "2.0.0");
    make_ready(&scenario);
    let both = [closed(protected(2, "1h")), closed(protected(3, "1h"))];
    scenario
        .apply(&both)
        .succeeds()
        .prints("Finished the upgrade");
    assert_eq!(scenario.live(), "changed=2 only2=2 same=0");

    verifying(protected(3, "3s"), "3.0.0");
    scenario.files.publish(&[closed(protected(4, "1h"))]);
    let runner = start_loop(&scenario.cluster, &scenario.channel(), &[HOURLY]);
    wait_for("the rollback", || {
        scenario.live() == "changed=2 only2=2 same=0"
    });
    // The objects are back before the rollback has ended, and the next run would have to end it.
    wait_for("the Event", || !events(&scenario, "RolledBack").is_empty());
    // The fix is on offer, so the hold fails no pass.
    runner.wait_for_probe("/status", 200, "\"Window\"");
    drop(runner);
    scenario
        .command()
        .run()
        .succeeds()
        .prints("waits for a window");
    assert_eq!(row(&scenario)["held"]["rejectedVersion"], "3.0.0");
}

#[test]
fn a_fix_that_waits_is_still_shown_after_the_rollback() {
    let scenario = Scenario::new();
    scenario.apply(&[app(&scenario, 1)]).succeeds();
    make_ready(&scenario);
    let bad = app(&scenario, 2).with("rollback", json!({"after": "3s"}));
    scenario.files.publish(&[bad]);
    let runner = scenario.command().spawn();
    wait_for("the upgrade", || runner.stdout().contains("Waiting for"));
    runner.terminate();
    let deadline = row(&scenario)["rollbackDeadline"].take();
    let deadline: jiff::Timestamp = serde_json::from_value(deadline).unwrap();
    wait_for("the deadline", || {
        jiff::Timestamp::now().as_second() > deadline.as_second()
    });

    scenario.files.publish(&[closed(app(&scenario, 3))]);
    let outcome = scenario.command().run();
    outcome.exits(1).logs("rolled back automatically");
    let row = row(&scenario);
    assert_eq!(row["held"]["rejectedVersion"], "2.0.0");
    assert_eq!(row["pending"]["version"], "3.0.0", "{row}");
    assert_eq!(row["pending"]["reason"], "Window");
}

#[test]
fn a_window_that_closes_during_a_hook_stops_nothing() {
    let scenario = Scenario::new();
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "example.com/job"}]});
    let job = json!({"metadata": {"annotations": {"helm.sh/hook": "pre-upgrade"}}, "spec": {"template": {"spec": pod}}});
    let job = [scenario.object("batch/v1", "Job", "migrate", job)];
    let hooked = |number| maps(&scenario, number, &job).with("hooks", true);
    scenario.apply(&[hooked(1)]).succeeds();
    scenario
        .apply(&[hooked(2)])
        .succeeds()
        .prints("waits for its");
    scenario.api().end_job(&scenario.ns, "migrate", true);
    // The next version has come too, and that one has not begun.
    let channel = [closed(hooked(2)), closed(hooked(3))];
    scenario
        .apply(&channel)
        .succeeds()
        .logs("2.0.0 comes before 3.0.0");
    assert_eq!(scenario.live(), "changed=2 only2=2 same=0");
    scenario
        .apply(&channel)
        .succeeds()
        .prints("waits for a window");
}

#[test]
fn a_revision_that_is_not_for_the_server_is_replaced_at_once() {
    let scenario = Scenario::new();
    let of_range =
        |number, range: &str| closed(maps(&scenario, number, &[])).with("kubernetesVersion", range);
    scenario.apply(&[of_range(1, ">=1.20.0")]).succeeds();
    scenario
        .apply(&[of_range(1, ">=1.20.0"), of_range(2, ">=1.20.0")])
        .prints("waits");
    scenario
        .apply(&[of_range(1, "<1.20.0"), of_range(2, ">=1.20.0")])
        .succeeds();
    assert_eq!(scenario.value("changed"), "2");

    // With the entry gone, only the history can tell.
    let history =
        scenario
            .api()
            .list_labelled("Secret", "kube-system", "channels.addons.k8s.io/history");
    let is_second = |it: &&serde_json::Value| {
        let name = it["metadata"]["name"].as_str().unwrap();
        name.contains(&scenario.ns) && name.ends_with(".v2")
    };
    let metadata = &history.iter().find(is_second).unwrap()["metadata"];
    let key = "channels.addons.k8s.io/revision";
    let older = metadata["annotations"][key]
        .as_str()
        .unwrap()
        .replace(">=1.20.0", "<1.20.0");
    scenario.apply(&[of_range(3, ">=1.20.0")]).prints("waits");
    let patch = json!({"metadata": {"annotations": {key: older}}});
    scenario.api().patch(
        "Secret",
        "kube-system",
        metadata["name"].as_str().unwrap(),
        &patch,
    );
    scenario.apply(&[of_range(3, ">=1.20.0")]).succeeds();
    assert_eq!(scenario.value("changed"), "3");
}

#[test]
fn the_operators_windows_win_and_are_not_lost_with_their_file() {
    let scenario = Scenario::new();
    let any_time = |number| [maps(&scenario, number, &[]).with("windows", json!([]))];
    scenario.apply(&any_time(1)).succeeds();
    let file = overrides(&scenario, json!({"windows": window_in(5).0}));
    let apply = |number| scenario.run("apply", &any_time(number), &["--yes", &file]);
    apply(2).succeeds().prints("waits for a window");
    std::fs::remove_file(&file).unwrap();
    apply(2).exits(1);
    scenario
        .apply(&any_time(2))
        .exits(1)
        .logs("--forget-overrides");
    assert_eq!(scenario.value("changed"), "1");

    let own = json!({"addon": scenario.name("a"), "windows": []});
    overrides(
        &scenario,
        json!({"windows": window_in(5).0, "overrides": [own]}),
    );
    apply(2).succeeds();
    assert_eq!(scenario.value("changed"), "2");
    status(&scenario, &[]).succeeds().never_says("overrides");

    // A patch restarts pods as an upgrade does.
    let patch = json!({"target": {"name": "same"}, "patch": {"data": {"value": "patched"}}});
    let own = json!({"addon": scenario.name("a"), "patches": [patch]});
    overrides(
        &scenario,
        json!({"windows": window_in(5).0, "overrides": [own]}),
    );
    apply(2).succeeds().prints("waits for a window");
    assert_eq!(scenario.value("same"), "0");
}

#[test]
fn a_dependent_waits_too_and_nothing_that_the_upgrade_needs_is_deleted() {
    let scenario = Scenario::new();
    let dependent = |name, value| {
        let addon = scenario.addon(name, &[scenario.map(name, value)]);
        addon.with("dependsOn", json!([scenario.name("a")]))
    };
    let donor = |objects: &[_]| by_inventory(scenario.addon("donor", objects));
    let first = [
        maps(&scenario, 1, &[]),
        dependent("b", "1"),
        donor(&[scenario.map("only2", "0")]),
    ];
    scenario.apply(&first).succeeds();
    let second = [
        closed(maps(&scenario, 2, &[])),
        dependent("b", "2"),
        dependent("new", "1"),
        donor(&[scenario.map("rest", "0")]),
    ];
    let applied = scenario
        .run("apply", &second, &["--yes", "--wait"])
        .succeeds();
    applied.prints(&format!(
        "it waits for the upgrade of {}",
        scenario.name("a")
    ));
    let expected = "b=1 changed=1 new=1 only1=1 only2=0";
    assert_eq!(scenario.live(), format!("{expected} rest=0 same=0"));
    let delete = ["delete", "addon", &scenario.name("donor"), "--yes"];
    scenario.cluster.channels(&delete).run().succeeds();
    assert_eq!(scenario.live(), format!("{expected} same=0"));
}

#[test]
fn what_kops_installed_waits_too() {
    let scenario = Scenario::new();
    let record = scenario.kops_record(&maps(&scenario, 1, &[]));
    scenario.apply_as_kops("a", &[scenario.map("changed", "1")], record);
    let held = scenario.apply(&[closed(maps(&scenario, 2, &[]))]);
    held.succeeds().prints("waits for a window");
    assert_eq!(scenario.live(), "changed=1");
}

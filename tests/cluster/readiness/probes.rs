//! `/readyz`, `/readyz/addons` and `/livez`.

use serde_json::json;
use testkit::{Action, Addon, ChannelDir, ControlPlane, Reply, config_map, unique, wait_for};

use super::fixtures::*;

#[test]
fn the_watches_turn_the_probe_both_ways_and_only_live_readiness_follows_it() {
    let (cluster, files) = (ControlPlane::shared(), ChannelDir::new());
    let (app, other) = (unique("app"), unique("other"));
    let channel = files.publish(&[
        Addon::of(&app, &[deployment(&app)]),
        Addon::of(&other, &[config_map(NAMESPACE, &other, "1")]),
    ]);
    let applied = start_loop(&cluster, &channel, &[HOURLY]);
    let live = start_loop(&cluster, &channel, &[HOURLY, "--readiness=live"]);

    set_available(&cluster, &app, false);
    let body = format!(
        "addons are unhealthy\naddon {app:?}: Deployment default/{app}: Unavailable: 0 of 1 pods available\n"
    );
    assert_eq!(live.wait_for_probe("/readyz", 503, ""), body);
    assert_eq!(applied.wait_for_probe("/readyz/addons", 503, ""), body);
    for (path, code) in [
        ("/readyz", 200),
        ("/livez", 200),
        (&format!("/readyz/addons/{app}"), 503),
        (&format!("/readyz/addons/kube-system/{app}"), 503),
        (&format!("/readyz/addons/{other}"), 200),
        ("/readyz/addons/unknown", 404),
        ("/unknown", 404),
    ] {
        assert_eq!(applied.get(path).0, code, "{path}");
    }
    assert_eq!(addon_metric(&applied, "probe_failing", &app, ""), 1.0);

    set_available(&cluster, &app, true);
    live.wait_for_probe("/readyz", 200, "ok");
    applied.wait_for_probe(&format!("/readyz/addons/{app}"), 200, "ok");

    cluster.api().delete("Deployment", NAMESPACE, &app);
    live.wait_for_probe("/readyz", 503, "Missing");
    assert_eq!(applied.get("/readyz").0, 200);
    assert_eq!(applied.metric("channels_passes_total"), 1.0);
}

#[test]
fn advisory_causes_paused_addons_and_other_runners_addons_fail_no_probe() {
    let (cluster, files) = (ControlPlane::shared(), ChannelDir::new());
    let widgets = Widgets::define(&cluster, false);
    let (loose, paused, foreign) = (unique("loose"), unique("paused"), unique("foreign"));
    install(
        &cluster,
        &ChannelDir::new(),
        Addon::of(&foreign, &[deployment(&foreign)]),
    );
    set_available(&cluster, &foreign, false);
    let channel = files.publish(&[
        Addon::of(&loose, &[widgets.object(&loose)]),
        Addon::of(&paused, &[deployment(&paused)]),
    ]);
    let runner = start_loop(&cluster, &channel, &[HOURLY, "--readiness=live"]);
    assert_eq!(runner.get(&format!("/readyz/addons/{foreign}")).0, 404);

    widgets.set_status(&cluster, &loose, json!({"phase": "Failed"}));
    wait_for_health(&runner, &loose, "Unhealthy");
    assert_eq!(runner.get("/readyz").0, 200);
    assert_eq!(addon_metric(&runner, "probe_failing", &loose, ""), 0.0);
    assert_eq!(status_of(&cluster, &loose)["objects"][0]["advisory"], true);

    set_available(&cluster, &paused, false);
    runner.wait_for_probe("/readyz", 503, &paused);
    cluster
        .channels(&["pause", "addon", &paused])
        .run()
        .succeeds();
    runner.wait_for_probe("/readyz", 200, "ok");
    assert_eq!(addon_metric(&runner, "paused", &paused, ""), 1.0);
    cluster
        .channels(&["status", &paused])
        .run()
        .exits(2)
        .prints("Unhealthy  0/1    paused");
    cluster
        .channels(&["resume", "addon", &paused])
        .run()
        .succeeds();
    runner.wait_for_probe("/readyz", 503, &paused);
}

#[test]
fn an_outage_of_the_api_server_changes_no_verdict_and_what_it_hid_is_seen_afterwards() {
    let (cluster, files, name) = (ControlPlane::shared(), ChannelDir::new(), unique("app"));
    let channel = files.publish(&[Addon::of(&name, &[deployment(&name)])]);
    let proxy = cluster.proxy();
    let runner = proxy
        .channels(&["apply", "channel", &channel, "--yes", HOURLY])
        .serve();
    runner.wait_for_probe("/readyz/addons", 200, "ok");

    proxy.on_request(|_| Action::Reply(Reply::status(503, "away")));
    proxy.cut_connections();
    wait_for("the outage to show", || {
        runner.metric("channels_watch_errors") > 0.0
    });
    set_available(&cluster, &name, false);
    assert_eq!(runner.get("/readyz/addons").0, 200);
    assert_eq!(runner.get("/livez"), (200, "ok\n".to_owned()));

    proxy.heal();
    runner.wait_for_probe("/readyz/addons", 503, "Unavailable");
    wait_for("the errors to end", || {
        runner.metric("channels_watch_errors") == 0.0
    });
}

#[test]
fn a_loop_that_cannot_load_its_channel_is_alive_and_says_why_it_is_not_ready() {
    let (cluster, files, name) = (ControlPlane::shared(), ChannelDir::new(), unique("late"));
    let channel = files.path().join("channel.yaml").display().to_string();
    let runner = cluster
        .channels(&["apply", "channel", &channel, "--yes", "--interval=200ms"])
        .serve();
    let body = runner.wait_for_probe("/readyz", 503, "channel.yaml");
    assert!(body.starts_with("apply iterations are failing\n"), "{body}");
    assert_eq!(runner.get("/livez").0, 200);
    assert!(runner.metric("channels_pass_errors_total") >= 1.0);
    assert_eq!(
        runner.metric("channels_last_success_timestamp_seconds"),
        0.0
    );

    files.publish(&[Addon::of(&name, &[config_map(NAMESPACE, &name, "1")])]);
    runner.wait_for_probe("/readyz", 200, "ok");
    wait_for_health(&runner, &name, "Ready");
    runner.terminate().succeeds();
}

#[test]
fn a_channels_rules_apply_and_can_change_with_no_new_hash() {
    let (cluster, files, name) = (ControlPlane::shared(), ChannelDir::new(), unique("ruled"));
    let widgets = Widgets::define(&cluster, false);
    let plain = Addon::of(&name, &[widgets.object(&name)]);
    let ruled = |ready: &str| {
        plain.clone().with(
            "health",
            json!([{
                "group": widgets.group, "kind": "Widget", "conditions": ["Replicated"],
                "ready": ready, "unhealthy": "{.status.lastError}",
            }]),
        )
    };
    let runner = start_loop(
        &cluster,
        &files.publish(std::slice::from_ref(&plain)),
        &[HOURLY],
    );
    wait_for_health(&runner, &name, "Ready");

    let mark = cluster.mark();
    install(&cluster, &files, ruled("{.status.primary}"));
    assert!(
        cluster
            .writes(mark)
            .iter()
            .all(|write| write.resource != "widgets")
    );
    wait_for_health(&runner, &name, "Progressing");
    assert_eq!(verdict(&cluster, &name), "Progressing RuleNotReady");

    widgets.set_status(&cluster, &name, json!({"primary": "a"}));
    wait_for_health(&runner, &name, "Ready");
    widgets.set_status(&cluster, &name, json!({"lastError": "disk full"}));
    runner.wait_for_probe("/readyz/addons", 503, "RuleUnhealthy");
    let lagging = json!([{"type": "Replicated", "status": "False"}]);
    widgets.set_status(
        &cluster,
        &name,
        json!({"lastError": null, "conditions": lagging}),
    );
    runner.wait_for_probe("/readyz/addons", 503, "Replicated");

    let channel = files.publish(&[ruled("{.status[")]);
    let refused = cluster
        .channels(&["apply", "channel", &channel, "--yes"])
        .run();
    refused.exits(1).logs("channel.yaml:").logs("ready");

    install(&cluster, &files, plain);
    runner.wait_for_probe("/readyz/addons", 200, "ok");
}

//! An API server that restarts or forgets, and an aggregated API that is down.

use std::collections::HashSet;

use serde_json::json;
use testkit::{Action, ControlPlane, Reply, Running, Scenario, wait_for};

use super::inject;

/// With an hour between passes, only a watch can have seen it.
fn edit_is_put_back(scenario: &Scenario, name: &str, run: &Running) {
    scenario.api().patch(
        "ConfigMap",
        &scenario.ns,
        name,
        &json!({"data": {"value": "edited"}}),
    );
    run.wait_for_log(&format!("put back ConfigMap {}/{name}", scenario.ns));
    assert_eq!(scenario.live(), "a=1 b=1");
}

#[test]
fn watches_recover_from_an_expired_resource_version() {
    let scenario = Scenario::new();
    scenario.install(&["a", "b"], "1");
    let proxy = scenario.cluster.proxy();
    let gone = json!({"kind": "Status", "code": 410, "reason": "Expired", "message": "too old"});
    // The server says so either in the stream or in its place.
    let in_stream = Reply::new(
        200,
        format!("{}\n", json!({"type": "ERROR", "object": gone})),
    );
    let replies = [in_stream, Reply::new(410, gone.to_string())];
    let mut refused = HashSet::new();
    inject(&proxy, move |request| {
        let is_due =
            |form: &usize| request.is_watch() && refused.insert((request.path.clone(), *form));
        (0..2)
            .find(is_due)
            .map_or(Action::Pass, |form| Action::Reply(replies[form].clone()))
    });
    let run = scenario
        .command_through(&proxy)
        .args(["--interval=1h", "--drift=correct"])
        .serve();
    let maps = format!("/api/v1/namespaces/{}/configmaps", scenario.ns);
    wait_for("a third watch", || {
        let requests = proxy.requests();
        requests
            .iter()
            .filter(|request| request.is_watch() && request.path == maps)
            .count()
            >= 3
    });
    edit_is_put_back(&scenario, "a", &run);
    proxy.cut_connections();
    edit_is_put_back(&scenario, "b", &run);
}

#[test]
fn a_dead_aggregated_api_or_a_restart_harms_no_addon() {
    let scenario = Scenario::on(ControlPlane::fresh());
    let service = "v1.metrics.example.com";
    scenario.api().apply(&json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": service},
        "spec": {"group": "metrics.example.com", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100,
            "insecureSkipTLSVerify": true, "service": {"namespace": "default", "name": "none"}},
    }));
    let dead = "/apis/metrics.example.com/v1";
    wait_for("the API to be down", || {
        scenario.api().send(reqwest::Method::GET, dead, None).0 == 503
    });
    let mark = scenario.cluster.mark();
    scenario.install(&["a", "b", "c"], "0");
    scenario.install(&["a", "b"], "1");
    assert_eq!(scenario.live(), "a=1 b=1");
    let requests = scenario.cluster.requests(mark);
    assert!(!requests.iter().any(|request| request.uri.starts_with(dead)));

    let user = Scenario::on(scenario.cluster.another_admin());
    let prune = json!({"kinds": [{"group": "metrics.example.com", "kind": "Gauge", "labelSelector": "a=b"}]});
    user.files.publish(&[user
        .sole_addon(&user.maps(&["a"], "1"))
        .with("prune", prune)]);
    user.command().run().exits(1).logs("metrics.example.com");
    assert!(user.sole_record().is_null());

    let mark = scenario.cluster.mark();
    let run = scenario
        .command()
        .args(["--interval=1h", "--drift=correct"])
        .serve();
    wait_for("a watch on the objects", || {
        let requests = scenario.cluster.requests(mark);
        requests
            .iter()
            .any(|request| request.verb == "watch" && request.namespace == scenario.ns)
    });
    run.wait_for_probe("/readyz/addons", 200, "ok");
    scenario.cluster.stop_api_server();
    run.wait_for_log("some health is unknown");
    assert_eq!(
        [run.get("/livez").0, run.get("/readyz/addons").0],
        [200, 200]
    );
    scenario.cluster.start_api_server();
    edit_is_put_back(&scenario, "a", &run);
    run.terminate().succeeds().never_says("Unhealthy");
}

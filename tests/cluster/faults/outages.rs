//! An API server that restarts or forgets, and an aggregated API that is down.

use std::collections::HashSet;

use serde_json::json;
use testkit::{Action, ControlPlane, Reply, Running, wait_for};

use super::{Site, inject};

/// With an hour between passes, only a watch can have seen it.
fn edit_is_put_back(site: &Site, name: &str, run: &Running) {
    site.api().patch(
        "ConfigMap",
        &site.name,
        name,
        &json!({"data": {"value": "edited"}}),
    );
    run.wait_for_log(&format!("put back ConfigMap {}/{name}", site.name));
    assert_eq!(site.live(), "a=1 b=1");
}

#[test]
fn watches_recover_from_an_expired_resource_version() {
    let site = Site::shared();
    site.install(&["a", "b"], "1");
    let proxy = site.cluster.proxy();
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
    let run = site
        .apply_through(&proxy)
        .args(["--interval=1h", "--drift=correct"])
        .serve();
    let maps = format!("/api/v1/namespaces/{}/configmaps", site.name);
    wait_for("a third watch", || {
        let requests = proxy.requests();
        requests
            .iter()
            .filter(|request| request.is_watch() && request.path == maps)
            .count()
            >= 3
    });
    edit_is_put_back(&site, "a", &run);
    proxy.cut_connections();
    edit_is_put_back(&site, "b", &run);
}

#[test]
fn row_37_a_dead_aggregated_api_or_a_restart_harms_no_addon() {
    let site = Site::on(ControlPlane::fresh());
    let service = "v1.metrics.example.com";
    site.api().apply(&json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": service},
        "spec": {"group": "metrics.example.com", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100,
            "insecureSkipTLSVerify": true, "service": {"namespace": "default", "name": "none"}},
    }));
    let dead = "/apis/metrics.example.com/v1";
    wait_for("the API to be down", || {
        site.api().send(reqwest::Method::GET, dead, None).0 == 503
    });
    let mark = site.cluster.mark();
    site.install(&["a", "b", "c"], "0");
    site.install(&["a", "b"], "1");
    assert_eq!(site.live(), "a=1 b=1");
    let requests = site.cluster.requests(mark);
    assert!(!requests.iter().any(|request| request.uri.starts_with(dead)));

    let user = Site::on(site.cluster.another_admin());
    let prune = json!({"kinds": [{"group": "metrics.example.com", "kind": "Gauge", "labelSelector": "a=b"}]});
    user.files
        .publish(&[user.addon(&user.maps(&["a"], "1")).with("prune", prune)]);
    user.apply().run().exits(1).logs("metrics.example.com");
    assert!(user.record().is_null());

    let mark = site.cluster.mark();
    let run = site
        .apply()
        .args(["--interval=1h", "--drift=correct"])
        .serve();
    wait_for("a watch on the objects", || {
        let requests = site.cluster.requests(mark);
        requests
            .iter()
            .any(|request| request.verb == "watch" && request.namespace == site.name)
    });
    run.wait_for_probe("/readyz/addons", 200, "ok");
    site.cluster.stop_api_server();
    run.wait_for_log("may be out of date");
    assert_eq!(
        [run.get("/livez").0, run.get("/readyz/addons").0],
        [200, 200]
    );
    site.cluster.start_api_server();
    edit_is_put_back(&site, "a", &run);
    run.terminate().succeeds().never_says("Unhealthy");
}

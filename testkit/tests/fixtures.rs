//! The fixtures do what the other tests take on trust.

use std::time::{Duration, Instant};

use serde_json::json;
use testkit::{Action, ControlPlane, Options, Reply, Run, Scratch, Server, config_map, unique};

/// kubectl as the handle's own user, standing in for the binary.
fn kubectl_as_user(cluster: &ControlPlane, arguments: &[&str]) -> Run {
    cluster
        .kubectl(arguments)
        .env("KUBECONFIG", cluster.kubeconfig())
}

#[test]
fn the_audit_log_shows_one_handles_requests_since_a_mark() {
    let (cluster, other) = (ControlPlane::shared(), ControlPlane::shared());
    let name = unique("audited");
    let create = |by, name: &str| kubectl_as_user(by, &["create", "configmap", name]);
    create(&cluster, &unique("early")).run().succeeds();

    let mark = cluster.mark();
    create(&other, &unique("other")).run().succeeds();
    cluster
        .api()
        .apply(&config_map("default", &unique("own"), ""));
    let dry_run = create(&cluster, &name).args(["--dry-run=server"]);
    dry_run.run().succeeds();
    create(&cluster, &name).run().succeeds();

    let writes = cluster.writes(mark);
    assert_eq!(writes.len(), 1, "{writes:?}");
    assert_eq!((&writes[0].name, writes[0].code), (&name, 201));
    assert!(cluster.requests(mark).iter().any(|seen| seen.dry_run));
}

#[test]
#[should_panic(expected = "the audit log has no request of")]
fn the_audit_log_vouches_for_no_user_that_it_has_not_seen() {
    let cluster = ControlPlane::shared();
    cluster.writes(cluster.mark());
}

#[test]
fn a_user_without_rights_is_refused() {
    let nobody = ControlPlane::shared().without_rights();
    let run = kubectl_as_user(&nobody, &["get", "secrets"]).run();
    run.exits(1).logs("forbidden");
}

#[test]
fn the_api_server_starts_late_and_restarts_with_its_data() {
    let cluster = ControlPlane::start(Options {
        stopped: true,
        emulated_version: Some("1.33".into()),
        ..Options::default()
    });
    let version = || cluster.kubectl(&["get", "--raw=/version"]).run();
    version().exits(1).logs("refused");
    cluster.start_api_server();
    assert_eq!(version().json()["emulationMinor"], "33");
    let api = cluster.api();
    api.apply(&config_map("default", "kept", "1"));
    api.patch(
        "ConfigMap",
        "default",
        "kept",
        &json!({"data": {"value": "2"}}),
    );

    cluster.stop_api_server();
    version().exits(1).logs("refused");
    cluster.start_api_server();
    assert_eq!(api.list("ConfigMap", "default")[0]["data"]["value"], "2");
    api.delete("ConfigMap", "default", "kept");
    assert_eq!(api.get("ConfigMap", "default", "kept"), None);
}

#[test]
fn the_proxy_cuts_before_or_after_the_server_acts_and_streams_watches() {
    let cluster = ControlPlane::shared();
    let proxy = cluster.proxy();
    let client = testkit::http_client(None);
    let url = proxy.url("/api/v1/namespaces/default/configmaps");
    let token = &cluster.user().token;
    let name = unique("proxied");
    let create = || {
        let request = client.post(&url).bearer_auth(token);
        request.json(&config_map("default", &name, "")).send()
    };
    let exists = || cluster.api().get("ConfigMap", "default", &name).is_some();
    // With no version, a new server waits for its cache to catch up with etcd, and gives up.
    let query = format!("watch=1&resourceVersion=0&fieldSelector=metadata.name={name}");
    let watch = client.get(format!("{url}?{query}"));
    let watch = watch.bearer_auth(token).send().unwrap();

    proxy.on_request(|_| Action::Reply(Reply::status(429, "later").header("retry-after", "1")));
    assert_eq!(create().unwrap().headers()["retry-after"], "1");
    proxy.on_request(|_| Action::Cut);
    assert!(create().is_err() && !exists());
    proxy.on_request(|_| Action::CutAfter);
    assert!(create().is_err() && exists());

    let mut events = std::io::BufRead::lines(std::io::BufReader::new(watch));
    let first = events.next().unwrap().unwrap();
    assert!(first.contains("ADDED"), "{first}");
    proxy.cut_connections();
    assert!(events.next().unwrap().is_err());
    assert_eq!(proxy.most_in_flight(), 1);
}

#[test]
fn the_file_server_serves_counts_and_truncates() {
    let files = Scratch::create();
    files.write("a b/file", "0123456789");
    let server = Server::files(files.path());
    let get = |path| testkit::http_client(None).get(server.url(path)).send();

    assert_eq!(get("a b/file").unwrap().text().unwrap(), "0123456789");
    assert_eq!(get("absent").unwrap().status(), 404);
    server.on_request(|_| Action::Truncate(4));
    assert!(get("a b/file").unwrap().text().is_err());
    assert_eq!(server.count("/file"), 2);
}

#[test]
fn the_relay_delays_the_connection_and_the_request() {
    let server = Server::files("/nonexistent");
    let round_trip = Duration::from_millis(100);
    let relay = testkit::Relay::start(server.address(), round_trip);
    let request = testkit::http_client(None).get(format!("http://{}/", relay.address()));

    let start = Instant::now();
    assert_eq!(request.send().unwrap().status(), 404);
    assert!(start.elapsed() >= 2 * round_trip);
}

#[test]
#[cfg(target_os = "linux")]
fn a_run_gets_its_input_and_a_signal_and_leaves_no_child_behind() {
    let script =
        "trap 'exit 3' TERM; cat; (trap '' TERM; echo ready >&2; exec sleep 600) & echo $!; wait";
    let running = Run::of("/bin/sh", &["-c", script]).stdin("child ").spawn();
    running.wait_for_log("ready");
    testkit::wait_for("the child's id", || running.stdout().ends_with('\n'));
    let outcome = running.terminate().exits(3);

    let child = outcome.stdout.strip_prefix("child ").unwrap().trim();
    testkit::wait_for("the child to end", || {
        // Where nothing reaps orphans, it stays a zombie.
        let stat = std::fs::read_to_string(format!("/proc/{child}/stat"));
        stat.map_or(true, |stat| stat.contains(") Z "))
    });
}

//! Several runners on one cluster.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use serde_json::json;
use testkit::{Action, ControlPlane, Proxy, Reply, Running, Scenario, Signal, wait_for};

use super::{LEASE, is_lease, lease_holder, node};

/// Starts an apply, and keeps the reply to its write of `a` from it until the sender is dropped.
fn held_at_first_object(scenario: &Scenario, proxy: &Proxy) -> (Running, mpsc::Sender<()>) {
    let ((release, released), (arrive, arrived)) = (mpsc::channel(), mpsc::channel());
    let mut once = Some((released, arrive));
    proxy.on_request(move |request| {
        match once.take_if(|_| request.is_write() && request.path.ends_with("/configmaps/a")) {
            Some((released, arrive)) => Action::After(Box::new(move || {
                arrive.send(()).unwrap();
                let _: Result<(), _> = released.recv();
            })),
            None => Action::Pass,
        }
    });
    let run = scenario
        .command_through(proxy)
        .args(["--concurrency=1", "--request-timeout=5m"])
        .spawn();
    wait_for("the first object", || arrived.try_recv().is_ok());
    (run, release)
}

fn hold_lease(scenario: &Scenario, holder: &str, renewed: &str) {
    scenario.api().apply(&json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
        "metadata": {"namespace": "kube-system", "name": LEASE},
        "spec": {"holderIdentity": holder, "leaseDurationSeconds": 86_400, "renewTime": renewed},
    }));
}

#[test]
fn runners_write_one_at_a_time() {
    let cluster = ControlPlane::fresh();
    let scenario = || Scenario::on(cluster.another_admin());
    a_waiter_labels_its_node_and_loads_again(&scenario());
    a_waiter_prunes_what_was_left_while_it_waited(&scenario());
    rivals_never_leave_a_mixture(&scenario());
    a_runner_whose_lease_is_taken_stops_writing(&scenario());
    a_frozen_holder_is_replaced_and_writes_nothing_when_it_wakes(&scenario());
}

fn a_waiter_labels_its_node_and_loads_again(scenario: &Scenario) {
    scenario.api().apply(&node("waiter"));
    scenario.publish(&["a", "b", "c"], "1");
    let proxy = scenario.cluster.proxy();
    let (first, release) = held_at_first_object(scenario, &proxy);
    scenario.publish(&["a", "b"], "2");
    let rival = scenario.cluster.another_admin();
    let mark = rival.mark();
    let second = rival.channels(&["apply", "channel", &scenario.channel(), "--yes"]);
    let second = second.args(["--interval=1h", "--node-name=waiter"]).serve();
    second.wait_for_log("waiting for Lease");
    let labels = &scenario.api().get("Node", "", "waiter").unwrap()["metadata"]["labels"];
    assert_eq!(labels["node-role.kubernetes.io/control-plane"], "");
    assert_eq!(
        [second.get("/readyz").0, second.get("/livez").0],
        [503, 200]
    );
    assert!(
        rival
            .writes(mark)
            .iter()
            .all(|write| write.resource == "nodes")
    );

    scenario.publish(&["a"], "3");
    drop(release);
    first.wait().succeeds();
    second.wait_for_probe("/readyz", 200, "");
    assert_eq!(scenario.live(), "a=3");
    assert_eq!(lease_holder(scenario.api()), "");
}

fn a_waiter_prunes_what_was_left_while_it_waited(scenario: &Scenario) {
    scenario.publish(&["a"], "1");
    hold_lease(scenario, "another", "2000-01-01T00:00:00.000000Z");
    let run = scenario.command().spawn();
    run.wait_for_log("waiting for Lease");
    scenario.api().apply(&scenario.maps(&["left"], "0")[0]);
    scenario.api().delete("Lease", "kube-system", LEASE);
    run.wait().succeeds();
    assert_eq!(scenario.live(), "a=1");
}

fn rivals_never_leave_a_mixture(scenario: &Scenario) {
    let runs = ["1", "2", "3"].map(|value| {
        let addon =
            scenario.sole_addon(&scenario.maps(&["a", "b", "c", &format!("only-{value}")], value));
        let channel = scenario
            .files
            .publish_as(&format!("{value}.yaml"), std::slice::from_ref(&addon));
        (value, addon.hash(), scenario.command_for(&channel))
    });
    for _ in 0..3 {
        let running = runs.clone().map(|(_, _, run)| run.spawn());
        running
            .into_iter()
            .for_each(|run| drop(run.wait().succeeds()));
        let record = scenario.sole_record().to_string();
        let (last, ..) = runs
            .iter()
            .find(|(_, hash, _)| record.contains(hash))
            .unwrap();
        assert_eq!(
            scenario.live(),
            format!("a={last} b={last} c={last} only-{last}={last}")
        );
    }
}

fn a_runner_whose_lease_is_taken_stops_writing(scenario: &Scenario) {
    scenario.install(&["a", "b", "c"], "1");
    scenario.publish(&["a", "b"], "2");
    let proxy = scenario.cluster.proxy();
    let (run, release) = held_at_first_object(scenario, &proxy);
    hold_lease(scenario, "another", "2000-01-01T00:00:00.000000Z");
    run.wait_for_log("lost Lease");
    drop(release);
    run.wait().exits(1).logs("lost the Lease");
    assert_eq!(scenario.live(), "a=2 b=1 c=1");
    assert_eq!(lease_holder(scenario.api()), "another");
    scenario.api().delete("Lease", "kube-system", LEASE);
}

fn a_frozen_holder_is_replaced_and_writes_nothing_when_it_wakes(scenario: &Scenario) {
    scenario.publish(&["a", "b"], "1");
    let proxy = scenario.cluster.proxy();
    let (frozen, release) = held_at_first_object(scenario, &proxy);
    frozen.signaller().send(Signal::Freeze);
    drop(release);
    hold_lease(
        scenario,
        &lease_holder(scenario.api()),
        "2999-01-01T00:00:00.000000Z",
    );
    scenario.publish(&["a", "b"], "2");
    let start = Instant::now();
    scenario
        .command()
        .run()
        .succeeds()
        .logs("waiting for Lease");
    assert!(
        start.elapsed() > Duration::from_secs(10),
        "a holder may write for that long"
    );
    let before = (scenario.annotations(), scenario.states());
    frozen.signaller().send(Signal::Thaw);
    frozen.wait().exits(1).logs("lost the Lease");
    assert_eq!(scenario.live(), "a=2 b=2");
    assert_eq!((scenario.annotations(), scenario.states()), before);
}

#[test]
fn a_pass_that_writes_nothing_never_looks_at_the_lease() {
    let scenario = Scenario::new();
    scenario.install(&["a"], "1");
    let mark = scenario.cluster.mark();
    scenario.command().run().succeeds();
    scenario.publish(&["a"], "2");
    scenario
        .cluster
        .channels(&["apply", "channel", &scenario.channel()])
        .run()
        .succeeds();
    scenario
        .cluster
        .channels(&["diff", "channel", &scenario.channel()])
        .run()
        .exits(1);
    let requests = scenario.cluster.requests(mark);
    assert!(requests.iter().all(|request| request.resource != "leases"));
}

#[test]
fn without_the_right_to_leases_a_runner_warns_and_goes_on() {
    let scenario = Scenario::on(ControlPlane::shared().without_rights());
    let (rbac, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": scenario.ns}));
    scenario.api().apply(
        &json!({"apiVersion": rbac, "kind": "ClusterRole", "metadata": metadata,
        "rules": [{"apiGroups": [""], "resources": ["*"], "verbs": ["*"]}]}),
    );
    scenario.api().apply(
        &json!({"apiVersion": rbac, "kind": "ClusterRoleBinding", "metadata": metadata,
        "roleRef": {"kind": "ClusterRole", "name": scenario.ns},
        "subjects": [{"kind": "User", "name": scenario.cluster.user().name}]}),
    );
    wait_for("the role to count", || {
        scenario.cluster.channels(&["get", "addons"]).run().code == Some(0)
    });
    scenario.publish(&["a"], "1");
    scenario
        .command()
        .run()
        .succeeds()
        .logs("going on without Lease");
    assert_eq!(scenario.live(), "a=1");
}

#[test]
fn the_newer_servers_choice_stands() {
    let scenario = Scenario::new();
    let entry = |value, range| {
        scenario
            .sole_addon(&scenario.maps(&["a"], value))
            .with("kubernetesVersion", range)
    };
    scenario
        .files
        .publish(&[entry("old", "<1.90.0"), entry("new", ">=1.90.0")]);
    let [older, newer] = ["v1.89.7", "v1.90.0"].map(|version| {
        let proxy = scenario.cluster.proxy();
        proxy.on_request(move |request| match request.path.as_str() {
            "/version" => {
                Action::Reply(Reply::new(200, json!({"gitVersion": version}).to_string()))
            }
            _ => Action::Pass,
        });
        proxy
    });
    for (server, expected) in [
        (&older, "a=old"),
        (&newer, "a=new"),
        (&older, "a=new"),
        (&newer, "a=new"),
    ] {
        scenario.command_through(server).run().succeeds();
        assert_eq!(scenario.live(), expected);
    }
    let seen = older.requests().len();
    scenario
        .command_through(&older)
        .run()
        .succeeds()
        .says("1.90.0");
    assert!(!older.requests()[seen..].iter().any(is_lease));
    scenario
        .command_through(&older)
        .args(["--allow-downgrade"])
        .run()
        .succeeds();
    assert_eq!(scenario.live(), "a=old");
}

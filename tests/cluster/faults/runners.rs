//! Several runners on one cluster.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use serde_json::json;
use testkit::{Action, ControlPlane, Proxy, Reply, Running, Signal, wait_for};

use super::{LEASE, Site, is_lease, lease_holder, node};

/// Starts an apply, and keeps the reply to its write of `a` from it until the sender is dropped.
fn held_at_first_object(site: &Site, proxy: &Proxy) -> (Running, mpsc::Sender<()>) {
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
    let run = site
        .apply_through(proxy)
        .args(["--concurrency=1", "--request-timeout=5m"])
        .spawn();
    wait_for("the first object", || arrived.try_recv().is_ok());
    (run, release)
}

fn hold_lease(site: &Site, holder: &str, renewed: &str) {
    site.api().apply(&json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
        "metadata": {"namespace": "kube-system", "name": LEASE},
        "spec": {"holderIdentity": holder, "leaseDurationSeconds": 86_400, "renewTime": renewed},
    }));
}

#[test]
fn row_36_runners_take_turns() {
    let cluster = ControlPlane::fresh();
    let site = || Site::on(cluster.another_admin());
    a_waiter_labels_its_node_and_loads_again(&site());
    rivals_never_leave_a_mixture(&site());
    a_runner_whose_lease_is_taken_stops_writing(&site());
    a_frozen_holder_is_replaced_and_writes_nothing_when_it_wakes(&site());
}

fn a_waiter_labels_its_node_and_loads_again(site: &Site) {
    site.api().apply(&node("waiter"));
    site.publish(&["a", "b", "c"], "1");
    let proxy = site.cluster.proxy();
    let (first, release) = held_at_first_object(site, &proxy);
    site.publish(&["a", "b"], "2");
    let rival = site.cluster.another_admin();
    let mark = rival.mark();
    let second = rival.channels(&["apply", "channel", &site.channel(), "--yes"]);
    let second = second.args(["--interval=1h", "--node-name=waiter"]).serve();
    second.wait_for_log("waiting for Lease");
    let labels = &site.api().get("Node", "", "waiter").unwrap()["metadata"]["labels"];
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

    site.publish(&["a"], "3");
    drop(release);
    first.wait().succeeds();
    second.wait_for_probe("/readyz", 200, "");
    assert_eq!(site.live(), "a=3");
    assert_eq!(lease_holder(site.api()), "");
}

fn rivals_never_leave_a_mixture(site: &Site) {
    let runs = ["1", "2", "3"].map(|value| {
        let addon = site.addon(&site.maps(&["a", "b", "c", &format!("only-{value}")], value));
        let channel = site
            .files
            .publish_as(&format!("{value}.yaml"), std::slice::from_ref(&addon));
        (value, addon.hash(), site.apply_from(&channel))
    });
    for _ in 0..3 {
        let running = runs.clone().map(|(_, _, run)| run.spawn());
        running
            .into_iter()
            .for_each(|run| drop(run.wait().succeeds()));
        let record = site.record().to_string();
        let (last, ..) = runs
            .iter()
            .find(|(_, hash, _)| record.contains(hash))
            .unwrap();
        assert_eq!(
            site.live(),
            format!("a={last} b={last} c={last} only-{last}={last}")
        );
    }
}

fn a_runner_whose_lease_is_taken_stops_writing(site: &Site) {
    site.install(&["a", "b", "c"], "1");
    site.publish(&["a", "b"], "2");
    let proxy = site.cluster.proxy();
    let (run, release) = held_at_first_object(site, &proxy);
    hold_lease(site, "another", "2000-01-01T00:00:00.000000Z");
    run.wait_for_log("lost Lease");
    drop(release);
    run.wait().exits(1).logs("lost the Lease");
    assert_eq!(site.live(), "a=2 b=1 c=1");
    assert_eq!(lease_holder(site.api()), "another");
    site.api().delete("Lease", "kube-system", LEASE);
}

fn a_frozen_holder_is_replaced_and_writes_nothing_when_it_wakes(site: &Site) {
    site.publish(&["a", "b"], "1");
    let proxy = site.cluster.proxy();
    let (frozen, release) = held_at_first_object(site, &proxy);
    frozen.signaller().send(Signal::Freeze);
    drop(release);
    hold_lease(
        site,
        &lease_holder(site.api()),
        "2999-01-01T00:00:00.000000Z",
    );
    site.publish(&["a", "b"], "2");
    let start = Instant::now();
    site.apply().run().succeeds().logs("waiting for Lease");
    assert!(
        start.elapsed() > Duration::from_secs(10),
        "a holder may write for that long"
    );
    let books = (site.notes(), site.states());
    frozen.signaller().send(Signal::Thaw);
    frozen.wait().exits(1).logs("lost the Lease");
    assert_eq!(site.live(), "a=2 b=2");
    assert_eq!((site.notes(), site.states()), books);
}

#[test]
fn a_pass_that_writes_nothing_never_looks_at_the_lease() {
    let site = Site::shared();
    site.install(&["a"], "1");
    let mark = site.cluster.mark();
    site.apply().run().succeeds();
    site.publish(&["a"], "2");
    site.cluster
        .channels(&["apply", "channel", &site.channel()])
        .run()
        .succeeds();
    site.cluster
        .channels(&["diff", "channel", &site.channel()])
        .run()
        .exits(1);
    let requests = site.cluster.requests(mark);
    assert!(requests.iter().all(|request| request.resource != "leases"));
}

#[test]
fn without_the_right_to_leases_a_runner_warns_and_goes_on() {
    let site = Site::on(ControlPlane::shared().without_rights());
    let (rbac, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": site.name}));
    site.api().apply(
        &json!({"apiVersion": rbac, "kind": "ClusterRole", "metadata": metadata,
        "rules": [{"apiGroups": [""], "resources": ["*"], "verbs": ["*"]}]}),
    );
    site.api().apply(
        &json!({"apiVersion": rbac, "kind": "ClusterRoleBinding", "metadata": metadata,
        "roleRef": {"kind": "ClusterRole", "name": site.name},
        "subjects": [{"kind": "User", "name": site.cluster.user().name}]}),
    );
    wait_for("the role to count", || {
        site.cluster.channels(&["get", "addons"]).run().code == Some(0)
    });
    site.publish(&["a"], "1");
    site.apply().run().succeeds().logs("going on without Lease");
    assert_eq!(site.live(), "a=1");
}

#[test]
fn row_39_the_newer_servers_choice_stands() {
    let site = Site::shared();
    let entry = |value, range| {
        site.addon(&site.maps(&["a"], value))
            .with("kubernetesVersion", range)
    };
    site.files
        .publish(&[entry("old", "<1.90.0"), entry("new", ">=1.90.0")]);
    let [older, newer] = ["v1.89.7", "v1.90.0"].map(|version| {
        let proxy = site.cluster.proxy();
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
        site.apply_through(server).run().succeeds();
        assert_eq!(site.live(), expected);
    }
    let seen = older.requests().len();
    site.apply_through(&older).run().succeeds().says("1.90.0");
    assert!(!older.requests()[seen..].iter().any(is_lease));
    site.apply_through(&older)
        .args(["--allow-downgrade"])
        .run()
        .succeeds();
    assert_eq!(site.live(), "a=old");
}

//! Since when an addon has been Ready.

use serde_json::{Value, json};
use testkit::{Fate, Scenario, wait_for, wait_for_value};

use super::{closed, row, status};
use crate::readiness::fixtures::{HOURLY, start_loop};
use crate::rollback::{app, make_ready, maps, with_nodes};

fn since(scenario: &Scenario) -> Value {
    row(scenario)["readySince"].take()
}

#[test]
fn ready_for_is_a_gate_on_what_the_channel_offers() {
    let scenario = Scenario::new();
    let gate = |length| status(&scenario, &["--ready-for", length]);
    scenario.apply(&[maps(&scenario, 1, &[])]).succeeds();
    gate("0s").succeeds();
    gate("24h").exits(2).prints("which is long enough at");
    let first = since(&scenario);
    scenario
        .apply(&[closed(maps(&scenario, 2, &[]))])
        .succeeds();
    gate("0s")
        .exits(2)
        .prints("does not run what its channel offers");
    assert_eq!(since(&scenario), first);

    scenario.apply(&[app(&scenario, 2)]).succeeds();
    gate("0s").exits(2);
    make_ready(&scenario);
    gate("0s").exits(2).prints("no runner has seen it Ready");
    scenario.command().args(["--wait"]).run().succeeds();
    gate("0s").succeeds();
    let second = since(&scenario);
    assert_ne!(second, first);
    scenario.command().args(["--wait"]).run().succeeds();
    assert_eq!(since(&scenario), second);

    // Nobody sees revision 3, and what was seen of 2 before it no longer counts.
    for number in [3, 2] {
        scenario.apply(&[app(&scenario, number)]).succeeds();
    }
    make_ready(&scenario);
    gate("0s").exits(2);
}

#[test]
fn it_outlasts_a_restart_and_a_node_roll_and_not_a_crash() {
    let (scenario, kubelets) = with_nodes();
    let secret = scenario.object(
        "v1",
        "Secret",
        "key",
        json!({"stringData": {"key": "hunter2"}}),
    );
    let workload = scenario.workload("Deployment", "app", "app", json!({}));
    let channel = scenario
        .files
        .publish(&[maps(&scenario, 1, &[workload, secret])]);
    let start = || start_loop(&scenario.cluster, &channel, &[HOURLY]);
    let seen = || {
        wait_for_value("it to be seen Ready", || {
            since(&scenario).as_str().map(str::to_owned)
        })
    };
    let runner = start();
    let first = seen();
    runner.kill();
    let (runner, _second) = (start(), start());
    let served = runner.wait_for_probe("/status", 200, &first);
    assert!(
        !served.contains("hunter2") && !served.contains("aHVudGVyMg"),
        "{served}"
    );
    let [mut served, mut printed] = [
        served.parse::<Value>().unwrap(),
        status(&scenario, &["-ojson"]).json(),
    ];
    assert!(served["time"].take().is_string() && printed["time"].take().is_string());
    assert_eq!(served, printed);

    // A drain: the only pod is evicted, and for a while no node takes the next.
    let cordon = |is_cordoned: bool| {
        for node in scenario.api().list("Node", "") {
            let patch = json!({"spec": {"unschedulable": is_cordoned}});
            scenario.api().patch(
                "Node",
                "",
                node["metadata"]["name"].as_str().unwrap(),
                &patch,
            );
        }
    };
    cordon(true);
    let pod = scenario.api().list("Pod", &scenario.ns).remove(0);
    scenario.api().delete(
        "Pod",
        &scenario.ns,
        pod["metadata"]["name"].as_str().unwrap(),
    );
    runner.wait_for_probe("/status", 200, "unschedulable");
    cordon(false);
    wait_for("the next pod", || row(&scenario)["health"] == "Ready");
    assert_eq!(since(&scenario), first);

    kubelets.decide(|pod| match pod["metadata"]["labels"]["app"] == "app" {
        true => Fate::CrashLoop,
        false => Fate::Run,
    });
    wait_for("the crash to be stored", || {
        let sighting = scenario.states()[0]["data"]["ready.json"].to_string();
        !sighting.contains(&first)
    });
    kubelets.recover();
    assert_ne!(seen(), first);
}

#[test]
fn a_runner_that_has_lost_its_cluster_stops_vouching_for_it() {
    let scenario = Scenario::new();
    let proxy = scenario.cluster.proxy();
    scenario.files.publish(&[maps(&scenario, 1, &[])]);
    let runner = scenario.command_through(&proxy).args([HOURLY]).serve();
    runner.wait_for_probe("/status", 200, "readySince");
    let time = || runner.get("/status").1.parse::<Value>().unwrap()["time"].take();
    wait_for("its time to go on", || time() != time());
    proxy.on_request(|_| testkit::Action::Cut);
    proxy.cut_connections();
    wait_for("its time to stand still", || time() == time());
}

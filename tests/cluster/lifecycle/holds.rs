//! A hold lasts until a retry or a change, and costs nothing meanwhile.

use testkit::{ControlPlane, wait_for};

use super::*;

fn held() -> Scenario {
    let scenario = at_revision(2);
    roll_back(&scenario).succeeds();
    scenario
}

fn delete_annotations(scenario: &Scenario, is_chosen: fn(&str) -> bool) {
    let annotations = scenario.annotations();
    let keys = annotations.as_object().unwrap().keys();
    let nulls = Value::from_iter(keys.filter(|key| is_chosen(key)).map(|key| (key, ())));
    let patch = json!({"metadata": {"annotations": nulls}});
    scenario.edit("kubectl-annotate", "Namespace", &scenario.ns, patch);
}

#[track_caller]
fn assert_holds_until_a_retry(scenario: &Scenario) {
    scenario.command().run().succeeds();
    assert_stays_held_at(scenario, 1);
    assert!(scenario.is_recorded("a", &maps(scenario, 2, &[])));
    command(scenario, "retry", &[]).run().succeeds();
    scenario.command().run().succeeds();
    assert_eq!(scenario.live(), SECOND);
}

#[test]
fn it_survives_the_loss_of_the_record() {
    let scenario = held();
    delete_annotations(&scenario, |key| key.starts_with("addons.k8s.io/"));
    assert_holds_until_a_retry(&scenario);
}

#[test]
fn it_depends_on_no_other_annotation() {
    let scenario = held();
    delete_annotations(&scenario, |key| !key.starts_with("addons.k8s.io/"));
    assert_held_at(&scenario, 1);
    assert_holds_until_a_retry(&scenario);
}

#[test]
fn it_survives_the_loss_of_the_state() {
    let scenario = held();
    let state = scenario.states().remove(0);
    let name = state["metadata"]["name"].as_str().unwrap();
    scenario.api().delete("ConfigMap", "kube-system", name);
    assert_holds_until_a_retry(&scenario);
}

#[test]
fn a_retry_in_the_middle_of_a_rollback_leaves_the_addon_unfinished_and_due() {
    let scenario = at_revision(2);
    let rollback = command(&scenario, "rollback", &["--yes"]);
    kill_at(&scenario, rollback, |request| {
        request.method == "DELETE" && is_object(request)
    });
    assert_eq!(scenario.live(), "changed=1 only1=1 only2=2 same=0");
    command(&scenario, "retry", &[]).run().succeeds();
    let unfinished = status(&scenario);
    assert_ne!(unfinished["health"], "Ready", "{unfinished:#}");
    scenario.command().run().succeeds().prints("Updated");
    assert_eq!(scenario.live(), SECOND);
    assert_eq!(status(&scenario)["health"], "Ready");
}

#[test]
fn an_idle_pass_with_a_held_addon_writes_nothing_and_asks_little() {
    let scenario = Scenario::on(ControlPlane::fresh());
    for number in [1, 2] {
        scenario.apply(&[maps(&scenario, number, &[])]).succeeds();
    }
    roll_back(&scenario).succeeds();
    let runner = scenario.command().args(["--interval=100ms"]).serve();
    let let_pass = |count: f64| {
        let enough = runner.metric("channels_passes_total") + count;
        wait_for("further passes", || {
            runner.metric("channels_passes_total") >= enough
        });
    };
    wait_for("the Event", || {
        !crate::rollback::events(&scenario, "Held").is_empty()
    });
    let_pass(3.0);

    let mark = scenario.cluster.mark();
    let_pass(12.0);
    let requests = scenario.cluster.requests(mark);
    let versions = requests.iter().filter(|it| it.uri.starts_with("/version"));
    // The mark may have fallen in the middle of a pass.
    let passes = versions.count() + 1;
    assert!(
        requests.len() <= 5 * passes,
        "{passes} passes: {requests:#?}"
    );
    assert_eq!(scenario.cluster.writes(mark), []);
    assert_held_at(&scenario, 1);
}

//! What is saved, for how long, and how it is shown.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use testkit::{Action, Reply, Scenario, merged, wait_for};

use super::*;

#[test]
fn it_lists_revisions_with_what_became_of_each() {
    let scenario = Scenario::new();
    scenario.apply(&[app(&scenario, 1)]).succeeds();
    assert_eq!(statuses(&scenario), "1* never seen Ready");
    make_ready(&scenario);
    assert_eq!(statuses(&scenario), "1* Ready");
    scenario.apply(&[app(&scenario, 2)]).succeeds();

    let proxy = scenario.cluster.proxy();
    proxy.on_request(
        |request| match request.is_write() && request.path.ends_with("/only3") {
            true => Action::Reply(Reply::status(403, "injected")),
            false => Action::Pass,
        },
    );
    scenario.files.publish(&[app(&scenario, 3)]);
    for _ in 0..2 {
        scenario.command_through(&proxy).run().exits(1);
    }
    assert_eq!(
        statuses(&scenario),
        "1 Ready, 2* never seen Ready, 3 failed"
    );
    scenario.command().run().succeeds();
    assert_eq!(
        statuses(&scenario),
        "1 Ready, 2 never seen Ready, 3* never seen Ready"
    );

    let first = command(&scenario, "history", &["-ojson"]).run().json()["revisions"][0].take();
    assert_eq!(
        (&first["version"], &first["hash"]),
        (&json!("1.0.0"), &json!(app(&scenario, 1).hash()))
    );
    assert!(first["channel"].as_str().unwrap().ends_with("channel.yaml"));
    assert!(
        first["time"]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .is_ok()
    );
    command(&scenario, "history", &[])
        .run()
        .prints("never seen Ready (current)");
    command(&scenario, "history", &["--diff=1"])
        .run()
        .succeeds()
        .prints("revision 1 → 3")
        .prints("image: example.com/app:1")
        .prints("/only3")
        .never_says("/same");
    command(&scenario, "history", &["--diff=9"])
        .run()
        .exits(1)
        .logs("no revision 9");
}

#[test]
fn an_upgrade_notes_whether_every_object_of_the_old_revision_was_ready() {
    let take_short_name = |scenario: &Scenario| {
        let names = json!({"kind": "Gadget", "plural": "gadgets", "shortNames": ["taken"]});
        let metadata = json!({"name": format!("gadgets.{}", scenario.group())});
        let other = json!({"metadata": metadata, "spec": {"names": names}});
        scenario.api().apply(&merged(scenario.crd(&["v1"]), other));
        scenario
            .api()
            .wait_for_kind(&format!("Gadget.{}", scenario.group()));
        let (kind, name) = ("CustomResourceDefinition", scenario.crd_name());
        let clash = json!({"spec": {"names": {"shortNames": ["taken"]}}});
        scenario.api().patch(kind, "", &name, &clash);
        wait_for("the clash", || {
            let crd = scenario.api().get(kind, "", &name).unwrap();
            crd["status"].to_string().contains("ShortNamesConflict")
        });
    };
    let delete_map = |scenario: &Scenario| scenario.api().delete("ConfigMap", &scenario.ns, "map");
    let stall = |scenario: &Scenario| {
        scenario.edit("hpa", "Deployment", "app", json!({"spec": {"replicas": 2}}));
    };
    for (spoil, code, expected) in [
        ((|_| {}) as fn(&Scenario), 0, "Ready"),
        (take_short_name, 1, "never seen Ready"),
        (delete_map, 0, "never seen Ready"),
        (stall, 0, "never seen Ready"),
    ] {
        let scenario = Scenario::new();
        let revision = |versions: &[&str]| {
            let app = scenario.workload("Deployment", "app", "app", json!({}));
            let objects = [app, scenario.map("map", "1"), scenario.crd(versions)];
            [scenario.addon("a", &objects)]
        };
        scenario.apply(&revision(&["v1"])).succeeds();
        make_ready(&scenario);
        spoil(&scenario);
        let mark = scenario.cluster.mark();
        scenario.apply(&revision(&["v1", "v2"])).exits(code);
        let reads = scenario.cluster.requests(mark);
        let whole = reads
            .iter()
            .filter(|it| it.name == scenario.crd_name() && it.uri.contains("resourceVersion="));
        assert_eq!(whole.count(), 1, "a CRD is large, and is read once");
        let history = command(&scenario, "history", &["-ojson"]).run().json();
        assert_eq!(history["revisions"][0]["status"], expected);
    }
}

#[test]
fn the_loop_notes_that_a_revision_has_become_ready() {
    let scenario = Scenario::new();
    scenario.files.publish(&[app(&scenario, 1)]);
    let runner = scenario.command().args(["--interval=1h"]).serve();
    runner.wait_for_probe("/readyz", 200, "ok");
    let is_marked = || {
        history_secrets(&scenario)[0]["metadata"]["annotations"]["channels.addons.k8s.io/seen-ready"].is_string()
    };
    assert!(!is_marked());
    make_ready(&scenario);
    wait_for("the mark", is_marked);
}

#[test]
fn it_keeps_the_newest_and_the_last_that_was_ready() {
    let scenario = Scenario::new();
    scenario.apply(&[app(&scenario, 1)]).succeeds();
    make_ready(&scenario);
    for number in 2..=7 {
        scenario.apply(&[app(&scenario, number)]).succeeds();
    }
    let numbers = || statuses(&scenario).replace(" never seen Ready", "");
    assert_eq!(numbers(), "1 Ready, 4, 5, 6, 7*");
    scenario
        .run("apply", &[app(&scenario, 8)], &["--yes", "--history=2"])
        .succeeds();
    assert_eq!(numbers(), "1 Ready, 8*");
    scenario
        .run("apply", &[app(&scenario, 9)], &["--yes", "--history=0"])
        .succeeds();
    assert_eq!(history_secrets(&scenario).len(), 0);
    roll_back(&scenario).exits(1).logs("no earlier revision");
}

#[test]
fn a_large_revision_is_split_and_holds_no_secret_and_goes_with_its_addon() {
    let scenario = Scenario::new();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut objects = Vec::from_iter(["b1", "b2"].map(|name| {
        scenario.map(
            name,
            &String::from_iter((0..800_000).map(|_| rng.alphanumeric())),
        )
    }));
    objects.push(scenario.object(
        "v1",
        "Secret",
        "s",
        json!({"stringData": {"key": "hunter2"}, "metadata": {"annotations": {"copy": "hunter2"}}}),
    ));
    scenario.apply(&[maps(&scenario, 1, &objects)]).succeeds();
    let secrets = history_secrets(&scenario);
    assert_eq!(secrets.len(), 2);
    let compressed: Vec<u8> = secrets
        .iter()
        .flat_map(|it| {
            BASE64_STANDARD
                .decode(it["data"]["revision.json.gz"].as_str().unwrap())
                .unwrap()
        })
        .collect();
    let mut saved = String::new();
    flate2::read::GzDecoder::new(&compressed[..])
        .read_to_string(&mut saved)
        .unwrap();
    assert!(
        saved.contains(r#""kind":"Secret""#)
            && !saved.contains("hunter2")
            && !saved.contains(&BASE64_STANDARD.encode("hunter2"))
    );

    scenario.apply(&[maps(&scenario, 2, &[])]).succeeds();
    roll_back(&scenario).succeeds();
    assert!(scenario.value("b2") == objects[1]["data"]["value"] && scenario.has("Secret", "s"));
    command(&scenario, "delete", &["--yes"]).run().succeeds();
    assert_eq!(
        (history_secrets(&scenario).len(), scenario.annotations()),
        (0, Value::Null)
    );
}

#[test]
fn the_first_upgrade_of_what_kops_installed_can_be_undone() {
    for is_adopted_first in [true, false] {
        let scenario = Scenario::new();
        let objects = [scenario.map("changed", "1")];
        let first = scenario.addon("a", &objects).with("version", "1.0.0");
        scenario.apply_as_kops("a", &objects, scenario.kops_record(&first));
        let mut channel = vec![first, maps(&scenario, 2, &[])];
        if is_adopted_first {
            scenario.apply(&[channel.remove(0)]).succeeds();
        }
        scenario.apply(&channel).succeeds();
        roll_back(&scenario).succeeds();
        assert_eq!(scenario.live(), "changed=1");
    }
}

#[test]
fn history_that_cannot_be_written_is_a_warning_and_is_made_up_for() {
    let scenario = Scenario::new();
    let proxy = scenario.cluster.proxy();
    proxy.on_request(|request| {
        match request.is_write() && request.path.contains("/kube-system/secrets") {
            true => Action::Reply(Reply::status(403, "injected")),
            false => Action::Pass,
        }
    });
    scenario.files.publish(&[maps(&scenario, 1, &[])]);
    let mark = scenario.cluster.mark();
    scenario
        .command_through(&proxy)
        .run()
        .succeeds()
        .prints("Updated")
        .logs("history cannot be written");
    scenario
        .command()
        .run()
        .succeeds()
        .prints("No update required");
    assert_eq!(
        (
            statuses(&scenario).as_str(),
            scenario.object_writes(mark).len()
        ),
        ("1* Ready", 3)
    );
}

//! A signed file is refused once the cluster has accepted a newer one from its URL.

use serde_json::{Value, json};
use testkit::{Addon, Outcome, Request, Run, Scenario, SigningKey, config_map};

use crate::lifecycle::interrupt::{Stopped, leave_overdue, run_refused, while_running};
use crate::rollback::{app, command, make_ready, maps};

const REPLAY: &str = "so this may be a replay";

struct Publisher {
    scenario: Scenario,
    key: SigningKey,
}

fn is_memory(request: &Request) -> bool {
    request.is_write() && String::from_utf8_lossy(&request.body).contains("accepted.json")
}

impl Publisher {
    fn new() -> Self {
        Self {
            scenario: Scenario::new(),
            key: SigningKey::new(),
        }
    }

    /// Signs a file, and returns its text.
    fn sign(&self, file: &str) -> String {
        let path = self.scenario.files.path().join(file);
        self.key.sign(path.to_str().unwrap());
        self.scenario.files.read(file)
    }

    fn publish(&self, addons: &[Addon]) -> String {
        self.scenario.files.publish(addons);
        self.sign("channel.yaml")
    }

    fn revision(&self, number: u8) -> String {
        self.publish(&[maps(&self.scenario, number, &[])])
    }

    fn serve(&self, text: &str) {
        self.scenario.files.write("channel.yaml", text);
    }

    fn trusting(&self, run: Run) -> Run {
        run.args(["--remove-orphans", "--trust", &self.key.public()])
    }

    fn apply(&self) -> Run {
        self.trusting(self.scenario.command())
    }

    /// The ConfigMap that remembers `channel.yaml`.
    fn memory(&self) -> Option<Value> {
        let maps = self.scenario.api().list("ConfigMap", "kube-system");
        let url = self.scenario.channel();
        let is_ours = |it: &Value| it["data"]["accepted.json"].to_string().contains(&url);
        maps.into_iter().find(is_ours)
    }

    fn accepted(&self) -> Value {
        let map = self.memory().unwrap();
        serde_json::from_str(map["data"]["accepted.json"].as_str().unwrap()).unwrap()
    }

    fn overwrite_memory(&self, text: &str) {
        let map = self.memory().unwrap();
        let name = map["metadata"]["name"].as_str().unwrap();
        let patch = json!({"data": {"accepted.json": text}});
        let api = self.scenario.api();
        api.patch("ConfigMap", "kube-system", name, &patch);
    }

    fn run_printed_command(&self, refused: &Outcome) {
        let (_, rest) = refused.stderr.split_once("`kubectl ").unwrap();
        let arguments = Vec::from_iter(rest.split('`').next().unwrap().split(' '));
        self.scenario.cluster.kubectl(&arguments).run().succeeds();
    }
}

#[test]
fn an_older_file_changes_nothing_until_it_is_signed_again() {
    let publisher = Publisher::new();
    let scenario = &publisher.scenario;
    let old = publisher.revision(1);
    publisher.apply().run().succeeds();
    let old_time = publisher.accepted()["time"].take();
    let added = scenario.addon("b", &[scenario.map("b", "2")]);
    publisher.publish(&[maps(scenario, 2, &[]), added]);
    publisher.apply().run().succeeds();

    publisher.serve(&old);
    let mark = scenario.cluster.mark();
    let refused = publisher.apply().run().exits(1).logs(REPLAY);
    refused
        .logs(old_time.as_str().unwrap())
        .logs(publisher.accepted()["time"].as_str().unwrap());
    let diff = scenario
        .cluster
        .channels(&["diff", "channel", &scenario.channel()]);
    publisher.trusting(diff).run().says(REPLAY);
    assert_eq!(scenario.cluster.writes(mark), []);

    publisher.sign("channel.yaml");
    publisher.apply().run().succeeds();
    assert_eq!(scenario.live(), "changed=1 only1=1 same=0");
}

#[test]
fn a_signed_revert_waits_for_no_window_and_what_it_undid_cannot_be_replayed() {
    let publisher = Publisher::new();
    let scenario = &publisher.scenario;
    let gated = |number| [crate::fleet::closed(maps(scenario, number, &[]))];
    publisher.publish(&gated(1));
    publisher.apply().run().succeeds();
    let bad = publisher.publish(&gated(2));
    publisher
        .apply()
        .run()
        .succeeds()
        .prints("waits for a window");
    publisher.apply().args(["--now"]).run().succeeds();

    publisher.publish(&gated(1));
    publisher.apply().run().succeeds();
    publisher.serve(&bad);
    publisher
        .apply()
        .args(["--now"])
        .run()
        .exits(1)
        .logs(REPLAY);
    assert_eq!(scenario.live(), "changed=1 only1=1 same=0");
}

#[test]
fn a_newer_file_that_changes_nothing_is_remembered_once_and_not_by_a_preview() {
    let publisher = Publisher::new();
    let (scenario, cluster) = (&publisher.scenario, &publisher.scenario.cluster);
    let old = publisher.revision(1);
    for verb in ["diff", "apply"] {
        let preview = cluster.channels(&[verb, "channel", &scenario.channel()]);
        publisher
            .trusting(preview)
            .run()
            .prints(&scenario.name("a"));
    }
    assert_eq!(publisher.memory(), None);
    publisher.apply().run().succeeds();
    publisher.sign("channel.yaml");
    publisher.apply().run().succeeds();

    let [trusting, plain] = [publisher.apply(), scenario.command()].map(|idle| {
        let mark = cluster.mark();
        idle.run().succeeds();
        assert_eq!(cluster.writes(mark), []);
        cluster.requests(mark).len()
    });
    assert_eq!(trusting, plain);

    // The memory outlasts the addons.
    command(scenario, "delete", &["--yes"]).run().succeeds();
    publisher.serve(&old);
    let refused = publisher.apply().run().exits(1).logs(REPLAY);
    publisher.run_printed_command(&refused);
    publisher.apply().run().succeeds();
}

#[test]
fn another_channel_and_a_damaged_memory_are_refused_until_the_printed_command_is_run() {
    let publisher = Publisher::new();
    let text = publisher.revision(1);
    publisher.apply().run().succeeds();
    publisher.serve(&text.replace(r#""name": "test""#, r#""name": "staging""#));
    publisher.sign("channel.yaml");
    let refused = publisher.apply().run().exits(1);
    publisher.run_printed_command(&refused.logs("\"staging\"").logs("\"test\""));
    publisher.apply().run().succeeds();
    assert_eq!(publisher.accepted()["channel"], "staging");

    publisher.overwrite_memory("{");
    publisher.run_printed_command(&publisher.apply().run().exits(1).logs("is damaged"));
    publisher.apply().run().succeeds();

    let right = publisher.accepted();
    let wrong = testkit::merged(right.clone(), json!({"time": "9000-01-01T00:00:00Z"}));
    publisher.overwrite_memory(&wrong.to_string());
    publisher.apply().run().succeeds().logs("far ahead");
    assert_eq!(publisher.accepted(), right);
}

#[test]
fn older_overrides_are_refused_and_those_in_force_stay() {
    let publisher = Publisher::new();
    let scenario = &publisher.scenario;
    publisher.revision(1);
    let apply = || {
        publisher
            .apply()
            .args([scenario.files.path().join("site.yaml")])
    };
    let [old, _] = ["7", "8"].map(|value| {
        let patch = json!({"target": {"kind": "ConfigMap", "name": "same"}, "patch": {"data": {"value": value}}});
        let spec = json!({"overrides": [{"addon": scenario.name("a"), "patches": [patch]}]});
        let file = json!({"kind": "Addons", "metadata": {"name": "site"}, "spec": spec});
        scenario.files.write("site.yaml", format!("{file}\n"));
        let text = publisher.sign("site.yaml");
        apply().run().succeeds();
        text
    });
    scenario.files.write("site.yaml", old);
    apply().run().exits(1).logs(REPLAY);
    assert_eq!(scenario.value("same"), "8");
}

#[test]
fn a_rollback_that_is_due_goes_on_beside_a_replay() {
    let publisher = Publisher::new();
    let scenario = &publisher.scenario;
    let old = publisher.publish(&[app(scenario, 1)]);
    publisher.apply().run().succeeds();
    make_ready(scenario);
    publisher.publish(&[app(scenario, 2)]);
    leave_overdue(scenario, publisher.apply(), &scenario.name("a"));
    publisher.serve(&old);
    let outcome = publisher.apply().run().exits(1);
    outcome.logs(REPLAY).says("held at revision 1");
    assert_eq!(scenario.value("changed"), "1");
}

#[test]
fn a_runner_that_is_overtaken_neither_stores_nor_applies_its_file() {
    let publisher = Publisher::new();
    // The first race is to create the ConfigMap, and the second to update it.
    for number in [1, 3] {
        publisher.revision(number);
        let late = Stopped::before(&publisher.scenario, publisher.apply(), is_memory);
        publisher.revision(number + 1);
        publisher.apply().run().succeeds();
        let accepted = publisher.accepted();
        late.finish().exits(1).logs(REPLAY);
        assert_eq!(publisher.accepted(), accepted);
        assert_eq!(
            publisher.scenario.value("changed"),
            (number + 1).to_string()
        );
    }
}

#[test]
fn a_wait_does_not_go_on_with_a_file_that_has_been_superseded() {
    let publisher = Publisher::new();
    let scenario = &publisher.scenario;
    let dependent = scenario.addon("b", &[scenario.map("b", "1")]);
    let dependent = dependent.with("dependsOn", vec![scenario.name("a")]);
    let old = publisher.publish(&[app(scenario, 1), dependent]);
    let mut waiting = publisher.apply().args(["--wait"]).spawn();
    while_running(&mut waiting, "its wait", |run| {
        run.stdout().contains("Waiting for")
    });
    publisher.publish(&[app(scenario, 1)]);
    publisher.apply().run().succeeds();
    publisher.serve(&old);
    make_ready(scenario);
    waiting.wait().exits(1).logs(REPLAY);
    assert!(!scenario.has("ConfigMap", "b"));
}

#[test]
fn a_file_that_cannot_be_remembered_is_not_applied() {
    let publisher = Publisher::new();
    publisher.revision(1);
    let refused = run_refused(&publisher.scenario, publisher.apply(), 403, is_memory);
    refused.exits(1).logs("an older file could follow it");
    assert_eq!(publisher.scenario.live(), "");
}

#[test]
fn a_channel_can_neither_declare_nor_prune_what_the_cluster_remembers() {
    let publisher = Publisher::new();
    let scenario = &publisher.scenario;
    publisher.revision(1);
    publisher.apply().run().succeeds();
    let metadata = publisher.memory().unwrap()["metadata"].take();
    let name = metadata["name"].as_str().unwrap();
    publisher.publish(&[maps(scenario, 2, &[config_map("kube-system", name, "0")])]);
    let refused = publisher.apply().run().exits(1);
    refused.logs("take it out of the manifest");

    let kind = json!({"kind": "ConfigMap", "namespaces": ["kube-system"], "fieldSelector": format!("metadata.name={name}"),
        "labelSelector": "channels.addons.k8s.io/state"});
    publisher.publish(&[maps(scenario, 2, &[]).with("prune", json!({"kinds": [kind]}))]);
    publisher.apply().run().succeeds();
    assert_eq!(
        publisher.memory().unwrap()["metadata"]["uid"],
        metadata["uid"]
    );
}

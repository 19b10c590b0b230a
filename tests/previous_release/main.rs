//! The first release and this one on one cluster, as during a roll of the control plane.
//!
//! It needs the Git history, so it runs only when named: `cargo test --test previous_release`.

mod build;

use serde_json::json;
use testkit::{
    Action, Addon, ControlPlane, Outcome, Reply, Run, Running, Scenario, by_inventory, wait_for,
};

#[derive(Clone, Copy, Debug)]
enum Release {
    First,
    Current,
}

const BOTH_WAYS: [(Release, Release); 2] = [
    (Release::First, Release::Current),
    (Release::Current, Release::First),
];

impl Release {
    fn command(self, scenario: &Scenario, arguments: &[&str]) -> Run {
        let binary = match self {
            Self::First => build::BINARY.clone(),
            Self::Current => testkit::binary(),
        };
        Run::of(binary, arguments).env("KUBECONFIG", scenario.cluster.kubeconfig())
    }

    fn applying(self, scenario: &Scenario, addon: &Addon) -> Run {
        let channel = scenario.files.publish(std::slice::from_ref(addon));
        self.command(scenario, &["apply", "channel", &channel, "--yes"])
    }

    /// Applies the addon, and checks that just these objects were written.
    #[track_caller]
    fn writes(self, scenario: &Scenario, addon: &Addon, expected: &[&str]) -> Outcome {
        let mark = scenario.cluster.mark();
        let outcome = self.applying(scenario, addon).run().succeeds();
        let mut writes = scenario.object_writes(mark);
        writes.sort();
        assert_eq!(writes, expected, "{self:?}: {outcome}");
        outcome
    }
}

/// Revision 2 changes the ConfigMaps `a` and `b`, and drops `old`.
fn revision(scenario: &Scenario, value: &str) -> Addon {
    let mut objects = vec![
        scenario.map("a", value),
        scenario.map("b", value),
        scenario.object(
            "v1",
            "Secret",
            "secret",
            json!({"stringData": {"key": "value"}}),
        ),
        scenario.workload("Deployment", "app", "app", json!({})),
        scenario.crd(&["v1"]),
        scenario.widget("widget", json!({"spec": {"size": 1}})),
    ];
    objects.extend((value == "1").then(|| scenario.map("old", "1")));
    by_inventory(scenario.addon("addon", &objects))
}

const UPGRADE: [&str; 3] = [
    "delete configmaps/old",
    "patch configmaps/a",
    "patch configmaps/b",
];

#[test]
fn each_takes_over_what_the_other_installed() {
    for (one, other) in BOTH_WAYS {
        let scenario = Scenario::new();
        let [first, second] = ["1", "2"].map(|value| revision(&scenario, value));
        one.applying(&scenario, &first).run().succeeds();
        let mark = scenario.cluster.mark();
        assert_eq!(
            other.writes(&scenario, &first, &[]).stdout,
            "No update required\n"
        );
        // This release saves the revision that it finds.
        assert!(
            scenario
                .cluster
                .writes(mark)
                .iter()
                .all(|write| write.resource == "secrets")
        );
        let diff = other.command(&scenario, &["diff", "channel", &scenario.channel()]);
        assert_eq!(diff.run().succeeds().stdout, "");

        other.writes(&scenario, &second, &UPGRADE);
        one.writes(&scenario, &second, &[]);
        scenario.edit(
            "kubectl-edit",
            "ConfigMap",
            "a",
            json!({"data": {"value": "edited"}}),
        );
        one.writes(&scenario, &second, &[])
            .logs("changed by kubectl-edit");
        let name = scenario.name("addon");
        one.command(&scenario, &["delete", "addon", &name, "--yes"])
            .run()
            .succeeds();
        assert_eq!(
            (scenario.live(), scenario.states()),
            (String::new(), vec![])
        );
    }
}

#[test]
fn each_finishes_what_the_other_began() {
    for (one, other) in BOTH_WAYS {
        let scenario = Scenario::new();
        let proxy = scenario.cluster.proxy();
        proxy.on_request(|request| {
            match request.is_write() && request.path.ends_with("/configmaps/b") {
                true => Action::Reply(Reply::status(403, "injected")),
                false => Action::Pass,
            }
        });
        for (value, rest) in [
            ("1", &["patch configmaps/b"][..]),
            ("2", &["delete configmaps/old", "patch configmaps/b"]),
        ] {
            let addon = revision(&scenario, value);
            one.applying(&scenario, &addon)
                .env("KUBECONFIG", proxy.kubeconfig())
                .run()
                .exits(1);
            other.writes(&scenario, &addon, rest).prints("Updated");
            one.writes(&scenario, &addon, &[])
                .prints("No update required");
        }
        assert_eq!(scenario.live(), "a=2 b=2");
    }
}

#[test]
fn each_respects_and_ends_the_others_pause() {
    for (one, other) in BOTH_WAYS {
        let scenario = Scenario::new();
        let (name, second) = (scenario.name("addon"), revision(&scenario, "2"));
        one.applying(&scenario, &revision(&scenario, "1"))
            .run()
            .succeeds();
        one.command(&scenario, &["pause", "addon", &name])
            .run()
            .succeeds();
        other.writes(&scenario, &second, &[]).prints("it is paused");
        other
            .command(&scenario, &["resume", "addon", &name])
            .run()
            .succeeds();
        one.writes(&scenario, &second, &UPGRADE);
    }
}

#[test]
fn both_loops_stay_ready_through_upgrades_and_write_each_object_once() {
    let scenario = Scenario::on(ControlPlane::fresh());
    let first = revision(&scenario, "1");
    let runners = [Release::First, Release::Current].map(|release| {
        let runner = release
            .applying(&scenario, &first)
            .args(["--interval=100ms", "--drift=correct"])
            .serve();
        runner.wait_for_probe("/readyz", 200, "ok");
        runner
    });
    let let_passes_go_by = |runner: &Running| {
        let enough = runner.metric("channels_passes_total") + 4.0;
        wait_for("further passes", || {
            runner.metric("channels_passes_total") >= enough
        });
    };
    let back = [
        "patch configmaps/a",
        "patch configmaps/b",
        "patch configmaps/old",
    ];
    for (value, expected) in [("2", UPGRADE), ("1", back), ("2", UPGRADE), ("1", back)] {
        let (mark, addon) = (scenario.cluster.mark(), revision(&scenario, value));
        scenario.files.publish(std::slice::from_ref(&addon));
        wait_for("the record", || scenario.is_recorded("addon", &addon));
        runners.iter().for_each(let_passes_go_by);
        let mut writes = scenario.object_writes(mark);
        writes.sort();
        assert_eq!(writes, expected);
    }
    let mark = scenario.cluster.mark();
    runners.iter().for_each(let_passes_go_by);
    let mut writes = scenario.cluster.writes(mark);
    writes.retain(|write| write.resource != "events");
    assert_eq!(writes, []);
    for runner in runners {
        assert_eq!(
            runner.metric("channels_pass_errors_total"),
            0.0,
            "{}",
            runner.log()
        );
        runner.terminate().succeeds();
    }
}

#[test]
fn the_first_release_upgrades_and_drops_a_found_object_and_leaves_it_in_the_cluster() {
    let scenario = Scenario::new();
    scenario.api().apply(&testkit::merged(
        scenario.map("found", "theirs"),
        json!({"data": {"theirs": "1"}}),
    ));
    let addon =
        |names: &[&str], value| by_inventory(scenario.addon("addon", &scenario.maps(names, value)));
    Release::Current
        .applying(&scenario, &addon(&["a", "found"], "1"))
        .run()
        .succeeds();
    Release::First
        .applying(&scenario, &addon(&["a", "found"], "2"))
        .run()
        .succeeds();
    Release::First
        .applying(&scenario, &addon(&["a"], "3"))
        .run()
        .succeeds();
    assert_eq!(scenario.live(), "a=3 found=2");
    // The state no longer says that it was found, and the object still does.
    Release::Current
        .applying(&scenario, &addon(&["a"], "4"))
        .run()
        .succeeds()
        .prints("Release ConfigMap");
    assert_eq!(
        scenario.at("ConfigMap", "found", "/data"),
        json!({"theirs": "1", "value": "2"})
    );
}

#[test]
fn what_the_first_release_found_and_applied_stays_ours() {
    let scenario = Scenario::new();
    scenario.api().apply(&scenario.map("old", "theirs"));
    Release::First
        .applying(&scenario, &revision(&scenario, "1"))
        .run()
        .succeeds();
    Release::Current.writes(&scenario, &revision(&scenario, "2"), &UPGRADE);
}

#[test]
fn the_first_release_leaves_a_rollback_and_a_rollout_alone() {
    let scenario = Scenario::new();
    let (name, [first, second, third]) = (
        scenario.name("addon"),
        ["1", "2", "3"].map(|value| revision(&scenario, value)),
    );
    Release::First.applying(&scenario, &first).run().succeeds();
    Release::Current.writes(&scenario, &first, &[]);
    Release::First.writes(&scenario, &second, &UPGRADE);
    Release::Current
        .command(&scenario, &["rollback", "addon", &name, "--yes"])
        .run()
        .succeeds();
    for release in [Release::First, Release::Current] {
        release.writes(&scenario, &second, &[]);
    }
    assert_eq!(scenario.live(), "a=1 b=1 old=1");

    let status = json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1});
    scenario
        .api()
        .patch_status("Deployment", &scenario.ns, "app", &status);
    let runner = Release::Current
        .applying(&scenario, &third)
        .args(["--rollback-on-failure", "--interval=1h"])
        .serve();
    runner.wait_for_log("UpgradeFinished");
    Release::First
        .writes(&scenario, &third, &[])
        .never_says("paused");

    let stuck = by_inventory(scenario.addon(
        "addon",
        &[scenario.workload("Deployment", "new", "new", json!({}))],
    ));
    runner.terminate().succeeds();
    let runner = Release::Current
        .applying(&scenario, &stuck)
        .args(["--rollback-on-failure", "--interval=1h"])
        .serve();
    runner.wait_for_probe("/readyz", 200, "ok");
    Release::First.writes(&scenario, &stuck, &[]);
    assert_eq!(scenario.live(), "a=3 b=3");
}

#[test]
fn overrides_that_the_first_release_applied_without_are_put_back() {
    let scenario = Scenario::new();
    let patches = json!([{"target": {"name": "a"}, "patch": {"data": {"value": "mine"}}}]);
    let spec = json!({"kind": "Addons", "spec": {"overrides": [{"addon": scenario.name("addon"), "patches": patches}]}});
    let file = scenario.files.write("overrides.yaml", spec.to_string());
    let apply = |release: Release, value| {
        release
            .applying(&scenario, &revision(&scenario, value))
            .args([&file])
            .run()
    };
    apply(Release::Current, "1").succeeds();
    apply(Release::First, "1").exits(1);
    assert_eq!(scenario.live(), "a=mine b=1 old=1");
    apply(Release::First, "2").exits(1);
    assert_eq!(scenario.value("a"), "2");
    apply(Release::Current, "2").succeeds();
    assert_eq!(scenario.live(), "a=mine b=2");
}

#[test]
fn the_first_releases_bundled_channel_becomes_this_ones_in_one_apply() {
    for release in [Release::First, Release::Current] {
        let scenario = Scenario::on(ControlPlane::fresh());
        let unpack = format!(
            "git archive 04112b2 channels addons | tar -x -C {}",
            scenario.files.path().display()
        );
        assert!(
            std::process::Command::new("sh")
                .args(["-c", &unpack])
                .status()
                .unwrap()
                .success()
        );
        let apply = |release: Release, root: &str| {
            release
                .command(
                    &scenario,
                    &[
                        "apply",
                        "channel",
                        &format!("{root}/channels/stable.yaml"),
                        "--yes",
                    ],
                )
                .run()
                .succeeds()
        };
        apply(Release::First, scenario.files.path().to_str().unwrap());
        apply(release, env!("CARGO_MANIFEST_DIR"));
        assert_eq!(scenario.api().list("DaemonSet", "kube-flannel").len(), 1);
        apply(release, env!("CARGO_MANIFEST_DIR")).prints("No update required");
    }
}

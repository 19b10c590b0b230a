//! What the releases 04112b2 and e195dc7 stored opens whole in this one, and is moved at its first write.
//!
//! It needs the Git history, so it runs only when named: `cargo test --test previous_release`.

mod at_rest;
mod build;
mod in_progress;
#[path = "../cluster/lifecycle/interrupt.rs"]
#[expect(dead_code, reason = "the cluster tests use the rest")]
mod interrupt;
mod renders;
mod shared_maps;
mod side_by_side;

use serde_json::{Value, json};
use testkit::{Addon, Outcome, Run, Scenario, by_inventory};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Release {
    At(&'static str),
    Ours,
}

use Release::Ours;

const EARLIER: [Release; 2] = [Release::At(build::COMMITS[0]), E195DC7];
const E195DC7: Release = Release::At(build::COMMITS[1]);

impl Release {
    fn command(self, scenario: &Scenario, arguments: &[&str]) -> Run {
        let binary = match self {
            Self::At(commit) => build::binary(commit),
            Self::Ours => testkit::binary(),
        };
        Run::of(binary, arguments).env("KUBECONFIG", scenario.cluster.kubeconfig())
    }

    /// `VERB addon` on the scenario's addon.
    fn on_addon(self, scenario: &Scenario, verb: &str, flags: &[&str]) -> Run {
        self.command(scenario, &[verb, "addon", &scenario.name("addon")])
            .args(flags)
    }

    fn applying(self, scenario: &Scenario, addon: &Addon) -> Run {
        let channel = scenario.files.publish(std::slice::from_ref(addon));
        self.command(scenario, &["apply", "channel", &channel, "--yes"])
    }

    /// A scenario in which this release has installed revision 1.
    fn installed(self, scenario: Scenario) -> Scenario {
        self.applying(&scenario, &revision(&scenario, 1))
            .run()
            .succeeds();
        scenario
    }

    /// Applies the addon with success, and checks that just these objects were written.
    #[track_caller]
    fn writes(self, scenario: &Scenario, addon: &Addon, expected: &[&str]) -> Outcome {
        assert_writes(scenario, self.applying(scenario, addon), expected).succeeds()
    }
}

/// Runs it, and checks that just these objects were written.
#[track_caller]
fn assert_writes(scenario: &Scenario, run: Run, expected: &[&str]) -> Outcome {
    let mark = scenario.cluster.mark();
    let outcome = run.run();
    let mut writes = scenario.object_writes(mark);
    writes.sort();
    assert_eq!(writes, expected, "{outcome}");
    outcome
}

/// Each revision changes the ConfigMaps `a` and `b`. Only the first has `old`.
fn revision_with(scenario: &Scenario, number: u8, more: &[Value]) -> Addon {
    let value = number.to_string();
    let secret = json!({"stringData": {"key": "value"}});
    let mut objects = vec![
        scenario.map("a", &value),
        scenario.map("b", &value),
        scenario.object("v1", "Secret", "secret", secret),
        scenario.workload("Deployment", "app", "app", json!({})),
        scenario.crd(&["v1"]),
        scenario.widget("widget", json!({"spec": {"size": 1}})),
    ];
    if number == 1 {
        objects.push(scenario.map("old", "1"));
    }
    objects.extend_from_slice(more);
    by_inventory(scenario.addon("addon", &objects)).with("version", format!("{number}.0.0"))
}

fn revision(scenario: &Scenario, number: u8) -> Addon {
    revision_with(scenario, number, &[])
}

/// The writes from revision 1 to a later one, and back.
const UPGRADE: [&str; 3] = [
    "delete configmaps/old",
    "patch configmaps/a",
    "patch configmaps/b",
];
const DOWNGRADE: [&str; 3] = [
    "patch configmaps/a",
    "patch configmaps/b",
    "patch configmaps/old",
];

/// A rollback vouches for no Secret and no CRD, so the next revision may send those again.
fn is_resent_after_a_hold(write: &str) -> bool {
    write.starts_with("patch secrets/") || write.starts_with("patch customresourcedefinitions/")
}

const FIRST: &str = "a=1 b=1 old=1";
const SECOND: &str = "a=2 b=2";

/// Plays the controller of a Deployment that has not changed since it was made.
fn make_ready(scenario: &Scenario, deployment: &str) {
    let status = json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1});
    scenario
        .api()
        .patch_status("Deployment", &scenario.ns, deployment, &status);
}

/// The addon's row in the `status` of a release.
fn status(release: Release, scenario: &Scenario) -> Value {
    let run = release.command(scenario, &["status", &scenario.name("addon"), "-ojson"]);
    run.run().json()["addons"][0].take()
}

const PENDING_ANNOTATIONS: &str = "channels-pending-annotations";
const DUE_REVISIONS: &str = "channels-due-revisions";

fn shared_map(scenario: &Scenario, name: &str) -> Option<Value> {
    scenario.api().get("ConfigMap", "kube-system", name)
}

/// The record is the only annotation, and the ConfigMaps that addons shared have nothing of this one.
#[track_caller]
fn assert_moved(scenario: &Scenario) {
    let annotations = scenario.annotations();
    let keys = Vec::from_iter(annotations.as_object().unwrap().keys());
    assert_eq!(keys, [&format!("addons.k8s.io/{}", scenario.name("addon"))]);
    for name in [PENDING_ANNOTATIONS, DUE_REVISIONS] {
        let data = shared_map(scenario, name).unwrap_or_default()["data"].to_string();
        assert!(!data.contains(&scenario.ns), "{name}: {data}");
    }
}

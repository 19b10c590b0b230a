//! Where an addon stands after a kill, a failed request or a rival's write.

mod holds;
mod hook_guards;
mod hook_runs;
mod hooks_like_helm;
pub mod interrupt;
mod kills;
mod overrides;
mod protection;
mod rivals;
mod shared_objects;
mod sources;
mod webhooks;

use serde_json::{Value, json};
use testkit::{Addon, Run, Scenario};

use crate::hooks::{hook, job};
use crate::rollback::{app, command, make_ready, maps, roll_back};
use interrupt::*;

/// The live ConfigMaps of revisions 1 and 2 of `maps` and `app`.
const FIRST: &str = "changed=1 only1=1 same=0";
const SECOND: &str = "changed=2 only2=2 same=0";

const SOON: &str = "--rollback-on-failure=1s";
/// No test waits this long, so a rollback under it was not caused by the deadline.
const PATIENTLY: [&str; 2] = ["--rollback-on-failure=1h", "--min-ready=0s"];

/// Publishes the addon, and returns the command that applies it.
fn applying(scenario: &Scenario, addon: &Addon) -> Run {
    scenario.files.publish(std::slice::from_ref(addon));
    scenario.command()
}

/// Revisions 1 to `last` of `maps` have been applied in turn.
fn at_revision(last: u8) -> Scenario {
    let scenario = Scenario::new();
    for number in 1..=last {
        scenario.apply(&[maps(&scenario, number, &[])]).succeeds();
    }
    scenario
}

/// Revision 1 of `app` runs and is Ready.
fn ready() -> Scenario {
    let scenario = Scenario::new();
    scenario.apply(&[app(&scenario, 1)]).succeeds();
    make_ready(&scenario);
    scenario
}

/// Revision 2 of `app` has missed its deadline, and no pass has seen that yet.
fn overdue() -> Scenario {
    let scenario = ready();
    let apply = applying(&scenario, &app(&scenario, 2));
    leave_overdue(&scenario, apply, &scenario.name("a"));
    scenario
}

fn with_hooks(scenario: &Scenario, number: u8, hooks: &[Value]) -> Addon {
    maps(scenario, number, hooks).with("hooks", true)
}

fn secret(scenario: &Scenario, name: &str, value: &str) -> Value {
    scenario.object("v1", "Secret", name, json!({"data": {"key": value}}))
}

/// The addon's row in `status`.
fn status(scenario: &Scenario) -> Value {
    let arguments = ["status", &scenario.name("a"), "-ojson"];
    scenario.cluster.channels(&arguments).run().json()["addons"][0].take()
}

#[track_caller]
fn uid(scenario: &Scenario, kind: &str, name: &str) -> Value {
    scenario.at(kind, name, "/metadata/uid")
}

/// The objects are those of this revision, and `status` says that the addon is held there.
#[track_caller]
fn assert_held_at(scenario: &Scenario, number: u8) {
    assert_eq!(
        scenario.live(),
        format!("changed={number} only{number}={number} same=0")
    );
    let status = status(scenario);
    assert!(status["held"].is_object(), "{status:#}");
    assert_eq!(status["version"], format!("{number}.0.0"), "{status:#}");
}

/// The same, and applying the channel again changes no object.
#[track_caller]
fn assert_stays_held_at(scenario: &Scenario, number: u8) {
    assert_held_at(scenario, number);
    let mark = scenario.cluster.mark();
    let outcome = scenario.command().run().says("held at revision");
    assert_eq!(scenario.object_writes(mark), [""; 0], "{outcome}");
    assert_held_at(scenario, number);
}

//! Upgrades that wait for a window or for another cluster.

mod follow;
mod ready_since;
mod walk;
mod windows;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use testkit::{Addon, Outcome, Scenario};

/// A window of an hour that opens some hours from now, and the time at which it does.
pub fn window_in(hours: i64) -> (Value, String) {
    let opens = Timestamp::now() + SignedDuration::from_hours(hours);
    let [from, to] = [opens, opens + SignedDuration::from_hours(1)].map(|it| it.strftime("%H:%M"));
    let windows = json!([{"from": from.to_string(), "to": to.to_string()}]);
    (windows, opens.strftime("%FT%H:%M:00Z").to_string())
}

pub fn closed(addon: Addon) -> Addon {
    addon.with("windows", window_in(5).0)
}

/// Writes a file of overrides with this `spec`, and returns its path.
fn overrides(scenario: &Scenario, spec: Value) -> String {
    let file = json!({"kind": "Addons", "spec": spec}).to_string();
    let path = scenario.files.write("overrides.yaml", file);
    path.display().to_string()
}

fn status(scenario: &Scenario, flags: &[&str]) -> Outcome {
    let name = format!("{}/{}", scenario.ns, scenario.name("a"));
    let run = scenario.cluster.channels(&["status", &name]);
    run.args(flags).run()
}

fn row(scenario: &Scenario) -> Value {
    status(scenario, &["-ojson"]).json()["addons"][0].take()
}

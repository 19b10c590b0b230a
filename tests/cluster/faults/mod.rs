//! What `docs/guarantees.md` promises under faults, rivals and bad files.

mod absence;
mod files;
pub mod invariants;
mod kills;
mod network;
mod outages;
pub mod resettable;
mod runners;
mod secrets;
pub mod snapshot;
mod sops_leaks;
mod stalls;
mod state;
pub mod status;
pub mod subject;
mod sweep;
pub mod traffic;

use serde_json::{Value, json};
use testkit::{Action, Api, Proxy, Reply, Request};

const LEASE: &str = "kops-channels";

/// The seed of a test's random choices. It is printed, so a failure shows it.
fn seed() -> u64 {
    let seed = std::env::var("CHANNELS_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("CHANNELS_TEST_SEED={seed}");
    seed
}

fn is_lease(request: &Request) -> bool {
    request.path.contains("/namespaces/kube-system/leases")
}

fn is_state(request: &Request) -> bool {
    request.path.contains("/kube-system/configmaps")
}

fn refusal(code: u16) -> Action {
    Action::Reply(Reply::status(code, "injected"))
}

/// Sets a proxy's rule and withholds the Lease, so that a run which hangs or dies holds up no later
/// run.
pub fn inject(proxy: &Proxy, mut rule: impl FnMut(&Request) -> Action + Send + 'static) {
    proxy.on_request(move |request| match is_lease(request) {
        true => refusal(403),
        false => rule(request),
    });
}

fn lease_holder(api: &Api) -> String {
    let lease = api.get("Lease", "kube-system", LEASE).unwrap_or_default();
    let holder = lease["spec"]["holderIdentity"].as_str();
    holder.unwrap_or_default().to_owned()
}

fn node(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}})
}

fn crd(group: &str) -> Value {
    testkit::widgets_crd(group, &["v1"])
}

fn widget(group: &str, namespace: &str, name: &str) -> Value {
    let metadata = json!({"namespace": namespace, "name": name});
    json!({"apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": metadata, "spec": {"size": 1}})
}

//! `validate cluster` on a large cluster.

use serde_json::{Value, json};
use testkit::{ControlPlane, Scratch};

use crate::measure::{cost_of, median};
use crate::workload::apply;
use crate::{Options, floor};

pub fn report(options: &Options) {
    let count = options.shrunk(5000);
    let runs = options.runs;
    println!("\nvalidate cluster: {count} nodes with a critical pod each; medians of {runs}");
    let cluster = ControlPlane::start(Default::default());
    let objects = || (0..count).flat_map(|number| [node(number), pod(number)]);
    let specs = objects().map(|object| apply(&object));
    let statuses = objects().map(|object| {
        let mut request = apply(&object);
        request.path += "/status";
        request
    });
    floor::send(cluster.kubeconfig(), [specs.collect(), statuses.collect()]);

    let (home, mark) = (Scratch::create(), cluster.mark());
    let validate = ["validate", "cluster"];
    let costs: Vec<_> = (0..runs)
        .map(|_| cost_of(&options.binary, &validate, cluster.kubeconfig(), &home))
        .collect();
    println!(
        "{:.2} s, {:.1} MB at the peak, {} requests, {} failures",
        median(costs.iter().map(|cost| cost.seconds)),
        median(costs.iter().map(|cost| cost.megabytes)),
        cluster.requests(mark).len() / costs.len(),
        costs.iter().filter(|cost| cost.failed).count(),
    );
}

fn node(number: usize) -> Value {
    // The list of images is most of a real node's size.
    let images = (0..20).map(|image| {
        let name = format!("example.com/image-{image}@sha256:{}", "0".repeat(64));
        json!({"names": [name], "sizeBytes": 100_000_000})
    });
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": format!("node-{number}"),
            "labels": {"node-role.kubernetes.io/node": ""},
        },
        "status": {
            "conditions": [{"type": "Ready", "status": "True"}],
            "images": images.collect::<Value>(),
        },
    })
}

fn pod(number: usize) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": "kube-system", "name": format!("agent-{number}")},
        "spec": {
            "nodeName": format!("node-{number}"),
            "priorityClassName": "system-node-critical",
            "containers": [{"name": "agent", "image": "agent"}],
        },
        "status": {
            "phase": "Running",
            "containerStatuses": [{"name": "agent", "ready": true, "state": {"running": {}}}],
        },
    })
}

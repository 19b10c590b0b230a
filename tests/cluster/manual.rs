//! The commands in the README and the guide print what those pages show.

use std::path::Path;

use serde_json::{Value, json};
use testkit::{ChannelDir, ControlPlane, Fate, blocks, replay};

#[test]
fn the_readme_is_true() {
    let cluster = ControlPlane::fresh();
    let _nodes = cluster.start_nodes();
    replay(
        include_str!("../../README.md"),
        Path::new(env!("CARGO_MANIFEST_DIR")),
        Some(cluster.kubeconfig()),
    );
}

#[test]
fn the_guide_with_helm_sops_and_signing_is_true() {
    let (guide, files) = (include_str!("../../docs/guide.md"), ChannelDir::new());
    let mut kubeconfig =
        json!({"apiVersion": "v1", "kind": "Config", "clusters": [], "users": [], "contexts": []});
    let _clusters = ["dev", "staging", "production"].map(|name| {
        let cluster = ControlPlane::fresh();
        let nodes = cluster.start_nodes();
        nodes.decide(
            |pod| match pod["spec"]["containers"][0]["image"] == "busybox:1.3.8" {
                true => Fate::ImagePullBackOff,
                false => Fate::Run,
            },
        );
        let own: Value =
            serde_json::from_slice(&std::fs::read(cluster.kubeconfig()).unwrap()).unwrap();
        for (list, kind, content) in [
            ("clusters", "cluster", own["clusters"][0]["cluster"].clone()),
            ("users", "user", own["users"][0]["user"].clone()),
            (
                "contexts",
                "context",
                json!({"cluster": name, "user": name}),
            ),
        ] {
            let list = kubeconfig[list].as_array_mut().unwrap();
            list.push(json!({"name": name, kind: content}));
        }
        (nodes, cluster)
    });
    // Each file that the guide shows has its name in its first line.
    for block in blocks(guide, "yaml").chain(blocks(guide, "bash")) {
        let name = block.lines().next().unwrap().strip_prefix("# ").unwrap();
        files.write(name, block);
    }
    let kubeconfig = files.write("kubeconfig", kubeconfig.to_string());
    replay(guide, files.path(), Some(&kubeconfig));
}

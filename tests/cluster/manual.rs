//! The commands in the README and the tour print what those pages show.

use std::path::Path;

use testkit::{ChannelDir, ControlPlane, blocks, replay};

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
fn the_tour_with_helm_is_true() {
    let cluster = ControlPlane::fresh();
    let _nodes = cluster.start_nodes();
    let (tour, files) = (include_str!("../../docs/tour.md"), ChannelDir::new());
    for (file, block) in [
        "chart/Chart.yaml",
        "chart/templates/web.yaml",
        "overrides.yaml",
    ]
    .into_iter()
    .zip(blocks(tour, "yaml"))
    {
        files.write(file, block);
    }
    replay(tour, files.path(), Some(cluster.kubeconfig()));
}

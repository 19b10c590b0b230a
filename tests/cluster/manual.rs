//! The commands in the README and the tour print what those pages show.

use std::path::Path;

use testkit::{ChannelDir, ControlPlane, blocks, replay};

#[test]
fn the_readme_and_the_tour_are_true() {
    let cluster = ControlPlane::fresh();
    let _nodes = cluster.start_nodes();
    let (tour, files) = (include_str!("../../docs/tour.md"), ChannelDir::new());
    files.write("web-1.yaml", blocks(tour, "yaml").next().unwrap());
    replay(tour, files.path(), Some(cluster.kubeconfig()));
    replay(
        include_str!("../../README.md"),
        Path::new(env!("CARGO_MANIFEST_DIR")),
        Some(cluster.kubeconfig()),
    );
}

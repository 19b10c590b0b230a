//! `apply channel --wait`.

use testkit::{Addon, ChannelDir, ControlPlane, config_map, unique, wait_for};

use super::fixtures::*;

#[test]
fn wait_prints_a_line_for_each_change_and_ends_when_all_are_ready() {
    let (cluster, files, name) = (ControlPlane::shared(), ChannelDir::new(), unique("app"));
    let channel = files.publish(&[Addon::of(&name, &[deployment(&name)])]);
    let waiting = cluster
        .channels(&["apply", "channel", &channel, "--yes", "--wait"])
        .spawn();
    wait_for("the first line", || waiting.stdout().contains("NoStatus"));
    set_available(&cluster, &name, false);
    wait_for("the second line", || {
        waiting.stdout().contains("Unavailable")
    });
    set_available(&cluster, &name, true);
    let stdout = waiting.wait().succeeds().stdout;
    assert_eq!(
        stdout.split_once(&format!("Updated {name:?}\n")).unwrap().1,
        format!(
            "Waiting for {name:?}: Progressing: Deployment default/{name}: NoStatus: its controller has not reported yet\n\
             Waiting for {name:?}: Unhealthy: Deployment default/{name}: Unavailable: 0 of 1 pods available\n\
             {name:?} is Ready\n\
             Ready: 1 addon\n"
        )
    );
}

#[test]
fn a_timeout_names_what_is_not_ready_and_a_paused_addon_is_not_waited_for() {
    let (cluster, files) = (ControlPlane::shared(), ChannelDir::new());
    let (slow, quick) = (unique("slow"), unique("quick"));
    let channel = files.publish(&[
        Addon::of(&slow, &[deployment(&slow)]),
        Addon::of(&quick, &[config_map(NAMESPACE, &quick, "1")]),
    ]);
    let wait = cluster.channels(&["apply", "channel", &channel, "--yes", "--wait"]);
    // A busy machine may not have read the addons within so short a timeout.
    wait_for("a timeout that names the addon", || {
        let late = wait
            .clone()
            .args(["--timeout=1s", "-o", "json"])
            .run()
            .exits(1);
        assert!(
            late.json()["errors"]
                .to_string()
                .contains("timed out after 1s"),
            "{late}"
        );
        late.stderr.contains(&format!("waiting for {slow}\n")) && late.stderr.contains("NoStatus")
    });
    cluster
        .channels(&["pause", "addon", &slow])
        .run()
        .succeeds();
    wait.run().succeeds().prints("Ready: 1 addon; 1 paused");
}

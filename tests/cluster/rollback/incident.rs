//! `--only`, and versions in the output.

use testkit::{Scenario, by_inventory, words};

use super::*;

#[test]
fn only_acts_on_the_named_addons_and_prunes_nothing_that_another_declares() {
    let scenario = Scenario::new();
    scenario.apply(&[maps(&scenario, 1, &[])]).succeeds();
    let (a, b) = (scenario.name("a"), scenario.name("b"));
    let channel = [
        by_inventory(scenario.addon("b", &[scenario.map("only1", "b"), scenario.map("b", "b")])),
        maps(&scenario, 2, &[]).with("dependsOn", vec![b.clone()]),
    ];
    scenario
        .run("diff", &channel, &["--only", &a])
        .exits(1)
        .never_says("/b\n");
    scenario
        .run("apply", &channel, &["--yes", "--wait", "--only", &a])
        .succeeds()
        .logs("which --only leaves out and does not wait for")
        .prints("Ready: 1 addon");
    assert_eq!(scenario.live(), "changed=2 only1=1 only2=2 same=0");
    scenario
        .run("apply", &channel, &["--yes", "--only", &format!("{a}x")])
        .exits(1)
        .logs("did you mean");
    scenario
        .run("apply", &channel, &["--yes", "--only", &a, "--only", &b])
        .succeeds();
    assert_eq!(scenario.live(), "b=b changed=2 only1=b only2=2 same=0");
}

#[test]
fn versions_are_shown_wherever_kops_s_table_need_not_be_kept() {
    let scenario = Scenario::new();
    scenario.apply(&[maps(&scenario, 1, &[])]).succeeds();
    let preview = |flags: &[&str]| scenario.run("apply", &[maps(&scenario, 2, &[])], flags);
    assert_eq!(
        words(&preview(&[]).stdout)[0],
        ["NAME", "CURRENT", "UPDATE", "PKI"]
    );
    preview(&["-owide"]).prints("1.0.0 → 2.0.0");
    let addon = preview(&["-ojson"]).json()["addons"][0].take();
    assert_eq!(
        [&addon["currentVersion"], &addon["version"]],
        ["1.0.0", "2.0.0"]
    );
    let shown = testkit::on_terminal(
        120,
        scenario.cluster.kubeconfig(),
        &["apply", "channel", &scenario.channel()],
    );
    assert!(shown.contains("1.0.0 → 2.0.0"), "{shown}");
}

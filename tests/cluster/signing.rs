//! What a runner with `--trust` does with a file that fails.

use testkit::{Scenario, SigningKey, by_inventory};

#[test]
fn a_file_that_was_changed_after_signing_changes_and_removes_nothing() {
    let (scenario, key) = (Scenario::new(), SigningKey::new());
    let publish = |value: &str, names: &[&str]| {
        let addon = |name: &&str| by_inventory(scenario.addon(name, &[scenario.map(name, value)]));
        scenario
            .files
            .publish(&Vec::from_iter(names.iter().map(addon)))
    };
    let channel = publish("1", &["a", "b"]);
    let apply = || {
        let flags = ["--yes", "--remove-orphans", "--trust", &key.public()];
        scenario
            .cluster
            .channels(&["apply", "channel", &channel])
            .args(flags)
            .run()
    };
    apply().exits(1).logs("has no signature");
    assert!(!scenario.has("ConfigMap", "a"));
    key.sign(&channel);
    apply().succeeds();

    let signed = scenario.files.read("channel.yaml");
    let block = &signed[signed.find("# ---").unwrap()..];
    publish("2", &["a"]);
    let forged = format!(
        "{}\n{block}",
        scenario.files.read("channel.yaml").trim_end()
    );
    scenario.files.write("channel.yaml", forged);
    let mark = scenario.cluster.mark();
    apply().exits(1).logs("has changed since it was signed");
    assert_eq!(scenario.cluster.writes(mark), []);

    key.sign(&channel);
    apply().succeeds();
    assert_eq!(scenario.value("a"), "2");
    assert!(!scenario.has("ConfigMap", "b"));
}

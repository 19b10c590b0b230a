//! The diff of a real chart's upgrade can be read.

use std::path::Path;

use testkit::{Addon, ChannelDir, ControlPlane, by_inventory, channels};

#[test]
fn an_upgrade_of_cert_manager_fits_two_screens() {
    let (cluster, files) = (ControlPlane::fresh(), ChannelDir::new());
    let [old, new] = ["1.18.2", "1.19.5"].map(|version| {
        let file = format!("../shared/data/upstream/cert-manager-{version}.yaml");
        let manifest = std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join(file));
        let addon = Addon::new("cert-manager", manifest.expect("the shared data"))
            .with("namespace", "cert-manager")
            .with("version", version)
            .with("recreate", true);
        files.publish_as(&format!("{version}.yaml"), &[by_inventory(addon)])
    });
    let apply = ["apply", "channel", &old, "--yes"];
    cluster.channels(&apply).run().succeeds();
    for run in [
        cluster.channels(&["diff", "channel", &new]),
        channels(&["diff", "channel", &new, "--against", &old]),
    ] {
        let outcome = run.run().exits(1).never_says("could lose data");
        let text = outcome
            .prints("CRD issuers.cert-manager.io: fields: 3 added, 2 changed")
            .prints("grants the Role cert-manager-tokenrequest")
            .prints("deletes RoleBinding")
            .stdout;
        assert!(text.lines().count() <= 100, "{text}");
    }
}

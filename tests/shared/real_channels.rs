//! Channels as kOps renders them, each on a control plane of its own.

use testkit::{ControlPlane, wait_for};

fn converges(name: &str) {
    let channel = format!(
        "{}/../shared/data/kops-channels/{name}/bootstrap-channel.yaml",
        env!("CARGO_MANIFEST_DIR")
    );
    let addons = std::fs::read_to_string(&channel)
        .expect("the shared data")
        .matches("manifestHash:")
        .count();
    let cluster = ControlPlane::fresh();
    let run = |verb, flags: &[&str]| {
        cluster
            .channels(&[verb, "channel", &channel])
            .args(flags)
            .run()
    };
    run("diff", &[]).exits(1);
    assert_eq!(
        run("apply", &["--yes"])
            .succeeds()
            .stdout
            .matches("Updated")
            .count(),
        addons
    );
    let mark = cluster.mark();
    assert_eq!(
        run("apply", &["--yes"]).succeeds().stdout,
        "No update required\n"
    );
    assert!(cluster.writes(mark).is_empty());

    cluster.start_controllers();
    let api = cluster.api();
    wait_for("the controllers to act on every workload", || {
        let workloads = [api.list("Deployment", ""), api.list("DaemonSet", "")].concat();
        let is_aggregated = api
            .get("ClusterRole", "", "view")
            .is_some_and(|role| role["rules"][0].is_object());
        is_aggregated
            && workloads
                .iter()
                .all(|workload| workload["status"]["observedGeneration"].is_number())
    });
    assert_eq!(run("diff", &[]).succeeds().stdout, "");

    // What kOps would have left is this without our state.
    cluster
        .kubectl(&[
            "delete",
            "configmaps",
            "-n",
            "kube-system",
            "-l",
            "channels.addons.k8s.io/state",
            "--wait=false",
        ])
        .run()
        .succeeds();
    let mark = cluster.mark();
    assert_eq!(
        run("apply", &["--yes"])
            .succeeds()
            .never_says("drift")
            .stdout,
        "No update required\n"
    );
    let writes = cluster.writes(mark);
    assert_eq!(
        writes
            .iter()
            .filter(|write| write.resource != "leases")
            .count(),
        addons
    );
    assert!(
        writes
            .iter()
            .all(|write| write.resource == "leases" || write.name.starts_with("channels-"))
    );
    assert_eq!(run("diff", &[]).succeeds().stdout, "");
}

macro_rules! channels {
    ($($test:ident: $name:literal,)*) => {$(
        #[test]
        fn $test() {
            converges($name);
        }
    )*};
}

channels! {
    many_addons: "many-addons",
    many_addons_gce: "many-addons-gce",
    minimal_dns_none: "minimal-dns-none",
    minimal_hetzner: "minimal_hetzner",
    privatecilium: "privatecilium",
    privateflannel: "privateflannel",
}

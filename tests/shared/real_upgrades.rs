//! Channels as kOps renders them are installed, upgraded, broken and rolled back.

use std::collections::BTreeSet;
use std::fs::{create_dir_all, read_to_string, write};
use std::path::Path;

use serde_json::Value;
use testkit::{ChannelDir, ControlPlane, Fate, digest, wait_for};

/// Copies the channel, with every image taken from `registry`. Returns its URL.
fn publish(name: &str, registry: &str, to: &Path) -> String {
    let from = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../shared/data/kops-channels")
        .join(name);
    let original = read_to_string(from.join("bootstrap-channel.yaml")).expect("the shared data");
    let values = |key: &'static str| {
        original
            .lines()
            .filter_map(move |line| Some(line.split_once(key)?.1))
    };
    let mut channel = original.clone();
    for (file, hash) in values(" manifest: ").zip(values(" manifestHash: ")) {
        let manifest = read_to_string(from.join(file)).unwrap();
        let line = |line: &str| match line.trim_start_matches([' ', '-']).strip_prefix("image: ") {
            Some(image) => {
                line.replace(image, &format!("{registry}/{}", image.trim_matches('"'))) + "\n"
            }
            None => format!("{line}\n"),
        };
        // With so few nodes, a second pod that needs a port of its host could never be scheduled.
        let manifest = manifest.replace("hostNetwork: true", "hostNetwork: false");
        let lines = manifest
            .lines()
            .filter(|it| !it.trim_start().starts_with("hostPort:"));
        let manifest: String = lines.map(line).collect();
        channel = channel.replace(hash, &digest(&manifest));
        create_dir_all(to.join(file).parent().unwrap()).unwrap();
        write(to.join(file), manifest).unwrap();
    }
    write(to.join("channel.yaml"), channel).unwrap();
    to.join("channel.yaml").display().to_string()
}

fn workloads(addon: &Value) -> impl Iterator<Item = &Value> {
    let objects = addon["objects"].as_array().unwrap().iter();
    objects.filter(|it| it["kind"] == "Deployment" || it["kind"] == "DaemonSet")
}

fn upgrades_and_rolls_back(name: &str) {
    let (cluster, files) = (ControlPlane::fresh(), ChannelDir::new());
    let kubelets = cluster.start_nodes();
    kubelets.decide(
        |pod| match pod["spec"].to_string().contains("broken.test/") {
            true => Fate::CrashLoop,
            false => Fate::Run,
        },
    );
    let apply = |registry, flag| {
        let channel = publish(name, registry, files.path());
        cluster
            .channels(&[
                "apply",
                "channel",
                &channel,
                "--yes",
                "--min-ready=1s",
                flag,
            ])
            .run()
    };
    let registries = |addon: &Value| -> BTreeSet<String> {
        let registry = |it: &Value| {
            let [kind, namespace, name] =
                ["kind", "namespace", "name"].map(|key| it[key].as_str().unwrap());
            let live = cluster.api().get(kind, namespace, name).unwrap();
            let image = live["spec"]["template"]["spec"]["containers"][0]["image"].as_str();
            image.unwrap().split('/').next().unwrap().to_owned()
        };
        workloads(addon).map(registry).collect()
    };
    let status = || cluster.channels(&["status", "-o", "json"]).run().json();
    apply("first.test", "--drift=report").succeeds();
    wait_for("the workloads", || {
        let status = status();
        let addons = status["addons"].as_array().unwrap().iter();
        addons.flat_map(workloads).all(|it| it["health"] == "Ready")
    });
    let good = apply("second.test", "--rollback-on-failure=2m")
        .succeeds()
        .never_says("The cluster has changed");
    let bad = apply("broken.test", "--rollback-on-failure=3s").exits(1);

    let status = status();
    let mut held = 0;
    for addon in status["addons"].as_array().unwrap() {
        let (name, registries) = (addon["name"].as_str().unwrap(), registries(addon));
        // It has an OnDelete DaemonSet, or a certificate that nothing here can issue.
        let excused = format!("{name:?}: the upgrade is not protected");
        if registries.is_empty() || good.stderr.contains(&excused) {
            assert_eq!(addon["held"], Value::Null, "{name}");
            continue;
        }
        assert!(
            good.stdout
                .contains(&format!("Finished the upgrade of {name:?}")),
            "{name}: {good}"
        );
        assert_eq!(addon["held"]["automatic"], true, "{name}: {bad}");
        assert_eq!(registries, ["second.test".to_owned()].into(), "{name}");
        held += 1;
    }
    assert!(held >= 3, "{status:#}");

    let mark = cluster.mark();
    apply("broken.test", "--drift=correct")
        .exits(1)
        .logs("it is held at revision 2");
    assert_eq!(cluster.writes(mark), []);
    apply("third.test", "--drift=report")
        .succeeds()
        .never_says("is held");
}

macro_rules! channels {
    ($($test:ident: $name:literal,)*) => {$(
        #[test]
        fn $test() {
            upgrades_and_rolls_back($name);
        }
    )*};
}

channels! {
    many_addons_gce: "many-addons-gce",
    minimal_dns_none: "minimal-dns-none",
    minimal_hetzner: "minimal_hetzner",
    privatecilium: "privatecilium",
    privateflannel: "privateflannel",
    many_addons: "many-addons",
}

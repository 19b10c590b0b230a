//! Addons as their projects publish them, each on a control plane of its own with its controllers.

use testkit::{Addon, ControlPlane, Scenario, by_inventory};

fn upstream(file: &str) -> Addon {
    let path = format!(
        "{}/../shared/data/upstream/{file}.yaml",
        env!("CARGO_MANIFEST_DIR")
    );
    by_inventory(Addon::new(
        "addon",
        std::fs::read(path).expect("the shared data"),
    ))
}

fn installs_upgrades_goes_back_and_is_removed(namespace: &str, files: &[&str]) {
    let scenario = Scenario::on(ControlPlane::fresh());
    scenario.cluster.start_controllers();
    let back = files.first().filter(|_| files.len() > 1);
    for file in files.iter().chain(back) {
        let addon = upstream(file);
        // A chart's Jobs name its version, and a Job's template is immutable.
        let addon = [addon.with("namespace", namespace).with("recreate", true)];
        scenario.diff(&addon).exits(1);
        scenario.apply(&addon).succeeds().prints("Updated");
        assert_eq!(scenario.diff(&addon).succeeds().stdout, "", "{file}");
        assert!(
            scenario
                .api()
                .list("Job", "")
                .iter()
                .all(|job| !job["metadata"]["name"].to_string().contains("uninstall"))
        );
    }
    let removal = scenario
        .cluster
        .channels(&["delete", "addon", "addon", "--yes"])
        .run();
    println!("{}", removal.succeeds().prints("Removed"));
    for kind in [
        "Deployment",
        "DaemonSet",
        "Job",
        "ValidatingWebhookConfiguration",
        "MutatingWebhookConfiguration",
    ] {
        assert_eq!(scenario.api().list(kind, "").len(), 0, "{kind}");
    }
    scenario
        .cluster
        .channels(&["get", "addons"])
        .run()
        .succeeds()
        .prints("No managed addons");
}

macro_rules! addons {
    ($($test:ident: $namespace:literal $files:expr,)*) => {$(
        #[test]
        fn $test() {
            installs_upgrades_goes_back_and_is_removed($namespace, &$files);
        }
    )*};
}

addons! {
    aws_cloud_controller_manager: "kube-system" ["aws-cloud-controller-manager"],
    cert_manager: "cert-manager" ["cert-manager-1.18.2", "cert-manager-1.19.5"],
    flannel: "kube-system" ["flannel-0.27.4"],
    gatekeeper: "kube-system" ["gatekeeper-3.21.0", "gatekeeper-3.22.2"],
    ingress_nginx: "ingress-nginx" ["ingress-nginx-4.12.1", "ingress-nginx-4.13.3"],
    longhorn: "longhorn-system" ["longhorn-1.5.4"],
}

#[test]
fn cert_manager_is_rolled_back_with_its_source_gone_and_a_certificate_intact() {
    let scenario = Scenario::on(ControlPlane::fresh());
    let api = scenario.api();
    let image = || {
        api.get("Deployment", "cert-manager", "cert-manager")
            .unwrap()["spec"]["template"]["spec"]["containers"][0]["image"]
            .to_string()
    };
    for version in ["1.18.2", "1.19.5"] {
        let addon = upstream(&format!("cert-manager-{version}"))
            .with("namespace", "cert-manager")
            // Its startup check is a Job, whose template cannot change.
            .with("recreate", true)
            .with("version", version);
        scenario.apply(&[addon]).succeeds();
        assert!(image().contains(version));
    }
    // Nothing serves the webhook here.
    for kind in [
        "ValidatingWebhookConfiguration",
        "MutatingWebhookConfiguration",
    ] {
        api.delete(kind, "", "cert-manager-webhook");
    }
    let spec = serde_json::json!({"spec": {"secretName": "tls", "dnsNames": ["example.com"], "issuerRef": {"name": "ca"}}});
    let certificate = scenario.object("cert-manager.io/v1", "Certificate", "users", spec);
    let path = format!("{}?fieldManager=user", api.path_of(&certificate));
    let before = testkit::wait_for_value("admission to forget the webhook", || {
        let (code, object) = api.send(
            reqwest::Method::PATCH,
            &path,
            Some(("application/apply-patch+yaml", &certificate)),
        );
        (code < 300).then_some(object)
    });
    std::fs::remove_dir_all(scenario.files.path().join("addon")).unwrap();
    std::fs::remove_file(scenario.channel()).unwrap();

    let rollback = scenario
        .cluster
        .channels(&["rollback", "addon", "addon", "--yes", "-owide"])
        .run();
    println!(
        "{}",
        rollback
            .succeeds()
            .prints("1.19.5 → 1.18.2")
            .prints("leaves a CRD as it is")
    );
    assert!(image().contains("1.18.2"));
    assert_eq!(
        scenario.get("Certificate.cert-manager.io", "users"),
        Some(before)
    );
}

#[test]
fn ingress_nginx_installs_and_upgrades_with_its_hooks_in_order() {
    let scenario = Scenario::on(ControlPlane::fresh());
    let _nodes = scenario.cluster.start_nodes();
    for version in ["4.12.1", "4.13.3"] {
        let addon = upstream(&format!("ingress-nginx-{version}"))
            .with("namespace", "ingress-nginx")
            .with("hooks", true);
        let mark = scenario.cluster.mark();
        scenario.files.publish(std::slice::from_ref(&addon));
        let runner = scenario.command().args(["--interval=1h"]).serve();
        runner.wait_for_log("applied and recorded");
        let writes = scenario.object_writes(mark);
        let order = [
            "patch rolebindings/ingress-nginx-admission",
            "patch jobs/ingress-nginx-admission-create",
            "delete jobs/ingress-nginx-admission-create",
            "patch deployments/ingress-nginx-controller",
            "patch validatingwebhookconfigurations/ingress-nginx-admission",
            "patch jobs/ingress-nginx-admission-patch",
        ];
        assert!(
            order
                .map(|write| writes.iter().position(|it| it == write).expect(write))
                .is_sorted(),
            "{writes:#?}"
        );
        assert_eq!(
            runner.metric("channels_pass_errors_total"),
            0.0,
            "{}",
            runner.log()
        );
        assert_eq!(
            scenario
                .api()
                .get("ClusterRole", "", "ingress-nginx-admission"),
            None
        );
        assert_eq!(scenario.diff(&[addon]).succeeds().stdout, "");
    }
}

#[test]
fn the_bundled_addons_take_the_place_of_upstreams_and_weaken_nothing() {
    let cluster = ControlPlane::fresh();
    let (api, root) = (cluster.api(), env!("CARGO_MANIFEST_DIR"));
    api.apply(&testkit::namespace("cert-manager"));
    for file in [
        "flannel-0.27.4",
        "aws-cloud-controller-manager",
        "cert-manager-1.18.2",
    ] {
        cluster
            .kubectl(&[
                "apply",
                "--server-side",
                "-f",
                &format!("{root}/../shared/data/upstream/{file}.yaml"),
            ])
            .run()
            .succeeds();
    }
    api.patch(
        "ConfigMap",
        "kube-flannel",
        "kube-flannel-cfg",
        &serde_json::json!({"data": {"net-conf.json": "theirs"}}),
    );
    let facts = || {
        let names = |list: &serde_json::Value| {
            Vec::from_iter(
                list.as_array()
                    .into_iter()
                    .flatten()
                    .map(|it| it["name"].clone()),
            )
        };
        let workloads = [api.list("DaemonSet", ""), api.list("Deployment", "")]
            .concat()
            .into_iter()
            .map(|it| {
                let pod = &it["spec"]["template"]["spec"];
                serde_json::json!([
                    it["metadata"]["uid"],
                    names(&pod["containers"]),
                    names(&pod["initContainers"]),
                    pod["serviceAccountName"]
                ])
            });
        let crds = api
            .list("CustomResourceDefinition", "")
            .into_iter()
            .map(|it| it["metadata"]["generation"].clone());
        Vec::from_iter(workloads.chain(crds))
    };
    let before = facts();
    cluster
        .channels(&[
            "apply",
            "channel",
            &format!("{root}/channels/stable.yaml"),
            "--yes",
        ])
        .run()
        .succeeds();
    assert_eq!(facts(), before);
    assert_eq!(
        api.get("ConfigMap", "kube-flannel", "kube-flannel-cfg")
            .unwrap()["data"]["net-conf.json"],
        "theirs"
    );
}

//! Real charts are installed and upgraded by Helm and by us, and the two clusters are compared.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use testkit::{BesideHelm, Objects, assert_chains, differences};

/// Each with its two versions and its optional features. The one whose webhook refuses every
/// Ingress while no pod runs comes last.
const CHARTS: [(&str, [&str; 2], &str); 7] = [
    (
        "cilium",
        ["1.18.2", "1.18.3"],
        "hubble.relay.enabled=true,hubble.ui.enabled=true,ingressController.enabled=true,prometheus.enabled=true,\
         prometheus.serviceMonitor.enabled=true,clustermesh.useAPIServer=true,operator.podDisruptionBudget.enabled=true",
    ),
    (
        "external-dns",
        ["1.20.0", "1.21.1"],
        "serviceMonitor.enabled=true,namespaced=true,interval=5m",
    ),
    (
        "grafana",
        ["10.5.9", "10.5.15"],
        "podDisruptionBudget.minAvailable=1,autoscaling.enabled=true,ingress.enabled=true,persistence.enabled=true,\
         serviceMonitor.enabled=true,imageRenderer.enabled=true,networkPolicy.enabled=true,sidecar.dashboards.enabled=true",
    ),
    (
        "traefik",
        ["37.1.0", "37.2.0"],
        "metrics.prometheus.serviceMonitor.enabled=true,podDisruptionBudget.enabled=true,podDisruptionBudget.minAvailable=1,\
         ingressRoute.dashboard.enabled=true,providers.kubernetesGateway.enabled=true,persistence.enabled=true",
    ),
    (
        "metrics-server",
        ["3.12.2", "3.13.0"],
        "podDisruptionBudget.enabled=true,podDisruptionBudget.minAvailable=1,addonResizer.enabled=true,metrics.enabled=true,\
         serviceMonitor.enabled=true,tls.type=helm,apiService.insecureSkipTLSVerify=false",
    ),
    (
        "keda",
        ["2.18.3", "2.19.0"],
        "prometheus.operator.enabled=true,prometheus.operator.serviceMonitor.enabled=true,podDisruptionBudget.operator.minAvailable=1,\
         rbac.aggregateToDefaultRoles=true",
    ),
    (
        "ingress-nginx",
        ["4.14.0", "4.15.1"],
        "controller.metrics.enabled=true,controller.metrics.serviceMonitor.enabled=true,controller.autoscaling.enabled=true,\
         controller.autoscaling.minReplicas=2,defaultBackend.enabled=true,controller.networkPolicy.enabled=true",
    ),
];

/// Two installs by Helm would differ here too.
fn is_generated(path: &str) -> bool {
    let ends = [
        ".crt",
        ".key",
        ".caBundle",
        ".admin-password",
        ".checksum/secret",
    ];
    ends.iter().any(|end| path.ends_with(end))
}

fn assert_certificates_chain(objects: &Objects) {
    for secret in objects.values().filter(|it| it["kind"] == "Secret") {
        let text = |key: &str| {
            let bytes = BASE64_STANDARD.decode(secret["data"][key].as_str()?).ok()?;
            String::from_utf8(bytes).ok()
        };
        if let [Some(ca), Some(certificate), Some(key)] = ["ca.crt", "tls.crt", "tls.key"].map(text)
        {
            assert_chains(&ca, &certificate, &key);
        }
    }
}

/// `features` says which of the two versions have the optional ones on.
fn compare(pair: &mut BesideHelm, charts: &[(&str, [&str; 2], &str)], features: [bool; 2]) {
    for (name, versions, options) in charts {
        let mut states = Vec::new();
        for (version, has_features) in versions.iter().zip(features) {
            let root = env!("CARGO_MANIFEST_DIR");
            let chart = format!("{root}/../shared/data/charts/{name}-{version}.tgz");
            let flags: &[&str] = if has_features {
                &["--set", options]
            } else {
                &[]
            };
            pair.release(name, &chart, flags);
            let [theirs, ours] = pair.objects();
            let mut differing = differences([&theirs, &ours]);
            differing.retain(|path| !is_generated(path));
            assert_eq!(differing, BTreeSet::new(), "{name} {version}");
            let workload = format!(" {name}/{name}");
            assert!(
                ours.iter()
                    .any(|(key, it)| key.contains(&workload) && it["kind"] == "Deployment")
            );
            assert_certificates_chain(&ours);
            states.push([theirs, ours]);
        }
        let [by_helm, by_us] = [0, 1].map(|side| differences([&states[0][side], &states[1][side]]));
        let rotated = Vec::from_iter(by_us.difference(&by_helm));
        assert!(
            !by_us.is_empty() && rotated.is_empty(),
            "{name}: {rotated:?}"
        );
        pair.leave_out(&states[1][1]);
    }
    pair.channels(&["render", "channel", "channel.yaml", "--check"])
        .succeeds();
}

fn with_service_monitors() -> BesideHelm {
    let pair = BesideHelm::start();
    let mut crd = testkit::widgets_crd("monitoring.coreos.com", &["v1"]);
    crd["metadata"]["name"] = "servicemonitors.monitoring.coreos.com".into();
    crd["spec"]["names"] = json!({"kind": "ServiceMonitor", "plural": "servicemonitors"});
    pair.theirs.api().apply(&crd);
    pair.theirs.api().wait_for_kind("ServiceMonitor");
    pair.files.write("monitors.json", crd.to_string());
    pair.channels(&[
        "add",
        "addon",
        "monitors",
        "--to=channel.yaml",
        "--manifest=monitors.json",
    ])
    .succeeds();
    pair
}

#[test]
fn with_their_defaults() {
    compare(&mut BesideHelm::start(), &CHARTS, [false, false]);
}

#[test]
fn with_their_optional_features() {
    compare(&mut with_service_monitors(), &CHARTS, [true, true]);
}

#[test]
fn with_features_that_an_upgrade_turns_on_or_off() {
    let mut pair = with_service_monitors();
    compare(&mut pair, &CHARTS[..1], [false, true]);
    compare(&mut pair, &CHARTS[1..2], [true, false]);
}

//! What operators mostly do: `diff`, upgrade, and apply with nothing to do.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::json;
use testkit::{Addon, ChannelDir, ControlPlane, Scratch, namespace};

use crate::measure::{Cost, cost_of, median};
use crate::workload::Workload;
use crate::{Options, ROOT};

const VERSIONS: [&str; 2] = ["1.18.2", "1.19.5"];

/// By what was done, and by whom.
type Samples = BTreeMap<(&'static str, &'static str), Vec<Cost>>;

/// Each contestant has a control plane of its own, on which it goes back and forth between the two
/// versions. Only the way up is timed. Helm gets the same manifests as a chart with no templating.
pub fn cert_manager(options: &Options) {
    println!(
        "\ncert-manager {} to {}; medians of {}",
        VERSIONS[0], VERSIONS[1], options.runs
    );
    let (files, home) = (ChannelDir::new(), Scratch::create());
    let [old, new] = VERSIONS.map(|version| {
        let manifest = Path::new(ROOT).join(format!(
            "../shared/data/upstream/cert-manager-{version}.yaml"
        ));
        let text = std::fs::read_to_string(manifest).expect("cert-manager in ../shared");
        // Helm would wait for a hook's Job, which no kubelet runs here.
        let documents: Vec<_> = text
            .split("\n---\n")
            .filter(|it| !it.contains("helm.sh/hook"))
            .collect();
        let text = documents.join("\n---\n");
        home.write(
            &format!("{version}/Chart.yaml"),
            format!("apiVersion: v2\nname: cert-manager\nversion: {version}\n"),
        );
        let manifest = home.write(&format!("{version}/templates/all.yaml"), &text);
        let channel = files.publish_as(
            &format!("channel-{version}.yaml"),
            &[Addon::new("cert-manager", text).with("version", version)],
        );
        [
            channel,
            manifest.display().to_string(),
            home.path().join(version).display().to_string(),
        ]
    });
    let (kubectl, helm) = (
        testkit::kubernetes_tool("kubectl"),
        testkit::helm_directory().join("helm"),
    );
    let clusters = [(); 3].map(|()| ControlPlane::start(Default::default()));
    clusters
        .iter()
        .for_each(|it| _ = it.api().apply(&namespace("cert-manager")));
    let run = |who: usize, program: &Path, arguments: &[&str]| {
        cost_of(program, arguments, clusters[who].kubeconfig(), &home)
    };
    let ours = |to: &[String; 3]| run(0, &options.binary, &["apply", "channel", &to[0], "--yes"]);
    let with_kubectl = |to: &[String; 3]| {
        run(
            1,
            &kubectl,
            &["apply", "--server-side", "--validate=false", "-f", &to[1]],
        )
    };
    let with_helm = |to: &[String; 3]| {
        run(
            2,
            &helm,
            &[
                "upgrade",
                "--install",
                "cert-manager",
                &to[2],
                "-n",
                "cert-manager",
            ],
        )
    };
    let mut samples = Samples::new();
    let mut note = |what, who, cost| samples.entry((what, who)).or_default().push(cost);
    for _ in 0..options.runs {
        assert!(
            !ours(&old)
                .then(with_kubectl(&old))
                .then(with_helm(&old))
                .failed
        );
        clusters.iter().for_each(make_ready);
        note(
            "diff",
            "ours",
            run(0, &options.binary, &["diff", "channel", &new[0]]),
        );
        note(
            "diff",
            "kubectl",
            run(1, &kubectl, &["diff", "--server-side", "-f", &new[1]]),
        );
        note("upgrade", "ours", ours(&new));
        note("upgrade", "kubectl", with_kubectl(&new));
        note("upgrade", "helm", with_helm(&new));
    }
    print_table(&samples);
}

/// Plays the Deployments' controller. A healthy revision that no runner has seen Ready is our
/// slowest case, since the history has to know whether a rollback may return to it.
fn make_ready(cluster: &ControlPlane) {
    for deployment in cluster.api().list("Deployment", "cert-manager") {
        let metadata = &deployment["metadata"];
        let status = json!({"observedGeneration": metadata["generation"], "replicas": 1,
            "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1});
        let name = metadata["name"].as_str().expect("a name");
        cluster
            .api()
            .patch_status("Deployment", "cert-manager", name, &status);
    }
}

pub fn nothing_to_do(options: &Options, workload: &Workload) {
    println!(
        "\n{}, already installed; medians of {}",
        workload.title, options.runs
    );
    let (home, clusters) = (
        Scratch::create(),
        [(); 2].map(|()| ControlPlane::start(Default::default())),
    );
    let ours =
        |arguments: &[&str]| cost_of(&options.binary, arguments, clusters[0].kubeconfig(), &home);
    let kubectl = |flags: &[&str]| {
        let mut arguments: Vec<String> = flags.iter().map(|it| (*it).to_owned()).collect();
        // With no kubelet, the webhooks of the last stage would refuse whatever kubectl sends again.
        arguments.extend(
            workload
                .lists
                .iter()
                .take(2)
                .map(|list| format!("--filename={}", list.display())),
        );
        cost_of(
            &testkit::kubernetes_tool("kubectl"),
            &arguments,
            clusters[1].kubeconfig(),
            &home,
        )
    };
    let (apply, kubectl_apply) = (
        ["apply", "channel", &workload.channel, "--yes"],
        ["apply", "--server-side", "--validate=false"],
    );
    ours(&apply);
    // kubectl finds the kinds of new CRDs only on its second run.
    kubectl(&kubectl_apply).then(kubectl(&kubectl_apply));
    let mut samples = Samples::new();
    let mut note = |what, who, cost| samples.entry((what, who)).or_default().push(cost);
    for _ in 0..options.runs {
        note(
            "diff",
            "ours",
            ours(&["diff", "channel", &workload.channel]),
        );
        note("diff", "kubectl", kubectl(&["diff", "--server-side"]));
        note("apply", "ours", ours(&apply));
        note("apply", "kubectl", kubectl(&kubectl_apply));
    }
    print_table(&samples);
}

fn print_table(samples: &Samples) {
    println!("                  seconds  CPU seconds  peak MB  failures");
    for ((what, who), costs) in samples {
        let of = |part: fn(&Cost) -> f64| median(costs.iter().map(part));
        println!(
            "{what:<8} {who:<8} {:>7.2} {:>12.2} {:>8.1} {:>9}",
            of(|it| it.seconds),
            of(|it| it.cpu_seconds),
            of(|it| it.megabytes),
            costs.iter().filter(|it| it.failed).count()
        );
    }
}

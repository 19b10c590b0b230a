//! What a chart is told about the cluster.

use testkit::{Server, widgets_crd};

use super::site::{Site, object};

fn asking(site: &Site, apis: &[&str]) {
    let answer = |api| format!("{{{{ .Capabilities.APIVersions.Has \"{api}\" }}}}");
    let answers = Vec::from_iter(apis.iter().map(answer)).join(" ");
    site.template(
        "map",
        &object("ConfigMap", "has", &format!("data:\n  has: '{answers}'")),
    );
}

fn answers(site: &Site) -> String {
    site.objects().at("ConfigMap", "has", "/data/has")
}

#[test]
fn a_chart_sees_the_kinds_of_its_kubernetes_version_with_either_helm() {
    for has_helm_3 in [true, false] {
        let site = Site {
            has_helm_3,
            ..Site::new()
        };
        asking(
            &site,
            &[
                "policy/v1/PodDisruptionBudget",
                "policy/v1beta1",
                "resource.k8s.io/v1",
                "resource.k8s.io/v1beta1",
                "v1/Secret",
            ],
        );
        site.add("").succeeds();
        assert_eq!(answers(&site), "true false true false true");
        site.add("--kube-version 1.24").succeeds();
        assert_eq!(answers(&site), "true true false false true");
    }
}

#[test]
fn a_chart_sees_its_own_crds_those_of_other_addons_and_what_is_named() {
    let site = Site::new();
    site.files.write(
        "chart/crds/own.yaml",
        widgets_crd("own.test", &["v1"]).to_string(),
    );
    asking(
        &site,
        &[
            "own.test/v1/Widget",
            "other.test/v2/Widget",
            "a.test/v1",
            "b.test/v1/Thing",
            "b.test/v2",
        ],
    );
    site.add("--api-versions a.test/v1,b.test/v1/Thing")
        .succeeds();
    assert_eq!(answers(&site), "true false true true false");
    let written = site.files.read("web-1.0.0.yaml");
    assert!(written.contains("from-crds-folder"), "{written}");

    site.files
        .write("crd.json", widgets_crd("other.test", &["v2"]).to_string());
    site.run("add addon crds --to channel.yaml --manifest crd.json")
        .succeeds()
        .logs("\"web\" would now render differently");
    site.check().exits(1);
    site.render();
    assert_eq!(answers(&site), "true true true true false");

    std::fs::remove_file(site.files.path().join("crd.json")).unwrap();
    site.check().exits(1).logs("\"crds\" cannot be read");
    site.add("--api-versions Thing")
        .exits(1)
        .logs("names no API");
}

#[test]
fn a_chart_is_rendered_after_the_one_whose_crd_it_needs() {
    let site = Site::new();
    site.template(
        "need",
        "{{ if not (.Capabilities.APIVersions.Has \"z.test/v1\") }}{{ fail \"no CRD\" }}{{ end }}",
    );
    asking(&site, &["z.test/v1"]);
    site.files.write(
        "crds/Chart.yaml",
        "apiVersion: v2\nname: crds\nversion: 1.0.0\n",
    );
    site.files.write(
        "crds/templates/crd.yaml",
        widgets_crd("z.test", &["v1"]).to_string(),
    );
    let entry = |name: &str, chart: &str| {
        format!(
            "  - {{name: {name}, manifest: {name}.yaml, source: {{helm: {{chart: ./{chart}, kubeVersion: '1.34'}}}}}}\n"
        )
    };
    let entries = entry("web", "chart") + &entry("crds", "crds");
    site.files.write(
        "channel.yaml",
        format!("kind: Addons\nspec:\n  addons:\n{entries}"),
    );
    site.render();
    assert_eq!(answers(&site), "true");
    site.check().succeeds();
}

#[test]
fn a_custom_kind_from_elsewhere_is_named_and_an_api_that_no_server_has_is_refused() {
    for has_helm_3 in [true, false] {
        let site = Site {
            has_helm_3,
            ..Site::new()
        };
        site.template(
            "a",
            "apiVersion: x.test/v1\nkind: Issuer\nmetadata: {name: a}\n",
        );
        site.add("")
            .succeeds()
            .logs("no addon of the channel defines x.test/v1 Issuer");
        site.template(
            "a",
            "apiVersion: policy/v1beta1\nkind: PodDisruptionBudget\nmetadata: {name: a}\n",
        );
        site.add("")
            .exits(1)
            .logs("policy/v1beta1, which Kubernetes 1.34.0 does not serve");
    }
}

#[test]
fn helm_is_kept_from_the_users_cluster_and_a_lookup_there_is_named() {
    let (site, cluster) = (Site::new(), Server::files("."));
    let lookup = "data:\n  found: '{{ lookup \"v1\" \"Secret\" \"other\" \"theirs\" | len }}'";
    site.template("map", &object("ConfigMap", "a", lookup));
    site.command("add addon web --to channel.yaml --helm chart")
        .env("HELM_KUBEAPISERVER", cluster.url(""))
        .env("HELM_KUBECONTEXT", "production")
        .env("HELM_DRIVER", "sql")
        .run()
        .succeeds()
        .logs("looks up Secret other/theirs, and finds nothing");
    assert_eq!(cluster.requests().len(), 0);
    assert!(!site.files.path().join(".kube").exists());
}

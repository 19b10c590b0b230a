//! `add addon` and `render channel`, with the real Helm and kustomize.

mod capabilities;
mod certificates;
mod checks;
mod generated;
mod site;
mod sops;
mod updates;
mod upgrades;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use testkit::{
    Action, Outcome, Reply, Run, Scratch, Server, channels, conda_package, helm_directory,
    kubernetes_tool,
};

const CHANNEL: &str = "site/channel.yaml";

fn with_tools(files: &Scratch, run: Run) -> Run {
    let path = std::env::join_paths([helm_directory(), conda_package("kustomize")]).unwrap();
    run.env("PATH", path)
        .env("HOME", files.path())
        .in_directory(files.path())
}

fn run(files: &Scratch, line: &str) -> Outcome {
    with_tools(files, channels(&Vec::from_iter(line.split(' ')))).run()
}

fn add(files: &Scratch, flags: &str) -> Outcome {
    run(files, &format!("add addon web --to {CHANNEL} {flags}"))
}

fn helm(files: &Scratch, arguments: &[&str]) {
    with_tools(files, Run::of(helm_directory().join("helm"), arguments))
        .run()
        .succeeds();
}

fn object(files: &Scratch, kind: &str) -> Option<Value> {
    let list = run(
        files,
        &format!("get manifests {CHANNEL} -ojson --kubernetes-version=1.31"),
    )
    .succeeds()
    .json();
    list["items"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["kind"] == kind)
        .cloned()
}

fn chart(version: &str) -> Scratch {
    let files = Scratch::create();
    files.write(
        "chart/Chart.yaml",
        format!("apiVersion: v2\nname: web\nversion: {version}\n"),
    );
    files.write(
        "chart/crds/crd.yaml",
        testkit::widgets_crd("example.com", &["v1"]).to_string(),
    );
    let data = "{kube: '{{ .Capabilities.KubeVersion.Minor }}', chart: '{{ .Chart.Version }}', a: '{{ .Values.a }}', b: '{{ .Values.b }}'}";
    files.write(
        "chart/templates/map.yaml",
        format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: '{{{{ .Release.Name }}}}'}}\ndata: {data}\n"),
    );
    files.write(
        "chart/templates/hook.yaml",
        "apiVersion: batch/v1\nkind: Job\nmetadata: {name: wipe, annotations: {helm.sh/hook: pre-delete}}\n",
    );
    files
}

#[test]
fn a_folder_is_rendered_pinned_inherited_and_rendered_again() {
    let files = chart("1.0.0");
    files.write("my values.yaml", "a: file\n");
    let flags = [
        "add",
        "addon",
        "web",
        "--to",
        CHANNEL,
        "--helm=chart",
        "-f",
        "my values.yaml",
        "--set=b=$(x)",
        "-n=web",
        "--kubernetes-version=>=1.31.0",
    ];
    with_tools(&files, channels(&flags))
        .run()
        .succeeds()
        .logs("Job wipe is left out");
    assert_eq!(
        object(&files, "ConfigMap").unwrap()["data"],
        json!({"kube": "31", "chart": "1.0.0", "a": "file", "b": "$(x)"})
    );
    assert!(
        object(&files, "Namespace").is_some()
            && object(&files, "CustomResourceDefinition").is_some()
            && !files.read("site/web-1.0.0.yaml").contains("wipe")
    );
    run(&files, &format!("render channel {CHANNEL} --check")).succeeds();

    files.write(
        CHANNEL,
        files.read(CHANNEL) + "    dependsOn: []\n    id: 1.10\n",
    );
    files.write(
        "chart/Chart.yaml",
        "apiVersion: v2\nname: web\nversion: 2.0.0\n",
    );
    add(&files, "--set b=2").succeeds();
    add(&files, "--set b=3").succeeds().prints("Pinned");
    let (channel, first) = (files.read(CHANNEL), files.read("site/web-1.0.0.yaml"));
    for setting in [
        "hooks: true",
        "inventory: true",
        "dependsOn",
        "1.10",
        "kubeVersion",
        ">=1.31.0",
        "namespace: web",
    ] {
        assert_eq!(
            channel.matches(setting).count(),
            2,
            "{setting} in {channel}"
        );
    }

    files.write("my values.yaml", "a: [");
    run(&files, &format!("render channel {CHANNEL}"))
        .exits(1)
        .logs("`helm template` failed");
    files.write("my values.yaml", "a: new\n");
    run(&files, &format!("render channel {CHANNEL} --check"))
        .exits(1)
        .prints("Would change");
    assert_eq!(files.read(CHANNEL), channel);
    run(&files, &format!("render channel {CHANNEL}")).succeeds();
    assert_eq!(
        object(&files, "ConfigMap").unwrap()["data"],
        json!({"kube": "31", "chart": "2.0.0", "a": "new", "b": "3"})
    );
    assert_eq!(files.read("site/web-1.0.0.yaml"), first);
}

#[test]
fn a_chart_comes_from_an_archive_a_repository_or_a_registry() {
    let files = chart("1.0.0");
    for version in ["1.0.0", "1.1.0"] {
        helm(
            &files,
            &["package", "chart", "--version", version, "-d", "served"],
        );
    }
    helm(&files, &["repo", "index", "served"]);
    let server = Server::files(files.path().join("served"));
    let blob = |media_type: &str, bytes: &[u8]| {
        let digest = format!("sha256:{}", hex::encode(Sha256::digest(bytes)));
        files.write(&format!("served/v2/web/blobs/{digest}"), bytes);
        json!({"mediaType": media_type, "digest": digest, "size": bytes.len()})
    };
    let config = blob(
        "application/vnd.cncf.helm.config.v1+json",
        br#"{"name": "web", "version": "1.0.0"}"#,
    );
    let layer = blob(
        "application/vnd.cncf.helm.chart.content.v1.tar+gzip",
        &std::fs::read(files.path().join("served/web-1.0.0.tgz")).unwrap(),
    );
    let manifest = json!({"schemaVersion": 2, "config": config, "layers": [layer]}).to_string();
    let digest = blob("", manifest.as_bytes())["digest"]
        .as_str()
        .unwrap()
        .to_owned();
    server.on_request(move |request| match request.path.contains("/manifests/") {
        true => Action::Reply(
            Reply::new(200, manifest.clone())
                .header("content-type", "application/vnd.oci.image.manifest.v1+json")
                .header("docker-content-digest", &digest),
        ),
        false => Action::Pass,
    });
    for (flags, version) in [
        ("--helm served/web-1.1.0.tgz".to_owned(), "1.1.0"),
        (
            format!(
                "--helm oci://{}/web --version 1.0.0 --plain-http",
                server.address()
            ),
            "1.0.0",
        ),
        (format!("--helm web --repo {}", server.url("")), "1.1.0"),
        (
            format!("--helm web --repo {} --version 1.0.0", server.url("")),
            "1.0.0",
        ),
    ] {
        let _ = std::fs::remove_dir_all(files.path().join("site"));
        add(&files, &flags)
            .succeeds()
            .prints(&format!("web-{version}.yaml"));
        assert_eq!(
            object(&files, "ConfigMap").unwrap()["data"]["chart"],
            version
        );
        run(&files, &format!("render channel {CHANNEL} --check")).succeeds();
    }
    add(&files, "--version 1.1.0").succeeds();
    assert_eq!(
        object(&files, "ConfigMap").unwrap()["data"]["chart"],
        "1.1.0"
    );
}

#[test]
fn generated_values_are_named_never_shown_and_never_rotated() {
    let files = chart("1.0.0");
    files.write(
        "chart/templates/secret.yaml",
        "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData:\n  password: x{{ randAlpha 20 }}\n  user: '{{ .Values.a }}'\n",
    );
    let said = add(&files, "--helm chart --plain-secrets")
        .succeeds()
        .logs("Secret s differs at each render in .stringData.password");
    let password = files
        .read("site/web-1.0.0.yaml")
        .lines()
        .find_map(|line| Some(line.split_once("password: ")?.1.to_owned()))
        .unwrap();
    said.never_says(&password);
    run(&files, &format!("render channel {CHANNEL} --check"))
        .succeeds()
        .never_says(&password);
    add(&files, "--version 2.0.0 --set a=someone").succeeds();
    let second = files.read("site/web-2.0.0.yaml");
    assert!(second.contains(&password) && second.contains("user: someone"));
}

#[test]
fn a_kustomization_is_built_by_kustomize_or_kubectl_and_a_missing_tool_is_named() {
    let files = chart("1.0.0");
    files.write(
        "k/kustomization.yaml",
        "kind: Kustomization\nconfigMapGenerator:\n- {name: made, literals: [a=1]}\n",
    );
    add(&files, "--kustomize k -n web").succeeds();
    assert_eq!(object(&files, "ConfigMap").unwrap()["data"]["a"], "1");
    let with_path = |path: &std::path::Path, arguments: &[&str]| {
        channels(arguments)
            .env("PATH", path)
            .in_directory(files.path())
            .run()
    };
    let check = ["render", "channel", CHANNEL, "--check"];
    with_path(kubernetes_tool("kubectl").parent().unwrap(), &check).succeeds();
    with_path(files.path(), &check)
        .exits(1)
        .logs("neither `kustomize` nor `kubectl`");
    with_path(
        files.path(),
        &["add", "addon", "b", "--to", CHANNEL, "--helm=chart"],
    )
    .exits(1)
    .logs("helm.sh/docs/intro/install");
    for (manifest, flag) in [
        ("k", "--kustomize"),
        ("k/kustomization.yaml", "--kustomize"),
        ("chart", "--helm"),
        ("chart/Chart.yaml", "--helm"),
    ] {
        add(&files, &format!("--manifest {manifest}"))
            .exits(1)
            .logs(flag);
    }
    files.write("site/web.yaml", "mine\n");
    run(&files, &format!("render channel {CHANNEL}"))
        .exits(1)
        .logs("is not overwritten");
}

#[test]
fn a_directory_or_standard_input_becomes_one_manifest() {
    let files = Scratch::create();
    let map = |name| testkit::config_map("default", name, "1").to_string();
    files.write("dir/a.json", map("a") + &map("b"));
    files.write(
        "dir/c.yml",
        "apiVersion: v1\r\nkind: ConfigMap\r\nmetadata: {name: c}",
    );
    files.write("dir/README.md", "text");
    add(&files, "--manifest dir --version 1.0.0")
        .succeeds()
        .prints("(3 objects)");
    with_tools(
        &files,
        channels(&[
            "add",
            "addon",
            "web",
            "--to",
            CHANNEL,
            "--manifest=-",
            "--version=2.0.0",
        ]),
    )
    .stdin(map("d"))
    .run()
    .succeeds();
    assert_eq!(
        object(&files, "ConfigMap").unwrap()["metadata"]["name"],
        "d"
    );
}

//! `outdated channel` and `update channel`, with a chart repository and a real registry.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use testkit::{Action, Registry, Reply, Server, SigningKey, Sops};

use super::helm;
use super::site::{Site, object};

fn package(site: &Site, version: &str, about: &str) {
    let chart = format!("apiVersion: v2\nname: web\nversion: {version}\n{about}\n");
    site.files.write("chart/Chart.yaml", chart);
    helm(&site.files, &["package", "chart", "-d", "served"]);
}

fn serve(site: &Site) -> Server {
    helm(&site.files, &["repo", "index", "served"]);
    Server::files(site.files.path().join("served"))
}

/// Each row's name, state, current version, update and newest or lowest version.
fn rows(report: &Value) -> Vec<String> {
    let cells = |row: &Value| {
        let cells = ["name", "state", "current", "update", "newest", "lowest"];
        Vec::from_iter(cells.iter().filter_map(|it| row[it].as_str())).join(" ")
    };
    report["addons"]
        .as_array()
        .unwrap()
        .iter()
        .map(cells)
        .collect()
}

#[test]
fn newer_versions_are_chosen_by_age_major_version_and_the_entrys_clusters() {
    let site = Site::new();
    site.files.write(
        "served/index.yaml",
        "apiVersion: v1
entries:
  a:
  - &old {version: v1.9.0, created: '2020-01-01T00:00:00.5+02:00'}
  - {<<: *old, version: v1.9.1}
  - {<<: *old, version: v1.10.0}
  - {version: v1.11.0}
  - {version: v1.12.0, created: '2999-01-01T00:00:00Z'}
  - {<<: *old, version: v2.0.0}
  - {<<: *old, version: v3.0.0, kubeVersion: '>= 1.35-0'}
  - {<<: *old, version: v4.0.0-rc.1}
  - {<<: *old, version: nightly}
  zero:
  - {<<: *old, version: 0.3.0, deprecated: true}
  - {<<: *old, version: 0.2.5}
",
    );
    let server = Server::files(site.files.path().join("served"));
    let login = format!("Basic {}", BASE64_STANDARD.encode("me:p%40 ss@"));
    server.on_request(move |request| match request.headers.get("authorization") {
        Some(given) if *given == login => Action::Pass,
        _ => Action::Reply(Reply::new(401, "")),
    });
    let known =
        json!({"name": "ours", "url": server.url(""), "username": "me", "password": "p%40 ss@"});
    site.files.write(
        ".config/helm/repositories.yaml",
        json!({"repositories": [known]}).to_string(),
    );
    let entry = |name: &str, chart: &str, version: &str, range: &str| {
        let helm = json!({"chart": chart, "version": version, "kubeVersion": "1.33.0"});
        json!({"name": name, "version": version, "kubernetesVersion": range, "manifest": format!("{name}{version}"), "source": {"helm": helm}})
    };
    let mut down = entry("down", "a", "1.0.0", "");
    down["source"]["helm"]["repo"] = json!(server.url("elsewhere"));
    let entries = [
        entry("a", "ours/a", "v1.8.0", ""),
        entry("a", "ours/a", "v1.9.0", ""),
        down,
        entry("gone", "ours/zero", "0.4.0", ""),
        entry("local", "./chart", "1.0.0", ""),
        entry("split", "ours/a", "v2.0.0", ">=1.34.0"),
        entry("split", "ours/a", "v1.9.0", "<1.34.0"),
        entry("zero", "ours/zero", "0.2.0", ""),
    ];
    site.files.write(
        "channel.yaml",
        json!({"kind": "Addons", "spec": {"addons": entries}}).to_string(),
    );
    let outdated = |flags: &str| site.run(&format!("outdated channel channel.yaml {flags}"));

    let all = outdated("--min-age 168h -o json")
        .exits(1)
        .logs("addon \"down\"")
        .logs("401")
        .never_says("ss@");
    assert_eq!(
        rows(&all.json()),
        [
            "a behind v1.9.0 v1.10.0 v2.0.0",
            "down error 1.0.0",
            "gone current 0.4.0 0.4.0",
            "local notChecked 1.0.0",
            "split current v2.0.0 v2.0.0",
            "split behind v1.9.0 v1.9.1 v1.9.1",
            "zero behind 0.2.0 0.2.5 0.3.0",
        ]
    );
    all.prints("v1.12.0 is younger")
        .prints("the age of v1.11.0 is unknown")
        .prints("v3.0.0 is not for Kubernetes 1.33.0")
        .prints("0.4.0 is no longer published")
        .prints("the chart is deprecated")
        .prints("0.3.0 is a new major version");
    assert_eq!(server.count("/index.yaml"), 2);
    assert_eq!(
        rows(&outdated("--only a -o json").exits(2).json()),
        ["a behind v1.9.0 v1.12.0 v2.0.0"]
    );
    assert_eq!(
        rows(&outdated("--only a --major -o json").json()),
        ["a behind v1.9.0 v2.0.0 v2.0.0"]
    );
    outdated("--only gone,local")
        .succeeds()
        .prints("not checked: it is a local chart");
    outdated("--only zeor").exits(1).logs("no addon \"zeor\"");
}

#[test]
fn an_update_keeps_encrypted_passwords_and_leaves_an_addon_that_fails() {
    let (site, sops) = (Site::new(), Sops::new());
    site.template(
        "a",
        &object("Secret", "a", "stringData: {p: {{ randAlpha 20 }} }"),
    );
    package(&site, "1.0.0", "");
    site.template(
        "b",
        "{{ if and .Values.old (ne .Chart.Version \"1.0.0\") }}{{ fail \"old is gone\" }}{{ end }}",
    );
    package(&site, "1.1.0", "");
    package(&site, "2.0.0", "");
    let server = serve(&site);
    let tools =
        std::env::join_paths([testkit::helm_directory().as_path(), sops.directory()]).unwrap();
    let run = |line: &str| {
        site.command(line)
            .env("PATH", &tools)
            .env("SOPS_AGE_KEY_FILE", sops.key_file())
            .run()
    };
    let chart = format!(
        "--to channel.yaml --helm web --repo {} --version 1.0.0 --encrypt-to {}",
        server.url(""),
        sops.recipient()
    );
    run(&format!("add addon stuck {chart} -n stuck --set old=true")).succeeds();
    run(&format!("add addon web {chart}")).succeeds();
    let before = site.files.read("channel.yaml");
    SigningKey::new().sign(site.files.path().join("channel.yaml").to_str().unwrap());

    run("update channel channel.yaml --min-age 1h")
        .succeeds()
        .prints("Nothing was updated");
    let updated = run("update channel channel.yaml")
        .exits(1)
        .logs("old is gone")
        .logs("signature");
    assert_eq!(
        updated.stdout,
        "Updated:\n\n- `web` from `1.0.0` to `1.1.0`\n  - 2.0.0 is a new major version, which needs --major\n\nNot updated:\n\n- `stuck`: an error, which the log has\n  - 2.0.0 is a new major version, which needs --major\n"
    );
    let after = site.files.read("channel.yaml");
    assert!(after.starts_with(&before) && after.matches("name: stuck").count() == 1);
    assert!(!site.files.path().join("stuck-1.1.0.yaml").exists());
    let password = |file: &str| {
        let plain = sops.decrypt(&site.files.read(file));
        let manifest = channels::Manifest::parse(plain.as_bytes()).unwrap();
        manifest
            .objects()
            .find(|it| it["kind"] == "Secret")
            .unwrap()
    };
    assert_eq!(password("web-1.1.0.yaml"), password("web-1.0.0.yaml"));

    // As Renovate edits it.
    let (rest, recipe) = after.rsplit_once("1.1.0").unwrap();
    site.files
        .write("channel.yaml", format!("{rest}2.0.0{recipe}"));
    run("render channel channel.yaml --check")
        .exits(1)
        .prints("Would set the version of \"web\"");
    run("render channel channel.yaml").succeeds();
    let edited = site.files.read("channel.yaml");
    assert_eq!(edited.matches("2.0.0").count(), 2);
    run("outdated channel channel.yaml --only web").succeeds();
    run("add addon web --to channel.yaml --version 1.1.0").exits(1);
    assert_eq!(site.files.read("channel.yaml"), edited);

    // An edit to below the entry before it would hand the clusters to that one.
    let lowered = format!(
        "{}1.0.0{recipe}",
        rest.replace("version: 1.0.0", "version: 1.0.5")
    );
    site.files.write("channel.yaml", &lowered);
    run("render channel channel.yaml")
        .exits(1)
        .logs("in the place of that on line");
    assert_eq!(site.files.read("channel.yaml"), lowered);
}

#[test]
fn a_chart_in_a_registry_is_updated_by_digest_through_pages_and_helms_login() {
    let (site, registry) = (Site::new(), Registry::with_login());
    let front = registry.front();
    let host = front.address();
    let auth = BASE64_STANDARD.encode(format!("{}:{}", Registry::USER, Registry::PASSWORD));
    let logins =
        json!({"auths": {host.to_string(): {"auth": auth}, registry.host(): {"auth": auth}}});
    site.files
        .write(".config/helm/registry/config.json", logins.to_string());
    site.template(
        "a",
        &object("ConfigMap", "a", "data: {a: '{{ .Chart.Version }}'}"),
    );
    let mut digests = Vec::new();
    for version in ["1.0.0", "1.1.0+up1"] {
        package(&site, version, "");
        let (archive, to) = (
            format!("served/web-{version}.tgz"),
            format!("oci://{}", registry.host()),
        );
        let push = testkit::Run::of(
            testkit::helm_directory().join("helm"),
            &["push", &archive, &to, "--plain-http"],
        );
        let pushed = super::with_tools(&site.files, push).run().succeeds();
        let said = format!("{}{}", pushed.stdout, pushed.stderr);
        digests.push(said[said.find("sha256:").unwrap()..][..71].to_owned());
    }
    registry.oras_push("web:1.2.0", site.files.path(), &["chart/Chart.yaml"]);
    front.on_request(|request| {
        match request.path.ends_with("/tags/list") && request.query.is_empty() {
            true => Action::Reply(
                Reply::new(200, r#"{"tags": ["1.0.0", "20991231", "latest"]}"#)
                    .header("link", "</v2/web/tags/list?last=1.0.0&n=50>; rel=\"next\""),
            ),
            false => Action::Pass,
        }
    });
    site.run(&format!(
        "add addon web --to channel.yaml --plain-http --helm oci://{host}/web@{}",
        digests[0]
    ))
    .succeeds();
    site.run("add addon web --to channel.yaml --version 1.1.0+up1")
        .exits(1)
        .logs("is pinned by digest");

    site.run("outdated channel channel.yaml --min-age 1h")
        .succeeds()
        .prints("1.1.0+up1 is younger");
    site.run("update channel channel.yaml")
        .succeeds()
        .prints("`web` from `1.0.0` to `1.1.0+up1`");
    assert!(
        site.files
            .read("channel.yaml")
            .contains(&format!("web@{}", digests[1]))
    );
    assert_eq!(site.objects().at("ConfigMap", "a", "/data/a"), "1.1.0+up1");
    site.run("outdated channel channel.yaml").succeeds();
}

#[test]
fn the_lowest_version_for_both_sides_of_a_kubernetes_upgrade_is_found() {
    let site = Site::new();
    let schema = |version: &str| {
        format!(
            "apiVersion: flowcontrol.apiserver.k8s.io/{version}\nkind: FlowSchema\nmetadata: {{name: a}}\n"
        )
    };
    site.template("a", &schema("v1beta3"));
    package(&site, "1.0.0", "kubeVersion: <1.32.0-0");
    package(&site, "1.1.0", "");
    site.template("a", &schema("v1"));
    package(&site, "1.2.0", "kubeVersion: '>=1.32.0-0'");
    package(&site, "1.3.0", "kubeVersion: 1.30 - 1.34");
    package(&site, "1.4.0", "kubeVersion: 1.30 - 1.34");
    let server = serve(&site);
    let chart = format!(
        "--helm web --repo {} --version 1.0.0 --kube-version 1.29",
        server.url("")
    );
    site.run(&format!("add addon web --to channel.yaml {chart}"))
        .succeeds();
    let ask = |verb: &str, flags: &str| {
        site.command(&format!(
            "{verb} channel channel.yaml --kubernetes-version {flags}"
        ))
    };
    let lint = |version: &str| ask("lint", version).env("PATH", "").run();
    lint("1.31").succeeds();
    lint("1.32")
        .exits(1)
        .prints("kubeVersion is \"<1.32.0-0\"")
        .prints("removed in Kubernetes 1.32");

    // As an earlier release wrote it.
    let channel = site.files.read("channel.yaml");
    let lines = channel
        .lines()
        .filter(|it| !it.contains("sourceHash") && !it.contains("chartKubeVersion"));
    site.files
        .write("channel.yaml", Vec::from_iter(lines).join("\n"));
    site.check().succeeds();
    lint("1.31").succeeds().prints("kubeVersion is not checked");

    ask("outdated", "1.31").run().succeeds().prints("yes");
    let found = ask("outdated", "1.32 -o json")
        .run()
        .exits(2)
        .prints("rules out");
    assert_eq!(rows(&found.json()), ["web incompatible 1.0.0 1.3.0 1.3.0"]);
    ask("update", "1.32").run().succeeds().prints("to `1.3.0`");
    lint("1.32").succeeds().prints("No problems");
    lint("1.35").exits(1);
    ask("update", "1.36")
        .run()
        .exits(2)
        .prints("no published version works on Kubernetes 1.35 and 1.36");
}

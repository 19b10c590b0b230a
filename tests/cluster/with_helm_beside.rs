//! A chart gives a cluster what the real Helm gives another.

use std::collections::BTreeSet;

use serde_json::Value;
use testkit::{BesideHelm, differences, other_kubernetes};

const JOB: &str = "spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: 'app:{{ .Chart.Version }}'}]}}}";

fn write_chart(pair: &BesideHelm, version: u8) {
    let about = format!("apiVersion: v2\nname: web\nversion: {version}.0.0\n");
    pair.files.write("chart/Chart.yaml", about);
    let map = |metadata: &str| {
        format!(
            "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {{{metadata}}}\ndata: {{upgrade: '{{{{ .Release.IsUpgrade }}}}'}}\n"
        )
    };
    let hook = |name: &str, events: &str| {
        map(&format!(
            "name: {name}, annotations: {{helm.sh/hook: '{events}'}}"
        ))
    };
    let only_if =
        |condition: &str, text: String| format!("{{{{ if {condition} }}}}\n{text}{{{{ end }}}}\n");
    let templates = [
        map("name: both"),
        map(&format!("name: of-version-{version}")),
        only_if(".Release.IsInstall", map("name: first")),
        only_if(".Release.IsUpgrade", map("name: later")),
        hook("before", "pre-install,pre-upgrade"),
        only_if(
            ".Release.IsUpgrade",
            hook("migration", "pre-install,pre-upgrade"),
        ),
        only_if(
            ".Release.IsInstall",
            hook("seed", "post-install,post-upgrade"),
        ),
        format!(
            "---\napiVersion: batch/v1\nkind: Job\nmetadata: {{name: 'run-{{{{ .Release.Revision }}}}', labels: {{app: web}}}}\n{JOB}\n"
        ),
    ];
    pair.files
        .write("chart/templates/all.yaml", templates.concat());
}

#[track_caller]
fn assert_same(pair: &BesideHelm, expected: &str) {
    let [theirs, ours] = pair.objects();
    assert_eq!(differences([&theirs, &ours]), BTreeSet::new());
    assert!(ours.contains_key(expected), "{:?}", ours.keys());
}

#[test]
fn an_install_and_an_upgrade_each_give_what_helm_gives() {
    let pair = BesideHelm::start();
    for version in 1..=3 {
        write_chart(&pair, version);
        pair.release("walked", "./chart", &[]);
        assert_same(&pair, &format!("Job walked/run-{version}"));
    }
    for version in 1..=3 {
        write_chart(&pair, version);
        pair.add("direct", "./chart", &[]);
    }
    pair.release("direct", "./chart", &[]);
    assert_same(&pair, "ConfigMap direct/first");
}

#[test]
fn a_chart_is_told_of_the_kinds_that_a_real_server_has() {
    let scenario = testkit::Scenario::new();
    let files = &scenario.files;
    files.write(
        "chart/Chart.yaml",
        "apiVersion: v2\nname: web\nversion: 1.0.0\n",
    );
    let map = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: {apis: '{{ join \" \" .Capabilities.APIVersions }}'}\n";
    files.write("chart/templates/map.yaml", map);
    let version = other_kubernetes().unwrap_or("1.34".to_owned());
    testkit::channels(&[
        "add",
        "addon",
        "web",
        "--to=channel.yaml",
        "--helm=chart",
        "--kube-version",
        &version,
    ])
    .env("PATH", testkit::helm_directory())
    .in_directory(files.path())
    .run()
    .succeeds();
    let manifest = channels::Manifest::parse(files.read("web-1.0.0.yaml").as_bytes()).unwrap();
    let map = manifest.objects().next().unwrap();
    let told = map["data"]["apis"].as_str().unwrap().split(' ');
    let told: BTreeSet<&str> = told.filter(|it| it.contains(char::is_uppercase)).collect();

    let get = |path: &str| scenario.api().send(reqwest::Method::GET, path, None).1;
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let groups = list(&get("/apis")["groups"]).into_iter();
    let versions = groups.flat_map(|it| list(&it["versions"]));
    let mut paths = vec!["/api/v1".to_owned()];
    paths.extend(versions.map(|it| format!("/apis/{}", it["groupVersion"].as_str().unwrap())));
    let mut served = BTreeSet::new();
    for path in &paths {
        let resources = get(path);
        let api_version = resources["groupVersion"].as_str().unwrap();
        let is_kind = |it: &Value| !it["name"].as_str().unwrap().contains('/');
        let kinds = list(&resources["resources"]).into_iter().filter(is_kind);
        served.extend(kinds.map(|it| format!("{api_version}/{}", it["kind"].as_str().unwrap())));
    }
    assert_eq!(told, served.iter().map(String::as_str).collect());
}

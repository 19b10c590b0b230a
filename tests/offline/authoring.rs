//! `lint channel`, `pin channel`, `add addon` and `schema`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};
use testkit::{Addon, ChannelDir, Outcome, Server, blocks, channels, config_map, digest};

fn run(files: &ChannelDir, line: &str) -> Outcome {
    let arguments = Vec::from_iter(line.split(' '));
    channels(&arguments).in_directory(files.path()).run()
}

fn manifest(name: &str) -> String {
    format!("{:#}\n", config_map("default", name, "1"))
}

fn addon(name: &str) -> Addon {
    Addon::new(name, manifest(name))
}

#[test]
fn lint_reports_every_problem_at_once_with_its_place() {
    let files = ChannelDir::new();
    files.write("a.yaml", manifest("a"));
    files.write(
        "bad.yaml",
        "apiVersion: v1\nkind: Pod\nmetadata:\n  generateName: a\n",
    );
    let (right, wrong) = (digest(manifest("a")), digest(""));
    files.write(
        "c.yaml",
        format!(
            "kind: Addons
spec:
  addons:
  - name: stale
    manifest: a.yaml
    manifestHash: {wrong}
    dependsOn: [twin]
  - name: twin
    manifest: a.yaml
    manifestHash: {right}
    dependsOn: [stale, stael]
    kubernetesVersion: <1.30.0 || >=1.32.0
    needsPKIs: true
  - name: lost
    manifest: missing.yaml
    kubernetesVersion: ^1.30.0
  - name: bad
    manifest: bad.yaml
    prune:
      kinds:
      - kind: ConfigMap
"
        ),
    );
    run(&files, "lint channel c.yaml absent.yaml")
        .exits(1)
        .prints("absent.yaml: error: cannot read");
    run(&files, "lint channel c.yaml")
        .exits(1)
        .prints("c.yaml:4: error: addon \"stale\": `manifestHash` does not match a.yaml")
        .prints("c.yaml:4: error: addon \"stale\": `dependsOn` leads to a cycle: stale -> twin -> stale")
        .prints("c.yaml:8: error: addon \"twin\": `dependsOn` names an unknown addon, \"stael\"; did you mean \"stale\"?")
        .prints("c.yaml:8: warning: addon \"twin\": there is no entry for Kubernetes >=1.30.0 <1.32.0")
        .prints("c.yaml:13: warning: addon \"twin\": unknown key \"needsPKIs\"; did you mean `needsPKI`?")
        .prints("c.yaml:14: error: addon \"lost\": cannot read")
        .prints("c.yaml:16: error: addon \"lost\": `kubernetesVersion`")
        .prints("c.yaml:21: error: addon \"bad\": pruning \"ConfigMap\" with no `labelSelector`")
        .prints("a.yaml:1: warning: addon \"twin\": ConfigMap default/a is declared twice")
        .prints("bad.yaml:4: error: addon \"bad\": the Pod has only a `generateName`")
        .prints("\n8 errors, 4 warnings\n");
}

#[test]
fn lint_exits_0_on_warnings_alone() {
    let files = ChannelDir::new();
    files.publish(&[addon("a").without_hash()]);
    let report = run(&files, "lint channel channel.yaml -o json")
        .succeeds()
        .json();
    let [problem] = &report["problems"].as_array().unwrap()[..] else {
        panic!("{report}")
    };
    let shown = ["file", "severity", "addon"].map(|key| &problem[key]);
    assert_eq!(shown, ["channel.yaml", "warning", "a"]);
}

#[test]
fn lint_takes_channels_together_and_variants_apart() {
    let files = ChannelDir::new();
    let variant = |range| addon("a").with("kubernetesVersion", range);
    files.publish_as("base.yaml", &[variant("<1.31.0"), variant(">=1.31.0")]);
    files.publish_as("more.yaml", &[addon("b").with("dependsOn", json!(["a"]))]);
    run(&files, "lint channel base.yaml more.yaml")
        .succeeds()
        .prints("No problems found");
    run(&files, "lint channel more.yaml")
        .exits(1)
        .prints("unknown addon");
    files.publish_as("again.yaml", &[addon("a")]);
    run(&files, "lint channel base.yaml again.yaml")
        .succeeds()
        .prints("again.yaml has this addon too");
}

#[test]
fn lint_warns_of_a_prune_that_reaches_beyond_its_addon() {
    let mut theirs = config_map("default", "theirs", "1");
    theirs["metadata"]["labels"] = json!({"team": "web"});
    for (selector, warning) in [
        ("team!=db", "asks for no label's value"),
        ("team=web", "also matches ConfigMap default/theirs of \"b\""),
        ("team=web,addon=a", "No problems found"),
    ] {
        let files = ChannelDir::new();
        let prune = json!({"kinds": [{"kind": "ConfigMap", "labelSelector": selector}]});
        files.publish(&[
            addon("a").with("prune", prune),
            Addon::of("b", std::slice::from_ref(&theirs)),
        ]);
        run(&files, "lint channel channel.yaml")
            .succeeds()
            .prints(warning);
    }
}

#[test]
fn lint_puts_no_escape_sequence_on_the_terminal() {
    let files = ChannelDir::new();
    let text = "\u{1b}[2J\u{9b}";
    files.publish(&[addon("a")
        .with("name", text)
        .with("manifest", text)
        .with(text, 1)]);
    for format in ["table", "json", "yaml"] {
        run(&files, &format!("lint channel channel.yaml -o {format}"))
            .exits(1)
            .never_says("\u{1b}")
            .never_says("\u{9b}");
    }
}

#[test]
fn pin_sets_the_hashes_and_keeps_the_rest() {
    let files = ChannelDir::new();
    files.write("a.yaml", manifest("a"));
    let before = "\u{feff}# Ours\r\nkind: Addons\r\nspec:\r\n  addons:\r\n  - manifest: a.yaml  # first\r\n    name: a\r\n";
    let path = files.write("real.yaml", before);
    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&path, files.path().join("c.yaml")).unwrap();
    let hash = digest(manifest("a"));

    run(&files, "pin channel c.yaml --check")
        .exits(1)
        .prints(&format!("c.yaml:5: the hash of \"a\" should be {hash}"));
    assert_eq!(files.read("real.yaml"), before);

    run(&files, "pin channel c.yaml").succeeds().prints(&hash);
    let after = before.replace(
        "first\r\n",
        &format!("first\r\n    manifestHash: {hash}\r\n"),
    );
    assert_eq!(files.read("real.yaml"), after);
    assert_eq!(
        fs::metadata(&path).unwrap().permissions().mode() & 0o777,
        0o640
    );
    run(&files, "pin channel c.yaml --check")
        .succeeds()
        .prints("up to date");
}

#[test]
fn pin_writes_nothing_if_a_manifest_is_unsound() {
    let files = ChannelDir::new();
    let page = Addon::new("b", "<html>Sign in</html>");
    files.publish(&[
        addon("a").without_hash(),
        page.without_hash(),
        addon("c").with("manifest", "gone.yaml"),
    ]);
    let before = files.read("channel.yaml");
    run(&files, "pin channel channel.yaml")
        .exits(1)
        .logs("b/manifest.yaml:1: this is a web page")
        .logs("gone.yaml");
    assert_eq!(files.read("channel.yaml"), before);
}

#[test]
fn add_makes_a_channel_of_one_manifest_and_then_extends_it() {
    let files = ChannelDir::new();
    files.write("out/web #1.yaml", manifest("web"));
    let add_web = || {
        let arguments = [
            "add",
            "addon",
            "web",
            "--to",
            "new/stable.yaml",
            "--version",
            "1.10",
            "--manifest",
            "out/web #1.yaml",
        ];
        channels(&arguments)
            .in_directory(files.path())
            .run()
            .succeeds()
    };
    add_web().prints("Added \"web\" to new/stable.yaml (1 object)");
    let created = format!(
        "kind: Addons
metadata:
  name: stable
spec:
  addons:
  - name: web
    version: \"1.10\"
    manifest: ../out/web%20%231.yaml
    manifestHash: {}
    prune:
      inventory: true
",
        digest(manifest("web"))
    );
    assert_eq!(files.read("new/stable.yaml"), created);

    files.write("db.yaml", manifest("db"));
    let server = Server::files(files.path());
    let url = server.url("/db.yaml");
    run(
        &files,
        &format!("add addon db --to new/stable.yaml --manifest {url} -n data"),
    )
    .succeeds();
    let extended = files.read("new/stable.yaml");
    assert!(extended.starts_with(&format!(
        "{created}  - name: db\n    namespace: data\n    manifest: {url}\n"
    )));

    files.write("out/web #1.yaml", manifest("rendered-again"));
    add_web().prints("Pinned \"web\"");
    run(&files, "lint channel new/stable.yaml")
        .succeeds()
        .prints("No problems found");
}

#[test]
fn add_keeps_an_addon_in_its_namespace_and_says_where_unplaced_objects_go() {
    let files = ChannelDir::new();
    files.write(
        "m.yaml",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}",
    );
    let add = |arguments: &str| {
        run(
            &files,
            &format!("add addon {arguments} --to c.yaml --manifest m.yaml"),
        )
    };
    add("web --version 1 -n shop")
        .succeeds()
        .never_says("kube-system");
    add("web --version 2").succeeds().never_says("kube-system");
    assert_eq!(files.read("c.yaml").matches("namespace: shop").count(), 2);
    add("db")
        .succeeds()
        .logs("ConfigMap a names no namespace, and will go to kube-system");
    add("web --version 1 -n other").succeeds();
    add("web --version 3")
        .exits(1)
        .logs("in shop and in other; choose with --namespace");
}

#[test]
fn add_refuses_what_would_not_apply() {
    let files = ChannelDir::new();
    files.publish(&[addon("a")]);
    files.write("m.yaml", manifest("m"));
    files.write("empty.yaml", "");
    let before = files.read("channel.yaml");
    for (arguments, cause) in [
        ("a --to channel.yaml --manifest m.yaml", "--version"),
        ("b/c --to channel.yaml --manifest m.yaml", "the name"),
        ("b --to channel.yaml --manifest empty.yaml", "no objects"),
        ("b --to m.yaml --manifest m.yaml", "this is a manifest"),
        (
            "b --to http://127.0.0.1:1/c.yaml --manifest m.yaml",
            "local copy",
        ),
    ] {
        run(&files, &format!("add addon {arguments}"))
            .exits(1)
            .logs(cause);
    }
    assert_eq!(files.read("channel.yaml"), before);
    assert_eq!(files.read("m.yaml"), manifest("m"));
}

#[test]
fn the_committed_schema_is_current() {
    let committed: Value =
        serde_json::from_str(include_str!("../../docs/channel.schema.json")).unwrap();
    let printed = channels(&["schema"]).run().succeeds().json();
    assert!(
        printed == committed,
        "run `cargo run -- schema > docs/channel.schema.json`"
    );
}

#[test]
fn the_channel_in_the_format_page_is_sound() {
    let files = ChannelDir::new();
    let channel = blocks(include_str!("../../docs/channel-format.md"), "yaml")
        .next()
        .unwrap();
    for (index, path) in channel
        .lines()
        .filter_map(|line| line.trim().strip_prefix("manifest: "))
        .enumerate()
    {
        files.write(path, manifest(&format!("m{index}")));
    }
    files.write("c.yaml", channel);
    run(&files, "pin channel c.yaml").succeeds();
    run(&files, "lint channel c.yaml")
        .succeeds()
        .prints("No problems found");
}

#[test]
fn the_commands_in_the_authoring_page_print_what_it_shows() {
    let files = ChannelDir::new();
    let page = include_str!("../../docs/authoring.md");
    files.write("web.yaml", blocks(page, "yaml").next().unwrap());
    testkit::replay(page, files.path(), None);
}

#[test]
fn lint_finds_apis_that_are_removed_within_an_entrys_range() {
    let files = testkit::ChannelDir::new();
    let budget = |version: &str| serde_json::json!({"apiVersion": version, "kind": "PodDisruptionBudget", "metadata": {"name": "a"}});
    let entry = |version, range| {
        testkit::Addon::of("a", &[budget(version)]).with("kubernetesVersion", range)
    };
    let lint = |entries: &[testkit::Addon], flags: &[&str]| {
        channels(&["lint", "channel", &files.publish(entries)])
            .args(flags)
            .run()
    };
    let removed = "policy/v1beta1 is removed in Kubernetes 1.25; use policy/v1";
    let late = [
        entry("policy/v1beta1", "<1.26.0"),
        entry("policy/v1", ">=1.26.0"),
    ];
    lint(&late, &[])
        .succeeds()
        .prints(removed)
        .prints("0 errors, 1 warning");
    lint(&late, &["--kubernetes-version", "1.25"])
        .exits(1)
        .prints(removed);
    for version in ["1.24", "v1.26.3-eks-1"] {
        lint(&late, &["--kubernetes-version", version])
            .succeeds()
            .prints("No problems");
    }
    lint(&late, &["--kubernetes-version", "latest"])
        .exits(1)
        .logs("such as 1.35");
    lint(
        &[
            entry("policy/v1beta1", "<1.25.0"),
            entry("policy/v1", ">=1.25.0"),
        ],
        &[],
    )
    .succeeds()
    .prints("No problems");
}

#[test]
fn lint_fails_on_any_built_in_api_that_the_version_lacks() {
    let files = testkit::ChannelDir::new();
    for (api_version, kind, server, code, said) in [
        (
            "rbac.authorization.k8s.io/v1alpha1",
            "Role",
            "1.34",
            1,
            "removed in Kubernetes 1.23",
        ),
        (
            "resource.k8s.io/v1alpha3",
            "DeviceClass",
            "1.34",
            1,
            "use resource.k8s.io/v1,",
        ),
        (
            "resource.k8s.io/v1",
            "DeviceClass",
            "1.33",
            1,
            "before Kubernetes 1.34",
        ),
        (
            "resource.k8s.io/v1",
            "DeviceClass",
            "1.34",
            0,
            "No problems",
        ),
        (
            "resource.k8s.io/v1beta2",
            "DeviceClass",
            "1.34",
            0,
            "off by default",
        ),
        (
            "apps/v1alpha1",
            "Deployment",
            "1.36",
            1,
            "has no Deployment in apps/v1alpha1",
        ),
        ("apps/v2", "Deployment", "1.40", 0, "up to 1.36"),
        ("example.com/v1alpha1", "Widget", "1.34", 0, "No problems"),
    ] {
        let object =
            serde_json::json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}});
        let channel = files.publish(&[testkit::Addon::of("a", &[object])]);
        let lint = channels(&["lint", "channel", &channel, "--kubernetes-version", server]);
        lint.run().exits(code).prints(said);
    }
}

#[test]
fn a_bundled_cloud_controller_manager_is_within_the_version_skew_or_absent() {
    for (name, covered) in [("stable", 33..=34), ("next", 33..=37)] {
        let path = format!("{}/channels/{name}.yaml", env!("CARGO_MANIFEST_DIR"));
        for minor in 29..=39 {
            let server = format!("1.{minor}");
            let images = channels(&["get", "images", &path, "--kubernetes-version", &server]);
            let images = images.run().succeeds().stdout;
            let own = images.split_once("cloud-controller-manager:v1.");
            let own = own.map(|(_, rest)| rest[..2].parse::<u64>().unwrap());
            assert_eq!(own.is_some(), covered.contains(&minor), "{name} {server}");
            assert!(
                own.is_none_or(|own| own == minor || own + 1 == minor),
                "{name} {server}"
            );
        }
    }
}

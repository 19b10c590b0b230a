//! `diff --against` and `--against-git`, which need no cluster.

use std::process::Command;

use serde_json::{Value, json};
use testkit::{Addon, ChannelDir, Outcome, Sops, by_inventory, channels, config_map, merged};

fn diff(files: &ChannelDir, arguments: &[&str]) -> Outcome {
    let run = channels(&["diff", "channel"]).args(arguments);
    run.in_directory(files.path()).run()
}

fn between(old: &[Addon], new: &[Addon], flags: &[&str]) -> Outcome {
    let files = ChannelDir::new();
    files.publish_as("old.yaml", old);
    files.publish_as("new.yaml", new);
    diff(
        &files,
        &[&["new.yaml", "--against", "old.yaml"], flags].concat(),
    )
}

fn map(name: &str, value: &str) -> Value {
    config_map("n", name, value)
}

fn annotated(object: Value, annotations: Value) -> Value {
    merged(object, json!({"metadata": {"annotations": annotations}}))
}

/// Each object's name and change, by addon.
fn changes(report: &Value) -> Vec<String> {
    let addon = |addon: &Value| {
        let objects = addon["objects"].as_array().unwrap().iter();
        let objects = objects.map(|it| format!(" {} {}", it["change"], it["name"]));
        format!(
            "{} {}:{}",
            addon["action"],
            addon["name"],
            String::from_iter(objects)
        )
        .replace('"', "")
    };
    report["addons"]
        .as_array()
        .unwrap()
        .iter()
        .map(addon)
        .collect()
}

#[test]
fn each_object_has_the_fate_that_an_apply_would_give_it() {
    let kept = annotated(
        map("marked", "1"),
        json!({"helm.sh/resource-policy": "keep"}),
    );
    let hook = |name, event| annotated(map(name, "1"), json!({"helm.sh/hook": event}));
    let only_on = |name, value, arrival| {
        annotated(
            map(name, value),
            json!({"channels.addons.k8s.io/only-on": arrival}),
        )
    };
    let hooked = |value| {
        let objects = [
            hook("before", "pre-upgrade"),
            hook("first", "pre-install"),
            only_on("seed", value, "install"),
            map("ignored", value),
        ];
        let ignore = json!([{"target": {"name": "ignored"}, "fields": [".data.value"]}]);
        Addon::of("hooked", &objects)
            .with("hooks", true)
            .with("ignore", ignore)
    };
    let old = [
        Addon::of(
            "a",
            &[
                map("edited", "1"),
                map("gone", "1"),
                map("moved", "1"),
                kept,
            ],
        ),
        Addon::of("b", &[map("left", "1"), map("same", "1")]),
        Addon::of("dropped", &[map("its", "1")]),
        hooked("1"),
        Addon::of("idle", &[map("idle", "1")]),
    ];
    let new = [
        by_inventory(Addon::of("a", &[map("edited", "2")])).with("needsRollingUpdate", "workers"),
        Addon::of("b", &[map("same", "1"), map("moved", "1")]),
        hooked("2"),
        Addon::of("idle", &[map("idle", "1")]).with("windows", json!([{"days": ["Sat"]}])),
        Addon::of("new", &[map("fresh", "1")]),
    ];
    assert_eq!(
        changes(&between(&old, &new, &["-o", "json"]).exits(1).json()),
        [
            "upgrade a: update edited prune gone keep marked keep moved",
            "upgrade b: update moved keep left",
            "remove dropped: prune its",
            "upgrade hooked: hook before update seed keep ignored",
            "none idle:",
            "install new: create fresh",
        ]
    );
    between(&old, &new, &[])
        .exits(1)
        .prints("  deletes ConfigMap n/gone\n")
        .prints("marks the worker nodes")
        .prints("windows: none → Saturday")
        .prints("takes --remove-orphans")
        .prints("-  value: \"1\"\n+  value: \"2\"\n");
    assert_eq!(between(&old, &old, &[]).succeeds().stdout, "");
    between(&old, &new, &["--only", "idle"])
        .exits(1)
        .never_says("ConfigMap");
    between(&old, &new, &["--only", "idel"])
        .exits(2)
        .logs("idle");

    let stale = [old[4].clone().with("manifestHash", "0".repeat(64))];
    between(&old[4..], &stale, &[])
        .exits(2)
        .logs("channels pin channel");
    between(&stale, &old[4..], &[])
        .succeeds()
        .logs("in --against");

    let for_old_servers =
        |value| [Addon::of("a", &[map("m", value)]).with("kubernetesVersion", "<1.30.0")];
    let [old, new] = ["1", "2"].map(for_old_servers);
    between(&old, &new, &[])
        .exits(1)
        .prints("an entry for another Kubernetes version changes");
    between(&old, &new, &["--kubernetes-version", "1.30"]).succeeds();
    between(&old, &new, &["--kubernetes-version", "1.29"]).exits(1);
}

#[test]
fn a_shared_change_is_shown_once_and_hides_nothing() {
    let addon = |version: &str, rules: Value| {
        let labelled = |it| merged(it, json!({"metadata": {"labels": {"version": version}}}));
        let mut objects = Vec::from_iter((0..20).map(|it| labelled(map(&format!("m{it}"), "1"))));
        objects[7]["data"]["value"] = json!(format!("own {version} ``` @all <b>"));
        objects[8]["data"]["value"] = json!(version.repeat(100_000));
        objects.push(json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "r"}, "rules": rules}));
        [Addon::of("a", &objects)]
    };
    let rules = json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["list"]}]);
    let (old, new) = (addon("v1", json!([])), addon("v2", rules));
    let text = between(&old, &new, &[]).exits(1).prints("20 objects alike");
    let text = text
        .prints("ClusterRole r grants list on secrets")
        .prints("own v2")
        .stdout;
    assert!(
        text.matches("version: v2").count() == 1 && text.len() < 2000,
        "{text}"
    );
    let wide = between(&old, &new, &["-o", "wide"]).exits(1).stdout;
    assert!(wide.matches("version: v2").count() == 20 && wide.len() > 400_000);
    assert!(between(&old, &new, &["-o", "json"]).stdout.len() < 30_000);
    between(&old, &new, &["-o", "markdown"])
        .exits(1)
        .prints("</summary>\n\n````diff\n");
    channels(&["status", "-o", "markdown"])
        .run()
        .exits(1)
        .logs("only `diff` has markdown");
}

#[test]
fn no_secret_or_decrypted_value_is_shown_with_or_without_a_key() {
    let sops = Sops::new();
    let addon = |value: &str| {
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"a": "hunter0", "b": value}});
        let encrypted = format!("{secret}\n---\n{}\n", map("m", value));
        let flags = ["--encrypted-regex", "^(data|stringData)$"];
        [
            Addon::new("encrypted", sops.encrypt(&encrypted, &flags)),
            Addon::of(
                "plain",
                &[merged(secret, json!({"metadata": {"name": "p"}}))],
            ),
        ]
    };
    let files = ChannelDir::new();
    files.publish_as("old.yaml", &addon("hunter1"));
    files.publish_as("new.yaml", &addon("hunter2"));
    for format in ["table", "wide", "json", "markdown"] {
        let run = |new| {
            channels(&[
                "diff",
                "channel",
                new,
                "--against",
                "old.yaml",
                "-o",
                format,
            ])
            .in_directory(files.path())
        };
        let with_key = run("new.yaml").env("SOPS_AGE_KEY", sops.key()).run();
        let without = run("new.yaml").run();
        for outcome in [
            with_key.never_says("no key"),
            without.prints("may have changed"),
        ] {
            outcome
                .exits(1)
                .prints("(after)")
                .never_says("hunter")
                .never_says("aHVudGVy");
        }
        run("old.yaml").run().succeeds();
    }
}

#[test]
fn a_commit_is_read_without_touching_the_checkout() {
    let files = ChannelDir::new();
    let git = |arguments: &[&str]| {
        let output = Command::new("git")
            .args(["-c", "user.name=test", "-c", "user.email=test@example.com"])
            .args(arguments)
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .current_dir(files.path())
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
    };
    let publish = |folder: &str, value: &str| {
        files.write(&format!("{folder}/m.yaml"), map("m", value).to_string());
        drop(std::fs::remove_file(files.path().join("current")));
        std::os::unix::fs::symlink(folder, files.path().join("current")).unwrap();
    };
    let channel = json!({"kind": "Addons", "spec": {"addons": [{"name": "a", "manifest": "../current/m.yaml"}]}});
    let overrides = |key: &str| {
        let patch = json!({"target": {"name": "m"}, "patch": {"data": {key: "x"}}});
        json!({"kind": "Addons", "spec": {"overrides": [{"addon": "a", "patches": [patch]}]}})
            .to_string()
    };
    files.write("my channels/c.yaml", channel.to_string());
    files.write("deleted.yaml", overrides("before"));
    publish("one", "first");
    diff(&files, &["my channels/c.yaml", "--against-git", "HEAD"]).exits(2);
    git(&["init", "-q"]);
    git(&["add", "."]);
    git(&["commit", "-qm", "first"]);
    git(&["update-ref", "refs/heads/-p", "HEAD"]);
    let against = |name, more: &[&str]| {
        diff(
            &files,
            &[&["my channels/c.yaml"], more, &["--against-git", name]].concat(),
        )
    };
    assert_eq!(against("-p", &["deleted.yaml"]).succeeds().stdout, "");

    std::fs::remove_file(files.path().join("deleted.yaml")).unwrap();
    files.write("added.yaml", overrides("after"));
    let index = || std::fs::read(files.path().join(".git/index")).unwrap();
    let before = index();
    against("HEAD", &["deleted.yaml", "added.yaml"])
        .exits(1)
        .prints("only its overrides")
        .prints("+  after: x\n-  before: x\n");
    publish("two", "second");
    against("HEAD", &[])
        .exits(1)
        .prints("-  value: first\n+  value: second\n");
    against("HEAD", &["mistyped.yaml"])
        .exits(2)
        .logs("mistyped.yaml");
    against("--output=file", &["-o", "markdown"])
        .exits(2)
        .prints("is not a commit");
    files.publish(&[Addon::of("b", &[map("b", "1")])]);
    diff(&files, &["channel.yaml", "--against-git", "HEAD"])
        .exits(1)
        .prints("\"b\": install");
    assert!(index() == before && !files.path().join("deleted.yaml").exists());
}

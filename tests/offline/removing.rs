//! `remove addon`.

use testkit::{Outcome, Scratch, SigningKey, channels};

const MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a, namespace: a}\n";

fn run(files: &Scratch, line: &str) -> Outcome {
    let run = channels(&Vec::from_iter(line.split(' '))).stdin(MAP);
    run.in_directory(files.path()).run()
}

fn add(files: &Scratch, flags: &str) -> Outcome {
    run(files, &format!("add addon --to site/channel.yaml {flags}"))
}

fn remove(files: &Scratch, flags: &str) -> Outcome {
    run(
        files,
        &format!("remove addon --from site/channel.yaml {flags}"),
    )
}

#[test]
fn removal_undoes_each_add_and_says_what_clusters_do() {
    let files = Scratch::create();
    let read = || files.read("site/channel.yaml");
    add(
        &files,
        "web --manifest - --version 1.0.0 --kubernetes-version <1.34.0",
    )
    .succeeds();
    let one = read();
    add(
        &files,
        "web --manifest - --version 2.0.0 --kubernetes-version >=1.30.0",
    )
    .succeeds();
    let two = read();
    add(&files, "web --manifest - --version 3.0.0").succeeds();
    add(&files, "web --manifest - --version 2.5.0")
        .exits(1)
        .logs("no cluster would get 2.5.0")
        .logs("remove addon web --from site/channel.yaml --version 3.0.0");
    assert!(!files.path().join("site/web-2.5.0.yaml").exists());
    add(&files, "web --manifest - --version 4.0.0").succeeds();

    remove(&files, "wbe").exits(1).logs("no addon \"wbe\"");
    remove(&files, "web --version 9")
        .exits(1)
        .logs("it has 1.0.0, 2.0.0");
    remove(&files, "web --version 3.0.0")
        .succeeds()
        .prints("Nothing changes in a cluster");
    SigningKey::new().sign(files.path().join("site/channel.yaml").to_str().unwrap());
    remove(&files, "web --version v4.0.0")
        .succeeds()
        .prints("Deleted site/web-4.0.0.yaml")
        .prints("on Kubernetes >=1.30.0 goes from 4.0.0 back to 2.0.0")
        .logs("signature");
    assert_eq!(read(), two);
    remove(&files, "kube-system/web --version 2.0.0")
        .succeeds()
        .prints(">=1.30.0 <1.34.0 goes from 2.0.0 back to 1.0.0")
        .prints(">=1.34.0 has no entry now");
    assert_eq!(read(), one);
    remove(&files, "web")
        .succeeds()
        .prints("--remove-orphans removes nothing");
    assert!(read().ends_with("spec:\n  addons: []\n"));
    assert_eq!(files.path().join("site").read_dir().unwrap().count(), 1);
}

#[test]
fn a_file_stays_unless_it_is_ours_and_nothing_else_uses_it() {
    let files = Scratch::create();
    std::fs::create_dir(files.path().join(".git")).unwrap();
    for version in 0..=6 {
        add(&files, &format!("web --manifest - --version {version}")).succeeds();
    }
    files.write("site/own.yaml", MAP);
    files.write("outside.yaml", files.read("site/web-1.yaml"));
    add(&files, "web --manifest site/own.yaml --version 7").succeeds();
    add(&files, "web --manifest outside.yaml --version 8").succeeds();
    add(&files, "twin --manifest site/web-1.yaml").succeeds();
    let other = "kind: Addons\nspec:\n  addons:\n  - {name: db, manifest: ../site/web%2D2.yaml, dependsOn: [web]}\n";
    files.write("prod/channel", other);
    files.write(
        "site/base/kustomization.yaml",
        "resources: [../web-3.yaml, web-6.yaml]",
    );
    files.write(
        "site/web-4.yaml",
        files.read("site/web-4.yaml") + "data: {a: b}\n",
    );
    std::os::unix::fs::symlink("web-5.yaml", files.path().join("site/latest.yaml")).unwrap();
    files.write(
        "prod/overrides.yaml",
        "kind: Addons\nspec:\n  overrides:\n  - {addon: web, recreate: true}\n",
    );

    let channel = files.read("site/channel.yaml");
    files.write(
        "site/channel.yaml",
        channel.clone() + "    dependsOn: [web]\n",
    );
    remove(&files, "web")
        .exits(1)
        .logs("\"twin\" depends on \"web\"");
    files.write("site/channel.yaml", channel);
    remove(&files, "web")
        .succeeds()
        .prints("--remove-orphans deletes its objects")
        .prints("Kept site/web-1.yaml: site/channel.yaml may use it")
        .prints("Kept site/web-2.yaml: prod/channel may use it")
        .prints("Kept site/web-3.yaml: site/base/kustomization.yaml may use it")
        .prints("Kept site/web-4.yaml: it has changed")
        .prints("Kept site/web-5.yaml: site/latest.yaml may use it")
        .prints("Kept site/own.yaml: channels did not write it")
        .prints("Kept outside.yaml: it is outside")
        .logs("prod/channel:4: `dependsOn` names")
        .logs("prod/overrides.yaml:4: this override is for");
    let exists = |version| {
        files
            .path()
            .join(format!("site/web-{version}.yaml"))
            .exists()
    };
    assert_eq!(
        [0, 1, 2, 3, 4, 5, 6].map(exists),
        [false, true, true, true, true, true, false]
    );
}

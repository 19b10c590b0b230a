//! `diff` of a checkout, with rights to read only, and of what the server warns of or refuses.

use serde_json::{Value, json};
use testkit::{Addon, ChannelDir, ControlPlane, Scenario, by_inventory, merged};

const RBAC: &str = "rbac.authorization.k8s.io";

/// A user who may read every resource of these groups, and `core` of the core group.
fn reader(scenario: &Scenario, core: &[&str]) -> ControlPlane {
    let user = scenario.cluster.without_rights();
    let name = user.user().name.clone();
    let verbs = ["get", "list"];
    let groups = ["apps", RBAC, "apiextensions.k8s.io", &scenario.group()];
    scenario.api().apply(&json!({
        "apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "metadata": {"name": name},
        "rules": [
            {"apiGroups": [""], "resources": core, "verbs": verbs},
            {"apiGroups": groups, "resources": ["*"], "verbs": verbs},
        ],
    }));
    scenario.api().apply(&json!({
        "apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRoleBinding", "metadata": {"name": name},
        "roleRef": {"kind": "ClusterRole", "name": name}, "subjects": [{"kind": "User", "name": name}],
    }));
    testkit::wait_for("the reader's rights", || {
        let asked = user
            .kubectl(&["auth", "can-i", "list", "deployments.apps"])
            .run();
        asked.stdout.starts_with("yes")
    });
    user
}

#[test]
fn a_reader_gets_the_diff_that_the_server_would_give() {
    let scenario = Scenario::new();
    let addon = |is_new: bool| {
        let pick = |old: Value, new: Value| if is_new { new } else { old };
        let env = json!([{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}, {"name": "EMPTY", "value": ""}]);
        let container = json!({
            "image": pick(json!("web:1"), json!("web:2")), "env": env, "securityContext": {},
            "resources": {"limits": {"cpu": 0.5, "memory": "1024Mi"}}, "ports": [{"containerPort": 80}],
            "workingDir": pick(json!("/old"), Value::Null),
        });
        let rule = json!({"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"], "resourceNames": pick(json!(["a"]), json!([]))});
        let subjects = pick(
            json!([{"kind": "User", "name": "a"}]),
            json!([{"kind": "User", "name": "b"}, {"kind": "User", "name": "a"}]),
        );
        let binding = json!({"roleRef": {"kind": "Role", "name": "r"}, "subjects": subjects});
        let objects = [
            merged(
                scenario.workload("Deployment", "d", "d", container),
                json!({"spec": {"strategy": {}, "template": {"spec": {"hostPID": false}}}}),
            ),
            scenario.service(
                "s",
                json!({"sessionAffinity": pick(Value::Null, json!("None"))}),
            ),
            scenario.object(&format!("{RBAC}/v1"), "Role", "r", json!({"rules": [rule]})),
            scenario.object(&format!("{RBAC}/v1"), "RoleBinding", "r", binding),
            scenario.object("v1", "Secret", "s", json!({"stringData": {"a": "hunter1"}})),
            scenario.map(if is_new { "new" } else { "old" }, "1"),
        ];
        [by_inventory(scenario.addon("a", &objects))]
    };
    scenario.apply(&addon(false)).succeeds();
    let expected = scenario
        .diff(&addon(true))
        .exits(1)
        .prints("grants get on secrets\n")
        .prints("grants the Role r to User b\n")
        .prints("-  workingDir: /old")
        .stdout;
    let diff = |user: &ControlPlane, addons: &[Addon], flags: &[&str]| {
        let run = user.channels(&["diff", "channel", &scenario.files.publish(addons)]);
        run.args(flags).run().never_says("hunter")
    };

    let user = reader(&scenario, &["*"]);
    assert_eq!(diff(&user, &addon(false), &[]).succeeds().stdout, "");
    let shown = diff(&user, &addon(true), &[]).exits(1).stdout;
    let (notes, rest): (Vec<_>, Vec<_>) = shown
        .lines()
        .filter(|it| !it.is_empty())
        .partition(|it| it.contains("server has not checked"));
    assert_eq!(notes.len(), 1);
    assert_eq!(
        rest,
        Vec::from_iter(expected.lines().filter(|it| !it.is_empty()))
    );

    let user = reader(&scenario, &["namespaces", "configmaps", "services", "pods"]);
    diff(&user, &addon(false), &["--drift=correct"])
        .succeeds()
        .logs("may not read 1 Secret");
    diff(&user, &addon(true), &["--rollback-on-failure"])
        .exits(1)
        .prints("not compared Secret")
        .prints("deletes ConfigMap")
        .prints("web: 1 → 2");
    let renamed = [scenario.addon("b", &[scenario.map("b", "1")])];
    diff(&user, &renamed, &["--remove-orphans"])
        .exits(1)
        .prints("deletes Secret");
}

#[test]
fn a_checkout_shows_removals_as_the_published_channel() {
    let scenario = Scenario::new();
    let addons = ["a", "b"].map(|it| scenario.addon(it, &[scenario.map(it, "1")]));
    let patch = json!({"target": {"name": "a"}, "patch": {"data": {"more": "1"}}});
    let overrides = json!({"kind": "Addons", "spec": {"overrides": [{"addon": scenario.name("a"), "patches": [patch]}]}});
    let write = |files: &ChannelDir, addons| {
        let overrides = files.write("site.yaml", overrides.to_string());
        [files.publish(addons), overrides.display().to_string()]
    };
    let checkout = ChannelDir::new();
    let [url, site_url] = write(&scenario.files, &addons[..]);
    let [file, site] = write(&checkout, &addons[..1]);
    scenario
        .run("apply", &addons, &[&site_url, "--yes"])
        .succeeds();
    let diff = |arguments: &[&str]| {
        let run = scenario
            .cluster
            .channels(&["diff", "channel", "--remove-orphans", &file]);
        run.args(arguments).run()
    };
    diff(&[&site_url])
        .succeeds()
        .logs("cannot know")
        .logs("--as file://");
    let pairs = [
        format!("--as={file}={url}"),
        format!("--as={site}={site_url}"),
    ];
    let removal = format!("deletes ConfigMap {}/b", scenario.ns);
    diff(&[&site, &pairs[0], &pairs[1]])
        .exits(1)
        .prints(&removal)
        .never_says("cannot know");
    let elsewhere = format!("--as={site}=https://addons.example.com/site.yaml");
    diff(&[&site, &pairs[0], &elsewhere]).logs("which is not given");
    let other = checkout.publish_as("other.yaml", &[]);
    diff(&[&other, "--as", &url]).exits(2).logs("FILE=URL");
    diff(&[&site, &pairs[0], &format!("--as={site}={url}")])
        .exits(2)
        .logs("two of the files");
    diff(&[&site_url, "--as", &url]).exits(1).prints(&removal);
}

#[test]
fn a_warning_is_said_once_and_a_refused_addon_has_its_counts() {
    let scenario = Scenario::new();
    let selector = json!({"spec": {"template": {"spec": {"nodeSelector": {"beta.kubernetes.io/os": "linux"}}}}});
    let workload = |name| {
        merged(
            scenario.workload("Deployment", name, name, json!({})),
            selector.clone(),
        )
    };
    scenario
        .apply(&[scenario.addon("a", &[scenario.map("m", "1")])])
        .succeeds();
    let mut objects = Vec::from(["a", "b", "c", "d"].map(workload));
    objects.extend([scenario.map("m", "2"), scenario.invalid("bad")]);
    let outcome = scenario
        .diff(&[scenario.addon("a", &objects)])
        .exits(2)
        .prints("fails\n  objects: 5 to create, 1 to change\n")
        .logs("and 1 more");
    assert_eq!(outcome.stderr.matches("beta.kubernetes.io/os").count(), 1);
}

#[test]
fn a_revision_that_differs_only_in_overrides_says_so() {
    let scenario = Scenario::new();
    let (addons, name) = (
        [scenario.addon("a", &[scenario.map("m", "1")])],
        scenario.name("a"),
    );
    scenario.apply(&addons).succeeds();
    let patch = json!({"target": {"name": "m"}, "patch": {"data": {"value": "2"}}});
    let overrides =
        json!({"kind": "Addons", "spec": {"overrides": [{"addon": name, "patches": [patch]}]}});
    let site = scenario.files.write("site.yaml", overrides.to_string());
    let site = site.to_str().unwrap();
    scenario
        .run("diff", &addons, &[site])
        .exits(1)
        .prints("only its overrides");
    scenario
        .run("apply", &addons, &[site, "--yes"])
        .succeeds()
        .prints("only its overrides");
    let run = |arguments: &[&str]| scenario.cluster.channels(arguments).run().succeeds();
    run(&["history", "addon", &name]).prints("revision 2: it differs from revision 1 only in");
    run(&["rollback", "addon", &name, "--yes"]).prints("a change to only its overrides");
}

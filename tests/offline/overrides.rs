//! What overrides make of a manifest, which needs no cluster.

use serde_json::{Value, json};
use testkit::{Addon, ChannelDir, Outcome, Run, channels, kubernetes_tool};

/// Runs a command on a channel with this addon, and on a file for each of `specs`.
fn run(command: &[&str], addon: Addon, specs: &[Value]) -> Outcome {
    let files = ChannelDir::new();
    let write = |(index, spec): (usize, &Value)| {
        files.write(
            &format!("o{index}.yaml"),
            format!("{:#}\n", json!({"kind": "Addons", "spec": spec})),
        )
    };
    channels(command)
        .args([files.publish(&[addon])])
        .args(specs.iter().enumerate().map(write))
        .run()
}

fn manifests(addon: Addon, specs: &[Value]) -> Value {
    run(&["get", "manifests", "-ojson"], addon, specs)
        .succeeds()
        .json()["items"]
        .take()
}

pub fn kubectl_patch(object: &Value, kind: &str, patch: &Value) -> Value {
    let kubectl = Run::of(
        kubernetes_tool("kubectl"),
        &["patch", "--local", "-f-", "-ojson"],
    );
    let kubectl = kubectl.args(["--type", kind, "-p", &patch.to_string()]);
    kubectl.stdin(object.to_string()).run().succeeds().json()
}

fn patching(patch: &Value) -> Value {
    json!({"overrides": [{"addon": "a", "patches": [{"target": {}, "patch": patch}]}]})
}

fn object(api_version: &str, kind: &str, rest: Value) -> Value {
    testkit::merged(
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "o", "labels": {"a": "1"}, "finalizers": ["x/a", "x/b"]}}),
        rest,
    )
}

fn pod(spec: Value) -> Value {
    json!({"spec": {"template": {"spec": spec}}})
}

#[test]
fn patches_give_what_kubectl_patch_gives() {
    let env = |names: &str| {
        Value::from_iter(
            names
                .chars()
                .map(|name| json!({"name": name.to_string(), "value": "1"})),
        )
    };
    let ports = json!([{"containerPort": 53, "protocol": "UDP"}, {"containerPort": 53, "protocol": "TCP"}, {"containerPort": 80}]);
    let app = json!({"name": "app", "image": "a", "args": ["x", "y"], "env": env("abcd"), "ports": ports, "volumeMounts": [{"name": "v", "mountPath": "/v"}]});
    let spec = json!({"containers": [app, {"name": "side", "image": "s"}], "tolerations": [{"key": "a"}], "volumes": [{"name": "v", "emptyDir": {}}], "imagePullSecrets": [{"name": "a"}], "hostAliases": [{"ip": "1.1.1.1"}], "topologySpreadConstraints": [{"topologyKey": "z", "maxSkew": 1}]});
    let deployment = object(
        "apps/v1",
        "Deployment",
        testkit::merged(
            pod(spec.clone()),
            json!({"spec": {"strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1}}}}),
        ),
    );
    let in_app =
        |fields| pod(json!({"containers": [testkit::merged(json!({"name": "app"}), fields)]}));
    let mut cases = Vec::from_iter(
        [
            in_app(json!({"resources": {"limits": {"memory": "340Mi"}}, "args": ["z"]})),
            in_app(json!({"env": [{"name": "b", "$patch": "delete"}]})),
            in_app(json!({"env": [{"$patch": "replace"}, {"name": "z"}]})),
            in_app(json!({"ports": [{"containerPort": 80, "name": "web"}, {"containerPort": 90}]})),
            in_app(json!({"ports": [{"containerPort": 53, "protocol": "UDP", "hostPort": 53}]})),
            in_app(json!({"volumeMounts": [{"mountPath": "/v", "readOnly": true}, {"name": "w", "mountPath": "/w"}]})),
            pod(json!({"containers": [{"name": "new", "image": "n"}, {"name": "side", "image": null}]})),
            pod(json!({"tolerations": [{"key": "b"}], "imagePullSecrets": [{"name": "b"}], "hostAliases": [{"ip": "2.2.2.2"}], "topologySpreadConstraints": [{"topologyKey": "z", "maxSkew": 2}]})),
            pod(json!({"volumes": [{"name": "v", "$retainKeys": ["name", "hostPath"], "hostPath": {"path": "/"}}]})),
            pod(json!({"tolerations": null, "affinity": {"nodeAffinity": null}, "initContainers": [{"name": "i", "image": "i"}]})),
            json!({"spec": {"strategy": {"$patch": "replace", "type": "Recreate"}}}),
            json!({"spec": {"strategy": {"$patch": "delete"}}}),
            json!({"metadata": {"labels": {"a": null, "b": "2"}, "finalizers": ["x/c", "x/b"]}}),
            json!({"metadata": {"$deleteFromPrimitiveList/finalizers": ["x/a"]}}),
            json!([{"op": "add", "path": "/spec/template/spec/tolerations/-", "value": {"key": "b"}}, {"op": "remove", "path": "/metadata/labels/a"}]),
        ]
        .map(|patch| (deployment.clone(), patch)),
    );
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..10 {
        let mut names = Vec::from_iter("abcdef".chars());
        rng.shuffle(&mut names);
        cases.push((
            deployment.clone(),
            in_app(json!({"env": env(&String::from_iter(&names[..rng.usize(1..5)]))})),
        ));
    }
    let named = |list: &str, name: &str| json!({list: [{"name": name}]});
    cases.extend([
        (
            object(
                "v1",
                "Service",
                json!({"spec": {"ports": [{"port": 80}, {"port": 90}]}}),
            ),
            json!({"spec": {"ports": [{"port": 90, "name": "b"}]}}),
        ),
        (
            object("v1", "ServiceAccount", named("imagePullSecrets", "a")),
            named("imagePullSecrets", "b"),
        ),
        (
            object("v1", "ServiceAccount", named("secrets", "a")),
            named("secrets", "b"),
        ),
        (
            object(
                "admissionregistration.k8s.io/v1",
                "ValidatingWebhookConfiguration",
                named("webhooks", "a"),
            ),
            named("webhooks", "b"),
        ),
        (
            object(
                "policy/v1",
                "PodDisruptionBudget",
                json!({"spec": {"selector": {"matchLabels": {"a": "1"}}}}),
            ),
            json!({"spec": {"selector": {"matchLabels": {"b": "1"}}}}),
        ),
        (
            object(
                "batch/v1",
                "CronJob",
                json!({"spec": {"jobTemplate": pod(spec.clone())}}),
            ),
            json!({"spec": {"jobTemplate": in_app(json!({"image": "b"}))}}),
        ),
        (
            object("example.com/v1", "Widget", pod(spec)),
            in_app(json!({"image": "b"})),
        ),
    ]);
    for (object, patch) in cases {
        let kind = if patch.is_array() {
            "json"
        } else if object["kind"] == "Widget" {
            "merge"
        } else {
            "strategic"
        };
        let theirs = kubectl_patch(&object, kind, &patch);
        assert_eq!(
            manifests(Addon::of("a", &[object]), &[patching(&patch)])[0],
            theirs,
            "{patch}"
        );
    }
}

#[test]
fn each_mistake_is_an_error_with_its_place() {
    let addon = Addon::of(
        "a",
        &[object(
            "apps/v1",
            "Deployment",
            pod(json!({"containers": []})),
        )],
    );
    let of_a = |changes| json!({"overrides": [testkit::merged(json!({"addon": "a"}), changes)]});
    for (spec, message) in [
        (
            patching(&json!({"metadata": {"name": "other"}})),
            "cannot change an object's",
        ),
        (
            patching(&json!([{"op": "replace", "path": "/kind", "value": "DaemonSet"}])),
            "cannot change an object's",
        ),
        (
            patching(&json!([{"op": "test", "path": "/kind", "value": "hunter2"}])),
            "cannot be applied",
        ),
        (
            patching(&json!([{"op": "hunter2"}])),
            "a list is a JSON patch",
        ),
        (patching(&json!("spec: hunter2")), "not text"),
        (
            patching(&pod(json!({"containers": [{"image": "hunter2"}]}))),
            "needs its `name`",
        ),
        (of_a(json!({"pathces": []})), "did you mean `patches`?"),
        (
            of_a(json!({"patches": [{"target": {"nmae": "o"}, "exclude": true}]})),
            "did you mean `name`?",
        ),
        (of_a(json!({"patches": [{"exclude": true}]})), "no `target`"),
        (
            of_a(json!({"patches": [{"target": {"labelSelector": "a=2"}, "exclude": true}]})),
            "matches no object",
        ),
        (
            of_a(json!({"ignore": [{"target": {"kind": "Deploymnet"}}]})),
            "did you mean \"Deployment\"?",
        ),
        (
            of_a(json!({"ignore": [{"target": {"group": ""}}]})),
            "matches no object",
        ),
        (
            of_a(json!({"ignore": [{"target": {}, "fields": ["spec"]}]})),
            "cannot be read",
        ),
        (
            of_a(json!({"ignore": [{"target": {}, "fields": [".metadata"]}]})),
            "identity",
        ),
        (of_a(json!({"prune": {"kinds": []}})), "unknown key"),
        (
            of_a(json!({"health": [{"kind": "A", "ready": ".a", "redy": ".a"}]})),
            "did you mean `ready`?",
        ),
        (
            of_a(json!({"values": {"x": "hunter2"}})),
            "declares no value `x`",
        ),
        (
            json!({"images": [{"from": "https://a.io", "to": "b.io"}]}),
            "no scheme",
        ),
        (
            json!({"images": [], "overides": []}),
            "did you mean `overrides`?",
        ),
    ] {
        for command in [["lint", "channel"], ["get", "manifests"]] {
            run(&command, addon.clone(), std::slice::from_ref(&spec))
                .exits(1)
                .says("o0.yaml:")
                .says(message)
                .never_says("hunter2");
        }
    }
}

#[test]
fn values_are_typed_later_files_win_and_secrets_are_masked() {
    let objects = [
        json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w", "namespace": "${ns}"}, "spec": {"n": "${n}", "script": "cd ${HOME}; ping ${host}:${n}"}}),
        object("v1", "Secret", json!({"stringData": {"key": "${host}"}})),
    ];
    let addon =
        Addon::of("a", &objects).with("values", json!({"ns": "default", "n": 1, "host": null}));
    let values = |values| json!({"overrides": [{"addon": "a", "values": values}]});
    let specs = [
        values(json!({"n": 2, "host": "a\"\n- b: c"})),
        values(json!({"n": 3})),
    ];
    let items = manifests(addon.clone(), &specs);
    assert_eq!(
        items[0]["spec"],
        json!({"n": 3, "script": "cd ${HOME}; ping a\"\n- b: c:3"})
    );
    assert_eq!(
        [&items[0]["metadata"]["namespace"], &items[1]["data"]["key"]],
        ["default", "***"]
    );
    run(&["lint", "channel"], addon.clone(), &specs)
        .succeeds()
        .prints("would apply `${name}` as it stands");
    run(&["lint", "channel"], addon.clone(), &[])
        .exits(1)
        .prints("the value `host` is required");
    run(&["pin", "channel", "--check"], addon, &[]).succeeds();
}

#[test]
fn images_move_in_every_pod_template_and_in_arguments_and_variables() {
    let container = |registry: &str, nginx: &str| {
        let env = json!([{"name": "A", "value": format!("{registry}/helper@sha256:ab")}, {"name": "B", "value": "https://r.io/path"}, {"name": "C", "value": "nginx"}]);
        json!({"containers": [{"image": format!("{registry}/app:1"), "args": [format!("--pause={registry}/pause"), "r.io"], "env": env}], "initContainers": [{"image": nginx}, {"image": "other.io/x:1"}]})
    };
    let addon = Addon::of(
        "a",
        &[object(
            "example.com/v1",
            "Widget",
            json!({"spec": {"pools": [pod(container("r.io", "nginx:1"))]}}),
        )],
    );
    let specs = [
        json!({"images": [{"from": "r.io", "to": "m.io/r"}, {"from": "docker.io", "to": "m.io/hub"}]}),
    ];
    assert_eq!(
        manifests(addon.clone(), &specs)[0]["spec"]["pools"][0],
        pod(container("m.io/r", "m.io/hub/library/nginx:1"))
    );
    let listed = run(&["get", "images"], addon, &specs).succeeds().stdout;
    let expected = "ADDON BEFORE AFTER\na nginx:1 m.io/hub/library/nginx:1\na other.io/x:1 other.io/x:1\na r.io/app:1 m.io/r/app:1\na r.io/helper@sha256:ab m.io/r/helper@sha256:ab\na r.io/pause m.io/r/pause";
    assert_eq!(testkit::words(&listed), testkit::words(expected));
}

#[test]
fn lint_refuses_a_declared_value_that_is_used_nowhere() {
    // `${pw}`, as a chart encodes it.
    let secret = [object(
        "v1",
        "Secret",
        json!({"data": {"password": "JHtwd30="}}),
    )];
    let lint = |values| {
        run(
            &["lint", "channel"],
            Addon::of("a", &secret).with("values", values),
            &[],
        )
    };
    lint(json!({"pw": 1234})).succeeds();
    lint(json!({"pw": 1234, "other": 1}))
        .exits(1)
        .says("the value `other` is used nowhere");
}

#[test]
fn a_patch_that_multiplies_its_object_is_refused() {
    let doubling =
        (0..60).map(|it| json!({"op": "copy", "from": "/spec", "path": format!("/spec/{it}")}));
    let nesting = (0..500).flat_map(|_| {
        [
            json!({"op": "add", "path": "/new", "value": {}}),
            json!({"op": "move", "from": "/spec", "path": "/new/spec"}),
            json!({"op": "move", "from": "/new", "path": "/spec"}),
        ]
    });
    for patch in [Value::from_iter(doubling), Value::from_iter(nesting)] {
        let addon = Addon::of("a", &[object("apps/v1", "Deployment", pod(json!({})))]);
        let refused = run(&["get", "manifests"], addon, &[patching(&patch)]);
        refused.exits(1).logs("which are the limits");
    }
}

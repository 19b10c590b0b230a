//! Patches, beside `kubectl patch` and kustomize.

use fastrand::Rng;
use serde_json::{Value, json};
use testkit::{Addon, ChannelDir, Run, channels, conda_package, merged};

use crate::overrides::kubectl_patch;

/// Takes each patch with its target.
fn patched(objects: &[Value], patches: Value) -> Vec<Value> {
    let files = ChannelDir::new();
    let spec = json!({"overrides": [{"addon": "a", "patches": patches}]});
    let overrides = files.write(
        "o.yaml",
        json!({"kind": "Addons", "spec": spec}).to_string(),
    );
    let get =
        channels(&["get", "manifests", "-ojson"]).args([files.publish(&[Addon::of("a", objects)])]);
    let list = get.args([overrides]).run().succeeds().json();
    list["items"].as_array().unwrap().clone()
}

fn one(object: Value, patch: Value) -> Value {
    patched(&[object], json!([{"target": {}, "patch": patch}])).remove(0)
}

fn object(api_version: &str, kind: &str, name: &str, rest: Value) -> Value {
    merged(
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}),
        rest,
    )
}

fn in_app(fields: Value) -> Value {
    json!({"spec": {"template": {"spec": {"containers": [merged(json!({"name": "app"}), fields)]}}}})
}

/// Some of the names, in any order, each with a value, as `item` makes it.
fn items(rng: &mut Rng, item: fn(&str, &str) -> Value, key: &str, deletes: bool) -> Value {
    let mut names = ["a", "b", "c", "d"];
    rng.shuffle(&mut names);
    let count = rng.usize(1..4);
    let one = |name: &&str| {
        let item = item(name, ["x", "y"][rng.usize(..2)]);
        match deletes && rng.u8(..4) == 0 {
            true => json!({key: item[key], "$patch": "delete"}),
            false => item,
        }
    };
    names[..count].iter().map(one).collect()
}

/// A Deployment's fields, or a patch of them.
fn random_fields(rng: &mut Rng, is_patch: bool) -> Value {
    let mut parts = vec![
        in_app(
            json!({"env": items(rng, |name, value| json!({"name": name, "value": value}), "name", is_patch)}),
        ),
        in_app(
            json!({"volumeMounts": items(rng, |path, name| json!({"mountPath": path, "name": name}), "mountPath", is_patch)}),
        ),
        in_app(
            json!({"ports": items(rng, |port, name| json!({"containerPort": port.as_bytes()[0], "name": name, "protocol": "TCP"}), "containerPort", is_patch)}),
        ),
        in_app(json!({"args": items(rng, |name, _| json!(name), "", false)})),
        json!({"spec": {"template": {"spec": {"tolerations": items(rng, |key, value| json!({"key": key, "value": value}), "", false)}}}}),
        json!({"spec": {"template": {"spec": {"imagePullSecrets": items(rng, |name, _| json!({"name": name}), "name", is_patch)}}}}),
        json!({"metadata": {"labels": {"a": "1", "b": (!is_patch || rng.bool()).then_some("2")}}}),
    ];
    if is_patch {
        return parts.swap_remove(rng.usize(..parts.len()));
    }
    let container = |part: &Value| part["spec"]["template"]["spec"]["containers"][0].clone();
    let app = parts
        .drain(..4)
        .map(|it| container(&it))
        .fold(json!({}), merged);
    parts.into_iter().fold(in_app(app), merged)
}

#[test]
fn where_kubectl_and_kustomize_agree_on_a_random_patch_we_agree() {
    let mut rng = Rng::with_seed(1);
    let mut pair = |index: usize| {
        [false, true].map(|is_patch| {
            object(
                "apps/v1",
                "Deployment",
                &format!("d{index:03}"),
                random_fields(&mut rng, is_patch),
            )
        })
    };
    let cases: Vec<[Value; 2]> = (0..80).map(&mut pair).collect();
    let objects = Vec::from_iter(cases.iter().map(|it| it[0].clone()));
    let target = |case: &[Value; 2]| json!({"name": case[0]["metadata"]["name"]});
    let ours = patched(
        &objects,
        cases
            .iter()
            .map(|it| json!({"target": target(it), "patch": it[1]}))
            .collect(),
    );

    let files = ChannelDir::new();
    files.write(
        "all.yaml",
        String::from_iter(objects.iter().map(|it| format!("---\n{it}\n"))),
    );
    let patches: Value = cases
        .iter()
        .map(|it| json!({"patch": it[1].to_string()}))
        .collect();
    files.write(
        "kustomization.yaml",
        json!({"resources": ["all.yaml"], "patches": patches}).to_string(),
    );
    let built = Run::of(conda_package("kustomize").join("kustomize"), &["build"])
        .args([files.path()])
        .run()
        .succeeds();
    let built = channels(&["get", "manifests", "-ojson"])
        .args([files.publish(&[Addon::new("a", built.stdout)])])
        .run()
        .succeeds()
        .json();

    let mut agreed = 0;
    for (index, [object, patch]) in cases.iter().enumerate() {
        let theirs = kubectl_patch(object, "strategic", patch);
        if built["items"][index] == theirs {
            assert_eq!(ours[index], theirs, "{patch} on {object}");
            agreed += 1;
        }
    }
    assert!(agreed >= 40, "they agreed on only {agreed}");
}

#[test]
fn ports_are_matched_by_number_and_protocol() {
    let (udp, tcp) = (
        json!({"port": 53, "protocol": "UDP", "name": "u"}),
        json!({"port": 53, "name": "t"}),
    );
    let with = |port: &Value| merged(port.clone(), json!({"targetPort": 1}));
    let sctp = json!({"port": 53, "protocol": "SCTP"});
    for (ports, patch, expected) in [
        (
            json!([udp, tcp]),
            json!({"port": 53, "protocol": "UDP", "targetPort": 1}),
            json!([with(&udp), tcp]),
        ),
        (
            json!([udp, tcp]),
            json!({"port": 53, "targetPort": 1}),
            json!([udp, with(&tcp)]),
        ),
        (
            json!([udp, tcp]),
            json!({"port": 53, "protocol": "TCP", "$patch": "delete"}),
            json!([udp]),
        ),
        (
            json!([udp, tcp]),
            json!({"port": 53, "$patch": "delete"}),
            json!([udp]),
        ),
        (
            json!([udp]),
            json!({"port": 53, "targetPort": 1}),
            json!([with(&udp)]),
        ),
        (json!([udp]), sctp.clone(), json!([sctp, udp])),
    ] {
        let service = object("v1", "Service", "s", json!({"spec": {"ports": ports}}));
        assert_eq!(
            one(service, json!({"spec": {"ports": [patch]}}))["spec"]["ports"],
            expected,
            "{patch}"
        );
    }
}

#[test]
fn a_variable_comes_after_those_that_it_refers_to() {
    let env = |text: &str| {
        let pairs = text.split(' ').map(|it| it.split_once('=').unwrap());
        in_app(
            json!({"env": pairs.map(|(name, value)| json!({"name": name, "value": value})).collect::<Value>()}),
        )
    };
    for (before, patch, after) in [
        (
            "HOST=h PORT=1 Z=z",
            "URL=$(HOST):$(PORT)",
            "HOST=h PORT=1 URL=$(HOST):$(PORT) Z=z",
        ),
        (
            "HOST=h",
            "URL=$(HOST) ALL=$(URL)",
            "HOST=h URL=$(HOST) ALL=$(URL)",
        ),
        (
            "HOST=h URL=$(HOST)",
            "URL=$(HOST)/ HOST=i",
            "HOST=i URL=$(HOST)/",
        ),
        ("HOST=h", "TEXT=$$(HOST)", "TEXT=$$(HOST) HOST=h"),
        ("A=1", "B=$(C) C=$(B)", "B=$(C) C=$(B) A=1"),
        (
            "HOST=h",
            "ALL=$(URL) URL=$(HOST)",
            "HOST=h URL=$(HOST) ALL=$(URL)",
        ),
    ] {
        let deployment = |text| object("apps/v1", "Deployment", "d", env(text));
        assert_eq!(
            one(deployment(before), env(patch)),
            deployment(after),
            "{patch}"
        );
    }
}

#[test]
fn a_target_s_namespace_has_no_cluster_scoped_object() {
    let mut crd = testkit::widgets_crd("example.com", &["v1"]);
    crd["spec"]["scope"] = json!("Cluster");
    let stray = json!({"metadata": {"namespace": "kube-system"}});
    let staying = [
        crd,
        object("example.com/v1", "Widget", "w", json!({})),
        object("example.org/v1", "ClusterIssuer", "i", json!({})),
        object(
            "rbac.authorization.k8s.io/v1",
            "ClusterRole",
            "r",
            stray.clone(),
        ),
        object("storage.k8s.io/v1", "StorageClass", "c", json!({})),
        testkit::namespace("kube-system"),
        testkit::config_map("other", "m", "1"),
    ];
    let going = [
        object("v1", "ConfigMap", "m", json!({})),
        object("v1", "Service", "s", stray),
    ];
    let exclude = json!([{"target": {"namespace": "kube-system"}, "exclude": true}]);
    assert_eq!(patched(&[&staying[..], &going].concat(), exclude), staying);
}

#[test]
fn a_patch_can_name_a_key_under_string_data() {
    let secret = object(
        "v1",
        "Secret",
        "s",
        json!({"stringData": {"a": "1", "b": "2"}}),
    );
    let op = |op: &str, key: &str, value: &str| json!({"op": op, "path": format!("/stringData/{key}"), "value": value});
    // No command shows a value, so a last operation tests it.
    for (patch, keys, tested) in [
        (
            json!({"stringData": {"a": null, "c": "3"}}),
            "b c",
            ("c", "3"),
        ),
        (json!([op("replace", "a", "9")]), "a b", ("a", "9")),
        (
            json!([op("add", "c", "3"), {"op": "remove", "path": "/stringData/a"}]),
            "b c",
            ("c", "3"),
        ),
        (
            json!([{"op": "move", "from": "/stringData/a", "path": "/stringData/c"}]),
            "b c",
            ("c", "1"),
        ),
    ] {
        let patches = [patch.clone(), json!([op("test", tested.0, tested.1)])];
        let patches = patches.map(|it| json!({"target": {}, "patch": it}));
        let result = patched(std::slice::from_ref(&secret), json!(patches)).remove(0);
        let found = Vec::from_iter(
            result["data"]
                .as_object()
                .unwrap()
                .keys()
                .map(String::as_str),
        );
        assert_eq!(found.join(" "), keys, "{patch}");
    }
}

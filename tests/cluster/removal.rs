//! `delete addon`, orphans, and `pause`.

use serde_json::{Value, json};
use testkit::{Outcome, config_map, namespace};

use crate::scene::{Scene, merged};

fn delete(scene: &Scene, short: &str, flags: &[&str]) -> Outcome {
    scene
        .cluster
        .channels(&["delete", "addon", &scene.name(short)])
        .args(flags)
        .run()
}

fn has_books(scene: &Scene, short: &str) -> bool {
    let all = [
        scene.api().list("ConfigMap", "kube-system"),
        vec![scene.at("Namespace", &scene.ns, "/metadata/annotations")],
    ]
    .concat();
    all.iter()
        .any(|object| object.to_string().contains(&scene.name(short)))
}

#[test]
fn an_addon_is_removed_in_a_safe_order() {
    let scene = Scene::new();
    let home = scene.name("home");
    let objects = [
        namespace(&home),
        scene.crd(&["v1"]),
        config_map(&home, "a", "1"),
        scene.workload("Deployment", "d", "a", json!({})),
        scene.widget("w", json!({})),
        scene.webhook("pods", json!({})),
    ];
    scene.apply(&[scene.addon("a", &objects)]).succeeds();
    let mark = scene.cluster.mark();
    delete(&scene, "a", &[])
        .succeeds()
        .prints("  delete Namespace")
        .prints("Must specify --yes to delete")
        .logs("will bring it back");
    delete(&scene, "absent", &["--yes"])
        .exits(1)
        .logs("channels get addons");
    assert!(scene.cluster.writes(mark).is_empty());
    delete(&scene, "a", &["--yes"]).succeeds().prints("Removed");
    let deletes = scene
        .cluster
        .writes(mark)
        .into_iter()
        .filter(|write| write.verb == "delete" && write.code < 300);
    let order: Vec<String> = deletes.map(|write| write.resource).collect();
    assert_eq!(
        order,
        [
            "validatingwebhookconfigurations",
            "widgets",
            "deployments",
            "configmaps",
            "customresourcedefinitions",
            "namespaces",
            "configmaps"
        ]
    );
    assert!(!has_books(&scene, "a"));
}

#[test]
fn row_17_what_holds_a_users_objects_stays() {
    let scene = Scene::new();
    let home = scene.name("home");
    scene
        .apply(&[scene.addon(
            "a",
            &[
                namespace(&home),
                scene.crd(&["v1"]),
                scene.widget("ours", json!({})),
                config_map(&home, "ours", "1"),
            ],
        )])
        .succeeds();
    scene.api().apply(&scene.widget("theirs", json!({})));
    scene.api().apply(&config_map(&home, "theirs", "1"));
    delete(&scene, "a", &["--yes"])
        .succeeds()
        .prints(&format!("it holds Widget {}/theirs", scene.ns))
        .prints(&format!("it holds ConfigMap {home}/theirs"));
    assert!(
        scene.has("Namespace", &home)
            && scene.has(&scene.widget_kind(), "theirs")
            && !scene.has(&scene.widget_kind(), "ours")
    );
    assert!(!has_books(&scene, "a"));
}

#[test]
fn a_controller_outlives_the_finalizers_that_need_it() {
    let scene = Scene::new();
    let held = scene.widget(
        "w",
        json!({"metadata": {"finalizers": ["example.com/cleanup"]}}),
    );
    scene
        .apply(&[scene.addon(
            "a",
            &[
                scene.crd(&["v1"]),
                held,
                scene.workload("Deployment", "controller", "a", json!({})),
            ],
        )])
        .succeeds();
    delete(&scene, "a", &["--yes", "--request-timeout=3s"])
        .exits(1)
        .logs("finalizer");
    assert!(scene.has("Deployment", "controller"));
    scene.edit(
        "controller",
        &scene.widget_kind(),
        "w",
        json!({"metadata": {"finalizers": null}}),
    );
    delete(&scene, "a", &["--yes"]).succeeds();
    assert!(!scene.has("Deployment", "controller"));
}

#[test]
fn what_only_kops_installed_is_found_by_channel_or_by_label() {
    let scene = Scene::new();
    let listed = [scene.map("listed", "1")];
    let addon = scene.addon("listed", &listed);
    scene.files.publish(std::slice::from_ref(&addon));
    let labels = |object| -> Value {
        merged(
            object,
            json!({"metadata": {"labels": {"addon.kops.k8s.io/name": scene.name("labelled"), "app.kubernetes.io/managed-by": "kops"}}}),
        )
    };
    scene.apply_as_kops("listed", &listed, scene.kops_record(&addon));
    scene.apply_as_kops(
        "labelled",
        &[labels(scene.map("labelled", "1"))],
        scene.kops_record(&addon),
    );
    scene.apply_as_kops("lost", &[scene.map("lost", "1")], scene.kops_record(&addon));
    scene.api().apply(&labels(scene.map("copy", "1")));
    for short in ["listed", "labelled"] {
        delete(&scene, short, &["--yes"]).succeeds();
        assert!(!scene.has("ConfigMap", short) && !has_books(&scene, short));
    }
    delete(&scene, "lost", &["--yes"])
        .exits(1)
        .logs("cannot be found")
        .logs("kubectl annotate");
    assert!(
        scene.has("ConfigMap", "copy")
            && scene.has("ConfigMap", "lost")
            && has_books(&scene, "lost")
    );
}

#[test]
fn an_orphan_is_removed_only_when_asked_and_when_sure() {
    let scene = Scene::new();
    let (kept, orphan) = (
        scene.addon("kept", &[scene.map("kept", "1")]),
        scene.addon("orphan", &[scene.map("orphan", "1")]),
    );
    scene.apply(&[kept.clone(), orphan.clone()]).succeeds();
    let remove = ["--yes", "--remove-orphans"];
    scene
        .run(
            "apply",
            &[kept.clone(), orphan.with("kubernetesVersion", "<1.0.0")],
            &remove,
        )
        .succeeds()
        .never_says("orphan");
    let rest = [kept];
    scene.apply(&rest).succeeds().logs("is an orphan");
    scene
        .run(
            "apply",
            &rest,
            &["missing.yaml", "--yes", "--remove-orphans"],
        )
        .exits(1);
    let channel = scene.files.write("channel.yaml", "");
    scene
        .cluster
        .channels(&["apply", "channel"])
        .args([channel])
        .args(remove)
        .run()
        .succeeds();
    assert!(scene.has("ConfigMap", "orphan") && scene.has("ConfigMap", "kept"));
    scene
        .run("diff", &rest, &["--remove-orphans"])
        .exits(1)
        .prints("prune ConfigMap");
    scene
        .run("apply", &rest, &remove)
        .succeeds()
        .prints("Removed");
    assert!(
        !scene.has("ConfigMap", "orphan")
            && !has_books(&scene, "orphan")
            && scene.has("ConfigMap", "kept")
    );
}

#[test]
fn a_paused_addon_is_left_alone() {
    let scene = Scene::new();
    let addon = |value| [scene.addon("a", &[scene.map("a", value)])];
    let run = |verb: &[&str]| {
        scene
            .cluster
            .channels(verb)
            .args([scene.name("a")])
            .run()
            .succeeds()
    };
    scene.apply(&addon("1")).succeeds();
    run(&["pause", "addon"]).prints("Paused");
    run(&["status"]).prints("paused");
    scene.edit(
        "kubectl-edit",
        "ConfigMap",
        "a",
        json!({"data": {"value": "mine"}}),
    );
    let mark = scene.cluster.mark();
    scene
        .run("apply", &addon("1"), &["--yes", "--drift=correct"])
        .succeeds();
    scene.apply(&addon("2")).succeeds().prints("it is paused");
    assert!(scene.cluster.writes(mark).is_empty());
    run(&["resume", "addon"]).prints("Resumed");
    scene.apply(&addon("2")).succeeds();
    assert_eq!(scene.value("a"), "2");
}

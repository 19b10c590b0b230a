//! Pruning, by selector and by inventory.

use serde_json::{Value, json};
use testkit::{Action, Addon, Reply, config_map, namespace};

use crate::scene::{Scene, by_inventory, labelled, merged};

/// An addon that labels its objects, and prunes ConfigMaps and Services by that label.
fn by_selector(scene: &Scene, short: &str, objects: &[Value]) -> Addon {
    let kind =
        |kind| json!({"kind": kind, "labelSelector": "owner=addon", "namespaces": [scene.ns]});
    let objects: Vec<Value> = objects.iter().cloned().map(labelled).collect();
    scene.addon(short, &objects).with(
        "prune",
        json!({"kinds": [kind("ConfigMap"), kind("Service")]}),
    )
}

type PruningAddon = fn(&Scene, &str, &[Value]) -> Addon;

fn by_both_ways() -> [PruningAddon; 2] {
    [by_selector, |scene, short, objects| {
        by_inventory(scene.addon(short, objects))
    }]
}

#[test]
fn a_selector_prunes_what_no_guard_keeps() {
    let scene = Scene::new();
    let with =
        |name, metadata| labelled(merged(scene.map(name, "1"), json!({"metadata": metadata})));
    let owner = json!([{"apiVersion": "v1", "kind": "Namespace", "name": scene.ns, "uid": scene.at("Namespace", &scene.ns, "/metadata/uid"), "controller": true}]);
    let others = [
        with("stale", json!({})),
        with(
            "kept",
            json!({"annotations": {"channels.addons.k8s.io/keep": "true"}}),
        ),
        with("owned", json!({"ownerReferences": owner})),
        scene.map("unlabelled", "1"),
        labelled(config_map("default", &scene.ns, "1")),
    ];
    others
        .iter()
        .for_each(|object| drop(scene.api().apply(object)));
    let addons = [by_selector(&scene, "a", &[scene.map("declared", "1")])];
    scene
        .run("apply", &addons, &[])
        .succeeds()
        .prints(&format!("Prune ConfigMap {}/stale", scene.ns))
        .prints("annotated")
        .prints("controls it");
    let proxy = scene.cluster.proxy();
    let uid = scene.at("ConfigMap", "stale", "/metadata/uid");
    proxy
        .channels(&["apply", "channel", &scene.files.publish(&addons), "--yes"])
        .run()
        .succeeds();
    let deletes: Vec<Value> = proxy
        .requests()
        .iter()
        .filter(|request| request.method == "DELETE")
        .map(|request| serde_json::from_slice(&request.body).unwrap())
        .collect();
    assert_eq!(
        deletes
            .iter()
            .map(|options| &options["preconditions"]["uid"])
            .collect::<Vec<_>>(),
        [&uid]
    );
    assert!(!scene.has("ConfigMap", "stale"));
}

#[test]
fn an_annotation_added_after_the_plan_still_keeps_an_object() {
    let scene = Scene::new();
    scene
        .apply(&[by_selector(
            &scene,
            "a",
            &[scene.map("a", "1"), scene.map("b", "1")],
        )])
        .succeeds();
    let (proxy, api, ns) = (scene.cluster.proxy(), scene.api().clone(), scene.ns.clone());
    let mut annotate = Some(Box::new(move || {
        drop(api.patch(
            "ConfigMap",
            &ns,
            "b",
            &json!({"metadata": {"annotations": {"channels.addons.k8s.io/keep": "true"}}}),
        ))
    }));
    proxy.on_request(move |request| {
        annotate
            .take_if(|_| request.is_write() && request.path.ends_with("/configmaps/a"))
            .map_or(Action::Pass, |annotate| Action::After(annotate))
    });
    proxy
        .channels(&[
            "apply",
            "channel",
            &scene
                .files
                .publish(&[by_selector(&scene, "a", &[scene.map("a", "2")])]),
            "--yes",
        ])
        .run()
        .succeeds()
        .prints("after all");
    assert!(scene.has("ConfigMap", "b"));
}

#[test]
fn only_a_checked_hash_vouches_for_an_empty_manifest() {
    for pruning in by_both_ways() {
        let scene = Scene::new();
        scene
            .apply(&[pruning(&scene, "a", &[scene.map("a", "1")])])
            .succeeds();
        for unvouched in [
            pruning(&scene, "a", &[]).without_hash(),
            pruning(&scene, "a", &[]).with("manifestHash", "v2"),
        ] {
            scene.apply(&[unvouched]).exits(1).logs("pin its hash");
            assert!(scene.has("ConfigMap", "a"));
        }
        scene.apply(&[pruning(&scene, "a", &[])]).succeeds();
        assert!(!scene.has("ConfigMap", "a"));
    }
}

#[test]
fn row_11_a_kind_that_is_not_served_has_nothing_to_prune() {
    let scene = Scene::new();
    let kinds = json!({"kinds": [{"group": "policy", "kind": "PodSecurityPolicy", "labelSelector": "a=b"}, {"group": "gone.example.com", "kind": "Widget", "labelSelector": "a=b"}]});
    scene
        .apply(&[scene
            .addon("a", &[scene.map("a", "1")])
            .with("prune", kinds)])
        .succeeds()
        .prints("Updated");
}

#[test]
fn row_12_the_old_object_stays_if_its_replacement_is_rejected() {
    for pruning in by_both_ways() {
        let scene = Scene::new();
        let old = scene.service("old", json!({"type": "NodePort"}));
        scene.apply(&[pruning(&scene, "a", &[old])]).succeeds();
        let port = scene.at("Service", "old", "/spec/ports/0/nodePort");
        // The conflict over the port hides that the selector is invalid.
        let masked = scene.service("new", json!({"type": "NodePort", "selector": {"a": "!"}, "ports": [{"port": 80, "nodePort": port}]}));
        for replacement in [scene.invalid("new"), masked] {
            scene
                .apply(&[pruning(&scene, "a", &[replacement])])
                .exits(1)
                .logs("Invalid value")
                .never_says("already allocated");
        }
        // This one passes its dry run.
        let proxy = scene.cluster.proxy();
        proxy.on_request(|request| {
            if request.is_write() && request.path.ends_with("/new") {
                Action::Reply(Reply::status(422, "no"))
            } else {
                Action::Pass
            }
        });
        proxy
            .channels(&[
                "apply",
                "channel",
                &scene
                    .files
                    .publish(&[pruning(&scene, "a", &[scene.service("new", json!({}))])]),
                "--yes",
            ])
            .run()
            .exits(1);
        assert!(scene.has("Service", "old"));
    }
}

#[test]
fn row_13_a_renamed_service_keeps_its_port_and_address() {
    for (pruning, keeps_address) in by_both_ways().into_iter().zip([true, false]) {
        let scene = Scene::new();
        scene
            .apply(&[pruning(
                &scene,
                "a",
                &[scene.service("old", json!({"type": "NodePort"}))],
            )])
            .succeeds();
        let old = scene.at("Service", "old", "/spec");
        let mut spec = json!({"type": "NodePort", "ports": old["ports"]});
        if keeps_address {
            spec["clusterIP"] = old["clusterIP"].clone();
        }
        let renamed = [pruning(&scene, "a", &[scene.service("new", spec)])];
        scene.diff(&renamed).exits(1).prints("prune Service");
        scene.apply(&renamed).succeeds();
        assert_eq!(scene.at("Service", "new", "/spec/ports"), old["ports"]);
        assert!(!scene.has("Service", "old"));
    }
}

#[test]
fn row_14_an_object_that_moves_between_addons_keeps_its_uid() {
    for pruning in by_both_ways() {
        let scene = Scene::new();
        let (moved, anchor) = (scene.map("moved", "1"), |name| scene.map(name, "1"));
        let holding = |short| pruning(&scene, short, &[anchor(short), moved.clone()]);
        let without = |short| pruning(&scene, short, &[anchor(short)]);
        scene.apply(&[holding("a"), without("b")]).succeeds();
        let uid = scene.at("ConfigMap", "moved", "/metadata/uid");
        // Its new addon cannot be loaded, so nobody can know that it has moved there.
        scene
            .apply(&[without("a"), holding("b").with("manifest", "missing.yaml")])
            .exits(1)
            .logs("nothing is deleted");
        for addons in [
            [without("a"), holding("b")],
            [holding("a"), without("b")],
            [holding("a"), holding("b")],
            [holding("a"), without("b")],
        ] {
            scene.apply(&addons).succeeds();
            assert_eq!(scene.at("ConfigMap", "moved", "/metadata/uid"), uid);
        }
    }
}

#[test]
fn row_15_the_inventory_knows_every_kind_and_namespace() {
    let scene = Scene::new();
    let role = format!("system:{}", scene.ns);
    let stays = scene.map("stays", "1");
    let all = [stays.clone(), config_map("default", &scene.ns, "1"), scene.object("rbac.authorization.k8s.io/v1", "ClusterRole", &role, json!({})), scene.object("v1", "PersistentVolumeClaim", "claim", json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}}))];
    scene.apply(&[scene.addon("a", &all)]).succeeds();
    let smaller = scene.addon("a", &[stays]);
    scene
        .apply(std::slice::from_ref(&smaller))
        .succeeds()
        .prints("left over");
    scene
        .cluster
        .channels(&["status", &scene.name("a")])
        .run()
        .succeeds()
        .prints(&format!("ClusterRole {role}: left over"));
    // Asking for it is enough, with no new revision.
    scene
        .apply(&[by_inventory(smaller.clone())])
        .succeeds()
        .logs("claims hold data");
    assert!(
        !scene.has("ClusterRole", &role)
            && scene.api().get("ConfigMap", "default", &scene.ns).is_none()
    );
    assert!(scene.has("PersistentVolumeClaim", "claim"));
    scene.diff(&[by_inventory(smaller)]).succeeds();
}

#[test]
fn asking_for_the_inventory_prunes_leftovers_and_says_so() {
    let scene = Scene::new();
    let service = |name| scene.service(name, json!({}));
    scene
        .apply(&[scene.addon("a", &[service("kept"), service("old")])])
        .succeeds();
    let smaller = || scene.addon("a", &[service("kept")]);
    scene.apply(&[smaller()]).succeeds().never_says("Deleted");
    assert!(scene.has("Service", "old"));
    scene
        .apply(&[by_inventory(smaller())])
        .succeeds()
        .prints("Deleted 1 object");
    assert!(scene.has("Service", "kept") && !scene.has("Service", "old"));
}

#[test]
fn row_16_the_inventory_prunes_only_what_we_made() {
    let scene = Scene::new();
    scene
        .apply(&[by_inventory(
            scene.addon("a", &[labelled(scene.map("replaced", "1"))]),
        )])
        .succeeds();
    scene.api().delete("ConfigMap", &scene.ns, "replaced");
    for name in ["replaced", "lookalike"] {
        scene.api().apply(&labelled(scene.map(name, "1")));
    }
    scene
        .apply(&[by_inventory(scene.addon("a", &[]))])
        .succeeds()
        .prints("someone else");
    assert!(scene.has("ConfigMap", "replaced") && scene.has("ConfigMap", "lookalike"));
}

#[test]
fn a_namespace_that_a_new_object_needs_is_not_pruned() {
    let scene = Scene::new();
    let home = scene.name("home");
    scene
        .apply(&[by_inventory(scene.addon("a", &[namespace(&home)]))])
        .succeeds();
    scene
        .apply(&[by_inventory(
            scene.addon("a", &[config_map(&home, "new", "1")]),
        )])
        .succeeds()
        .prints("it holds ConfigMap");
    assert!(scene.has("Namespace", &home));
}

#[test]
fn a_failed_delete_and_too_many_deletes_are_left_for_later() {
    let scene = Scene::new();
    scene
        .apply(&[by_inventory(
            scene.addon("a", &["a", "b", "c"].map(|name| scene.map(name, "1"))),
        )])
        .succeeds();
    let emptied = [by_inventory(scene.addon("a", &[scene.map("new", "1")]))];
    scene
        .run("apply", &emptied, &["--yes", "--max-deletes=2"])
        .exits(1)
        .logs("--max-deletes 3");
    assert!(
        ["a", "b", "c", "new"]
            .iter()
            .all(|name| scene.has("ConfigMap", name))
    );
    let proxy = scene.cluster.proxy();
    proxy.on_request(|request| {
        if request.method == "DELETE" && request.path.ends_with("/b") {
            Action::Reply(Reply::status(403, "no"))
        } else {
            Action::Pass
        }
    });
    proxy
        .channels(&[
            "apply",
            "channel",
            &scene.files.publish(&emptied),
            "--yes",
            "--max-deletes=3",
        ])
        .run()
        .exits(1)
        .logs("/b: cannot be deleted");
    scene.apply(&emptied).succeeds();
    assert_eq!(scene.api().list("ConfigMap", &scene.ns).len(), 1);
}

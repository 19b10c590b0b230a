//! Pruning, by selector and by inventory.

use std::sync::mpsc;

use serde_json::{Value, json};
use testkit::{
    Action, Addon, Reply, Scenario, Server, by_inventory, config_map, labelled, merged, namespace,
    wait_for,
};

/// An addon that labels its objects, and prunes ConfigMaps and Services by that label.
fn by_selector(scenario: &Scenario, short: &str, objects: &[Value]) -> Addon {
    let kind =
        |kind| json!({"kind": kind, "labelSelector": "owner=addon", "namespaces": [scenario.ns]});
    let objects: Vec<Value> = objects.iter().cloned().map(labelled).collect();
    scenario.addon(short, &objects).with(
        "prune",
        json!({"kinds": [kind("ConfigMap"), kind("Service")]}),
    )
}

type PruningAddon = fn(&Scenario, &str, &[Value]) -> Addon;

fn by_both_ways() -> [PruningAddon; 2] {
    [by_selector, |scenario, short, objects| {
        by_inventory(scenario.addon(short, objects))
    }]
}

#[test]
fn a_selector_prunes_what_no_guard_keeps() {
    let scenario = Scenario::new();
    let with = |name, metadata| {
        labelled(merged(
            scenario.map(name, "1"),
            json!({"metadata": metadata}),
        ))
    };
    let owner = json!([{"apiVersion": "v1", "kind": "Namespace", "name": scenario.ns, "uid": scenario.at("Namespace", &scenario.ns, "/metadata/uid"), "controller": true}]);
    let others = [
        with("stale", json!({})),
        with(
            "kept",
            json!({"annotations": {"channels.addons.k8s.io/keep": "true"}}),
        ),
        with("owned", json!({"ownerReferences": owner})),
        scenario.map("unlabelled", "1"),
        labelled(config_map("default", &scenario.ns, "1")),
    ];
    others
        .iter()
        .for_each(|object| drop(scenario.api().apply(object)));
    let addons = [by_selector(
        &scenario,
        "a",
        &[scenario.map("declared", "1")],
    )];
    scenario
        .run("apply", &addons, &[])
        .succeeds()
        .prints(&format!("Prune ConfigMap {}/stale", scenario.ns))
        .prints("annotated")
        .prints("controls it");
    let proxy = scenario.cluster.proxy();
    let uid = scenario.at("ConfigMap", "stale", "/metadata/uid");
    proxy
        .channels(&[
            "apply",
            "channel",
            &scenario.files.publish(&addons),
            "--yes",
        ])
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
    assert!(!scenario.has("ConfigMap", "stale"));
}

#[test]
fn an_annotation_added_after_the_plan_still_keeps_an_object() {
    let scenario = Scenario::new();
    scenario
        .apply(&[by_selector(
            &scenario,
            "a",
            &[scenario.map("a", "1"), scenario.map("b", "1")],
        )])
        .succeeds();
    let (proxy, api, ns) = (
        scenario.cluster.proxy(),
        scenario.api().clone(),
        scenario.ns.clone(),
    );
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
            &scenario
                .files
                .publish(&[by_selector(&scenario, "a", &[scenario.map("a", "2")])]),
            "--yes",
        ])
        .run()
        .succeeds()
        .prints("after all");
    assert!(scenario.has("ConfigMap", "b"));
}

#[test]
fn a_selector_deletes_only_what_it_still_matches() {
    let unlabel = json!({"metadata": {"labels": null}});
    let annotate = json!({"metadata": {"annotations": {"a": "b"}}});
    let change_reason = json!({"reason": "New"});
    for (edit, fields, inventory, stays) in [
        (&unlabel, "", false, true),
        (&unlabel, "", true, false),
        (&annotate, "", false, false),
        (&annotate, "reason=Old", false, false),
        (&change_reason, "reason=Old", false, true),
    ] {
        let scenario = Scenario::new();
        let kind = json!({"kind": "Event", "labelSelector": "owner=addon", "fieldSelector": fields, "namespaces": [scenario.ns]});
        let addon = |objects: &[Value]| {
            let prune = json!({"inventory": inventory, "kinds": [kind]});
            [scenario.addon("a", objects).with("prune", prune)]
        };
        // Few kinds have a field that can both be selected and be changed.
        let about = json!({"reason": "Old", "involvedObject": {"namespace": scenario.ns}});
        let event = labelled(scenario.object("v1", "Event", "old", about));
        scenario.apply(&addon(&[event])).succeeds();
        scenario.files.publish(&addon(&[scenario.map("new", "1")]));
        let (api, ns, patch) = (scenario.api().clone(), scenario.ns.clone(), edit.clone());
        let mut editing = Some(Box::new(move || {
            drop(api.patch("Event", &ns, "old", &patch))
        }));
        let proxy = scenario.cluster.proxy();
        proxy.on_request(move |request| {
            editing
                .take_if(|_| request.is_write() && request.path.ends_with("/configmaps/new"))
                .map_or(Action::Pass, |editing| Action::After(editing))
        });
        let outcome = scenario.command_through(&proxy).run().succeeds();
        assert_eq!(scenario.has("Event", "old"), stays, "{edit} {outcome}");
        assert_eq!(outcome.stdout.contains("no prune selector matches"), stays);
    }
}

#[test]
fn an_empty_manifest_needs_a_checked_hash() {
    for pruning in by_both_ways() {
        let scenario = Scenario::new();
        scenario
            .apply(&[pruning(&scenario, "a", &[scenario.map("a", "1")])])
            .succeeds();
        for unvouched in [
            pruning(&scenario, "a", &[]).without_hash(),
            pruning(&scenario, "a", &[]).with("manifestHash", "v2"),
        ] {
            scenario.apply(&[unvouched]).exits(1).logs("pin its hash");
            assert!(scenario.has("ConfigMap", "a"));
        }
        scenario.apply(&[pruning(&scenario, "a", &[])]).succeeds();
        assert!(!scenario.has("ConfigMap", "a"));
    }
}

#[test]
fn a_kind_that_is_not_served_has_nothing_to_prune() {
    let scenario = Scenario::new();
    let kinds = json!({"kinds": [{"group": "policy", "kind": "PodSecurityPolicy", "labelSelector": "a=b"}, {"group": "gone.example.com", "kind": "Widget", "labelSelector": "a=b"}]});
    scenario
        .apply(&[scenario
            .addon("a", &[scenario.map("a", "1")])
            .with("prune", kinds)])
        .succeeds()
        .prints("Updated");
}

#[test]
fn the_old_object_stays_if_its_replacement_is_rejected() {
    for pruning in by_both_ways() {
        let scenario = Scenario::new();
        let old = scenario.service("old", json!({"type": "NodePort"}));
        scenario
            .apply(&[pruning(&scenario, "a", &[old])])
            .succeeds();
        let port = scenario.at("Service", "old", "/spec/ports/0/nodePort");
        // The conflict over the port hides that the selector is invalid.
        let masked = scenario.service("new", json!({"type": "NodePort", "selector": {"a": "!"}, "ports": [{"port": 80, "nodePort": port}]}));
        for replacement in [scenario.invalid("new"), masked] {
            scenario
                .apply(&[pruning(&scenario, "a", &[replacement])])
                .exits(1)
                .logs("Invalid value")
                .never_says("already allocated");
        }
        // This one passes its dry run.
        let proxy = scenario.cluster.proxy();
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
                &scenario.files.publish(&[pruning(
                    &scenario,
                    "a",
                    &[scenario.service("new", json!({}))],
                )]),
                "--yes",
            ])
            .run()
            .exits(1);
        assert!(scenario.has("Service", "old"));
    }
}

#[test]
fn a_renamed_service_keeps_its_port_and_address() {
    for (pruning, keeps_address) in by_both_ways().into_iter().zip([true, false]) {
        let scenario = Scenario::new();
        scenario
            .apply(&[pruning(
                &scenario,
                "a",
                &[scenario.service("old", json!({"type": "NodePort"}))],
            )])
            .succeeds();
        let old = scenario.at("Service", "old", "/spec");
        let mut spec = json!({"type": "NodePort", "ports": old["ports"]});
        if keeps_address {
            spec["clusterIP"] = old["clusterIP"].clone();
        }
        let renamed = [pruning(&scenario, "a", &[scenario.service("new", spec)])];
        scenario.diff(&renamed).exits(1).prints("prune Service");
        scenario.apply(&renamed).succeeds();
        assert_eq!(scenario.at("Service", "new", "/spec/ports"), old["ports"]);
        assert!(!scenario.has("Service", "old"));
    }
}

#[test]
fn an_object_that_moves_between_addons_keeps_its_uid() {
    for pruning in by_both_ways() {
        let scenario = Scenario::new();
        let (moved, anchor) = (scenario.map("moved", "1"), |name| scenario.map(name, "1"));
        let holding = |short| pruning(&scenario, short, &[anchor(short), moved.clone()]);
        let without = |short| pruning(&scenario, short, &[anchor(short)]);
        scenario.apply(&[holding("a"), without("b")]).succeeds();
        let uid = scenario.at("ConfigMap", "moved", "/metadata/uid");
        // Its new addon cannot be loaded, so nobody can know that it has moved there.
        scenario
            .apply(&[without("a"), holding("b").with("manifest", "missing.yaml")])
            .exits(1)
            .logs("nothing is deleted");
        for addons in [
            [without("a"), holding("b")],
            [holding("a"), without("b")],
            [holding("a"), holding("b")],
            [holding("a"), without("b")],
        ] {
            scenario.apply(&addons).succeeds();
            assert_eq!(scenario.at("ConfigMap", "moved", "/metadata/uid"), uid);
        }
    }
}

#[test]
fn the_inventory_knows_every_kind_and_namespace() {
    let scenario = Scenario::new();
    let role = format!("system:{}", scenario.ns);
    let stays = scenario.map("stays", "1");
    let all = [
        stays.clone(),
        config_map("default", &scenario.ns, "1"),
        scenario.object(
            "rbac.authorization.k8s.io/v1",
            "ClusterRole",
            &role,
            json!({}),
        ),
        scenario.object(
            "v1",
            "PersistentVolumeClaim",
            "claim",
            json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}}),
        ),
    ];
    scenario.apply(&[scenario.addon("a", &all)]).succeeds();
    let smaller = scenario.addon("a", &[stays]);
    scenario
        .apply(std::slice::from_ref(&smaller))
        .succeeds()
        .prints("left over");
    scenario
        .cluster
        .channels(&["status", &scenario.name("a")])
        .run()
        .succeeds()
        .prints(&format!("ClusterRole {role}: left over"));
    // Asking for it is enough, with no new revision.
    scenario
        .apply(&[by_inventory(smaller.clone())])
        .succeeds()
        .logs("claims hold data");
    assert!(
        !scenario.has("ClusterRole", &role)
            && scenario
                .api()
                .get("ConfigMap", "default", &scenario.ns)
                .is_none()
    );
    assert!(scenario.has("PersistentVolumeClaim", "claim"));
    scenario.diff(&[by_inventory(smaller)]).succeeds();
}

#[test]
fn asking_for_the_inventory_prunes_leftovers_and_says_so() {
    let scenario = Scenario::new();
    let service = |name| scenario.service(name, json!({}));
    scenario
        .apply(&[scenario.addon("a", &[service("kept"), service("old")])])
        .succeeds();
    let smaller = || scenario.addon("a", &[service("kept")]);
    scenario
        .apply(&[smaller()])
        .succeeds()
        .never_says("Deleted");
    assert!(scenario.has("Service", "old"));
    scenario
        .apply(&[by_inventory(smaller())])
        .succeeds()
        .prints("Deleted 1 object");
    assert!(scenario.has("Service", "kept") && !scenario.has("Service", "old"));
}

#[test]
fn the_inventory_prunes_only_what_we_made() {
    let scenario = Scenario::new();
    scenario
        .apply(&[by_inventory(
            scenario.addon("a", &[labelled(scenario.map("replaced", "1"))]),
        )])
        .succeeds();
    scenario.api().delete("ConfigMap", &scenario.ns, "replaced");
    for name in ["replaced", "lookalike"] {
        scenario.api().apply(&labelled(scenario.map(name, "1")));
    }
    scenario
        .apply(&[by_inventory(scenario.addon("a", &[]))])
        .succeeds()
        .prints("someone else");
    assert!(scenario.has("ConfigMap", "replaced") && scenario.has("ConfigMap", "lookalike"));
}

#[test]
fn a_namespace_that_a_new_object_needs_is_not_pruned() {
    let scenario = Scenario::new();
    let home = scenario.name("home");
    scenario
        .apply(&[by_inventory(scenario.addon("a", &[namespace(&home)]))])
        .succeeds();
    scenario
        .apply(&[by_inventory(
            scenario.addon("a", &[config_map(&home, "new", "1")]),
        )])
        .succeeds()
        .prints("it holds ConfigMap");
    assert!(scenario.has("Namespace", &home));
}

#[test]
fn a_failed_delete_and_too_many_deletes_are_left_for_later() {
    let scenario = Scenario::new();
    scenario
        .apply(&[by_inventory(scenario.addon(
            "a",
            &["a", "b", "c"].map(|name| scenario.map(name, "1")),
        ))])
        .succeeds();
    let emptied = [by_inventory(
        scenario.addon("a", &[scenario.map("new", "1")]),
    )];
    scenario
        .run("apply", &emptied, &["--yes", "--max-deletes=2"])
        .exits(1)
        .logs("--max-deletes 3");
    assert!(
        ["a", "b", "c", "new"]
            .iter()
            .all(|name| scenario.has("ConfigMap", name))
    );
    let proxy = scenario.cluster.proxy();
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
            &scenario.files.publish(&emptied),
            "--yes",
            "--max-deletes=3",
        ])
        .run()
        .exits(1)
        .logs("/b: cannot be deleted");
    scenario.apply(&emptied).succeeds();
    assert_eq!(scenario.api().list("ConfigMap", &scenario.ns).len(), 1);
}

#[test]
fn an_object_that_leaves_the_selector_while_the_manifest_downloads_is_kept() {
    let scenario = Scenario::new();
    scenario.install(&["a"], "1");
    for map in scenario.maps(&["goes", "stays"], "0") {
        scenario.api().apply(&map);
    }
    let addon = scenario.sole_addon(&scenario.maps(&["a"], "2"));
    scenario.files.publish(std::slice::from_ref(&addon));
    let (source, proxy) = (
        Server::files(scenario.files.path()),
        scenario.cluster.proxy(),
    );
    let ((release, released), (list, listed)) = (mpsc::channel::<()>(), mpsc::channel());
    let mut released = Some(released);
    source.on_request(move |request| {
        match released.take_if(|_| request.path.ends_with(addon.file())) {
            Some(released) => Action::After(Box::new(move || assert!(released.recv().is_err()))),
            None => Action::Pass,
        }
    });
    proxy.on_request(move |request| {
        let list = list.clone();
        match request.query.contains("labelSelector=addon") {
            true => Action::After(Box::new(move || list.send(()).unwrap())),
            false => Action::Pass,
        }
    });
    let run = proxy
        .channels(&["apply", "channel", &source.url("channel.yaml"), "--yes"])
        .spawn();
    wait_for("the selector's list", || listed.try_recv().is_ok());
    scenario.edit(
        "someone",
        "ConfigMap",
        "stays",
        json!({"metadata": {"labels": null}}),
    );
    drop(release);
    run.wait().succeeds();
    assert_eq!(scenario.live(), "a=2 stays=0");
}

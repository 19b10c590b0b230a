//! Records and state that are corrupt, from the future, unwritable or large.

use serde_json::json;
use testkit::Action;

use super::{Site, inject, is_state, refusal};

fn overwrite_state(site: &Site, text: &str) {
    let head = &site.states()[0]["metadata"]["name"];
    let patch = json!({"data": {"state.json": text}});
    site.api()
        .patch("ConfigMap", "kube-system", head.as_str().unwrap(), &patch);
}

fn overwrite_record(site: &Site, text: &str) {
    let patch =
        json!({"metadata": {"annotations": {format!("addons.k8s.io/{}", site.name): text}}});
    site.api().patch("Namespace", "", &site.name, &patch);
}

#[test]
fn corrupt_books_mean_apply_again_and_never_delete() {
    for corrupt in [overwrite_record, overwrite_state] {
        let site = Site::shared();
        site.install(&["a", "b"], "1");
        corrupt(&site, r#"{"channel":"#);
        site.cluster
            .channels(&["delete", "addon", &site.name, "--yes"])
            .run()
            .exits(1);
        site.api().delete("ConfigMap", &site.name, "a");
        site.apply().run().succeeds().logs("is applied again");
        assert_eq!(site.live(), "a=1 b=1");

        corrupt(&site, "");
        site.publish(&["a"], "2");
        site.apply().run().succeeds().logs("nothing is deleted");
        let mark = site.cluster.mark();
        site.apply().run().succeeds().never_says("is applied again");
        assert_eq!(site.cluster.writes(mark), []);
        assert_eq!(site.live(), "a=2 b=1");
    }
}

#[test]
fn state_in_a_newer_format_is_left_alone() {
    let site = Site::shared();
    site.install(&["a", "b"], "1");
    overwrite_state(&site, r#"{"format":2,"shape":"unknown"}"#);
    let before = (site.states(), site.notes());
    let refuses = |run: testkit::Run| drop(run.run().exits(1).logs("format 2"));
    refuses(site.apply());
    site.publish(&["a"], "2");
    refuses(site.apply());
    refuses(
        site.cluster
            .channels(&["delete", "addon", &site.name, "--yes"]),
    );
    assert_eq!((site.states(), site.notes()), before);
    assert_eq!(site.live(), "a=1 b=1");
}

#[test]
fn unwritable_books_block_no_apply_but_every_delete() {
    let is_record = |request: &testkit::Request| request.path.matches('/').count() == 4;
    for is_target in [is_state, is_record] {
        let site = Site::shared();
        site.install(&["a", "b"], "1");
        let (record, proxy) = (site.record(), site.cluster.proxy());
        inject(&proxy, move |request| {
            match request.is_write() && is_target(request) {
                true => refusal(403),
                false => Action::Pass,
            }
        });
        site.publish(&["a"], "2");
        site.apply_through(&proxy).run().exits(1).logs("injected");
        assert_eq!((site.live(), site.record()), ("a=2 b=1".into(), record));
        site.install(&["a", "b"], "1");
        assert_eq!(site.live(), "a=1 b=1");
    }
}

#[test]
fn an_addon_too_large_for_one_config_map_is_installed_upgraded_and_removed() {
    let site = Site::shared();
    // No other kind takes names this long, and they fill the state with few objects.
    let publish = |numbers: std::ops::Range<usize>| {
        let role = |number| {
            let metadata = json!({"namespace": site.name, "name": format!("{number:r>4000}")});
            json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": metadata})
        };
        site.files
            .publish(&[site.addon(&Vec::from_iter(numbers.map(role)))]);
    };
    let proxy = site.cluster.proxy();
    inject(&proxy, |_| Action::Pass);
    let roles = || site.api().list("Role", &site.name).len();
    let assert_parts_are_those_named = || {
        let states = site.states();
        let head = states[0]["data"]["state.json"].as_str().unwrap();
        let head: serde_json::Value = serde_json::from_str(head).unwrap();
        assert_eq!(head["parts"].as_array().unwrap().len(), states.len() - 1);
        assert!(states.len() > 3);
    };
    publish(0..270);
    site.apply_through(&proxy).run().succeeds();
    assert_parts_are_those_named();

    // The parts are written, and then the head is not.
    publish(20..280);
    let head = site.states()[0]["metadata"]["name"]
        .as_str()
        .unwrap()
        .to_owned();
    inject(&proxy, move |request| {
        match request.is_write() && request.path.ends_with(&head) {
            true => refusal(403),
            false => Action::Pass,
        }
    });
    site.apply_through(&proxy).run().exits(1);
    assert_eq!(roles(), 280);
    inject(&proxy, |_| Action::Pass);
    site.apply_through(&proxy)
        .run()
        .succeeds()
        .never_says("applied again");
    assert_eq!(roles(), 260);
    assert_parts_are_those_named();

    let remove = ["delete", "addon", &site.name, "--yes", "--max-deletes=260"];
    proxy.channels(&remove).run().succeeds();
    assert_eq!((roles(), site.states().len()), (0, 0));
    assert!(site.notes().is_null());
}

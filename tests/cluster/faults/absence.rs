//! An error is never taken for absence.

use serde_json::json;
use testkit::{Action, Reply, Request, Scenario, config_map, namespace};

use super::{crd, inject, is_lease, is_state, refusal, widget};

type Target = fn(&Request) -> bool;

/// Answers that a careless client would read as "there is none".
fn non_answers() -> [Reply; 4] {
    // So distant a `Retry-After` is not waited for, which keeps the test short.
    let unavailable = Reply::status(503, "injected").header("retry-after", "3600");
    [
        unavailable,
        Reply::status(403, "injected"),
        Reply::new(404, "404 page not found\n"),
        Reply::new(200, r#"{"kind":"Status","metadata":{}}"#),
    ]
}

fn spoil_reads(proxy: &testkit::Proxy, is_target: Target, reply: Reply) {
    inject(proxy, move |request| {
        match request.method == "GET" && is_target(request) {
            true => Action::Reply(reply.clone()),
            false => Action::Pass,
        }
    });
}

fn no_read_passes_for_empty(is_target: Target, may_apply: bool) {
    let scenario = Scenario::new();
    scenario.install(&["a", "b"], "1");
    let (record, proxy) = (scenario.sole_record(), scenario.cluster.proxy());
    scenario.publish(&["a"], "2");
    for reply in non_answers() {
        spoil_reads(&proxy, is_target, reply);
        let mark = scenario.cluster.mark();
        let outcome = scenario.command_through(&proxy).run().exits(1);
        assert!(
            may_apply || scenario.cluster.writes(mark).is_empty(),
            "{outcome}"
        );
        assert!(scenario.live().ends_with("b=1"), "{outcome}");
        assert_eq!(scenario.sole_record(), record, "{outcome}");
    }
    scenario.command().run().succeeds();
    assert_eq!(scenario.live(), "a=2");
}

#[test]
fn unreadable_records_are_not_no_records() {
    no_read_passes_for_empty(|request| request.path == "/api/v1/namespaces", false);
}

#[test]
fn unreadable_state_is_not_no_state() {
    no_read_passes_for_empty(is_state, false);
}

#[test]
fn failed_discovery_is_not_no_kinds() {
    no_read_passes_for_empty(|request| request.path == "/apis", false);
}

#[test]
fn a_failed_prune_list_is_not_nothing_to_prune() {
    no_read_passes_for_empty(
        |request| request.query.contains("labelSelector=addon"),
        true,
    );
}

#[test]
fn a_bare_404_says_nothing_of_an_object_or_the_lease() {
    let scenario = Scenario::new();
    scenario.install(&["a"], "1");
    let proxy = scenario.cluster.proxy();
    let bare = || Action::Reply(Reply::new(404, "404 page not found\n"));
    for method in ["GET", "DELETE"] {
        inject(&proxy, move |request| {
            match request.method == method && request.path.ends_with("/configmaps/a") {
                true => bare(),
                false => Action::Pass,
            }
        });
        proxy
            .channels(&["delete", "addon", &scenario.ns, "--yes"])
            .run()
            .exits(1)
            .logs("404");
        assert!(scenario.sole_record().is_string());
        assert_eq!(scenario.states().len(), 1);
    }
    scenario.publish(&["a"], "2");
    for fault in [bare, || refusal(401)] {
        proxy.on_request(move |request| {
            if is_lease(request) {
                fault()
            } else {
                Action::Pass
            }
        });
        scenario
            .command_through(&proxy)
            .run()
            .exits(1)
            .logs("Lease");
        assert_eq!(scenario.live(), "a=1");
    }
}

#[test]
fn what_cannot_be_seen_keeps_its_namespace_and_its_crd() {
    let scenario = Scenario::new();
    let (own, group) = (
        format!("{}-own", scenario.ns),
        format!("{}.example.com", scenario.ns),
    );
    let objects = [namespace(&own), crd(&group), config_map(&own, "ours", "1")];
    scenario.files.publish(&[scenario.sole_addon(&objects)]);
    scenario.command().run().succeeds();
    scenario.api().apply(&widget(&group, &own, "theirs"));
    scenario.publish(&["a"], "1");
    let proxy = scenario.cluster.proxy();
    let assert_no_container_deleted = |mark| {
        let mut deletes = scenario.cluster.writes(mark);
        deletes.retain(|write| write.verb == "delete" && write.resource != "configmaps");
        assert_eq!(deletes, []);
    };
    let mark = scenario.cluster.mark();
    for reply in non_answers() {
        spoil_reads(&proxy, |request| request.path.ends_with("/widgets"), reply);
        scenario
            .command_through(&proxy)
            .run()
            .exits(1)
            .logs("cannot tell what it holds");
        assert_no_container_deleted(mark);
    }
    // A server that has just started does not list its CRDs' kinds yet.
    let (_, mut groups) = scenario.api().send(reqwest::Method::GET, "/apis", None);
    let listed = groups["groups"].as_array_mut().unwrap();
    listed.retain(|listed| listed["name"] != json!(group));
    spoil_reads(
        &proxy,
        |request| request.path == "/apis",
        Reply::new(200, groups.to_string()),
    );
    scenario.command_through(&proxy).run();
    assert_no_container_deleted(mark);
}

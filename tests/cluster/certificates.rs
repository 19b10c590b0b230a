//! What `lint`, `status` and the metrics say of certificates that are about to expire.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use testkit::{Outcome, Scenario, certificate_until};

/// A certificate with so many days left, and its last day.
fn lasting(days: i64) -> (String, String) {
    let end = Timestamp::now() + SignedDuration::from_hours(24 * days);
    (certificate_until(end), end.strftime("%Y-%m-%d").to_string())
}

fn secret(scenario: &Scenario, pem: &str) -> Value {
    scenario.object(
        "v1",
        "Secret",
        "tls",
        json!({"stringData": {"tls.crt": pem}}),
    )
}

fn status(scenario: &Scenario, flags: &[&str]) -> Outcome {
    let status = scenario.cluster.channels(&["status", &scenario.name("a")]);
    status.args(flags).run().succeeds()
}

#[test]
fn the_first_to_expire_is_named_from_a_month_before_and_follows_the_revision() {
    let scenario = Scenario::new();
    let [(soon, day), (later, later_day)] = [29, 32].map(lasting);
    let config = json!({"clientConfig": {"caBundle": BASE64_STANDARD.encode(&soon)}});
    let due = [scenario.addon(
        "a",
        &[
            secret(&scenario, &later),
            scenario.webhook("nothings", config),
        ],
    )];
    let warning = format!(
        "ValidatingWebhookConfiguration {}: a certificate in it expires on {day}; `channels render channel`",
        scenario.ns
    );
    scenario
        .run("lint", &due, &[])
        .succeeds()
        .prints(&warning)
        .never_says(&later_day);
    scenario.apply(&due).succeeds();
    status(&scenario, &[]).prints(&warning);
    let report = status(&scenario, &["-o=json"]).json();
    let (addon, certificate) = (&report["addons"][0], &report["addons"][0]["certificate"]);
    assert_eq!(addon["health"], "Ready");
    assert_eq!(certificate["object"]["name"], scenario.ns);
    let not_after: Timestamp = certificate["notAfter"].as_str().unwrap().parse().unwrap();
    assert!(not_after.to_string().starts_with(&day));
    let runner = scenario.command().args(["--interval=1h"]).serve();
    let series = format!(
        "channels_addon_certificate_expiry_timestamp_seconds{{addon=\"{}\",addon_namespace=\"{}\"}} {}",
        scenario.name("a"),
        scenario.ns,
        not_after.as_second()
    );
    runner.wait_for_probe("/metrics", 200, &series);
    runner.terminate();

    let renewed = [testkit::by_inventory(
        scenario.addon("a", &[secret(&scenario, &later)]),
    )];
    scenario.apply(&renewed).succeeds();
    status(&scenario, &[]).never_says("certificate");
    status(&scenario, &["-o=json"])
        .prints(&later_day)
        .never_says("warning");
    let rollback = ["rollback", "addon", &scenario.name("a"), "--yes"];
    scenario.cluster.channels(&rollback).run().succeeds();
    status(&scenario, &[]).prints(&warning);
}

#[test]
fn public_roots_what_is_ignored_and_entries_that_are_never_chosen_do_not_count() {
    let scenario = Scenario::new();
    let (expired, day) = lasting(-3);
    let roots = scenario.map("roots", &(expired.clone() + &lasting(900).0.repeat(20)));
    let objects = [roots, secret(&scenario, &expired)];
    let addon = scenario.addon("a", &objects).with("version", "2.0.0");
    let old = scenario
        .addon("a", &[scenario.map("old", &expired)])
        .with("version", "1.0.0");
    let linted = scenario.run("lint", &[old, addon.clone()], &[]).succeeds();
    linted
        .prints(&format!("/tls: a certificate in it expired on {day}"))
        .never_says("/roots")
        .never_says("/old");
    let ignoring = [addon.with(
        "ignore",
        json!([{"target": {"kind": "Secret"}, "fields": [".data"]}]),
    )];
    scenario
        .run("lint", &ignoring, &[])
        .succeeds()
        .never_says("certificate");
    scenario.apply(&ignoring).succeeds();
    status(&scenario, &["-o=json"]).never_says("certificate");
}

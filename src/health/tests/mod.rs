//! Tables of objects and their verdicts.

mod conditions;
mod conventions;
mod kinds;
mod pods;
mod workloads;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::k8s::object::{ObjectId, items_at, text_at};

/// An object at generation 2, of a type written as `apps/v1 Deployment`.
fn object(type_name: &str, spec: Value, status: Value) -> Value {
    let (api_version, kind) = type_name.split_once(' ').unwrap();
    json!({"apiVersion": api_version, "kind": kind,
        "metadata": {"name": "a", "generation": 2}, "spec": spec, "status": status})
}

/// Conditions written as `Ready=False/Reason Synced=True`.
fn conditions(text: &str) -> Value {
    let condition = |word: &str| {
        let (kind, rest) = word.split_once('=').unwrap();
        let (status, reason) = rest.split_once('/').unwrap_or((rest, ""));
        json!({"type": kind, "status": status, "reason": reason})
    };
    text.split_whitespace().map(condition).collect()
}

/// A verdict as `Progressing RollingOut`, with `Advisory` for an Unhealthy that is.
fn summary(health: &Health) -> String {
    match health.cause() {
        Some(cause) if cause.advisory => format!("Advisory {}", cause.reason),
        Some(cause) => format!("{} {}", health.name(), cause.reason),
        None => health.name().to_owned(),
    }
}

fn verdict(object: &Value) -> String {
    summary(&judge(object, &Context::default()))
}

#[test]
fn severity_ranks_advisory_below_binding() {
    let verdicts = [
        Health::Ready(None),
        Health::no_status(),
        Health::advisory("A", ""),
        terminating(),
    ];
    assert!(verdicts.is_sorted_by(|a, b| a.severity() < b.severity()));
    assert_eq!(
        verdicts.map(|it| it.fails_probe()),
        [false, false, false, true]
    );
}

#[test]
fn only_a_missing_workload_is_binding() {
    for (group, kind, expected) in [
        ("apps", "DaemonSet", "Unhealthy Missing"),
        ("batch", "Job", "Ready Removed"),
        ("", "ConfigMap", "Advisory Missing"),
        ("example.com", "Deployment", "Advisory Missing"),
    ] {
        let id = ObjectId::new(group, kind, "n", "a");
        assert_eq!(summary(&missing(&id)), expected);
    }
}

#[test]
fn the_documentation_lists_every_reason() {
    let docs = include_str!("../../../docs/health.md");
    let codes = include_str!("../verdict.rs")
        .lines()
        .filter_map(|line| line.split_once("&str = \"")?.1.strip_suffix("\";"))
        .chain(allowlists::IMAGE_FAILURES.iter().copied())
        .chain(allowlists::START_FAILURES.iter().copied());
    let (listed, unlisted): (Vec<_>, Vec<_>) =
        codes.partition(|code| docs.contains(&format!("`{code}`")));
    assert!(listed.contains(&reason::MISSING));
    assert_eq!(unlisted, [""; 0]);
}

/// JSON of any shape, made of the keys and words that the rules look for.
fn any_status() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        prop::sample::select(vec![0, 1, u64::MAX]).prop_map(Value::from),
        Just(json!(i64::MIN)),
        "True|False|Ready|Failed|Running|Pending|é|".prop_map(Value::from),
        "(Ready|Available|Progressing|Synced|Failed|Other)=(True|False)"
            .prop_map(|it| conditions(&it)),
    ];
    let key = "conditions|conditions|type|status|phase|parents|observedGeneration|replicas\
        |updatedReplicas|containerStatuses|state|lastState|terminated|loadBalancer|ingress";
    leaf.prop_recursive(4, 32, 5, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::btree_map(key, inner, 0..5).prop_map(|map| json!(map)),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_status_panics_or_fails_an_apply_that_kops_would_pass(status in any_status()) {
        let listed = items_at(&status, "/conditions").iter().any(|it| {
            it["status"] == "False" && !["Synced", "Failed", "Other"].contains(&text_at(it, "/type"))
        });
        for type_name in [
            "apps/v1 Deployment", "apps/v1 StatefulSet", "batch/v1 Job", "v1 Pod", "v1 Node",
            "v1 Service", "gateway.networking.k8s.io/v1 HTTPRoute", "example.com/v1 Widget",
        ] {
            let object = object(type_name, status.clone(), status.clone());
            prop_assert!(listed || fails_apply(&object, &Context::default()).is_none());
        }
    }
}

use super::*;

fn widget(status: Value) -> Value {
    object("example.com/v1 Widget", json!({}), status)
}

#[test]
fn conditions_count_only_through_the_allowlists() {
    #[rustfmt::skip]
    let table = [
        ("Ready=True Active=False Fallback=False Paused=False", "Ready"),
        ("Ready=True Progressing=False MemoryPressure=True Degraded=False", "Ready"),
        ("Ready=True Reconciling=True", "Ready"),
        ("Ready=False", "Unhealthy ConditionFalse"),
        ("Ready=True Healthy=False/Whatever", "Unhealthy ConditionFalse"),
        ("Ready=Unknown", "Progressing ConditionUnknown"),
        ("Ready=False/Creating", "Progressing InProgress"),
        ("Ready=False/CreatingFailed", "Unhealthy ConditionFalse"),
        ("Ready=False/DoesNotExist Issuing=True", "Progressing InProgress"),
        ("Ready=False Reconciling=False", "Unhealthy ConditionFalse"),
        ("Available=False Progressing=True/NewReplicaSetAvailable", "Unhealthy ConditionFalse"),
        ("Ready=False/FetchFailed Reconciling=True", "Advisory ConditionFalse"),
        ("Ready=False Paused=True", "Ready Paused"),
        ("Ready=False/ReconcilePaused", "Ready Paused"),
        ("Ready=False/ProcessStopped", "Unhealthy ConditionFalse"),
        ("Ready=True Synced=False", "Advisory ConditionFalse"),
        ("Ready=False/Creating Stalled=True", "Advisory FailureCondition"),
        ("Stalled=True Ready=False", "Unhealthy ConditionFalse"),
    ];
    for (text, expected) in table {
        let widget = widget(json!({"conditions": conditions(text)}));
        assert_eq!(verdict(&widget), expected, "{text}");
        let fails = fails_apply(&widget, &Context::default()).is_some();
        assert_eq!(fails, expected.starts_with("Unhealthy"), "{text}");
    }
}

#[test]
fn a_phase_is_read_whole() {
    for (status, expected) in [
        (json!({"phase": "Failed"}), "Advisory FailurePhase"),
        (json!({"state": "ERROR"}), "Advisory FailurePhase"),
        (json!({"phase": "In-Progress"}), "Progressing InProgress"),
        (json!({"phase": "Suspended"}), "Ready Paused"),
        (json!({"phase": "FailedOver"}), "Ready"),
    ] {
        assert_eq!(verdict(&widget(status.clone())), expected, "{status}");
    }
}

#[test]
fn a_stopped_state_explains_a_false_but_not_a_failure() {
    for (text, expected) in [
        ("Ready=False", "Ready Paused"),
        ("Ready=False/StartFailed", "Unhealthy ConditionFalse"),
    ] {
        let status = json!({"currentState": "Stopped", "conditions": conditions(text)});
        assert_eq!(verdict(&widget(status)), expected);
    }
}

#[test]
fn a_malformed_status_says_nothing() {
    for status in [
        json!(null),
        json!("broken"),
        json!({"conditions": null}),
        json!({"conditions": {"type": "Ready", "status": "False"}}),
        json!({"conditions": [null, 1, "Ready", [], {"type": "Ready"}, {"status": "False"}]}),
        json!({"observedGeneration": "7bcdbf7bd9", "phase": {}, "parents": [3]}),
    ] {
        assert_eq!(verdict(&widget(status.clone())), "Ready", "{status}");
    }
}

#[test]
fn deletion_comes_first_then_a_pause_then_staleness() {
    let failing = json!({"type": "Ready", "status": "False", "observedGeneration": 1});
    let stale = "Progressing StaleStatus";
    assert_eq!(verdict(&widget(json!({"conditions": [failing]}))), stale);

    let status = json!({"observedGeneration": 1, "conditions": conditions("Ready=False")});
    let mut widget = widget(status);
    assert_eq!(verdict(&widget), stale);
    assert_eq!(fails_apply(&widget, &Context::default()), None);
    widget["spec"]["suspend"] = json!(true);
    assert_eq!(verdict(&widget), "Ready Paused");
    widget["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
    assert_eq!(verdict(&widget), "Unhealthy Terminating");
    assert!(fails_apply(&widget, &Context::default()).is_some());
}

#[test]
fn a_channel_adds_its_own_rules() {
    let rule = |kind: &str| Rule {
        group: "example.com".to_owned(),
        kind: kind.to_owned(),
        ..Rule::default()
    };
    let listing = Rule {
        conditions: vec!["Linked".to_owned()],
        unhealthy: Some("{.status.last-error}".to_owned()),
        ..rule("Widget")
    };
    let waiting = Rule {
        ready: Some("$.status[?@ == 'Up']".to_owned()),
        ..listing.clone()
    };
    let unrelated = Rule {
        unhealthy: Some("$".to_owned()),
        ..rule("Other")
    };
    let with = |text| json!({"mode": "Up", "conditions": conditions(text)});
    #[rustfmt::skip]
    let table = [
        (&listing, with("Linked=True"), "Ready"),
        (&listing, with("Linked=False"), "Unhealthy ConditionFalse"),
        (&listing, with("Linked=Unknown Ready=False"), "Unhealthy ConditionFalse"),
        (&waiting, json!({"mode": "Up", "last-error": "x"}), "Unhealthy RuleUnhealthy"),
        (&waiting, json!({"mode": "Down"}), "Progressing RuleNotReady"),
        (&waiting, with("Linked=False"), "Unhealthy ConditionFalse"),
        (&waiting, with("Ready=False"), "Ready"),
        (&unrelated, with(""), "Ready"),
    ];
    for (rule, status, expected) in table {
        let context = Context {
            is_decrypted: false,
            binds_late: false,
            rules: std::slice::from_ref(rule),
            declares_conditions: false,
        };
        let widget = widget(status);
        assert_eq!(summary(&judge(&widget, &context)), expected, "{widget}");
        let fails = fails_apply(&widget, &context).is_some();
        assert_eq!(fails, expected.starts_with("Unhealthy"), "{widget}");
    }
}

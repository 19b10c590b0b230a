//! What others have written that cannot stay beside the manifest.

use serde_json::{Value, json};
use testkit::{Addon, Scenario, merged};

fn app(scenario: &Scenario, container: Value, spec: Value) -> Value {
    merged(
        scenario.workload("Deployment", "app", "app", container),
        json!({"spec": spec}),
    )
}

fn correcting(scenario: &Scenario, object: &Value) -> [Addon; 1] {
    let addon = scenario.addon("a", std::slice::from_ref(object));
    [addon.with("drift", "correct")]
}

/// A JSON patch as the manager `tuner`.
fn tune(scenario: &Scenario, object: &Value, changes: &[(&str, Value)]) {
    let change = |(path, value): &(&str, Value)| {
        let is_removal = value.is_null();
        json!({"op": if is_removal { "remove" } else { "add" }, "path": path, "value": value})
    };
    let patch: Value = changes.iter().map(change).collect();
    let path = scenario.api().path_of(object) + "?fieldManager=tuner";
    let body = Some(("application/json-patch+json", &patch));
    let (code, reply) = scenario.api().send(reqwest::Method::PATCH, &path, body);
    assert_eq!(code, 200, "{reply}");
}

/// Installs `first`, lets another tool make `changes`, and then previews and applies `second`. The
/// preview must show the line `gone` going. Returns the live object.
#[track_caller]
fn converge(
    scenario: &Scenario,
    [first, second]: [&Value; 2],
    changes: &[(&str, Value)],
    gone: &str,
) -> Value {
    scenario.apply(&correcting(scenario, first)).succeeds();
    tune(scenario, first, changes);
    let second_revision = correcting(scenario, second);
    let diff = scenario.diff(&second_revision).exits(1);
    let shows = |line: &str| line.trim_start().starts_with('-') && line.contains(gone);
    assert!(diff.stdout.lines().any(shows), "{gone}: {diff}");
    diff.never_says("unchecked");
    scenario.apply(&second_revision).succeeds();
    scenario.diff(&second_revision).succeeds();
    let path = scenario.api().path_of(second);
    scenario.api().send(reqwest::Method::GET, &path, None).1
}

const MAIN: &str = "/spec/template/spec/containers/0";

#[test]
fn a_conversion_webhook_goes_with_its_injected_bundle() {
    for after in [json!({"conversion": {"strategy": "None"}}), json!({})] {
        let scenario = Scenario::new();
        let crd = |spec| merged(scenario.crd(&["v1"]), json!({"spec": spec}));
        let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"service": {"name": "hook", "namespace": "a"}}});
        let first = crd(json!({"conversion": {"strategy": "Webhook", "webhook": webhook}}));
        let bundle = base64::Engine::encode(
            &base64::engine::general_purpose::STANDARD,
            scenario.cluster.authority(),
        );
        let injected = [(
            "/spec/conversion/webhook/clientConfig/caBundle",
            json!(bundle),
        )];
        let live = converge(&scenario, [&first, &crd(after)], &injected, "caBundle");
        assert_eq!(live["spec"]["conversion"], json!({"strategy": "None"}));
    }
}

#[test]
fn a_webhook_moves_to_a_url_and_keeps_its_injected_bundle() {
    let scenario = Scenario::new();
    let first = scenario.webhook("pods", json!({}));
    let mut second = first.clone();
    second["webhooks"][0]["clientConfig"] = json!({"url": "https://127.0.0.1:1/"});
    let changes = [
        ("/webhooks/0/clientConfig/caBundle", json!("Cg==")),
        ("/webhooks/0/clientConfig/service/path", json!("/tuned")),
    ];
    let live = converge(&scenario, [&first, &second], &changes, "service:");
    assert_eq!(
        live["webhooks"][0]["clientConfig"],
        json!({"url": "https://127.0.0.1:1/", "caBundle": "Cg=="})
    );
}

#[test]
fn a_deployment_turns_to_recreate_whoever_set_its_rolling_update() {
    let surge = ("/spec/strategy/rollingUpdate/maxSurge", json!(3));
    for (before, changes) in [
        (json!({}), &[][..]),
        (json!({"strategy": {}}), &[]),
        (json!({"strategy": {"type": "RollingUpdate"}}), &[surge]),
    ] {
        let scenario = Scenario::new();
        let first = app(&scenario, json!({}), before);
        let second = app(
            &scenario,
            json!({}),
            json!({"strategy": {"type": "Recreate"}}),
        );
        let live = converge(&scenario, [&first, &second], changes, "rollingUpdate:");
        assert_eq!(live["spec"]["strategy"], json!({"type": "Recreate"}));
    }
}

#[test]
fn a_service_changes_its_type_and_loses_only_what_that_forbids() {
    let scenario = Scenario::new();
    let of = |kind| scenario.service("web", json!({"type": kind}));
    let changes = [
        ("/spec/loadBalancerSourceRanges", json!(["10.0.0.0/8"])),
        ("/spec/publishNotReadyAddresses", json!(true)),
    ];
    let revisions = [&of("LoadBalancer"), &of("ClusterIP")];
    let live = converge(&scenario, revisions, &changes, "loadBalancerSourceRanges");
    assert_eq!(live["spec"]["type"], "ClusterIP");
    assert_eq!(live["spec"]["publishNotReadyAddresses"], true);
}

#[test]
fn a_probe_has_the_handler_of_the_manifest_and_keeps_its_tuning() {
    let at = |field| format!("{MAIN}/livenessProbe/{field}");
    let (path, http, tcp, timeout) = (
        at("httpGet/path"),
        at("httpGet"),
        at("tcpSocket"),
        at("timeoutSeconds"),
    );
    let swapped = [(&*http, Value::Null), (&*tcp, json!({"port": 80}))];
    for (handler, changes, gone) in [
        ("tcpSocket", &[(&*path, json!("/tuned"))][..], "httpGet"),
        ("httpGet", &swapped, "tcpSocket"),
    ] {
        let scenario = Scenario::new();
        let with = |handler: &str| {
            app(
                &scenario,
                json!({"livenessProbe": {handler: {"port": 80}}}),
                json!({}),
            )
        };
        let changes = [changes, &[(&*timeout, json!(7))]].concat();
        let live = converge(
            &scenario,
            [&with("httpGet"), &with(handler)],
            &changes,
            gone,
        );
        let probe = &live.pointer(MAIN).unwrap()["livenessProbe"];
        assert!(
            probe[gone].is_null() && probe[handler].is_object(),
            "{probe}"
        );
        assert_eq!(probe["timeoutSeconds"], 7);
    }
}

#[test]
fn a_custom_resource_changes_the_variant_that_a_rule_guards() {
    let scenario = Scenario::new();
    let text = json!({"type": "string"});
    let spec = json!({"type": "object", "properties": {"mode": text, "bucket": text, "note": text},
        "x-kubernetes-validations": [{"rule": "self.mode == 'remote' || !has(self.bucket)", "message": "no"}]});
    let mut crd = scenario.crd(&["v1"]);
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "properties": {"spec": spec}});
    scenario.api().apply(&crd);
    scenario.api().wait_for_kind(&scenario.widget_kind());
    let of = |mode| scenario.widget("w", json!({"spec": {"mode": mode}}));
    let changes = [("/spec/bucket", json!("b")), ("/spec/note", json!("n"))];
    let live = converge(&scenario, [&of("remote"), &of("local")], &changes, "bucket");
    assert_eq!(live["spec"], json!({"mode": "local", "note": "n"}));
}

#[test]
fn a_limit_of_someone_else_is_not_removed_to_admit_a_larger_request() {
    let scenario = Scenario::new();
    let asking = |cpu| {
        app(
            &scenario,
            json!({"resources": {"requests": {"cpu": cpu}}}),
            json!({}),
        )
    };
    scenario
        .apply(&correcting(&scenario, &asking("1")))
        .succeeds();
    let limits = format!("{MAIN}/resources/limits");
    tune(&scenario, &asking("1"), &[(&limits, json!({"cpu": "2"}))]);
    scenario
        .apply(&correcting(&scenario, &asking("3")))
        .exits(1)
        .says("nothing of the addon is applied");
    assert_eq!(
        scenario.at("Deployment", "app", &limits),
        json!({"cpu": "2"})
    );
}

fn column(list: &Value, field: &str) -> Value {
    let items = list.as_array().unwrap().iter();
    items.map(|item| item[field].clone()).collect()
}

#[test]
fn a_service_port_whose_key_was_changed_is_put_back() {
    let number = ("/spec/ports/0/port", json!(8080));
    let protocol = ("/spec/ports/0/protocol", json!("UDP"));
    let added = ("/spec/ports/-", json!({"name": "theirs", "port": 9}));
    let named = |port| json!({"name": "web", "port": port});
    for (first, second, changes, gone, expected) in [
        (
            named(80),
            named(80),
            vec![number.clone(), added.clone()],
            "8080",
            json!([80, 9]),
        ),
        (
            named(80),
            named(81),
            vec![number.clone(), added],
            "8080",
            json!([81, 9]),
        ),
        (named(80), named(80), vec![protocol], "UDP", json!([80])),
        (
            json!({"port": 80}),
            json!({"port": 80}),
            vec![number],
            "8080",
            json!([80]),
        ),
    ] {
        let scenario = Scenario::new();
        let of = |port| scenario.service("web", json!({"ports": [port]}));
        let live = converge(&scenario, [&of(first), &of(second)], &changes, gone);
        let mut ports = column(&live["spec"]["ports"], "port");
        ports.as_array_mut().unwrap().sort_by_key(|port| port == 9);
        assert_eq!(ports, expected);
    }
}

#[test]
fn the_ports_and_mounts_of_a_container_are_put_back_and_not_doubled() {
    for image in ["example.com/app:1", "example.com/app:2"] {
        let scenario = Scenario::new();
        let with = |image| {
            let container = json!({"image": image, "ports": [{"name": "web", "containerPort": 80}, {"containerPort": 90}],
                "volumeMounts": [{"name": "v", "mountPath": "/data"}]});
            app(
                &scenario,
                container,
                json!({"template": {"spec": {"volumes": [{"name": "v", "emptyDir": {}}]}}}),
            )
        };
        let changes = [
            ("ports/0/containerPort", json!(8080)),
            ("ports/1/containerPort", json!(9090)),
            ("volumeMounts/0/mountPath", json!("/moved")),
            (
                "volumeMounts/-",
                json!({"name": "v", "mountPath": "/theirs", "subPath": "a"}),
            ),
        ]
        .map(|(path, value)| (format!("{MAIN}/{path}"), value));
        let changes = changes
            .each_ref()
            .map(|(path, value)| (path.as_str(), value.clone()));
        let live = converge(
            &scenario,
            [&with("example.com/app:1"), &with(image)],
            &changes,
            "/moved",
        );
        let main = live.pointer(MAIN).unwrap();
        assert_eq!(column(&main["ports"], "containerPort"), json!([80, 90]));
        let mut mounts = column(&main["volumeMounts"], "mountPath");
        mounts.as_array_mut().unwrap().sort_by_key(Value::to_string);
        assert_eq!(mounts, json!(["/data", "/theirs"]));
    }
}

#[test]
fn a_changed_port_number_stays_if_it_is_ignored() {
    let scenario = Scenario::new();
    let service = |target| {
        scenario.service(
            "web",
            json!({"ports": [{"name": "web", "port": 80, "targetPort": target}]}),
        )
    };
    let ignore = json!([{"target": {"kind": "Service"}, "fields": [".spec.ports[*].port"]}]);
    let addon = |target| {
        [scenario
            .addon("a", &[service(target)])
            .with("ignore", ignore.clone())]
    };
    scenario.apply(&addon(1)).succeeds();
    tune(
        &scenario,
        &service(1),
        &[("/spec/ports/0/port", json!(8080))],
    );
    scenario.apply(&addon(2)).succeeds();
    assert_eq!(
        scenario.at("Service", "web", "/spec/ports"),
        json!([{"name": "web", "port": 8080, "protocol": "TCP", "targetPort": 2}])
    );
}

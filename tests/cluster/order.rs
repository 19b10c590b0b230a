//! One pass converges: what an object needs is applied, or made, before it.

use base64::Engine;
use serde_json::json;
use testkit::{Action, ControlPlane, Scenario, config_map, merged, namespace, wait_for, words};

use crate::faults;

#[test]
fn order_within_and_between_addons_does_not_matter() {
    let scenario = Scenario::new();
    let (first, second) = (scenario.name("first"), scenario.name("second"));
    let pod = json!({"spec": {"serviceAccountName": "late", "containers": [{"name": "a", "image": "a"}]}});
    let early = [
        scenario.object("v1", "Pod", "pod", pod),
        scenario.widget("w", json!({})),
        config_map(&second, "a", "1"),
        config_map(&first, "a", "1"),
        namespace(&first),
    ];
    let late = [
        scenario.crd(&["v1"]),
        namespace(&second),
        scenario.object("v1", "ServiceAccount", "late", json!({})),
    ];
    // The second is recorded in a namespace that it makes itself.
    let addons = [
        scenario.addon("early", &early),
        scenario.addon("late", &late).with("namespace", &*second),
    ];
    scenario.apply(&addons).succeeds();
    assert!(
        scenario.has(&scenario.widget_kind(), "w")
            && scenario.has("Pod", "pod")
            && scenario.api().get("ConfigMap", &second, "a").is_some()
    );
    scenario
        .apply(&addons)
        .succeeds()
        .prints("No update required");
}

#[test]
fn a_crd_that_an_object_waits_for_goes_before_other_crds() {
    let scenario = Scenario::new();
    let unused_name = format!("gadgets.{}", scenario.group());
    let unused = merged(
        scenario.crd(&["v1"]),
        json!({"metadata": {"name": unused_name}, "spec": {"names": {"kind": "Gadget", "plural": "gadgets"}}}),
    );
    let objects = [
        unused,
        scenario.crd(&["v1"]),
        scenario.widget("w", json!({})),
    ];
    let channel = scenario.files.publish(&[scenario.addon("a", &objects)]);
    let proxy = scenario.cluster.proxy();
    proxy
        .channels(&["apply", "channel", &channel, "--yes"])
        .run()
        .succeeds();
    let requests = proxy.requests();
    let writes = requests.iter().filter(|request| request.is_write());
    let crds: Vec<_> = writes
        .filter_map(|request| Some(request.path.split_once("/customresourcedefinitions/")?.1))
        .collect();
    assert_eq!(crds, [scenario.crd_name(), unused_name]);
}

#[test]
fn a_webhook_with_no_pods_blocks_only_what_comes_after_it() {
    let scenario = Scenario::new();
    let mut addons = vec![scenario.addon(
        "guard",
        &[
            scenario.webhook("services", json!({})),
            scenario.service("hook", json!({})),
        ],
    )];
    addons.extend(
        ["a", "b", "c"].map(|name| scenario.addon(name, &[scenario.service(name, json!({}))])),
    );
    scenario.apply(&addons).succeeds();
    let late = scenario.service("late", json!({}));
    scenario.await_webhook(&late);
    addons.push(scenario.addon("late", &[late]));
    scenario
        .apply(&addons)
        .exits(1)
        .logs("guard.example.com")
        .logs("The webhook is down");
}

#[test]
fn a_webhook_is_not_registered_without_the_rest_of_its_addon() {
    let scenario = Scenario::new();
    scenario
        .apply(&[scenario.addon(
            "guard",
            &[
                scenario.webhook("services", json!({})),
                scenario.invalid("hook"),
            ],
        )])
        .exits(1);
    assert!(!scenario.has("ValidatingWebhookConfiguration", &scenario.ns));
}

#[test]
fn pki_is_made_when_missing_and_never_overwritten() {
    let scenario = Scenario::on(ControlPlane::fresh());
    let names =
        json!({"group": "cert-manager.io", "names": {"kind": "Issuer", "plural": "issuers"}});
    let issuers = merged(
        scenario.crd(&["v1"]),
        json!({"metadata": {"name": "issuers.cert-manager.io"}, "spec": names}),
    );
    let addons = [
        scenario.addon("a", &[]).with("needsPKI", true),
        scenario.addon("issuers", &[issuers]),
    ];
    let (name, secret_name) = (scenario.name("a"), scenario.name("a") + "-ca");
    scenario
        .apply(&addons[..1])
        .exits(1)
        .logs("needsPKI")
        .logs("issuers.cert-manager.io");
    let secret = scenario
        .api()
        .get("Secret", "kube-system", &secret_name)
        .unwrap();
    assert_eq!(secret["type"], "kubernetes.io/tls");
    let pem = base64::engine::general_purpose::STANDARD
        .decode(secret["data"]["tls.crt"].as_str().unwrap())
        .unwrap();
    let certificate = testkit::Run::of("openssl", &["x509", "-noout", "-text"])
        .stdin(pem)
        .run()
        .succeeds();
    certificate
        .prints("CA:TRUE")
        .prints("Certificate Sign")
        .prints(&name);

    let hash = addons[0].hash();
    assert_eq!(
        words(&scenario.apply(&addons).succeeds().stdout)[1],
        [&name, &hash, "-", "yes"]
    );
    assert_eq!(
        scenario.api().get("Issuer", "kube-system", &name).unwrap()["spec"],
        json!({"ca": {"secretName": secret_name}})
    );
    let edited = scenario.api().patch(
        "Issuer",
        "kube-system",
        &name,
        &json!({"spec": {"ca": {"secretName": "mine"}}}),
    );
    scenario
        .apply(&addons)
        .succeeds()
        .prints("No update required");
    assert_eq!(
        scenario.api().get("Issuer", "kube-system", &name),
        Some(edited)
    );
    assert_eq!(
        scenario.api().get("Secret", "kube-system", &secret_name),
        Some(secret)
    );
}

#[test]
fn the_namespace_of_an_entry_is_made_if_nothing_else_makes_it() {
    let scenario = Scenario::new();
    let home = scenario.name("home");
    let addon = |short| {
        scenario
            .addon(short, &[config_map(&home, short, "1")])
            .with("namespace", &*home)
    };
    let addons = [addon("a"), addon("b")];
    scenario
        .diff(&addons)
        .exits(1)
        .prints(&format!("create Namespace {home}"));
    assert_eq!(
        words(&scenario.apply(&addons).succeeds().stdout)[1][3],
        "no"
    );
    scenario
        .apply(&addons)
        .succeeds()
        .prints("No update required");
}

#[test]
fn a_token_secret_waits_for_its_service_account() {
    let scenario = Scenario::on(testkit::ControlPlane::fresh());
    scenario.cluster.start_controllers();
    let annotations = json!({"kubernetes.io/service-account.name": "account"});
    let secret = json!({"metadata": {"annotations": annotations}, "type": "kubernetes.io/service-account-token"});
    let objects = [
        scenario.object("v1", "Secret", "token", secret),
        scenario.object("v1", "ServiceAccount", "account", json!({})),
    ];
    scenario.files.publish(&[scenario.addon("a", &objects)]);
    let (proxy, mark) = (scenario.cluster.proxy(), scenario.cluster.mark());
    proxy.on_request(|request| {
        match request.is_write() && request.path.contains("/serviceaccounts/") {
            true => testkit::Action::Delay(std::time::Duration::from_millis(300)),
            false => testkit::Action::Pass,
        }
    });
    scenario.command_through(&proxy).run().succeeds();
    assert_eq!(
        scenario.object_writes(mark),
        ["patch serviceaccounts/account", "patch secrets/token"]
    );
    testkit::wait_for("the token", || {
        scenario.at("Secret", "token", "/data/token").is_string()
    });
}

#[test]
fn other_addons_are_recorded_before_a_webhook_that_could_refuse_that() {
    let scenario = Scenario::on(ControlPlane::fresh());
    let mark = scenario.cluster.mark();
    scenario
        .apply(&[
            scenario.addon("a", &[scenario.map("a", "1")]),
            scenario.addon("guard", &[scenario.webhook("namespaces", json!({}))]),
        ])
        .succeeds();
    let writes = scenario.cluster.writes(mark);
    let first = |resource| {
        writes
            .iter()
            .position(|it| it.resource == resource && it.name == scenario.ns)
            .expect(resource)
    };
    assert!(
        first("namespaces") < first("validatingwebhookconfigurations"),
        "{writes:?}"
    );
}

#[test]
fn a_kill_at_a_new_webhook_leaves_the_other_addons_one_revision() {
    let scenario = Scenario::new();
    let plain = scenario.addon("a", &[scenario.map("a", "1")]);
    let guard = scenario.addon("guard", &[scenario.webhook("pods", json!({}))]);
    scenario.files.publish(&[plain.clone(), guard]);
    let proxy = scenario.cluster.proxy();
    faults::inject(&proxy, |request| {
        match request.is_write() && request.path.contains("webhookconfigurations") {
            true => Action::Hang,
            false => Action::Pass,
        }
    });
    let revisions = || {
        let label = "channels.addons.k8s.io/history";
        scenario
            .api()
            .list_labelled("Secret", "kube-system", label)
            .len()
    };
    let run = scenario.command_through(&proxy).spawn();
    wait_for("the history that is written meanwhile", || revisions() == 1);
    run.kill();
    assert!(!scenario.is_recorded("a", &plain));

    scenario.command().run().succeeds();
    assert!(scenario.is_recorded("a", &plain));
    assert_eq!(revisions(), 2);
}

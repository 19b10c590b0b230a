//! One pass converges: what an object needs is applied, or made, before it.

use base64::Engine;
use serde_json::json;
use testkit::{ControlPlane, config_map, namespace};

use crate::scene::{Scene, merged, words};

#[test]
fn row_03_order_within_and_between_addons_does_not_matter() {
    let scene = Scene::new();
    let (first, second) = (scene.name("first"), scene.name("second"));
    let pod = json!({"spec": {"serviceAccountName": "late", "containers": [{"name": "a", "image": "a"}]}});
    let early = [
        scene.object("v1", "Pod", "pod", pod),
        scene.widget("w", json!({})),
        config_map(&second, "a", "1"),
        config_map(&first, "a", "1"),
        namespace(&first),
    ];
    let late = [
        scene.crd(&["v1"]),
        namespace(&second),
        scene.object("v1", "ServiceAccount", "late", json!({})),
    ];
    // The second is recorded in a namespace that it makes itself.
    let addons = [
        scene.addon("early", &early),
        scene.addon("late", &late).with("namespace", &*second),
    ];
    scene.apply(&addons).succeeds();
    assert!(
        scene.has(&scene.widget_kind(), "w")
            && scene.has("Pod", "pod")
            && scene.api().get("ConfigMap", &second, "a").is_some()
    );
    scene.apply(&addons).succeeds().prints("No update required");
}

#[test]
fn a_crd_that_an_object_waits_for_goes_before_other_crds() {
    let scene = Scene::new();
    let unused_name = format!("gadgets.{}", scene.group());
    let unused = merged(
        scene.crd(&["v1"]),
        json!({"metadata": {"name": unused_name}, "spec": {"names": {"kind": "Gadget", "plural": "gadgets"}}}),
    );
    let objects = [unused, scene.crd(&["v1"]), scene.widget("w", json!({}))];
    let channel = scene.files.publish(&[scene.addon("a", &objects)]);
    let proxy = scene.cluster.proxy();
    proxy
        .channels(&["apply", "channel", &channel, "--yes"])
        .run()
        .succeeds();
    let requests = proxy.requests();
    let writes = requests.iter().filter(|request| request.is_write());
    let crds: Vec<_> = writes
        .filter_map(|request| Some(request.path.split_once("/customresourcedefinitions/")?.1))
        .collect();
    assert_eq!(crds, [scene.crd_name(), unused_name]);
}

#[test]
fn row_04_a_webhook_with_no_pods_blocks_only_what_comes_after_it() {
    let scene = Scene::new();
    let mut addons = vec![scene.addon(
        "guard",
        &[
            scene.webhook("services", json!({})),
            scene.service("hook", json!({})),
        ],
    )];
    addons.extend(["a", "b", "c"].map(|name| scene.addon(name, &[scene.service(name, json!({}))])));
    scene.apply(&addons).succeeds();
    let late = scene.service("late", json!({}));
    scene.await_webhook(&late);
    addons.push(scene.addon("late", &[late]));
    scene
        .apply(&addons)
        .exits(1)
        .logs("guard.example.com")
        .logs("no endpoints");
}

#[test]
fn a_webhook_is_not_registered_without_the_rest_of_its_addon() {
    let scene = Scene::new();
    scene
        .apply(&[scene.addon(
            "guard",
            &[scene.webhook("services", json!({})), scene.invalid("hook")],
        )])
        .exits(1);
    assert!(!scene.has("ValidatingWebhookConfiguration", &scene.ns));
}

#[test]
fn pki_is_made_when_missing_and_never_overwritten() {
    let scene = Scene::on(ControlPlane::fresh());
    let names =
        json!({"group": "cert-manager.io", "names": {"kind": "Issuer", "plural": "issuers"}});
    let issuers = merged(
        scene.crd(&["v1"]),
        json!({"metadata": {"name": "issuers.cert-manager.io"}, "spec": names}),
    );
    let addons = [
        scene.addon("a", &[]).with("needsPKI", true),
        scene.addon("issuers", &[issuers]),
    ];
    let (name, secret_name) = (scene.name("a"), scene.name("a") + "-ca");
    scene
        .apply(&addons[..1])
        .exits(1)
        .logs("needsPKI")
        .logs("issuers.cert-manager.io");
    let secret = scene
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
        words(&scene.apply(&addons).succeeds().stdout)[1],
        [&name, &hash, "-", "yes"]
    );
    assert_eq!(
        scene.api().get("Issuer", "kube-system", &name).unwrap()["spec"],
        json!({"ca": {"secretName": secret_name}})
    );
    let edited = scene.api().patch(
        "Issuer",
        "kube-system",
        &name,
        &json!({"spec": {"ca": {"secretName": "mine"}}}),
    );
    scene.apply(&addons).succeeds().prints("No update required");
    assert_eq!(
        scene.api().get("Issuer", "kube-system", &name),
        Some(edited)
    );
    assert_eq!(
        scene.api().get("Secret", "kube-system", &secret_name),
        Some(secret)
    );
}

#[test]
fn the_namespace_of_an_entry_is_made_if_nothing_else_makes_it() {
    let scene = Scene::new();
    let home = scene.name("home");
    let addon = |short| {
        scene
            .addon(short, &[config_map(&home, short, "1")])
            .with("namespace", &*home)
    };
    let addons = [addon("a"), addon("b")];
    scene
        .diff(&addons)
        .exits(1)
        .prints(&format!("create Namespace {home}"));
    assert_eq!(words(&scene.apply(&addons).succeeds().stdout)[1][3], "no");
    scene.apply(&addons).succeeds().prints("No update required");
}

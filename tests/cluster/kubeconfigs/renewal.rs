//! Logins that expire or rotate while they are in use.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use testkit::{
    Action, ControlPlane, KeyAndCertificate, Reply, Scratch, Server, TlsFront, channels,
    self_signed, wait_for,
};

use super::{base64, both, kubeconfig, plugin};

#[test]
fn an_oidc_login_that_rotates_serves_kubectl_and_us_in_turn() {
    let (cluster, files, serving) = (
        ControlPlane::shared(),
        Scratch::create(),
        self_signed("127.0.0.1", 2099),
    );
    let provider = Server::files("/nonexistent");
    let front = TlsFront::start(provider.address(), &serving);
    // Each token has expired by the next command, and each refresh token works once.
    let id_token = format!("e30.{}.x", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp": 1}"#));
    let (url, issued) = (front.url(), Arc::new(Mutex::new(0)));
    let count = issued.clone();
    provider.on_request(move |request| {
        let (mut count, form) = (
            count.lock().unwrap(),
            String::from_utf8_lossy(&request.body).into_owned() + "&",
        );
        let answer = match request.path.as_str() {
            "/token"
                if form.contains(&format!("refresh_token=r{count}&"))
                    && form.contains("client_secret=hunter2") =>
            {
                *count += 1;
                json!({"access_token": "a", "token_type": "Bearer", "id_token": id_token, "refresh_token": format!("r{count}")})
            }
            "/token" => return Action::Reply(Reply::new(400, "{}")),
            _ => json!({"token_endpoint": format!("{url}/token")}),
        };
        Action::Reply(
            Reply::new(200, answer.to_string()).header("content-type", "application/json"),
        )
    });
    let config = json!({"idp-issuer-url": front.url(), "client-id": "c", "client-secret": "hunter2", "refresh-token": "r0", "idp-certificate-authority-data": base64(&serving.certificate)});
    // The certificate is what the API server goes by.
    let user = cluster.client_certificate("someone", "system:masters");
    let user = json!({"auth-provider": {"name": "oidc", "config": config}, "client-certificate-data": base64(&user.certificate), "client-key-data": base64(&user.key)});
    files.write("config", kubeconfig(&cluster, json!({}), user).to_string());
    for _ in 0..2 {
        for outcome in both(&files) {
            outcome.succeeds().never_says("hunter2");
        }
    }
    let before = *issued.lock().unwrap();
    assert!(before >= 4);
    files.write("config.lock", "");
    channels(&["get", "addons"])
        .env("KUBECONFIG", files.path().join("config"))
        .run()
        .exits(1)
        .logs("cannot be saved");
    assert_eq!(*issued.lock().unwrap(), before);
}

#[test]
fn a_plugin_runs_again_when_its_certificate_expires_during_a_watch() {
    let (scenario, lifetime) = (testkit::Scenario::new(), Duration::from_secs(4));
    let (cluster, files) = (&scenario.cluster, &scenario.files);
    scenario.install(&["a"], "1");
    let issue = |file, issued: KeyAndCertificate| {
        files.write(
            file,
            json!({"kind": "ExecCredential", "status": {"clientCertificateData": issued.certificate, "clientKeyData": issued.key}}).to_string(),
        )
    };
    issue(
        "lasting",
        cluster.client_certificate("someone", "system:masters"),
    );
    let short = cluster.client_certificate_for("someone", "system:masters", lifetime);
    issue("short", short.clone());
    let user = plugin(
        "v1",
        json!({}),
        json!({"command": "sh", "args": ["-c", "cat short && rm short || cat lasting"]}),
    );
    let config = files.write("config", kubeconfig(cluster, json!({}), user).to_string());
    let watch = channels(&["status", &scenario.ns, "--watch"])
        .env("KUBECONFIG", config)
        .env("PATH", "/usr/bin:/bin")
        .in_directory(files.path())
        .spawn();
    wait_for("the first report", || watch.stdout().contains("Ready"));
    files.write(
        "config",
        kubeconfig(
            cluster,
            json!({}),
            json!({"client-certificate-data": base64(&short.certificate), "client-key-data": base64(&short.key)}),
        )
        .to_string(),
    );
    wait_for("the certificate to expire", || {
        both(files)[0].code != Some(0)
    });
    scenario.api().delete("ConfigMap", &scenario.ns, "a");
    wait_for("the next report", || {
        watch.stdout().contains("drift: deleted")
    });
}

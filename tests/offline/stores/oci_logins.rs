//! Docker's logins: a password on a real registry, and tokens from a mock in front of one.

use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use testkit::{Action, Outcome, Registry, Reply, Request, Scratch, Server};

use super::{fields, has_header, lint, mock, ok};
use crate::sources::{MANIFEST, small_channel};

fn auth(password: &str) -> String {
    STANDARD.encode(format!("{}:{password}", Registry::USER))
}

/// Lints with this config file, and a credential helper `test` that runs this script.
fn run(host: &str, config: &Value, script: &str, flags: &[&str]) -> Outcome {
    let files = Scratch::create();
    files.write("config.json", config.to_string());
    let helper = files.write("docker-credential-test", format!("#!/bin/sh\n{script}\n"));
    std::fs::set_permissions(helper, std::fs::Permissions::from_mode(0o755)).unwrap();
    lint(&format!("oci://{host}/addons:v1"))
        .args(flags)
        .env("DOCKER_CONFIG", files.path())
        .env("PATH", files.path())
        .run()
        .never_says("hunter2")
        .never_says(&auth(Registry::PASSWORD))
}

/// With a layer for each file.
fn filled(registry: Registry) -> Registry {
    registry.oras_push(
        "addons:v1",
        small_channel().path(),
        &["channel.yaml", MANIFEST],
    );
    registry
}

#[test]
fn a_password_comes_from_the_config_file() {
    let registry = Registry::with_login();
    registry.flux_push("addons:v1", small_channel().path());
    let host = registry.host();
    let with = |key: &str, entry: Value| run(&host, &json!({"auths": {key: entry}}), "", &[]);
    let right = json!({"auth": auth(Registry::PASSWORD)});
    with(&host, right.clone()).succeeds();
    let spelt_out = json!({"username": Registry::USER, "password": Registry::PASSWORD});
    with(&format!("https://{host}/v2/"), spelt_out).succeeds();
    with("other.test", right.clone())
        .exits(1)
        .says("there is no login for");
    with(&host, json!({"auth": auth("hunter2-wrong")}))
        .exits(1)
        .says("check that the login for");
    with(&host, json!({"auth": "hunter2!"}))
        .exits(1)
        .says("base64");

    let home = Scratch::create();
    let from_home = |config: String| {
        home.write(".docker/config.json", config);
        let run = lint(&format!("oci://{host}/addons:v1"));
        run.env("HOME", home.path()).run().never_says("hunter2")
    };
    from_home(json!({"auths": {&host: right}}).to_string()).succeeds();
    from_home("{\"auths\": hunter2".into())
        .exits(1)
        .says("is not JSON");
}

#[test]
fn a_password_comes_from_a_credential_helper() {
    let registry = filled(Registry::with_login());
    let host = registry.host();
    let answer = json!({"Username": Registry::USER, "Secret": Registry::PASSWORD});
    let works = format!("read host; [ \"$1 $host\" = 'get {host}' ] && echo '{answer}'");
    let store = json!({"credsStore": "test", "auths": {&host: {}}});
    let own = json!({"credsStore": "absent", "credHelpers": {&host: "test"}});
    run(&host, &store, &works, &[]).succeeds();
    run(&host, &own, &works, &[]).succeeds();
    for (script, text) in [
        (
            "echo credentials not found in native keychain; exit 1",
            "there is no login",
        ),
        ("echo hunter2; exit 3", "failed (exit status: 3)"),
        ("echo hunter2", "printed no Username"),
    ] {
        run(&host, &store, script, &[]).exits(1).says(text);
    }
    run(
        &host,
        &store,
        "exec /bin/sleep 600",
        &["--request-timeout=2s"],
    )
    .exits(1)
    .says("names, timed out after 2s");
    run(&host, &json!({"credsStore": "absent"}), "", &[])
        .exits(1)
        .says("docker-credential-absent");
}

/// A front that takes each token `uses` times, and a service that gives one if `is_allowed`.
fn with_tokens(
    registry: &Registry,
    uses: usize,
    is_allowed: fn(&Request) -> bool,
) -> (Server, Server) {
    let valid = Arc::new(Mutex::new((0, 0)));
    let issued = valid.clone();
    let service = mock(move |request| {
        let fields = fields(request);
        let is_in_scope =
            fields["scope"] == "repository:addons:pull" && fields["service"] == "front";
        if !is_in_scope || !is_allowed(request) {
            return Reply::new(401, "hunter2");
        }
        let mut issued = issued.lock().unwrap();
        *issued = (issued.0 + 1, uses);
        let name = if request.method == "POST" {
            "access_token"
        } else {
            "token"
        };
        ok(&json!({name: format!("hunter2-{}", issued.0)}))
    });
    let challenge = format!(r#"Bearer realm="{}",service="front""#, service.url("token"));
    let front = registry.front();
    front.on_request(move |request| {
        let (number, left) = &mut *valid.lock().unwrap();
        if *left > 0
            && has_header(
                request,
                "authorization",
                &format!("Bearer hunter2-{number}"),
            )
        {
            *left -= 1;
            return Action::Pass;
        }
        Action::Reply(Reply::new(401, "").header("www-authenticate", &challenge))
    });
    (front, service)
}

#[test]
fn a_token_is_got_with_no_login_with_a_password_and_with_an_identity_token() {
    let registry = filled(Registry::start());
    type Check = fn(&Request) -> bool;
    let cases: [(Value, Check); 3] = [
        (json!({}), |it| !it.headers.contains_key("authorization")),
        (json!({"auth": auth(Registry::PASSWORD)}), |it| {
            has_header(
                it,
                "authorization",
                &format!("Basic {}", auth(Registry::PASSWORD)),
            )
        }),
        (
            json!({"auth": auth(""), "identitytoken": "hunter2+id"}),
            |it| it.method == "POST" && fields(it)["refresh_token"] == "hunter2+id",
        ),
    ];
    for (entry, is_allowed) in cases {
        let (front, service) = with_tokens(&registry, 100, is_allowed);
        let host = front.address().to_string();
        run(&host, &json!({"auths": {&host: entry}}), "", &[]).succeeds();
        assert_eq!(service.requests().len(), 1);
        run(
            &host,
            &json!({"auths": {&host: {"auth": auth("hunter2-wrong")}}}),
            "",
            &[],
        )
        .exits(1)
        .says("token service answered 401");
    }
}

#[test]
fn a_token_that_has_expired_is_replaced() {
    let registry = filled(Registry::start());
    let (front, service) = with_tokens(&registry, 1, |_| true);
    run(&front.address().to_string(), &json!({}), "", &[]).succeeds();
    assert!(service.requests().len() >= 3);
}

#[test]
fn a_host_that_blobs_are_redirected_to_gets_no_login_and_cannot_ask_for_one() {
    let (registry, open) = (filled(Registry::with_login()), filled(Registry::start()));
    let (front, storage) = (registry.front(), open.front());
    let elsewhere = storage.url("");
    front.on_request(move |request| match request.path.contains("/blobs/") {
        true => {
            let target = format!("{elsewhere}{}?signature=hunter2", &request.path[1..]);
            Action::Reply(Reply::new(307, "").header("location", &target))
        }
        false => Action::Pass,
    });
    let host = front.address().to_string();
    let config = json!({"auths": {&host: {"auth": auth(Registry::PASSWORD)}}});
    run(&host, &config, "", &[]).succeeds();

    let challenge = format!(r#"Bearer realm="{}""#, storage.url("token"));
    storage.on_request(move |_| {
        Action::Reply(Reply::new(401, "").header("www-authenticate", &challenge))
    });
    run(&host, &config, "", &[])
        .exits(1)
        .says("to which the registry redirects");
    let requests = storage.requests();
    assert!(requests.len() >= 3);
    assert!(
        requests
            .iter()
            .all(|it| !it.headers.contains_key("authorization"))
    );
}

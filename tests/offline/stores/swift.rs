//! Swift and Keystone against a mock of their APIs.

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use testkit::{Reply, Run, Scratch, Server};

use super::{has_header, lint, mock};
use crate::sources::small_channel;

/// Its tokens say that they last until `expiry`, and are revoked after `uses` requests.
fn cloud(expiry: &'static str, uses: u32) -> Server {
    let files = small_channel();
    let (mut issued, mut uses_left) = (0, 0);
    mock(move |request| {
        if request.method == "POST" && request.path == "/identity/v3/auth/tokens" {
            let body: Value = serde_json::from_slice(&request.body).unwrap();
            let user =
                json!({"name": "kops", "password": "hunter2", "domain": {"name": "Default"}});
            if body["auth"]["identity"]["password"]["user"] != user
                || body["auth"]["scope"]["project"]["name"] != "k8s"
            {
                return Reply::new(401, request.body.clone());
            }
            (issued, uses_left) = (issued + 1, uses);
            let catalog = catalog(request.headers["host"].to_str().unwrap());
            let token = json!({"token": {"expires_at": expiry, "catalog": catalog}});
            return Reply::new(201, token.to_string())
                .header("x-subject-token", &format!("hunter2-{issued}"));
        }
        if uses_left == 0 || !has_header(request, "x-auth-token", &format!("hunter2-{issued}")) {
            return Reply::new(401, "");
        }
        uses_left -= 1;
        match request
            .path
            .strip_prefix("/object-store/public/north/state/")
        {
            Some(key) => Reply::new(
                200,
                files.read(&percent_decode_str(key).decode_utf8_lossy()),
            ),
            None => Reply::new(404, ""),
        }
    })
}

fn catalog(host: &str) -> Value {
    let service = |kind| {
        let endpoints = [
            ("public", "south"),
            ("internal", "north"),
            ("public", "north"),
        ]
        .map(|(interface, region)| json!({"interface": interface, "region_id": region, "url": format!("http://{host}/{kind}/{interface}/{region}")}));
        json!({"type": kind, "endpoints": endpoints})
    };
    json!([service("compute"), service("object-store")])
}

fn with_variables(cloud: &Server) -> Run {
    lint("swift://state/channel.yaml")
        .env("OS_AUTH_URL", cloud.url("identity/v3"))
        .env("OS_USERNAME", "kops")
        .env("OS_PASSWORD", "hunter2")
        .env("OS_DOMAIN_NAME", "Default")
        .env("OS_PROJECT_NAME", "k8s")
        .env("OS_PROJECT_ID", "")
        .env("OS_REGION_NAME", "north")
}

const NEVER: &str = "2999-01-01T00:00:00.000000Z";

#[test]
fn a_token_is_kept_until_it_expires_or_is_refused() {
    for (expiry, uses, sign_ins) in [
        (NEVER, 9, 1),
        (NEVER, 1, 2),
        ("2001-01-01T00:00:00.000000Z", 9, 2),
    ] {
        let cloud = cloud(expiry, uses);
        with_variables(&cloud)
            .run()
            .succeeds()
            .never_says("hunter2");
        assert_eq!(cloud.count("/tokens"), sign_ins);
    }
}

#[test]
fn settings_come_from_a_file_when_there_are_no_variables() {
    let (cloud, home) = (cloud(NEVER, 9), Scratch::create());
    let config = format!(
        "[Default]\nidentity={}\nuser=kops\npassword=hunter2\ndomain_name=Default\ntenant_name=k8s\n[Swift]\nregion=north\n",
        cloud.url("identity")
    );
    let file = home.write(".openstack/config", config);
    let run = lint("swift://state/channel.yaml");
    run.clone().env("HOME", home.path()).run().succeeds();
    run.clone()
        .env("OPENSTACK_CREDENTIAL_FILE", file)
        .run()
        .succeeds();
    run.run().exits(1).says("OS_AUTH_URL");
}

#[test]
fn a_failure_gives_its_cause_and_no_password() {
    let cloud = cloud(NEVER, 9);
    for (name, value, cause) in [
        ("OS_PASSWORD", "bad-hunter2", "Keystone answered 401"),
        (
            "OS_REGION_NAME",
            "west",
            "no public object-store endpoint in west",
        ),
        ("OS_REGION_NAME", "south", "404"),
    ] {
        with_variables(&cloud)
            .env(name, value)
            .run()
            .exits(1)
            .says(cause)
            .never_says("hunter2");
    }
}

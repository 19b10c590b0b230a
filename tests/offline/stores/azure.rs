//! Blob Storage against Azurite. Microsoft Entra and the metadata service are mocks.

use std::os::unix::fs::PermissionsExt;
use std::sync::LazyLock;

use serde_json::json;
use testkit::{Azurite, Reply, Run, Scratch, Server};

use super::{fields, has_header, lint, mock, ok};
use crate::sources::small_channel;

static AZURITE: LazyLock<Azurite> = LazyLock::new(|| {
    let azurite = Azurite::start();
    azurite.upload(small_channel().path(), "state", "addons");
    azurite
});

fn read(key: &str) -> Run {
    lint(&format!(
        "azureblob://{}/state/addons/{key}",
        Azurite::ACCOUNT
    ))
    .env("AZURE_STORAGE_SERVICE_ENDPOINT", AZURITE.endpoint())
    .env("SSL_CERT_FILE", AZURITE.authority_file())
}

/// Grants a token for the resource that is asked for, to anyone but the secret `bad-hunter2`.
fn entra() -> (Server, Run) {
    let server = mock(|request| {
        let asked = fields(request);
        if asked
            .get("client_secret")
            .is_some_and(|secret| secret == "bad-hunter2")
        {
            return Reply::new(401, "bad-hunter2 is wrong");
        }
        let token = Azurite::token(asked["scope"].trim_end_matches("/.default"));
        ok(&json!({"access_token": token, "expires_in": 3600, "token_type": "Bearer"}))
    });
    let run = read("channel.yaml").env("AZURE_AUTHORITY_HOST", server.url(""));
    (
        server,
        run.env("AZURE_TENANT_ID", "tenant")
            .env("AZURE_CLIENT_ID", "client"),
    )
}

fn in_an_hour() -> i64 {
    jiff::Timestamp::now().as_second() + 3600
}

#[test]
fn a_managed_identity_reads_a_channel_and_its_manifests() {
    let metadata = mock(|request| match has_header(request, "metadata", "true") {
        true => ok(
            &json!({"access_token": Azurite::token(&fields(request)["resource"]), "expires_on": in_an_hour().to_string()}),
        ),
        false => Reply::new(400, ""),
    });
    let as_identity = |key| {
        read(key)
            .env("AZURE_IMDS_ENDPOINT", metadata.url("token"))
            .run()
    };
    as_identity("channel.yaml").succeeds();
    assert_eq!(metadata.count("token"), 1);
    as_identity("absent.yaml").exits(1).says("BlobNotFound");
}

#[test]
fn a_service_principal_signs_in_with_a_secret_or_a_federated_token() {
    let ((entra, run), files) = (entra(), Scratch::create());
    let with = |name, value: &std::ffi::OsStr| run.clone().env(name, value).run();

    with("AZURE_CLIENT_SECRET", "secret".as_ref()).succeeds();
    assert_eq!(entra.count("/tenant/oauth2/v2.0/token"), 1);
    with("AZURE_CLIENT_SECRET", "bad-hunter2".as_ref())
        .exits(1)
        .says("AZURE_CLIENT_SECRET")
        .says("401")
        .never_says("hunter2");

    with(
        "AZURE_FEDERATED_TOKEN_FILE",
        files.write("token", "projected").as_ref(),
    )
    .succeeds();
    let last_request = fields(entra.requests().last().unwrap());
    assert_eq!(last_request["client_assertion"], "projected");
}

#[test]
fn the_cli_gives_a_token_and_one_for_another_service_is_refused() {
    let programs = Scratch::create();
    let with_token_for = |resource| {
        let output = json!({"accessToken": Azurite::token(resource), "expires_on": in_an_hour(), "tokenType": "Bearer"});
        let az = programs.write("az", format!("#!/bin/sh\necho '{output}'\n"));
        std::fs::set_permissions(az, PermissionsExt::from_mode(0o755)).unwrap();
        read("channel.yaml").env("PATH", programs.path()).run()
    };
    with_token_for("https://storage.azure.com").succeeds();
    with_token_for("https://other.test").exits(1).says("403");
}

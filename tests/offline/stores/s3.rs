//! S3 against MinIO. AWS's credential services are mocks that hand out MinIO's temporary keys.

use std::sync::LazyLock;

use serde_json::{Value, json};
use testkit::{Action, Minio, Reply, Run, Scratch, Server, TemporaryKey};

use super::{fields, has_header, lint, mock, ok};
use crate::sources::small_channel;

const CHANNEL: &str = "kops-state/cluster.example.com/addons/channel.yaml";

static MINIO: LazyLock<Minio> = LazyLock::new(|| {
    let minio = Minio::start();
    minio.upload(small_channel().path(), "cluster.example.com/addons");
    minio
});

fn with_endpoint(location: &str) -> Run {
    lint(location)
        .env("S3_ENDPOINT", MINIO.endpoint())
        .env("S3_ACCESS_KEY_ID", Minio::KEY_ID)
        .env("S3_SECRET_ACCESS_KEY", Minio::SECRET)
}

/// With no credentials yet, and in another region than the bucket's.
fn as_on_aws() -> Run {
    lint(&format!("s3://{CHANNEL}"))
        .env("AWS_ENDPOINT_URL_S3", MINIO.endpoint())
        .env("AWS_REGION", "us-west-2")
}

fn in_seconds(seconds: i64) -> String {
    jiff::Timestamp::from_second(jiff::Timestamp::now().as_second() + seconds)
        .unwrap()
        .to_string()
}

fn role_credentials(key: &TemporaryKey, lifetime: i64) -> Value {
    json!({
        "Code": "Success", "AccessKeyId": key.id, "SecretAccessKey": key.secret,
        "Token": key.token, "Expiration": in_seconds(lifetime),
    })
}

/// An instance metadata service that insists on version 2.
fn instance_metadata(lifetime: i64) -> Server {
    mock(move |request| {
        let role = request
            .path
            .strip_prefix("/latest/meta-data/iam/security-credentials/");
        match (request.method.as_str(), role) {
            ("PUT", _) if request.path == "/latest/api/token" => Reply::new(200, "session"),
            _ if !has_header(request, "x-aws-ec2-metadata-token", "session") => Reply::new(401, ""),
            ("GET", Some("")) => Reply::new(200, "masters"),
            ("GET", Some("masters")) => ok(&role_credentials(&MINIO.temporary_key(), lifetime)),
            _ => Reply::new(404, ""),
        }
    })
}

fn on_instance(metadata: &Server) -> Run {
    as_on_aws()
        .env("AWS_EC2_METADATA_DISABLED", "")
        .env("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata.url(""))
}

#[test]
fn every_scheme_with_an_endpoint_reads_a_channel_and_its_manifests() {
    for scheme in ["s3", "do", "linode", "hos", "scw"] {
        with_endpoint(&format!("{scheme}://{CHANNEL}"))
            .env("S3_REGION", Minio::REGION)
            .run()
            .succeeds();
    }
}

#[test]
fn a_failure_gives_the_stores_code_and_no_key() {
    let url = format!("s3://{CHANNEL}");
    for (run, cause) in [
        (with_endpoint("s3://kops-state/absent.yaml"), "NoSuchKey"),
        (with_endpoint("s3://absent/channel.yaml"), "NoSuchBucket"),
        (
            with_endpoint(&url).env("S3_SECRET_ACCESS_KEY", "bad-hunter2"),
            "SignatureDoesNotMatch",
        ),
        (
            with_endpoint(&url).env("S3_SECRET_ACCESS_KEY", ""),
            "S3_SECRET_ACCESS_KEY is not",
        ),
        (lint(&format!("hos://{CHANNEL}")), "needs S3_ENDPOINT"),
        (as_on_aws(), "no credentials were found"),
    ] {
        run.run()
            .exits(1)
            .says(cause)
            .never_says("hunter2")
            .never_says(Minio::KEY_ID);
    }
}

#[test]
fn keys_come_from_variables_a_profile_or_a_process() {
    let TemporaryKey { id, secret, token } = MINIO.temporary_key();
    let variables = as_on_aws()
        .env("AWS_ACCESS_KEY_ID", &id)
        .env("AWS_SECRET_ACCESS_KEY", &secret);
    variables.clone().run().exits(1).says("403");
    variables
        .env("AWS_SESSION_TOKEN", &token)
        .run()
        .succeeds()
        .never_says(&token);

    let home = Scratch::create();
    let stored = format!(
        "[stored]\naws_access_key_id = {id}\naws_secret_access_key = {secret}\naws_session_token = {token}\n"
    );
    home.write(".aws/credentials", stored);
    let output =
        json!({"Version": 1, "AccessKeyId": id, "SecretAccessKey": secret, "SessionToken": token});
    let output = home.write("output.json", output.to_string());
    home.write(
        ".aws/config",
        format!(
            "[profile helper]\ncredential_process = /bin/cat {}\n",
            output.display()
        ),
    );
    let profile = |name| {
        as_on_aws()
            .env("HOME", home.path())
            .env("AWS_PROFILE", name)
            .run()
    };
    profile("stored").succeeds();
    profile("helper").succeeds();

    home.write("output.json", r#"{"Version": "hunter2"}"#);
    profile("helper")
        .exits(1)
        .says("credential_process")
        .never_says("hunter2");
}

#[test]
fn keys_come_from_single_sign_on() {
    let portal = mock(|request| {
        let asked = fields(request);
        if !has_header(request, "x-amz-sso_bearer_token", "signed-in")
            || asked["role_name"] != "admin"
        {
            return Reply::new(401, "");
        }
        let key = MINIO.temporary_key();
        ok(&json!({"roleCredentials": {
            "accessKeyId": key.id, "secretAccessKey": key.secret, "sessionToken": key.token,
            "expiration": jiff::Timestamp::now().as_millisecond() + 3_600_000,
        }}))
    });
    let home = Scratch::create();
    home.write(
        ".aws/config",
        "[default]\nsso_session = work\nsso_account_id = 111122223333\nsso_role_name = admin\n\
         [sso-session work]\nsso_region = us-east-1\nsso_start_url = https://sso.test/start\n",
    );
    let run = as_on_aws()
        .env("HOME", home.path())
        .env("AWS_SSO_ENDPOINT", portal.url("federation/credentials"));
    run.clone().run().exits(1).says("the AWS profile");

    let name = hex::encode(ring::digest::digest(
        &ring::digest::SHA1_FOR_LEGACY_USE_ONLY,
        b"work",
    ));
    let cached = json!({"accessToken": "signed-in", "expiresAt": in_seconds(3600)});
    home.write(&format!(".aws/sso/cache/{name}.json"), cached.to_string());
    run.run().succeeds();
}

#[test]
fn keys_come_from_a_web_identity_and_its_refusal_is_final() {
    let sts = mock(|request| {
        if fields(request)["WebIdentityToken"] != "projected" {
            let error = "<ErrorResponse><Error><Code>InvalidIdentityToken</Code><Message>no</Message></Error></ErrorResponse>";
            return Reply::new(400, error);
        }
        let (TemporaryKey { id, secret, token }, expiry) =
            (MINIO.temporary_key(), in_seconds(3600));
        let body = format!(
            "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>\
             <AccessKeyId>{id}</AccessKeyId><SecretAccessKey>{secret}</SecretAccessKey>\
             <SessionToken>{token}</SessionToken><Expiration>{expiry}</Expiration>\
             </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"
        );
        Reply::new(200, body)
    });
    let (files, metadata) = (Scratch::create(), instance_metadata(3600));
    let (role, token) = (
        "arn:aws:iam::111122223333:role/channels",
        files.write("token", "projected"),
    );
    let run = on_instance(&metadata).env("AWS_ENDPOINT_URL_STS", sts.url(""));
    let config = format!(
        "[default]\nrole_arn = {role}\nweb_identity_token_file = {}\n",
        token.display()
    );
    run.clone()
        .env("AWS_CONFIG_FILE", files.write("config", config))
        .run()
        .succeeds();
    let run = run
        .env("AWS_ROLE_ARN", role)
        .env("AWS_WEB_IDENTITY_TOKEN_FILE", &token);
    run.clone().run().succeeds();

    files.write("token", "stale-hunter2");
    run.run()
        .exits(1)
        .says("InvalidIdentityToken")
        .never_says("hunter2");
    assert_eq!(metadata.requests().len(), 0);
}

#[test]
fn keys_come_from_a_containers_service_even_after_a_fault() {
    let mut faults = vec![Reply::new(500, "")];
    let agent = mock(
        move |request| match has_header(request, "authorization", "pod") {
            true => faults
                .pop()
                .unwrap_or_else(|| ok(&role_credentials(&MINIO.temporary_key(), 3600))),
            false => Reply::new(401, ""),
        },
    );
    let files = Scratch::create();
    let run = as_on_aws().env(
        "AWS_CONTAINER_CREDENTIALS_FULL_URI",
        agent.url("v1/credentials"),
    );
    run.env(
        "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
        files.write("token", "pod"),
    )
    .run()
    .succeeds();
}

#[test]
fn an_instances_keys_are_kept_until_they_are_about_to_expire() {
    for (lifetime, fetches) in [(3600, 1), (60, 2)] {
        let metadata = instance_metadata(lifetime);
        on_instance(&metadata).run().succeeds();
        assert_eq!(metadata.count("/masters"), fetches);
    }
}

/// MinIO names the region in its error's body. AWS uses a header, and sometimes only for a `HEAD`.
#[test]
fn a_buckets_region_is_found_once_from_the_replies_that_aws_gives() {
    for names_it_at_once in [true, false] {
        let (files, root) = (small_channel(), Scratch::create());
        std::os::unix::fs::symlink(files.path(), root.path().join("bucket")).unwrap();
        let server = Server::files(root.path());
        server.on_request(move |request| {
            let signature = request
                .headers
                .get("authorization")
                .map(|value| value.to_str().unwrap());
            let naming =
                |status| Reply::new(status, "").header("x-amz-bucket-region", "af-south-1");
            match signature {
                Some(signature) if signature.contains("/af-south-1/s3/") => Action::Pass,
                Some(_) if names_it_at_once => Action::Reply(naming(301)),
                Some(_) => Action::Reply(Reply::new(
                    400,
                    "<Code>IllegalLocationConstraintException</Code>",
                )),
                None => Action::Reply(naming(403)),
            }
        });
        let run = lint("s3://bucket/channel.yaml").env("AWS_ENDPOINT_URL_S3", server.url(""));
        run.env("AWS_ACCESS_KEY_ID", "id")
            .env("AWS_SECRET_ACCESS_KEY", "secret")
            .run()
            .succeeds();
        assert_eq!(
            (server.count("channel.yaml"), server.count("b.yaml")),
            (2, 1)
        );
    }
}

#[test]
fn a_login_that_is_broken_is_never_replaced_by_the_machines() {
    let (service, home) = (instance_metadata(3600), Scratch::create());
    home.write(
        ".aws/config",
        "[profile half]\naws_access_key_id = hunter2\n[profile role]\nrole_arn = arn:aws:iam::1:role/r\n[profile plain]\nregion = eu-west-1\n",
    );
    let run = |name, value| {
        as_on_aws()
            .env("AWS_EC2_METADATA_SERVICE_ENDPOINT", service.url(""))
            .env("AWS_EC2_METADATA_DISABLED", "")
            .env("HOME", home.path())
            .env(name, value)
            .run()
    };
    for (name, value, cause) in [
        ("AWS_PROFILE", "misspelt", "names the profile \"misspelt\""),
        ("AWS_DEFAULT_PROFILE", "misspelt", "names the profile"),
        ("AWS_PROFILE", "half", "aws_secret_access_key is not"),
        ("AWS_PROFILE", "role", "AWS profile"),
        (
            "AWS_SECRET_ACCESS_KEY",
            "hunter2",
            "AWS_ACCESS_KEY_ID is not",
        ),
        (
            "AWS_WEB_IDENTITY_TOKEN_FILE",
            "/token",
            "AWS_ROLE_ARN is not",
        ),
        ("AWS_CA_BUNDLE", "/nonexistent", "CA bundle"),
    ] {
        run(name, value).exits(1).says(cause).never_says("hunter2");
    }
    assert!(service.requests().is_empty());
    run("AWS_PROFILE", "plain").succeeds();
}

#[test]
fn a_self_signed_store_is_trusted_by_a_bundle_and_still_checked() {
    let (files, address) = (
        Scratch::create(),
        MINIO
            .endpoint()
            .trim_start_matches("http://")
            .parse()
            .unwrap(),
    );
    for (name, until, code) in [
        ("127.0.0.1", 2099, 0),
        ("127.0.0.1", 2020, 1),
        ("other.test", 2099, 1),
    ] {
        let serving = testkit::self_signed(name, until);
        let (front, bundle) = (
            testkit::TlsFront::start(address, &serving),
            files.write("bundle.pem", &serving.certificate),
        );
        let run = || with_endpoint(&format!("s3://{CHANNEL}")).env("S3_ENDPOINT", front.url());
        run().run().exits(1).says("certificate");
        for variable in ["AWS_CA_BUNDLE", "SSL_CERT_FILE"] {
            run().env(variable, &bundle).run().exits(code);
        }
    }
}

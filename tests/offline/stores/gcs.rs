//! Cloud Storage against an emulator, and its credentials against mocks.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use testkit::{GcsEmulator, Reply, Run, Scratch, Server};

use super::{fields, has_header, lint, mock, ok};
use crate::sources::small_channel;

/// A bucket that needs the token `hunter2`, and a run that reads from it.
fn private_bucket() -> (Server, Run) {
    let files = small_channel();
    let server = mock(move |request| {
        let segment = request.path.strip_prefix("/storage/v1/b/state/o/");
        match segment.filter(|segment| !segment.contains('/') && request.query == "alt=media") {
            _ if !has_header(request, "authorization", "Bearer hunter2") => Reply::new(401, ""),
            Some(segment) => Reply::new(
                200,
                files.read(&percent_decode_str(segment).decode_utf8_lossy()),
            ),
            None => Reply::new(404, ""),
        }
    });
    let run = lint("gs://state/channel.yaml").env(
        "CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE",
        server.url("storage/v1/"),
    );
    (server, run)
}

fn token(lifetime: u32) -> Reply {
    ok(&json!({"access_token": "hunter2", "expires_in": lifetime, "token_type": "Bearer"}))
}

/// An RSA key, made by OpenSSL, which also checks what the key has signed.
struct RsaKey(Scratch);

impl RsaKey {
    fn generate() -> RsaKey {
        let key = RsaKey(Scratch::create());
        key.openssl("genpkey -algorithm RSA -out key");
        key
    }

    fn pem(&self) -> String {
        self.0.read("key")
    }

    /// The claims of a JWT, which must be signed with this key.
    fn claims_of(&self, jwt: &str) -> Value {
        let (signed, signature) = jwt.rsplit_once('.').unwrap();
        self.0.write("signed", signed);
        self.0.write(
            "signature",
            BASE64_URL_SAFE_NO_PAD.decode(signature).unwrap(),
        );
        self.openssl("dgst -sha256 -prverify key -signature signature signed");
        let claims = BASE64_URL_SAFE_NO_PAD.decode(signed.split_once('.').unwrap().1);
        serde_json::from_slice(&claims.unwrap()).unwrap()
    }

    fn openssl(&self, arguments: &str) {
        let program = testkit::conda_package("openssl").join("openssl");
        Run::of(program, &[])
            .args(arguments.split(' '))
            .in_directory(self.0.path())
            .run()
            .succeeds();
    }
}

#[test]
fn a_channel_and_its_manifests_are_read_from_the_emulator() {
    let emulator = GcsEmulator::start();
    emulator.upload(small_channel().path(), "addons");
    let read = |key: &str| {
        lint(&format!("gs://{}/{key}", GcsEmulator::BUCKET))
            .env("STORAGE_EMULATOR_HOST", emulator.host())
            .run()
    };
    read("addons/channel.yaml").succeeds();
    read("addons/absent.yaml").exits(1).says("404");
}

#[test]
fn a_machines_token_is_kept_until_it_is_about_to_expire() {
    let (_bucket, run) = private_bucket();
    for (lifetime, fetches) in [(3600, 1), (15, 2)] {
        let metadata =
            mock(
                move |request| match has_header(request, "metadata-flavor", "Google") {
                    true => token(lifetime),
                    false => Reply::new(403, ""),
                },
            );
        let run = run
            .clone()
            .env("GCE_METADATA_HOST", metadata.address().to_string());
        run.run().succeeds().never_says("hunter2");
        assert_eq!(
            metadata.count("/computeMetadata/v1/instance/service-accounts/default/token"),
            fetches
        );
    }
}

#[test]
fn a_service_accounts_key_is_exchanged_for_a_token() {
    let ((_bucket, run), oauth) = (private_bucket(), mock(|_| token(3600)));
    let (key, home) = (RsaKey::generate(), Scratch::create());
    let account = json!({
        "type": "service_account", "client_email": "channels@project.test",
        "private_key": key.pem(), "token_uri": oauth.url("token"),
    });
    let file = home.write(
        ".config/gcloud/application_default_credentials.json",
        account.to_string(),
    );

    run.clone().env("HOME", home.path()).run().succeeds();
    run.env("GOOGLE_APPLICATION_CREDENTIALS", file)
        .run()
        .succeeds();

    let claims = key.claims_of(&fields(&oauth.requests()[0])["assertion"]);
    assert_eq!(claims["iss"], "channels@project.test");
    assert!(
        claims["scope"]
            .as_str()
            .unwrap()
            .ends_with("/devstorage.read_only")
    );
}

#[test]
fn a_federated_identity_is_exchanged_for_a_token() {
    let ((_bucket, run), sts) = (private_bucket(), mock(|_| token(3600)));
    let files = Scratch::create();
    let account = json!({
        "type": "external_account", "audience": "pool", "token_url": sts.url("v1/token"),
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "credential_source": {"file": files.write("subject", "projected")},
    });
    run.env(
        "GOOGLE_APPLICATION_CREDENTIALS",
        files.write("account.json", account.to_string()),
    )
    .run()
    .succeeds();
    assert!(String::from_utf8_lossy(&sts.requests()[0].body).contains("projected"));
}

#[test]
fn a_bad_credential_file_is_named_and_not_quoted() {
    let ((_bucket, run), files) = (private_bucket(), Scratch::create());
    for content in [r#"{"private_key": "hunter2"#, r#"{"type": "hunter2"}"#] {
        let run = run.clone().env(
            "GOOGLE_APPLICATION_CREDENTIALS",
            files.write("account.json", content),
        );
        run.run()
            .exits(1)
            .says("application default credentials")
            .never_says("hunter2");
    }
}

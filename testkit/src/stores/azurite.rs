//! Azurite, Microsoft's emulator of Blob Storage, over TLS and asking for tokens.

use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::json;

use super::{Service, accepted, objects_in};
use crate::credentials::Authority;
use crate::tools;

const PACKAGE: &str = "azurite@3.37.0";

/// The emulator. It stops on drop.
pub struct Azurite {
    service: Service,
    authority: String,
}

impl Azurite {
    /// The emulator's built-in account.
    pub const ACCOUNT: &str = "devstoreaccount1";

    /// Starts it.
    pub fn start() -> Self {
        let node = crate::conda_package("nodejs=22");
        let installed = tools::cached(PACKAGE, |directory| {
            tools::run(
                Command::new(node.join("node"))
                    .arg(node.join("npm"))
                    .args([
                        "install",
                        "--ignore-scripts",
                        "--no-audit",
                        "--no-fund",
                        PACKAGE,
                        "--prefix",
                    ])
                    .arg(directory),
            )
        });
        let authority = Authority::generate();
        let server = authority.for_server(&["127.0.0.1"]);
        let service = Service::start(&node.join("node"), |command, port, files| {
            command.arg(installed.join("node_modules/.bin/azurite-blob"));
            command.args([
                "--blobHost",
                "127.0.0.1",
                "--blobPort",
                &port.number().to_string(),
            ]);
            command.args([
                "--oauth",
                "basic",
                "--inMemoryPersistence",
                "--disableTelemetry",
            ]);
            command
                .arg("--cert")
                .arg(files.write("server.pem", &server.certificate));
            command
                .arg("--key")
                .arg(files.write("server.key", &server.key));
        });
        Self {
            service,
            authority: authority.certificate,
        }
    }

    /// The account's URL.
    pub fn endpoint(&self) -> String {
        format!("https://{}/{}", self.service.port.address(), Self::ACCOUNT)
    }

    /// A file with the certificate that signed the emulator's.
    pub fn authority_file(&self) -> PathBuf {
        self.service.files.write("authority.pem", &self.authority)
    }

    /// A token for a resource. Azurite checks its audience, issuer and times, not its signature.
    pub fn token(resource: &str) -> String {
        let now = jiff::Timestamp::now().as_second();
        let claims = json!({
            "aud": resource, "iss": "https://sts.windows.net/tenant/",
            "iat": now - 60, "nbf": now - 60, "exp": now + 3600,
        });
        let parts = [
            json!({"alg": "RS256", "typ": "JWT"}),
            claims,
            json!("unsigned"),
        ];
        parts
            .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
            .join(".")
    }

    /// Makes a container of every file under `directory`, with keys that start with `prefix`.
    pub fn upload(&self, directory: &Path, container: &str, prefix: &str) {
        let client = crate::http_client(Some(&self.authority));
        let put = |rest: &str| {
            (client.put(format!("{}/{container}{rest}", self.endpoint())))
                .bearer_auth(Self::token("https://storage.azure.com"))
                .header("x-ms-version", "2021-08-06")
        };
        accepted(put("?restype=container"));
        for (key, content) in objects_in(directory, prefix) {
            accepted(
                put(&format!("/{key}"))
                    .header("x-ms-blob-type", "BlockBlob")
                    .body(content),
            );
        }
    }
}

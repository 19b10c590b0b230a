//! MinIO, a real S3 server, which checks signatures, regions and session tokens.

use std::path::Path;

use http::Method;
use reqwest::blocking::{Client, RequestBuilder};
use ring::hmac;
use sha2::{Digest, Sha256};

use super::{Service, accepted, objects_in};

/// The server, with one bucket. It stops on drop.
pub struct Minio {
    service: Service,
    client: Client,
}

/// A key from the server's own token service.
#[derive(Clone)]
pub struct TemporaryKey {
    /// The access key's id.
    pub id: String,
    /// The secret access key.
    pub secret: String,
    /// The session token, without which the key is refused.
    pub token: String,
}

impl Minio {
    /// The one bucket.
    pub const BUCKET: &str = "kops-state";
    /// Not the default region, so a client has to be told it or find it out.
    pub const REGION: &str = "eu-north-1";
    /// The id of the permanent key.
    pub const KEY_ID: &str = "minio-key-id";
    /// The permanent key's secret.
    pub const SECRET: &str = "minio-hunter2";

    /// Starts it.
    pub fn start() -> Self {
        let program = crate::conda_package("minio-server").join("minio");
        let service = Service::start(&program, |command, port, _| {
            command.args(["server", "data", "--address", &port.address().to_string()]);
            command.envs([
                ("MINIO_ROOT_USER", Self::KEY_ID),
                ("MINIO_ROOT_PASSWORD", Self::SECRET),
                ("MINIO_SITE_REGION", Self::REGION),
                ("MINIO_BROWSER", "off"),
                ("MINIO_UPDATE", "off"),
            ]);
        });
        let minio = Self {
            service,
            client: crate::http_client(None),
        };
        crate::wait_for("MinIO to make a bucket", || {
            let reply = minio
                .signed("s3", Method::PUT, Self::BUCKET, Vec::new())
                .send();
            reply.is_ok_and(|reply| reply.status().is_success())
        });
        minio
    }

    /// `http://127.0.0.1:PORT`.
    pub fn endpoint(&self) -> String {
        format!("http://{}", self.service.port.address())
    }

    /// Stores every file under `directory`, with keys that start with `prefix`.
    pub fn upload(&self, directory: &Path, prefix: &str) {
        for (key, content) in objects_in(directory, prefix) {
            accepted(self.signed(
                "s3",
                Method::PUT,
                &format!("{}/{key}", Self::BUCKET),
                content,
            ));
        }
    }

    /// A new key that is valid for an hour.
    pub fn temporary_key(&self) -> TemporaryKey {
        let form = "Action=AssumeRole&Version=2011-06-15";
        let request = self.signed("sts", Method::POST, "", form.into());
        let reply = accepted(request.header("content-type", "application/x-www-form-urlencoded"));
        let field = |name: &str| {
            let (_, rest) = reply.split_once(&format!("<{name}>")).expect("a key");
            rest.split('<').next().unwrap_or_default().to_owned()
        };
        TemporaryKey {
            id: field("AccessKeyId"),
            secret: field("SecretAccessKey"),
            token: field("SessionToken"),
        }
    }

    /// Signature Version 4, for a request with no query.
    fn signed(&self, service: &str, method: Method, path: &str, body: Vec<u8>) -> RequestBuilder {
        let sha256 = |bytes: &[u8]| hex::encode(Sha256::digest(bytes));
        let now = jiff::Timestamp::now()
            .strftime("%Y%m%dT%H%M%SZ")
            .to_string();
        let (host, payload) = (self.service.port.address(), sha256(&body));
        let names = "host;x-amz-content-sha256;x-amz-date";
        let headers = format!("host:{host}\nx-amz-content-sha256:{payload}\nx-amz-date:{now}\n");
        let request =
            sha256(format!("{method}\n/{path}\n\n{headers}\n{names}\n{payload}").as_bytes());
        let scope = format!("{}/{}/{service}/aws4_request", &now[..8], Self::REGION);
        let text = format!("AWS4-HMAC-SHA256\n{now}\n{scope}\n{request}");
        let mut key = format!("AWS4{}", Self::SECRET).into_bytes();
        for part in scope.split('/').chain([text.as_str()]) {
            key = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes())
                .as_ref()
                .to_vec();
        }
        let (id, signature) = (Self::KEY_ID, hex::encode(key));
        let authorization = format!(
            "AWS4-HMAC-SHA256 Credential={id}/{scope}, SignedHeaders={names}, Signature={signature}"
        );
        (self
            .client
            .request(method, format!("{}/{path}", self.endpoint())))
        .header("authorization", authorization)
        .header("x-amz-content-sha256", payload)
        .header("x-amz-date", now)
        .body(body)
    }
}

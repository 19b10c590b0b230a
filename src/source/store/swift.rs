//! OpenStack Swift, found and signed in to through Keystone.

use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method, Response};
use ini::Ini;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::environment::{base_url, variable};
use super::keystone::{self, CatalogEntry};
use super::object::StoredObject;
use super::session::Store;
use crate::runtime::blocking;
use crate::source::failure::{FetchResult, permanent, refusal};
use crate::source::http::{Http, HttpOptions, get};

const MAX_CONFIG_BYTES: usize = 1 << 20;
const RENEW_BEFORE_EXPIRY: SignedDuration = SignedDuration::from_secs(120);

pub struct Swift(Http);

pub struct Account {
    url: String,
    token: HeaderValue,
    expiry: Option<Timestamp>,
}

impl Swift {
    pub fn new(timeout: Duration) -> Swift {
        let skip = variable("KOPS_OS_TLS_INSECURE_SKIP_VERIFY");
        let options = HttpOptions {
            // kOps never proxies these, so a cluster's `NO_PROXY` need not list them.
            ignore_proxies: true,
            accept_any_certificate: matches!(skip.as_deref(), Some("true" | "1")),
        };
        Swift(Http::new(timeout, options))
    }

    async fn config_file(&self) -> FetchResult<Ini> {
        let default =
            || Some(std::env::home_dir()?.join(".openstack/config")).filter(|path| path.exists());
        let Some(path) = variable("OPENSTACK_CREDENTIAL_FILE")
            .map(PathBuf::from)
            .or_else(default)
        else {
            return Ok(Ini::new());
        };
        let bytes = blocking::read(&path, MAX_CONFIG_BYTES, self.0.timeout()).await;
        let bytes = bytes.map_err(|error| permanent(format!("{}: {error}", path.display())))?;
        Ini::load_from_str_noescape(&String::from_utf8_lossy(&bytes)).map_err(|error| {
            permanent(format!(
                "{}: line {} is not valid",
                path.display(),
                error.line
            ))
        })
    }
}

impl Store for Swift {
    type Credential = Account;

    async fn sign_in(&self) -> FetchResult<Account> {
        let file = self.config_file().await?;
        let login =
            keystone::login(&variable, &file).map_err(|error| permanent(error.to_string()))?;
        let mut request = get(&login.tokens_url)?;
        *request.method_mut() = Method::POST;
        *request.body_mut() = login.request.to_string().into();
        request
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let reply = self.0.send(request).await?;
        let token = reply
            .headers()
            .get("x-subject-token")
            .filter(|_| reply.status().is_success());
        let mut token = token.ok_or_else(|| refusal("Keystone", &reply))?.clone();
        token.set_sensitive(true);
        let body: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
        let url = endpoint(&body["token"]["catalog"], &login.service).ok_or_else(|| {
            let CatalogEntry {
                kind,
                interface,
                region,
                ..
            } = &login.service;
            let region = region.as_deref().unwrap_or("any region");
            permanent(format!(
                "Keystone lists no {interface} {kind} endpoint in {region}; check OS_REGION_NAME"
            ))
        })?;
        let expiry = body["token"]["expires_at"]
            .as_str()
            .and_then(|text| text.parse().ok());
        Ok(Account {
            url: base_url(url, "https"),
            token,
            expiry,
        })
    }

    fn is_fresh(account: &Account) -> bool {
        account
            .expiry
            .is_none_or(|expiry| expiry > Timestamp::now() + RENEW_BEFORE_EXPIRY)
    }

    async fn request(
        &self,
        object: &StoredObject,
        account: &Account,
    ) -> FetchResult<Response<Bytes>> {
        let mut request = get(&format!(
            "{}/{}/{}",
            account.url,
            object.bucket,
            object.path()
        ))?;
        request
            .headers_mut()
            .insert("x-auth-token", account.token.clone());
        self.0.send(request).await
    }
}

fn endpoint<'a>(catalog: &'a Value, wanted: &CatalogEntry) -> Option<&'a str> {
    let in_region = |endpoint: &Value, region: &str| {
        endpoint["region"] == region || endpoint["region_id"] == region
    };
    (catalog.as_array()?.iter())
        .filter(|service| service["type"] == wanted.kind)
        .filter(|service| {
            wanted
                .name
                .as_ref()
                .is_none_or(|name| service["name"] == *name)
        })
        .filter_map(|service| service["endpoints"].as_array())
        .flatten()
        .filter(|endpoint| endpoint["interface"] == wanted.interface)
        .find(|endpoint| {
            wanted
                .region
                .as_ref()
                .is_none_or(|region| in_region(endpoint, region))
        })
        .and_then(|endpoint| endpoint["url"].as_str())
}

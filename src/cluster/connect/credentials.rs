//! A user's credentials, which can change while a client lives.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderMap, HeaderName, HeaderValue};
use jiff::{SignedDuration, Timestamp};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::blocking::off_the_runtime;
use super::error::ConnectError;
use super::exec::Plugin;
use super::oidc;
use super::sections::{Pem, Section};
use crate::runtime::blocking;
use crate::runtime::tls::Identity;

const MAX_TOKEN_BYTES: usize = 1 << 20;
const REREAD_FILES_AFTER: SignedDuration = SignedDuration::from_secs(60);
const RENEW_BEFORE_EXPIRY: SignedDuration = SignedDuration::from_secs(10);

#[derive(Default)]
pub struct User {
    pub bearer: Bearer,
    /// The certificate and the key.
    pub certificate: Option<(Pem, Pem)>,
    pub impersonation: HeaderMap,
}

/// Where the value of `Authorization` comes from.
#[derive(Default)]
pub enum Bearer {
    #[default]
    None,
    Fixed(HeaderValue),
    /// With the token to use if the file cannot be read.
    File(PathBuf, Option<HeaderValue>),
    Plugin(Box<Plugin>),
    Oidc(Box<Section>),
}

pub struct Credential {
    pub authorization: Option<HeaderValue>,
    pub identity: Option<Identity>,
    pub renew_at: Timestamp,
}

fn authorization(scheme: &str, value: &[u8]) -> Option<HeaderValue> {
    let value = Some(value.trim_ascii()).filter(|value| !value.is_empty())?;
    let mut header = HeaderValue::from_bytes(&[scheme.as_bytes(), b" ", value].concat()).ok()?;
    header.set_sensitive(true);
    Some(header)
}

fn impersonation(user: &Section) -> Result<HeaderMap, ConnectError> {
    let groups: Vec<String> = user.get("as-groups", "a list of names")?;
    let extra: BTreeMap<String, Vec<String>> =
        user.get("as-user-extra", "a mapping of names to lists")?;
    let name = user.text("as")?;
    let mut pairs = Vec::from_iter(user.text("as-uid")?.map(|uid| ("uid".to_owned(), uid)));
    pairs.extend(groups.into_iter().map(|group| ("group".to_owned(), group)));
    for (key, values) in extra {
        pairs.extend(values.into_iter().map(|value| {
            (
                format!("extra-{}", utf8_percent_encode(&key, NON_ALPHANUMERIC)),
                value,
            )
        }));
    }
    if name.is_none() && !pairs.is_empty() {
        return Err(user.error("as", "`as-uid`, `as-groups` and `as-user-extra` need `as`"));
    }
    let header = |(name, value): (String, String)| {
        Some((
            HeaderName::try_from(format!("impersonate-{name}")).ok()?,
            HeaderValue::try_from(value).ok()?,
        ))
    };
    let headers: Option<HeaderMap> = name
        .map(|name| ("user".to_owned(), name))
        .into_iter()
        .chain(pairs)
        .map(header)
        .collect();
    headers.ok_or_else(|| user.error("as", "a name to impersonate has a control character"))
}

impl User {
    /// `cluster` is what a plugin is told of it, if it asks.
    pub fn read(user: &Section, cluster: Value) -> Result<Self, ConnectError> {
        let certificate = match (user.pem("client-certificate")?, user.pem("client-key")?) {
            (Some(_), None) => {
                return Err(user.error(
                    "client-certificate",
                    "the client certificate has no `client-key` or `client-key-data`",
                ));
            }
            (certificate, key) => certificate.zip(key),
        };
        let token = user
            .text("token")?
            .map(|token| {
                authorization("Bearer", token.as_bytes())
                    .ok_or_else(|| user.error("token", "`token` is not one token"))
            })
            .transpose()?;
        let name = user.text("username")?;
        let password = user.text("password")?;
        let plugin = Plugin::read(user, cluster)?;
        let provider = user.get::<Value>("auth-provider", "a mapping")?;
        if plugin.is_some() && !provider.is_null() {
            return Err(user.error(
                "exec",
                "the user has both `exec` and `auth-provider`; remove one",
            ));
        } else if !provider.is_null() && provider["name"] != "oidc" {
            return Err(user.error(
                "auth-provider",
                format!(
                    "the auth-provider {} was removed from Kubernetes; use its exec plugin",
                    provider["name"]
                ),
            ));
        }
        let bearer = match (
            user.text("tokenFile")?,
            token,
            name.is_some() || password.is_some(),
            plugin,
        ) {
            (Some(_), _, true, _) | (_, Some(_), true, _) => {
                return Err(user.error(
                    "username",
                    "the user has both a token and a username or password; remove one",
                ));
            }
            (Some(path), token, ..) => Bearer::File(user.resolve(&path), token),
            (_, Some(token), ..) => Bearer::Fixed(token),
            (.., true, _) => {
                let pair = BASE64_STANDARD.encode(format!(
                    "{}:{}",
                    name.unwrap_or_default(),
                    password.unwrap_or_default()
                ));
                authorization("Basic", pair.as_bytes())
                    .map(Bearer::Fixed)
                    .unwrap_or_default()
            }
            (.., Some(plugin)) if certificate.is_none() => Bearer::Plugin(Box::new(plugin)),
            _ if !provider.is_null() => Bearer::Oidc(Box::new(user.clone())),
            _ => Bearer::None,
        };
        Ok(Self {
            bearer,
            certificate,
            impersonation: impersonation(user)?,
        })
    }

    /// Whether the last credential serves while a new one cannot be had, as when a file is being replaced.
    pub fn comes_from_files(&self) -> bool {
        !matches!(self.bearer, Bearer::Plugin(_) | Bearer::Oidc(_))
    }

    pub async fn credential(&self, timeout: Duration) -> Result<Credential, ConnectError> {
        let mut identity = None;
        if let Some((certificate, key)) = self.certificate.clone() {
            identity = Some(
                off_the_runtime(timeout, move || {
                    Ok(Identity {
                        certificate: certificate.read()?,
                        key: key.read()?,
                    })
                })
                .await?,
            );
        }
        let soon = Timestamp::now() + REREAD_FILES_AFTER;
        let before = |expiry: Timestamp| expiry.checked_sub(RENEW_BEFORE_EXPIRY).unwrap_or(expiry);
        let bearer = |token: &str| {
            authorization("Bearer", token.as_bytes())
                .ok_or_else(|| ConnectError::new("the login gave a token that cannot be sent"))
        };
        let (authorization, renew_at) = match &self.bearer {
            Bearer::None => (None, soon),
            Bearer::Fixed(header) => (Some(header.clone()), soon),
            Bearer::File(path, spare) => (
                Some(
                    token_in(path, timeout)
                        .await
                        .or_else(|error| spare.clone().ok_or(error))?,
                ),
                soon,
            ),
            Bearer::Plugin(plugin) => {
                let given = plugin.run(timeout).await?;
                identity = given.identity();
                (
                    given
                        .token
                        .as_deref()
                        .filter(|it| !it.is_empty())
                        .map(bearer)
                        .transpose()?,
                    given.expiration_timestamp.map_or(Timestamp::MAX, before),
                )
            }
            Bearer::Oidc(user) => {
                let (token, expiry) = oidc::id_token(user, RENEW_BEFORE_EXPIRY, timeout).await?;
                (Some(bearer(&token)?), before(expiry))
            }
        };
        Ok(Credential {
            authorization,
            identity,
            renew_at,
        })
    }
}

async fn token_in(path: &Path, timeout: Duration) -> Result<HeaderValue, ConnectError> {
    let failed = |why: String| ConnectError(format!("token file {}: {why}", path.display()));
    let bytes = blocking::read(path, MAX_TOKEN_BYTES, timeout)
        .await
        .map_err(|error| failed(error.to_string()))?;
    authorization("Bearer", &bytes).ok_or_else(|| failed("it does not hold one token".into()))
}

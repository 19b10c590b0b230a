//! The `oidc` auth provider. A refresh can use up the refresh token, so the new tokens are saved
//! to the kubeconfig, or kubectl's login would be lost.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use http::{Request, header};
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::Value;
use url::form_urlencoded;

use super::blocking::off_the_runtime;
use super::error::ConnectError;
use super::files::Kubeconfig;
use super::sections::{self, Pem, Section};
use crate::k8s::object::{parse_json, text_at};
use crate::k8s::text::yaml as to_yaml;
use crate::runtime::files;
use crate::runtime::retry::RetryError;
use crate::source::http::{Http, HttpOptions};

#[derive(Default, Deserialize)]
struct Provider {
    #[serde(default)]
    config: BTreeMap<String, String>,
}

impl Provider {
    fn get(&self, key: &str) -> &str {
        self.config.get(key).map_or("", String::as_str)
    }
}

fn expiry(token: &str) -> Option<Timestamp> {
    let claims: Value = parse_json(
        &BASE64_URL_SAFE_NO_PAD
            .decode(token.split('.').nth(1)?)
            .ok()?,
    )
    .ok()?;
    Timestamp::from_second(claims["exp"].as_f64()? as i64).ok()
}

fn failed(why: impl std::fmt::Display) -> ConnectError {
    ConnectError(format!("cannot refresh the oidc login: {why}"))
}

/// A token that has not expired, and when it will.
pub async fn id_token(
    user: &Section,
    renew_before_expiry: SignedDuration,
    timeout: Duration,
) -> Result<(String, Timestamp), ConnectError> {
    // kubectl may have refreshed it since we began.
    let file = user.file.clone();
    let name = user.name.clone();
    let user = off_the_runtime(timeout, move || {
        let mut saved = Kubeconfig::default();
        saved.add(&file)?;
        saved
            .users
            .remove(&name)
            .ok_or_else(|| failed("the user has left the kubeconfig"))
    });
    let user = user.await?;
    let provider: Provider =
        user.get("auth-provider", "a mapping whose `config` values are text")?;
    if let Some(key) = ["idp-issuer-url", "client-id"]
        .into_iter()
        .find(|key| provider.get(key).is_empty())
    {
        return Err(user.error("auth-provider", format!("the oidc provider has no `{key}`")));
    }
    if let Some(expiry) = expiry(provider.get("id-token"))
        .filter(|time| *time > Timestamp::now() + renew_before_expiry)
    {
        return Ok((provider.get("id-token").to_owned(), expiry));
    } else if provider.get("refresh-token").is_empty() {
        return Err(failed(
            "its id-token is not valid, and it has no refresh-token; sign in again",
        ));
    }
    let unsaved = |error| {
        failed(format!(
            "the new tokens cannot be saved to {}: {error}",
            user.file.display()
        ))
    };
    check_writable(&user.file).map_err(unsaved)?;
    let tokens = refresh(&provider, timeout).await?;
    save(&user, &tokens).map_err(unsaved)?;
    let token = text_at(&tokens, "/id_token");
    Ok((
        token.to_owned(),
        expiry(token).ok_or_else(|| {
            failed("the provider gave no id_token; sign in again, with the scope `openid`")
        })?,
    ))
}

async fn refresh(provider: &Provider, timeout: Duration) -> Result<Value, ConnectError> {
    let mut http = Http::new(timeout, HttpOptions::default());
    match (
        provider.get("idp-certificate-authority-data"),
        provider.get("idp-certificate-authority"),
    ) {
        ("", "") => {}
        ("", path) => http = http.trusting(Pem::File(path.into()).read()?),
        (data, _) => {
            http = http.trusting(
                sections::decode(data)
                    .ok_or_else(|| failed("`idp-certificate-authority-data` is not base64"))?,
            )
        }
    }
    let call = async |request: http::Result<Request<Bytes>>| {
        let reply = http
            .send(request.map_err(|_| failed("the provider's URL is not valid"))?)
            .await
            .map_err(
                |(RetryError::Final(why)
                 | RetryError::Transient(why, _)
                 | RetryError::TimedOut(why))| failed(why),
            )?;
        Ok::<_, ConnectError>((
            reply.status(),
            parse_json::<Value>(reply.body()).unwrap_or_default(),
        ))
    };
    let discovery = format!(
        "{}/.well-known/openid-configuration",
        provider.get("idp-issuer-url").trim_end_matches('/')
    );
    let (status, about) = call(Request::get(discovery).body(Bytes::new())).await?;
    let endpoint = about["token_endpoint"]
        .as_str()
        .ok_or_else(|| failed(format!("the provider names no token endpoint ({status})")))?;
    let client = [
        ("client_id", provider.get("client-id")),
        ("client_secret", provider.get("client-secret")),
    ];
    let mut refusal = String::new();
    // Providers differ in where they want the client's login, so Go tries the header and then the form.
    for in_header in [true, false] {
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "refresh_token")
            .append_pair("refresh_token", provider.get("refresh-token"));
        let mut request = Request::post(endpoint)
            .header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
        if in_header {
            let login = client
                .map(|(_, value)| {
                    String::from_iter(form_urlencoded::byte_serialize(value.as_bytes()))
                })
                .join(":");
            request = request.header(
                header::AUTHORIZATION,
                format!("Basic {}", BASE64_STANDARD.encode(login)),
            );
        } else {
            form.extend_pairs(client.iter().filter(|(_, value)| !value.is_empty()));
        }
        let (status, tokens) = call(request.body(form.finish().into())).await?;
        if status.is_success() {
            return Ok(tokens);
        }
        refusal = status.to_string();
    }
    Err(failed(format!(
        "the provider refused ({refusal}); sign in again"
    )))
}

/// kubectl's lock on a kubeconfig.
fn lock_of(file: &Path) -> PathBuf {
    file.with_added_extension("lock")
}

fn check_writable(file: &Path) -> std::io::Result<()> {
    if lock_of(file).exists() {
        return Err(std::io::Error::other(
            "it is locked; if no kubectl is running, delete the `.lock` file beside it",
        ));
    }
    File::options().append(true).open(file)?;
    tempfile::tempfile_in(file.canonicalize()?.parent().unwrap_or(file)).map(drop)
}

/// It does not yield, so no signal can come between the refresh and this.
fn save(user: &Section, tokens: &Value) -> std::io::Result<()> {
    // Losing the tokens would be worse than racing whoever has just taken the lock.
    let is_locked = File::create_new(lock_of(&user.file)).is_ok();
    let saved = fs::read(&user.file).and_then(|bytes| {
        let mut whole = crate::yaml::documents(&bytes)
            .flatten()
            .next()
            .map(|it| it.value)
            .unwrap_or_default();
        let users = whole
            .get_mut("users")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten();
        let config = users
            .into_iter()
            .find(|it| it["name"] == user.name)
            .and_then(|it| {
                it.pointer_mut("/user/auth-provider/config")?
                    .as_object_mut()
            });
        let config = config.ok_or_else(|| std::io::Error::other("the user has left it"))?;
        for key in ["id_token", "refresh_token"]
            .into_iter()
            .filter(|key| tokens[key].as_str().is_some_and(|it| !it.is_empty()))
        {
            config.insert(key.replace('_', "-"), tokens[key].clone());
        }
        files::replace(&user.file, to_yaml(&whole).as_bytes())
    });
    if is_locked {
        fs::remove_file(lock_of(&user.file))?;
    }
    saved
}

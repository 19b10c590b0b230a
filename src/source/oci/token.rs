//! Answers a registry's challenge: with the login itself, or with a token that it is exchanged for.

use std::collections::HashMap;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use serde_json::Value;
use url::{Position, Url, form_urlencoded};

use super::login::{self, Login};
use super::reference::Repository;
use crate::runtime::proxy::is_loopback;
use crate::source::failure::{FetchResult, permanent, refusal};
use crate::source::http::{Http, get, secret_header};

pub struct Authorization {
    pub header: HeaderValue,
    /// What to tell the user if it is refused.
    pub advice: String,
}

#[derive(Debug, PartialEq)]
enum Challenge {
    Basic,
    Bearer {
        realm: String,
        service: Option<String>,
    },
}

/// `refusal` is the headers of a 401 from the registry at `base` itself.
pub async fn authorize(
    http: &Http,
    repository: &Repository,
    base: &Url,
    refusal: &HeaderMap,
    other_logins: Option<&Path>,
) -> FetchResult<Authorization> {
    let host = &repository.host;
    let challenge = challenge(refusal).ok_or_else(|| {
        permanent("the registry answered 401 Unauthorized, and offers neither Basic nor Bearer")
    })?;
    let (login, source) = login::find(host, other_logins, http.timeout()).await?;
    let advice = match login {
        Login::None => format!(
            "there is no login for {host} in {source}; use `docker login`, or name a folder with a config.json in DOCKER_CONFIG"
        ),
        _ => format!(
            "check that the login for {host} from {source} is valid, and may pull {}",
            repository.name
        ),
    };
    let header = match (challenge, &login) {
        (_, Login::RegistryToken(token)) => bearer(token)?,
        (Challenge::Basic, Login::Password(pair)) => basic(pair)?,
        (Challenge::Basic, _) => {
            return Err(permanent(format!(
                "the registry asks for a password: {advice}"
            )));
        }
        (Challenge::Bearer { realm, service }, _) => {
            let scope = format!("repository:{}:pull", repository.name);
            let mut fields = vec![("scope", scope.as_str())];
            fields.extend(service.as_deref().map(|service| ("service", service)));
            exchange(http, token_service(&realm, base)?, fields, &login, &advice).await?
        }
    };
    Ok(Authorization { header, advice })
}

pub fn is_on_loopback(url: &Url) -> bool {
    url.host().is_some_and(|host| is_loopback(&host))
}

fn token_service(realm: &str, registry: &Url) -> FetchResult<Url> {
    let url = Url::parse(realm).map_err(|error| {
        permanent(format!(
            "the registry's token service has a bad URL: {error}"
        ))
    })?;
    match url.scheme() {
        "https" => Ok(url),
        "http" if is_on_loopback(&url) && is_on_loopback(registry) => Ok(url),
        _ => Err(permanent(format!(
            "the registry's token service at {} does not use https, so it is not asked",
            url.host_str().unwrap_or_default()
        ))),
    }
}

/// It follows no redirect, so the login goes only to the service that the registry named.
async fn exchange(
    http: &Http,
    mut url: Url,
    fields: Vec<(&str, &str)>,
    login: &Login,
    advice: &str,
) -> FetchResult<HeaderValue> {
    let request_for = |url: &Url| {
        let address = &url[Position::BeforeHost..Position::AfterQuery];
        get(&format!("{}://{address}", url.scheme()))
    };
    let mut request;
    if let Login::IdentityToken(token) = login {
        request = request_for(&url)?;
        *request.method_mut() = Method::POST;
        *request.body_mut() = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(fields)
            .append_pair("grant_type", "refresh_token")
            .append_pair("client_id", "channels")
            .append_pair("refresh_token", token)
            .finish()
            .into();
        let form = HeaderValue::from_static("application/x-www-form-urlencoded");
        request.headers_mut().insert(CONTENT_TYPE, form);
    } else {
        url.query_pairs_mut().extend_pairs(fields);
        request = request_for(&url)?;
    }
    if let Login::Password(pair) = login {
        request.headers_mut().insert(AUTHORIZATION, basic(pair)?);
    }
    let reply = http.send(request).await?;
    let who = "the registry's token service";
    match reply.status() {
        StatusCode::OK => {}
        status @ (StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
            return Err(permanent(format!("{who} answered {status}: {advice}")));
        }
        _ => return Err(refusal(who, &reply)),
    }
    let answer: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
    let field = |name: &str| answer[name].as_str().filter(|token| !token.is_empty());
    let token = field("token").or(field("access_token"));
    bearer(token.ok_or_else(|| permanent(format!("{who} gave no token")))?)
}

fn basic(pair: &[u8]) -> FetchResult<HeaderValue> {
    secret_header(&format!("Basic {}", STANDARD.encode(pair)))
}

fn bearer(token: &str) -> FetchResult<HeaderValue> {
    secret_header(&format!("Bearer {token}"))
}

/// Bearer if both are offered. A header may hold several, and a quoted value may hold commas.
fn challenge(headers: &HeaderMap) -> Option<Challenge> {
    let mut schemes: HashMap<String, HashMap<String, String>> = HashMap::new();
    for header in headers.get_all(WWW_AUTHENTICATE) {
        let mut scheme = String::new();
        for item in items(header.to_str().unwrap_or_default()) {
            let (before, value) = item.split_once('=').unzip();
            let mut words = before.unwrap_or(&item).split_whitespace().rev();
            let name = value.and_then(|_| words.next());
            if let Some(word) = words.next() {
                scheme = word.to_ascii_lowercase();
            }
            let parameters = schemes.entry(scheme.clone()).or_default();
            if let Some((name, value)) = name.zip(value) {
                parameters.insert(name.to_ascii_lowercase(), value.trim().to_owned());
            }
        }
    }
    let mut bearer = schemes.remove("bearer").unwrap_or_default();
    match bearer.remove("realm") {
        Some(realm) => Some(Challenge::Bearer {
            realm,
            service: bearer.remove("service"),
        }),
        None => schemes.contains_key("basic").then_some(Challenge::Basic),
    }
}

/// What lies between the commas, with its quotes taken off.
fn items(header: &str) -> Vec<String> {
    let (mut items, mut item) = (Vec::new(), String::new());
    let mut is_quoted = false;
    let mut characters = header.chars();
    while let Some(character) = characters.next() {
        match character {
            '"' => is_quoted = !is_quoted,
            '\\' if is_quoted => item.extend(characters.next()),
            ',' if !is_quoted => items.push(std::mem::take(&mut item)),
            _ => item.push(character),
        }
    }
    items.push(item);
    items
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_is_read_in_all_its_spellings() {
        let bearer = |realm: &str, service: Option<&str>| {
            Some(Challenge::Bearer {
                realm: realm.into(),
                service: service.map(Into::into),
            })
        };
        for (header, expected) in [
            (r#"Basic realm="Bearer realm=x""#, Some(Challenge::Basic)),
            ("basic", Some(Challenge::Basic)),
            (
                r#"Bearer scope="a:pull,push",realm="r?a=b", service="s \"1\"""#,
                bearer("r?a=b", Some("s \"1\"")),
            ),
            (r#"Basic realm="b", BEARER Realm = r"#, bearer("r", None)),
            ("Negotiate", None),
            ("=,\"", None),
        ] {
            let headers = HeaderMap::from_iter([(WWW_AUTHENTICATE, header.parse().unwrap())]);
            assert_eq!(challenge(&headers), expected, "{header}");
        }
    }

    #[test]
    fn a_login_goes_over_plain_http_only_from_loopback_to_loopback() {
        for (registry, realm, is_asked) in [
            ("https://h.test", "https://auth.test/token", true),
            ("http://localhost:1", "http://[::1]:2/token", true),
            ("http://localhost:1", "http://auth.test/token", false),
            ("https://h.test", "http://h.test/token", false),
            ("https://h.test", "http://127.0.0.1/token", false),
            ("https://h.test", "file:///token", false),
        ] {
            let service = token_service(realm, &registry.parse().unwrap());
            assert_eq!(service.is_ok(), is_asked, "{registry} {realm}");
        }
    }
}

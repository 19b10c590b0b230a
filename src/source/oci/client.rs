//! Requests to one repository of a registry, each signed in and checked against its digest.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, LINK};
use http::{HeaderValue, Method, Response, StatusCode};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;
use url::{Position, Url};

use super::manifest::{ACCEPTED, Layer};
use super::reference::{Repository, is_digest};
use super::token::{Authorization, authorize, is_on_loopback};
use crate::runtime::retry::RetryError;
use crate::source::failure::{FetchError, FetchResult, permanent, refusal};
use crate::source::http::{Http, get};
use crate::source::web::{MAX_REDIRECTS, follow, redirect};
use crate::yaml::MAX_FILE_BYTES;

pub struct Client {
    http: Http,
    repository: Repository,
    /// The user has said that the registry speaks HTTP.
    pub plain_http: bool,
    /// A file like Docker's, whose login comes first.
    pub other_logins: Option<PathBuf>,
    /// `SCHEME://HOST/v2/`, once the scheme is known.
    base: Mutex<Option<Url>>,
    /// Kept until it is refused. Locked while signing in, so that requests share one sign-in.
    authorization: Mutex<Option<Arc<Authorization>>>,
}

pub fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

impl Client {
    pub fn new(http: &Http, repository: &Repository) -> Client {
        Client {
            http: http.clone(),
            repository: repository.clone(),
            plain_http: false,
            other_logins: None,
            base: Mutex::default(),
            authorization: Mutex::default(),
        }
    }

    /// Whether the registry says that the tag is at this digest. Docker Hub does not count a `HEAD`
    /// as a pull.
    pub async fn is_at(&self, tag: &str, digest: &str) -> FetchResult<bool> {
        let reply = self.request(Method::HEAD, "manifests", tag).await?;
        let stated = reply.headers().get("docker-content-digest");
        Ok(reply.status() == StatusCode::OK && stated.is_some_and(|stated| stated == digest))
    }

    pub async fn manifest(&self, version: &str) -> FetchResult<Bytes> {
        let reply = self.request(Method::GET, "manifests", version).await?;
        let bytes = content(reply, "the repository, or that tag or digest in it,")?;
        if is_digest(version) {
            check("the OCI manifest", &bytes, version)?;
        }
        Ok(bytes)
    }

    pub async fn blob(&self, layer: &Layer) -> FetchResult<Bytes> {
        let Layer { digest, size, .. } = layer;
        if *size > MAX_FILE_BYTES as u64 {
            return Err(RetryError::Final(FetchError::TooLarge));
        }
        let reply = self.request(Method::GET, "blobs", digest).await?;
        let bytes = content(reply, &format!("the layer {digest}"))?;
        if bytes.len() as u64 != *size {
            return Err(permanent(format!(
                "the registry sent {} bytes for the layer {digest}, whose size is {size}",
                bytes.len()
            )));
        }
        check("a layer", &bytes, digest)?;
        Ok(bytes)
    }

    /// One page, and the query of the next. Only that is taken from the link, so the login stays here.
    pub async fn tags(&self, query: &str) -> FetchResult<(Vec<String>, Option<String>)> {
        let reply = self
            .request(Method::GET, "tags", &format!("list{query}"))
            .await?;
        let links = reply.headers().get_all(LINK).iter();
        let mut links = links
            .filter_map(|it| it.to_str().ok())
            .flat_map(|it| it.split('<'));
        let next = links.find_map(|link| {
            let (url, _) = link
                .split_once('>')
                .filter(|(_, rest)| rest.contains("next"))?;
            Some(url[url.find('?')?..].to_owned())
        });
        #[derive(serde::Deserialize)]
        struct Page {
            tags: Option<Vec<String>>,
        }
        let page: Page = serde_json::from_slice(&content(reply, "the repository")?)
            .map_err(|_| permanent("the registry's answer is not a list of tags"))?;
        Ok((page.tags.unwrap_or_default(), next))
    }

    async fn request(&self, method: Method, kind: &str, id: &str) -> FetchResult<Response<Bytes>> {
        let base = self.base().await?;
        let url = format!("{base}{}/{kind}/{id}", self.repository.name);
        let url = Url::parse(&url).map_err(|error| permanent(error.to_string()))?;
        let send = async |authorization: Option<&Authorization>| {
            let header = authorization.map(|it| &it.header);
            let sent = self.send(&method, &url, header, is_digest(id)).await;
            if sent.is_err() {
                // It may come back with TLS, or without.
                self.base.lock().await.take();
            }
            sent
        };
        let kept = self.authorization.lock().await.clone();
        let mut reply = send(kept.as_deref()).await?;
        // Some registries refuse an expired login with no challenge.
        if kept.is_some() && reply.status() == StatusCode::FORBIDDEN {
            reply = send(None).await?;
        }
        if reply.status() != StatusCode::UNAUTHORIZED {
            return Ok(reply);
        }
        let renewed = {
            let mut slot = self.authorization.lock().await;
            let is_newer = |it: &Arc<_>| !kept.as_ref().is_some_and(|kept| Arc::ptr_eq(kept, it));
            match slot.take().filter(is_newer) {
                Some(newer) => slot.insert(newer).clone(),
                None => {
                    let new = authorize(
                        &self.http,
                        &self.repository,
                        &base,
                        reply.headers(),
                        self.other_logins.as_deref(),
                    );
                    slot.insert(Arc::new(new.await?)).clone()
                }
            }
        };
        let reply = send(Some(&renewed)).await?;
        match reply.status() {
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => Err(permanent(format!(
                "the registry answered {status}, as it may for a repository that does not exist: {}",
                renewed.advice
            ))),
            _ => Ok(reply),
        }
    }

    /// Follows redirects. Only the registry itself gets the credential, or may ask for one.
    async fn send(
        &self,
        method: &Method,
        start: &Url,
        credential: Option<&HeaderValue>,
        is_by_digest: bool,
    ) -> FetchResult<Response<Bytes>> {
        let mut url = start.clone();
        for _ in 0..=MAX_REDIRECTS {
            let address = &url[Position::BeforeHost..Position::AfterQuery];
            let mut request = get(&format!("{}://{address}", url.scheme()))?;
            *request.method_mut() = method.clone();
            let headers = request.headers_mut();
            headers.insert(ACCEPT, HeaderValue::from_static(ACCEPTED));
            headers.append(ACCEPT, HeaderValue::from_static("*/*"));
            let is_registry = url.origin() == start.origin();
            if let Some(credential) = credential.filter(|_| is_registry) {
                headers.insert(AUTHORIZATION, credential.clone());
            }
            let reply = self.http.send(request).await?;
            let Some(target) = redirect(&reply) else {
                if !is_registry && matches!(reply.status().as_u16(), 401 | 403) {
                    let host = url.host_str().unwrap_or_default();
                    let who = format!("{host}, to which the registry redirects,");
                    return Err(refusal(&who, &reply));
                }
                return Ok(reply);
            };
            url = follow(&url, &target)?;
            if url.scheme() == "http" && !is_on_loopback(&url) && !is_by_digest {
                return Err(permanent(
                    "the registry redirects a tag to plain http on another host, which is refused",
                ));
            }
        }
        Err(permanent(format!(
            "it redirects more than {MAX_REDIRECTS} times"
        )))
    }

    /// HTTPS, unless the registry is on loopback and answers plain HTTP.
    async fn base(&self) -> FetchResult<Url> {
        let mut known = self.base.lock().await;
        if let Some(base) = &*known {
            return Ok(base.clone());
        }
        let with = |scheme: &str| {
            Url::parse(&format!("{scheme}://{}/v2/", self.repository.host))
                .map_err(|error| permanent(error.to_string()))
        };
        let (plain, secure) = (with("http")?, with("https")?);
        if self.plain_http {
            return Ok(known.insert(plain).clone());
        } else if is_on_loopback(&plain) {
            // A server that wants TLS says so with a 400 or a redirect, or hangs up.
            match self.http.send(get(plain.as_str())?).await {
                Ok(reply) if reply.status() != 400 && redirect(&reply).is_none() => {
                    return Ok(known.insert(plain).clone());
                }
                Err(timeout @ RetryError::TimedOut(_)) => return Err(timeout),
                _ => {}
            }
        }
        Ok(known.insert(secure).clone())
    }
}

fn content(reply: Response<Bytes>, what: &str) -> FetchResult<Bytes> {
    match reply.status() {
        StatusCode::OK => Ok(reply.into_body()),
        status @ StatusCode::NOT_FOUND => {
            let answer: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
            let what = match answer["errors"][0]["code"].as_str() {
                Some("NAME_UNKNOWN") => "the repository",
                _ => what,
            };
            Err(permanent(format!(
                "the registry answered {status}: {what} does not exist"
            )))
        }
        _ => Err(refusal("the registry", &reply)),
    }
}

fn check(what: &str, bytes: &[u8], digest: &str) -> FetchResult<()> {
    let actual = digest_of(bytes);
    if actual != digest {
        return Err(permanent(format!(
            "the registry sent {what} with the digest {actual} in the place of {digest}"
        )));
    }
    Ok(())
}

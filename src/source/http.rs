//! One HTTP exchange, under the deadline and the size limit that hold for every source.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Request, Response};
use tokio::sync::OnceCell;
use url::Url;

use super::failure::{FetchError, FetchResult, permanent};
use crate::k8s::text;
use crate::runtime::retry::RetryError;
use crate::runtime::tls::{self, Trust};
use crate::runtime::{blocking, proxy};
use crate::yaml::MAX_FILE_BYTES;

/// Enough of an error's body to find its code.
const MAX_ERROR_BYTES: usize = 16 << 10;

/// Through a proxy, it would answer with the identity of the proxy's machine.
const GOOGLE_METADATA_HOST: &str = "metadata.google.internal";

/// It follows no redirect, so that a credential goes only where it was meant to.
#[derive(Clone, Debug)]
pub struct Http {
    timeout: Duration,
    options: HttpOptions,
    trust: Arc<Trust>,
    /// Has no root certificates, which take time to load and which a machine may lack.
    plain: Arc<OnceCell<reqwest::Client>>,
    secure: Arc<OnceCell<reqwest::Client>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct HttpOptions {
    pub ignore_proxies: bool,
    pub accept_any_certificate: bool,
}

impl HttpOptions {
    fn proxy_for(self, url: &Url) -> Result<Option<Url>, proxy::BadProxy> {
        if self.ignore_proxies || url.host_str() == Some(GOOGLE_METADATA_HOST) {
            return Ok(None);
        }
        proxy::from_environment(url)
    }
}

impl Http {
    pub fn new(timeout: Duration, options: HttpOptions) -> Http {
        Http {
            timeout,
            options,
            trust: Arc::new(if options.accept_any_certificate {
                Trust::Anybody
            } else {
                Trust::System
            }),
            plain: Arc::default(),
            secure: Arc::default(),
        }
    }

    /// With connections of its own, which trust only the certificates in `pem`.
    pub fn trusting(&self, pem: Vec<u8>) -> Http {
        Http {
            trust: Arc::new(Trust::Only(pem)),
            secure: Arc::default(),
            ..self.clone()
        }
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// The same connections, under a deadline of at most `timeout`.
    pub fn within(&self, timeout: Duration) -> Http {
        Http {
            timeout: timeout.min(self.timeout),
            ..self.clone()
        }
    }

    /// The reply, whatever its status. The deadline covers the body too.
    pub async fn send(&self, request: Request<Bytes>) -> FetchResult<Response<Bytes>> {
        let request = reqwest::Request::try_from(request).map_err(broken)?;
        let client = self.client_for(request.url()).await?;
        tokio::time::timeout(self.timeout, exchange(client, request))
            .await
            .unwrap_or(Err(RetryError::TimedOut(FetchError::TimedOut(
                self.timeout,
            ))))
    }

    /// As `send`, for a caller to whom the status says all. The body is not waited for.
    pub async fn send_for_head(&self, request: Request<Bytes>) -> FetchResult<Response<()>> {
        let request = reqwest::Request::try_from(request).map_err(broken)?;
        let client = self.client_for(request.url()).await?;
        match tokio::time::timeout(self.timeout, client.execute(request)).await {
            Ok(reply) => Ok(Response::from(reply.map_err(broken)?).map(drop)),
            Err(_) => Err(RetryError::TimedOut(FetchError::TimedOut(self.timeout))),
        }
    }

    async fn client_for(&self, url: &Url) -> FetchResult<&reqwest::Client> {
        let options = self.options;
        let proxy = options
            .proxy_for(url)
            .map_err(|error| permanent(error.to_string()))?;
        let secure = proxy.iter().chain([url]).any(|url| url.scheme() == "https");
        let cell = if secure { &self.secure } else { &self.plain };
        cell.get_or_try_init(|| async {
            let trust = if secure {
                self.trust.clone()
            } else {
                Arc::new(Trust::Nobody)
            };
            let built = blocking::run(self.timeout, move || build_client(&trust, options)).await;
            built
                .map_err(|error| RetryError::Final(error.into()))?
                .map_err(|error| {
                    permanent(format!("cannot set up TLS: {}", text::with_causes(&*error)))
                })
        })
        .await
    }
}

/// A `GET` of `url`.
pub fn get(url: &str) -> FetchResult<Request<Bytes>> {
    let request = Request::get(url).body(Bytes::new());
    request.map_err(|error| permanent(format!("the request cannot be made: {error}")))
}

/// A header that carries a credential.
pub fn secret_header(value: &str) -> FetchResult<HeaderValue> {
    let mut header = HeaderValue::from_str(value)
        .map_err(|_| permanent("the credential is not valid in a header"))?;
    header.set_sensitive(true);
    Ok(header)
}

fn build_client(
    trust: &Trust,
    options: HttpOptions,
) -> Result<reqwest::Client, Box<dyn std::error::Error + Send + Sync>> {
    let builder = reqwest::Client::builder()
        .user_agent(concat!("channels/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .tls_backend_preconfigured(tls::client_config(trust, None)?)
        .proxy(reqwest::Proxy::custom(move |url| {
            options.proxy_for(url).ok().flatten()
        }));
    Ok(builder.build()?)
}

async fn exchange(
    client: &reqwest::Client,
    request: reqwest::Request,
) -> FetchResult<Response<Bytes>> {
    let mut incoming = client.execute(request).await.map_err(broken)?;
    let mut body = Vec::new();
    if incoming.status().is_success() {
        let stated = usize::try_from(incoming.content_length().unwrap_or(0)).unwrap_or(usize::MAX);
        if stated > MAX_FILE_BYTES {
            return Err(RetryError::Final(FetchError::TooLarge));
        }
        body.reserve_exact(stated);
        while let Some(chunk) = incoming.chunk().await.map_err(cut_short)? {
            if body.len() + chunk.len() > MAX_FILE_BYTES {
                return Err(RetryError::Final(FetchError::TooLarge));
            }
            body.extend_from_slice(&chunk);
        }
    } else {
        while body.len() < MAX_ERROR_BYTES
            && let Ok(Some(chunk)) = incoming.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
    }
    let mut reply = Response::new(Bytes::from(body));
    *reply.status_mut() = incoming.status();
    *reply.headers_mut() = std::mem::take(incoming.headers_mut());
    Ok(reply)
}

fn broken(error: reqwest::Error) -> RetryError<FetchError> {
    let is_final = error.is_builder();
    // The URL may hold a signature.
    let why = tls::explained(text::with_causes(&error.without_url()));
    if is_final || why.contains("invalid peer certificate") {
        return permanent(why);
    }
    RetryError::Transient(FetchError::Other(why), None)
}

fn cut_short(error: reqwest::Error) -> RetryError<FetchError> {
    let why = text::with_causes(&error.without_url());
    RetryError::Transient(
        FetchError::Other(format!("the reply was cut short: {why}")),
        None,
    )
}

//! The stack under a client: TCP, a proxy, TLS, and the headers that every request carries.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::header::{AUTHORIZATION, USER_AGENT};
use http::{HeaderValue, Request, Response, StatusCode, Uri};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper_rustls::{
    FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream,
};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};
use url::{Position, Url};

use super::blocking::off_the_runtime;
use super::credentials::Credential;
use super::error::ConnectError;
use super::kubeconfig::Access;
use crate::runtime::tls;

/// Finds a dead peer under a watch, which may rightly be silent for a minute.
const KEEPALIVE: Duration = Duration::from_secs(15);

/// Opens a stream to the API server, on which TLS is yet to start.
type Dialer = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;
type Pool = hyper_util::client::legacy::Client<HttpsConnector<Dialer>, Full<Bytes>>;

pub struct Client {
    access: Access,
    timeout: Duration,
    /// The credential, and the connections that were opened with its certificate.
    session: Mutex<(Credential, Pool)>,
}

impl Client {
    pub(super) async fn new(access: Access, timeout: Duration) -> Result<Self, ConnectError> {
        let credential = access.user.credential(timeout).await?;
        let pool = pool(&access, &credential, timeout).await?;
        Ok(Self {
            access,
            timeout,
            session: Mutex::new((credential, pool)),
        })
    }

    pub fn context(&self) -> Option<&str> {
        self.access.context.as_deref()
    }

    pub fn server(&self) -> &Url {
        &self.access.server
    }

    async fn renew(
        &self,
        (current, connections): &mut (Credential, Pool),
    ) -> Result<(), ConnectError> {
        let renewed = self.access.user.credential(self.timeout).await?;
        if renewed.identity != current.identity {
            *connections = pool(&self.access, &renewed, self.timeout).await?;
        }
        *current = renewed;
        Ok(())
    }

    /// Takes a request whose URI is a path.
    pub async fn send(&self, mut request: Request<Bytes>) -> Result<Response<Incoming>, BoxError> {
        let mut session = self.session.lock().await;
        if Timestamp::now() >= session.0.renew_at
            && let Err(error) = self.renew(&mut session).await
            && !self.access.user.comes_from_files()
        {
            return Err(error.into());
        }
        let server = &self.access.server;
        let headers = request.headers_mut();
        headers.insert(
            USER_AGENT,
            HeaderValue::from_static(concat!("channels/", env!("CARGO_PKG_VERSION"))),
        );
        headers.extend(self.access.user.impersonation.clone());
        headers.extend(
            session
                .0
                .authorization
                .clone()
                .map(|value| (AUTHORIZATION, value)),
        );
        let base = server[Position::BeforeHost..Position::AfterPath].trim_end_matches('/');
        *request.uri_mut() = format!("{}://{base}{}", server.scheme(), request.uri()).parse()?;
        let sent_at = Timestamp::now();
        let reply = session.1.request(request.map(Full::new));
        let renew_at = session.0.renew_at;
        drop(session);
        let reply = reply.await?;
        if reply.status() == StatusCode::UNAUTHORIZED {
            let credential = &mut self.session.lock().await.0;
            // Unless it has been renewed meanwhile, the next request does that.
            if credential.renew_at == renew_at {
                credential.renew_at = sent_at;
            }
        }
        Ok(reply)
    }
}

async fn pool(
    access: &Access,
    credential: &Credential,
    timeout: Duration,
) -> Result<Pool, ConnectError> {
    let trust = access.trust.clone();
    let identity = credential.identity.clone();
    let unusable = |error| ConnectError(format!("the kubeconfig cannot be used: {error}"));
    let tls = off_the_runtime(timeout, move || {
        tls::client_config(&trust, identity.as_ref()).map_err(unusable)
    })
    .await?;
    Ok(
        hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            // Each connection keeps its buffer, which would grow to 400 KB.
            .http1_max_buf_size(64 << 10)
            // When one connection has gone silent, so have the idle ones. They must be gone before the retry.
            .pool_idle_timeout((timeout * 2 / 3).min(Duration::from_secs(20)))
            .build(secured(access, &tls, dialer(access, &tls, timeout)?)?),
    )
}

fn secured<T>(
    access: &Access,
    tls: &ClientConfig,
    inner: T,
) -> Result<HttpsConnector<T>, ConnectError> {
    let mut builder = HttpsConnectorBuilder::new()
        .with_tls_config(tls.clone())
        .https_or_http();
    if let Some(name) = access.tls_server_name.clone() {
        let name = name
            .try_into()
            .map_err(|_| ConnectError::new("`tls-server-name` is not a host's name or address"))?;
        builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    Ok(builder.enable_http1().wrap_connector(inner))
}

fn dialer(access: &Access, tls: &ClientConfig, timeout: Duration) -> Result<Dialer, ConnectError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(timeout));
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE));
    let plain = Dialer::new(
        tcp.clone()
            .map_response(MaybeHttpsStream::Http)
            .map_err(BoxError::from),
    );
    let Some(proxy) = &access.proxy else {
        return Ok(plain);
    };
    let unusable_proxy = || ConnectError("the proxy's URL cannot be used".into());
    let address = address_of(proxy).ok_or_else(unusable_proxy)?;
    if proxy.scheme().starts_with("socks5") {
        let mut socks = SocksV5::new(address, tcp);
        if let Some((user, password)) = login_of(proxy) {
            socks = socks.with_auth(user, password);
        }
        return Ok(Dialer::new(
            socks
                .map_response(MaybeHttpsStream::Http)
                .map_err(BoxError::from),
        ));
    }
    // kubectl, too, verifies an https proxy with the cluster's TLS settings.
    let to_proxy = match proxy.scheme() {
        "https" => Dialer::new(secured(access, tls, tcp)?),
        _ => plain,
    };
    let mut tunnel = Tunnel::new(address, to_proxy);
    if let Some((user, password)) = login_of(proxy) {
        let header = format!("Basic {}", STANDARD.encode(format!("{user}:{password}")));
        tunnel = tunnel.with_auth(header.parse().map_err(|_| unusable_proxy())?);
    }
    Ok(Dialer::new(tunnel.map_err(BoxError::from)))
}

fn address_of(proxy: &Url) -> Option<Uri> {
    const SOCKS_PORT: u16 = 1080;
    let host = &proxy[Position::BeforeHost..Position::AfterHost];
    let port = proxy.port_or_known_default().unwrap_or(SOCKS_PORT);
    format!("{}://{host}:{port}", proxy.scheme()).parse().ok()
}

fn login_of(proxy: &Url) -> Option<(String, String)> {
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let password = proxy.password().unwrap_or_default();
    (!proxy.username().is_empty()).then(|| (decoded(proxy.username()), decoded(password)))
}

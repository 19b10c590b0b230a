//! The stack under a client: TCP, a proxy, TLS, and the headers that every request carries.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::header::{AUTHORIZATION, USER_AGENT};
use http::{HeaderValue, Request, StatusCode, Uri};
use hyper_rustls::MaybeHttpsStream;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::{Body, ConfigExt, RustlsTlsError};
use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, ServiceExt};
use url::{Position, Url};

use super::ConnectError;
use super::kubeconfig::Access;
use super::token::Token;
use crate::k8s::text;

/// Finds a dead peer under a watch, which may rightly be silent for minutes.
const KEEPALIVE: Duration = Duration::from_secs(15);

/// Opens a stream to the API server, on which TLS is yet to start.
type Dialer = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

pub fn client(
    access: &Access,
    token: Option<Token>,
    timeout: Duration,
) -> Result<kube::Client, ConnectError> {
    let config = &access.config;
    let connector = config.rustls_https_connector_with_connector(dialer(access, timeout)?);
    let connections = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        // When one connection has gone silent, so have the idle ones. They must be gone before the retry.
        .pool_idle_timeout((timeout * 2 / 3).min(Duration::from_secs(20)))
        .build::<_, Body>(connector.map_err(unusable)?);
    let token = token.map(Arc::new);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer().map_err(unusable)?)
        .layer(config.extra_headers_layer().map_err(unusable)?)
        .service_fn(move |mut request: Request<Body>| {
            let (connections, token) = (connections.clone(), token.clone());
            async move {
                let agent =
                    HeaderValue::from_static(concat!("channels/", env!("CARGO_PKG_VERSION")));
                request.headers_mut().insert(USER_AGENT, agent);
                let Some(token) = token else {
                    return Ok(connections.request(request).await?);
                };
                let header = token.header().await?;
                request.headers_mut().insert(AUTHORIZATION, header.clone());
                let response = connections.request(request).await?;
                if response.status() == StatusCode::UNAUTHORIZED {
                    token.refused(&header).await;
                }
                Ok::<_, BoxError>(response)
            }
        });
    Ok(kube::Client::new(service, &config.default_namespace))
}

fn dialer(access: &Access, timeout: Duration) -> Result<Dialer, ConnectError> {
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
        "https" => Dialer::new(
            access
                .config
                .rustls_https_connector_with_connector(tcp)
                .map_err(unusable)?,
        ),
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

fn unusable(error: kube::Error) -> ConnectError {
    let why = match error {
        // The PEM reader's message quotes the offending line.
        kube::Error::RustlsTls(RustlsTlsError::InvalidIdentityPem(_)) => {
            "the client certificate or key is not valid PEM".to_owned()
        }
        other => text::with_causes(&other),
    };
    ConnectError(format!("the kubeconfig cannot be used: {why}"))
}

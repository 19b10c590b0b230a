//! A fault proxy in front of the real API server.

use std::io;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use futures::FutureExt;
use http::header::{ACCEPT_ENCODING, HOST, TRANSFER_ENCODING};
use http_body_util::BodyExt;

use crate::server::Answer;
use crate::{Request, Run, Server};

/// Speaks plain HTTP to its client, and streams watches. It is a [`Server`], whose methods set the
/// faults and tell what was asked.
pub struct Proxy {
    server: Server,
    kubeconfig: PathBuf,
}

impl Proxy {
    pub(crate) fn start(
        upstream: String,
        authority_pem: &str,
        kubeconfig_at: impl FnOnce(&str) -> PathBuf,
    ) -> Self {
        let client = crate::loopback_client(Some(authority_pem)).build();
        let client = client.expect("an HTTP client");
        let server = Server::start(Box::new(move |request| {
            forward(client.clone(), upstream.clone(), request).boxed()
        }));
        let kubeconfig = kubeconfig_at(&format!("http://{}", server.address()));
        Self { server, kubeconfig }
    }

    /// A kubeconfig that goes through the proxy.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// A run of the binary through the proxy.
    pub fn channels(&self, arguments: &[&str]) -> Run {
        crate::channels(arguments).env("KUBECONFIG", &self.kubeconfig)
    }
}

impl Deref for Proxy {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

pub(crate) async fn forward(
    client: reqwest::Client,
    upstream: String,
    mut request: Request,
) -> Answer {
    for name in [HOST, TRANSFER_ENCODING, ACCEPT_ENCODING] {
        request.headers.remove(name);
    }
    let url = format!("{upstream}{}?{}", request.path, request.query);
    let outgoing = client.request(request.method, url.trim_end_matches('?'));
    let reply = outgoing.headers(request.headers).body(request.body).send();
    let mut reply = http::Response::from(reply.await.map_err(io::Error::other)?);
    reply.headers_mut().remove(TRANSFER_ENCODING);
    Ok(reply.map(|body| body.map_err(io::Error::other).boxed_unsync()))
}

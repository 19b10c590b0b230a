//! From a kubeconfig, or a pod's service account, to a client for the API server.
//!
//! kube's own loader and connector differ from kubectl where a control-plane node would notice:
//! they proxy loopback addresses, apply `NO_PROXY` to `proxy-url`, keep the line end of a token
//! file, and wait for an exec plugin for ever on the caller's thread. So those parts are ours.

mod exec;
mod kubeconfig;
mod token;
mod transport;

use std::path::PathBuf;
use std::time::Duration;

use crate::k8s::text;
use crate::runtime::blocking;

/// Which cluster to talk to. By default, the one that kubectl would.
#[derive(Clone, Debug, Default)]
pub struct Target {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

/// Why there is no client. It never quotes a credential.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", text::printable(.0))]
pub struct ConnectError(String);

impl ConnectError {
    fn new(why: impl ToString) -> Self {
        Self(why.to_string())
    }
}

/// Reads the configuration afresh, so that rotated certificates are picked up, and sends nothing.
///
/// The client neither retries nor limits the time of a request: that is its caller's policy.
/// `timeout` bounds reading the files, running an exec plugin and opening each connection.
pub async fn connect(target: &Target, timeout: Duration) -> Result<kube::Client, ConnectError> {
    let target = target.clone();
    let mut access = off_the_runtime(timeout, move || kubeconfig::load(&target)).await?;
    let token = token::Token::take_from(&mut access.config.auth_info, timeout).await?;
    let runtime = tokio::runtime::Handle::current();
    // This reads the client certificate and, where there is no CA, the system's roots.
    off_the_runtime(timeout, move || {
        let _entered = runtime.enter();
        transport::client(&access, token, timeout)
    })
    .await
}

async fn off_the_runtime<T: Send + 'static>(
    timeout: Duration,
    work: impl FnOnce() -> Result<T, ConnectError> + Send + 'static,
) -> Result<T, ConnectError> {
    blocking::run(timeout, work).await.map_err(|error| {
        ConnectError(format!(
            "reading the kubeconfig and the files that it names: {error}"
        ))
    })?
}

//! From a kubeconfig, or a pod's service account, to a client for the API server.
//!
//! It follows client-go. `kube`'s loader refuses files that kubectl takes, its OIDC refresh does not
//! save the new tokens, and its connector has other rules for proxies and certificates.

mod credentials;
mod exec;
mod kubeconfig;
mod oidc;
mod sections;
mod transport;

use std::path::PathBuf;
use std::time::Duration;

pub use self::transport::Client;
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

/// Reads the configuration afresh, and sends nothing to the cluster.
///
/// The client neither retries nor limits the time of a request: that is its caller's policy.
/// `timeout` bounds reading the files, running an exec plugin and opening each connection.
pub async fn connect(target: &Target, timeout: Duration) -> Result<Client, ConnectError> {
    let target = target.clone();
    Client::new(
        off_the_runtime(timeout, move || kubeconfig::load(&target)).await?,
        timeout,
    )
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

//! From a kubeconfig, or a pod's service account, to a client for the API server.
//!
//! It follows client-go. `kube`'s loader refuses files that kubectl takes, its OIDC refresh does not
//! save the new tokens, and its connector has other rules for proxies and certificates.

mod blocking;
mod credentials;
mod error;
mod exec;
mod files;
mod kubeconfig;
mod oidc;
mod sections;
mod transport;

use std::time::Duration;

use self::blocking::off_the_runtime;
pub use self::error::ConnectError;
pub use self::kubeconfig::Target;
pub use self::transport::Client;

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

/// The names of the kubeconfig's contexts, in alphabetical order. There is at least one.
pub async fn contexts(target: &Target, timeout: Duration) -> Result<Vec<String>, ConnectError> {
    let target = target.clone();
    off_the_runtime(timeout, move || kubeconfig::contexts(&target)).await
}

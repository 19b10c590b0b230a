//! Reads the kubeconfig and its files on another thread, since a read can hang.

use std::time::Duration;

use super::error::ConnectError;
use crate::runtime::blocking;

pub async fn off_the_runtime<T: Send + 'static>(
    timeout: Duration,
    work: impl FnOnce() -> Result<T, ConnectError> + Send + 'static,
) -> Result<T, ConnectError> {
    blocking::run(timeout, work).await.map_err(|error| {
        ConnectError(format!(
            "reading the kubeconfig and the files that it names: {error}"
        ))
    })?
}

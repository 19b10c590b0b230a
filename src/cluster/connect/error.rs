//! The error for a kubeconfig or a credential that cannot be used.

use crate::k8s::text;

/// Why there is no client. It never quotes a credential.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", text::printable(.0))]
pub struct ConnectError(pub(super) String);

impl ConnectError {
    pub(super) fn new(why: impl ToString) -> Self {
        Self(why.to_string())
    }
}

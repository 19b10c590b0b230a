//! The error that callers get for a location.

use crate::k8s::text;

/// Why a location is not valid or cannot be read. It never quotes a credential.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", text::printable(.0))]
pub struct SourceError(pub(super) String);

impl SourceError {
    /// For a file that differs from what the same pass has read.
    pub fn changed(at: impl std::fmt::Display) -> Self {
        Self(format!(
            "{at} was changed while this pass was using it; the next pass takes it as it is now"
        ))
    }
}

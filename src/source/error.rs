//! The error that callers get for a location.

use crate::k8s::text;

/// Why a location is not valid or cannot be read. It never quotes a credential.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", text::printable(.0))]
pub struct SourceError(pub(super) String);

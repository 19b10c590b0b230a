//! How a command ends.

use crate::text::with_causes;

/// A command that ran to its end: what it has left to print, and its exit code.
pub struct Finished {
    pub stdout: String,
    pub code: u8,
}

/// Why a command could not go on.
pub struct Failure(pub String);

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(with_causes(&error))
    }
}

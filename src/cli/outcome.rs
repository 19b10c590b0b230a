//! How a command ends.

use crate::fault::Fault;
use crate::text::{printable, with_causes};

/// A command that ran to its end: what it has left to print, and its exit code.
pub struct Finished {
    pub stdout: String,
    pub code: u8,
}

/// Why a command could not go on.
pub struct Failure(pub String);

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(printable(&with_causes(&error)).into_owned())
    }
}

impl Finished {
    pub fn quiet(code: u8) -> Self {
        Self {
            stdout: String::new(),
            code,
        }
    }

    /// Logs the faults, and exits with `code` if there are any.
    pub fn unless(self, faults: &[Fault], code: u8) -> Self {
        Fault::summarised(faults)
            .iter()
            .for_each(|line| tracing::error!("{line}"));
        Self {
            code: if faults.is_empty() { self.code } else { code },
            ..self
        }
    }
}

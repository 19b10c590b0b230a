//! How a command ends.

use crate::k8s::text::{printable, with_causes};
use crate::plan::error::Error;

/// A command that ran to its end: what it has left to print, and its exit code.
pub struct Finished {
    pub stdout: String,
    pub code: u8,
}

/// Why a command could not go on.
pub struct CommandError(pub String);

impl<E: std::error::Error> From<E> for CommandError {
    fn from(error: E) -> Self {
        Self::new(with_causes(&error))
    }
}

impl CommandError {
    pub fn new(text: String) -> Self {
        Self(printable(&text).into_owned())
    }
}

impl Finished {
    pub fn quiet(code: u8) -> Self {
        Self {
            stdout: String::new(),
            code,
        }
    }

    /// Logs the errors, and exits with `code` if there are any.
    pub fn unless(self, errors: &[Error], code: u8) -> Self {
        Error::summarised(errors)
            .iter()
            .for_each(|line| tracing::error!("{line}"));
        Self {
            code: if errors.is_empty() { self.code } else { code },
            ..self
        }
    }
}

//! Something wrong in a channel or manifest, and where it is.

use std::fmt;

use crate::k8s::text::printable;
use crate::yaml::YamlError;

/// Something wrong in a channel or a manifest.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diagnostic {
    /// The line of the file, counted from 1.
    pub line: Option<usize>,
    /// The name of the addon that it concerns.
    pub addon: Option<String>,
    /// What is wrong, and where possible what to do.
    pub message: String,
}

impl Diagnostic {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self {
            line: None,
            addon: None,
            message: message.into(),
        }
    }

    pub(crate) fn at(line: usize, message: impl Into<String>) -> Self {
        Self {
            line: Some(line),
            ..Self::new(message)
        }
    }

    pub(crate) fn of_addon(self, name: &str) -> Self {
        Self {
            addon: Some(name.to_owned()),
            ..self
        }
    }

    /// `file:line: message`, fit to print.
    pub(crate) fn located(&self, file: &str) -> String {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        printable(&format!("{file}{line}: {}", self.message)).into_owned()
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        f.write_str(&printable(&self.message))
    }
}

impl From<YamlError> for Diagnostic {
    fn from(error: YamlError) -> Self {
        Self::at(error.line, error.message)
    }
}

//! Something wrong in a channel or manifest, and where it is.

use crate::text::printable;
use crate::yaml::YamlError;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Problem {
    pub line: Option<usize>,
    pub addon: Option<String>,
    pub message: String,
}

impl Problem {
    pub fn at(line: usize, message: impl Into<String>) -> Self {
        Self {
            line: Some(line),
            addon: None,
            message: message.into(),
        }
    }

    pub fn of_addon(self, name: &str) -> Self {
        Self {
            addon: Some(name.to_owned()),
            ..self
        }
    }

    /// `file:line: message`, fit to print.
    pub fn located(&self, file: &str) -> String {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        printable(&format!("{file}{line}: {}", self.message)).into_owned()
    }
}

impl From<YamlError> for Problem {
    fn from(error: YamlError) -> Self {
        Self::at(error.line, error.message)
    }
}

//! What `lint` found.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::addon::channel::{Diagnostic, Entry};
use crate::k8s::text::{counted, printable};

/// In the order of file and line, each said once.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Findings {
    problems: BTreeSet<Finding>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Finding {
    file: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<usize>,
    severity: Severity,
    #[serde(skip_serializing_if = "Option::is_none")]
    addon: Option<String>,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

impl Findings {
    pub fn add(
        &mut self,
        severity: Severity,
        file: &str,
        problems: impl IntoIterator<Item = Diagnostic>,
    ) {
        self.problems
            .extend(problems.into_iter().map(|problem| Finding {
                file: file.to_owned(),
                line: problem.line,
                severity,
                addon: problem.addon,
                message: problem.message,
            }));
    }

    /// Adds one about an entry of the channel in `file`.
    pub fn about(&mut self, severity: Severity, file: &str, entry: &Entry, message: String) {
        self.add(
            severity,
            file,
            [Diagnostic::at(entry.line, message).of_addon(&entry.name)],
        );
    }

    pub fn merge(&mut self, other: Self) {
        self.problems.extend(other.problems);
    }

    pub fn errors(&self) -> usize {
        self.problems
            .iter()
            .filter(|finding| finding.severity == Severity::Error)
            .count()
    }

    /// A line each, in the form that editors and CI systems follow, then the totals.
    pub fn render(&self) -> String {
        if self.problems.is_empty() {
            return "No problems found\n".to_owned();
        }
        let mut text = String::new();
        for Finding {
            file,
            line,
            severity,
            addon,
            message,
        } in &self.problems
        {
            let line = line.map(|line| format!(":{line}")).unwrap_or_default();
            let severity = match severity {
                Severity::Error => "error",
                Severity::Warning => "warning",
            };
            let addon = addon
                .as_ref()
                .map(|name| format!("addon \"{name}\": "))
                .unwrap_or_default();
            text += &printable(&format!("{file}{line}: {severity}: {addon}{message}"));
            text.push('\n');
        }
        let errors = self.errors();
        let warnings = self.problems.len() - self.errors();
        format!(
            "{text}\n{}, {}\n",
            counted(errors, "error"),
            counted(warnings, "warning")
        )
    }
}

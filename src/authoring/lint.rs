//! Everything that can be found wrong with channels without a cluster.
//!
//! An error is what would fail an apply on some Kubernetes version. The rest are warnings.

use super::cross_entry::{self, LintedChannel, LintedManifest};
use super::findings::{Findings, Severity};
use crate::addon::channel::{self, Diagnostic, Entry, Parsed};
use crate::addon::manifest::{self, HashCheck};

/// Is given each channel and then its manifests, and judges them as one pass would.
#[derive(Default)]
pub struct Linter {
    channels: Vec<LintedChannel>,
    any_failed_to_load: bool,
    findings: Findings,
}

impl Linter {
    /// Takes a channel's content, or why it could not be read. Returns the entries whose manifests
    /// are wanted next.
    pub fn add_channel(
        &mut self,
        file: &str,
        url: &str,
        content: Result<&[u8], String>,
    ) -> Vec<Entry> {
        let unread = |message| {
            vec![Diagnostic {
                line: None,
                addon: None,
                message,
            }]
        };
        let parsed = content
            .map_err(unread)
            .and_then(|bytes| Ok((channel::parse(bytes)?, bytes)));
        let entries = match parsed {
            Ok((Parsed::Channel(channel), _)) => {
                self.findings.add(Severity::Warning, file, channel.warnings);
                channel.entries
            }
            Ok((Parsed::Manifest, bytes)) => {
                let entry = Entry::for_manifest(url, bytes);
                self.channels
                    .push(LintedChannel::new(file, vec![entry.clone()]));
                self.add_manifest(&entry, Ok((file, bytes)));
                return Vec::new();
            }
            Err(problems) => {
                self.findings.add(Severity::Error, file, problems);
                self.any_failed_to_load = true;
                return Vec::new();
            }
        };
        for entry in &entries {
            self.findings.add(
                Severity::Error,
                file,
                entry.errors_on_any_version().to_vec(),
            );
        }
        self.channels
            .push(LintedChannel::new(file, entries.clone()));
        entries
            .into_iter()
            .filter(|entry| !entry.manifest.trim().is_empty())
            .collect()
    }

    /// Takes the name and content of a manifest of the latest channel, or why it could not be read.
    pub fn add_manifest(&mut self, entry: &Entry, content: Result<(&str, &[u8]), String>) {
        let Some(channel) = self.channels.last_mut() else {
            return;
        };
        let mut report =
            |severity, message| self.findings.about(severity, &channel.file, entry, message);
        let (file, bytes) = match content {
            Ok(content) => content,
            Err(message) => return report(Severity::Error, message),
        };
        let check = manifest::check_hash(&entry.manifest_hash, bytes);
        let remedy = "`channels pin channel` sets it";
        match (&check, entry.manifest_hash.as_str()) {
            (HashCheck::Matches, _) => {}
            (HashCheck::Mismatch { actual }, _) => report(
                Severity::Error,
                format!(
                    "`manifestHash` does not match {file}, whose hash is {actual}; if the change is meant, {remedy}"
                ),
            ),
            (HashCheck::NotAHash, "") => report(
                Severity::Warning,
                format!(
                    "there is no `manifestHash`, so a manifest that is cut short can go unnoticed; {remedy}"
                ),
            ),
            (HashCheck::NotAHash, _) => report(
                Severity::Warning,
                format!("`manifestHash` is not 64 hex digits, so it is not checked; {remedy}"),
            ),
        }
        match manifest::parse(bytes) {
            Ok(objects) if objects.is_empty() && check == HashCheck::NotAHash => {
                let message =
                    format!("{file} has no objects, and no `manifestHash` says that this is meant");
                report(Severity::Error, message);
            }
            Ok(objects) => {
                let file = file.to_owned();
                channel
                    .manifests
                    .insert(entry.manifest.clone(), LintedManifest { file, objects });
            }
            Err(problems) => {
                let problems = problems
                    .into_iter()
                    .map(|problem| problem.of_addon(&entry.name));
                self.findings.add(Severity::Error, file, problems);
            }
        }
    }

    pub fn finish(mut self) -> Findings {
        cross_entry::check(&self.channels, !self.any_failed_to_load, &mut self.findings);
        self.findings
    }
}

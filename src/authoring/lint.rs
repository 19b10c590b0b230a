//! Everything that can be found wrong with channels without a cluster.
//!
//! An error is what would fail an apply on some Kubernetes version. The rest are warnings.

use futures::{StreamExt, stream};

use super::FETCHES_AT_ONCE;
use super::cross_entry::{self, LintedChannel, LintedManifest};
use super::findings::{Findings, Severity};
use crate::addon::channel::Entry;
use crate::addon::hash::is_hash;
use crate::reconcile::load::{HashPolicy, LoadError, Loader, manifest_location};
use crate::source::Location;

const REMEDY: &str = "`channels pin channel` sets it";

/// Judges the channels as one pass would take them.
pub async fn lint(loader: &Loader, locations: &[Location]) -> Findings {
    let (mut channels, mut findings, mut all_loaded) = (Vec::new(), Findings::default(), true);
    for at in locations {
        let (loaded, file) = (loader.channel(at).await, at.shown());
        all_loaded &= loaded.errors.is_empty();
        findings.add(Severity::Error, &file, loaded.errors);
        findings.add(Severity::Warning, &file, loaded.warnings);
        let mut channel = LintedChannel::new(&file, loaded.entries.clone());
        let mut manifests = stream::iter(&loaded.entries)
            .map(async |entry| (entry, lint_entry(loader, at, entry).await))
            .buffered(FETCHES_AT_ONCE);
        while let Some((entry, (manifest, found))) = manifests.next().await {
            channel
                .manifests
                .extend(manifest.map(|manifest| (entry.manifest.clone(), manifest)));
            findings.merge(found);
        }
        channels.push(channel);
    }
    cross_entry::check(&channels, all_loaded, &mut findings);
    findings
}

async fn lint_entry(
    loader: &Loader,
    channel: &Location,
    entry: &Entry,
) -> (Option<LintedManifest>, Findings) {
    let (mut findings, channel_file) = (Findings::default(), channel.shown());
    findings.add(
        Severity::Error,
        &channel_file,
        entry.errors_on_any_version().to_vec(),
    );
    let mut report = |severity, message| findings.about(severity, &channel_file, entry, message);
    let at = match manifest_location(channel, entry) {
        _ if entry.manifest.trim().is_empty() => return (None, findings),
        Ok(at) => at,
        Err(error) => {
            report(Severity::Error, error.to_string());
            return (None, findings);
        }
    };
    let (file, declared) = (at.shown(), entry.manifest_hash.as_str());
    let mut loaded = loader.manifest(&at, HashPolicy::Check(declared)).await;
    if let Err(LoadError::HashMismatch(actual)) = &loaded {
        report(
            Severity::Error,
            format!(
                "`manifestHash` does not match {file}, whose hash is {actual}; if the change is meant, {REMEDY}"
            ),
        );
        // Whatever else is wrong with it is reported in the same run.
        loaded = loader.manifest(&at, HashPolicy::Pin).await;
    } else if !is_hash(declared) && !matches!(loaded, Err(LoadError::Source(_))) {
        let why = match declared {
            "" => "there is no `manifestHash`, so a manifest that is cut short can go unnoticed",
            _ => "`manifestHash` is not 64 hex digits, so it is not checked",
        };
        report(Severity::Warning, format!("{why}; {REMEDY}"));
    }
    match loaded {
        Ok(loaded) => {
            return (
                Some(LintedManifest {
                    file,
                    objects: loaded.objects,
                }),
                findings,
            );
        }
        Err(LoadError::Invalid(diagnostics)) => findings.add(
            Severity::Error,
            &file,
            diagnostics.into_iter().map(|it| it.of_addon(&entry.name)),
        ),
        Err(error) => report(
            Severity::Error,
            error.messages(&file, &channel_file, entry).concat(),
        ),
    }
    (None, findings)
}

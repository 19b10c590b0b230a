//! Everything that can be found wrong with channels without a cluster.
//!
//! An error is what would fail an apply on some Kubernetes version. The rest are warnings.

use futures::{StreamExt, stream};
use semver::Version;

use super::compatibility::{self, Obstacle};
use super::coverage;
use super::cross_entry::{self, LintedChannel, LintedManifest};
use super::findings::{Findings, Severity};
use crate::addon::arrival::{Arrival, ONLY_ON_ANNOTATION};
use crate::addon::channel::{Diagnostic, Entry, choose};
use crate::addon::expiry::Expiry;
use crate::addon::hash::is_hash;
use crate::addon::manifest::{Encryption, ParsedManifest};
use crate::addon::overrides::{Origin, ignore};
use crate::k8s::object::Object;
use crate::k8s::text::counted;
use crate::plan::select::LoadedChannel;
use crate::reconcile::load::{HashPolicy, LoadError, LoadedAddon, Loader, manifest_location};
use crate::sops::is_encrypted;
use crate::source::Location;

pub const FETCHES_AT_ONCE: usize = 8;

const REMEDY: &str = "`channels pin channel` sets it";
const ENCRYPTED: &str = "is encrypted with SOPS; kOps cannot read it";

/// Judges the channels as one pass would take them, on every Kubernetes version or on `only` one.
pub async fn lint(loader: &Loader, locations: &[Location], only: Option<&Version>) -> Findings {
    let mut channels = Vec::new();
    let mut findings = Findings::default();
    let mut all_loaded = true;
    let mut files = Vec::new();
    for at in locations {
        files.push(loader.channel(at).await);
    }
    let overrides: Vec<_> = files
        .iter()
        .zip(locations)
        .map(|(it, at)| {
            (
                Origin {
                    url: it.url.clone(),
                    file: at.shown(),
                },
                it.overrides.clone(),
            )
        })
        .collect();
    for (origin, overrides) in &overrides {
        findings.add(
            Severity::Warning,
            &origin.file,
            overrides.unused(files.iter().flat_map(|it| &it.entries)),
        );
    }
    for (at, mut loaded) in locations.iter().zip(files) {
        let file = at.shown();
        findings.add(Severity::Error, &file, unusable_statuses(at, &loaded));
        if let Some(version) = only {
            loaded.entries = choose(&loaded.entries, version)
                .into_iter()
                .cloned()
                .collect();
        }
        for entry in &mut loaded.entries {
            for (origin, overrides) in &overrides {
                let problems = overrides.attach(origin, entry);
                findings.add(
                    Severity::Error,
                    &origin.file,
                    problems.into_iter().map(|it| it.of_addon(&entry.name)),
                );
            }
        }
        // kOps is never given a file that has only overrides.
        if !loaded.entries.is_empty()
            && !loaded.is_manifest
            && loader.content(at).await.is_ok_and(|it| is_encrypted(&it))
        {
            let warning = Diagnostic::at(1, format!("the channel {ENCRYPTED}"));
            findings.add(Severity::Warning, &file, [warning]);
        }
        all_loaded &= loaded.errors.is_empty() && !loader.has_unreadable_channel();
        findings.add(Severity::Error, &file, loaded.errors);
        findings.add(Severity::Warning, &file, loaded.warnings);
        let mut channel = LintedChannel::new(&file, loaded.entries.clone());
        let mut manifests = stream::iter(&loaded.entries)
            .map(async |entry| {
                let is_chosen = coverage::is_ever_chosen(&loaded.entries, entry);
                (entry, lint_entry(loader, at, entry, only, is_chosen).await)
            })
            .buffered(FETCHES_AT_ONCE);
        while let Some((entry, (manifest, found))) = manifests.next().await {
            channel
                .manifests
                .extend(manifest.map(|manifest| (entry.manifest.clone(), manifest)));
            findings.merge(found);
        }
        channels.push(channel);
    }
    cross_entry::check(&channels, all_loaded, only, &mut findings);
    findings
}

/// A `follow` whose status can never be read would hold every upgrade.
fn unusable_statuses(at: &Location, file: &LoadedChannel) -> Vec<Diagnostic> {
    let of_entries = file.entries.iter().map(|it| &it.gates);
    let of_overrides = file.overrides.addons.iter().map(|it| &it.gates);
    let gates = of_entries
        .chain(of_overrides)
        .chain([&file.overrides.gates]);
    let errors = gates.flat_map(|it| &it.follow).flat_map(|follow| {
        let errors = follow.status.iter().filter_map(|it| at.of_status(it).err());
        errors.map(|error| Diagnostic::at(follow.line, format!("in `follow`, {error}")))
    });
    errors.collect()
}

/// What is hidden for want of a key.
fn unchecked(parsed: &ParsedManifest) -> Option<String> {
    match parsed.encryption {
        Encryption::None | Encryption::Decrypted => None,
        Encryption::StandIns { unreadable: 0 } => Some("its MAC and its encrypted values".into()),
        Encryption::StandIns { .. } if parsed.objects.is_empty() => Some("it".into()),
        Encryption::StandIns { unreadable } => Some(format!(
            "its MAC, its encrypted values and {}",
            counted(unreadable, "object")
        )),
    }
}

fn chart_problem(entry: &Entry, only: Option<&Version>) -> Option<(Severity, String)> {
    let Some(server) = only else {
        return Some((
            Severity::Warning,
            compatibility::chart_refusal_in_range(entry)?,
        ));
    };
    if compatibility::lacks_chart_record(entry) {
        let message = "the chart's kubeVersion is not checked until `channels render channel` has recorded it";
        return Some((Severity::Warning, message.to_owned()));
    }
    let refusal = compatibility::chart_refusal(&entry.chart_kube_version, server)?;
    let advice = "`channels outdated channel` with --kubernetes-version finds a version that works";
    Some((Severity::Error, format!("{refusal}; {advice}")))
}

fn api_problems<'a>(
    objects: &'a [Object],
    entry: &Entry,
    only: Option<&Version>,
) -> Vec<(Severity, &'a Object, String)> {
    let Some(server) = only else {
        let removed = |it| {
            Some((
                Severity::Warning,
                it,
                compatibility::removal_in_range(it, entry)?,
            ))
        };
        return objects.iter().filter_map(removed).collect();
    };
    let problem = |(object, obstacle)| match obstacle {
        Obstacle::Unserved { .. } => (Severity::Error, object, obstacle.to_string()),
        Obstacle::Doubtful(why) => (Severity::Warning, object, why),
    };
    let obstacles = compatibility::obstacles(objects, server);
    obstacles.into_iter().map(problem).collect()
}

async fn lint_entry(
    loader: &Loader,
    channel: &Location,
    entry: &Entry,
    only: Option<&Version>,
    is_chosen: bool,
) -> (Option<LintedManifest>, Findings) {
    let mut findings = Findings::default();
    let channel_file = channel.shown();
    findings.add(
        Severity::Error,
        &channel_file,
        entry.errors_on_any_version().to_vec(),
    );
    let mut report = |severity, message| findings.about(severity, &channel_file, entry, message);
    if let Some((severity, message)) = chart_problem(entry, only).filter(|_| is_chosen) {
        report(severity, message);
    }
    let at = match manifest_location(channel, entry) {
        _ if entry.manifest.trim().is_empty() => return (None, findings),
        Ok(at) => at,
        Err(error) => {
            report(Severity::Error, error.to_string());
            return (None, findings);
        }
    };
    let file = at.shown();
    let declared = entry.manifest_hash.as_str();
    let mut loaded = loader.addon(&at, entry, HashPolicy::Check(declared)).await;
    if let Err(LoadError::HashMismatch(actual)) = &loaded {
        report(
            Severity::Error,
            format!(
                "`manifestHash` does not match {file}, whose hash is {actual}; if the change is meant, {REMEDY}"
            ),
        );
        // Whatever else is wrong with it is reported in the same run.
        loaded = loader.addon(&at, entry, HashPolicy::Pin).await;
    } else if !is_hash(declared) && !matches!(loaded, Err(LoadError::Source(_))) {
        let why = match declared {
            "" => "there is no `manifestHash`, so a manifest that is cut short can go unnoticed",
            _ => "`manifestHash` is not 64 hex digits, so it is not checked",
        };
        report(Severity::Warning, format!("{why}; {REMEDY}"));
    }
    match loaded {
        Ok(LoadedAddon {
            parsed,
            objects,
            repeats,
            ..
        }) => {
            if parsed.encryption != Encryption::None {
                report(Severity::Warning, format!("{file} {ENCRYPTED}"));
            }
            if let Some(unchecked) = unchecked(&parsed) {
                report(
                    Severity::Warning,
                    format!("no age key fits {file}, so {unchecked} could not be checked"),
                );
            }
            if let Some(id) = parsed.substituted().next() {
                report(
                    Severity::Warning,
                    format!("{id} uses `values`; kOps would apply `${{name}}` as it stands"),
                );
            }
            // What is encrypted may use it.
            let is_readable = !matches!(parsed.encryption, Encryption::StandIns { .. });
            let is_unused = |name: &&String| is_readable && !parsed.value_users.contains_key(*name);
            for name in entry.values.keys().filter(is_unused) {
                report(
                    Severity::Error,
                    format!(
                        "the value `{name}` is used nowhere in {file}, so setting it does nothing; write `${{{name}}}` where it belongs, or remove it from `values`"
                    ),
                );
            }
            if let Some(object) = objects.iter().find(|it| Arrival::of(it).is_some()) {
                report(
                    Severity::Warning,
                    format!(
                        "{} has `{ONLY_ON_ANNOTATION}`; kOps would apply the objects of both an install and an upgrade",
                        object.id
                    ),
                );
            }
            let hooks = parsed.skipped.iter().map(|hook| {
                (
                    hook.line,
                    format!("{}: {hook}; kOps would apply it", hook.id),
                )
            });
            let at = |(line, message)| Diagnostic::at(line, message).of_addon(&entry.name);
            findings.add(Severity::Warning, &file, hooks.map(at));
            let repeats = repeats.into_iter().map(|it| it.of_addon(&entry.name));
            findings.add(Severity::Warning, &file, repeats);
            let now = jiff::Timestamp::now();
            // An entry that is kept only as history is never rendered again.
            let expiring = objects.iter().filter(|_| is_chosen).filter_map(|object| {
                let expiry = Expiry::of(object, &ignore::paths(entry, object))?;
                Some((object.line, expiry.warning(now)?))
            });
            findings.add(Severity::Warning, &file, expiring.map(at));
            for (severity, object, why) in api_problems(&objects, entry, only) {
                findings.add(
                    severity,
                    &file,
                    [at((object.line, format!("{}: {why}", object.id)))],
                );
            }
            return (Some(LintedManifest { file, objects }), findings);
        }
        Err(LoadError::Overrides(problems)) => {
            for (file, problem) in problems {
                findings.add(
                    Severity::Error,
                    file.as_ref().unwrap_or(&channel_file),
                    [problem.of_addon(&entry.name)],
                );
            }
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

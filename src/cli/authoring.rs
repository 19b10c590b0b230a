//! `lint channel`, `pin channel` and `schema`, and what the commands that edit a channel share.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use clap::Args;
use futures::{StreamExt, stream};
use semver::Version;

use super::exit::{CommandError, Finished};
use crate::addon::channel::{self, Diagnostic, Entry};
use crate::addon::manifest::ParsedManifest;
use crate::addon::overrides::values::{Values, with_stand_ins};
use crate::addon::range::loose_version;
use crate::authoring::{self};
use crate::k8s::built_in::NEWEST_MINOR;
use crate::k8s::text::counted;
use crate::reconcile::load::{HashPolicy, LoadError, Loader, manifest_location};
use crate::report::format::Format;
use crate::runtime::files::replace;
use crate::signature;
use crate::source::{Location, Sources};

/// Check channels and their manifests, with no cluster
///
/// Exits 1 if there is an error, and 0 if there are only warnings.
#[derive(Args, Debug)]
#[command(
    after_help = "Examples:\n  channels lint channel channels/stable.yaml\n  channels lint channel channels/stable.yaml --kubernetes-version 1.35"
)]
pub struct LintArgs {
    /// The channels, which are checked together as one apply would take them
    #[arg(required = true, value_name = "URL")]
    urls: Vec<String>,
    /// Check only the entries for this version, such as 1.35, and fail on an API that it lacks or a chart whose kubeVersion rules it out
    #[arg(long, value_name = "VERSION", value_parser = kubernetes_version)]
    kubernetes_version: Option<Version>,
    /// Output format: table, json, yaml or jsonpath=TEMPLATE
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

#[derive(Debug, thiserror::Error)]
#[error("expected a Kubernetes version, such as 1.35 or v1.35.2")]
pub struct VersionError;

pub fn kubernetes_version(text: &str) -> Result<Version, VersionError> {
    let version = loose_version(text).filter(|version| version.major == 1 && text.contains('.'));
    version
        .map(|it| Version::new(it.major, it.minor, it.patch))
        .ok_or(VersionError)
}

pub fn warn_past_the_table(version: Option<&Version>) {
    if version.is_some_and(|it| it.minor > NEWEST_MINOR) {
        tracing::warn!(
            "the APIs are known up to Kubernetes 1.{NEWEST_MINOR}; of later changes, only the removals that were planned by then are checked"
        );
    }
}

impl LintArgs {
    pub async fn run(self, sources: &Sources) -> Result<Finished, CommandError> {
        let locations: Result<Vec<_>, _> =
            self.urls.iter().map(|url| Location::parse(url)).collect();
        warn_past_the_table(self.kubernetes_version.as_ref());
        let findings = authoring::lint(
            &Loader::new(sources, None),
            &locations?,
            self.kubernetes_version.as_ref(),
        )
        .await;
        Ok(Finished {
            stdout: self
                .output
                .structured(&findings)
                .unwrap_or_else(|| findings.render()),
            code: u8::from(findings.errors() > 0),
        })
    }
}

/// Set each manifestHash of a channel file, and change nothing else
#[derive(Args, Debug)]
#[command(
    after_help = "Examples:\n  channels pin channel channels/stable.yaml\n  channels pin channel channels/stable.yaml --check"
)]
pub struct PinArgs {
    /// The channel's path
    file: String,
    /// Write nothing, and exit 1 if a hash would change
    #[arg(long)]
    check: bool,
}

impl PinArgs {
    pub async fn run(self, sources: &Sources) -> Result<Finished, CommandError> {
        let (location, path) = local(&self.file)?;
        let file = location.shown();
        let content = sources.fetch(&location).await?;
        let entries = authoring::entries(&content).map_err(|problems| failure(&file, &problems))?;

        let (mut hashes, mut errors, mut stdout) = (Vec::new(), Vec::new(), String::new());
        let loader = Loader::new(sources, None);
        let at_entry =
            |entry: &Entry, message: String| Diagnostic::at(entry.line, message).located(&file);
        let load = async |entry: &Entry| match manifest_location(&location, entry) {
            _ if entry.manifest.trim().is_empty() => Err(failure(&file, &entry.errors)),
            Ok(at) => {
                load_to_pin(&loader, &at, &entry.values, |error| at_entry(entry, error)).await
            }
            Err(error) => Err(CommandError(at_entry(entry, error.to_string()))),
        };
        let mut manifests = stream::iter(&entries)
            .map(async |entry| (entry, load(entry).await))
            .buffered(authoring::FETCHES_AT_ONCE);
        while let Some((entry, loaded)) = manifests.next().await {
            match loaded {
                Ok((hash, parsed)) => {
                    if hash != entry.manifest_hash {
                        let (name, objects) =
                            (&entry.name, counted(parsed.object_count(), "object"));
                        let verb = if self.check { "should be" } else { "is now" };
                        stdout += &at_entry(
                            entry,
                            format!("the hash of \"{name}\" {verb} {hash} ({objects})"),
                        );
                        stdout.push('\n');
                    }
                    hashes.push(hash);
                }
                Err(CommandError(error)) => errors.push(error),
            }
        }
        if !errors.is_empty() {
            return Err(CommandError(errors.join("\n")));
        }

        let is_stale = !stdout.is_empty();
        if !is_stale {
            stdout += "Every hash is up to date\n";
        } else if self.check {
            stdout += &format!("\nRun `channels pin channel {file}` to update\n");
        } else {
            let pinned =
                authoring::pin(&content, &hashes).map_err(|problems| failure(&file, &problems))?;
            save_channel(&path, &content, &pinned)?;
        }
        Ok(Finished {
            stdout,
            code: u8::from(is_stale && self.check),
        })
    }
}

pub fn schema() -> String {
    format!("{:#}\n", channel::schema())
}

/// A manifest's hash and its objects. Only one that parses is pinned.
pub async fn load_to_pin(
    loader: &Loader,
    at: &Location,
    values: &Values,
    locate: impl Fn(String) -> String,
) -> Result<(String, Rc<ParsedManifest>), CommandError> {
    match loader
        .manifest(at, HashPolicy::Pin, &with_stand_ins(values))
        .await
    {
        Ok(loaded) => Ok((loaded.digest, loaded.parsed)),
        Err(LoadError::Invalid(diagnostics)) => Err(failure(&at.shown(), &diagnostics)),
        Err(error) => Err(CommandError(locate(error.to_string()))),
    }
}

pub fn failure(file: &str, problems: &[Diagnostic]) -> CommandError {
    let lines: Vec<_> = problems
        .iter()
        .map(|problem| problem.located(file))
        .collect();
    CommandError(lines.join("\n"))
}

pub fn local(argument: &str) -> Result<(Location, PathBuf), CommandError> {
    let location = Location::parse(argument)?;
    match location.path().map(Path::to_owned) {
        Some(path) => Ok((location, path)),
        None => Err(CommandError(format!(
            "cannot write to {location}; edit a local copy of the channel, then upload it"
        ))),
    }
}

/// Writes the channel if it has changed, without the signature that this outdates.
pub fn save_channel(path: &Path, before: &[u8], after: &[u8]) -> Result<(), CommandError> {
    if before == after {
        return Ok(());
    }
    save(path, &signature::unsigned(after))?;
    if signature::is_signed(after) {
        let name = path.file_name().unwrap_or_default();
        tracing::warn!(
            "the signature of {name:?} is dropped, since the file has changed; sign it again with `channels sign channel`"
        );
    }
    Ok(())
}

pub fn save(path: &Path, content: &[u8]) -> Result<(), CommandError> {
    replace(path, content).map_err(|error| CommandError(format!("cannot write {path:?}: {error}")))
}

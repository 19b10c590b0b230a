//! `render channel`.

use std::path::{Path, PathBuf};

use clap::Args;

use super::authoring::{failure, local, save};
use super::exit::{CommandError, Finished};
use crate::addon::channel::{self, BAD_SOURCE, Diagnostic, Entry};
use crate::addon::overrides::values::with_stand_ins;
use crate::addon::recipe::Recipe;
use crate::addon::{hash, manifest};
use crate::authoring::rendered::{self, HEADER};
use crate::authoring::tools::Renders;
use crate::authoring::{self, tools};
use crate::k8s::text::printable;
use crate::reconcile::load::manifest_location;
use crate::report::style::lines;
use crate::source::Sources;

/// Render every entry's `source` again, and pin the results
///
/// It runs your `helm` or `kustomize`. If any render fails, no file is changed.
#[derive(Args, Debug)]
#[command(
    after_help = "Examples:\n  channels render channel channel.yaml\n  channels render channel channel.yaml --check"
)]
pub struct RenderArgs {
    /// The channel's path
    file: String,
    /// Write nothing, and exit 1 if anything would change
    #[arg(long)]
    check: bool,
}

/// Each line of an error about an addon, fit to print.
pub fn about(name: &str, error: impl std::fmt::Display) -> CommandError {
    let text = format!("addon {name:?}: {error}");
    CommandError(Vec::from_iter(text.lines().map(printable)).join("\n"))
}

/// The file's bytes, or none if it is missing. Only a file that we wrote may be replaced.
pub fn replaceable(path: &Path) -> Result<Vec<u8>, CommandError> {
    let bytes = if path.try_exists()? {
        std::fs::read(path)?
    } else {
        Vec::new()
    };
    match crate::yaml::decode(&bytes)
        .is_ok_and(|text| text.is_empty() || text.starts_with(HEADER.trim_end()))
    {
        true => Ok(bytes),
        false => Err(CommandError(format!(
            "{path:?} was not written by channels, and is not overwritten; move it away"
        ))),
    }
}

/// The text of the entry's manifest, which is known to be valid. Its notes are logged.
pub fn finish(entry: &Entry, renders: &Renders, earlier: &[u8]) -> Result<String, CommandError> {
    let invalid =
        |problems: &[Diagnostic]| about(&entry.name, failure("the rendered manifest", problems).0);
    let rendered = rendered::manifest(&renders.outputs, earlier, &entry.namespace)
        .map_err(|problem| invalid(&[problem]))?;
    manifest::parse_with(rendered.text.as_bytes(), &with_stand_ins(&entry.values))
        .map_err(|problems| invalid(&problems))?;
    rendered
        .notes
        .iter()
        .for_each(|note| tracing::warn!("addon {:?}: {note}", entry.name));
    Ok(rendered.text)
}

/// A folder has only its present content, which is the later entry's.
fn is_superseded(entry: &Entry, later: &[Entry]) -> bool {
    let identity = |it: &Entry| {
        (
            it.name.clone(),
            it.namespace.clone(),
            it.range_text.clone(),
            it.source
                .as_ref()
                .and_then(Recipe::local_source)
                .map(str::to_owned),
        )
    };
    identity(entry).3.is_some() && later.iter().any(|other| identity(other) == identity(entry))
}

impl RenderArgs {
    pub async fn run(self, sources: &Sources) -> Result<Finished, CommandError> {
        let (location, path) = local(&self.file)?;
        let (file, content) = (location.shown(), sources.fetch(&location).await?);
        let mut channel =
            channel::parse_channel(&content).map_err(|problems| failure(&file, &problems))?;
        channel
            .warnings
            .retain(|warning| warning.message.starts_with(BAD_SOURCE));
        channel.warnings.extend(
            channel
                .entries
                .iter()
                .filter(|entry| entry.source.is_some())
                .flat_map(|entry| entry.errors.clone()),
        );
        if !channel.warnings.is_empty() {
            return Err(failure(&file, &channel.warnings));
        }
        let mut hashes: Vec<String> = channel
            .entries
            .iter()
            .map(|entry| entry.manifest_hash.clone())
            .collect();
        let (mut writes, mut said) = (Vec::<(PathBuf, String)>::new(), Vec::new());
        for (index, entry) in channel.entries.iter().enumerate() {
            let Some(mut recipe) = entry.source.clone() else {
                continue;
            };
            let at = manifest_location(&location, entry)?;
            let target = at.path().ok_or_else(|| {
                about(
                    &entry.name,
                    "its `manifest` must be a path, so that it can be written",
                )
            })?;
            let earlier = replaceable(target)?;
            if !earlier.is_empty() && is_superseded(entry, &channel.entries[index + 1..]) {
                tracing::info!(
                    "{} stays as it is, since a later entry is rendered from the same folder",
                    at.shown()
                );
                continue;
            }
            if let Recipe::Helm(helm) = &mut recipe
                && helm.kube_version.is_empty()
            {
                let version = authoring::version_to_render_for(&entry.range).ok_or_else(|| {
                    about(
                        &entry.name,
                        "its `source` needs a `kubeVersion`, or Helm would choose one of its own",
                    )
                })?;
                helm.kube_version = version.to_string();
            }
            let renders = tools::render(
                &recipe,
                path.parent().unwrap_or(&path),
                &entry.name,
                &entry.namespace,
            )
            .map_err(|error| about(&entry.name, error))?;
            let text = finish(entry, &renders, &earlier)?;
            hashes[index] = hash::digest(text.as_bytes());
            if writes
                .iter()
                .any(|(other, written)| other == target && *written != text)
            {
                return Err(about(
                    &entry.name,
                    format!(
                        "another entry is rendered to {} too; give each its own `manifest`",
                        at.shown()
                    ),
                ));
            }
            let is_same = hash::check_hash(&hashes[index], &earlier) == hash::HashCheck::Matches;
            if !is_same || hashes[index] != entry.manifest_hash {
                said.push(format!(
                    "{} {} for {:?}",
                    if self.check {
                        "Would change"
                    } else {
                        "Rendered"
                    },
                    at.shown(),
                    entry.name
                ));
            }
            writes.push((target.to_owned(), text));
        }
        let pinned =
            authoring::pin(&content, &hashes).map_err(|problems| failure(&file, &problems))?;
        let is_stale = !said.is_empty();
        if is_stale && !self.check {
            writes
                .iter()
                .try_for_each(|(target, text)| save(target, text.as_bytes()))?;
            save(&path, &pinned)?;
        }
        said.extend((!is_stale).then(|| {
            if writes.is_empty() {
                "No entry has a `source`"
            } else {
                "Every manifest is up to date"
            }
            .to_owned()
        }));
        Ok(Finished {
            stdout: lines(said),
            code: u8::from(is_stale && self.check),
        })
    }
}

//! What `add addon` and `render channel` share.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::authoring::{failure, load_to_pin};
use super::exit::CommandError;
use crate::addon::channel::{self, BAD_SOURCE, Entry};
use crate::addon::manifest;
use crate::addon::overrides::values::{Values, with_stand_ins};
use crate::addon::recipe::Recipe;
use crate::authoring::capabilities;
use crate::authoring::compatibility::chart_record;
use crate::authoring::render::{HEADER, Renderer, Request, Storage};
use crate::k8s::discovery::ApiResource;
use crate::k8s::object::Object;
use crate::k8s::text::printable;
use crate::reconcile::load::{Loader, manifest_location};
use crate::source::{Location, Sources};
use crate::yaml;

/// Each line of an error about an addon, fit to print.
pub fn about(name: &str, error: impl std::fmt::Display) -> CommandError {
    let text = format!("addon {name:?}: {error}");
    CommandError(Vec::from_iter(text.lines().map(printable)).join("\n"))
}

/// The entries of a channel whose recipes can all be read.
pub fn entries_to_render(content: &[u8], file: &str) -> Result<Vec<Entry>, CommandError> {
    let channel = channel::parse_channel(content).map_err(|problems| failure(file, &problems))?;
    let mut problems = channel.warnings;
    problems.retain(|warning| warning.message.starts_with(BAD_SOURCE));
    let rendered = channel.entries.iter().filter(|it| it.source.is_some());
    problems.extend(rendered.flat_map(|entry| entry.errors.clone()));
    match problems.is_empty() {
        true => Ok(channel.entries),
        false => Err(failure(file, &problems)),
    }
}

/// Empty if the file is missing.
fn text_of(path: &Path) -> Result<String, CommandError> {
    if !path.try_exists()? {
        return Ok(String::new());
    }
    let unread =
        |error: &dyn std::fmt::Display| CommandError(format!("cannot read {path:?}: {error}"));
    let bytes = std::fs::read(path).map_err(|error| unread(&error))?;
    let text = yaml::decode(&bytes).map_err(|error| unread(&error))?;
    Ok(text.replace("\r\n", "\n"))
}

/// The file's text, which is empty if it is missing. Only a file that we wrote may be replaced.
pub fn replaceable(path: &Path) -> Result<String, CommandError> {
    let text = text_of(path)?;
    match text.is_empty() || text.starts_with(HEADER.trim_end()) {
        true => Ok(text),
        false => Err(CommandError(format!(
            "{path:?} was not written by channels, and is not overwritten; move it away"
        ))),
    }
}

/// A render that is known to be a valid manifest.
pub struct Manifest {
    pub text: String,
    pub source_hash: String,
    /// For the entry. It is empty unless a chart was rendered.
    pub chart_kube_version: String,
    pub objects: Vec<Object>,
    notes: Vec<String>,
}

impl Manifest {
    pub fn render(
        renderer: &Renderer,
        request: &Request,
        values: &Values,
    ) -> Result<Self, CommandError> {
        let rendered = renderer.render(request);
        let rendered = rendered.map_err(|error| about(request.name, error))?;
        let text = rendered.plain.as_ref().unwrap_or(&rendered.text);
        let parsed =
            manifest::parse_with(text.as_bytes(), &with_stand_ins(values)).map_err(|problems| {
                about(request.name, failure("the rendered manifest", &problems).0)
            })?;
        Ok(Self {
            chart_kube_version: renderer
                .kube_version()
                .map(|it| chart_record(it, &rendered.source_hash))
                .unwrap_or_default(),
            source_hash: rendered.source_hash,
            text: rendered.text,
            objects: parsed.objects,
            notes: rendered.notes,
        })
    }

    /// Of manifests that were joined.
    pub fn copy(
        text: String,
        storage: &Storage,
        addon: &str,
        values: &Values,
    ) -> Result<Self, CommandError> {
        let parsed = manifest::parse_with(text.as_bytes(), &with_stand_ins(values))
            .map_err(|problems| failure("the joined manifests", &problems))?;
        Ok(Self {
            text: storage.copied(text).map_err(|error| about(addon, error))?,
            source_hash: String::new(),
            chart_kube_version: String::new(),
            objects: parsed.objects,
            notes: Vec::new(),
        })
    }

    pub fn has_secrets(&self) -> bool {
        crate::sops::is_encrypted(self.text.as_bytes())
            || self.objects.iter().any(|it| it.id.is_secret())
    }

    pub fn log_notes(&self, addon: &str) {
        for note in &self.notes {
            tracing::warn!("addon {addon:?}: {note}");
        }
    }
}

/// A channel on this machine.
pub struct Site<'a> {
    pub location: &'a Location,
    pub folder: &'a Path,
    pub entries: &'a [Entry],
    loader: Loader,
}

impl<'a> Site<'a> {
    pub fn new(
        location: &'a Location,
        path: &'a Path,
        entries: &'a [Entry],
        sources: &Sources,
    ) -> Self {
        Self {
            location,
            folder: path.parent().unwrap_or(path),
            entries,
            loader: Loader::new(sources, None),
        }
    }

    /// The text of an entry's manifest, and its file. It is empty unless that is on this machine.
    pub fn render_of(&self, entry: &Entry) -> Result<(String, String), CommandError> {
        let at = manifest_location(self.location, entry)?;
        let text = at.path().map(text_of).transpose()?.unwrap_or_default();
        Ok((text, at.shown()))
    }

    pub async fn kinds_of(&self, entry: &Entry) -> Result<BTreeSet<ApiResource>, CommandError> {
        let at = manifest_location(self.location, entry)?;
        let (_, parsed) = load_to_pin(&self.loader, &at, &entry.values, |error| error).await?;
        Ok(capabilities::defined_by(&parsed.objects))
    }

    /// The kinds that the other addons define. Those that are `known`, by position, are not read.
    pub async fn kinds_beside(
        &self,
        addon: &Entry,
        recipe: &Recipe,
        known: &BTreeMap<usize, BTreeSet<ApiResource>>,
    ) -> Result<BTreeSet<ApiResource>, CommandError> {
        let mut kinds = BTreeSet::new();
        for position in capabilities::neighbours(self.entries, addon, recipe) {
            let entry = &self.entries[position];
            // Without its CRDs the chart may leave out objects, which would then be pruned.
            let unread = |CommandError(error)| {
                let other = &entry.name;
                about(
                    &addon.name,
                    format!(
                        "a chart is rendered with the CRDs of the channel's other addons, and {other:?} cannot be read: {error}"
                    ),
                )
            };
            kinds.extend(match known.get(&position) {
                Some(known) => known.clone(),
                None => self.kinds_of(entry).await.map_err(unread)?,
            });
        }
        Ok(kinds)
    }
}

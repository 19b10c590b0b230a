//! `remove addon`.

use std::collections::BTreeSet;
use std::path::Path;

use clap::Args;
use semver::Version;

use super::authoring::{failure, local, save_channel};
use super::exit::{CommandError, Finished};
use crate::addon::channel::{self, ChannelFile, Diagnostic, Entry, choose, did_you_mean};
use crate::addon::hash::{HashCheck, check_hash};
use crate::authoring::render::HEADER;
use crate::authoring::{self, Neighbourhood};
use crate::k8s::text::printable;
use crate::reconcile::load::manifest_location;
use crate::report::style::lines;
use crate::source::{Location, Sources};

/// Take an addon's entries out of a channel file, and say what clusters then do
///
/// The rest of the file stays as it is. A manifest is deleted only if `channels` wrote it, it is
/// unchanged, it is within the channel's folder, and no other file there or in that Git checkout names
/// it. An addon that another depends on is refused. No cluster is changed: `delete addon` does that.
///
/// Exits 0, or 1 on an error.
#[derive(Args, Debug)]
#[command(
    disable_version_flag = true,
    after_help = "Examples:
  channels remove addon web --from channel.yaml
  channels remove addon web --from channel.yaml --version 1.2.0"
)]
pub struct RemoveArgs {
    /// The addon, as NAME or NAMESPACE/NAME
    name: String,
    /// The channel's path
    #[arg(long, value_name = "FILE")]
    from: String,
    /// Only the entries of this version [default: all]
    #[arg(long)]
    version: Option<String>,
}

fn shown(path: &Path) -> String {
    let text = path.to_string_lossy();
    Location::parse(&text).map_or_else(|_| text.to_string(), |it| it.shown())
}

fn chosen<'a>(entries: &'a [Entry], addon: &Entry, server: &Version) -> Option<&'a Entry> {
    let mut chosen = choose(entries, server).into_iter();
    chosen.find(|it| it.is_same_addon(addon))
}

fn label(entry: &Entry) -> &str {
    match entry.version.as_str() {
        "" => &entry.manifest,
        version => version,
    }
}

impl RemoveArgs {
    fn positions(&self, entries: &[Entry], file: &str) -> Result<Vec<usize>, CommandError> {
        let name = &self.name;
        let mut positions =
            Vec::from_iter((0..entries.len()).filter(|it| entries[*it].answers_to(name)));
        let Some(first) = positions.first().map(|it| &entries[*it]) else {
            let hint = did_you_mean(name, entries.iter().map(|it| it.name.as_str()));
            return Err(CommandError::new(format!(
                "{file} has no addon {name:?}{hint}"
            )));
        };
        if let Some(other) = positions
            .iter()
            .map(|it| &entries[*it])
            .find(|it| !it.is_same_addon(first))
        {
            return Err(CommandError::new(format!(
                "{file} has addons of this name in {} and in {}; say NAMESPACE/NAME",
                first.namespace, other.namespace
            )));
        }
        if let Some(version) = &self.version {
            let known = Vec::from_iter(positions.iter().map(|it| label(&entries[*it]))).join(", ");
            positions.retain(|it| {
                entries[*it].version.trim_start_matches('v') == version.trim_start_matches('v')
            });
            if positions.is_empty() {
                return Err(CommandError::new(format!(
                    "{file} has no version {version:?} of {name:?}; it has {known}"
                )));
            }
        }
        Ok(positions)
    }

    pub async fn run(self, sources: &Sources) -> Result<Finished, CommandError> {
        let (location, path) = local(&self.from)?;
        let (file, content) = (location.shown(), sources.fetch(&location).await?);
        let refused = |problems: Vec<Diagnostic>| failure(&file, &problems);
        let before = channel::parse_channel(&content).map_err(refused)?;
        let positions = self.positions(&before.entries, &file)?;
        let removed = Vec::from_iter(positions.iter().map(|it| &before.entries[*it]));
        let addon = removed[0];
        let edited = authoring::remove(&content, &positions).map_err(refused)?;
        let after = channel::parse_channel(&edited).map_err(refused)?;
        let dependants = dependants(&before, &after.entries, addon);
        if !dependants.is_empty() {
            return Err(refused(dependants));
        }
        save_channel(&path, &content, &edited)?;

        let name = &addon.name;
        let versions = Vec::from_iter(removed.iter().map(|it| label(it))).join(", ");
        let mut said = vec![format!("Removed \"{name}\" ({versions}) from {file}")];
        let folder = path.parent().unwrap_or(&path).canonicalize()?;
        let around = Neighbourhood::around(&folder);
        let mut seen = BTreeSet::new();
        for entry in &removed {
            let at = manifest_location(&location, entry).ok();
            let manifest = at.as_ref().and_then(Location::path);
            let Some(manifest) =
                manifest.filter(|it| it.is_file() && seen.insert(it.to_path_buf()))
            else {
                continue;
            };
            let reason = reason_to_keep(manifest, entry, &folder, &around);
            let reason = reason.or_else(|| Some(std::fs::remove_file(manifest).err()?.to_string()));
            said.push(match reason {
                Some(reason) => format!("Kept {}: {reason}", shown(manifest)),
                None => format!("Deleted {}", shown(manifest)),
            });
        }
        said.push(String::new());
        let is_gone = !after.entries.iter().any(|it| it.is_same_addon(addon));
        if is_gone {
            said.extend(orphaned(addon, &after));
            if let Ok(around) = &around {
                warn_of_mentions(around, addon);
            }
        } else {
            said.extend(changed_choices(&before.entries, &after.entries, addon));
        }
        Ok(Finished {
            stdout: lines(said.iter().map(|it| printable(it).into_owned())),
            code: 0,
        })
    }
}

/// The addons that would fail, since on some version of Kubernetes they would need one that is gone.
fn dependants(before: &ChannelFile, after: &[Entry], addon: &Entry) -> Vec<Diagnostic> {
    let mut found = BTreeSet::new();
    for server in authoring::stretches(&before.entries) {
        let left = choose(after, &server);
        if left.iter().any(|it| it.name == addon.name)
            || chosen(&before.entries, addon, &server).is_none()
        {
            continue;
        }
        for entry in choose(&before.entries, &server)
            .into_iter()
            .filter(|it| !it.is_same_addon(addon))
        {
            let overrides = before.overrides.addons.iter().filter(|it| it.is_for(entry));
            let overridden = overrides
                .filter_map(|it| Some((it.line, it.depends_on.as_ref()?)))
                .next_back();
            let (line, needs) = overridden.unwrap_or((entry.line, &entry.depends_on));
            if needs.contains(&addon.name) {
                found.insert((line, &entry.name));
            }
        }
    }
    let problem = |(line, name): (usize, &String)| {
        let message = format!(
            "{name:?} depends on {:?}, and would fail without it; take the name out of `dependsOn`, or remove {name:?} first",
            addon.name
        );
        Diagnostic::at(line, message)
    };
    found.into_iter().map(problem).collect()
}

fn reason_to_keep(
    manifest: &Path,
    entry: &Entry,
    folder: &Path,
    around: &std::io::Result<Neighbourhood>,
) -> Option<String> {
    let (Ok(target), Ok(content)) = (manifest.canonicalize(), std::fs::read(manifest)) else {
        return Some("it cannot be read".to_owned());
    };
    let reason = if !content.starts_with(HEADER.trim_end().as_bytes()) {
        "channels did not write it"
    } else if manifest.is_symlink() {
        "it is a link"
    } else if !target.starts_with(folder) {
        "it is outside the channel's folder"
    } else if matches!(
        check_hash(&entry.manifest_hash, &content),
        HashCheck::Mismatch { .. }
    ) {
        "it has changed since it was pinned"
    } else {
        return match around {
            Ok(around) => around
                .user_of(&target)
                .map(|it| format!("{} may use it", shown(it))),
            Err(error) => Some(format!("cannot tell whether other files use it: {error}")),
        };
    };
    Some(reason.to_owned())
}

fn orphaned(addon: &Entry, after: &ChannelFile) -> Vec<String> {
    let name = format!("{}/{}", addon.namespace, addon.name);
    let mut said = match after.entries.is_empty() && !after.overrides.is_present {
        true => vec![
            "A cluster that has the addon keeps it running.".to_owned(),
            "The channel is now empty, and --remove-orphans removes nothing while any channel is.".to_owned(),
        ],
        false => vec![
            "A cluster that has the addon keeps it running, as an orphan, unless another of its channels lists it.".to_owned(),
            "An apply or a loop with --remove-orphans deletes its objects, unless it is paused.".to_owned(),
        ],
    };
    said.push(format!(
        "To delete the addon by hand, publish the channel and run `channels delete addon {name} --yes`."
    ));
    said
}

/// These are not ours to edit, and may be applied with other channels.
fn warn_of_mentions(around: &Neighbourhood, addon: &Entry) {
    let name = &addon.name;
    for (path, channel) in around.channels_with(name) {
        if channel.entries.iter().any(|it| it.name == *name) {
            continue;
        }
        let warn = |line, message: String| {
            tracing::warn!("{}", Diagnostic::at(line, message).located(&shown(path)))
        };
        let needs =
            || format!("`dependsOn` names {name:?}, and fails its addon where no channel has that");
        for entry in channel
            .entries
            .iter()
            .filter(|it| it.depends_on.contains(name))
        {
            warn(entry.line, needs());
        }
        for it in &channel.overrides.addons {
            if it.is_for(addon) {
                warn(
                    it.line,
                    format!(
                        "this override is for {name:?}, and does nothing where no channel has that"
                    ),
                );
            } else if it.depends_on.iter().flatten().any(|it| it == name) {
                warn(it.line, needs());
            }
        }
    }
}

/// A line for each range of Kubernetes versions whose clusters get something else now.
fn changed_choices(before: &[Entry], after: &[Entry], addon: &Entry) -> Vec<String> {
    let effect = |server: &Version| {
        let old = chosen(before, addon, server)?;
        match chosen(after, addon, server) {
            Some(new) if new.has_the_settings_of(old) => None,
            Some(new) => Some(format!(
                "goes from {} back to {} at its next apply, as with any other change of version",
                label(old),
                label(new)
            )),
            None => Some(format!(
                "has no entry now, so it keeps {} and no longer updates it. That is no orphan, and --remove-orphans leaves it",
                label(old)
            )),
        }
    };
    let stretches = authoring::stretches(before.iter().filter(|it| it.is_same_addon(addon)));
    let stretches = Vec::from_iter(stretches.iter().map(|it| (it, effect(it))));
    let runs = Vec::from_iter(stretches.chunk_by(|a, b| a.1 == b.1).map(|it| &it[0]));
    let mut said = Vec::new();
    for (index, (start, effect)) in runs.iter().enumerate() {
        let Some(effect) = effect else { continue };
        let range = match (index, runs.get(index + 1)) {
            (0, None) => String::new(),
            (0, Some((end, _))) => format!(" on Kubernetes <{end}"),
            (_, None) => format!(" on Kubernetes >={start}"),
            (_, Some((end, _))) => format!(" on Kubernetes >={start} <{end}"),
        };
        said.push(format!("A cluster{range} {effect}."));
    }
    if said.is_empty() {
        said.push(
            "Nothing changes in a cluster, since none would choose what was removed.".to_owned(),
        );
    }
    said
}

//! From the channels' entries to the one that each addon gets.

use std::collections::HashSet;

use semver::Version;

use super::Policy;
use super::desired::{DesiredAddon, DesiredState, Hold, SyncStatus};
use crate::addon::channel::{self, Diagnostic, Entry};
use crate::addon::error::Error;
use crate::addon::installed::{Installation, Installed};
use crate::addon::overrides::{Origin, Overrides};
use crate::addon::record::AddonKey;
use crate::k8s::discovery::Discovery;

/// One URL of the command line.
#[derive(Default)]
pub struct LoadedChannel {
    pub url: String,
    /// The same, as messages name it.
    pub file: String,
    pub entries: Vec<Entry>,
    pub overrides: Overrides,
    pub is_blank: bool,
    /// It is one addon's manifest and no channel.
    pub is_manifest: bool,
    /// If there are any, there are no entries. One with no line is about fetching the file.
    pub errors: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
}

impl LoadedChannel {
    /// A bare manifest is named after its whole URL, as with kOps. The first release left the URL's
    /// credentials out of the name, and those may also have changed since.
    fn keep_installed_name(&mut self, installation: &Installation) {
        let Some(entry) = self
            .entries
            .first_mut()
            .filter(|entry| !installation.addons.contains_key(&key_of(entry)))
        else {
            return;
        };
        let mut same_url = installation.addons.iter().filter(|(key, installed)| {
            key.name.starts_with("manifest-") && installed.channel() == self.url
        });
        if let Some((key, _)) = same_url.next() {
            entry.name.clone_from(&key.name);
        }
    }

    pub fn origin(&self) -> Origin {
        Origin {
            url: self.url.clone(),
            file: self.file.clone(),
        }
    }

    fn describe(&self, diagnostic: &Diagnostic) -> String {
        match (&diagnostic.addon, diagnostic.line) {
            (Some(addon), _) => format!("addon {addon:?}: {}", diagnostic.located(&self.file)),
            (None, Some(_)) => diagnostic.located(&self.file),
            (None, None) => diagnostic.message.clone(),
        }
    }
}

fn key_of(entry: &Entry) -> AddonKey {
    AddonKey::new(&entry.namespace, &entry.name)
}

pub fn select(
    mut channels: Vec<LoadedChannel>,
    server: Version,
    installation: Installation,
    policy: &Policy,
) -> DesiredState {
    channels
        .iter_mut()
        .filter(|it| it.is_manifest)
        .for_each(|it| it.keep_installed_name(&installation));
    fail_bad_dependencies(&mut channels, &server);
    let failed = |url: &str| {
        channels
            .iter()
            .any(|channel| channel.url == url && !channel.errors.is_empty())
    };
    let mut warnings: Vec<String> = channels
        .iter()
        .flat_map(|channel| channel.warnings.iter().map(|it| channel.describe(it)))
        .collect();
    warnings.extend(installation.pending_warnings());
    let mut addons: Vec<DesiredAddon> = Vec::new();
    for (source, channel) in channels.iter().enumerate() {
        let chosen = channel::choose(&channel.entries, &server);
        let keys: HashSet<AddonKey> = chosen.iter().copied().map(key_of).collect();
        for earlier in addons.extract_if(.., |earlier| keys.contains(&earlier.key)) {
            let (name, first) = (&earlier.key.name, &channels[earlier.source].file);
            warnings.push(format!(
                "addon {name:?} is in both {first} and {}; the later is used",
                channel.file
            ));
        }
        for entry in chosen {
            let key = key_of(entry);
            let installed = installation.addons.get(&key).cloned().unwrap_or_default();
            let hold = if installed.paused {
                Some(Hold::Paused)
            } else if failed(installed.channel()) {
                Some(Hold::ChannelFailed(installed.channel().to_owned()))
            } else {
                newer_choice(entry, &channel.entries, &installed, &server)
                    .filter(|_| !policy.allow_downgrade)
            };
            let problems = entry
                .errors
                .iter()
                .map(|problem| problem.located(&channel.file));
            let errors = problems
                .chain(
                    installed
                        .check_format()
                        .err()
                        .map(|error| error.to_string()),
                )
                .map(|why| Error::of_addon(&key, why))
                .collect();
            if let Some(why) = installed.corruption() {
                warnings.push(format!(
                    "addon {:?}: {why}; it is applied again, and nothing is deleted",
                    key.name
                ));
            }
            let is_recorded = |other: &&Entry| {
                key_of(other) == key
                    && other.errors.is_empty()
                    && installed.record.as_ref().is_some_and(|it| {
                        (&it.id, &it.manifest_hash) == (&other.id, &other.manifest_hash)
                    })
            };
            let recorded_entry = channel
                .entries
                .iter()
                .find(is_recorded)
                .filter(|it| !it.manifest_hash.is_empty() && !std::ptr::eq(*it, entry))
                .cloned();
            let channel = channel.url.clone();
            addons.push(DesiredAddon {
                key,
                entry: entry.clone(),
                source,
                channel,
                installed,
                hold,
                errors,
                recorded_entry,
                ..DesiredAddon::default()
            });
        }
    }
    for (position, addon) in addons.iter_mut().enumerate() {
        addon.position = position;
    }
    attach_overrides(&mut addons, &channels, policy);
    for channel in channels
        .iter()
        .filter(|_| channels.iter().all(|it| it.errors.is_empty()))
    {
        let unused = channel
            .overrides
            .unused(channels.iter().flat_map(|it| &it.entries));
        warnings.extend(unused.iter().map(|it| channel.describe(it)));
    }
    let unloaded = installation
        .addons
        .iter()
        .filter(|(_, installed)| failed(installed.channel()));
    let scope = addons
        .iter()
        .map(|addon| &addon.key)
        .chain(unloaded.map(|(key, _)| key))
        .cloned()
        .collect();
    DesiredState {
        orphans: orphans(&channels, &installation),
        all_channels_loaded: channels.iter().all(|channel| channel.errors.is_empty()),
        errors: channels
            .iter()
            .flat_map(|channel| channel.errors.iter().map(|it| channel.describe(it)))
            .map(Error::of_pass)
            .collect(),
        loaded_channels: channels
            .iter()
            .filter(|it| it.errors.is_empty() && !it.is_blank)
            .map(|it| it.url.clone())
            .collect(),
        discovery: Discovery::default(),
        removals: Vec::new(),
        server,
        installation,
        addons,
        scope,
        warnings,
    }
}

/// What is wrong with an override fails its addon alone, and never the channel that lists that.
fn attach_overrides(addons: &mut [DesiredAddon], channels: &[LoadedChannel], policy: &Policy) {
    let is_given = |url: &str| {
        channels
            .iter()
            .any(|it| it.url == url && it.errors.is_empty() && !it.is_blank)
    };
    for addon in addons.iter_mut() {
        for channel in channels
            .iter()
            .filter(|channel| channel.overrides.is_present)
        {
            let problems = channel
                .overrides
                .attach(&channel.origin(), &mut addon.entry);
            addon.errors.extend(
                problems
                    .iter()
                    .map(|it| Error::of_addon(&addon.key, it.located(&channel.file))),
            );
        }
        let mut in_force = addon
            .installed
            .state()
            .into_iter()
            .flat_map(|state| &state.settings.overrides);
        if let Some(missing) = in_force
            .find(|it| !is_given(&it.file))
            .filter(|_| !policy.forget_overrides && addon.hold.is_none())
        {
            addon.hold = Some(Hold::OverridesMissing(missing.file.clone()));
        }
    }
    let entries: Vec<&Entry> = addons.iter().map(|addon| &addon.entry).collect();
    for (index, problem) in
        channel::dependency_problems(&entries, channels.iter().all(|it| it.errors.is_empty()))
    {
        let addon = &mut addons[index];
        addon.errors.push(Error::of_addon(
            &addon.key,
            format!("with its overrides, {}", problem.message),
        ));
    }
}

/// Fails the channels with a cycle or an unknown name in `dependsOn`.
fn fail_bad_dependencies(channels: &mut [LoadedChannel], server: &Version) {
    let all_loaded = channels.iter().all(|channel| channel.errors.is_empty());
    let (mut sources, mut entries) = (Vec::new(), Vec::new());
    for (source, channel) in channels.iter().enumerate() {
        entries.extend(channel::choose(&channel.entries, server));
        sources.resize(entries.len(), source);
    }
    for (index, problem) in channel::dependency_problems(&entries, all_loaded) {
        let channel = &mut channels[sources[index]];
        channel.errors.push(problem);
        channel.entries.clear();
    }
}

/// While a control plane is upgraded, its runners see servers of two versions. The newer one's
/// choice stands, or the addon would flip on every pass.
fn newer_choice(
    ours: &Entry,
    entries: &[Entry],
    installed: &Installed,
    server: &Version,
) -> Option<Hold> {
    let chooser = Version::parse(&installed.state()?.server_version)
        .ok()
        .filter(|chooser| chooser > server)?;
    let theirs = channel::choose(entries, &chooser)
        .into_iter()
        .find(|entry| key_of(entry) == key_of(ours))?;
    (!std::ptr::eq(theirs, ours)).then(|| Hold::NewerServer(chooser.to_string()))
}

/// Addons recorded from one of these channels that none of them lists, for any Kubernetes version.
fn orphans(channels: &[LoadedChannel], installation: &Installation) -> Vec<AddonKey> {
    // A channel that is missing or blank may be the one that lists them.
    if channels.iter().any(|channel| {
        channel.entries.is_empty() && !(channel.overrides.is_present && channel.errors.is_empty())
    }) {
        return Vec::new();
    }
    let listed: HashSet<AddonKey> = channels
        .iter()
        .flat_map(|channel| &channel.entries)
        .map(key_of)
        .collect();
    let is_given = |url: &str| {
        channels
            .iter()
            .any(|channel| channel.url == url && !channel.is_manifest)
    };
    let orphans = installation
        .addons
        .iter()
        .filter(|(key, installed)| is_given(installed.channel()) && !listed.contains(key));
    orphans.map(|(key, _)| key.clone()).collect()
}

impl DesiredState {
    /// An addon whose overrides are missing is left alone, which is a failure if it is due.
    pub fn report_missing_overrides(&mut self) {
        for addon in &mut self.addons {
            if let Some(Hold::OverridesMissing(file)) = &addon.hold {
                let error = Error::of_addon(&addon.key, super::explain::overrides_missing(file));
                match addon.sync_status() {
                    SyncStatus::OutOfSync => addon.errors.push(error),
                    SyncStatus::NotAdopted | SyncStatus::Synced => {
                        self.warnings.push(error.to_string())
                    }
                }
            }
        }
    }

    /// Leaves alone the addons that `--only` does not name. Their objects are still protected.
    pub fn keep_only(&mut self, names: &[String]) -> Result<(), Error> {
        if names.is_empty() {
            return Ok(());
        }
        let known = || self.scope.iter().chain(&self.orphans);
        if let Some(name) = names
            .iter()
            .find(|name| self.all_channels_loaded && !known().any(|key| key.answers_to(name)))
        {
            let hint = channel::nearest(name, known().map(|key| key.name.as_str()))
                .map(|it| format!("; did you mean {it:?}?"))
                .unwrap_or_default();
            return Err(Error::of_pass(format!(
                "--only names {name:?}, and these channels have no such addon for Kubernetes {}{hint}",
                self.server
            )));
        }
        let is_named = |key: &AddonKey| names.iter().any(|name| key.answers_to(name));
        self.scope.retain(is_named);
        self.orphans.retain(is_named);
        for addon in &mut self.addons {
            if !is_named(&addon.key) {
                (addon.hold, addon.errors) = (Some(Hold::NotSelected), Vec::new());
                continue;
            }
            let others: Vec<&str> = addon
                .entry
                .depends_on
                .iter()
                .filter(|name| self.scope.iter().all(|key| key.name != **name))
                .map(String::as_str)
                .collect();
            if !others.is_empty() {
                self.warnings.push(format!(
                    "addon {:?} depends on {}, which --only leaves out and does not wait for",
                    addon.key.name,
                    others.join(", ")
                ));
            }
        }
        Ok(())
    }
}

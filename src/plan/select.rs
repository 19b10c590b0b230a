//! From the channels' entries to the one that each addon gets.

use std::collections::HashSet;

use semver::Version;

use super::error::{Error, Problem, about};
use super::facts::{AddonFacts, Facts, Offer, PassFacts, SkipReason};
use super::policy::Policy;
use crate::addon::channel::{self, Diagnostic, Entry, Gates};
use crate::addon::installed::{Installation, Installed};
use crate::addon::overrides::{Origin, Overrides};
use crate::addon::record::AddonKey;
use crate::signature::Signed;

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
    /// What `--trust` has verified.
    pub signature: Option<Signed>,
    /// If there are any, there are no entries. One with no line is about fetching the file.
    pub errors: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
}

impl LoadedChannel {
    /// A bare manifest is named after its whole URL, as with kOps. One that is installed keeps its
    /// name, whatever credentials the URL had then.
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

    /// Makes it a file that could not be loaded.
    pub fn fail(&mut self, message: String) {
        *self = Self {
            url: std::mem::take(&mut self.url),
            file: std::mem::take(&mut self.file),
            errors: vec![Diagnostic::new(message)],
            ..Self::default()
        };
    }

    pub fn warn(&mut self, message: String) {
        self.warnings.push(Diagnostic::new(message));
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
) -> Facts {
    for channel in channels.iter_mut().filter(|it| it.is_manifest) {
        channel.keep_installed_name(&installation);
    }
    fail_bad_dependencies(&mut channels, &server);
    let described = |of: fn(&LoadedChannel) -> &Vec<Diagnostic>| {
        (channels.iter()).flat_map(move |channel| of(channel).iter().map(|it| channel.describe(it)))
    };
    let loaded = channels
        .iter()
        .filter(|it| it.errors.is_empty() && !it.is_blank);
    let mut pass = PassFacts {
        policy: policy.clone(),
        now: jiff::Timestamp::now(),
        server,
        installation,
        discovery: Default::default(),
        all_channels_loaded: channels.iter().all(|channel| channel.errors.is_empty()),
        loaded_channels: loaded.map(|it| it.url.clone()).collect(),
        signatures: (channels.iter().filter(|it| it.errors.is_empty()))
            .filter_map(|it| Some((it.url.clone(), it.signature.clone()?)))
            .collect(),
        also_declared: Vec::new(),
        closed_namespaces: Default::default(),
        errors: described(|it| &it.errors)
            .map(Problem::File)
            .map(Error::of_pass)
            .collect(),
        warnings: described(|it| &it.warnings).collect(),
    };
    let mut addons = offered(&channels, &mut pass);
    attach_overrides(&mut addons, &channels, &mut pass);
    addons.extend(not_offered(&addons, &channels, &pass.installation));
    Facts { pass, addons }
}

fn has_failed(channels: &[LoadedChannel], url: &str) -> bool {
    channels
        .iter()
        .any(|it| it.url == url && !it.errors.is_empty())
}

fn offered(channels: &[LoadedChannel], pass: &mut PassFacts) -> Vec<AddonFacts> {
    let mut addons: Vec<AddonFacts> = Vec::new();
    for (source, channel) in channels.iter().enumerate() {
        let chosen = channel::choose(&channel.entries, &pass.server);
        let keys: HashSet<AddonKey> = chosen.iter().copied().map(key_of).collect();
        for earlier in addons.extract_if(.., |earlier| keys.contains(&earlier.key)) {
            pass.warnings.push(format!(
                "addon {:?} is in both {} and {}; the later is used",
                earlier.key.name,
                channels[earlier.offer.map_or(0, |it| it.source)].file,
                channel.file
            ));
        }
        for entry in chosen {
            let key = key_of(entry);
            let installed = pass
                .installation
                .addons
                .get(&key)
                .cloned()
                .unwrap_or_default();
            let skip = if installed.paused {
                Some(SkipReason::Paused)
            } else if has_failed(channels, installed.channel()) {
                Some(SkipReason::ChannelFailed(installed.channel().to_owned()))
            } else {
                newer_choice(entry, &channel.entries, &installed, &pass.server)
                    .filter(|_| !pass.policy.allow_downgrade)
            };
            if let Some(why) = installed.corruption() {
                let text = format!("{why}; it is applied again, and nothing is deleted");
                pass.warnings.push(about(&key, text));
            }
            let running = installed.lifecycle.running().map(|it| &it.revision);
            let runs = |other: &&Entry| {
                running
                    .is_some_and(|it| it.id == other.id && it.manifest_hash == other.manifest_hash)
            };
            let pinned = channel.entries.iter().filter(|other| {
                other.is_same_addon(entry)
                    && other.errors.is_empty()
                    && !other.manifest_hash.is_empty()
            });
            let fits = |other: &&Entry| other.range.matches(&pass.server);
            let previous = pinned.clone().filter(runs).min_by_key(|it| !fits(it));
            let is_at_rest = runs(&entry) && !installed.lifecycle.is_unfinished();
            let steps = pinned.filter(|it| !is_at_rest && fits(it) && !std::ptr::eq(*it, entry));
            let offer = Offer {
                entry: entry.clone(),
                source,
                channel: channel.url.clone(),
                previous: previous
                    .filter(|it| !std::ptr::eq(*it, entry))
                    .map(|it| (it.clone(), None)),
                steps: steps.cloned().collect(),
                ..Offer::default()
            };
            let mut addon = AddonFacts {
                key,
                installed,
                offer: Some(offer),
                skip,
                ..AddonFacts::default()
            };
            for problem in &entry.errors {
                addon.fail(Problem::File(problem.located(&channel.file)));
            }
            addons.push(addon);
        }
    }
    addons
}

/// The addons that came from these channels, and for which they now give no entry.
fn not_offered(
    offered: &[AddonFacts],
    channels: &[LoadedChannel],
    installation: &Installation,
) -> Vec<AddonFacts> {
    let offered: HashSet<&AddonKey> = offered.iter().map(|addon| &addon.key).collect();
    let listed: HashSet<AddonKey> = channels
        .iter()
        .flat_map(|it| &it.entries)
        .map(key_of)
        .collect();
    // A channel that is missing or blank may be the one that lists them.
    let are_all_known = channels
        .iter()
        .all(|it| !it.entries.is_empty() || (it.overrides.is_present && it.errors.is_empty()));
    let mut addons = Vec::new();
    for (key, installed) in installation.addons.iter().filter(|it| it.1.exists()) {
        let url = installed.channel();
        // An upgrade may have begun from another URL than the recorded one.
        let begun_from = installed.state().map(|state| &state.channel);
        let mut given = channels
            .iter()
            .filter(|it| it.url == url || Some(&it.url) == begun_from);
        if offered.contains(key) || given.clone().next().is_none() {
            continue;
        }
        let is_orphan = are_all_known
            && !listed.contains(key)
            && given.any(|channel| channel.url == url && !channel.is_manifest);
        addons.push(AddonFacts {
            key: key.clone(),
            installed: installed.clone(),
            is_orphan,
            skip: Some(match has_failed(channels, url) {
                _ if installed.paused => SkipReason::Paused,
                true => SkipReason::ChannelFailed(url.to_owned()),
                false => SkipReason::NotOffered,
            }),
            ..AddonFacts::default()
        });
    }
    addons
}

/// Gives an entry of the channel at `source` its gates and its overrides, and returns what is wrong
/// with those. The publisher's gates give way to the operator's, and those for all addons to those for one.
fn attach(entry: &mut Entry, source: usize, channels: &[LoadedChannel]) -> Vec<String> {
    entry.gates.fall_back_on(&channels[source].overrides.gates);
    let files = channels.iter().enumerate();
    let files = files.filter(|(_, it)| it.overrides.is_present);
    for (_, file) in files.clone().filter(|(position, _)| *position != source) {
        entry.override_gates(&file.overrides.gates, &file.origin());
    }
    let mut problems = Vec::new();
    for (_, file) in files {
        let found = file.overrides.attach(&file.origin(), entry);
        problems.extend(found.iter().map(|it| it.located(&file.file)));
    }
    problems
}

/// What is wrong with an override fails its addon alone, and never the channel that lists that.
fn attach_overrides(addons: &mut [AddonFacts], channels: &[LoadedChannel], pass: &mut PassFacts) {
    let unread = channels
        .iter()
        .find(|it| !pass.loaded_channels.contains(&it.url));
    for addon in addons.iter_mut() {
        let mut problems = Vec::new();
        if let Some(offer) = &mut addon.offer {
            problems = attach(&mut offer.entry, offer.source, channels);
            let has_gates = offer.entry.gates != Gates::default();
            (offer.steps)
                .retain_mut(|it| has_gates && attach(it, offer.source, channels).is_empty());
        }
        for problem in problems {
            addon.fail(Problem::File(problem));
        }
        let in_force = addon
            .installed
            .state()
            .into_iter()
            .flat_map(|it| &it.settings.overrides);
        let missing = in_force
            .map(|it| &it.file)
            .find(|file| !pass.loaded_channels.contains(file));
        // Without the file that had the rejected overrides, the hold would seem to have ended.
        let hold = addon.installed.lifecycle.hold();
        let may_reject =
            unread.filter(|_| hold.is_some_and(|it| !it.rejected.revision.overrides.is_empty()));
        if let Some(file) = missing.or(may_reject.map(|it| &it.url))
            && !pass.policy.forget_overrides
            && addon.skip.is_none()
        {
            addon.skip = Some(SkipReason::OverridesMissing(file.clone()));
        }
    }
    let entries: Vec<&Entry> = addons
        .iter()
        .flat_map(|it| &it.offer)
        .map(|it| &it.entry)
        .collect();
    for (index, problem) in channel::dependency_problems(&entries, pass.all_channels_loaded) {
        addons[index].fail(Problem::File(format!(
            "with its overrides, {}",
            problem.message
        )));
    }
    for channel in channels.iter().filter(|_| pass.all_channels_loaded) {
        let unused = channel
            .overrides
            .unused(channels.iter().flat_map(|it| &it.entries));
        pass.warnings
            .extend(unused.iter().map(|it| channel.describe(it)));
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
) -> Option<SkipReason> {
    let chooser = Version::parse(&installed.state()?.server_version)
        .ok()
        .filter(|chooser| chooser > server)?;
    let theirs = channel::choose(entries, &chooser)
        .into_iter()
        .find(|entry| key_of(entry) == key_of(ours))?;
    (!std::ptr::eq(theirs, ours)).then(|| SkipReason::NewerServer(chooser.to_string()))
}

impl Facts {
    /// An addon whose overrides are missing is left alone, which is a failure if it is due.
    pub fn report_missing_overrides(&mut self) {
        for addon in &mut self.addons {
            if let Some(SkipReason::OverridesMissing(file)) = addon.skip.clone() {
                let problem = Problem::OverridesMissing(file);
                match addon.is_due() {
                    true => addon.fail(problem),
                    false => self.pass.warnings.push(about(&addon.key, problem)),
                }
            }
        }
    }

    /// Leaves alone the addons that `--only` does not name. Their objects are still protected.
    pub fn keep_only(&mut self, names: &[String]) -> Result<(), Error> {
        let known: Vec<AddonKey> = self.addons.iter().map(|it| it.key.clone()).collect();
        let is_unknown = |name: &&String| !known.iter().any(|key| key.answers_to(name));
        if let Some(name) = names.iter().find(is_unknown)
            && self.pass.all_channels_loaded
        {
            let hint = channel::did_you_mean(name, known.iter().map(|key| key.name.as_str()));
            let server = self.pass.server.clone();
            return Err(Error::of_pass(Problem::NotListed(
                name.clone(),
                server,
                hint,
            )));
        }
        let is_named = |key: &AddonKey| names.iter().any(|name| key.answers_to(name));
        for addon in self.addons.iter_mut().filter(|_| !names.is_empty()) {
            if !is_named(&addon.key) {
                addon.skip = Some(SkipReason::NotSelected);
                addon.is_orphan = false;
                addon.errors.clear();
                continue;
            }
            let others: Vec<&str> = (addon.offer.iter().flat_map(|it| &it.entry.depends_on))
                .filter(|name| !known.iter().any(|key| is_named(key) && key.name == **name))
                .map(String::as_str)
                .collect();
            if !others.is_empty() {
                self.pass.warnings.push(format!(
                    "addon {:?} depends on {}, which --only leaves out and does not wait for",
                    addon.key.name,
                    others.join(", ")
                ));
            }
        }
        Ok(())
    }
}

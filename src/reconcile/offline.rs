//! Loads one state of the channels with no cluster, for `diff --against`.

use semver::Version;

use super::load::{HashPolicy, LoadError, Loader, manifest_location};
use crate::addon::channel::Entry;
use crate::addon::hash::HashCheck;
use crate::addon::installed::Installation;
use crate::addon::lifecycle::Versioned;
use crate::addon::record::{AddonKey, Revision};
use crate::plan::Policy;
use crate::plan::error::{Error, Problem, about};
use crate::plan::offline::{Declared, Snapshot};
use crate::plan::select::select;
use crate::source::{Location, Sources};

pub struct Side<'a> {
    pub sources: &'a Sources,
    pub channels: &'a [Location],
    pub checks_hashes: bool,
}

/// With no `version`, the entries for the newest Kubernetes are taken.
pub async fn load(side: Side<'_>, version: Option<&Version>) -> Snapshot {
    let loader = Loader::new(side.sources, None);
    let mut channels = Vec::new();
    for at in side.channels {
        channels.push(loader.channel(at).await);
    }
    let entries = || channels.iter().flat_map(|it| &it.entries);
    let mut snapshot = Snapshot {
        listed: entries()
            .map(|it| AddonKey::new(&it.namespace, &it.name))
            .collect(),
        has_unreadable_channel: loader.has_unreadable_channel(),
        ..Snapshot::default()
    };
    for (digest, has_key) in loader.encrypted_channels() {
        snapshot.has_encrypted_channel = true;
        if !has_key {
            snapshot.without_key.insert(digest);
        }
    }
    let newest = Version::new(1, 999, 0);
    for entry in entries().filter(|it| version.is_none() && !it.range.matches(&newest)) {
        let key = AddonKey::new(&entry.namespace, &entry.name);
        snapshot
            .for_other_versions
            .entry(key)
            .or_default()
            .push(entry.clone());
    }
    if !snapshot.for_other_versions.is_empty() {
        let text = "some entries are for certain Kubernetes versions, and only those for the newest are compared; --kubernetes-version chooses another";
        snapshot.warnings.push(text.to_owned());
    }
    let clusters = channels.iter().map(|it| it.overrides.cluster.clone());
    snapshot.clusters = clusters.filter(|it| !it.is_empty()).collect();
    for blank in channels.iter().filter(|it| it.is_blank) {
        let problem = Problem::File(format!("{} is blank; was it cut short?", blank.file));
        snapshot.errors.push(Error::of_pass(problem));
    }
    let version = version.cloned().unwrap_or(newest);
    let facts = select(
        channels,
        version,
        Installation::default(),
        &Policy::default(),
    );
    snapshot.errors.extend(facts.pass.errors);
    snapshot.warnings.extend(facts.pass.warnings);
    for mut addon in facts.addons {
        if let Some(offer) = addon.offer.filter(|_| addon.errors.is_empty()) {
            let channel = &side.channels[offer.source];
            match declared(&loader, channel, offer.entry, side.checks_hashes).await {
                Ok((declared, hash)) => {
                    if matches!(hash, HashCheck::Mismatch { .. }) {
                        let text = "its manifest does not match its manifestHash";
                        snapshot.warnings.push(about(&addon.key, text));
                    }
                    snapshot.addons.insert(addon.key, declared);
                    continue;
                }
                Err(messages) => {
                    let error = |text| Error::of_addon(&addon.key, Problem::File(text));
                    addon.errors.extend(messages.into_iter().map(error));
                }
            }
        }
        snapshot.errors.append(&mut addon.errors);
        snapshot.failed.insert(addon.key);
    }
    snapshot
}

async fn declared(
    loader: &Loader,
    channel: &Location,
    entry: Entry,
    checks_hash: bool,
) -> Result<(Declared, HashCheck), Vec<String>> {
    let at = manifest_location(channel, &entry).map_err(|error| vec![error.to_string()])?;
    let policy = match checks_hash {
        true => HashPolicy::Check(&entry.manifest_hash),
        false => HashPolicy::Skip(&entry.manifest_hash),
    };
    let messages = |error: LoadError| error.messages(&at.to_string(), &channel.to_string(), &entry);
    let loaded = loader.addon(&at, &entry, policy).await.map_err(messages)?;
    let revision = Revision {
        id: entry.id.clone(),
        manifest_hash: entry.manifest_hash.clone(),
        content: match entry.manifest_hash.is_empty() {
            true => loaded.digest.clone(),
            false => String::new(),
        },
        overrides: loaded.effect.digest.clone(),
    };
    let declared = Declared {
        target: Versioned {
            revision,
            version: entry.version.clone(),
            arrival: None,
        },
        entry,
        effect: loaded.effect,
        digest: loaded.digest,
        encryption: loaded.parsed.encryption,
        skipped: loaded.parsed.skipped.clone(),
        objects: loaded.objects,
    };
    Ok((declared, loaded.hash))
}

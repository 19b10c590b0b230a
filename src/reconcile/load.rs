//! Fetches channels and manifests, and checks them.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Mutex;

use super::Reconciler;
use crate::addon::channel::{self, Diagnostic, Entry, Parsed};
use crate::addon::error::Error;
use crate::addon::hash::{self, HashCheck};
use crate::addon::manifest::{self, MAX_OBJECTS};
use crate::k8s::object::Object;
use crate::plan::desired::{DesiredAddon, Manifest};
use crate::plan::resolve::DesiredObject;
use crate::plan::select::LoadedChannel;
use crate::runtime::blocking;
use crate::source::Location;

/// The manifests of one pass, so that planning again fetches and parses as little as it can.
#[derive(Default)]
pub struct Manifests {
    /// By digest.
    parsed: RefCell<HashMap<String, Rc<[Object]>>>,
    /// The digest of each manifest that a declared hash has vouched for.
    vouched: RefCell<HashMap<String, String>>,
    /// Those that came with no hash, as last fetched.
    unhashed: RefCell<HashMap<Location, Bytes>>,
    objects: Cell<usize>,
    /// One manifest is parsed at a time, which bounds the memory that parsing takes.
    parser: Mutex<()>,
}

impl Manifests {
    /// Parses on another thread, so that requests, watches and the Lease go on meanwhile.
    async fn parse(&self, bytes: &Bytes) -> Result<Rc<[Object]>, Vec<Diagnostic>> {
        let _turn = self.parser.lock().await;
        let digest = hash::digest(bytes);
        if let Some(objects) = self.parsed.borrow().get(&digest) {
            return Ok(objects.clone());
        }
        let bytes = bytes.clone();
        let parsed = blocking::run(Duration::MAX, move || manifest::parse(&bytes)).await;
        let unparsed = |error| vec![Diagnostic::at(1, format!("cannot run the parser: {error}"))];
        let objects: Rc<[Object]> = parsed.map_err(unparsed)??.into();
        self.objects.update(|count| count + objects.len());
        self.parsed.borrow_mut().insert(digest, objects.clone());
        Ok(objects)
    }

    pub fn are_too_many(&self) -> bool {
        self.objects.get() > MAX_OBJECTS
    }
}

impl Reconciler {
    async fn fetch(&self, at: &Location) -> Result<Bytes, String> {
        let fetched = self.sources.fetch(at).await;
        self.cluster.record_progress();
        fetched.map_err(|error| error.to_string())
    }

    pub(super) async fn load_channel(&self, at: &Location, manifests: &Manifests) -> LoadedChannel {
        let mut loaded = LoadedChannel {
            url: at.recorded(),
            file: at.to_string(),
            ..LoadedChannel::default()
        };
        let bytes = match self.fetch(at).await {
            Ok(bytes) => bytes,
            Err(why) => {
                return LoadedChannel {
                    errors: vec![why],
                    ..loaded
                };
            }
        };
        let read = match channel::parse(&bytes) {
            Ok(Parsed::Channel(channel)) => {
                loaded.warnings = channel
                    .warnings
                    .iter()
                    .map(|problem| loaded.describe(problem))
                    .collect();
                Ok(channel.entries)
            }
            // It may as well be a sign-in page in a channel's place, so it is parsed at once.
            Ok(Parsed::Manifest) => manifests.parse(&bytes).await.map(|_| {
                let entry = Entry::for_manifest(&loaded.url, &bytes);
                manifests
                    .vouched
                    .borrow_mut()
                    .insert(entry.manifest_hash.clone(), hash::digest(&bytes));
                loaded.is_manifest = true;
                vec![entry]
            }),
            Err(problems) => Err(problems),
        };
        match read {
            Ok(entries) => loaded.entries = entries,
            Err(problems) => problems.iter().for_each(|problem| loaded.fail(problem)),
        }
        loaded
    }

    fn manifest_location(&self, candidate: &DesiredAddon) -> Result<Location, String> {
        let channel = &self.channels[candidate.source];
        channel
            .join(&candidate.entry.manifest)
            .map_err(|error| format!("{channel}:{}: {error}", candidate.entry.line))
    }

    /// The digest of a manifest for which the channel gives no hash.
    pub(super) async fn content_digest(
        &self,
        candidate: &DesiredAddon,
        manifests: &Manifests,
    ) -> Result<String, String> {
        let at = self.manifest_location(candidate)?;
        let bytes = self.fetch(&at).await?;
        let digest = hash::digest(&bytes);
        manifests.unhashed.borrow_mut().insert(at, bytes);
        Ok(digest)
    }

    fn mismatch(
        &self,
        candidate: &DesiredAddon,
        at: &Location,
        check: &HashCheck,
    ) -> Option<String> {
        let (HashCheck::Mismatch { actual }, false) = (check, self.skip_hash_check) else {
            return None;
        };
        let (
            channel,
            Entry {
                line,
                manifest_hash,
                ..
            },
        ) = (&self.channels[candidate.source], &candidate.entry);
        Some(format!(
            "{at} has the hash {actual}, but {channel}:{line} declares manifestHash {manifest_hash}; it was changed or cut short. If the change is meant, `channels pin channel` updates the hash"
        ))
    }

    /// An author who edits a manifest and forgets its hash would be told only that nothing is due.
    /// A local file costs nothing to look at.
    pub(super) async fn unpinned_edit(&self, candidate: &DesiredAddon) -> Option<String> {
        let at = self
            .manifest_location(candidate)
            .ok()
            .filter(|at| at.path().is_some_and(|path| path.is_file()))?;
        let check = hash::check_hash(&candidate.entry.manifest_hash, &self.fetch(&at).await.ok()?);
        Some(Error::of_addon(&candidate.key, self.mismatch(candidate, &at, &check)?).to_string())
    }

    pub(super) async fn load_manifest(
        &self,
        candidate: &DesiredAddon,
        manifests: &Manifests,
    ) -> Result<Manifest, Vec<String>> {
        let at = self.manifest_location(candidate).map_err(|why| vec![why])?;
        let (file, declared) = (at.to_string(), &candidate.entry.manifest_hash);
        let manifest = |objects: Rc<[Object]>| Manifest {
            file: file.clone(),
            declarations: objects
                .iter()
                .cloned()
                .map(DesiredObject::unresolved)
                .collect(),
        };
        let known = manifests
            .vouched
            .borrow()
            .get(declared)
            .and_then(|digest| manifests.parsed.borrow().get(digest).cloned());
        if let Some(objects) = known {
            return Ok(manifest(objects));
        }
        if manifests.are_too_many() {
            return Err(Vec::new());
        }
        // What is applied must be the very bytes whose digest is stored.
        let digested = manifests
            .unhashed
            .borrow()
            .get(&at)
            .filter(|_| declared.is_empty())
            .cloned();
        let bytes = match digested {
            Some(bytes) => bytes,
            None => self.fetch(&at).await.map_err(|why| vec![why])?,
        };
        let check = hash::check_hash(declared, &bytes);
        if let Some(why) = self.mismatch(candidate, &at, &check) {
            return Err(vec![why]);
        }
        let objects = manifests.parse(&bytes).await.map_err(|problems| {
            problems
                .iter()
                .map(|problem| problem.located(&file))
                .collect::<Vec<_>>()
        })?;
        if check == HashCheck::Matches {
            manifests
                .vouched
                .borrow_mut()
                .insert(declared.clone(), hash::digest(&bytes));
        } else if objects.is_empty() {
            // A download that came back empty looks just like an addon that wants nothing any more.
            return Err(vec![format!(
                "{file} has no objects, and no manifestHash vouches for that; if it is meant to be empty, pin its hash"
            )]);
        }
        Ok(manifest(objects))
    }
}

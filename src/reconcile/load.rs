//! The one way in which every command reads a channel or a manifest: fetch, check the hash, parse.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Mutex;

use crate::addon::channel::{self, Diagnostic, Entry, Parsed};
use crate::addon::hash::{self, HashCheck};
use crate::addon::manifest::{self, ParsedManifest};
use crate::addon::overrides::values::Values;
use crate::addon::overrides::{self, Effect};
use crate::addon::repeats;
use crate::k8s::object::Object;
use crate::plan::select::LoadedChannel;
use crate::runtime::blocking;
use crate::runtime::liveness::Liveness;
use crate::source::{Location, SourceError, Sources};

/// It keeps what it has read, so that planning again fetches and parses as little as it can.
pub struct Loader {
    sources: Sources,
    liveness: Option<Liveness>,
    /// Files that no hash pins. What is applied must be the very bytes whose digest is stored.
    unpinned: RefCell<HashMap<Location, Bytes>>,
    /// Manifests that matched a hash, by where they are and that hash.
    verified: RefCell<HashMap<(Location, String, Values), LoadedManifest>>,
    /// By digest and values.
    parsed: RefCell<HashMap<(String, Values), Rc<ParsedManifest>>>,
    objects: Cell<usize>,
    /// One manifest is parsed at a time, which bounds the memory that parsing takes.
    parser: Mutex<()>,
}

#[derive(Clone)]
pub struct LoadedManifest {
    pub digest: String,
    pub hash: HashCheck,
    pub parsed: Rc<ParsedManifest>,
}

pub struct LoadedAddon {
    pub objects: Vec<Object>,
    pub effect: Effect,
    /// A warning for each list item that repeated a key.
    pub repeats: Vec<Diagnostic>,
    /// Before any patch.
    pub parsed: Rc<ParsedManifest>,
}

/// What a manifest's hash is taken for.
#[derive(Clone, Copy)]
pub enum HashPolicy<'a> {
    /// It must match this, if this is a hash.
    Check(&'a str),
    /// It need not match.
    Skip(&'a str),
    /// It is about to be pinned, so it may be empty too.
    Pin,
}

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Source(#[from] SourceError),
    #[error("has the hash {0}")]
    HashMismatch(String),
    #[error("cannot be parsed")]
    Invalid(Vec<Diagnostic>),
    /// Each with its file, unless that is the entry's channel.
    #[error("cannot be overridden")]
    Overrides(Vec<overrides::Problem>),
    /// A download that came back empty looks just like an addon that wants nothing any more.
    #[error(
        "has no objects, and no matching manifestHash says that this is meant; if it is, pin its hash"
    )]
    Empty,
}

impl LoadError {
    /// A line for each thing that is wrong with the manifest in `file`.
    pub fn messages(&self, file: &str, channel: &str, entry: &Entry) -> Vec<String> {
        let Entry {
            line,
            manifest_hash,
            ..
        } = entry;
        match self {
            Self::Source(error) => vec![error.to_string()],
            Self::HashMismatch(_) => {
                vec![format!(
                    "{file} {self}, but {channel}:{line} declares manifestHash {manifest_hash}; it was changed or cut short. If the change is meant, `channels pin channel` updates the hash"
                )]
            }
            Self::Invalid(diagnostics) => diagnostics.iter().map(|it| it.located(file)).collect(),
            Self::Overrides(problems) => problems
                .iter()
                .map(|(file, it)| it.located(file.as_deref().unwrap_or(channel)))
                .collect(),
            Self::Empty => vec![format!("{file} {self}")],
        }
    }
}

impl Loader {
    pub fn new(sources: &Sources, liveness: Option<Liveness>) -> Self {
        Self {
            sources: sources.clone(),
            liveness,
            unpinned: RefCell::default(),
            verified: RefCell::default(),
            parsed: RefCell::default(),
            objects: Cell::default(),
            parser: Mutex::default(),
        }
    }

    /// Has the files that may have changed read again. A pipe can be read only once.
    pub fn refresh(&self) {
        let is_pipe = |at: &Location| {
            at.path()
                .is_some_and(|path| path.exists() && !path.is_file())
        };
        self.unpinned.borrow_mut().retain(|at, _| is_pipe(at));
    }

    /// How many objects have been parsed.
    pub fn objects(&self) -> usize {
        self.objects.get()
    }

    async fn fetch(&self, at: &Location) -> Result<Bytes, SourceError> {
        if let Some(bytes) = self.unpinned.borrow().get(at) {
            return Ok(bytes.clone());
        }
        let fetched = self.sources.fetch(at).await;
        self.liveness.iter().for_each(Liveness::record_progress);
        fetched
    }

    /// The file's content, which stays the same until the next `refresh`.
    pub async fn content(&self, at: &Location) -> Result<Bytes, SourceError> {
        let bytes = self.fetch(at).await?;
        Ok(self
            .unpinned
            .borrow_mut()
            .entry(at.clone())
            .or_insert(bytes)
            .clone())
    }

    /// Parses on another thread, so that requests, watches and the Lease go on meanwhile.
    async fn parse(
        &self,
        bytes: Bytes,
        digest: &str,
        values: &Values,
    ) -> Result<Rc<ParsedManifest>, Vec<Diagnostic>> {
        let _parser = self.parser.lock().await;
        let (key, values) = ((digest.to_owned(), values.clone()), values.clone());
        if let Some(parsed) = self.parsed.borrow().get(&key) {
            return Ok(parsed.clone());
        }
        let parsed =
            blocking::run(Duration::MAX, move || manifest::parse_with(bytes, &values)).await;
        let unparsed = |error| vec![Diagnostic::at(1, format!("cannot run the parser: {error}"))];
        let parsed = Rc::new(parsed.map_err(unparsed)??);
        self.objects.update(|count| count + parsed.objects.len());
        self.parsed.borrow_mut().insert(key, parsed.clone());
        Ok(parsed)
    }

    pub async fn channel(&self, at: &Location) -> LoadedChannel {
        let mut loaded = LoadedChannel {
            url: at.recorded(),
            file: at.to_string(),
            ..LoadedChannel::default()
        };
        let read = async {
            let bytes = self
                .content(at)
                .await
                .map_err(|error| vec![Diagnostic::new(error.to_string())])?;
            match channel::parse(&bytes)? {
                Parsed::Channel(channel) => {
                    loaded.entries = channel.entries;
                    loaded.warnings = channel.warnings;
                    loaded.overrides = channel.overrides;
                    loaded.is_blank = channel.is_blank;
                }
                // It may as well be a sign-in page in a channel's place, so it is parsed at once.
                Parsed::Manifest => {
                    let entry = Entry {
                        manifest: loaded.url.clone(),
                        ..Entry::for_manifest(at.with_credentials(), &bytes)
                    };
                    self.parse(bytes, &entry.manifest_hash, &Values::new())
                        .await?;
                    loaded.entries = vec![entry];
                    loaded.is_manifest = true;
                }
            }
            Ok(())
        };
        loaded.errors = read.await.err().unwrap_or_default();
        loaded
    }

    /// The objects that are applied for an entry: fetch, check the hash, parse, put in values, patch.
    pub async fn addon(
        &self,
        at: &Location,
        entry: &Entry,
        policy: HashPolicy<'_>,
    ) -> Result<LoadedAddon, LoadError> {
        let missing = entry.values.iter().filter(|(_, value)| value.is_null());
        let problem = |(name, _)| {
            (
                None,
                Diagnostic::at(
                    entry.line,
                    format!(
                        "the value `{name}` is required; give it in an overrides file, as in `overrides: [{{addon: {}, values: {{{name}: …}}}}]`",
                        entry.name
                    ),
                ),
            )
        };
        let missing: Vec<_> = missing.map(problem).collect();
        if !missing.is_empty() {
            return Err(LoadError::Overrides(missing));
        }
        let parsed = self.manifest(at, policy, &entry.values).await?.parsed;
        if !entry.hooks && !parsed.problems_without_hooks.is_empty() {
            return Err(LoadError::Invalid(parsed.problems_without_hooks.clone()));
        }
        let (mut objects, effect) = match entry.is_customised() {
            true => overrides::apply(entry, &parsed, crate::plan::diff::digest)
                .map_err(LoadError::Overrides)?,
            false => (parsed.objects.clone(), Effect::default()),
        };
        // A patch may add a repeat or remove one, and counts the items as the manifest has them.
        let repeats = repeats::resolve(&mut objects).map_err(LoadError::Invalid)?;
        Ok(LoadedAddon {
            repeats,
            objects,
            effect,
            parsed,
        })
    }

    /// Checks a manifest's hash, and does not parse it.
    pub async fn check_hash(&self, at: &Location, declared: &str) -> Result<(), LoadError> {
        match hash::check_hash(declared, &self.fetch(at).await?) {
            HashCheck::Mismatch { actual } => Err(LoadError::HashMismatch(actual)),
            HashCheck::Matches | HashCheck::NotAHash => Ok(()),
        }
    }

    pub async fn manifest(
        &self,
        at: &Location,
        policy: HashPolicy<'_>,
        values: &Values,
    ) -> Result<LoadedManifest, LoadError> {
        let declared = match policy {
            HashPolicy::Check(declared) | HashPolicy::Skip(declared) => declared,
            HashPolicy::Pin => "",
        };
        let key = (at.clone(), declared.to_owned(), values.clone());
        if let Some(loaded) = self.verified.borrow().get(&key) {
            return Ok(loaded.clone());
        }
        let bytes = self.fetch(at).await?;
        let (hash, digest) = (hash::check_hash(declared, &bytes), hash::digest(&bytes));
        if let (HashCheck::Mismatch { .. }, HashPolicy::Check(_)) = (&hash, policy) {
            return Err(LoadError::HashMismatch(digest));
        }
        let parsed = self
            .parse(bytes, &digest, values)
            .await
            .map_err(LoadError::Invalid)?;
        let loaded = LoadedManifest {
            digest,
            hash,
            parsed,
        };
        if loaded.hash == HashCheck::Matches {
            self.verified.borrow_mut().insert(key, loaded.clone());
        } else if loaded.parsed.objects.is_empty() && !matches!(policy, HashPolicy::Pin) {
            return Err(LoadError::Empty);
        }
        Ok(loaded)
    }
}

/// Where an entry of the channel at `channel` has its manifest.
pub fn manifest_location(channel: &Location, entry: &Entry) -> Result<Location, SourceError> {
    // A bare manifest's entry names it without its credentials.
    match entry.manifest == channel.recorded() {
        true => Ok(channel.clone()),
        false => channel.join(&entry.manifest),
    }
}

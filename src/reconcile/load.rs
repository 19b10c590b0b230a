//! The one way in which every command reads a channel or a manifest: fetch, verify the
//! signature, check the hash, decrypt, parse.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::Mutex;

use super::keyring::Keyring;
use super::trust::{Trust, unpinned};
use super::unpinned::Unpinned;
use crate::addon::channel::{self, Diagnostic, Entry, Parsed};
use crate::addon::hash::{self, HashCheck};
use crate::addon::manifest::{self, Encryption, ParsedManifest};
use crate::addon::overrides::values::{Values, with_stand_ins};
use crate::addon::overrides::{self, Effect};
use crate::addon::repeats;
use crate::cluster::Cluster;
use crate::k8s::object::Object;
use crate::plan::select::LoadedChannel;
use crate::runtime::blocking;
use crate::runtime::liveness::Liveness;
use crate::sops::{Access, Recipients};
use crate::source::{Location, SourceError, Sources};

/// It keeps what it has read, so that planning again fetches and parses as little as it can.
pub struct Loader {
    sources: Sources,
    liveness: Option<Liveness>,
    unpinned: Unpinned,
    /// Manifests that matched a hash, by where they are and that hash.
    verified: RefCell<HashMap<(Location, String, Values), LoadedManifest>>,
    /// By digest and values.
    parsed: RefCell<HashMap<(String, Values), Rc<ParsedManifest>>>,
    objects: Cell<usize>,
    /// One manifest is parsed at a time, which bounds the memory that parsing takes.
    parser: Mutex<()>,
    keyring: Keyring,
    trust: Trust,
    /// What the pass before this one decrypted, and what this one leaves for the next.
    before: Decrypted,
    kept: Rc<RefCell<Decrypted>>,
    /// A file that there was no key for may give the values that seem to be missing.
    has_unreadable_channel: Cell<bool>,
    /// The digest of each encrypted channel that was read, and whether there was a key for it.
    encrypted_channels: RefCell<HashMap<String, bool>>,
}

/// The encrypted files that even an idle pass reads, by digest. This spares it their decryption,
/// and the request for the keys.
#[derive(Default)]
pub struct Decrypted {
    channels: HashMap<String, Parsed>,
    manifests: HashMap<(String, Values), Rc<ParsedManifest>>,
}

#[derive(Clone)]
pub struct LoadedManifest {
    pub digest: String,
    pub hash: HashCheck,
    pub parsed: Rc<ParsedManifest>,
}

pub struct LoadedAddon {
    /// Of the manifest as it is published.
    pub digest: String,
    pub hash: HashCheck,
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
    #[error("has no full manifestHash, which --trust needs")]
    Unpinned,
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
            Self::Empty | Self::Unpinned => vec![format!("{file} {self}")],
        }
    }
}

impl Loader {
    /// With a cluster, an encrypted file is decrypted or fails. With none, what no key fits is
    /// read as far as it is readable.
    pub fn new(sources: &Sources, pass: Option<(&Cluster, &Rc<RefCell<Decrypted>>)>) -> Self {
        let (cluster, kept) = pass.unzip();
        let kept = kept.cloned().unwrap_or_default();
        Self {
            sources: sources.clone(),
            liveness: cluster.and_then(Cluster::liveness),
            keyring: Keyring::new(cluster.cloned()),
            trust: Trust::default(),
            before: kept.take(),
            kept,
            has_unreadable_channel: Cell::default(),
            encrypted_channels: RefCell::default(),
            unpinned: Unpinned::default(),
            verified: RefCell::default(),
            parsed: RefCell::default(),
            objects: Cell::default(),
            parser: Mutex::default(),
        }
    }

    /// Has the files that may have changed read again.
    pub fn refresh(&self) {
        self.unpinned.forget();
    }

    /// The files that `refresh` would have read again. `None` if one was too large to keep.
    pub fn unpinned_files(&self) -> Option<Vec<(Location, Bytes)>> {
        self.unpinned.files()
    }

    /// How many objects have been parsed.
    pub fn objects(&self) -> usize {
        self.objects.get()
    }

    pub fn has_unreadable_channel(&self) -> bool {
        self.has_unreadable_channel.get()
    }

    pub fn encrypted_channels(&self) -> HashMap<String, bool> {
        self.encrypted_channels.borrow().clone()
    }

    /// `is_verified` says that the caller checks a signature or a hash of it.
    async fn fetch(&self, at: &Location, is_verified: bool) -> Result<Bytes, SourceError> {
        if let Some(bytes) = self.unpinned.content(at) {
            return Ok(bytes);
        }
        let fetched = match is_verified {
            true => self.sources.fetch_unverified(at).await,
            false => self.sources.fetch(at).await,
        };
        self.liveness.iter().for_each(Liveness::record_progress);
        self.unpinned.check(at, fetched?)
    }

    /// The file's content, which stays the same until the next `refresh`.
    pub async fn content(&self, at: &Location) -> Result<Bytes, SourceError> {
        self.fetch_and_keep(at, false).await
    }

    /// The digest of that content.
    pub async fn digest(&self, at: &Location) -> Result<String, SourceError> {
        match self.unpinned.digest(at) {
            Some(digest) => Ok(digest),
            None => Ok(hash::digest(&self.content(at).await?)),
        }
    }

    async fn fetch_and_keep(&self, at: &Location, is_verified: bool) -> Result<Bytes, SourceError> {
        let bytes = self.fetch(at, is_verified).await?;
        self.unpinned.keep(at, &bytes);
        Ok(bytes)
    }

    async fn parse(
        &self,
        bytes: Bytes,
        digest: &str,
        values: &Values,
    ) -> Result<Rc<ParsedManifest>, Vec<Diagnostic>> {
        let _parser = self.parser.lock().await;
        let key = (digest.to_owned(), values.clone());
        let known = self.parsed.borrow().get(&key).cloned();
        if let Some(parsed) = known.or_else(|| self.before.manifests.get(&key).cloned()) {
            return Ok(parsed);
        }
        let (size, published, values) = (bytes.len(), bytes.clone(), values.clone());
        let recipients = run_parser(size, move || Recipients::of(&published)).await?;
        let access = match recipients {
            Some(recipients) => self.access(&recipients, "a manifest").await?,
            None => Access::Refuse,
        };
        let parse = move || manifest::parse_by(bytes, &values, &access);
        let parsed = Rc::new(run_parser(size, parse).await??);
        self.objects.update(|count| count + parsed.objects.len());
        self.parsed.borrow_mut().insert(key, parsed.clone());
        Ok(parsed)
    }

    async fn access(&self, recipients: &Recipients, what: &str) -> Result<Access, Vec<Diagnostic>> {
        let access = self.keyring.access(recipients).await;
        if let Ok(Access::Decrypt(_)) = access {
            tracing::debug!("decrypting {what}");
        }
        access.map_err(|no_key| vec![no_key])
    }

    async fn parse_encrypted_channel(
        &self,
        bytes: &[u8],
        recipients: &Recipients,
    ) -> Result<Parsed, Vec<Diagnostic>> {
        let digest = hash::digest(bytes);
        let known = self.kept.borrow().channels.get(&digest).cloned();
        let parsed = match known.or_else(|| self.before.channels.get(&digest).cloned()) {
            Some(parsed) => parsed,
            None => match channel::parse_by(bytes, &Access::StandIns) {
                // It needs a key only once it is due.
                Ok(Parsed::Manifest) => Parsed::Manifest,
                readable => {
                    let access = self.access(recipients, "a channel").await?;
                    let has_key = !matches!(access, Access::StandIns);
                    (self.encrypted_channels.borrow_mut()).insert(digest.clone(), has_key);
                    match has_key {
                        true => channel::parse_by(bytes, &access)?,
                        false => self.with_warning(readable?, recipients),
                    }
                }
            },
        };
        let mut kept = self.kept.borrow_mut();
        kept.channels.insert(digest, parsed.clone());
        Ok(parsed)
    }

    fn with_warning(&self, mut readable: Parsed, recipients: &Recipients) -> Parsed {
        if let Parsed::Channel(channel) = &mut readable {
            let mut consequence = "its MAC is not checked, and its encrypted values have stand-ins";
            if channel.is_unreadable {
                consequence = "it could not be checked, and is left out";
                self.has_unreadable_channel.set(true);
            }
            let message = format!("no age key fits this SOPS file, so {consequence}");
            channel
                .warnings
                .push(Diagnostic::at(recipients.line, message));
        }
        readable
    }

    pub async fn channel(&self, at: &Location) -> LoadedChannel {
        let mut loaded = LoadedChannel {
            url: at.recorded(),
            file: at.to_string(),
            ..LoadedChannel::default()
        };
        let read = async {
            let is_verified = self.sources.policy().needs_signatures();
            let bytes = self.fetch_and_keep(at, is_verified).await;
            let bytes = bytes.map_err(|error| vec![Diagnostic::new(error.to_string())])?;
            let signature = self.trust.verify(&self.sources, at, &bytes).await;
            let signature = signature.map_err(|refusal| vec![refusal])?;
            let recipients = Recipients::of(&bytes);
            let parsed = match &recipients {
                Some(recipients) => self.parse_encrypted_channel(&bytes, recipients).await?,
                None => channel::parse(&bytes)?,
            };
            match parsed {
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
                    if recipients.is_none() {
                        self.parse(bytes, &entry.manifest_hash, &Values::new())
                            .await?;
                    }
                    loaded.entries = vec![entry];
                    loaded.is_manifest = true;
                }
            }
            for entry in loaded.entries.iter_mut().filter(|_| is_verified) {
                entry.errors.extend(unpinned(entry));
            }
            loaded.signature = signature;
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
        if !missing.is_empty() && !self.has_unreadable_channel.get() {
            return Err(LoadError::Overrides(missing));
        }
        let values = with_stand_ins(&entry.values);
        let LoadedManifest {
            digest,
            hash,
            parsed,
        } = self.manifest(at, policy, &values).await?;
        if entry.is_customised() && parsed.encryption == Encryption::Decrypted {
            let mut kept = self.kept.borrow_mut();
            kept.manifests
                .insert((digest.clone(), values), parsed.clone());
        }
        if !entry.hooks && !parsed.problems_without_hooks.is_empty() {
            return Err(LoadError::Invalid(parsed.problems_without_hooks.clone()));
        }
        let (mut objects, effect) = match entry.is_customised() {
            true => match overrides::apply(entry, &parsed, crate::plan::diff::digest) {
                // Its target may be among the objects that are not readable.
                Err(_) if parsed.unreadable() > 0 => (parsed.objects.clone(), Effect::default()),
                applied => applied.map_err(LoadError::Overrides)?,
            },
            false => (parsed.objects.clone(), Effect::default()),
        };
        // A patch may add a repeat or remove one, and counts the items as the manifest has them.
        let repeats = repeats::resolve(&mut objects).map_err(LoadError::Invalid)?;
        Ok(LoadedAddon {
            digest,
            hash,
            repeats,
            objects,
            effect,
            parsed,
        })
    }

    /// Checks a manifest's hash, and does not parse it.
    pub async fn check_hash(&self, at: &Location, declared: &str) -> Result<(), LoadError> {
        match hash::check_hash(declared, &self.fetch(at, hash::is_hash(declared)).await?) {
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
        let is_verified = matches!(policy, HashPolicy::Check(_)) && hash::is_hash(declared);
        if self.sources.policy().needs_signatures()
            && !is_verified
            && !matches!(policy, HashPolicy::Pin)
        {
            return Err(LoadError::Unpinned);
        }
        let bytes = self.fetch(at, is_verified).await?;
        let digest = hash::digest(&bytes);
        let hash = match digest == declared {
            true => HashCheck::Matches,
            false => hash::check_hash(declared, &bytes),
        };
        if let (HashCheck::Mismatch { .. }, HashPolicy::Check(_)) = (&hash, policy) {
            return Err(LoadError::HashMismatch(digest));
        }
        self.unpinned.let_go_if_large(at, &digest);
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
        } else if loaded.parsed.object_count() == 0 && !matches!(policy, HashPolicy::Pin) {
            return Err(LoadError::Empty);
        }
        Ok(loaded)
    }
}

/// Lets requests, watches and the Lease go on while files are parsed.
async fn run_parser<T: Send + 'static>(
    bytes: usize,
    parse: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Vec<Diagnostic>> {
    /// Handing a smaller file to another thread takes longer than parsing it.
    const OWN_THREAD_FROM: usize = 8 << 10;
    if bytes < OWN_THREAD_FROM {
        tokio::task::yield_now().await;
        return Ok(parse());
    }
    let parsed = blocking::run(Duration::MAX, parse).await;
    parsed.map_err(|error| vec![Diagnostic::at(1, format!("cannot run the parser: {error}"))])
}

/// Where an entry of the channel at `channel` has its manifest.
pub fn manifest_location(channel: &Location, entry: &Entry) -> Result<Location, SourceError> {
    // A bare manifest's entry names it without its credentials.
    match entry.manifest == channel.recorded() {
        true => Ok(channel.clone()),
        false => channel.join(&entry.manifest),
    }
}

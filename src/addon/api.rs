//! The library's public view of channels and manifests. What is here is promised to stay, so it
//! shows less than the types behind it have.

use serde_json::Value;

use super::channel::{self, Entry};
use super::diagnostic::Diagnostic;
use super::{manifest, range};
use crate::health::{self, Context, Health};
use crate::k8s::object::Object;
use crate::signature::{TrustedKeys, verify};
use crate::sops::{Access, Keys, Recipients};

/// Why a file or a version cannot be read. It never quotes a value of a manifest.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .0.iter().map(Diagnostic::to_string).collect::<Vec<_>>().join("; "))]
pub struct ParseError(Vec<Diagnostic>);

impl ParseError {
    /// Everything that was found wrong.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.0
    }
}

/// A channel file: which addons there are, and where their manifests are.
///
/// ```
/// let channel = channels::Channel::parse(b"
/// kind: Addons
/// spec:
///   addons:
///   - {name: dns, manifest: old.yaml, kubernetesVersion: '<1.33.0'}
///   - {name: dns, manifest: new.yaml, kubernetesVersion: '>=1.33.0'}
/// ")?;
/// assert_eq!(channel.addons().count(), 2);
/// assert_eq!(channel.addons_for("v1.34.1")?[0].manifest(), "new.yaml");
/// # Ok::<(), channels::ParseError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Channel(channel::ChannelFile);

impl Channel {
    /// Reads a file of `kind: Addons`. An error that concerns one addon does not fail the channel,
    /// and is in that addon's [`errors`](Addon::errors).
    pub fn parse(bytes: &[u8]) -> Result<Self, ParseError> {
        channel::parse_channel(bytes).map(Self).map_err(ParseError)
    }

    /// As [`parse`](Self::parse), for a file that one of the `keys` has signed. They are public keys
    /// of OpenSSH or cosign, as `--trust` reads them. The manifests' hashes are left to the caller.
    pub fn parse_signed(bytes: &[u8], keys: &[u8]) -> Result<Self, ParseError> {
        let mut trusted = TrustedKeys::default();
        let verified = trusted.add("the keys", keys);
        let verified = verified.and_then(|()| verify(bytes, &trusted, jiff::Timestamp::now()));
        verified.map_err(|why| ParseError(vec![Diagnostic::new(why)]))?;
        Self::parse(bytes)
    }

    /// Every entry, in the order of the file.
    pub fn addons(&self) -> impl Iterator<Item = Addon<'_>> {
        self.0.entries.iter().map(Addon)
    }

    /// The one entry of each addon that a cluster of this Kubernetes version gets.
    pub fn addons_for(&self, kubernetes_version: &str) -> Result<Vec<Addon<'_>>, ParseError> {
        let version = range::server_version(kubernetes_version)
            .map_err(|error| ParseError(vec![Diagnostic::new(error.to_string())]))?;
        Ok(channel::choose(&self.0.entries, &version)
            .into_iter()
            .map(Addon)
            .collect())
    }

    /// What is probably a mistake, such as an unknown key, and fails nothing.
    pub fn warnings(&self) -> &[Diagnostic] {
        &self.0.warnings
    }
}

/// One entry of a [`Channel`].
#[derive(Clone, Copy, Debug)]
pub struct Addon<'a>(&'a Entry);

impl<'a> Addon<'a> {
    /// The addon's name.
    pub fn name(self) -> &'a str {
        &self.0.name
    }

    /// Where its record is kept, and where its objects go if they name no namespace.
    pub fn namespace(self) -> &'a str {
        &self.0.namespace
    }

    /// Its version, which may be empty.
    pub fn version(self) -> &'a str {
        &self.0.version
    }

    /// The manifest's URL, usually relative to the channel's.
    pub fn manifest(self) -> &'a str {
        &self.0.manifest
    }

    /// The manifest's hash as declared, which may be empty.
    pub fn manifest_hash(self) -> &'a str {
        &self.0.manifest_hash
    }

    /// What is wrong with the entry. With any error, the addon is not applied.
    pub fn errors(self) -> &'a [Diagnostic] {
        &self.0.errors
    }

    /// As [`Health::of`], with the entry's own `health` rules too.
    ///
    /// ```
    /// let channel = channels::Channel::parse(b"
    /// kind: Addons
    /// spec:
    ///   addons:
    ///   - name: db
    ///     manifest: db.yaml
    ///     health: [{group: example.com, kind: Database, ready: .status.endpoint}]
    /// ")?;
    /// let database = serde_json::json!({"apiVersion": "example.com/v1", "kind": "Database"});
    /// assert!(!channel.addons().any(|addon| addon.health_of(&database).is_ready()));
    /// # Ok::<(), channels::ParseError>(())
    /// ```
    pub fn health_of(self, object: &Value) -> Health {
        health::judge(
            object,
            &Context {
                rules: &self.0.health,
                ..Context::default()
            },
        )
    }
}

/// The objects of one addon.
///
/// ```
/// let manifest = channels::Manifest::parse(b"
/// apiVersion: v1
/// kind: ConfigMap
/// metadata: {name: settings}
/// immutable: yes
/// ")?;
/// // Kubernetes reads YAML 1.1, in which `yes` is a boolean.
/// assert!(manifest.objects().all(|object| object["immutable"] == true));
///
/// let error = channels::Manifest::parse(b"apiVersion: v1\nkind: ConfigMap\n").unwrap_err();
/// assert_eq!(error.to_string(), "line 1: the ConfigMap has no `metadata.name`");
/// # Ok::<(), channels::ParseError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Manifest(Vec<Object>);

impl Manifest {
    /// Reads YAML documents or a JSON stream. A file that SOPS has encrypted is an error.
    pub fn parse(bytes: &[u8]) -> Result<Self, ParseError> {
        Ok(Self(manifest::parse(bytes).map_err(ParseError)?.objects))
    }

    /// As [`parse`](Self::parse), but decrypts a SOPS file and checks its MAC. `age_keys` is the
    /// text of a file that `age-keygen` wrote, or of several.
    pub fn decrypt(bytes: &[u8], age_keys: &str) -> Result<Self, ParseError> {
        let Some(recipients) = Recipients::of(bytes) else {
            return Self::parse(bytes);
        };
        let mut keys = Keys::default();
        keys.add("the text of the keys", age_keys.as_bytes());
        let key = recipients.data_key(&keys).map_err(|why| {
            let messages = std::iter::once(why).chain(keys.problems);
            let message = messages.collect::<Vec<_>>().join("; ");
            ParseError(vec![Diagnostic::at(recipients.line, message)])
        })?;
        let parsed = manifest::parse_by(bytes, &Default::default(), &Access::Decrypt(key));
        Ok(Self(parsed.map_err(ParseError)?.objects))
    }

    /// As [`parse`](Self::parse), with the values of an entry and the overrides that a channel has
    /// for it. That may be the entry's own channel.
    pub fn customised(bytes: &[u8], addon: Addon, overrides: &Channel) -> Result<Self, ParseError> {
        let mut entry = addon.0.clone();
        let problems = overrides
            .0
            .overrides
            .attach(&Default::default(), &mut entry);
        if !problems.is_empty() {
            return Err(ParseError(problems));
        }
        let parsed =
            manifest::parse_by(bytes, &entry.values, &Access::Refuse).map_err(ParseError)?;
        match super::overrides::apply(&entry, &parsed, |_| String::new()) {
            Ok((objects, _)) => Ok(Self(objects)),
            Err(problems) => Err(ParseError(problems.into_iter().map(|it| it.1).collect())),
        }
    }

    /// The objects in the order of the file. Lists are flattened, a Secret's `stringData` is folded
    /// into its `data`, and metadata that only the server sets is left out. So are Helm's delete,
    /// rollback and test hooks.
    ///
    /// Two objects may have one name, if their annotations `channels.addons.k8s.io/only-on` or
    /// `helm.sh/hook` give them to different occasions. Both are here, with those annotations.
    pub fn objects(&self) -> impl ExactSizeIterator<Item = Value> {
        self.0.iter().map(Object::value)
    }
}

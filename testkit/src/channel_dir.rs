//! Channels and manifests in a temporary directory.

use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::Scratch;

/// A name that nothing else in this process has, and that is no prefix of another.
pub fn unique(prefix: &str) -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    format!("{prefix}-{:06}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A `manifestHash` as kOps computes it.
pub fn digest(manifest: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(manifest.as_ref().trim_ascii()))
}

/// A ConfigMap whose `data.value` is `value`.
pub fn config_map(namespace: &str, name: &str, value: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"namespace": namespace, "name": name},
        "data": {"value": value},
    })
}

/// A Namespace.
pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// One entry of a channel, with its manifest.
#[derive(Clone)]
pub struct Addon {
    entry: Value,
    file: String,
    manifest: Vec<u8>,
}

impl Addon {
    /// An addon with these bytes as its manifest, and their hash.
    pub fn new(name: &str, manifest: impl Into<Vec<u8>>) -> Self {
        let manifest = manifest.into();
        let hash = digest(&manifest);
        let file = format!("{name}/{}.yaml", &hash[..12]);
        Self {
            entry: json!({"name": name, "manifest": file, "manifestHash": hash}),
            file,
            manifest,
        }
    }

    /// An addon of these objects.
    pub fn of(name: &str, objects: &[Value]) -> Self {
        let documents = objects.iter().map(|object| format!("---\n{object:#}\n"));
        Self::new(name, documents.collect::<String>())
    }

    /// Sets a field of the entry, such as `version` or `prune`.
    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.entry[field] = value.into();
        self
    }

    /// Leaves out the hash. The manifest's path then stays the same whatever its content.
    pub fn without_hash(mut self) -> Self {
        if let Some(entry) = self.entry.as_object_mut() {
            entry.remove("manifestHash");
        }
        self.file.truncate(self.file.rfind('/').unwrap_or(0));
        self.file += "/manifest.yaml";
        self.entry["manifest"] = json!(self.file);
        self
    }

    /// The manifest's path, relative to the channel.
    pub fn file(&self) -> &str {
        &self.file
    }

    /// The manifest's true hash.
    pub fn hash(&self) -> String {
        digest(&self.manifest)
    }
}

/// A directory of channels. It is also a [`Scratch`], for writing any other file.
pub struct ChannelDir(Scratch);

impl ChannelDir {
    /// An empty one.
    pub fn new() -> Self {
        Self(Scratch::create())
    }

    /// Writes or replaces `channel.yaml`, after its manifests. Returns its path.
    pub fn publish(&self, addons: &[Addon]) -> String {
        self.publish_as("channel.yaml", addons)
    }

    /// As [`publish`](Self::publish), under another file name.
    pub fn publish_as(&self, file: &str, addons: &[Addon]) -> String {
        for addon in addons {
            self.write(&addon.file, &addon.manifest);
        }
        let entries: Vec<_> = addons.iter().map(|addon| &addon.entry).collect();
        let channel = json!({
            "kind": "Addons",
            "metadata": {"name": "test"},
            "spec": {"addons": entries},
        });
        let path = self.write(file, format!("{channel:#}\n"));
        path.display().to_string()
    }
}

impl Default for ChannelDir {
    fn default() -> Self {
        Self::new()
    }
}

impl Deref for ChannelDir {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        &self.0
    }
}

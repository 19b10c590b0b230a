//! What Helm keeps of a release, in the objects and in its own storage.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use crate::k8s::metadata::Metadata;
use crate::k8s::object::ObjectId;
use crate::yaml::{self, MAX_FILE_BYTES};

/// Helm finds a release's records by the label `owner=helm`, so with this value it sees none.
pub const RETIRED_OWNER: &str = "retired-by-channels";

/// With the value `true`, it marks a CRD of a chart's `crds/` folder in a manifest. It is never sent.
#[allow(dead_code)]
pub const CRDS_FOLDER_ANNOTATION: &str = "channels.addons.k8s.io/from-crds-folder";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Release {
    pub namespace: String,
    pub name: String,
}

impl Release {
    pub fn of(live: &Metadata) -> Option<Self> {
        let [namespace, name] = ["namespace", "name"].map(|key| {
            live.annotations
                .get(&format!("meta.helm.sh/release-{key}"))
                .cloned()
        });
        let release = Self {
            namespace: namespace?,
            name: name?,
        };
        // They go into a URL, a selector and a command that we print.
        (crate::k8s::names::is_dns_label(&release.namespace)
            && crate::k8s::names::is_key_name(&release.name))
        .then_some(release)
    }

    pub fn selector(&self, owner: &str) -> String {
        format!("owner={owner},name={}", self.name)
    }

    pub fn undo_command(&self) -> String {
        format!(
            "kubectl label secrets,configmaps -n {} -l {} owner=helm --overwrite",
            self.namespace,
            self.selector(RETIRED_OWNER)
        )
    }
}

/// The objects that one stored revision of a release has. `encoded` is base64 of gzip of JSON.
pub fn objects(encoded: &[u8]) -> Option<Vec<ObjectId>> {
    #[derive(Deserialize)]
    struct Stored {
        #[serde(default)]
        manifest: String,
    }
    let (compressed, mut json) = (BASE64_STANDARD.decode(encoded).ok()?, Vec::new());
    flate2::read::GzDecoder::new(&compressed[..])
        .take(MAX_FILE_BYTES as u64)
        .read_to_end(&mut json)
        .ok()?;
    let stored: Stored = serde_json::from_slice(&json).ok()?;
    let mut ids = Vec::new();
    for document in yaml::documents(stored.manifest.as_bytes()) {
        let value = document.ok()?.value;
        match value["items"]
            .as_array()
            .filter(|_| value["metadata"]["name"].is_null())
        {
            Some(items) => ids.extend(items.iter().map(ObjectId::of)),
            None => ids.extend(value["kind"].is_string().then(|| ObjectId::of(&value))),
        }
    }
    Some(ids)
}

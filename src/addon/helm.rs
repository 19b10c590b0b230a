//! What Helm keeps of a release, in the objects and in its own storage.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::k8s::metadata::{Metadata, or_default};
use crate::k8s::object::{Object, ObjectId, items_at, text_at};
use crate::yaml::{self, MAX_FILE_BYTES};

/// Helm finds a release's records by the label `owner=helm`, so with this value it sees none.
pub const RETIRED_OWNER: &str = "retired-by-channels";

/// With the value `true`, it marks a CRD of a chart's `crds/` folder in a manifest. It is never sent.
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

/// Takes the mark off a CRD of a chart's `crds/` folder, and says whether it had one.
pub fn take_crds_folder_mark(object: &mut Object) -> bool {
    if !object.id.is_crd() || !object.mentions(CRDS_FOLDER_ANNOTATION) {
        return false;
    }
    let mut value = object.value();
    let Some(Value::Object(annotations)) = value.pointer_mut("/metadata/annotations") else {
        return false;
    };
    let mark = annotations.remove(CRDS_FOLDER_ANNOTATION);
    if annotations.is_empty()
        && let Some(metadata) = value["metadata"].as_object_mut()
    {
        metadata.remove("annotations");
    }
    *object = object.with_value(&value);
    mark.is_some_and(|it| it == "true")
}

/// One stored revision of a release.
pub struct StoredRevision {
    pub objects: Vec<ObjectId>,
    /// When the release was installed, by the clock of whoever did that.
    pub first_deployed: Option<Timestamp>,
    /// The names of those in the chart's `crds/` folder.
    crds: Vec<String>,
    /// Helm does not store their files.
    has_subcharts: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredJson {
    manifest: String,
    info: Value,
    chart: ChartJson,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ChartJson {
    metadata: Value,
    #[serde(deserialize_with = "or_default")]
    files: Vec<Value>,
}

impl StoredRevision {
    /// `encoded` is base64 of gzip of JSON.
    pub fn decode(encoded: &[u8]) -> Option<Self> {
        let (compressed, mut json) = (BASE64_STANDARD.decode(encoded).ok()?, Vec::new());
        flate2::read::GzDecoder::new(&compressed[..])
            .take(MAX_FILE_BYTES as u64)
            .read_to_end(&mut json)
            .ok()?;
        let stored: StoredJson = serde_json::from_slice(&json).ok()?;
        let files = stored.chart.files.iter();
        let crds = files
            .filter(|file| text_at(file, "/name").starts_with("crds/"))
            .filter_map(|file| ids_in(&BASE64_STANDARD.decode(text_at(file, "/data")).ok()?));
        Some(Self {
            objects: ids_in(stored.manifest.as_bytes())?,
            first_deployed: text_at(&stored.info, "/first_deployed").parse().ok(),
            crds: crds.flatten().map(|id| id.name).collect(),
            has_subcharts: !items_at(&stored.chart.metadata, "/dependencies").is_empty(),
        })
    }

    pub fn may_ship_crd(&self, name: &str) -> bool {
        self.has_subcharts || self.crds.iter().any(|it| it == name)
    }
}

fn ids_in(manifest: &[u8]) -> Option<Vec<ObjectId>> {
    let mut ids = Vec::new();
    for document in yaml::documents(manifest) {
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

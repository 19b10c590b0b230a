//! An artifact's OCI manifest: which layer holds which file.

use std::collections::HashMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::archive::plain_name;
use super::reference::is_digest;

/// Indexes too, or a registry would answer for one that there is no such tag.
pub const ACCEPTED: &str = "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, application/vnd.docker.distribution.manifest.v2+json, application/vnd.docker.distribution.manifest.list.v2+json";

pub const HELM_CONFIG: &str = "application/vnd.cncf.helm.config.v1+json";

/// What the distribution specification has registries accept.
const MAX_BYTES: usize = 4 << 20;
const TITLE: &str = "org.opencontainers.image.title";
const UNPACK: &str = "io.deis.oras.content.unpack";
const HOW_TO_PUSH: &str = "push a channel with `flux push artifact` or `oras push`";

pub struct Layer {
    pub digest: String,
    pub size: u64,
    /// The file that it is, or the directory that it holds, which is empty for the root.
    pub name: String,
    pub is_archive: bool,
}

impl Layer {
    pub fn covers(&self, path: &str) -> bool {
        match path.strip_prefix(&self.name) {
            Some(rest) if self.is_archive => self.name.is_empty() || rest.starts_with('/'),
            Some(rest) => rest.is_empty(),
            None => false,
        }
    }
}

#[derive(Deserialize)]
struct Manifest {
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
    manifests: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Descriptor {
    media_type: String,
    digest: String,
    size: u64,
    annotations: Option<HashMap<String, String>>,
}

impl Descriptor {
    fn annotation(&self, name: &str) -> Option<&str> {
        Some(self.annotations.as_ref()?.get(name)?)
    }
}

/// The layers that hold files.
pub fn layers(bytes: &[u8]) -> Result<Vec<Layer>, String> {
    if bytes.len() > MAX_BYTES {
        return Err("its OCI manifest is larger than the limit of 4 MiB".into());
    }
    let manifest: Manifest = serde_json::from_slice(bytes)
        .map_err(|_| "the registry's answer is not an OCI manifest".to_owned())?;
    if manifest.manifests.is_some() {
        return Err(format!(
            "it is an index, as of an image for several platforms; name one of its artifacts by digest, or {HOW_TO_PUSH}"
        ));
    }
    let descriptors = manifest.layers.unwrap_or_default();
    let has_titles = descriptors.iter().any(|it| it.annotation(TITLE).is_some());
    match manifest.config.unwrap_or_default().media_type.as_str() {
        HELM_CONFIG => {
            return Err(
                "it is a Helm chart; `channels add` renders one into an addon of a channel".into(),
            );
        }
        "application/vnd.oci.image.config.v1+json"
        | "application/vnd.docker.container.image.v1+json"
            if !has_titles =>
        {
            return Err(format!("it is a container image; {HOW_TO_PUSH}"));
        }
        _ => {}
    }
    let mut layers = Vec::new();
    for descriptor in &descriptors {
        let (title, is_archive) = match descriptor.annotation(TITLE) {
            Some(title) => (title, descriptor.annotation(UNPACK) == Some("true")),
            None if descriptor.media_type.ends_with("tar+gzip") => ("", true),
            None => continue,
        };
        let name = plain_name(title).ok_or_else(|| {
            format!("a layer has the path {title:.200}, which leads out of the artifact; push it by a relative path")
        })?;
        if !is_digest(&descriptor.digest) {
            return Err("a layer's digest is not a SHA-256".into());
        }
        layers.push(Layer {
            digest: descriptor.digest.clone(),
            size: descriptor.size,
            name,
            is_archive,
        });
    }
    if layers.is_empty() {
        return Err(format!("the artifact has no files; {HOW_TO_PUSH}"));
    }
    Ok(layers)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_no_artifact_of_files_is_named_for_what_it_is() {
        let digest = format!("sha256:{}", "a".repeat(64));
        let archive =
            json!({"mediaType": "application/vnd.oci.image.layer.v1.tar+gzip", "digest": digest});
        let with_config = |kind: &str| json!({"config": {"mediaType": kind}, "layers": [archive]});
        let file =
            |title, digest| json!({"layers": [{"digest": digest, "annotations": {TITLE: title}}]});
        for (manifest, expected) in [
            (
                with_config("application/vnd.oci.image.config.v1+json"),
                "container image",
            ),
            (
                with_config("application/vnd.cncf.helm.config.v1+json"),
                "Helm chart",
            ),
            (json!({"manifests": []}), "an index"),
            (json!({"layers": null}), "no files"),
            (json!("<html>"), "not an OCI manifest"),
            (file("../a", digest.as_str()), "leads out"),
            (file("a", "../../other/blobs/x"), "not a SHA-256"),
        ] {
            let error = layers(manifest.to_string().as_bytes()).err().unwrap();
            assert!(error.contains(expected), "{error}");
        }
    }
}

//! Writes kOps's records, which are annotations on the addons' Namespaces.

use std::collections::BTreeMap;

use kube::core::params::{Patch, PatchParams};
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use super::Cluster;
use super::request::{METADATA, Request};
use crate::addon::record::AnnotationPatch;
use crate::k8s::api_error::ApiError;
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::OWN_MANAGER;

impl Cluster {
    /// Makes the edits with one request for each namespace. Returns the errors, by namespace.
    pub async fn annotate_namespaces(
        &self,
        patches: impl IntoIterator<Item = AnnotationPatch>,
        dry_run: bool,
    ) -> BTreeMap<String, ApiError> {
        let mut namespaces: BTreeMap<String, Map<String, Value>> = BTreeMap::new();
        for patch in patches {
            let annotations = namespaces.entry(patch.namespace).or_default();
            annotations.insert(patch.annotation, json!(patch.value));
        }
        let params = PatchParams {
            dry_run,
            ..PatchParams::apply(OWN_MANAGER)
        };
        let annotate = async |namespace: &str, annotations| {
            let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
            let request = Request::to(&ApiResource::core("Namespace"), "", METADATA, |api| {
                api.patch(namespace, &params, &patch)
            })?;
            self.call::<IgnoredAny>(&request).await
        };
        let errors = self.each(namespaces, async |(namespace, annotations)| {
            let error = annotate(&namespace, annotations).await.err()?;
            Some((namespace, error))
        });
        errors.await.into_iter().flatten().collect()
    }
}

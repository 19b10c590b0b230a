//! Writes records, attempts and pauses to their Namespaces, or keeps them until admission allows it.

use std::collections::BTreeMap;

use kube::core::params::{Patch, PatchParams};
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use super::Cluster;
use super::objects::unless_absent;
use super::request::{JSON, METADATA, Request};
use crate::addon::due::{self, DueRevision};
use crate::addon::installed::Installation;
use crate::addon::pending::{self, PendingAnnotation};
use crate::addon::record::{AddonKey, AnnotationPatch};
use crate::addon::state::storage::{ConfigMap, STATE_LABEL, config_map_id, head_name};
use crate::k8s::api_error::{ApiError, Rejection};
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::OWN_MANAGER;
use crate::k8s::object::{Object, ObjectId};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Annotated {
    Written,
    Pending,
}

fn by_namespace(
    patches: impl IntoIterator<Item = AnnotationPatch>,
) -> BTreeMap<String, Vec<AnnotationPatch>> {
    let mut groups: BTreeMap<String, Vec<AnnotationPatch>> = BTreeMap::new();
    for patch in patches {
        groups
            .entry(patch.namespace.clone())
            .or_default()
            .push(patch);
    }
    groups
}

fn without(patches: &[AnnotationPatch]) -> Map<String, Value> {
    patches
        .iter()
        .map(|patch| (patch.key(), Value::Null))
        .collect()
}

impl Cluster {
    /// Makes the edits with one request for each namespace, and says how each of those went.
    pub async fn patch_annotations(
        &self,
        patches: Vec<AnnotationPatch>,
    ) -> BTreeMap<String, Result<Annotated, ApiError>> {
        let results = self.each(by_namespace(patches), async |(namespace, patches)| {
            let result = match self.annotate_namespace(&namespace, &patches, false).await {
                Ok(()) if self.shared.has_pending.get() => self
                    .patch_pending(without(&patches))
                    .await
                    .map(|()| Annotated::Written),
                Err(error) if error.is_from_admission() => {
                    self.defer(&namespace, &patches).await.map_err(|_| error)
                }
                written => written.map(|()| Annotated::Written),
            };
            (namespace, result)
        });
        results.await.into_iter().collect()
    }

    async fn annotate_namespace(
        &self,
        namespace: &str,
        patches: &[AnnotationPatch],
        dry_run: bool,
    ) -> Result<(), ApiError> {
        let annotations: Map<_, _> = patches
            .iter()
            .map(|it| (it.annotation.clone(), json!(it.value)))
            .collect();
        let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
        let params = PatchParams {
            dry_run,
            ..PatchParams::apply(OWN_MANAGER)
        };
        let request = Request::to(&ApiResource::core("Namespace"), "", METADATA, |api| {
            api.patch(namespace, &params, &patch)
        })?;
        self.call::<IgnoredAny>(&request).await.map(drop)
    }

    async fn defer(
        &self,
        namespace: &str,
        patches: &[AnnotationPatch],
    ) -> Result<Annotated, ApiError> {
        let live = self
            .metadata(
                &ApiResource::core("Namespace"),
                &ObjectId::of_namespace(namespace),
            )
            .await?
            .unwrap_or_default();
        let text = |patch| PendingAnnotation::new(patch, &live).map(|it| json!(it).to_string());
        let data: Map<_, _> = patches
            .iter()
            .map(|patch| (patch.key(), json!(text(patch))))
            .collect();
        let is_pending = !data.values().all(Value::is_null);
        self.patch_pending(data).await?;
        Ok(if is_pending {
            Annotated::Pending
        } else {
            Annotated::Written
        })
    }

    /// Each annotation has a key of its own, so `pause`, which takes no Lease, overwrites no other.
    async fn patch_pending(&self, data: Map<String, Value>) -> Result<(), ApiError> {
        self.shared
            .has_pending
            .update(|has| has || data.values().any(|it| !it.is_null()));
        self.patch_shared_map(pending::CONFIG_MAP, data).await
    }

    /// Sets or clears the notes of revisions that are due.
    pub async fn note_due(
        &self,
        notes: &BTreeMap<AddonKey, Option<DueRevision>>,
    ) -> Result<(), ApiError> {
        let data = notes.iter().map(|(key, due)| {
            (
                head_name(key),
                json!(due.as_ref().map(|it| json!(it).to_string())),
            )
        });
        self.patch_shared_map(due::CONFIG_MAP, data.collect()).await
    }

    /// Merges into a ConfigMap that exists only while it has a key.
    async fn patch_shared_map(
        &self,
        name: &str,
        mut data: Map<String, Value>,
    ) -> Result<(), ApiError> {
        let (maps, id) = (ApiResource::core("ConfigMap"), config_map_id(name));
        let patch = Patch::Merge(json!({"data": data}));
        let request = Request::to(&maps, &id.namespace, JSON, |api| {
            api.patch(&id.name, &PatchParams::apply(OWN_MANAGER), &patch)
        })?;
        data.retain(|_, value| !value.is_null());
        loop {
            match unless_absent(self.call::<ConfigMap>(&request).await)? {
                Some(ConfigMap { metadata, data }) if data.is_empty() => {
                    return match self
                        .delete(&maps, &id, &metadata.uid, Some(&metadata.resource_version))
                        .await
                    {
                        Err(error) if error.rejection() != Rejection::Conflict => Err(error),
                        _ => Ok(()),
                    };
                }
                None if !data.is_empty() => {
                    let metadata = json!({"name": id.name, "namespace": id.namespace, "labels": {STATE_LABEL: "true"}});
                    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": std::mem::take(&mut data)});
                    self.create_if_absent(&maps, &Object::new(&map, 0)).await?;
                }
                _ => return Ok(()),
            }
        }
    }

    /// Writes the pending annotations that admission now allows, and forgets those that have been
    /// overtaken. Returns whether there are any such.
    pub async fn flush_annotations(&self, installation: &Installation, dry_run: bool) -> bool {
        let (current, overtaken): (Vec<_>, Vec<_>) =
            installation.pending.iter().partition(|(_, counts)| *counts);
        let mut done: Vec<AnnotationPatch> =
            overtaken.iter().map(|(it, _)| it.patch.clone()).collect();
        for (namespace, patches) in by_namespace(current.iter().map(|(it, _)| it.patch.clone())) {
            match self.annotate_namespace(&namespace, &patches, dry_run).await {
                Ok(()) => done.extend(patches),
                Err(error) => tracing::debug!("cannot annotate Namespace {namespace} yet: {error}"),
            }
        }
        if !dry_run
            && !done.is_empty()
            && let Err(error) = self.patch_pending(without(&done)).await
        {
            tracing::warn!(
                "cannot update {}: {error}",
                config_map_id(pending::CONFIG_MAP)
            );
        }
        !done.is_empty()
    }
}

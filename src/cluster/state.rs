//! Reads and writes the records on namespaces, and our state.

use std::collections::BTreeMap;

use kube::core::params::PatchParams;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

use super::Cluster;
use super::lists::Query;
use super::objects::apply_request;
use super::request::METADATA;
use crate::addon::installed::Installation;
use crate::addon::record::{AddonKey, AnnotationPatch};
use crate::addon::state::State;
use crate::addon::state::storage::{self, ConfigMap, STATE_LABEL, STATE_NAMESPACE};
use crate::k8s::api_error::ApiError;
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::OWN_MANAGER;
use crate::k8s::object::Object;

/// Large, so that an idle pass needs one page of each whatever the number of addons.
const PAGE: u32 = 5000;

impl Query {
    pub fn namespaces() -> Self {
        Self {
            page: PAGE,
            ..Self::new(&ApiResource::core("Namespace"), "")
        }
    }

    pub fn states() -> Self {
        Self {
            labels: STATE_LABEL.to_owned(),
            page: PAGE,
            ..Self::new(&ApiResource::core("ConfigMap"), STATE_NAMESPACE)
        }
    }
}

impl Cluster {
    /// Only kOps's records and the annotations beside them.
    pub async fn records(&self) -> Result<Installation, ApiError> {
        let mut installation = Installation::default();
        self.list_metadata(&Query::namespaces(), |namespace| {
            installation.add_namespace(namespace)
        })
        .await?;
        Ok(installation)
    }

    pub async fn installation(&self) -> Result<Installation, ApiError> {
        let mut maps = BTreeMap::new();
        let query = Query {
            whole: true,
            ..Query::states()
        };
        let states = self.list(&query, |map: ConfigMap| {
            drop(maps.insert(map.metadata.name.clone(), map))
        });
        let (mut installation, _) = futures::try_join!(self.records(), states)?;
        installation.add_states(&maps);
        Ok(installation)
    }

    /// Makes the edits with one request for each namespace, and says how each of those went.
    pub async fn patch_annotations(
        &self,
        notes: Vec<AnnotationPatch>,
    ) -> BTreeMap<String, Result<(), ApiError>> {
        let mut by_namespace: BTreeMap<String, Map<String, Value>> = BTreeMap::new();
        for note in notes {
            by_namespace
                .entry(note.namespace)
                .or_default()
                .insert(note.annotation, note.value.into());
        }
        let namespaces = ApiResource::core("Namespace");
        let written = self.each(by_namespace, async |(namespace, annotations)| {
            let result = self
                .patch_metadata(
                    &namespaces,
                    &namespaces.id("", &namespace),
                    OWN_MANAGER,
                    json!({"annotations": annotations}),
                )
                .await;
            (namespace, result)
        });
        written.await.into_iter().collect()
    }

    /// Stores a state. `parts` names the parts that exist, before and after.
    pub async fn write_state(
        &self,
        state: &State,
        parts: &mut Vec<String>,
    ) -> Result<(), ApiError> {
        let (needed, head) = storage::encode(state);
        let write = async |map: &Object| {
            let request = apply_request(
                &ApiResource::core("ConfigMap"),
                map,
                &PatchParams::apply(OWN_MANAGER).force(),
                METADATA,
            )?;
            self.call::<IgnoredAny>(&request).await
        };
        for part in &needed {
            write(part).await?;
            if !parts.contains(&part.id.name) {
                parts.push(part.id.name.clone());
            }
        }
        write(&head).await?;
        for stale in parts
            .extract_if(.., |name| !needed.iter().any(|part| part.id.name == *name))
            .collect::<Vec<_>>()
        {
            self.delete_state_map(&stale).await?;
        }
        Ok(())
    }

    /// The head goes first, as parts without one are harmless and the reverse is corrupt.
    pub async fn delete_state(&self, addon: &AddonKey, parts: &[String]) -> Result<(), ApiError> {
        for name in std::iter::once(&storage::head_name(addon)).chain(parts) {
            self.delete_state_map(name).await?;
        }
        Ok(())
    }

    async fn delete_state_map(&self, name: &str) -> Result<(), ApiError> {
        let (maps, id) = (ApiResource::core("ConfigMap"), storage::config_map_id(name));
        match self.metadata(&maps, &id).await? {
            Some(live) => self.delete(&maps, &id, &live.uid, None).await,
            None => Ok(()),
        }
    }
}

//! Reads what is installed, and writes our state.

use std::collections::BTreeMap;

use kube::core::params::PatchParams;
use serde::de::IgnoredAny;

use super::Cluster;
use super::lists::Query;
use super::objects::apply_request;
use super::request::METADATA;
use crate::addon::installed::Installation;
use crate::addon::pending;
use crate::addon::record::AddonKey;
use crate::addon::state::State;
use crate::addon::state::storage::{self, ConfigMap, STATE_LABEL, STATE_NAMESPACE};
use crate::k8s::api_error::ApiError;
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::{Metadata, OWN_MANAGER};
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
    async fn namespaces(&self) -> Result<Vec<Metadata>, ApiError> {
        let mut namespaces = Vec::new();
        let slim = |Metadata {
                        name,
                        uid,
                        annotations,
                        ..
                    }| Metadata {
            name,
            uid,
            annotations,
            ..Metadata::default()
        };
        self.list_metadata(&Query::namespaces(), |it| namespaces.push(slim(it)))
            .await?;
        Ok(namespaces)
    }

    /// Only kOps's records and the annotations beside them. As with kOps, the right to list Namespaces
    /// is enough.
    pub async fn records(&self) -> Result<Installation, ApiError> {
        let (maps, id) = (
            ApiResource::core("ConfigMap"),
            storage::config_map_id(pending::CONFIG_MAP),
        );
        let (namespaces, pending) =
            futures::join!(self.namespaces(), self.get::<ConfigMap>(&maps, &id));
        let maps = pending.ok().flatten().map(|map| (id.name, map));
        Ok(Installation::new(namespaces?, &maps.into_iter().collect()))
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
        let (namespaces, _) = futures::try_join!(self.namespaces(), states)?;
        self.shared
            .has_pending
            .set(maps.contains_key(pending::CONFIG_MAP));
        Ok(Installation::new(namespaces, &maps))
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

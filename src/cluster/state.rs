//! Reads what is installed, and writes our state.

use std::collections::BTreeMap;

use kube::core::params::{Patch, PatchParams};
use serde_json::{Map, Value, json};

use super::Cluster;
use super::lists::Query;
use super::objects::{CONFLICT_ATTEMPTS, unless_absent};
use super::request::{JSON, METADATA, Request};
use crate::addon::due::DueRevision;
use crate::addon::installed::{Installation, Installed};
use crate::addon::record::{AddonKey, AnnotationPatch};
use crate::addon::state::State;
use crate::addon::state::earlier::{DEFERRED_MAP, DUE_MAP, PAUSED_PREFIX};
use crate::addon::state::storage::{
    self, ConfigMap, DUE_KEY, Data, Head, PAUSED_KEY, READY_KEY, STATE_LABEL, STATE_NAMESPACE,
};
use crate::addon::track::Sighting;
use crate::k8s::api_error::{ApiError, Rejection};
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::{Metadata, OWN_MANAGER, PartialObjectMetadata};

#[derive(Debug, thiserror::Error)]
pub enum StateError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("someone else has changed it")]
    Overtaken,
}

fn maps() -> ApiResource {
    ApiResource::core("ConfigMap")
}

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

    async fn states(&self) -> Result<BTreeMap<String, ConfigMap>, ApiError> {
        let mut maps = BTreeMap::new();
        let query = Query {
            whole: true,
            ..Query::states()
        };
        let keep = |map: ConfigMap| drop(maps.insert(map.metadata.name.clone(), map));
        self.list(&query, keep).await?;
        Ok(maps)
    }

    /// As `installation`, except that, as with kOps, the right to list Namespaces is enough.
    pub async fn records(&self) -> Result<Installation, ApiError> {
        let (namespaces, maps) = futures::join!(self.namespaces(), self.states());
        Ok(self.noting_decrypted(Installation::new(namespaces?, &maps.unwrap_or_default())))
    }

    pub async fn installation(&self) -> Result<Installation, ApiError> {
        let began = std::time::Instant::now();
        let (namespaces, maps) = futures::try_join!(self.namespaces(), self.states())?;
        let installation = self.noting_decrypted(Installation::new(namespaces, &maps));
        if let Some(observer) = &*self.shared.observer.borrow() {
            observer(&installation, began);
        }
        Ok(installation)
    }

    fn noting_decrypted(&self, installation: Installation) -> Installation {
        for state in installation.addons.values().filter_map(|it| it.state()) {
            self.note_decrypted(state.ever_decrypted());
        }
        installation
    }

    /// Stores a state, unless someone has stored another since `head` was read. A pause that has
    /// come meanwhile stops it too, if it `heeds_pause`. `paused` is stored along with it.
    pub async fn write_state(
        &self,
        state: &State,
        head: &mut Head,
        paused: bool,
        heeds_pause: bool,
    ) -> Result<(), StateError> {
        let (parts, mut data) = storage::encode(state);
        for part in &parts {
            if !head.parts.contains(&part.id.name) {
                self.create_if_absent(&maps(), part).await?;
                head.parts.push(part.id.name.clone());
            }
        }
        if paused && head.paused.is_none() {
            data.insert(PAUSED_KEY.to_owned(), "true".to_owned());
        }
        self.write_head(&state.addon, data, head, heeds_pause)
            .await?;
        let is_unused = |name: &mut String| parts.iter().all(|part| part.id.name != *name);
        for unused in Vec::from_iter(head.parts.extract_if(.., is_unused)) {
            // The state is stored whatever becomes of this, and the next write tries again.
            if let Err(error) = self.delete_part(&unused).await {
                tracing::debug!("cannot delete {}: {error}", storage::config_map_id(&unused));
            }
        }
        Ok(())
    }

    async fn write_head(
        &self,
        addon: &AddonKey,
        data: Data,
        head: &mut Head,
        heeds_pause: bool,
    ) -> Result<(), StateError> {
        let (name, content) = (storage::head_name(addon), storage::digest(addon, &data));
        for _ in 0..CONFLICT_ATTEMPTS {
            let written = match &head.version {
                Some((_, version)) => {
                    let mut patch = storage::config_map(addon, &name, &data).value();
                    patch["metadata"]["resourceVersion"] = json!(version);
                    // It does what a merge patch would, and costs the server a quarter less.
                    let request = patch_request(&name, Patch::Strategic(patch), METADATA)?;
                    self.call::<PartialObjectMetadata>(&request).await
                }
                None => self.create_head(addon, &data).await,
            };
            match written {
                Ok(PartialObjectMetadata { metadata }) => {
                    head.version = Some((metadata.uid, metadata.resource_version));
                    head.content.clone_from(&content);
                }
                // It may be our own write, whose reply was lost, or only a pause or a note.
                Err(error) if error.rejection() == Rejection::Conflict || error.is_absence() => {
                    let live = self.get(&maps(), &storage::config_map_id(&name)).await?;
                    let live = live.map(|map| Head::of(addon, &map)).unwrap_or_default();
                    let is_paused = heeds_pause && live.paused == Some(true);
                    if live.content != content && (live.content != head.content || is_paused) {
                        break;
                    }
                    head.version = live.version;
                    head.content = live.content;
                }
                Err(error) => return Err(error.into()),
            }
            if head.content == content {
                head.has_lifecycle = true;
                return Ok(());
            }
        }
        Err(StateError::Overtaken)
    }

    async fn create_head(
        &self,
        addon: &AddonKey,
        data: &Data,
    ) -> Result<PartialObjectMetadata, ApiError> {
        let map = storage::config_map(addon, &storage::head_name(addon), data);
        self.create_own(&maps(), &map).await
    }

    /// The head goes first, as parts without one are harmless and the reverse is corrupt.
    pub async fn delete_state(&self, addon: &AddonKey, head: &Head) -> Result<(), ApiError> {
        if let Some((uid, _)) = &head.version {
            let id = storage::config_map_id(&storage::head_name(addon));
            self.delete(&maps(), &id, uid, None).await?;
        }
        for name in &head.parts {
            self.delete_part(name).await?;
        }
        Ok(())
    }

    async fn delete_part(&self, name: &str) -> Result<(), ApiError> {
        let id = storage::config_map_id(name);
        match self.metadata(&maps(), &id).await? {
            Some(live) => self.delete(&maps(), &id, &live.uid, None).await,
            None => Ok(()),
        }
    }

    pub async fn set_paused(
        &self,
        addon: &AddonKey,
        installed: &Installed,
        paused: bool,
    ) -> Result<(), ApiError> {
        let mut value = paused.then_some(true);
        if !paused && installed.obsolete.is_paused {
            let annotation = AnnotationPatch::removing(PAUSED_PREFIX, addon);
            let is_refused = !self
                .annotate_namespaces([annotation], false)
                .await
                .is_empty();
            let keys = &installed.obsolete.keys;
            // The addon's own key overrules what cannot be removed here.
            if is_refused || keys.iter().any(|(map, _)| *map == DEFERRED_MAP) {
                value = Some(false);
            }
        }
        self.write_beside_state(addon, PAUSED_KEY, value.map(|it| it.to_string()))
            .await
    }

    /// Sets or clears the pause or the note, which stand beside an addon's state and leave that as
    /// it is. The ConfigMap of an addon with no state exists only while it has one of them.
    async fn write_beside_state(
        &self,
        addon: &AddonKey,
        key: &'static str,
        value: Option<String>,
    ) -> Result<(), ApiError> {
        let name = storage::head_name(addon);
        let request = patch_request(&name, Patch::Merge(json!({"data": {key: value}})), JSON)?;
        let is_unused = |map: &ConfigMap| {
            storage::digest(addon, &map.data).is_empty()
                && !map.data.contains_key(PAUSED_KEY)
                && !map.data.contains_key(DUE_KEY)
        };
        match (
            unless_absent(self.call::<ConfigMap>(&request).await)?,
            value,
        ) {
            (Some(map), _) if is_unused(&map) => self.delete_unless_changed(&map).await,
            (None, Some(value)) => {
                let mut data = storage::without_state(addon);
                data.insert(key.to_owned(), value);
                match self.create_head(addon, &data).await {
                    Err(error) if error.rejection() == Rejection::Conflict => {
                        self.call(&request).await
                    }
                    created => created,
                }
                .map(drop)
            }
            _ => Ok(()),
        }
    }

    /// An addon that has been removed meanwhile is left so.
    pub async fn write_sighting(&self, addon: &AddonKey, it: &Sighting) -> Result<(), ApiError> {
        let patch = json!({"data": {READY_KEY: json!(it).to_string()}});
        let request = patch_request(&storage::head_name(addon), Patch::Merge(patch), METADATA)?;
        unless_absent(self.call::<PartialObjectMetadata>(&request).await).map(drop)
    }

    /// Sets or clears notes of due revisions, each with whether the addon has one in the shared
    /// ConfigMap. No step depends on them, so a failure is only logged.
    pub async fn write_notes(&self, notes: BTreeMap<AddonKey, (Option<DueRevision>, bool)>) {
        let write = async |(addon, (note, is_shared)): (AddonKey, (Option<DueRevision>, bool))| {
            let text = note.map(|note| json!(note).to_string());
            let mut written = self.write_beside_state(&addon, DUE_KEY, text).await;
            if is_shared && written.is_ok() {
                written = self
                    .remove_shared_keys(DUE_MAP, vec![storage::head_name(&addon)])
                    .await;
            }
            if let Err(error) = written {
                tracing::debug!(
                    "cannot note what is due for {:?}, for `status` to show: {error}",
                    addon.name
                );
            }
        };
        self.each(notes, write).await;
    }

    /// Removes keys from a ConfigMap that addons shared, and the ConfigMap with its last key.
    pub async fn remove_shared_keys(&self, name: &str, keys: Vec<String>) -> Result<(), ApiError> {
        let data: Map<_, _> = keys.into_iter().map(|key| (key, Value::Null)).collect();
        let request = patch_request(name, Patch::Merge(json!({"data": data})), JSON)?;
        match unless_absent(self.call::<ConfigMap>(&request).await)? {
            Some(map) if map.data.is_empty() => self.delete_unless_changed(&map).await,
            _ => Ok(()),
        }
    }

    async fn delete_unless_changed(&self, map: &ConfigMap) -> Result<(), ApiError> {
        let Metadata {
            name,
            uid,
            resource_version,
            ..
        } = &map.metadata;
        let id = storage::config_map_id(name);
        match self.delete(&maps(), &id, uid, Some(resource_version)).await {
            Err(error) if error.rejection() == Rejection::Conflict => Ok(()),
            deleted => deleted,
        }
    }
}

fn patch_request(
    name: &str,
    patch: Patch<Value>,
    accept: &'static str,
) -> Result<Request, ApiError> {
    Request::to(&maps(), STATE_NAMESPACE, accept, |api| {
        api.patch(name, &PatchParams::apply(OWN_MANAGER), &patch)
    })
}

//! Moves a CRD's objects to its storage version, so that older versions can be dropped.
//!
//! Every step can be repeated, so a run that is interrupted is simply run again.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::cluster::lists::Query;
use crate::cluster::objects::unless_absent;
use crate::cluster::{Cluster, PROPAGATION};
use crate::k8s::api_error::{ApiError, Rejection};
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::{Metadata, OWN_MANAGER, PartialObjectMetadata};
use crate::k8s::object::{ObjectId, items_at};
use crate::k8s::schema;
use crate::plan::ownership;

/// How many failures end a run. A webhook that refuses one object probably refuses all.
const MAX_FAILURES: usize = 20;

#[derive(Debug, thiserror::Error)]
pub enum MigrationError {
    #[error("there is no {0}; `kubectl get crds` lists those that there are")]
    NotFound(ObjectId),
    #[error("{0} serves no version, so its objects cannot be read")]
    NotServed(ObjectId),
    #[error(
        "{0} changed during the migration, so status.storedVersions is left as it is; run this again"
    )]
    Changed(ObjectId),
    #[error(transparent)]
    Api(#[from] ApiError),
}

pub struct Migration {
    pub crd: ObjectId,
    /// The version at which objects are read and written. It is the storage version if that is served.
    pub resource: ApiResource,
    pub storage_version: String,
    /// The other versions at which objects may be stored.
    pub old_versions: Vec<String>,
    spec: Value,
}

#[derive(Default)]
pub struct Tally {
    pub objects: usize,
    /// Those that are, or would be, written.
    pub rewritten: usize,
    pub failures: Vec<(ObjectId, ApiError)>,
}

impl Migration {
    pub async fn of(cluster: &Cluster, name: &str) -> Result<Self, MigrationError> {
        let id = ApiResource::crds().id("", name);
        let crd: Value = cluster
            .get(&ApiResource::crds(), &id)
            .await?
            .ok_or_else(|| MigrationError::NotFound(id.clone()))?;
        // The states say which objects hold decrypted values, which a refusal must not quote.
        // Whoever may not read them can migrate all the same.
        drop(cluster.installation().await);
        let storage = schema::storage_version(&crd);
        let resource = ApiResource::defined_by(&crd)
            .into_iter()
            .max_by_key(|it| it.version == storage);
        let stored = items_at(&crd, "/status/storedVersions")
            .iter()
            .filter_map(Value::as_str);
        Ok(Self {
            resource: resource.ok_or_else(|| MigrationError::NotServed(id.clone()))?,
            storage_version: storage.to_owned(),
            old_versions: stored
                .filter(|it| *it != storage)
                .map(str::to_owned)
                .collect(),
            spec: crd["spec"].clone(),
            crd: id,
        })
    }

    /// Goes through the objects a page at a time, and if `write` rewrites them.
    pub async fn visit(
        &self,
        cluster: &Cluster,
        write: bool,
        progress: impl Fn(&Tally),
    ) -> Result<Tally, ApiError> {
        if write {
            self.await_storage_version(cluster).await;
        }
        let (query, version) = (Query::new(&self.resource, ""), self.resource.api_version());
        let (mut tally, mut after) = (Tally::default(), String::new());
        loop {
            let (objects, next) = match cluster
                .next_page::<PartialObjectMetadata>(&query, &after)
                .await
            {
                // The list has expired, and the server offers to go on from there in a newer one.
                Err(error) if error.status().is_some_and(|status| status.code == 410) => {
                    after = error
                        .status()
                        .and_then(|it| it.metadata.clone()?.continue_)
                        .ok_or(error)?;
                    continue;
                }
                page => page?,
            };
            tally.objects += objects.len();
            let due = objects.iter().map(|it| &it.metadata).filter(|live| {
                !self.old_versions.is_empty() || ownership::at_version(live, &version).is_some()
            });
            let results = cluster.each(due, async |live| {
                let id = self.resource.id(&live.namespace, &live.name);
                if write {
                    self.rewrite(cluster, &id, live)
                        .await
                        .map_err(|error| (id, error))
                } else {
                    Ok(())
                }
            });
            for result in results.await {
                match result {
                    Ok(()) => tally.rewritten += 1,
                    Err(failure) => tally.failures.push(failure),
                }
            }
            if next.is_empty() || tally.failures.len() >= MAX_FAILURES {
                return Ok(tally);
            }
            progress(&tally);
            after = next;
        }
    }

    /// The server stores what it is given at the storage version, even if a patch changes nothing.
    async fn rewrite(
        &self,
        cluster: &Cluster,
        id: &ObjectId,
        live: &Metadata,
    ) -> Result<(), ApiError> {
        let version = self.resource.api_version();
        if ownership::at_version(live, &version).is_some() {
            // After a conflict there may be nothing left to rewrite, and the write is still needed.
            let entries = |live: &Metadata| {
                Some(
                    ownership::at_version(live, &version)
                        .unwrap_or_else(|| live.managed_fields.clone()),
                )
            };
            return cluster
                .rewrite_managers(&self.resource, id, live, entries)
                .await;
        }
        unless_absent(
            cluster
                .patch_metadata(&self.resource, id, OWN_MANAGER, json!({}))
                .await,
        )
        .map(drop)
    }

    /// A server that has yet to see a new storage version would store the objects at the old one.
    /// Discovery's hash of it is not promised to stay, so this waits for a moment at most.
    async fn await_storage_version(&self, cluster: &Cluster) {
        let ApiResource { group, kind, .. } = &self.resource;
        let hash = STANDARD
            .encode(&Sha256::digest(format!("{group}/{}/{kind}", self.storage_version))[..8]);
        let is_current = async || {
            cluster
                .listing(&self.resource)
                .await
                .ok()??
                .storage_version_hash
                .filter(|it| *it == hash)
        };
        cluster.poll(2 * PROPAGATION, is_current).await;
    }

    /// Records that every object is at the storage version.
    pub async fn trim_stored_versions(&self, cluster: &Cluster) -> Result<(), MigrationError> {
        let crds = ApiResource::crds();
        loop {
            let crd: Value = cluster.get(&crds, &self.crd).await?.unwrap_or_default();
            // A controller may inject a `caBundle` meanwhile, which changes no version.
            if crd["spec"]["versions"] != self.spec["versions"] {
                return Err(MigrationError::Changed(self.crd.clone()));
            }
            let metadata = json!({"resourceVersion": crd["metadata"]["resourceVersion"]});
            match cluster
                .patch_status(
                    &crds,
                    &self.crd,
                    json!({"metadata": metadata, "status": {"storedVersions": [self.storage_version]}}),
                )
                .await
            {
                Err(error) if error.rejection() == Rejection::Conflict => {}
                done => return Ok(done?),
            }
        }
    }
}

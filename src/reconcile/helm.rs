//! Reads Helm's storage, and retires a release by relabelling it there.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::execution::Execution;
use super::progress::Phase;
use crate::addon::helm::{RETIRED_OWNER, Release, StoredRevision};
use crate::cluster::Cluster;
use crate::cluster::lists::Query;
use crate::k8s::api_error::ApiError;
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::OWN_MANAGER;
use crate::k8s::object::{ObjectId, text_at};
use crate::plan::error::{Error, Problem, Step};
use crate::plan::outcome::Event;
use crate::plan::{Plan, StoredRelease};

pub async fn read(cluster: &Cluster, plan: &Plan) -> Vec<Vec<Option<StoredRelease>>> {
    let unreadable = |error| {
        Some(StoredRelease {
            records: Vec::new(),
            objects: Err(format!("Helm's records cannot be read: {error}")),
        })
    };
    let of_addon = async |addon: &crate::plan::AddonPlan| {
        cluster
            .each(&addon.helm, async |it| {
                read_one(cluster, &it.release)
                    .await
                    .unwrap_or_else(unreadable)
            })
            .await
    };
    cluster.each(&plan.addons, of_addon).await
}

/// `None` if Helm has no such release, or has uninstalled it.
pub async fn read_one(
    cluster: &Cluster,
    release: &Release,
) -> Result<Option<StoredRelease>, ApiError> {
    let mut records: Vec<(u64, String, ObjectId)> = Vec::new();
    for resource in ["Secret", "ConfigMap"].map(ApiResource::core) {
        let query = Query {
            labels: release.selector("helm"),
            ..Query::new(&resource, &release.namespace)
        };
        let note = |live: crate::k8s::metadata::Metadata| {
            let label = |key| live.labels.get(key).cloned().unwrap_or_default();
            records.push((
                label("version").parse().unwrap_or(0),
                label("status"),
                resource.id(&live.namespace, &live.name),
            ));
        };
        cluster.list_metadata(&query, note).await?;
    }
    records.sort();
    let Some((newest, status, _)) = records
        .last()
        .filter(|(_, status, _)| status != "uninstalled")
    else {
        return Ok(None);
    };
    let is_busy = status.starts_with("pending") || status == "uninstalling";
    let mut objects = if is_busy {
        Err(format!("Helm is at work on it ({status})"))
    } else {
        Ok(Vec::new())
    };
    // After a failed upgrade, the cluster has objects of both revisions.
    for (.., id) in records
        .iter()
        .filter(|(version, status, _)| version == newest || status == "deployed")
    {
        let revision = read_revision(cluster, id).await?;
        let ids = (revision.map(|it| it.objects))
            .ok_or_else(|| format!("{id} is not in a form that we know"));
        objects = objects.and_then(|all| Ok([all, ids?].concat()));
    }
    Ok(Some(StoredRelease {
        records: records.into_iter().map(|(.., id)| id).collect(),
        objects,
    }))
}

/// `None` if the record has gone, or is not in a form that we know.
pub async fn read_revision(
    cluster: &Cluster,
    id: &ObjectId,
) -> Result<Option<StoredRevision>, ApiError> {
    let record = cluster.get(&ApiResource::core(&id.kind), id).await?;
    let record: Value = record.unwrap_or_default();
    let text = text_at(&record, "/data/release");
    let encoded = if id.is_secret() {
        BASE64_STANDARD.decode(text).unwrap_or_default()
    } else {
        text.into()
    };
    Ok(StoredRevision::decode(&encoded))
}

impl Execution<'_> {
    /// The newest record goes last, so a run that is cut short leaves the release as it was.
    pub async fn retire_helm_releases(&mut self) {
        for (addon, progress) in self.plan.addons.iter().zip(&mut self.progress) {
            let is_applied = progress.phase == Phase::Begun
                && progress.may_go_on()
                && progress.prerequisite_errors.is_empty();
            for takeover in addon.helm.iter().filter(|it| it.retires && is_applied) {
                let release = &takeover.release;
                let relabel = async {
                    for id in &takeover.records {
                        self.writer
                            .patch_metadata(
                                &ApiResource::core(&id.kind),
                                id,
                                OWN_MANAGER,
                                json!({"labels": {"owner": RETIRED_OWNER}}),
                            )
                            .await?;
                    }
                    Ok::<(), ApiError>(())
                };
                match relabel.await {
                    Ok(()) => progress.events.push(Event::Retired(release.clone())),
                    Err(error) => {
                        let problem = Problem::Request(Step::Retire(release.name.clone()), error);
                        progress.errors.push(Error::of_addon(&addon.key, problem));
                    }
                }
            }
        }
    }
}

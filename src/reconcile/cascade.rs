//! Looks inside a Namespace or a CRD before it is deleted.

use serde_json::Value;

use super::apply::PROPAGATION;
use crate::addon::record::{AddonKey, RECORD_PREFIX};
use crate::cluster::Cluster;
use crate::cluster::lists::Query;
use crate::k8s::api_error::{ApiError, Rejection};
use crate::k8s::discovery::ApiResource;
use crate::k8s::object::ObjectId;
use crate::plan::live::ListError;
use crate::plan::prune::cascade::{CascadeError, Cascades, Contents, Dependent};

pub async fn read(cluster: &Cluster, containers: Vec<&ObjectId>) -> Cascades {
    let mut cascades = Cascades::default();
    for id in containers {
        cascades.0.insert(id.clone(), contents(cluster, id).await);
    }
    cascades
}

async fn contents(cluster: &Cluster, container: &ObjectId) -> Result<Contents, CascadeError> {
    let (mut contents, mut queries) = (Contents::default(), Vec::new());
    if container.is_namespace() {
        let live = cluster
            .metadata(&ApiResource::core("Namespace"), container)
            .await?
            .unwrap_or_default();
        let names = live
            .annotations
            .keys()
            .filter_map(|key| key.strip_prefix(RECORD_PREFIX));
        contents.records = names
            .map(|name| AddonKey::new(&container.name, name))
            .collect();
        // Afresh: this pass may have added kinds or deleted them.
        let discovery = cluster.full_discovery().await?;
        let kinds = discovery
            .stored_kinds()
            .map_err(ApiError::from)?
            .into_iter();
        queries.extend(
            kinds
                .filter(|it| it.namespaced)
                .map(|it| Query::new(it, &container.name)),
        );
    } else if let Some(crd) = cluster
        .get::<Value>(&ApiResource::crds(), container)
        .await?
    {
        let kind = ApiResource::defined_by(&crd)
            .into_iter()
            .next()
            .ok_or(CascadeError::NoVersionServed)?;
        queries.push(Query::new(&kind, ""));
        contents.kind = Some(kind);
    }
    for listed in cluster
        .each(&queries, async |query| list(cluster, query).await)
        .await
    {
        contents.dependents.extend(listed?);
    }
    Ok(contents)
}

async fn list(cluster: &Cluster, query: &Query) -> Result<Vec<Dependent>, ListError> {
    let (resource, mut dependents) = (&query.resource, Vec::new());
    let listed = cluster
        .list_metadata(query, |live| {
            dependents.push(Dependent::new(
                resource.id(&live.namespace, &live.name),
                live,
            ))
        })
        .await;
    match listed {
        Err(error)
            if error.rejection() != Rejection::NotFound
                || !has_just_gone(cluster, resource).await =>
        {
            Err(ListError {
                kind: resource.kind.clone(),
                error,
            })
        }
        _ => Ok(dependents),
    }
}

/// Discovery lists the kind of a deleted CRD for a moment longer.
async fn has_just_gone(cluster: &Cluster, resource: &ApiResource) -> bool {
    let is_unserved = async || {
        let discovery = cluster.discovery().await.ok()?;
        matches!(
            discovery.find(&resource.group, &resource.kind, ""),
            Ok(None)
        )
        .then_some(())
    };
    cluster.poll(PROPAGATION, is_unserved).await.is_some()
}

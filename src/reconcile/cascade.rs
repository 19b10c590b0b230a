//! Lists what deleting some objects could take along, with each kind listed once.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::addon::record::{AddonKey, RECORD_PREFIX};
use crate::cluster::lists::Query;
use crate::cluster::{Cluster, PROPAGATION};
use crate::k8s::api_error::{ApiError, Rejection};
use crate::k8s::discovery::ApiResource;
use crate::k8s::object::ObjectId;
use crate::plan::prune::cascade::{CascadeError, Cascades, Container, Dependent, is_container};

/// With more namespaces than this, each kind is listed across the cluster.
const FEW_NAMESPACES: usize = 2;

/// Reads what the Namespaces and CRDs among `deletes` hold, and if `with_owned` what any may own.
pub async fn read(cluster: &Cluster, deletes: &[&ObjectId], with_owned: bool) -> Cascades {
    let _reading = cluster.activities().begin(
        "",
        "looking for objects that the deletes would take along".to_owned(),
    );
    let mut cascades = Cascades::default();
    let containers: Vec<&ObjectId> = deletes
        .iter()
        .copied()
        .filter(|id| is_container(id))
        .collect();
    let read = cluster.each(&containers, async |id| {
        ((*id).clone(), container(cluster, id).await)
    });
    cascades.containers = read.await.into_iter().collect();
    let defined = cascades
        .containers
        .values()
        .flatten()
        .filter_map(|it| it.kind.as_ref());
    let mut queries: Vec<Query> = defined.map(|kind| Query::new(kind, "")).collect();

    let emptied: BTreeSet<&str> = containers
        .iter()
        .filter(|id| id.is_namespace())
        .map(|id| id.name.as_str())
        .collect();
    // An object owns others only in its own namespace. One that has none can own them anywhere.
    let mut searched: BTreeSet<&str> = deletes
        .iter()
        .filter(|_| with_owned)
        .map(|id| id.namespace.as_str())
        .collect();
    searched.extend(&emptied);
    if !searched.is_empty() {
        // Afresh: this pass may have added kinds or deleted them.
        let discovery = cluster.full_discovery().await;
        let complete = discovery
            .as_ref()
            .map_err(ApiError::clone)
            .and_then(|it| Ok(it.stored_kinds()?));
        if let Err(error) = complete {
            let namespaces = cascades
                .containers
                .iter_mut()
                .filter(|(id, _)| id.is_namespace());
            namespaces.for_each(|(_, read)| *read = Err(error.clone().into()));
        }
        for kind in discovery.iter().flat_map(|it| it.available_kinds()) {
            if !queries.iter().any(|query| {
                (&query.resource.group, &query.resource.kind) == (&kind.group, &kind.kind)
            }) {
                queries.extend(scope(kind, &emptied, &searched).map(|it| Query::new(kind, it)));
            }
        }
        cascades.undiscovered = discovery.err();
    }
    let lists = cluster.each(&queries, async |query| {
        let mut dependents = Vec::new();
        let listed = cluster.list_metadata(query, |live| {
            let id = query.resource.id(&live.namespace, &live.name);
            if !live.owner_references.is_empty()
                || containers.iter().any(|it| cascades.holds(it, &id))
            {
                dependents.push(Dependent::new(id, live));
            }
        });
        match listed.await {
            Err(error)
                if error.rejection() != Rejection::NotFound
                    || !has_just_gone(cluster, &query.resource).await =>
            {
                Err((query.resource.clone(), error))
            }
            _ => Ok(dependents),
        }
    });
    for list in lists.await {
        match list {
            Ok(dependents) => cascades.dependents.extend(dependents),
            Err(unlisted) => cascades.unlisted.push(unlisted),
        }
    }
    cascades
}

/// The namespaces in which to list a kind. An empty one stands for all.
fn scope<'a>(
    kind: &ApiResource,
    emptied: &BTreeSet<&'a str>,
    searched: &BTreeSet<&'a str>,
) -> impl Iterator<Item = &'a str> {
    let namespaces = match (kind.group.as_str(), kind.kind.as_str()) {
        ("" | "events.k8s.io", "Event") => BTreeSet::new(),
        // There are many, and they own only the claims that are meant to go with them.
        ("", "Pod") => emptied.clone(),
        _ if !kind.namespaced && !searched.contains("") => BTreeSet::new(),
        _ => searched.clone(),
    };
    match namespaces.len() > FEW_NAMESPACES || namespaces.contains("") {
        true => BTreeSet::from([""]).into_iter(),
        false => namespaces.into_iter(),
    }
}

async fn container(cluster: &Cluster, id: &ObjectId) -> Result<Container, CascadeError> {
    let mut container = Container::default();
    if id.is_namespace() {
        let live = cluster
            .metadata(&ApiResource::core("Namespace"), id)
            .await?
            .unwrap_or_default();
        let names = live
            .annotations
            .keys()
            .filter_map(|key| key.strip_prefix(RECORD_PREFIX));
        container.records = names.map(|name| AddonKey::new(&id.name, name)).collect();
    } else if let Some(crd) = cluster.get::<Value>(&ApiResource::crds(), id).await? {
        let kind = ApiResource::defined_by(&crd).into_iter().next();
        container.kind = Some(kind.ok_or(CascadeError::NoVersionServed)?);
    }
    Ok(container)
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

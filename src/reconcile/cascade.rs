//! Looks inside a Namespace or a CRD before it is deleted.

use std::collections::HashSet;

use serde_json::Value;

use crate::addon::record::{AddonKey, RECORD_PREFIX};
use crate::cluster::Cluster;
use crate::cluster::lists::Query;
use crate::k8s::api_error::Rejection;
use crate::k8s::discovery::ApiResource;
use crate::k8s::object::ObjectId;
use crate::plan::prune::cascade::{self, Dependent, PendingDeletes};
use crate::plan::prune::{Guard, PruneDecision};
use crate::plan::{Action, Plan};

pub fn is_container(id: &ObjectId) -> bool {
    id.is_namespace() || id.is_crd()
}

/// Keeps the Namespaces and CRDs that hold anything which the plan does not delete.
pub async fn spare_occupied(cluster: &Cluster, plan: &mut Plan) {
    let mut doomed = plan.departed.clone();
    let mut containers = Vec::new();
    for (a, addon) in plan
        .addons
        .iter()
        .enumerate()
        .filter(|(_, addon)| addon.errors.is_empty())
    {
        for (p, pruning) in addon.prunings.iter().enumerate() {
            let PruneDecision::Delete { uid } = &pruning.disposal else {
                continue;
            };
            doomed.insert(uid.clone(), pruning.id.clone());
            containers.extend(is_container(&pruning.id).then_some((a, p)));
        }
    }
    let ours: HashSet<String> = doomed.keys().cloned().collect();
    let leaving = plan
        .addons
        .iter()
        .filter(|addon| addon.action == Action::Remove)
        .map(|addon| addon.key.clone())
        .collect();
    for (a, p) in containers {
        let id = &plan.addons[a].prunings[p].id;
        let kept = inspect(cluster, plan, id, &leaving, &mut doomed).await;
        plan.addons[a].spare(p, kept);
    }
    // The look just before the delete counts our own objects only once they have really gone.
    plan.departed
        .extend(doomed.into_iter().filter(|(uid, _)| !ours.contains(uid)));
}

/// Why `container` must stay, if it must. What cannot be seen counts as there.
pub async fn inspect(
    cluster: &Cluster,
    plan: &Plan,
    container: &ObjectId,
    leaving: &HashSet<AddonKey>,
    doomed: &mut PendingDeletes,
) -> Option<Guard> {
    let blind = |why: String| Guard::Deferred(format!("cannot tell what it holds: {why}"));
    let queries = match queries(cluster, plan, container, leaving).await {
        Ok(Ok(queries)) => queries,
        Ok(Err(guard)) => return Some(guard),
        Err(why) => return Some(blind(why)),
    };
    let lists = cluster.each(queries, async |query| {
        let mut dependents = Vec::new();
        let listed = cluster
            .list_metadata(&query, |live| {
                dependents.push(Dependent::new(
                    query.resource.id(&live.namespace, &live.name),
                    live,
                ))
            })
            .await;
        match listed {
            Err(error)
                if error.rejection() != Rejection::NotFound
                    || !has_just_gone(cluster, &query.resource).await =>
            {
                Err(format!("{}: {error}", query.resource.kind))
            }
            _ => Ok(dependents),
        }
    });
    match lists.await.into_iter().collect::<Result<Vec<_>, _>>() {
        Ok(lists) => cascade::occupied(&lists.into_iter().flatten().collect::<Vec<_>>(), doomed),
        Err(why) => Some(blind(why)),
    }
}

/// Discovery lists the kind of a deleted CRD for a moment longer.
async fn has_just_gone(cluster: &Cluster, resource: &ApiResource) -> bool {
    let is_unserved = async || {
        matches!(
            cluster
                .discovery()
                .await
                .ok()?
                .find(&resource.group, &resource.kind, ""),
            Ok(None)
        )
        .then_some(())
    };
    cluster
        .poll(super::apply::PROPAGATION, is_unserved)
        .await
        .is_some()
}

/// The lists that show what is inside, or a reason to stay that needs none.
async fn queries(
    cluster: &Cluster,
    plan: &Plan,
    container: &ObjectId,
    leaving: &HashSet<AddonKey>,
) -> Result<Result<Vec<Query>, Guard>, String> {
    if container.is_crd() {
        let Some(crd) = cluster
            .get::<Value>(&ApiResource::crds(), container)
            .await
            .map_err(|error| error.to_string())?
        else {
            return Ok(Ok(Vec::new()));
        };
        let Some(resource) = ApiResource::defined_by(&crd).into_iter().next() else {
            return Ok(Err(Guard::HoldsOthers(
                "objects that cannot be listed, if any, as it serves no version".to_owned(),
            )));
        };
        let needed = cascade::needed(
            container,
            Some((&resource.group, &resource.kind)),
            &plan.declared,
        );
        return Ok(needed.map_or_else(|| Ok(vec![Query::new(&resource, "")]), Err));
    }
    let live = cluster
        .metadata(&ApiResource::core("Namespace"), container)
        .await
        .map_err(|error| error.to_string())?
        .unwrap_or_default();
    let recorded = live
        .annotations
        .keys()
        .filter_map(|key| key.strip_prefix(RECORD_PREFIX))
        .map(|name| AddonKey::new(&container.name, name));
    let to_be_recorded = plan.recorded_in(&container.name).cloned();
    if let Some(addon) = recorded
        .chain(to_be_recorded)
        .find(|addon| !leaving.contains(addon))
    {
        return Ok(Err(Guard::HoldsOthers(format!(
            "the record of addon {:?}",
            addon.name
        ))));
    }
    if let Some(guard) = cascade::needed(container, None, &plan.declared) {
        return Ok(Err(guard));
    }
    // Afresh: this pass may have added kinds or deleted them.
    let discovery = cluster
        .full_discovery()
        .await
        .map_err(|error| error.to_string())?;
    let kinds = discovery
        .stored_kinds()
        .map_err(|error| error.to_string())?;
    Ok(Ok(kinds
        .into_iter()
        .filter(|resource| resource.namespaced)
        .map(|resource| Query::new(resource, &container.name))
        .collect()))
}

//! The two cases in which something must be deleted before an apply can succeed. In both, the
//! replacement is first shown to be valid.

use std::collections::HashSet;

use serde_json::Value;

use crate::cluster::Cluster;
use crate::k8s::api_error::{ApiError, Rejection};
use crate::k8s::object::{Object, items_at, text_at};
use crate::plan::explain;
use crate::plan::prune::{self, Case, Declared, PruneDecision, PruneReason};
use crate::plan::{AddonPlan, ApplyOp, PruneOp};

/// A Service that is to be pruned, and the position of its addon and its pruning.
#[derive(Clone)]
pub struct PrunedService {
    pub at: (usize, usize),
    pruning: PruneOp,
}

pub fn doomed_services<'a>(
    addons: impl Iterator<Item = (usize, &'a AddonPlan)>,
) -> Vec<PrunedService> {
    let prunings = addons.flat_map(|(a, addon)| {
        addon
            .prunings
            .iter()
            .enumerate()
            .map(move |(p, pruning)| ((a, p), pruning))
    });
    let services = prunings
        .filter(|(_, pruning)| pruning.deletes() && pruning.id.group_kind() == ("", "Service"));
    services
        .map(|(at, pruning)| PrunedService {
            at,
            pruning: pruning.clone(),
        })
        .collect()
}

/// The ports and addresses that only one Service can have.
fn allocations(service: &Value) -> HashSet<String> {
    let spec = &service["spec"];
    let node_ports = items_at(spec, "/ports")
        .iter()
        .map(|port| &port["nodePort"]);
    let all = node_ports
        .chain(items_at(spec, "/clusterIPs"))
        .chain([&spec["clusterIP"], &spec["healthCheckNodePort"]]);
    all.filter(|value| !value.is_null() && *value != "None" && *value != "" && *value != 0)
        .map(Value::to_string)
        .collect()
}

/// The Service with no allocation but those in `kept`.
fn without_allocations(service: &Object, kept: &HashSet<String>) -> Object {
    let mut value = service.value();
    let freed = &allocations(&value) - kept;
    let is_freed = |value: &Value| freed.contains(&value.get(0).unwrap_or(value).to_string());
    if let Some(spec) = value.get_mut("spec").and_then(Value::as_object_mut) {
        spec.retain(|field, value| {
            !(["clusterIP", "clusterIPs", "healthCheckNodePort"].contains(&field.as_str())
                && is_freed(value))
        });
        let ports = spec
            .get_mut("ports")
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten();
        for port in ports.filter_map(Value::as_object_mut) {
            port.retain(|field, value| !(field == "nodePort" && is_freed(value)));
        }
    }
    Object::new(&value, service.line)
}

/// The Services whose pruning would let `step` through, or why there is no such way.
pub async fn holders(
    cluster: &Cluster,
    step: &ApplyOp,
    error: &ApiError,
    doomed: &[PrunedService],
) -> Result<Vec<PrunedService>, String> {
    let refusal = |error: &ApiError| explain::refusal(error, &step.object, step.live.as_ref());
    let mut wanted = allocations(&step.object.value());
    let mut holders = Vec::new();
    for service in doomed {
        let live = cluster
            .get::<Value>(&service.pruning.resource, &service.pruning.id)
            .await
            .map_err(|error| refusal(&error))?;
        let held = allocations(&live.unwrap_or_default());
        if !held.is_disjoint(&wanted) {
            wanted.retain(|allocation| !held.contains(allocation));
            holders.push(service.clone());
        }
    }
    if holders.is_empty() {
        return Err(refusal(error));
    }
    // The server allocates before it validates, so the conflict may hide other errors.
    let freed = without_allocations(&step.object, &wanted);
    cluster
        .dry_run_apply(&step.resource, &freed, false)
        .await
        .map_err(|error| refusal(&error))?;
    Ok(holders)
}

/// Whether the object may be deleted and made again. If so, returns its UID.
pub async fn check_recreate(
    cluster: &Cluster,
    step: &ApplyOp,
    error: &ApiError,
) -> Result<String, String> {
    let (id, fields) = (&step.object.id, explain::immutable_fields(error));
    let not = |why: &dyn std::fmt::Display| {
        format!("{fields}, and `recreate` does not replace the object: {why}")
    };
    let live = cluster
        .metadata(&step.resource, id)
        .await
        .map_err(|error| not(&error))?
        .ok_or_else(|| not(&"it has just been deleted"))?;
    if let PruneDecision::Keep(guard) = prune::verdict(&Case {
        id,
        live: &live,
        claim: PruneReason::Selector,
        declared: &Declared::new(),
    }) {
        return Err(not(&guard));
    }
    if id.group_kind() == ("apps", "StatefulSet") {
        let whole = cluster
            .get::<Value>(&step.resource, id)
            .await
            .map_err(|error| not(&error))?
            .unwrap_or_default();
        if text_at(
            &whole,
            "/spec/persistentVolumeClaimRetentionPolicy/whenDeleted",
        ) == "Delete"
        {
            return Err(not(
                &"its persistentVolumeClaimRetentionPolicy would delete its claims with it",
            ));
        }
    }
    let mut checked = cluster.dry_run_create(&step.resource, &step.object).await;
    if checked
        .as_ref()
        .is_err_and(|error| error.rejection() == Rejection::Allocated)
    {
        let own = allocations(
            &cluster
                .get::<Value>(&step.resource, id)
                .await
                .map_err(|error| not(&error))?
                .unwrap_or_default(),
        );
        let others = &allocations(&step.object.value()) - &own;
        checked = cluster
            .dry_run_create(&step.resource, &without_allocations(&step.object, &others))
            .await;
    }
    checked.map_err(|error| not(&format!("the replacement would be rejected too: {error}")))?;
    Ok(live.uid)
}

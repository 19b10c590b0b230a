//! The two cases in which something must be deleted before an apply can succeed. In both, the
//! replacement is first shown to be valid.

use std::collections::HashSet;

use serde_json::Value;

use crate::cluster::Cluster;
use crate::k8s::api_error::{ApiError, Rejection};
use crate::k8s::metadata::Metadata;
use crate::k8s::object::{Object, items_at, text_at};
use crate::plan::error::{Problem, RecreateError};
use crate::plan::prune::{self, Guard};
use crate::plan::{ApplyOp, OpIndex, Plan, explain};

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
    service.with_value(&value)
}

/// The Services whose pruning would let `op` through, among the addons that `may_prune`.
pub async fn holders(
    cluster: &Cluster,
    plan: &Plan,
    op: &ApplyOp,
    error: &ApiError,
    may_prune: impl Fn(usize) -> bool,
) -> Result<Vec<OpIndex>, Problem> {
    let mut wanted = allocations(&op.object.value());
    let mut holders = Vec::new();
    for at in plan.find_prunes(|(a, _), op| {
        may_prune(a) && op.deletes() && op.id.group_kind() == ("", "Service")
    }) {
        let service = plan.prune(at);
        let live = cluster.get::<Value>(&service.resource, &service.id).await;
        let held = allocations(&live?.unwrap_or_default());
        if !held.is_disjoint(&wanted) {
            wanted.retain(|allocation| !held.contains(allocation));
            holders.push(at);
        }
    }
    if holders.is_empty() {
        return Err(error.clone().into());
    }
    // The server allocates before it validates, so the conflict may hide other errors.
    let freed = without_allocations(&op.object, &wanted);
    cluster.dry_run_apply(&op.resource, &freed, false).await?;
    Ok(holders)
}

/// Whether the object may be deleted and made again. If so, returns its UID.
pub async fn check_recreate(
    cluster: &Cluster,
    op: &ApplyOp,
    error: &ApiError,
) -> Result<String, Problem> {
    let check = async {
        let id = &op.object.id;
        let whole = cluster
            .get::<Value>(&op.resource, id)
            .await?
            .ok_or(RecreateError::Gone)?;
        let live = Metadata::of(&whole);
        if op.entry.found {
            return Err(RecreateError::Kept(Guard::Found));
        }
        if let Some(guard) = prune::keeps(id, &live) {
            return Err(RecreateError::Kept(guard));
        }
        if id.group_kind() == ("apps", "StatefulSet")
            && text_at(
                &whole,
                "/spec/persistentVolumeClaimRetentionPolicy/whenDeleted",
            ) == "Delete"
        {
            return Err(RecreateError::DeletesClaims);
        }
        let mut checked = cluster.dry_run_create(&op.resource, &op.object).await;
        if checked
            .as_ref()
            .is_err_and(|error| error.rejection() == Rejection::Allocated)
        {
            let others = &allocations(&op.object.value()) - &allocations(&whole);
            checked = cluster
                .dry_run_create(&op.resource, &without_allocations(&op.object, &others))
                .await;
        }
        checked.map(|()| live.uid).map_err(RecreateError::Rejected)
    };
    check
        .await
        .map_err(|why| Problem::NotRecreated(explain::immutable_fields(error), why))
}

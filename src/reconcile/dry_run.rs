//! Dry runs, so that an upgrade that the server would reject is never begun.

use std::collections::HashMap;

use serde_json::Value;

use super::conflicts;
use super::reconciler::Depth;
use super::send::{check_creation, try_apply};
use crate::addon::overrides::ignore;
use crate::cluster::Cluster;
use crate::k8s::api_error::{ApiError, Rejection};
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::Metadata;
use crate::k8s::object::{Object, ObjectId};
use crate::k8s::schema;
use crate::plan::decide::Action;
use crate::plan::diff::{MaskedDiff, Masking};
use crate::plan::dry_run::{Cure, DryRun, PlannedWrites, Warning};
use crate::plan::object_diff::{DiffDetail, ObjectDiff};
use crate::plan::order::Stage;
use crate::plan::predict;
use crate::plan::read_only::{CLOSED, NO_DRY_RUN};
use crate::plan::{AddonPlan, ApplyOp, Change, OpIndex, Plan, Policy, PruneOp, Purpose, existing};

type Results = Vec<(OpIndex, DryRun, Option<ObjectDiff>)>;

/// With `--strict`, every object is tried, for what the server warns of.
pub async fn applies(
    cluster: &Cluster,
    plan: &Plan,
    depth: Depth,
    policy: &Policy,
) -> (Results, Vec<(OpIndex, Warning)>) {
    let strict = policy.strict;
    let ops = plan.find_applies(|(a, _), op| match (&plan.addons[a], depth) {
        _ if strict || depth == Depth::Diff => true,
        (addon, Depth::Apply) if !addon.is_waiting() => {
            addon.is_all_or_nothing() || op.purpose == Purpose::Hook
        }
        (addon, _) => {
            op.live.is_some() && (addon.may_recreate(op) || addon.action == Action::RollBack)
        }
    });
    if ops.is_empty() {
        return Default::default();
    }
    let writes = [false, true].map(|waits| PlannedWrites::of(plan, waits));
    let run = async |cluster: &Cluster, at: OpIndex| {
        let (addon, op, with_diff) = (&plan.addons[at.0], plan.apply(at), depth == Depth::Diff);
        let writes = &writes[usize::from(addon.is_waiting())];
        if plan.closed.contains(&op.object.id) {
            let creation = || ObjectDiff::of_creation(&op.object, policy.diff_detail);
            let diff = op.live.is_none().then(creation);
            return (at, DryRun::Inconclusive(CLOSED.to_owned()), diff);
        }
        let refused = async |error: ApiError| match with_diff && error.is_unauthorised() {
            true => DryRun::Inconclusive(NO_DRY_RUN.to_owned()),
            false => judge(cluster, plan, addon, op, writes, &error).await,
        };
        let _memory = if with_diff {
            cluster.reserve(&op.object).await
        } else {
            None
        };
        let (verdict, result) = match writes.rules_out(op) {
            Some(why) => {
                if strict && op.served {
                    // The server warns of a deprecated API before it looks for the Namespace.
                    drop(cluster.dry_run_apply(&op.resource, &op.object, false).await);
                }
                (DryRun::Inconclusive(why.to_owned()), None)
            }
            None if op.change == Change::Recreate => match check_creation(cluster, op).await {
                Ok(()) => (DryRun::Accepted, None),
                Err(error) => (refused(error).await, None),
            },
            None => match try_apply(cluster, op, with_diff && op.live.is_some()).await {
                Ok((verdict, result)) => (verdict, Some(result)),
                Err(error) => (refused(error).await, None),
            },
        };
        match (depth, verdict) {
            (_, DryRun::Rejected(why))
                if addon.action == Action::RollBack && why.is_unchangeable() =>
            {
                (at, DryRun::Rejected(why), None)
            }
            // Whoever may only read can still ask what is due.
            (Depth::Outline, DryRun::Rejected(why)) => {
                (at, DryRun::Inconclusive(why.to_string()), None)
            }
            (Depth::Outline | Depth::Apply, verdict) => (at, verdict, None),
            (Depth::Diff, verdict) => {
                match (diff(cluster, op, result, policy.diff_detail).await, verdict) {
                    (Err(error), DryRun::Accepted) => (
                        at,
                        DryRun::Inconclusive(format!("it cannot be read: {error}")),
                        None,
                    ),
                    // With no dry run either, nothing at all would be known of it.
                    (Err(error), DryRun::Inconclusive(why)) if why == NO_DRY_RUN => {
                        (at, DryRun::Rejected(error.into()), None)
                    }
                    (diff, verdict) => (at, verdict, diff.ok()),
                }
            }
        }
    };
    let (mut results, mut warnings) = (Vec::new(), plan.deprecated_by_new_crds());
    for (result, texts) in cluster
        .each_counted(
            "checking with dry runs",
            ops,
            |at| &plan.addons[at.0].key.name,
            async |at| cluster.with_warnings(async |it| run(it, at).await).await,
        )
        .await
    {
        let is_known = |text: &String| {
            warnings.iter().any(|(at, it)| {
                *at == result.0
                    && matches!(it, Warning::Deprecation(known) if text.starts_with(known))
            })
        };
        let texts: Vec<String> = texts.into_iter().filter(|text| !is_known(text)).collect();
        warnings.extend(
            texts
                .into_iter()
                .map(|text| (result.0, Warning::from_server(text))),
        );
        results.push(result);
    }
    (results, warnings)
}

/// What disowning each object would change.
pub async fn disownings(
    cluster: &Cluster,
    plan: &Plan,
    detail: DiffDetail,
) -> Vec<(OpIndex, Result<ObjectDiff, ApiError>)> {
    let disown = async |op: &PruneOp| {
        let live: Value = cluster.get(&op.resource, &op.id).await?.unwrap_or_default();
        let result = cluster
            .update(
                &op.resource,
                &op.id,
                &existing::disowned(live.clone()),
                true,
            )
            .await?;
        Ok(ObjectDiff::new(
            &op.id,
            MaskedDiff::new(
                Masking::new(&op.id, cluster.is_decrypted(&op.id)),
                live,
                result,
            ),
            detail,
        ))
    };
    let ops = plan.find_prunes(|_, op| op.writes() && !op.deletes());
    cluster
        .each(ops, async |at| (at, disown(plan.prune(at)).await))
        .await
}

/// What correcting each drifted object would change.
pub async fn drift(
    cluster: &Cluster,
    plan: &Plan,
    detail: DiffDetail,
) -> HashMap<ObjectId, ObjectDiff> {
    let drift = plan.addons.iter().flat_map(|addon| &addon.drift);
    let ops = drift
        .filter_map(|drifted| drifted.preview.as_ref())
        .filter(|op| op.live.is_some());
    let diffs = cluster.each(ops, async |op| {
        let _memory = cluster.reserve(&op.object).await;
        let result = try_apply(cluster, op, true).await.map(|(_, result)| result);
        Some((
            op.object.id.clone(),
            diff(cluster, op, result.ok(), detail).await.ok()?,
        ))
    });
    diffs.await.into_iter().flatten().collect()
}

async fn judge(
    cluster: &Cluster,
    plan: &Plan,
    addon: &AddonPlan,
    op: &ApplyOp,
    writes: &PlannedWrites,
    error: &ApiError,
) -> DryRun {
    if let Some(why) = writes.inconclusive(op, error) {
        return DryRun::Inconclusive(why);
    }
    let result = match error.rejection() {
        Rejection::Immutable if addon.may_recreate(op) => {
            conflicts::check_recreate(cluster, op, error)
                .await
                .map(|_| DryRun::Recreate)
        }
        Rejection::Allocated => {
            let holders = conflicts::holders(cluster, plan, op, error, |a| {
                addon.is_waiting() || plan.addons[a].is_active()
            });
            holders.await.map(|_| {
                DryRun::Inconclusive(
                    "it needs a port or address that the prune will free".to_owned(),
                )
            })
        }
        _ => Err(error.clone().into()),
    };
    match (result, addon.hook_before(op)) {
        (Ok(verdict), _) => verdict,
        (Err(_), Some(hook)) if may_be_cured(cluster, addon, op, error).await => {
            DryRun::Inconclusive(format!(
                "the {} hook {} runs first, and a dry run fails for now: {error}",
                hook.event, hook.hook.object.id
            ))
        }
        (Err(problem), _) => DryRun::Rejected(addon.explain(op, problem)),
    }
}

/// The plan that follows the hooks tries the object again.
async fn may_be_cured(
    cluster: &Cluster,
    addon: &AddonPlan,
    op: &ApplyOp,
    error: &ApiError,
) -> bool {
    match Cure::of(addon, op, error) {
        Cure::Possible => true,
        Cure::IfItCouldBeCreated => match check_creation(cluster, op).await {
            Ok(()) => true,
            // A Service holds its own ports and address until it has gone.
            Err(error) => error.rejection() == Rejection::Allocated,
        },
        Cure::Impossible => false,
    }
}

async fn diff(
    cluster: &Cluster,
    op: &ApplyOp,
    result: Option<Value>,
    detail: DiffDetail,
) -> Result<ObjectDiff, ApiError> {
    let id = &op.object.id;
    // A large CRD is not held parsed twice over.
    let result = result.map(|result| Object::new(&result, 0));
    let live = match op.live {
        Some(_) => cluster.get(&op.resource, id).await?,
        None => None,
    };
    let masked = match (live, result) {
        (Some(live), Some(result)) => {
            MaskedDiff::lazily(Masking::of(&op.object), live, || result.value())
        }
        (Some(live), None) => {
            let declared = ignore::with_live_values(&op.object, &op.ignored, &live).value();
            if op.change == Change::Recreate {
                MaskedDiff::estimated(Masking::of(&op.object), &live, declared)
            } else {
                let result = predicted(cluster, op, &live, declared).await;
                MaskedDiff::new(Masking::of(&op.object), live, result)
            }
        }
        (None, _) => return Ok(ObjectDiff::of_creation(&op.object, detail)),
    };
    Ok(ObjectDiff::new(id, masked, detail))
}

/// What the apply would leave, for when no dry run says so.
async fn predicted(cluster: &Cluster, op: &ApplyOp, live: &Value, declared: Value) -> Value {
    let crd: Option<Value> = match Stage::of(&op.object.id) {
        Stage::Custom => {
            let crd = cluster
                .get(&ApiResource::crds(), &op.resource.crd_id())
                .await;
            Some(crd.ok().flatten().unwrap_or_default())
        }
        _ => None,
    };
    let schema = (crd.as_ref()).map(|crd| schema::of_version(crd, &op.resource.version));
    let metadata = Metadata::of(live);
    let handed_over = op.handover.as_ref().and_then(|it| it.entries(&metadata));
    let managers = handed_over.unwrap_or(metadata.managed_fields);
    predict::applied(live, &managers, &declared, schema)
}

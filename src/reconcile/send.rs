//! Sending one object, in earnest or as a dry run, where that depends on what the server has.

use serde_json::{Value, json};

use crate::addon::channel::did_you_mean;
use crate::addon::overrides::ignore::with_live_values;
use crate::cluster::Cluster;
use crate::k8s::api_error::{ApiError, Rejection};
use crate::k8s::discovery::ApiResource;
use crate::k8s::field_path::FieldPath;
use crate::k8s::fields::field_names;
use crate::k8s::metadata::Metadata;
use crate::k8s::object::Object;
use crate::k8s::schema;
use crate::plan::ApplyOp;
use crate::plan::dry_run::DryRun;
use crate::plan::order::Stage;
use crate::plan::ownership::Handover;

/// No object has this `resourceVersion`, and a creation ignores it. So an apply with it only creates.
const ABSENT: &str = "1";

/// Sends the object. A field that the server does not know is told the nearest that it does.
pub async fn send<T>(
    cluster: &Cluster,
    op: &ApplyOp,
    send: impl AsyncFn(&Object) -> Result<T, ApiError>,
) -> Result<T, ApiError> {
    let error = match send_with_live_values(cluster, op, send).await {
        Err(error) => error,
        sent => return sent,
    };
    let hint = async {
        let mut path = field_names(error.unknown_field()?);
        let (typed, api) = (path.pop()?, cluster.open_api(&op.resource).await.ok()?);
        Some(did_you_mean(&typed, api.fields(&op.resource.kind, &path)?))
    };
    let hint = Box::pin(hint).await.unwrap_or_default();
    Err(error.with_hint(&hint))
}

/// Sends the object with the live values of its ignored fields, unless they have changed since.
async fn send_with_live_values<T>(
    cluster: &Cluster,
    op: &ApplyOp,
    send: impl AsyncFn(&Object) -> Result<T, ApiError>,
) -> Result<T, ApiError> {
    if op.ignored.is_empty() {
        return send_without_nulls(cluster, op, &op.object, &send).await;
    }
    let attempt = async || {
        let (mut value, version) = match cluster.get(&op.resource, &op.object.id).await? {
            Some(live) => (
                as_sent(op, &live),
                live["metadata"]["resourceVersion"].clone(),
            ),
            None => (op.object.value(), json!(ABSENT)),
        };
        if let Some(Value::Object(metadata)) = value.get_mut("metadata") {
            metadata.insert("resourceVersion".to_owned(), version);
            metadata.remove("managedFields");
        }
        send_without_nulls(cluster, op, &op.object.with_value(&value), &send).await
    };
    again_on_conflict(cluster, attempt).await
}

fn as_sent(op: &ApplyOp, live: &Value) -> Value {
    with_live_values(&op.object, &op.ignored, live).value()
}

/// Repeats a read and the write that depends on it, for as long as one request may take.
async fn again_on_conflict<T>(
    cluster: &Cluster,
    attempt: impl AsyncFn() -> Result<T, ApiError>,
) -> Result<T, ApiError> {
    let is_conflict = |error: &ApiError| error.rejection() == Rejection::Conflict;
    let settled = async || Some(attempt().await).filter(|it| !it.as_ref().is_err_and(is_conflict));
    match cluster.poll(cluster.timeout(), settled).await {
        Some(result) => result,
        None => attempt().await,
    }
}

fn blames_fields(error: &ApiError) -> bool {
    error.rejection() == Rejection::Invalid && !error.causes().is_empty()
}

/// Sends a custom resource again without the nulls that its schema does not allow. Client-side
/// apply drops those. Other nulls may mean something, and stay.
async fn send_without_nulls<T>(
    cluster: &Cluster,
    op: &ApplyOp,
    object: &Object,
    send: &impl AsyncFn(&Object) -> Result<T, ApiError>,
) -> Result<T, ApiError> {
    let is_invalid =
        |error: &ApiError| Stage::of(&op.object.id) == Stage::Custom && blames_fields(error);
    let mut error = match send(object).await {
        Err(error) if is_invalid(&error) => error,
        result => return result,
    };
    let mut value = object.value();
    while schema::remove_nulls(&mut value, "", &|path| {
        error.causes().iter().any(|cause| cause.field == path)
    }) {
        error = match send(&op.object.with_value(&value)).await {
            Err(error) if is_invalid(&error) => error,
            result => return result,
        };
    }
    // A rule's message can be anything, so only the CRD shows that it is about a change.
    if op.live.is_some()
        && let Ok(Some(crd)) = cluster
            .get::<Value>(&ApiResource::crds(), &op.resource.crd_id())
            .await
    {
        let schema = schema::of_version(&crd, &op.resource.version);
        let mut marked = error.clone();
        marked.mark_transition_rules(|cause| schema::has_transition_rule(schema, &cause.field));
        // Other rules may report at the same place, and they would refuse a new object too.
        if marked.rejection() == Rejection::Immutable
            && cluster
                .dry_run_create(&op.resource, &op.object)
                .await
                .is_ok()
        {
            error = marked;
        }
    }
    Err(error)
}

/// Whether the server would make the object, were its name free.
pub async fn check_creation(cluster: &Cluster, op: &ApplyOp) -> Result<(), ApiError> {
    let create = async |object: &Object| cluster.dry_run_create(&op.resource, object).await;
    send_without_nulls(cluster, op, &op.object, &create).await
}

/// Takes over what the apply has to remove.
pub async fn hand_over(cluster: &Cluster, op: &ApplyOp) -> Result<(), ApiError> {
    match handover(cluster, op).await? {
        Some((handover, live)) => rewrite_managers(cluster, op, &handover, live).await,
        None => Ok(()),
    }
}

/// Takes over what has made an apply invalid, if a dry run finds that. Says whether it did.
pub async fn clears_obstacles(
    cluster: &Cluster,
    op: &ApplyOp,
    error: &ApiError,
) -> Result<bool, ApiError> {
    if let Some(live) = op.live.as_ref().filter(|_| blames_fields(error))
        && let Ok((DryRun::WithRemnants(handover), _)) = try_apply(cluster, op, false).await
    {
        rewrite_managers(cluster, op, &handover, live).await?;
        return Ok(true);
    }
    Ok(false)
}

async fn rewrite_managers(
    cluster: &Cluster,
    op: &ApplyOp,
    handover: &Handover,
    live: &Metadata,
) -> Result<(), ApiError> {
    let (id, planned) = (&op.object.id, op.handover.as_ref());
    // A correction of drift has no dry run, so its plan could not name these.
    for note in &handover.notes[planned.map_or(0, |it| it.notes.len())..] {
        tracing::warn!("{id}: {note}");
    }
    cluster
        .rewrite_managers(&op.resource, id, live, |live| handover.entries(live))
        .await
}

/// The plan's handover, with the list items whose keys someone has changed. Only values show those.
async fn handover<'a>(
    cluster: &Cluster,
    op: &'a ApplyOp,
) -> Result<Option<(Handover, &'a Metadata)>, ApiError> {
    let (Some(planned), Some(metadata)) = (&op.handover, &op.live) else {
        return Ok(None);
    };
    let mut handover = Handover::clone(planned);
    if handover.may_have_rekeyed_items(metadata)
        && let Some(live) = cluster.get(&op.resource, &op.object.id).await?
    {
        let items = handover.rekeyed_items(&live, &as_sent(op, &live));
        handover = handover.removing(items, metadata);
    }
    Ok(Some((handover, metadata)))
}

/// A dry run cannot change `managedFields` first, as the real apply does. Where that matters, the
/// result is worked out here, and the server defaults and validates it as an update.
pub async fn try_apply(
    cluster: &Cluster,
    op: &ApplyOp,
    whole: bool,
) -> Result<(DryRun, Value), ApiError> {
    let apply = async |object: &Object| cluster.dry_run_apply(&op.resource, object, whole).await;
    let plain = match send(cluster, op, apply).await {
        Err(error) if !blames_fields(&error) => return Err(error),
        plain => plain,
    };
    let handover = handover(cluster, op).await?;
    let Some((handover, live)) =
        handover.filter(|(it, live)| plain.is_err() || it.entries(live).is_some())
    else {
        return plain.map(|result| (DryRun::Accepted, result));
    };
    match again_on_conflict(cluster, async || predict(cluster, op, &handover).await).await {
        Ok((obstacles, result)) => {
            let mut handover = handover.removing(obstacles, live);
            if plain.is_err() && handover.notes.is_empty() {
                let note = "fields that would make it invalid are taken over, and go";
                handover.notes.push(note.to_owned());
            }
            match handover.entries(live) {
                Some(_) => Ok((DryRun::WithRemnants(Box::new(handover)), result)),
                None => plain.map(|result| (DryRun::Accepted, result)),
            }
        }
        // Only the server's own verdict on the apply may block an upgrade.
        Err(error) => {
            let why = format!("its fields are yet to be taken over: {error}");
            plain.map(|result| (DryRun::Inconclusive(why), result))
        }
    }
}

/// The fewest parts that have to go for the apply to be valid, and the object that it then leaves.
async fn predict(
    cluster: &Cluster,
    op: &ApplyOp,
    handover: &Handover,
) -> Result<(Vec<FieldPath>, Value), ApiError> {
    let id = &op.object.id;
    let live: Value = cluster.get(&op.resource, id).await?.unwrap_or_default();
    let sent = as_sent(op, &live);
    let merge = async |object: &Object| cluster.dry_run_merge(&op.resource, object).await;
    let merged = match send(cluster, op, merge).await {
        Ok(mut merged) => {
            handover.remove_dropped(&mut merged, &sent);
            merged
        }
        Err(error) if blames_fields(&error) => handover.estimate(&live, &sent),
        Err(error) => return Err(error),
    };
    let without = |parts: &[FieldPath]| {
        let mut object = merged.clone();
        parts.iter().for_each(|part| part.remove_from(&mut object));
        object
    };
    let mut parts = Vec::new();
    let mut result = loop {
        let (object, known) = (without(&parts), parts.len());
        let error = match cluster.update(&op.resource, id, &object, true).await {
            Err(error) if blames_fields(&error) => error,
            result => break result?,
        };
        for suspect in handover.suspects(&live, &sent, &object, &error) {
            if !parts.contains(&suspect) {
                parts.push(suspect);
            }
        }
        if parts.len() == known {
            return Err(error);
        }
    };
    for index in (0..parts.len()).rev() {
        let mut fewer = parts.clone();
        fewer.remove(index);
        match cluster
            .update(&op.resource, id, &without(&fewer), true)
            .await
        {
            Ok(kept) => {
                parts = fewer;
                result = kept;
            }
            Err(error) if blames_fields(&error) => {}
            Err(error) => return Err(error),
        }
    }
    Ok((parts, result))
}

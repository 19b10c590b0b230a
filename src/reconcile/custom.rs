//! Sending an object whose content depends on the server: for its ignored fields, or because the
//! first refusal of a custom resource may not be the last word.

use serde_json::Value;

use crate::addon::overrides::ignore::with_live_values;
use crate::cluster::Cluster;
use crate::k8s::api_error::{ApiError, Rejection};
use crate::k8s::discovery::ApiResource;
use crate::k8s::object::Object;
use crate::k8s::schema;
use crate::plan::ApplyOp;
use crate::plan::order::Stage;

/// Sends the object, in earnest or as a dry run, and again without the nulls that its schema does
/// not allow. Client-side apply drops those. Other nulls may mean something, and stay.
pub async fn send<T>(
    cluster: &Cluster,
    op: &ApplyOp,
    send: impl AsyncFn(&Object) -> Result<T, ApiError>,
) -> Result<T, ApiError> {
    let is_invalid = |error: &ApiError| {
        Stage::of(&op.object.id) == Stage::Custom
            && error.rejection() == Rejection::Invalid
            && !error.causes().is_empty()
    };
    // Read at the last moment, so that as little as possible can have changed.
    let live = match op.live.is_some() && !op.ignored.is_empty() {
        true => cluster.get::<Value>(&op.resource, &op.object.id).await?,
        false => None,
    };
    let merged = live.map(|live| with_live_values(&op.object, &op.ignored, &live));
    let object = merged.as_ref().unwrap_or(&op.object);
    let mut error = match send(object).await {
        Err(error) if is_invalid(&error) => error,
        result => return result,
    };
    let mut value = object.value();
    while schema::remove_nulls(&mut value, "", &|path| {
        error.causes().iter().any(|cause| cause.field == path)
    }) {
        error = match send(&Object::new(&value, op.object.line)).await {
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

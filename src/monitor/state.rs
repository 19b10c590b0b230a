//! Notices when a record or a state changes, whoever changes it.

use std::collections::BTreeMap;
use std::convert::Infallible;

use super::backoff::with_backoff;
use crate::cluster::Cluster;
use crate::cluster::lists::Query;
use crate::k8s::api_error::ApiError;
use crate::k8s::metadata::{Metadata, PartialObjectMetadata};

pub async fn follow(cluster: Cluster, changed: impl Fn()) {
    let follow = async |query: Query| {
        with_backoff(true, async || {
            let Err(error) = watch(&cluster, &query, &changed).await;
            tracing::debug!("watching {}: {error}", query.resource.plural);
            // Reading the state again is also how the supervisor learns that it cannot be read.
            changed();
        })
        .await;
    };
    futures::join!(follow(Query::namespaces()), follow(Query::states()));
}

async fn watch(
    cluster: &Cluster,
    query: &Query,
    changed: &impl Fn(),
) -> Result<Infallible, ApiError> {
    // Most namespaces have no record, and their coming and going does not matter.
    let mut annotated = BTreeMap::new();
    let mut matters = |object: Metadata, exists: bool| {
        let annotations =
            Some(object.annotations).filter(|annotations| exists && !annotations.is_empty());
        let before = match annotations.clone() {
            Some(annotations) => annotated.insert(object.name, annotations),
            None => annotated.remove(&object.name),
        };
        query.resource.kind != "Namespace" || before != annotations
    };
    let version = cluster
        .list_metadata(query, |object| _ = matters(object, true))
        .await?;
    changed();
    let mut watch = cluster.watch(query, version);
    loop {
        let event = watch.next::<PartialObjectMetadata>().await?;
        if matters(event.object.metadata, event.exists) {
            changed();
        }
    }
}

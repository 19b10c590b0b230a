//! Follows the pods of one workload, for as long as it is not Ready.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::Value;

use super::with_backoff;
use crate::cluster::Cluster;
use crate::cluster::lists::Query;
use crate::health::{self, PodState};
use crate::k8s::api_error::ApiError;
use crate::k8s::discovery::ApiResource;
use crate::k8s::object::text_at;
use crate::runtime::task::Task;

/// Whole pods are large, and a DaemonSet has one on every node.
const PAGE: u32 = 50;

/// By pod. `None` until the first list has ended, one way or the other.
pub type States = Rc<RefCell<Option<BTreeMap<String, PodState>>>>;

pub fn spawn(
    cluster: Cluster,
    namespace: &str,
    selector: &str,
    states: States,
    changed: Rc<dyn Fn(bool)>,
    follows: bool,
) -> Task {
    let query = Query {
        labels: selector.to_owned(),
        whole: true,
        page: PAGE,
        ..Query::new(&ApiResource::core("Pod"), namespace)
    };
    Task::spawn(with_backoff(follows, async move || {
        if let Err(error) = sync_and_follow(&cluster, &query, &states, &*changed, follows).await {
            // The workload's own verdict stands without its pods' cause.
            tracing::debug!(
                "cannot read the pods {} in {}: {error}",
                query.labels,
                query.namespace
            );
            states.borrow_mut().get_or_insert_default();
            changed(false);
        }
    }))
}

/// Returns whether anything changed.
fn note(states: &mut BTreeMap<String, PodState>, pod: &Value, exists: bool) -> bool {
    let name = text_at(pod, "/metadata/name");
    match health::pod_state(pod).filter(|_| exists) {
        Some(state) => states.insert(name.to_owned(), state.clone()) != Some(state),
        None => states.remove(name).is_some(),
    }
}

async fn sync_and_follow(
    cluster: &Cluster,
    query: &Query,
    states: &States,
    changed: &dyn Fn(bool),
    follows: bool,
) -> Result<(), ApiError> {
    let mut listed = BTreeMap::new();
    let version = cluster
        .list(query, |pod: Value| _ = note(&mut listed, &pod, true))
        .await?;
    states.replace(Some(listed));
    changed(false);
    if !follows {
        return Ok(());
    }
    let mut watch = cluster.watch(query, version);
    loop {
        let event = watch.next().await?;
        if note(
            states.borrow_mut().get_or_insert_default(),
            &event.object,
            event.exists,
        ) {
            changed(false);
        }
    }
}

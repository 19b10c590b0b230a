//! Reads the pods that a plan depends on, and deletes those that would outlast a rollback.

use std::collections::BTreeSet;

use serde_json::Value;

use super::execution::Execution;
use super::progress::{AddonProgress, Phase};
use crate::cluster::Cluster;
use crate::cluster::lists::Query;
use crate::cluster::objects::CONFLICT_ATTEMPTS;
use crate::k8s::api_error::{ApiError, Rejection};
use crate::k8s::discovery::ApiResource;
use crate::k8s::object::{items_at, text_at};
use crate::k8s::pod::Pod;
use crate::plan::error::{Error, Problem, Step};
use crate::plan::outcome::Event;
use crate::plan::pods::Pods;
use crate::plan::prune::Guard;
use crate::plan::{AddonPlan, PodOp};

pub async fn read(cluster: &Cluster, namespaces: BTreeSet<String>) -> Pods {
    let list = async |namespace: String| {
        let (query, mut pods) = (
            Query::whole(&ApiResource::core("Pod"), &namespace),
            Vec::new(),
        );
        let listed = cluster
            .list_reduced(&query, |pod: Value| Pod::of(&pod), |pod| pods.push(pod))
            .await;
        (namespace, listed.map(|_| pods))
    };
    cluster.each(namespaces, list).await.into_iter().collect()
}

/// What a pod's label is if it has the workload's template. This waits until the controller has
/// seen that template, since before then it would make the broken pod again.
async fn current_template(cluster: &Cluster, op: &PodOp) -> Result<String, ApiError> {
    let observed = async || match cluster.get::<Value>(&op.resource, &op.workload).await {
        Ok(Some(live))
            if live["status"]["observedGeneration"] != live["metadata"]["generation"] =>
        {
            None
        }
        other => Some(other),
    };
    let Some(live) = cluster.poll(cluster.timeout(), observed).await else {
        let why = format!(
            "the controller of {} has not seen the rollback yet",
            op.workload
        );
        return Err(ApiError::Unanswered(why));
    };
    let live = live?.unwrap_or_default();
    if op.workload.kind != "DaemonSet" {
        return Ok(text_at(&live, "/status/updateRevision").to_owned());
    }
    let revisions = ApiResource {
        group: "apps".to_owned(),
        ..ApiResource::core("ControllerRevision")
    };
    let own = |it: Value| {
        let mut owners = items_at(&it, "/metadata/ownerReferences").iter();
        let hash = text_at(&it, "/metadata/labels/controller-revision-hash").to_owned();
        owners
            .any(|owner| owner["uid"] == live["metadata"]["uid"])
            .then(|| (it["revision"].as_i64(), hash))
    };
    let mut latest = Default::default();
    let query = Query::whole(&revisions, &op.workload.namespace);
    cluster
        .list_reduced(&query, own, |it| {
            latest = it.max(std::mem::take(&mut latest))
        })
        .await?;
    Ok(latest.1)
}

/// Deletes the pod unless it has become Ready, or is as it should be. Says whether it did.
async fn delete(cluster: &Cluster, op: &PodOp, template: &str) -> Result<bool, ApiError> {
    if cluster.is_decrypted(&op.workload) {
        cluster.note_decrypted([&op.id]);
    }
    let (pods, mut attempts) = (ApiResource::core("Pod"), 1..CONFLICT_ATTEMPTS);
    loop {
        let pod = cluster
            .get::<Value>(&pods, &op.id)
            .await?
            .as_ref()
            .and_then(Pod::of);
        let is_stuck = |pod: &Pod| {
            pod.uid == op.uid && !pod.is_ready && (op.has_old_settings || pod.template != template)
        };
        let Some(pod) = pod.filter(is_stuck) else {
            return Ok(false);
        };
        match cluster
            .delete(&pods, &op.id, &pod.uid, Some(&pod.resource_version))
            .await
        {
            Err(error) if error.rejection() == Rejection::Conflict && attempts.next().is_some() => {
            }
            deleted => return deleted.map(|()| true),
        }
    }
}

impl Execution<'_> {
    pub async fn delete_stuck_pods(&mut self) {
        let cluster: &Cluster = self.writer;
        let heal = async |(addon, progress): (&AddonPlan, &mut AddonProgress)| {
            // They would come back as they are while a part of the revision is missing.
            if progress.phase != Phase::Begun || !progress.failed.is_empty() {
                return;
            }
            for ops in addon.stuck_pods.chunk_by(|a, b| a.workload == b.workload) {
                let template = current_template(cluster, &ops[0]).await;
                let results = cluster.each(ops, async |op| {
                    delete(cluster, op, template.as_ref().map_err(Clone::clone)?).await
                });
                for (op, result) in ops.iter().zip(results.await) {
                    match result {
                        Ok(true) => progress.events.push(Event::PodDeleted(op.id.clone())),
                        Ok(false) => progress
                            .events
                            .push(Event::Kept(op.id.clone(), Guard::NotStuck)),
                        Err(error) => {
                            let problem = Problem::Request(Step::Delete, error);
                            progress
                                .errors
                                .push(Error::of_object(&addon.key, &op.id, problem));
                        }
                    }
                }
            }
        };
        cluster
            .each(self.plan.addons.iter().zip(&mut self.progress), heal)
            .await;
    }
}

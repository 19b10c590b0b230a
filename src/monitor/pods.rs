//! Follows the pods and the Events of one workload, for as long as it is not Ready or its
//! upgrade is being verified.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::backoff::with_backoff;
use crate::cluster::Cluster;
use crate::cluster::lists::Query;
use crate::health::{self, Cause, Health, PodState, Restart, Transit, reason};
use crate::k8s::api_error::ApiError;
use crate::k8s::discovery::ApiResource;
use crate::k8s::object::{ObjectId, text_at};
use crate::k8s::pod::Controller;
use crate::runtime::task::Task;

#[derive(Clone, PartialEq)]
pub struct Workload {
    pub selector: String,
    pub uid: String,
}

/// What has not been listed yet is `None`.
#[derive(Default)]
pub struct Findings {
    pods: Option<BTreeMap<String, Seen>>,
    /// Why the pods cannot be read.
    pub error: Option<String>,
    /// The controller's last word on creating a pod: its resource version, and the refusal if it was one.
    creation: Option<Option<(u64, Option<String>)>>,
}

/// A pod without its spec and its `managedFields`, which are most of it.
#[derive(Deserialize)]
struct Pod {
    metadata: PodMetadata,
    #[serde(default)]
    status: Value,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct PodMetadata {
    name: String,
    uid: String,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<String>,
    #[serde(default)]
    labels: Value,
    #[serde(default)]
    owner_references: Value,
}

#[derive(Clone, PartialEq)]
struct Seen {
    state: PodState,
    created: Option<Timestamp>,
    restarts: Vec<Restart>,
}

impl Findings {
    pub fn is_settled(&self) -> bool {
        (self.pods.is_some() || self.error.is_some()) && self.creation.is_some()
    }

    pub fn pod_count(&self) -> usize {
        self.pods.as_ref().map_or(0, BTreeMap::len)
    }

    pub fn restarts(&self) -> Vec<Restart> {
        let pods = self.pods.iter().flat_map(BTreeMap::values);
        pods.flat_map(|it| it.restarts.clone()).collect()
    }

    pub fn transit(&self, own: &Health) -> Option<Transit> {
        let pods = self.pods.as_ref()?.values();
        Transit::of(own, pods.map(|it| (&it.state, it.created)))
    }

    /// The workload's verdict with its cause, and when time alone will change that.
    pub fn explain(&self, id: &ObjectId, own: Health) -> (Health, Option<Timestamp>) {
        let (verdict, deadline) = match &self.pods {
            Some(pods) => health::with_deadline(
                health::with_pods(own, pods.values().map(|it| &it.state)),
                &id.kind,
                pods.values().map(|it| &it.state),
                Timestamp::now(),
            ),
            _ => (health::before_pods(own), None),
        };
        let refusal = self
            .creation
            .iter()
            .flatten()
            .find_map(|(_, refusal)| refusal.as_ref());
        let verdict = match (verdict, &self.error, refusal) {
            (Health::Progressing(own), Some(error), _) => {
                Health::Progressing(Cause::new(&own.reason, format!("{}; {error}", own.message)))
            }
            (Health::Progressing(own), _, Some(why)) => Health::Progressing(Cause::new(
                reason::FAILED_CREATE,
                format!("{why}; {}", own.message),
            )),
            (verdict, ..) => verdict,
        };
        (verdict, deadline)
    }
}

/// Returns whether anything changed.
fn note_pod(
    workload: &ObjectId,
    is_decrypted: bool,
    pods: &mut BTreeMap<String, Seen>,
    Pod { metadata, status }: Pod,
    exists: bool,
) -> bool {
    let mut pod = json!({"metadata": metadata});
    pod["status"] = status;
    let Some(state) = health::pod_state_of(&pod, is_decrypted)
        .filter(|_| exists && Controller::counts_for(&pod, workload))
    else {
        return pods.remove(&metadata.name).is_some();
    };
    let is_leaving = metadata.deletion_timestamp.is_some();
    let seen = Seen {
        state,
        created: metadata.creation_timestamp,
        restarts: if is_leaving {
            Vec::new()
        } else {
            health::restarts(&pod)
        },
    };
    pods.insert(metadata.name, seen.clone()) != Some(seen)
}

fn note_event(
    last: &mut Option<(u64, Option<String>)>,
    event: Value,
    exists: bool,
    is_decrypted: bool,
) -> bool {
    let version = text_at(&event, "/metadata/resourceVersion")
        .parse()
        .unwrap_or(0);
    let refusal = match text_at(&event, "/reason") {
        reason::FAILED_CREATE if is_decrypted => Some(health::WITHHELD.to_owned()),
        reason::FAILED_CREATE => Some(text_at(&event, "/message").to_owned()),
        "SuccessfulCreate" => None,
        _ => return false,
    };
    let is_later = exists && last.as_ref().is_none_or(|(other, _)| *other <= version);
    is_later
        && last
            .replace((version, refusal.clone()))
            .and_then(|(_, before)| before)
            != refusal
}

struct Follower {
    workload: ObjectId,
    cluster: Cluster,
    findings: Rc<RefCell<Findings>>,
    changed: Rc<dyn Fn(bool)>,
    follows: bool,
}

impl Follower {
    /// Lists and then watches, keeping what `note` makes of it all in the place that `slot` gives.
    async fn follow<T: DeserializeOwned, S: Default>(
        &self,
        query: &Query,
        note: impl Fn(&mut S, T, bool) -> bool,
        slot: fn(&mut Findings) -> &mut S,
    ) -> Result<(), ApiError> {
        let mut listed = S::default();
        let version = self
            .cluster
            .list(query, |item| _ = note(&mut listed, item, true))
            .await?;
        *slot(&mut self.findings.borrow_mut()) = listed;
        (self.changed)(false);
        if !self.follows {
            return Ok(());
        }
        let mut watch = self.cluster.watch(query, version);
        loop {
            let event = watch.next().await?;
            if note(
                slot(&mut self.findings.borrow_mut()),
                event.object,
                event.exists,
            ) {
                (self.changed)(false);
            }
        }
    }

    async fn pods(&self, query: &Query) {
        // An expired resource version is routine, and the next list recovers from it.
        let note = |pods: &mut _, pod, exists| {
            note_pod(
                &self.workload,
                self.cluster.is_decrypted(&self.workload),
                pods,
                pod,
                exists,
            )
        };
        let followed = self.follow(query, note, |findings| {
            findings.error = None;
            findings.pods.get_or_insert_default()
        });
        if let Err(error) = followed.await
            && !(self.follows && error.status().is_some_and(|it| it.code == 410))
        {
            let mut findings = self.findings.borrow_mut();
            findings.pods = None;
            findings.error = Some(format!(
                "cannot read the pods in {}: {error}",
                query.namespace
            ));
            (self.changed)(false);
        }
    }

    /// Events only add a cause, so it is no error if they cannot be read.
    async fn events(&self, query: &Query) {
        let note = |last: &mut _, event, exists| {
            note_event(
                last,
                event,
                exists,
                self.cluster.is_decrypted(&self.workload),
            )
        };
        if let Err(error) = self
            .follow(query, note, |findings| {
                findings.creation.get_or_insert_default()
            })
            .await
        {
            tracing::debug!("cannot read the Events in {}: {error}", query.namespace);
            self.findings.borrow_mut().creation = Some(None);
            (self.changed)(false);
        }
    }
}

pub fn spawn(
    cluster: Cluster,
    id: &ObjectId,
    workload: &Workload,
    findings: Rc<RefCell<Findings>>,
    changed: Rc<dyn Fn(bool)>,
    follows: bool,
) -> Task {
    let all = |kind| Query::whole(&ApiResource::core(kind), &id.namespace);
    let pods = Query {
        labels: workload.selector.clone(),
        ..all("Pod")
    };
    // These two say in a condition that their pods are refused.
    let events = (!["Deployment", "ReplicaSet"].contains(&id.kind.as_str())).then(|| Query {
        fields: format!("involvedObject.uid={}", workload.uid),
        ..all("Event")
    });
    if events.is_none() {
        findings.borrow_mut().creation = Some(None);
    }
    let follower = Follower {
        workload: id.clone(),
        cluster,
        findings,
        changed,
        follows,
    };
    Task::spawn(async move {
        let events = async {
            if let Some(query) = &events {
                with_backoff(follows, async || follower.events(query).await).await;
            }
        };
        futures::join!(
            with_backoff(follows, async || follower.pods(&pods).await),
            events
        );
    })
}

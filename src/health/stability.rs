//! What a workload's pods say about whether a new revision lasts.

use jiff::Timestamp;
use serde_json::Value;

use super::pods::{Passage, PodState};
use super::verdict::{Health, reason};
use crate::k8s::fingerprint::Fingerprint;
use crate::k8s::object::{items_at, text_at};

/// The last restart of one container.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Restart {
    time: String,
    /// It changes with each restart.
    key: String,
    message: String,
    pub pod_created: Option<Timestamp>,
}

pub fn restarts(pod: &Value) -> Vec<Restart> {
    let lists = ["/status/initContainerStatuses", "/status/containerStatuses"];
    let containers = lists.into_iter().flat_map(|list| items_at(pod, list));
    let restart = |container: &Value| {
        let count = container["restartCount"].as_u64().filter(|it| *it > 0)?;
        let (name, ended) = (
            text_at(container, "/name"),
            &container["lastState"]["terminated"],
        );
        let how = ended["exitCode"].as_i64().map(|code| {
            let why = ended["reason"].as_str().unwrap_or("Error");
            format!(" after exit code {code} ({why})")
        });
        Some(Restart {
            time: text_at(ended, "/finishedAt").to_owned(),
            key: format!("{}/{name}/{count}", text_at(pod, "/metadata/uid")),
            message: format!(
                "pod {}, container {name}: restarted{}",
                text_at(pod, "/metadata/name"),
                how.unwrap_or_default()
            ),
            pod_created: text_at(pod, "/metadata/creationTimestamp").parse().ok(),
        })
    };
    containers.filter_map(restart).collect()
}

/// Those of an addon's pods. They are told apart by their counts, since a node's clock may be wrong.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Restarts(pub Vec<Restart>);

impl Restarts {
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(self.0.iter().map(|it| it.key.as_str()))
    }

    /// Describes the latest that is not among those `known`.
    pub fn since(&self, known: &Fingerprint) -> Option<&str> {
        let new = self.0.iter().filter(|it| !known.contains(&it.key));
        Some(&new.max()?.message)
    }
}

/// A workload is short of pods only because some are coming or going, as when a node joins or drains.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transit {
    /// Whether all its pods are the new revision's, and some of those are Ready.
    pub is_rolled_out: bool,
    /// Whether any pod is coming or going at all. It may have none.
    pub is_moving: bool,
    /// When the oldest pod that is yet to become Ready was made.
    pub awaited_since: Option<Timestamp>,
}

impl Transit {
    /// Takes the workload's verdict without its pods, and each pod with the time of its creation.
    pub fn of<'a>(
        own: &Health,
        pods: impl Iterator<Item = (&'a PodState, Option<Timestamp>)>,
    ) -> Option<Self> {
        let has_all_pods = match own.cause()?.reason.as_str() {
            reason::AWAITING_PODS | reason::BELOW_MINIMUM | reason::UNAVAILABLE => true,
            reason::ROLLING_OUT | reason::STALE_STATUS => false,
            _ => return None,
        };
        let (mut has_ready, mut has_unready, mut awaited_since) = (false, false, None);
        for (pod, created) in pods {
            match pod.passage()? {
                Passage::Ready => has_ready = true,
                Passage::Going => has_unready = true,
                Passage::Coming => {
                    has_unready = true;
                    awaited_since = awaited_since.into_iter().chain([created?]).min();
                }
            }
        }
        Some(Self {
            is_rolled_out: has_all_pods && has_ready && has_unready,
            is_moving: has_unready,
            awaited_since,
        })
    }

    pub fn and(self, other: Self) -> Self {
        Self {
            is_rolled_out: self.is_rolled_out && other.is_rolled_out,
            is_moving: self.is_moving || other.is_moving,
            awaited_since: self
                .awaited_since
                .into_iter()
                .chain(other.awaited_since)
                .min(),
        }
    }
}

//! Says when to run a pass again, for the loop and for a command that waits.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::hooks;
use crate::addon::record::AddonKey;
use crate::cluster::Cluster;
use crate::plan::next::Next;
use crate::plan::outcome::{Outcome, Wait};
use crate::report::snapshot::StatusSnapshot;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Driver {
    next: Next,
    /// The addons that may yet be rolled back, each with its deadline if that is still to come.
    undecided: BTreeMap<AddonKey, Option<Timestamp>>,
    /// Whether the last pass ran because this said so.
    has_woken: bool,
    /// It grows while such passes change nothing.
    pause: Duration,
    last_pass: Option<Instant>,
}

impl Driver {
    /// Takes in a pass. One that failed before it had a plan leaves the earlier waits standing.
    pub fn note(&mut self, outcome: &Outcome) {
        let before = self.next.wake_on.clone();
        if !outcome.addons.is_empty() || outcome.other_errors.is_empty() {
            self.next = outcome.next(Timestamp::now());
            let undecided = outcome
                .addons
                .iter()
                .filter(|(_, it)| it.deadline.is_some() || it.is_retried);
            self.undecided = undecided
                .map(|(key, it)| (key.clone(), it.deadline))
                .collect();
        }
        self.pause = match std::mem::take(&mut self.has_woken) && self.next.wake_on == before {
            true => (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE),
            false => Duration::ZERO,
        };
        self.last_pass = Some(Instant::now());
    }

    pub fn undecided(&self) -> &BTreeMap<AddonKey, Option<Timestamp>> {
        &self.undecided
    }

    /// Returns when a pass could do more than the last. It holds no Lease.
    pub async fn until_due(
        &mut self,
        cluster: &Cluster,
        mut snapshots: watch::Receiver<Rc<StatusSnapshot>>,
    ) {
        let wake_on = &self.next.wake_on;
        let time = async {
            let Some(deadline) = self.next.deadline else {
                return std::future::pending().await;
            };
            while let Ok(left) = Duration::try_from(deadline.duration_since(Timestamp::now())) {
                sleep(left + Duration::from_millis(1)).await;
            }
        };
        let health = async {
            let is_met = |snapshot: &Rc<StatusSnapshot>| {
                wake_on.iter().any(|(key, wait)| snapshot.ends(key, wait))
            };
            if snapshots.wait_for(is_met).await.is_err() {
                std::future::pending().await
            }
        };
        let hooks = wake_on.iter().filter_map(|(_, wait)| match wait {
            Wait::Hook(hook) => Some(hook),
            _ => None,
        });
        let hook = hooks::until_one_ends(cluster, hooks.collect());
        tokio::select! {
            () = time => {}
            () = health => {}
            () = hook => {}
        }
        if let Some(last_pass) = self.last_pass {
            sleep_until(last_pass + self.pause).await;
        }
        self.has_woken = true;
    }
}

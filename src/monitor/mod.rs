//! Keeps a `StatusSnapshot` of the addons current, for the probes, `status`, `--wait` and `dependsOn`.
//!
//! It watches metadata, reads a whole object only when one of ours has changed, and keeps verdicts
//! rather than objects. So its memory follows the inventories and not the cluster.

mod objects;
mod pods;
mod state;
mod supervisor;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::watch;

use self::supervisor::Supervisor;
use crate::addon::channel::DriftMode;
use crate::addon::record::AddonKey;
use crate::cluster::Cluster;
use crate::report::snapshot::StatusSnapshot;
use crate::runtime::retry::jittered;
use crate::runtime::task::Task;

/// The addons to judge; `None` for all that are installed.
pub type Scope = Option<BTreeSet<AddonKey>>;

pub struct Monitor {
    snapshot: watch::Receiver<Rc<StatusSnapshot>>,
    _task: Task,
}

impl Monitor {
    /// Follows the cluster until it is dropped. `drift` is for addons whose entry does not say.
    pub fn follow(cluster: &Cluster, scope: watch::Receiver<Scope>, drift: DriftMode) -> Self {
        Self::start(Supervisor::new(cluster, scope, drift, true))
    }

    /// Reads everything once, and watches nothing.
    pub async fn snapshot(cluster: &Cluster, scope: Scope, drift: DriftMode) -> Rc<StatusSnapshot> {
        Self::start(Supervisor::new(
            cluster,
            watch::channel(scope).1,
            drift,
            false,
        ))
        .next()
        .await
    }

    fn start(supervisor: Supervisor) -> Self {
        let (publish, snapshot) = watch::channel(Rc::default());
        Self {
            snapshot,
            _task: Task::spawn(supervisor.run(publish)),
        }
    }

    /// The next snapshot that differs from the last. The first is a settled one.
    pub async fn next(&mut self) -> Rc<StatusSnapshot> {
        if self.snapshot.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
        self.snapshot.borrow_and_update().clone()
    }
}

/// Runs a list-and-watch, and for ever again if `follows`: at once if it had lasted, else after a
/// pause that grows.
async fn with_backoff(follows: bool, mut attempt: impl AsyncFnMut()) {
    const FIRST_PAUSE: Duration = Duration::from_millis(100);
    const LONGEST_PAUSE: Duration = Duration::from_secs(3);
    let mut pause = FIRST_PAUSE;
    loop {
        let start = tokio::time::Instant::now();
        attempt().await;
        if !follows {
            return;
        }
        if start.elapsed() > 3 * LONGEST_PAUSE {
            pause = FIRST_PAUSE;
        }
        tokio::time::sleep(jittered(pause)).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

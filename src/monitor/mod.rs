//! Keeps a `StatusSnapshot` of the addons current, for the probes, `status`, `--wait` and `dependsOn`.
//!
//! It watches metadata, reads a whole object only when one of ours has changed, and keeps verdicts
//! rather than objects. So its memory follows the inventories and not the cluster.

mod backoff;
mod objects;
mod pods;
mod state;
mod supervisor;

use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;

use tokio::sync::watch;

pub use self::supervisor::Scope;
use self::supervisor::Supervisor;
use crate::addon::channel::DriftMode;
use crate::addon::record::AddonKey;
use crate::cluster::Cluster;
use crate::k8s::object::ObjectId;
use crate::report::snapshot::StatusSnapshot;
use crate::runtime::task::Task;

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

    /// The same with no drift, where the objects that are `spared` pass for Ready unread.
    pub async fn of_the_rest(
        cluster: &Cluster,
        addons: BTreeSet<AddonKey>,
        spared: HashSet<ObjectId>,
    ) -> Rc<StatusSnapshot> {
        let scope = watch::channel(Some(addons)).1;
        let mut supervisor = Supervisor::new(cluster, scope, DriftMode::Ignore, false);
        supervisor.spared = spared;
        Self::start(supervisor).next().await
    }

    fn start(supervisor: Supervisor) -> Self {
        let (publish, snapshot) = watch::channel(Rc::default());
        Self {
            snapshot,
            _task: Task::spawn(supervisor.run(publish)),
        }
    }

    pub fn subscribe(&self) -> watch::Receiver<Rc<StatusSnapshot>> {
        self.snapshot.clone()
    }

    /// The next snapshot that differs from the last. The first is a settled one.
    pub async fn next(&mut self) -> Rc<StatusSnapshot> {
        if self.snapshot.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
        self.snapshot.borrow_and_update().clone()
    }
}

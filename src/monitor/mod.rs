//! Keeps a `Picture` of the addons current, for the probes, `status`, `--wait` and `dependsOn`.
//!
//! It watches metadata, reads a whole object only when one of ours has changed, and keeps verdicts
//! rather than objects. So its memory follows the inventories and not the cluster.

mod board;
mod ledger;
mod objects;
mod pods;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::watch;

use self::board::Board;
use crate::channel::DriftMode;
use crate::cluster::Cluster;
use crate::picture::Picture;
use crate::record::AddonKey;
use crate::retry::jittered;
use crate::task::Task;

/// The addons to judge; `None` for all that are installed.
pub type Scope = Option<BTreeSet<AddonKey>>;

pub struct Monitor {
    picture: watch::Receiver<Rc<Picture>>,
    _task: Task,
}

impl Monitor {
    /// Follows the cluster until it is dropped. `drift` is for addons whose entry does not say.
    pub fn follow(cluster: &Cluster, scope: watch::Receiver<Scope>, drift: DriftMode) -> Self {
        Self::start(Board::new(cluster, scope, drift, true))
    }

    /// Reads everything once, and watches nothing.
    pub async fn snapshot(cluster: &Cluster, scope: Scope, drift: DriftMode) -> Rc<Picture> {
        Self::start(Board::new(cluster, watch::channel(scope).1, drift, false))
            .next()
            .await
    }

    fn start(board: Board) -> Self {
        let (publish, picture) = watch::channel(Rc::default());
        Self {
            picture,
            _task: Task::spawn(board.run(publish)),
        }
    }

    /// The next picture that differs from the last. The first is a settled one.
    pub async fn next(&mut self) -> Rc<Picture> {
        if self.picture.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
        self.picture.borrow_and_update().clone()
    }
}

/// Runs a list-and-watch, and for ever again if `follows`: at once if it had lasted, else after a
/// pause that grows.
async fn persevere(follows: bool, mut attempt: impl AsyncFnMut()) {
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

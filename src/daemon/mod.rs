//! The loop: a pass every interval, live health in between, and the probes that report both.

mod corrections;
mod events;
mod metrics;
mod probes;
mod server;

use std::cell::RefCell;
use std::net::TcpListener;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until};

use self::corrections::Corrections;
use self::events::EventRecorder;
use self::probes::Probes;
pub use self::probes::Readiness;
use crate::monitor::{Monitor, Scope};
use crate::plan::live::WatchCache;
use crate::plan::outcome::Outcome;
use crate::reconcile::Reconciler;
use crate::report::snapshot::StatusSnapshot;
use crate::runtime::liveness::Liveness;

/// Until a pass has succeeded, the next comes at least this soon.
const FIRST_RETRY: Duration = Duration::from_secs(5);

pub struct Options {
    pub interval: Duration,
    pub readiness: Readiness,
    /// Without it nothing is written, not even an Event.
    pub writes: bool,
}

struct Daemon {
    reconciler: Reconciler,
    options: Options,
    probes: Arc<Probes>,
    recorder: EventRecorder,
    scope: watch::Sender<Scope>,
    snapshot: RefCell<Rc<StatusSnapshot>>,
    snapshot_changed: Notify,
}

/// Runs until it is dropped. `pass` makes one pass and prints it.
pub async fn run(
    mut reconciler: Reconciler,
    listener: TcpListener,
    options: Options,
    pass: impl AsyncFn(&Reconciler, Option<&WatchCache>) -> Outcome,
) -> std::io::Result<()> {
    let (untracked, liveness) = (reconciler.cluster.clone(), Liveness::new());
    reconciler.cluster = untracked.with_liveness(liveness.clone());
    let probes = Arc::new(Probes::new(
        options.readiness,
        liveness,
        untracked.timeout(),
    ));
    server::spawn(listener, probes.clone())?;
    let recorder = EventRecorder::new(options.writes.then(|| untracked.clone()));
    let daemon = Daemon {
        reconciler,
        options,
        probes,
        recorder,
        scope: watch::channel(None).0,
        snapshot: RefCell::default(),
        snapshot_changed: Notify::new(),
    };
    futures::join!(
        daemon.passes(pass),
        daemon.follow_health(&untracked),
        daemon.recorder.deliver(),
        daemon.heartbeat()
    );
    Ok(())
}

impl Daemon {
    async fn passes(&self, pass: impl AsyncFn(&Reconciler, Option<&WatchCache>) -> Outcome) {
        let mut corrections = Corrections::default();
        let mut has_succeeded = false;
        loop {
            let (start, snapshot) = (Instant::now(), self.snapshot.borrow().clone());
            let watch_cache = WatchCache {
                to_correct: corrections.due(&snapshot, start),
                present_pki: snapshot.present_pki.clone(),
            };
            self.probes.pass_began();
            let is_watching = self.scope.borrow().is_some();
            let outcome = pass(&self.reconciler, is_watching.then_some(&watch_cache)).await;
            self.recorder
                .record_pass(
                    &outcome,
                    corrections.note(&watch_cache.to_correct, &outcome, Instant::now()),
                )
                .await;
            self.probes.pass_ended(&outcome, start.elapsed());
            self.scope.send_if_modified(|scope| {
                outcome.scope.is_some()
                    && std::mem::replace(scope, outcome.scope.clone()) != outcome.scope
            });
            has_succeeded |= outcome.errors.is_empty();
            let pause = if has_succeeded {
                self.options.interval
            } else {
                self.options.interval.min(FIRST_RETRY)
            };
            crate::runtime::memory::release_freed();
            self.rest(Instant::now() + pause, &corrections, &outcome)
                .await;
        }
    }

    /// Waits for the next pass, which comes early for drift to correct or a dependency that is Ready.
    async fn rest(&self, until: Instant, corrections: &Corrections, last: &Outcome) {
        // A snapshot that the pass disagreed with must not start the next one at once.
        let mut is_fresh = false;
        let mut hook = std::pin::pin!(crate::reconcile::hooks::until_one_ends(
            &self.reconciler.cluster,
            &last.hooks
        ));
        loop {
            let snapshot = self.snapshot.borrow().clone();
            if self.options.writes {
                self.reconciler.note_ready(&snapshot).await;
            }
            let deadline = last
                .time_to_next_deadline(|_, _| true)
                .map(|left| Instant::now() + if left.is_zero() { FIRST_RETRY } else { left });
            let release = match snapshot.releases_any(last) || snapshot.finishes_any(last) {
                true if is_fresh => return,
                true if last.errors.is_empty() => Some(Instant::now() + FIRST_RETRY),
                _ => None,
            };
            let correction = corrections
                .next_due(&snapshot)
                .filter(|_| self.options.writes);
            let next = release
                .into_iter()
                .chain(correction)
                .chain(deadline)
                .fold(until, Instant::min);
            tokio::select! {
                () = sleep_until(next) => return, () = &mut hook => return,
                () = self.snapshot_changed.notified() => is_fresh = true,
            }
        }
    }

    /// Starts after the first pass has read the channels, so that it takes nothing from a bootstrap.
    async fn follow_health(&self, cluster: &crate::cluster::Cluster) {
        let mut scope = self.scope.subscribe();
        drop(scope.wait_for(Option::is_some).await);
        let mut monitor = Monitor::follow(cluster, scope, self.reconciler.policy.drift);
        let mut reported = Rc::<StatusSnapshot>::default();
        loop {
            let snapshot = monitor.next().await;
            self.probes.show(&snapshot);
            let before = self.snapshot.replace(snapshot.clone());
            // While a watcher starts afresh, old verdicts stand in and drift is not known.
            if snapshot.settled {
                self.recorder.record_change(&reported, &snapshot);
                reported = snapshot.clone();
            }
            if snapshot.settled && !before.settled {
                crate::runtime::memory::release_freed();
            }
            self.snapshot_changed.notify_one();
        }
    }

    async fn heartbeat(&self) {
        loop {
            self.probes.heartbeat();
            sleep(probes::HEARTBEAT).await;
        }
    }
}

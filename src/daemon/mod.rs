//! The loop: a pass every interval, live health in between, and the probes that report both.

mod corrections;
mod events;
mod metrics;
mod probes;
mod server;

use std::net::TcpListener;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use self::corrections::Corrections;
use self::events::EventRecorder;
use self::probes::Probes;
pub use self::probes::Readiness;
use crate::monitor::{Monitor, Scope};
use crate::notify::Notifier;
use crate::plan::live::WatchCache;
use crate::plan::outcome::Outcome;
use crate::reconcile::{Driver, Reconciler, Sightings};
use crate::report::snapshot::StatusSnapshot;
use crate::runtime::liveness::Liveness;

/// Until a pass has succeeded, the next comes at least this soon.
const FIRST_RETRY: Duration = Duration::from_secs(5);

pub struct Options {
    pub interval: Duration,
    pub readiness: Readiness,
    /// Without it nothing is written, not even an Event.
    pub writes: bool,
    pub notifier: Option<Notifier>,
}

struct Daemon {
    reconciler: Reconciler,
    options: Options,
    probes: Arc<Probes>,
    recorder: EventRecorder,
    scope: watch::Sender<Scope>,
    snapshot: watch::Sender<Rc<StatusSnapshot>>,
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
        snapshot: watch::Sender::default(),
    };
    futures::join!(
        daemon.passes(pass),
        daemon.follow_health(&untracked),
        daemon.store_sightings(&untracked),
        daemon.recorder.deliver(),
        daemon.notify(),
        daemon.heartbeat()
    );
    Ok(())
}

impl Daemon {
    async fn passes(&self, pass: impl AsyncFn(&Reconciler, Option<&WatchCache>) -> Outcome) {
        let mut corrections = Corrections::default();
        let mut driver = Driver::default();
        let mut has_succeeded = false;
        loop {
            let (start, snapshot) = (Instant::now(), self.snapshot.borrow().clone());
            let held = snapshot.addons.iter().filter(|it| it.hold.is_some());
            let watch_cache = WatchCache {
                to_correct: corrections.due(&snapshot, start),
                present_pki: snapshot.present_pki.clone(),
                verdicts: held
                    .map(|it| (it.key.clone(), snapshot.verdict(&it.key)))
                    .collect(),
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
            has_succeeded |= outcome.errors().is_empty();
            let pause = if has_succeeded {
                self.options.interval
            } else {
                self.options.interval.min(FIRST_RETRY)
            };
            if self.options.writes {
                driver.note(&outcome);
            }
            drop(outcome);
            crate::runtime::memory::release_freed();
            tokio::select! {
                () = self.rest(Instant::now() + pause, &corrections) => {}
                () = driver.until_due(&self.reconciler.cluster, self.snapshot.subscribe()) => {}
            }
        }
    }

    /// Waits until the time, or until there is drift to correct.
    async fn rest(&self, until: Instant, corrections: &Corrections) {
        if !self.options.writes {
            return sleep_until(until).await;
        }
        let mut snapshots = self.snapshot.subscribe();
        loop {
            let snapshot = snapshots.borrow_and_update().clone();
            self.reconciler.note_ready(&snapshot).await;
            let next = corrections
                .next_due(&snapshot)
                .map_or(until, |it| it.min(until));
            tokio::select! {
                () = sleep_until(next) => return,
                _ = snapshots.changed() => {}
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
            let before = self.snapshot.send_replace(snapshot.clone());
            // While a watcher starts afresh, old verdicts stand in and drift is not known.
            if snapshot.settled {
                self.recorder.record_change(&reported, &snapshot);
                reported = snapshot.clone();
            }
            if snapshot.settled && !before.settled {
                crate::runtime::memory::release_freed();
            }
        }
    }

    async fn notify(&self) {
        if let Some(notifier) = &self.options.notifier {
            Box::pin(notifier.run(self.snapshot.subscribe())).await;
        }
    }

    /// It goes on during a pass, so that a failure in a long one is not missed.
    async fn store_sightings(&self, cluster: &crate::cluster::Cluster) {
        let (sightings, mut snapshots) = (Sightings::default(), self.snapshot.subscribe());
        if !self.options.writes {
            return;
        }
        loop {
            let snapshot = snapshots.borrow_and_update().clone();
            sightings.store(cluster, &snapshot).await;
            // A write that has failed is tried again.
            drop(tokio::time::timeout(self.options.interval, snapshots.changed()).await);
        }
    }

    async fn heartbeat(&self) {
        loop {
            self.probes.heartbeat();
            sleep(probes::HEARTBEAT).await;
        }
    }
}

//! The loop: a pass every interval, live health in between, and the probes that tell of both.

mod corrections;
mod metrics;
mod news;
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
use self::news::Herald;
use self::probes::Probes;
pub use self::probes::Readiness;
use crate::monitor::{Monitor, Scope};
use crate::outcome::Outcome;
use crate::picture::Picture;
use crate::plan::needs::Hints;
use crate::pulse::Pulse;
use crate::reconcile::Runner;
use crate::record::AddonKey;

/// Until a pass has succeeded, the next comes at least this soon.
const FIRST_RETRY: Duration = Duration::from_secs(5);

pub struct Options {
    pub interval: Duration,
    pub readiness: Readiness,
    /// Without it nothing is written, not even an Event.
    pub writes: bool,
}

struct Daemon {
    runner: Runner,
    options: Options,
    probes: Arc<Probes>,
    herald: Herald,
    scope: watch::Sender<Scope>,
    picture: RefCell<Rc<Picture>>,
    picture_changed: Notify,
}

/// Runs until it is dropped. `pass` makes one pass and prints it.
pub async fn run(
    mut runner: Runner,
    listener: TcpListener,
    options: Options,
    pass: impl AsyncFn(&Runner, Option<&Hints>) -> Outcome,
) -> std::io::Result<()> {
    let (unpulsed, pulse) = (runner.cluster.clone(), Pulse::new());
    runner.cluster = unpulsed.with_pulse(pulse.clone());
    let probes = Arc::new(Probes::new(options.readiness, pulse, unpulsed.timeout()));
    server::spawn(listener, probes.clone())?;
    let herald = Herald::new(options.writes.then(|| unpulsed.clone()));
    let daemon = Daemon {
        runner,
        options,
        probes,
        herald,
        scope: watch::channel(None).0,
        picture: RefCell::default(),
        picture_changed: Notify::new(),
    };
    futures::join!(
        daemon.passes(pass),
        daemon.follow_health(&unpulsed),
        daemon.herald.deliver(),
        daemon.heartbeat()
    );
    Ok(())
}

impl Daemon {
    async fn passes(&self, pass: impl AsyncFn(&Runner, Option<&Hints>) -> Outcome) {
        let mut corrections = Corrections::default();
        let mut has_succeeded = false;
        loop {
            let (start, picture) = (Instant::now(), self.picture.borrow().clone());
            let hints = Hints {
                to_correct: corrections.due(&picture, start),
                present_pki: picture.present_pki.clone(),
            };
            self.probes.pass_began();
            let is_watching = self.scope.borrow().is_some();
            let outcome = pass(&self.runner, is_watching.then_some(&hints)).await;
            self.herald
                .tell_of_pass(
                    &outcome,
                    corrections.note(&hints.to_correct, &outcome, Instant::now()),
                )
                .await;
            self.probes.pass_ended(&outcome, start.elapsed());
            self.scope.send_if_modified(|scope| {
                outcome.scope.is_some()
                    && std::mem::replace(scope, outcome.scope.clone()) != outcome.scope
            });
            has_succeeded |= outcome.faults.is_empty();
            let pause = if has_succeeded {
                self.options.interval
            } else {
                self.options.interval.min(FIRST_RETRY)
            };
            let waiting = outcome.waiting;
            crate::memory::release_freed();
            self.rest(Instant::now() + pause, &mut corrections, &waiting)
                .await;
        }
    }

    /// Waits for the next pass, which comes early for drift to correct or a dependency that is Ready.
    async fn rest(
        &self,
        until: Instant,
        corrections: &mut Corrections,
        waiting: &[(AddonKey, Vec<String>)],
    ) {
        // Only a picture from after the pass counts, or one that it disagreed with would start it again at once.
        let mut is_fresh = false;
        loop {
            let picture = self.picture.borrow().clone();
            if is_fresh && waiting.iter().any(|(_, names)| picture.are_ready(names)) {
                return;
            }
            let next = corrections
                .next_due(&picture)
                .filter(|_| self.options.writes)
                .map_or(until, |due| due.min(until));
            tokio::select! {
                () = sleep_until(next) => return,
                () = self.picture_changed.notified() => is_fresh = true,
            }
        }
    }

    /// Starts after the first pass has read the channels, so that it takes nothing from a bootstrap.
    async fn follow_health(&self, cluster: &crate::cluster::Cluster) {
        let mut scope = self.scope.subscribe();
        drop(scope.wait_for(Option::is_some).await);
        let mut monitor = Monitor::follow(cluster, scope, self.runner.policy.drift);
        loop {
            let picture = monitor.next().await;
            self.probes.show(&picture);
            let before = self.picture.replace(picture.clone());
            self.herald.tell_of_change(&before, &picture);
            if picture.settled && !before.settled {
                crate::memory::release_freed();
            }
            self.picture_changed.notify_one();
        }
    }

    async fn heartbeat(&self) {
        loop {
            self.probes.heartbeat();
            sleep(probes::HEARTBEAT).await;
        }
    }
}

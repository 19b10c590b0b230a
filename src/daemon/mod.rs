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
            crate::memory::release_freed();
            self.rest(Instant::now() + pause, &corrections, &outcome)
                .await;
        }
    }

    /// Waits for the next pass, which comes early for drift to correct or a dependency that is Ready.
    async fn rest(&self, until: Instant, corrections: &Corrections, last: &Outcome) {
        // A picture that the pass disagreed with must not start the next one at once.
        let mut is_fresh = false;
        loop {
            let picture = self.picture.borrow().clone();
            let release = match picture.releases_any(last) {
                true if is_fresh => return,
                true if last.faults.is_empty() => Some(Instant::now() + FIRST_RETRY),
                _ => None,
            };
            let correction = corrections
                .next_due(&picture)
                .filter(|_| self.options.writes);
            let next = release
                .into_iter()
                .chain(correction)
                .fold(until, Instant::min);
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
        let mut told = Rc::<Picture>::default();
        loop {
            let picture = monitor.next().await;
            self.probes.show(&picture);
            let before = self.picture.replace(picture.clone());
            // While a watcher starts afresh, old verdicts stand in and drift is not known.
            if picture.settled {
                self.herald.tell_of_change(&told, &picture);
                told = picture.clone();
            }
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

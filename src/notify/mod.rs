//! Tells a webhook what has happened to the addons.
//!
//! Two jobs run beside the passes, and neither is ever awaited by one. The first writes what is owed
//! into the cluster's outbox. The second claims a notice there, sends it, and takes it out.

mod clocks;
mod ledger;
mod name;
mod webhook;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use self::clocks::Clocks;
use self::ledger::Ledger;
use self::webhook::Setback;
pub use self::webhook::Webhook;
use crate::addon::channel::DriftMode;
use crate::addon::outbox::{LONGEST_WAIT, Notice};
use crate::addon::record::AddonKey;
use crate::cluster::Cluster;
use crate::cluster::events::Event;
use crate::k8s::text::counted;
use crate::monitor::Monitor;
use crate::plan::notices::{self, Failures, Lasting};
use crate::report::notice::payload;
use crate::report::snapshot::StatusSnapshot;
use crate::runtime::retry::jittered;
use crate::source::Location;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_WHEN_MISDIRECTED: Duration = Duration::from_secs(30);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const LONGEST_PAUSE_FOR_THE_CLUSTER: Duration = Duration::from_secs(30);
/// A single run begins requests to the receiver for this long, and gives each as long.
const SINGLE_RUN_PATIENCE: Duration = Duration::from_secs(5);
/// What it allows on top of that for its last write to the outbox.
const LAST_WRITE: Duration = Duration::from_secs(2);

pub struct Notifier {
    cluster: Cluster,
    webhook: Webhook,
    ledger: Rc<Ledger>,
    cluster_name: Option<String>,
    /// Tells this runner's claims from those of others.
    runner: String,
}

/// How far one try at sending has got.
enum Turn {
    /// Nothing can be sent before this time, or before the outbox changes.
    Idle(Option<Timestamp>),
    Done,
    /// Takes the shortest pause before the next.
    Failed(Duration),
}

fn doubled(pause: Duration, least: Duration, most: Duration) -> Duration {
    (pause * 2).min(most).max(least)
}

fn time_until(time: Timestamp) -> Duration {
    let left = Timestamp::now().duration_until(time);
    left.try_into().unwrap_or_default()
}

fn after(wait: Duration) -> Timestamp {
    Timestamp::now() + wait.min(LONGEST_WAIT.unsigned_abs())
}

async fn until(time: Option<Timestamp>) {
    match time {
        Some(time) => sleep(time_until(time)).await,
        None => std::future::pending().await,
    }
}

impl Notifier {
    pub fn new(
        cluster: &Cluster,
        webhook: Webhook,
        cluster_name: Option<String>,
        channels: &[Location],
    ) -> Self {
        let in_channel = |at: &Location| Some(name::in_channel(&at.to_string())?.to_owned());
        Self {
            cluster: cluster.clone(),
            webhook,
            ledger: Ledger::follow(cluster),
            cluster_name: cluster_name.or_else(|| channels.iter().find_map(in_channel)),
            runner: format!("{:016x}", fastrand::u64(..)),
        }
    }

    /// For the loop. It runs until it is dropped.
    pub async fn run(&self, snapshots: watch::Receiver<Rc<StatusSnapshot>>) {
        futures::join!(
            self.follow_state(watch::channel(false).1),
            self.follow_health(snapshots),
            self.deliver()
        );
    }

    /// For a single run: keeps the outbox up to date during `work`, and then sends what it can in a
    /// few seconds. The rest is left to the next runner. `work` gives what it could not apply, or
    /// `None` if it has changed nothing.
    pub async fn around(&self, work: impl Future<Output = Option<Failures>>) {
        let (end, has_ended) = watch::channel(false);
        let mut following = std::pin::pin!(self.follow_state(has_ended));
        let failures = tokio::select! {
            failures = work => failures,
            () = &mut following => unreachable!("it has not been told to end"),
        };
        end.send_replace(true);
        let last_start = Instant::now() + SINGLE_RUN_PATIENCE;
        let flush = async {
            following.await;
            // Nothing else reads the state after the last write.
            if failures.is_some() {
                self.ledger.fall_behind();
            }
            let noted = self.note_changes(&failures.unwrap_or_default()).await;
            noted.is_some() && self.flush(last_start).await
        };
        let limit = last_start + SINGLE_RUN_PATIENCE + LAST_WRITE;
        if timeout_at(limit, flush).await != Ok(true) {
            tracing::warn!("some notices may be unsent; the next run with --notify sends them");
        }
    }

    async fn note_changes(&self, failures: &Failures) -> Option<()> {
        let expired = self.ledger.update(|outbox, standings| {
            let now = Timestamp::now();
            let expired = outbox.expire(now);
            notices::note_changes(outbox, standings, failures, now);
            expired
        });
        let expired = expired.await?;
        if expired > 0 {
            let expired = counted(expired, "notice");
            tracing::warn!("dropped {expired} that could not be sent for a day");
        }
        Some(())
    }

    /// It ends between two writes, once it is told to.
    async fn follow_state(&self, mut has_ended: watch::Receiver<bool>) {
        let (mut known, mut pause) = (self.ledger.subscribe(), Duration::ZERO);
        loop {
            known.mark_unchanged();
            pause = match self.note_changes(&Failures::new()).await {
                Some(()) => Duration::ZERO,
                None => doubled(pause, FIRST_PAUSE, LONGEST_PAUSE_FOR_THE_CLUSTER),
            };
            tokio::select! {
                biased;
                Ok(()) = has_ended.changed() => return,
                () = sleep(jittered(pause)), if !pause.is_zero() => {}
                _ = known.changed(), if pause.is_zero() => {}
            }
        }
    }

    async fn follow_health(&self, mut snapshots: watch::Receiver<Rc<StatusSnapshot>>) {
        let (mut known, mut clocks) = (self.ledger.subscribe(), Clocks::default());
        loop {
            let now = Timestamp::now();
            clocks.note(&snapshots.borrow_and_update(), now);
            let untold = match &*known.borrow_and_update() {
                Some(known) => clocks.untold(|key| notices::is_told_unhealthy(&known.outbox, key)),
                None => Vec::new(),
            };
            let next = untold.iter().map(|it| it.1).min();
            if next.is_some_and(|it| it <= now) {
                let due = untold.into_iter().filter(|it| it.1 <= now);
                self.note_health(due.map(|it| it.0).collect(), &mut clocks)
                    .await;
                continue;
            }
            tokio::select! {
                () = until(next) => {}
                Ok(()) = snapshots.changed() => {}
                _ = known.changed() => {}
            }
        }
    }

    /// A runner whose watches lag must not contradict another, so it reads the objects first.
    async fn note_health(&self, addons: BTreeSet<AddonKey>, clocks: &mut Clocks) {
        let fresh = Monitor::snapshot(&self.cluster, Some(addons.clone()), DriftMode::Ignore).await;
        let mut health: BTreeMap<AddonKey, Lasting> = (fresh.addons.iter())
            .filter_map(|it| Some((it.key.clone(), clocks::health_of(it)?)))
            .collect();
        drop(fresh);
        for key in &addons {
            if !clocks.confirm(key, health.get(key), Timestamp::now()) {
                health.remove(key);
            }
        }
        let recovered = self.ledger.update(|outbox, standings| {
            notices::note_health(outbox, standings, &health, Timestamp::now())
        });
        for addon in recovered.await.unwrap_or_default() {
            tracing::info!(
                addon = addon.name,
                reason = "Recovered",
                "{}",
                notices::RECOVERED
            );
            let event = Event {
                addon,
                is_warning: false,
                reason: "Recovered",
                message: notices::RECOVERED.to_owned(),
            };
            self.cluster.publish(&event).await;
        }
        // Whatever could not be stored is tried again once it has lasted as long again.
        for key in &addons {
            clocks.confirm(key, None, Timestamp::now());
        }
    }

    async fn deliver(&self) {
        let (mut known, mut pause) = (self.ledger.subscribe(), Duration::ZERO);
        loop {
            known.mark_unchanged();
            match self.send_next(self.cluster.timeout(), false).await {
                Turn::Done => pause = Duration::ZERO,
                Turn::Failed(least) => {
                    pause = doubled(pause, least, LONGEST_PAUSE);
                    sleep(jittered(pause)).await;
                }
                Turn::Idle(next) => tokio::select! {
                    () = until(next) => {}
                    _ = known.changed() => {}
                },
            }
        }
    }

    /// Returns whether nothing is left for this runner to send.
    async fn flush(&self, last_start: Instant) -> bool {
        let timeout = self.cluster.timeout().min(SINGLE_RUN_PATIENCE);
        let mut pause = Duration::ZERO;
        loop {
            let wait = match self.send_next(timeout, true).await {
                Turn::Idle(None) => return true,
                Turn::Done => Duration::ZERO,
                // Another runner is sending, and may leave before it has seen what this one added.
                Turn::Idle(Some(time)) => {
                    self.ledger.fall_behind();
                    time_until(time).min(FIRST_PAUSE / 2)
                }
                Turn::Failed(least) => {
                    pause = doubled(pause, least, LONGEST_PAUSE);
                    pause
                }
            };
            if Instant::now() + wait > last_start {
                return self.due(true).is_none();
            }
            sleep(wait).await;
        }
    }

    fn due(&self, is_leaving: bool) -> Option<Timestamp> {
        let known = self.ledger.known()?;
        known.outbox.due(&self.runner, is_leaving, Timestamp::now())
    }

    async fn send_next(&self, timeout: Duration, is_leaving: bool) -> Turn {
        let claimed = self.ledger.update(|outbox, _| {
            let now = Timestamp::now();
            let is_due = outbox.due(&self.runner, is_leaving, now) == Some(now);
            // It outlasts the request, and the write that follows.
            is_due.then(|| outbox.claim(&self.runner, after(timeout.saturating_mul(2)), now))?
        });
        let notice = match claimed.await {
            Some(Some(notice)) => notice,
            Some(None) => return Turn::Idle(self.due(is_leaving)),
            None => return Turn::Failed(FIRST_PAUSE),
        };
        let body = payload(&notice, &self.cluster_name(), Timestamp::now());
        let sent = self.webhook.post(&body, timeout).await;
        crate::runtime::memory::release_freed();
        let (addon, reason) = (&notice.addon, notice.reason);
        let (why, least, asked) = match sent {
            Ok(()) => {
                tracing::debug!(addon, "sent the notice {reason}");
                return self.take_out(&notice).await;
            }
            Err(Setback::Refused(why)) => {
                tracing::warn!(addon, "the notice {reason} is dropped, as {why}");
                return self.take_out(&notice).await;
            }
            Err(Setback::Misdirected(why)) => (why, PAUSE_WHEN_MISDIRECTED, None),
            Err(Setback::Down(why, asked)) => (why, FIRST_PAUSE, asked.map(after)),
        };
        tracing::warn!(addon, "the notice {reason} is kept for another try: {why}");
        (self.ledger)
            .update(|outbox, _| outbox.release(&self.runner, asked))
            .await;
        Turn::Failed(least)
    }

    /// It goes on until it succeeds, since the notice would otherwise be sent again.
    async fn take_out(&self, notice: &Notice) -> Turn {
        loop {
            let removed = self.ledger.update(|outbox, _| {
                outbox.remove(notice);
                outbox.release(&self.runner, None);
            });
            match removed.await {
                Some(()) => return Turn::Done,
                None => sleep(FIRST_PAUSE).await,
            }
        }
    }

    fn cluster_name(&self) -> String {
        let in_kubeconfig = || {
            let client = self.cluster.client()?;
            name::in_kubeconfig(client.context(), client.server())
        };
        let uid = || Some(self.ledger.known()?.cluster.clone());
        let name = self.cluster_name.clone().or_else(in_kubeconfig);
        name.or_else(uid).unwrap_or_default()
    }
}

//! What a command waits for after its first pass: protected upgrades, and with `--wait` readiness.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::printer::Printer;
use super::screen::Live;
use crate::addon::channel::DriftMode;
use crate::addon::record::AddonKey;
use crate::cluster::Cluster;
use crate::k8s::text::counted;
use crate::monitor::Monitor;
use crate::plan::error::{Error, Problem, RollbackError};
use crate::plan::outcome::{Event, Outcome, Wait};
use crate::reconcile::{Driver, Pass, Reconciler, Sightings};
use crate::report::snapshot::{AddonView, StatusSnapshot};
use crate::report::style::lines;

const CONTROLLER_PATIENCE: Duration = Duration::from_secs(5);

/// Each addon that is not Ready, and why.
type Awaited = BTreeMap<AddonKey, String>;

struct Progress {
    awaited: Awaited,
    live: Option<Live>,
}

/// Runs the pass again whenever it is due, until each upgrade that this run asks to have protected
/// is finished or rolled back. With a `timeout`, it then goes on until all addons are Ready.
/// Whatever goes wrong is added to the errors of the report.
pub async fn follow(
    reconciler: &Reconciler,
    mut pass: Pass<'_>,
    mut outcome: Outcome,
    timeout: Option<Duration>,
    printer: &mut Printer,
) {
    let (cluster, mut driver) = (&reconciler.cluster, Driver::default());
    let mut progress = Progress::new(printer);
    let (mut gives_up_at, mut times_out_at) = (None, None);
    let mut restored = BTreeMap::new();
    loop {
        driver.note(&outcome);
        for (key, event) in outcome.events() {
            if let (Event::RolledBack(hold), Some(after)) = (event, pass.rolls_back_after(key)) {
                restored.insert(key.clone(), (hold.number, Instant::now() + after));
            }
        }
        let mut undecided = driver.undecided().clone();
        undecided.retain(|addon, _| pass.rolls_back_after(addon).is_some());
        // The clock of `--wait` does not run while a rollback may still come.
        let limit = match timeout {
            _ if undecided
                .values()
                .flatten()
                .any(|it| *it > Timestamp::now()) =>
            {
                gives_up_at = None;
                None
            }
            _ if !undecided.is_empty() => {
                Some(*gives_up_at.get_or_insert(Instant::now() + cluster.timeout()))
            }
            Some(timeout) if printer.changes.errors.is_empty() => {
                Some(*times_out_at.get_or_insert(Instant::now() + timeout))
            }
            _ => break,
        };
        let scope = watch::channel(outcome.scope.clone()).1;
        let mut monitor = Monitor::follow(cluster, scope, DriftMode::Ignore);
        let is_awaited = |addon: &AddonKey| undecided.is_empty() || undecided.contains_key(addon);
        // A pass that has begun is never cut short by a limit.
        tokio::select! {
            biased;
            () = sleep_until(limit.unwrap_or_else(Instant::now)), if limit.is_some() => {
                progress.clear();
                let errors = match timeout.filter(|_| undecided.is_empty()) {
                    Some(timeout) => progress.timed_out(timeout),
                    None => undecided.keys().map(|it| Error::of_addon(it, Problem::Undecided)).collect(),
                };
                printer.changes.errors.extend(errors);
                break;
            }
            () = driver.until_due(cluster, monitor.subscribe()) => {}
            snapshot = progress.until_ready(&mut monitor, &outcome, is_awaited, undecided.is_empty(), printer) => {
                progress.clear();
                reconciler.note_ready(&snapshot).await;
                Sightings::default().store(cluster, &snapshot).await;
                return printer.say(&conclusion(&snapshot, &outcome));
            }
        }
        drop(monitor);
        progress.clear();
        outcome = printer.run_again(&mut pass).await;
    }
    if !restored.is_empty() {
        progress.until_restored(cluster, restored, printer).await;
    }
}

fn conclusion(snapshot: &StatusSnapshot, outcome: &Outcome) -> String {
    let paused = snapshot.addons.iter().filter(|addon| addon.paused).count();
    let gated = outcome
        .addons
        .values()
        .filter(|it| it.gate.is_some())
        .count();
    let mut text = format!(
        "Ready: {}",
        counted(snapshot.addons.len() - paused, "addon")
    );
    if paused > 0 {
        text += &format!("; {paused} paused, and not waited for");
    }
    if gated > 0 {
        text += &format!("; {} yet to begin", counted(gated, "upgrade"));
    }
    text + "\n"
}

fn awaited(snapshot: &StatusSnapshot, outcome: &Outcome) -> Awaited {
    let mut awaited = Awaited::new();
    for addon in snapshot.addons.iter().filter(|addon| !addon.paused) {
        let causes = addon.causes();
        let Some(first) = causes.first() else {
            continue;
        };
        let more = if causes.len() > 1 {
            format!(" (and {} more)", causes.len() - 1)
        } else {
            String::new()
        };
        awaited.insert(
            addon.key.clone(),
            format!("{}: {first}{more}", addon.health().name()),
        );
    }
    for (key, addon) in &outcome.addons {
        let protection = addon.lifecycle.protection();
        if let Some(Wait::Dependencies(names)) = &addon.wait {
            awaited.insert(key.clone(), format!("it depends on {}", names.join(", ")));
        } else if let Some(time) = protection.and_then(|it| it.steady_until()) {
            let why = format!("it is Ready, and has to stay so until {time:.0}");
            awaited.entry(key.clone()).or_insert(why);
        }
    }
    awaited
}

impl Progress {
    fn new(printer: &Printer) -> Self {
        Self {
            awaited: Awaited::new(),
            live: Live::new().filter(|_| printer.style.is_some()),
        }
    }

    /// Shows what is awaited. If it `may_end`, returns the snapshot in which nothing is.
    async fn until_ready(
        &mut self,
        monitor: &mut Monitor,
        outcome: &Outcome,
        is_awaited: impl Fn(&AddonKey) -> bool,
        may_end: bool,
        printer: &Printer,
    ) -> Rc<StatusSnapshot> {
        // An upgrade that has become Ready still has a pass to come.
        let may_end = may_end
            && outcome
                .addons
                .values()
                .all(|it| !matches!(it.wait, Some(Wait::Ready(_) | Wait::Lapse(_))));
        let mut errors = Vec::new();
        loop {
            let snapshot = monitor.next().await;
            for error in snapshot.errors.iter().filter(|it| !errors.contains(*it)) {
                tracing::warn!("{error}");
            }
            errors.clone_from(&snapshot.errors);
            if !snapshot.settled || snapshot.is_state_unreadable {
                continue;
            }
            let mut now = awaited(&snapshot, outcome);
            now.retain(|key, _| is_awaited(key));
            self.show(now, printer);
            if may_end && self.awaited.is_empty() {
                return snapshot;
            }
        }
    }

    /// Waits for addons that were rolled back. Takes each one's revision, and when its time is up.
    async fn until_restored(
        &mut self,
        cluster: &Cluster,
        mut restored: BTreeMap<AddonKey, (u64, Instant)>,
        printer: &mut Printer,
    ) {
        let scope = watch::channel(Some(restored.keys().cloned().collect())).1;
        let mut monitor = Monitor::follow(cluster, scope, DriftMode::Ignore);
        let mut snapshot = monitor.next().await;
        loop {
            self.clear();
            for (addon, (number, _)) in
                restored.extract_if(.., |addon, _| snapshot.verdict(addon).works())
            {
                self.awaited.remove(&addon);
                printer.say(&lines([format!(
                    "{:?} is Ready again, at revision {number}",
                    addon.name
                )]));
            }
            let Some(mut limit) = restored.values().map(|(_, limit)| *limit).max() else {
                return;
            };
            let mut now = awaited(&snapshot, &Outcome::default());
            now.retain(|addon, _| restored.contains_key(addon));
            self.awaited.retain(|addon, _| now.contains_key(addon));
            self.show(now, printer);
            // With no controller at work there is nothing to wait for.
            if snapshot.addons.iter().all(AddonView::awaits_controllers) {
                limit = limit.min(Instant::now() + CONTROLLER_PATIENCE);
            }
            match timeout_at(limit, monitor.next()).await {
                Ok(next) => snapshot = next,
                Err(_) => break,
            }
        }
        self.clear();
        for (addon, (number, _)) in restored {
            let why = self.awaited.remove(&addon).unwrap_or_default();
            let error = Error::of_addon(&addon, RollbackError::NotReadyEither(number, why));
            printer.changes.errors.push(error);
        }
    }

    fn timed_out(&self, timeout: Duration) -> Vec<Error> {
        let names = Vec::from_iter(self.awaited.keys().map(|addon| addon.name.as_str()));
        let whom = match names.is_empty() {
            true => "the API server to send the state of the addons' objects; `channels status` shows what cannot be read".to_owned(),
            false => names.join(", "),
        };
        let awaited = self.awaited.iter();
        let errors =
            awaited.map(|(addon, why)| Error::of_addon(addon, Problem::NotReady(why.clone())));
        errors
            .chain([Error::of_pass(Problem::TimedOut(timeout, whom))])
            .collect()
    }

    fn show(&mut self, now: Awaited, printer: &Printer) {
        let line =
            |(addon, why): (&AddonKey, &String)| format!("Waiting for {:?}: {why}", addon.name);
        if let Some(live) = &mut self.live {
            live.draw(&now.iter().map(line).collect::<Vec<_>>());
        } else {
            let ready = self
                .awaited
                .keys()
                .filter(|addon| !now.contains_key(addon))
                .map(|addon| format!("{:?} is Ready", addon.name));
            let changed = now
                .iter()
                .filter(|(addon, why)| self.awaited.get(addon) != Some(why))
                .map(line);
            printer.say(&lines(ready.chain(changed).collect::<Vec<_>>()));
        }
        self.awaited = now;
    }

    fn clear(&mut self) {
        if let Some(live) = &mut self.live {
            live.draw(&[]);
        }
    }
}

//! What a command waits for after its first pass: protected upgrades, and with `--wait` readiness.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::printer::Printer;
use super::screen::Live;
use crate::addon::channel::DriftMode;
use crate::addon::record::AddonKey;
use crate::k8s::text::counted;
use crate::monitor::Monitor;
use crate::plan::error::{Error, Problem};
use crate::plan::outcome::{Outcome, Wait};
use crate::reconcile::{Driver, Pass, Reconciler};
use crate::report::snapshot::StatusSnapshot;
use crate::report::style::lines;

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
    loop {
        driver.note(&outcome);
        let mut undecided = driver.undecided().clone();
        undecided.retain(|addon, _| pass.protects(addon));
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
            _ => return,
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
                return printer.changes.errors.extend(errors);
            }
            () = driver.until_due(cluster, monitor.subscribe()) => {}
            snapshot = progress.until_ready(&mut monitor, &outcome, is_awaited, undecided.is_empty(), printer) => {
                progress.clear();
                reconciler.note_ready(&snapshot).await;
                return printer.say(&conclusion(&snapshot));
            }
        }
        drop(monitor);
        progress.clear();
        outcome = printer.run_again(&mut pass).await;
    }
}

fn conclusion(snapshot: &StatusSnapshot) -> String {
    let paused = snapshot.addons.iter().filter(|addon| addon.paused).count();
    let ready = counted(snapshot.addons.len() - paused, "addon");
    match paused {
        0 => format!("Ready: {ready}\n"),
        _ => format!("Ready: {ready}; {paused} paused, and not waited for\n"),
    }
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
        if let Some(Wait::Dependencies(names)) = &addon.wait {
            awaited.insert(key.clone(), format!("it depends on {}", names.join(", ")));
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
                .all(|it| !matches!(it.wait, Some(Wait::Ready(_))));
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

//! `apply channel --wait`.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::watch;

use super::printer::Printer;
use super::screen::Live;
use crate::addon::channel::DriftMode;
use crate::addon::error::Error;
use crate::addon::record::AddonKey;
use crate::cluster::Cluster;
use crate::k8s::text::counted;
use crate::monitor::Monitor;
use crate::plan::outcome::Outcome;
use crate::reconcile::{Pass, Reconciler};
use crate::report::snapshot::StatusSnapshot;
use crate::report::style::lines;

const PAUSE_AFTER_FRUITLESS_PASS: Duration = Duration::from_secs(1);

/// Each addon that is not Ready, and why.
type Awaited = BTreeMap<AddonKey, String>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Awaiting {
    All,
    Rollouts,
}

struct Progress {
    awaited: Awaited,
    live: Option<Live>,
}

/// Whatever goes wrong, the timeout included, is added to the errors of the report.
pub async fn until_ready(
    reconciler: &Reconciler,
    mut pass: Pass<'_>,
    mut outcome: Outcome,
    timeout: Duration,
    printer: &mut Printer,
) {
    let mut progress = Progress::new(printer);
    let deadline = tokio::time::Instant::now() + timeout;
    // A pass that has begun is never cut short by the timeout.
    while printer.changes.errors.is_empty() {
        let Ok(done) = tokio::time::timeout_at(
            deadline,
            progress.follow(&reconciler.cluster, &outcome, printer, Awaiting::All),
        )
        .await
        else {
            progress.clear();
            printer.changes.errors.extend(
                progress
                    .awaited
                    .iter()
                    .map(|(addon, why)| Error::of_addon(addon, why)),
            );
            let names: Vec<&str> = progress
                .awaited
                .keys()
                .map(|addon| addon.name.as_str())
                .collect();
            let whom = if names.is_empty() {
                "the API server to send the state of the addons' objects; `channels status` shows what cannot be read".to_owned()
            } else {
                names.join(", ")
            };
            return printer.changes.errors.push(Error::of_pass(format!(
                "timed out after {timeout:?} waiting for {whom}"
            )));
        };
        if let Some(snapshot) = done {
            progress.clear();
            reconciler.note_ready(&snapshot).await;
            return printer.say(&conclusion(&snapshot));
        }
        progress.clear();
        outcome = printer.run_again(&mut pass).await;
        if !outcome.has_progressed() && outcome.hooks.is_empty() {
            tokio::time::sleep(PAUSE_AFTER_FRUITLESS_PASS).await;
        }
    }
}

/// Waits until each upgrade that this run asks to have protected is finished or rolled back.
pub async fn for_rollouts(
    cluster: &Cluster,
    pass: &mut Pass<'_>,
    mut outcome: Outcome,
    printer: &mut Printer,
) -> Outcome {
    let mut progress = Progress::new(printer);
    // A pass at the deadline that still cannot decide has said why.
    let mut judged = jiff::Timestamp::MIN;
    while let Some(left) =
        outcome.time_to_next_deadline(|addon, deadline| pass.protects(addon) && deadline > judged)
    {
        let _ = tokio::time::timeout(
            left,
            progress.follow(cluster, &outcome, printer, Awaiting::Rollouts),
        )
        .await;
        progress.clear();
        judged = jiff::Timestamp::now();
        outcome = printer.run_again(pass).await;
        if !outcome.has_progressed() && !outcome.rollouts.is_empty() {
            tokio::time::sleep(PAUSE_AFTER_FRUITLESS_PASS).await;
        }
    }
    outcome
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
    awaited.extend(
        outcome
            .waiting
            .iter()
            .map(|(addon, names)| (addon.clone(), format!("it depends on {}", names.join(", ")))),
    );
    awaited
}

impl Progress {
    fn new(printer: &Printer) -> Self {
        Self {
            awaited: Awaited::new(),
            live: Live::new().filter(|_| printer.style.is_some()),
        }
    }

    /// Returns the snapshot in which all are Ready, or `None` when one that was held can be applied.
    async fn follow(
        &mut self,
        cluster: &Cluster,
        outcome: &Outcome,
        printer: &Printer,
        awaiting: Awaiting,
    ) -> Option<Rc<StatusSnapshot>> {
        let mut monitor = Monitor::follow(
            cluster,
            watch::channel(outcome.scope.clone()).1,
            DriftMode::Ignore,
        );
        let mut errors = Vec::new();
        let running: Vec<_> = outcome
            .hooks
            .iter()
            .filter(|hook| hook.retry_at.is_none())
            .cloned()
            .collect();
        let mut hook = std::pin::pin!(crate::reconcile::hooks::until_one_ends(cluster, &running));
        loop {
            let snapshot = tokio::select! { snapshot = monitor.next() => snapshot, () = &mut hook => return None };
            snapshot
                .errors
                .iter()
                .filter(|error| !errors.contains(*error))
                .for_each(|error| tracing::warn!("{error}"));
            errors.clone_from(&snapshot.errors);
            if !snapshot.settled || snapshot.is_state_unreadable {
                continue;
            }
            let mut now = awaited(&snapshot, outcome);
            now.retain(|key, _| {
                awaiting == Awaiting::All || outcome.rollouts.iter().any(|(other, _)| other == key)
            });
            self.show(now, printer);
            if awaiting == Awaiting::Rollouts {
                if snapshot.finishes_any(outcome) {
                    return None;
                }
            } else if self.awaited.is_empty() {
                return Some(snapshot);
            }
            if snapshot.releases_any(outcome) {
                return None;
            }
        }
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

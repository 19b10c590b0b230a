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
use crate::reconcile::Pass;
use crate::report::plan::render_outcome;
use crate::report::snapshot::StatusSnapshot;
use crate::report::style::lines;

const PAUSE_AFTER_FRUITLESS_PASS: Duration = Duration::from_secs(1);

/// Each addon that is not Ready, and why.
type Awaited = BTreeMap<AddonKey, String>;

struct Progress {
    awaited: Awaited,
    live: Option<Live>,
}

/// Whatever goes wrong, the timeout included, is added to the errors of the report.
pub async fn until_ready(
    cluster: &Cluster,
    mut pass: Pass<'_>,
    mut outcome: Outcome,
    timeout: Duration,
    printer: &mut Printer,
) {
    let mut progress = Progress {
        awaited: Awaited::new(),
        live: Live::new().filter(|_| printer.style.is_some()),
    };
    let deadline = tokio::time::Instant::now() + timeout;
    // A pass that has begun is never cut short by the timeout.
    while printer.changes.errors.is_empty() {
        let Ok(done) =
            tokio::time::timeout_at(deadline, progress.follow(cluster, &outcome, printer)).await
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
                "the addons to be read".to_owned()
            } else {
                names.join(", ")
            };
            return printer.changes.errors.push(Error::of_pass(format!(
                "timed out after {timeout:?} waiting for {whom}"
            )));
        };
        if let Some(snapshot) = done {
            progress.clear();
            return printer.say(&conclusion(&snapshot));
        }
        progress.clear();
        outcome = pass
            .run(|plan, novelty| printer.show_plan(plan, novelty))
            .await;
        printer.say(&render_outcome(&outcome));
        printer.changes.conclude(&outcome);
        if !outcome.has_progressed() {
            tokio::time::sleep(PAUSE_AFTER_FRUITLESS_PASS).await;
        }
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
    awaited.extend(
        outcome
            .waiting
            .iter()
            .map(|(addon, names)| (addon.clone(), format!("it depends on {}", names.join(", ")))),
    );
    awaited
}

impl Progress {
    /// Returns the snapshot in which all are Ready, or `None` when one that was held can be applied.
    async fn follow(
        &mut self,
        cluster: &Cluster,
        outcome: &Outcome,
        printer: &Printer,
    ) -> Option<Rc<StatusSnapshot>> {
        let mut monitor = Monitor::follow(
            cluster,
            watch::channel(outcome.scope.clone()).1,
            DriftMode::Ignore,
        );
        let mut errors = Vec::new();
        loop {
            let snapshot = monitor.next().await;
            snapshot
                .errors
                .iter()
                .filter(|error| !errors.contains(*error))
                .for_each(|error| tracing::warn!("{error}"));
            errors.clone_from(&snapshot.errors);
            if !snapshot.settled || snapshot.is_state_unreadable {
                continue;
            }
            self.show(awaited(&snapshot, outcome), printer);
            if self.awaited.is_empty() {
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

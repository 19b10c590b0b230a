//! `apply channel --wait`.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::watch;

use super::screen::{self, Live};
use crate::addon::channel::DriftMode;
use crate::addon::error::Error;
use crate::addon::record::AddonKey;
use crate::k8s::text::counted;
use crate::monitor::Monitor;
use crate::plan::outcome::Outcome;
use crate::reconcile::Reconciler;
use crate::report::changes::Changes;
use crate::report::plan::render_outcome;
use crate::report::snapshot::StatusSnapshot;
use crate::report::style::lines;

const PAUSE_AFTER_FRUITLESS_PASS: Duration = Duration::from_secs(1);

/// Each addon that is not Ready, and why.
type Awaited = BTreeMap<AddonKey, String>;

struct Progress {
    awaited: Awaited,
    live: Option<Live>,
    prints: bool,
}

/// Whatever goes wrong, the timeout included, is added to the errors of `changes`.
pub async fn until_ready(
    reconciler: &Reconciler,
    mut outcome: Outcome,
    timeout: Duration,
    prints: bool,
    changes: &mut Changes,
) {
    let mut progress = Progress {
        awaited: Awaited::new(),
        live: Live::new().filter(|_| prints),
        prints,
    };
    let deadline = tokio::time::Instant::now() + timeout;
    // A pass that has begun is never cut short by the timeout.
    while changes.errors.is_empty() {
        let Ok(done) =
            tokio::time::timeout_at(deadline, progress.follow(reconciler, &outcome)).await
        else {
            progress.say(String::new());
            changes.errors.extend(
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
            return changes.errors.push(Error::of_pass(format!(
                "timed out after {timeout:?} waiting for {whom}"
            )));
        };
        if let Some(snapshot) = done {
            return progress.say(conclusion(&snapshot));
        }
        outcome = reconciler.pass(None, |_| {}).await;
        progress.say(render_outcome(&outcome));
        changes.conclude(&outcome);
        if outcome.progress() == 0 {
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
        reconciler: &Reconciler,
        outcome: &Outcome,
    ) -> Option<Rc<StatusSnapshot>> {
        let mut monitor = Monitor::follow(
            &reconciler.cluster,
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
            self.show(awaited(&snapshot, outcome));
            if self.awaited.is_empty() {
                return Some(snapshot);
            }
            if snapshot.releases_any(outcome) {
                return None;
            }
        }
    }

    fn show(&mut self, now: Awaited) {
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
            self.say(lines(ready.chain(changed).collect::<Vec<_>>()));
        }
        self.awaited = now;
    }

    /// Structured output has standard output to itself.
    fn say(&mut self, text: String) {
        if let Some(live) = &mut self.live {
            live.draw(&[]);
        }
        if self.prints {
            screen::print(&text);
        } else {
            text.lines().for_each(|line| tracing::info!("{line}"));
        }
    }
}

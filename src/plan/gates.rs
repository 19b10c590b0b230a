//! Which upgrades have to wait for another cluster or for a window. No repair does.

use std::cmp::Ordering;
use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};

use super::error::about;
use super::facts::{AddonFacts, Facts, Offer, PassFacts, SkipReason};
use super::leader::{LeaderStatus, Standing, Upgrade};
use crate::addon::channel::{Entry, Follow};
use crate::addon::due::{DueReason, Gate};
use crate::addon::lifecycle::{Lifecycle, Versioned};
use crate::addon::track::Published;
use crate::addon::window::Window;

/// By the URL of the file that names it, and the location as that has it.
pub type Leaders = HashMap<(String, String), Leader>;

pub struct Leader {
    /// Its location, with no credentials.
    pub name: String,
    pub status: Result<LeaderStatus, String>,
}

fn published(entry: &Entry) -> Published {
    Published {
        version: entry.version.clone(),
        hash: entry.manifest_hash.clone(),
    }
}

impl Offer {
    /// The keys in `Leaders` of the clusters that it follows.
    pub fn leaders<'a>(&'a self, follow: &'a Follow) -> impl Iterator<Item = (String, String)> {
        let file = follow.file.as_ref().unwrap_or(&self.channel);
        follow.status.iter().map(|it| (file.clone(), it.clone()))
    }

    /// Offers another of the channel's entries in place of the newest.
    fn step_to(&mut self, step: usize) {
        *self = Self {
            entry: self.steps.swap_remove(step),
            source: self.source,
            channel: std::mem::take(&mut self.channel),
            previous: self.previous.take(),
            ..Self::default()
        };
    }
}

impl AddonFacts {
    /// The revision that stays if the offer has to wait.
    pub fn staying(&self) -> Option<&Versioned> {
        let lifecycle = &self.installed.lifecycle;
        lifecycle.hold().map(|it| &it.to).or(lifecycle.running())
    }

    /// The offer, if it is an upgrade that has not begun, and something may hold it up.
    pub fn gated_offer(&self, pass: &PassFacts) -> Option<&Offer> {
        let offer = self.usable_offer().filter(|_| self.is_due())?;
        let (staying, revision) = (&self.staying()?.revision, offer.revision());
        let is_same_manifest = staying.is_published_as(&revision);
        let track = self.installed.state().map(|it| &it.track);
        let is_repair = match &self.installed.lifecycle {
            Lifecycle::Applying(it) if it.to.revision.is_published_as(&revision) => true,
            Lifecycle::Removing { .. } => true,
            // kOps has applied it over our overrides.
            Lifecycle::Recorded { .. } if is_same_manifest && track.is_some() => true,
            _ if offer.differs_from_cluster && is_same_manifest => false,
            _ if is_same_manifest => staying.has_the_objects_of(&revision),
            // The channel has gone back.
            _ => track.is_some_and(|it| it.ran_well(&offer.published()).is_some()),
        };
        let is_outdated = self.is_for_other_server && !is_same_manifest;
        (!is_repair && !is_outdated && !pass.policy.skips_gates).then_some(offer)
    }

    /// A change of overrides alone is this cluster's own, and no other can vouch for it.
    pub fn follows(&self, pass: &PassFacts) -> Option<(&Offer, &Follow)> {
        let (offer, staying) = (self.gated_offer(pass)?, self.staying()?);
        let is_new = !staying.revision.is_published_as(&offer.revision());
        Some((offer, offer.entry.gates.follow.as_ref().filter(|_| is_new)?))
    }

    /// What holds up the upgrade to `to`, and the warnings about the clusters that have no say.
    fn gate_of_leaders(
        &self,
        to: &Published,
        pass: &PassFacts,
        leaders: &Leaders,
    ) -> (Option<Gate>, Vec<String>) {
        let (Some((offer, follow)), Some(staying)) = (self.follows(pass), self.staying()) else {
            return (None, Vec::new());
        };
        let upgrade = Upgrade {
            addon: &self.key,
            from: &Published::of(staying),
            to,
            channel: &offer.channel,
            ready_for: follow.ready_for,
            may_be_overtaken: *to == offer.published(),
        };
        let (mut gates, mut warnings) = (Vec::new(), Vec::new());
        for key in offer.leaders(follow) {
            let Some(Leader { name, status }) = leaders.get(&key) else {
                gates.push(follow_gate(
                    "it waits for a status that was not read".into(),
                ));
                continue;
            };
            match status {
                Err(why) => gates.push(follow_gate(format!(
                    "it waits for a status of the cluster that it follows: {why}"
                ))),
                // One channel can serve the leader too.
                Ok(status) if status.cluster == pass.installation.cluster => {}
                Ok(status) => match status.standing(&upgrade) {
                    Standing::LacksAddon => warnings.push(about(
                        &self.key,
                        format!("{name} has no such addon, so the upgrade does not wait for it"),
                    )),
                    standing => gates.extend(gate_of(standing, &upgrade, name, status, pass.now)),
                },
            }
        }
        // One with no end in sight says the most.
        let last = gates.into_iter().rev();
        let last = last.max_by_key(|it| it.until.unwrap_or(Timestamp::MAX));
        (last, warnings)
    }

    /// An upgrade that has left the objects of two revisions has to be ended by some revision.
    fn windows(&self, pass: &PassFacts) -> &[Window] {
        let is_stuck = match &self.installed.lifecycle {
            Lifecycle::Applying(it) => it.failure.is_some() || self.begun_step().is_none(),
            _ => false,
        };
        let offer = self.gated_offer(pass).filter(|_| !is_stuck);
        let windows = offer.and_then(|it| it.entry.gates.windows.as_deref());
        windows.unwrap_or_default()
    }

    /// Among the offer's steps, the one whose upgrade has begun and not ended.
    fn begun_step(&self) -> Option<usize> {
        let begun = match &self.installed.lifecycle {
            Lifecycle::Applying(attempt) => &attempt.to.revision,
            Lifecycle::Verifying { running, .. } | Lifecycle::Finishing { running, .. } => {
                &running.revision
            }
            _ => return None,
        };
        let mut steps = self.offer.as_ref()?.steps.iter();
        steps.position(|it| it.id == begun.id && it.manifest_hash == begun.manifest_hash)
    }

    /// The highest of the versions between the running one and the offered one that has passed.
    /// Without it, a channel that is always ahead of its leader would give a follower nothing.
    fn passed_step(&self, pass: &PassFacts, leaders: &Leaders) -> Option<usize> {
        let (offer, _) = self.follows(pass)?;
        let (from, earlier) = (Published::of(self.staying()?), self.installed.earlier());
        let has_passed = |(_, step): &(usize, Published)| {
            step.compare(&from) == Some(Ordering::Greater)
                && step.compare(&offer.published()) == Some(Ordering::Less)
                && !earlier.iter().any(|it| it.published.is(step))
                && self.gate_of_leaders(step, pass, leaders).0.is_none()
        };
        let steps = offer.steps.iter().map(published).enumerate();
        let passed = steps.filter(has_passed);
        let highest = passed.max_by(|a, b| a.1.compare(&b.1).unwrap_or(Ordering::Equal));
        highest.map(|(step, _)| step)
    }

    /// Returns whether another entry is offered now.
    fn close_gate(&mut self, pass: &mut PassFacts, leaders: &Leaders) -> bool {
        let Some(offered) = self.gated_offer(pass).map(Offer::published) else {
            return false;
        };
        let (of_leaders, mut warnings) = self.gate_of_leaders(&offered, pass, leaders);
        let is_followed = of_leaders.is_some();
        let gate = with_windows(of_leaders, self.windows(pass), pass.now);
        let passed = || self.passed_step(pass, leaders).filter(|_| is_followed);
        let step = gate
            .as_ref()
            .and_then(|_| self.begun_step().or_else(passed));
        match (gate, step.zip(self.offer.as_mut())) {
            (Some(gate), Some((step, offer))) => {
                offer.step_to(step);
                let (instead, newest) = (offer.published().label(), offered.label());
                let text = format!("{instead} comes before {newest}, as {}", gate.message);
                warnings = vec![about(&self.key, text)];
            }
            (Some(gate), None) => {
                self.skip = Some(SkipReason::Gated(gate));
                warnings.clear();
            }
            (None, _) => {}
        }
        warnings.retain(|it| !pass.warnings.contains(it));
        pass.warnings.append(&mut warnings);
        step.is_some()
    }
}

fn follow_gate(message: String) -> Gate {
    Gate {
        reason: DueReason::Follow,
        message,
        until: None,
        look_again: None,
    }
}

fn gate_of(
    standing: Standing,
    upgrade: &Upgrade,
    name: &str,
    status: &LeaderStatus,
    now: Timestamp,
) -> Option<Gate> {
    let length = SignedDuration::try_from(upgrade.ready_for).unwrap_or_default();
    let waits = match length.is_zero() {
        true => format!("it waits to be Ready at {name}"),
        false => format!("it waits to be Ready for {length:#} at {name}"),
    };
    Some(match standing {
        Standing::Passed | Standing::LacksAddon => return None,
        Standing::Failed => follow_gate(format!(
            "it was rolled back or failed at {name}, and goes no further"
        )),
        Standing::Behind(label) if label.is_empty() => {
            follow_gate(format!("{waits}, which has yet to install the addon"))
        }
        Standing::Behind(label) => follow_gate(format!("{waits}, which runs {label}")),
        Standing::NotReady => follow_gate(format!("{waits}, where the addon is not seen Ready")),
        Standing::Until(until) => Gate {
            until: Some(until),
            // The leader's clock may be behind ours.
            look_again: match until > now {
                true => Some(until),
                false => (now.checked_add(until.duration_since(status.time()))).ok(),
            },
            ..follow_gate(format!("{waits}, which is at {until:.0}"))
        },
    })
}

/// Adds to what the leaders ask the wait for a window after that.
fn with_windows(of_leaders: Option<Gate>, windows: &[Window], now: Timestamp) -> Option<Gate> {
    let from = match &of_leaders {
        Some(Gate { until: None, .. }) => return of_leaders,
        gate => gate
            .as_ref()
            .and_then(|it| it.until)
            .map_or(now, |it| it.max(now)),
    };
    let opens = windows.iter().filter_map(|it| it.next_open(from)).min();
    let Some(opens) = opens.filter(|opens| *opens > from) else {
        return of_leaders;
    };
    let window = format!("for a window, which opens at {opens:.0}");
    let (reason, message) = match of_leaders {
        Some(gate) => (gate.reason, format!("{}, and then {window}", gate.message)),
        None => (DueReason::Window, format!("it waits {window}")),
    };
    Some(Gate {
        reason,
        message,
        until: Some(opens),
        look_again: Some(opens),
    })
}

impl Facts {
    /// Has each upgrade wait that may not begin yet. Returns the positions of the addons that are
    /// offered another entry instead, whose own gates have yet to be looked at.
    pub fn close_gates(&mut self, leaders: &Leaders) -> Vec<usize> {
        let addons = self.addons.iter_mut().enumerate();
        let stepped = addons.filter_map(|(position, addon)| {
            addon
                .close_gate(&mut self.pass, leaders)
                .then_some(position)
        });
        stepped.collect()
    }

    /// An upgrade may need that of its dependency, and so waits with it.
    pub fn gate_dependents(&mut self) {
        let gate_of_dependency = |facts: &Self, addon: &AddonFacts| {
            let names = &addon.gated_offer(&facts.pass)?.entry.depends_on;
            let mut others = facts
                .addons
                .iter()
                .filter(|it| names.contains(&it.key.name));
            others.find_map(|other| {
                Some(Gate {
                    message: format!("it waits for the upgrade of {}", other.key.name),
                    ..other.gate()?.clone()
                })
            })
        };
        while let Some((position, gate)) = (self.addons.iter().enumerate())
            .find_map(|(position, addon)| Some((position, gate_of_dependency(self, addon)?)))
        {
            self.addons[position].skip = Some(SkipReason::Gated(gate));
        }
    }
}

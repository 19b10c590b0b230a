//! The operations that keep an addon's history in step with its plan.

use std::rc::Rc;

use super::decide::Action;
use super::desired::{DesiredAddon, DesiredState};
use super::facts::{AddonFacts, PassFacts, Verdict};
use super::object::Manifest;
use super::ops::{HistoryOp, HistoryOps};
use super::whole::{AddonPlan, Plan};
use crate::addon::channel::Entry;
use crate::addon::history::{History, HistoryEntry, Mark, MarkEdits, Saved};
use crate::addon::lifecycle::{Lifecycle, Versioned};
use crate::addon::record::AddonKey;

impl Plan {
    /// `verdict` gives those that only the history needs, and that were read along with the plan.
    pub fn add_history(&mut self, desired: &DesiredState, verdict: impl Fn(&AddonKey) -> Verdict) {
        for (plan, addon) in self.addons.iter_mut().zip(&desired.addons) {
            if let Some(history) = addon.history().filter(|_| plan.is_active()) {
                let ledger = Ledger {
                    history: history.clone(),
                    ops: Vec::new(),
                    addon,
                    pass: &desired.pass,
                };
                let is_ready = [&addon.verdict, &verdict(&addon.key)].contains(&&Verdict::Ready);
                plan.history = ledger.plan(plan, is_ready);
            }
        }
    }
}

/// A history as some operations would leave it.
#[derive(Clone)]
struct Ledger<'a> {
    history: History,
    ops: Vec<HistoryOp>,
    addon: &'a DesiredAddon,
    pass: &'a PassFacts,
}

impl Ledger<'_> {
    fn plan(mut self, plan: &AddonPlan, is_ready: bool) -> HistoryOps {
        let (addon, before) = (self.addon, &self.addon.installed.lifecycle);
        let previous = addon.offer.as_ref().and_then(|it| it.previous.as_ref());
        if let (Some((entry, Some(manifest))), Some(running)) = (previous, before.running())
            && self.history.running(before).is_none()
            && addon.may_save_previous(self.pass)
        {
            let previous = Versioned {
                version: entry.version.clone(),
                ..running.clone()
            };
            self.save(
                &previous,
                entry,
                manifest,
                Vec::new(),
                addon.installed.channel(),
            );
        }
        let ran = self.history.running(before).map(|entry| entry.number);
        if is_ready {
            self.mark(ran, vec![Mark::SeenReady.set()]);
        }
        // The cause of a rollback needs a place, even if the upgrade is cut short.
        if plan.defers() {
            self.save_or_mark(&plan.target, Vec::new());
        }
        let first = std::mem::take(&mut self.ops);
        let mut failed = self.clone();
        // Nothing will ever report on objects such as ConfigMaps.
        let rules = &plan.entry.health;
        let is_static = !addon
            .ids()
            .any(|id| crate::health::needs_content(id, rules));
        let ready = Vec::from_iter(is_static.then(|| Mark::SeenReady.set()));
        let cleared = [Mark::Failed, Mark::RolledBack, Mark::HeldAt, Mark::Cause].map(Mark::clear);
        match (&plan.action, plan.lifecycle()) {
            (Action::Install | Action::Upgrade, lifecycle) => {
                let fallback = lifecycle.protection().map(|it| it.fallback);
                self.save_or_mark(&plan.target, [&cleared[..], &ready].concat());
                self.evict(&plan.target, fallback);
                failed.save_or_mark(
                    &plan.target,
                    vec![Mark::Failed.set(), Mark::RolledBack.clear()],
                );
                failed.evict(&plan.target, fallback.or(ran));
            }
            (_, Lifecycle::RollingBack { hold, left, .. }) => {
                let rejected = self.history.rejected_by(hold).map(|entry| entry.number);
                let mut marks = vec![
                    Mark::RolledBack.set(),
                    (Mark::HeldAt, Some(hold.number.to_string())),
                ];
                marks.extend(hold.cause.clone().map(|cause| (Mark::Cause, Some(cause))));
                self.mark(rejected, marks);
                self.mark(*left, vec![Mark::RolledBack.set()]);
                self.mark(
                    self.history.held_at(hold).map(|it| it.number),
                    cleared.into(),
                );
            }
            (Action::Store, _) => {
                let rejected = before
                    .hold()
                    .and_then(|hold| self.history.rejected_by(hold));
                self.mark(rejected.map(|it| it.number), vec![Mark::HeldAt.clear()]);
            }
            (Action::Remove, _) => {
                // Were it to stay, an addon that took the name could be rolled back to this one.
                self.ops
                    .push(HistoryOp::Evict(self.history.to_evict(0, &[])));
            }
            (_, lifecycle)
                if addon.lacks_running_revision(self.pass) && lifecycle.hold().is_none() =>
            {
                self.save_or_mark(&plan.target, ready);
            }
            _ => {}
        }
        let after = plan.lifecycle().clone().succeeded(self.pass.now);
        HistoryOps {
            first,
            running: self.history.running(&after).cloned(),
            if_done: self.ops,
            if_failed: failed.ops,
        }
    }

    /// A revision that is applied again straight after itself keeps its number.
    fn save_or_mark(&mut self, target: &Versioned, marks: MarkEdits) {
        let addon = self.addon;
        match (self.history.entries.last(), addon.manifest()) {
            (Some(last), _) if last.revision == target.revision => {
                self.mark(Some(last.number), marks)
            }
            (_, Some(manifest)) if self.pass.policy.history > 0 => {
                self.save(target, &addon.entry, manifest, marks, addon.channel())
            }
            _ => {}
        }
    }

    fn save(
        &mut self,
        what: &Versioned,
        entry: &Entry,
        manifest: &Manifest,
        marks: MarkEdits,
        channel: &str,
    ) {
        let mut new = HistoryEntry {
            addon: self.addon.key.clone(),
            number: self.history.next_number(),
            time: format!("{:.0}", self.pass.now),
            version: what.version.clone(),
            revision: what.revision.clone(),
            channel: channel.to_owned(),
            kubernetes_version: entry.range_text.clone(),
            ..HistoryEntry::default()
        };
        new.edit(&marks);
        let is_offered = std::ptr::eq(entry, &self.addon.entry);
        let overrides = self.addon.effect.in_force.iter().filter(|_| is_offered);
        let [objects, hooks] =
            [&manifest.objects, &manifest.hooks].map(|it| it.iter().map(|it| &it.object));
        let saved = Saved::new(entry, objects, hooks, &overrides.cloned().collect());
        self.ops.push(HistoryOp::Save(new.clone(), Rc::new(saved)));
        self.history.entries.push(new);
    }

    fn mark(&mut self, number: Option<u64>, mut edits: MarkEdits) {
        let mut entries = self.history.entries.iter_mut();
        let Some(entry) = entries.find(|entry| Some(entry.number) == number) else {
            return;
        };
        edits.retain(|(mark, value)| entry.marks.get(mark) != value.as_ref());
        if !edits.is_empty() {
            entry.edit(&edits);
            self.ops.push(HistoryOp::Mark(entry.clone(), edits));
        }
    }

    /// The revision that an upgrade may go back to stays, even with `--history 0`.
    fn evict(&mut self, target: &Versioned, fallback: Option<u64>) {
        let is_protected = self.addon.intent.lifecycle.protection().is_some();
        let limit = self.pass.policy.history.max(is_protected.into());
        let new = self
            .history
            .last_of(&target.revision)
            .map(|entry| entry.number);
        let secrets = self
            .history
            .to_evict(limit, &Vec::from_iter(new.into_iter().chain(fallback)));
        if !secrets.is_empty() {
            self.ops.push(HistoryOp::Evict(secrets));
        }
    }
}

impl AddonFacts {
    /// Whether the revision that runs is yet to be saved. What kOps installed is saved too, if its
    /// manifest is the pinned one.
    pub fn lacks_running_revision(&self, pass: &PassFacts) -> bool {
        let saves = pass.policy.history > 0 && !pass.policy.skip_hash_check;
        let lifecycle = &self.installed.lifecycle;
        let is_saved = |history: &History| match self.offer.as_ref().filter(|_| self.is_unadopted())
        {
            Some(offer) => history.last_of(&offer.revision()).is_some(),
            None => history.running(lifecycle).is_some(),
        };
        saves && self.history().is_some_and(|it| !is_saved(it))
    }

    /// Whether the channel's entry for the revision that an upgrade replaces tells all of it.
    pub fn may_save_previous(&self, pass: &PassFacts) -> bool {
        let previous = self
            .offer
            .as_ref()
            .and_then(|offer| offer.previous.as_ref());
        let running = self.installed.lifecycle.running();
        self.lacks_running_revision(pass)
            && previous.is_some_and(|(entry, _)| !entry.is_customised())
            && running.is_some_and(|it| it.revision.overrides.is_empty())
    }
}

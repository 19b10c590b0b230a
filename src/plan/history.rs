//! The operations that keep an addon's history in step with its plan.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::decide::Action;
use super::desired::{DesiredAddon, DesiredState};
use super::facts::{AddonFacts, PassFacts, Verdict};
use super::object::Manifest;
use super::ops::{HistoryOp, HistoryOps};
use super::whole::{AddonPlan, Plan};
use crate::addon::channel::Entry;
use crate::addon::history::{History, HistoryEntry, Mark, MarkEdits};
use crate::addon::lifecycle::{Hold, Lifecycle, Versioned};
use crate::addon::provenance::{Provenance, SignedOverrides, Signoff};
use crate::addon::record::AddonKey;
use crate::addon::saved::Saved;
use crate::k8s::text::shortened;

impl Plan {
    /// `found_ready` are those whose health only the history needs, and was read along with the plan.
    pub fn add_history(
        &mut self,
        desired: &DesiredState,
        actor: &str,
        found_ready: &BTreeSet<AddonKey>,
    ) {
        for (plan, addon) in self.addons.iter_mut().zip(&desired.addons) {
            if let Some(history) = addon.history().filter(|_| plan.is_active()) {
                let ledger = Ledger {
                    history: history.clone(),
                    ops: Vec::new(),
                    addon,
                    pass: &desired.pass,
                    actor,
                };
                let is_ready = match (&addon.installed.lifecycle, plan.lifecycle()) {
                    (_, Lifecycle::Finishing { .. }) => true,
                    (Lifecycle::Verifying { .. }, _) => addon.has_proved_itself(desired.pass.now),
                    // That is the loop's to note, and no reason to take the Lease.
                    (_, Lifecycle::Held(_)) => false,
                    _ => addon.verdict == Verdict::Ready || found_ready.contains(&addon.key),
                };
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
    actor: &'a str,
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
                arrival: manifest.arrival,
                ..running.clone()
            };
            let provenance = Provenance {
                channel: self.signoff(addon.channel()).unwrap_or_default(),
                ..Provenance::default()
            };
            self.save(
                &previous,
                entry,
                manifest,
                vec![Mark::of_provenance(&provenance)],
                addon.installed.channel(),
            );
            self.save_secrets(&previous, Some(manifest));
        }
        let ran = self.history.running(before).map(|entry| entry.number);
        if is_ready {
            self.mark(ran, vec![Mark::SeenReady.set()]);
        }
        // The cause of a rollback needs a place, even if the upgrade is cut short.
        if plan.defers() {
            self.save_or_mark(&plan.target, Vec::new());
        }
        if let Lifecycle::RollingBack { hold, left, .. } = plan.lifecycle() {
            self.note_cause(hold, *left);
        }
        let first = std::mem::take(&mut self.ops);
        let mut failed = self.clone();
        let is_ready = plan.is_static && !plan.defers();
        let ready = Vec::from_iter(is_ready.then(|| Mark::SeenReady.set()));
        let cleared = [Mark::Failed, Mark::RolledBack, Mark::HeldAt, Mark::Cause].map(Mark::clear);
        match (&plan.action, plan.lifecycle()) {
            (Action::Install | Action::Upgrade, lifecycle) => {
                let fallback = lifecycle.protection().map(|it| it.fallback);
                self.save_or_mark(&plan.target, [&cleared[..], &ready].concat());
                self.save_secrets(&plan.target, addon.manifest());
                self.evict(&plan.target, fallback);
                failed.save_or_mark(
                    &plan.target,
                    vec![Mark::Failed.set(), Mark::RolledBack.clear()],
                );
                failed.save_secrets(&plan.target, addon.manifest());
                failed.evict(&plan.target, fallback.or(ran));
            }
            (_, Lifecycle::RollingBack { hold, left, .. }) => {
                let rejected = self.history.rejected_by(hold).map(|entry| entry.number);
                let marks = vec![Mark::RolledBack.set(), Mark::held_by(hold)];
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
                self.delete(self.history.to_evict(0, &[]));
            }
            _ if addon.lacks_running_revision(self.pass) && !addon.takes_from_history() => {
                // It runs already, so whoever applied it is not this pass.
                self.actor = "";
                self.save_or_mark(&plan.target, ready);
                self.save_secrets(&plan.target, addon.manifest());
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

    /// It is noted first, since the pods that show it are about to go.
    fn note_cause(&mut self, hold: &Hold, left: Option<u64>) {
        let addon = self.addon;
        let number = left.or(self.history.rejected_by(hold).map(|it| it.number));
        let known = number.and_then(|it| self.history.numbered(it)?.marks.get(&Mark::Cause));
        let cause = match (&hold.cause, &addon.verdict) {
            (Some(cause), _) => cause.clone(),
            (None, Verdict::Failing(why) | Verdict::InTransit(why, _) | Verdict::Doubtful(why)) => {
                format!(
                    "by hand, while it was not Ready: {}",
                    shortened(&addon.with_exit_code(why), 600)
                )
            }
            _ => known.cloned().unwrap_or("by hand".to_owned()),
        };
        self.mark(number, vec![(Mark::Cause, Some(cause))]);
    }

    fn signoff(&self, url: &str) -> Option<Signoff> {
        let signed = self.pass.signatures.get(url)?;
        Some(Signoff {
            signer: signed.signer.clone(),
            commit: signed.commit.clone(),
            dirty: signed.is_dirty,
        })
    }

    /// Of the offered revision.
    fn provenance(&self) -> Provenance {
        let channel = self.addon.channel();
        // A file that has taken an override away is a cause of the revision too.
        let state = self.addon.installed.state();
        let before = state.into_iter().flat_map(|it| &it.settings.overrides);
        let files = before.chain(&self.addon.effect.in_force).map(|it| &it.file);
        let files: BTreeSet<&String> = files.filter(|file| *file != channel).collect();
        let signed = |file: &String| {
            Some(SignedOverrides {
                file: file.clone(),
                signoff: self.signoff(file)?,
            })
        };
        Provenance {
            actor: self.actor.to_owned(),
            first_actor: String::new(),
            channel: self.signoff(channel).unwrap_or_default(),
            overrides: files.into_iter().filter_map(signed).collect(),
        }
    }

    /// A revision that is applied again straight after itself keeps its number, unless it has been
    /// rolled back. That entry keeps its cause.
    fn save_or_mark(&mut self, target: &Versioned, mut marks: MarkEdits) {
        let (addon, saves) = (self.addon, self.pass.policy.history > 0);
        let provenance = self.provenance();
        match (self.history.entries.last(), addon.manifest()) {
            (Some(last), manifest)
                if last.revision == target.revision
                    && last.arrival == target.arrival
                    && !(saves && last.is(Mark::RolledBack)) =>
            {
                marks.push(Mark::of_provenance(&provenance.after(last.provenance())));
                marks.extend(manifest.map(|it| it.secrets(&addon.key.namespace).mark()));
                self.mark(Some(last.number), marks)
            }
            (_, Some(manifest)) if saves => {
                marks.push(Mark::of_provenance(&provenance));
                self.save(target, &addon.entry, manifest, marks, addon.channel())
            }
            _ => {}
        }
    }

    /// This comes after the objects, since their Namespace may be among those.
    fn save_secrets(&mut self, what: &Versioned, manifest: Option<&Manifest>) {
        let entry = self
            .history
            .last_of(&what.revision)
            .filter(|it| it.is(Mark::SecretsIn));
        if let Some((entry, manifest)) = entry.zip(manifest) {
            let secrets = manifest.secrets(&self.addon.key.namespace);
            self.ops
                .push(HistoryOp::SaveSecrets(entry.clone(), Rc::new(secrets)));
        }
    }

    /// Takes each Secret's name and UID. A revision goes last, as it says where its Secrets are.
    fn delete(&mut self, secrets: Vec<(String, String)>) {
        for entry in self
            .history
            .entries
            .iter()
            .filter(|it| it.is(Mark::SecretsIn))
        {
            if secrets.iter().any(|(name, _)| *name == entry.secret_name()) {
                self.ops.push(HistoryOp::EvictSecrets(entry.clone()));
            }
        }
        if !secrets.is_empty() {
            self.ops.push(HistoryOp::Evict(secrets));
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
            arrival: what.arrival,
            channel: channel.to_owned(),
            kubernetes_version: entry.range_text.clone(),
            ..HistoryEntry::default()
        };
        new.edit(&marks);
        new.edit(&vec![manifest.secrets(&self.addon.key.namespace).mark()]);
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
        self.delete(secrets);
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

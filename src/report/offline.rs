//! Two states of the channels, as the report that a plan gives.

use std::collections::BTreeSet;

use super::changes::{ActionKind, AddonChanges, Changes};
use super::object_changes::{ChangeKind, ObjectChange};
use crate::addon::channel::Entry;
use crate::addon::manifest::Encryption;
use crate::addon::record::AddonKey;
use crate::k8s::text::counted;
use crate::plan::Policy;
use crate::plan::error::Problem;
use crate::plan::offline::{Compared, Comparison, Declared, Fate, Snapshot};
use crate::plan::order::Stage;
use crate::plan::settings_diff;

impl Changes {
    /// The errors and warnings of loading are left to the caller, who knows what each side is called.
    pub fn between(old: &Snapshot, new: &Snapshot, policy: &Policy) -> Self {
        let comparison = Comparison::new(old, new, policy.diff_detail);
        let is_masked = old.has_encrypted_channel || new.has_encrypted_channel;
        let keys = [old, new].into_iter();
        let keys = BTreeSet::from_iter(keys.flat_map(|it| &it.listed));
        let mut changes = Self::default();
        if old.without_key != new.without_key
            && (old.has_unreadable_channel || new.has_unreadable_channel)
        {
            changes.may_differ = true;
            changes.unchecked = Some(
                "An encrypted file has changed that cannot be read with no key, so any addon may change in other ways too.",
            );
        }
        for key in keys.into_iter().filter(|it| policy.selects(it)) {
            let mut addon = AddonChanges::blank(key);
            let before = old.addons.get(key);
            if let Some(Declared { target, .. }) = before {
                addon.current.clone_from(&target.revision.manifest_hash);
                addon.current_version.clone_from(&target.version);
            }
            match (before, new.addons.get(key)) {
                _ if old.failed.contains(key) || new.failed.contains(key) => {
                    addon.action = ActionKind::Fail
                }
                (before, Some(after)) => addon.offer(&comparison, before, after, is_masked),
                (Some(_), None) if new.listed.contains(key) => {
                    let text = "it no longer has an entry for this Kubernetes version, and is left as it is";
                    addon.settings.push(text.to_owned());
                }
                (Some(before), None) => {
                    addon.action = ActionKind::Remove;
                    addon.objects = objects(key, comparison.removal(before));
                    if !policy.remove_orphans {
                        let text = "that takes --remove-orphans or `channels delete addon`; until then it stays as an orphan";
                        addon.remarks.push(text.to_owned());
                    }
                }
                (None, None) if old.agrees_on_other_versions(new, key) => continue,
                (None, None) => {}
            }
            if !old.agrees_on_other_versions(new, key) {
                let text = "an entry for another Kubernetes version changes; --kubernetes-version shows how";
                addon.settings.push(text.to_owned());
            }
            if let Some(after) = new
                .addons
                .get(key)
                .filter(|_| addon.action == ActionKind::Upgrade)
            {
                addon.protect(&after.entry, policy);
            }
            changes.addons.push(addon);
        }
        if old.clusters != new.clusters {
            let text = "`spec.cluster` changes, which says what cluster the files are for";
            changes.warnings.push(text.to_owned());
        }
        let objects = changes.addons.iter().flat_map(|it| &it.objects);
        let count = objects.filter(|it| it.change == ChangeKind::Prune).count();
        if count > policy.max_deletes {
            let limit = policy.max_deletes;
            (changes.warnings).push(Problem::TooManyDeletes { count, limit }.to_string());
        }
        changes
    }
}

impl AddonChanges {
    fn protect(&mut self, entry: &Entry, policy: &Policy) {
        let after = policy.rollback_after_for(entry);
        let min_ready = after.and(policy.min_ready_for(entry));
        self.rollback_after = after.map(|it| it.as_secs());
        self.min_ready = min_ready.map(|it| it.as_secs_f64());
    }

    fn offer(
        &mut self,
        comparison: &Comparison,
        old: Option<&Declared>,
        new: &Declared,
        is_masked: bool,
    ) {
        let (from, to) = (old.map(|it| &it.target), &new.target);
        let is_change = from.is_none_or(|it| !it.revision.has_the_objects_of(&to.revision));
        self.objects = objects(&self.key, comparison.objects(&self.key, is_change));
        self.due = from.is_none_or(|it| it.revision != to.revision)
            || self.objects.iter().any(ObjectChange::is_difference);
        self.action = match old {
            None => ActionKind::Install,
            Some(_) if self.due => ActionKind::Upgrade,
            Some(_) => ActionKind::None,
        };
        self.version.clone_from(&to.version);
        self.versions = to.change_from(from.map_or("", |it| &it.version));
        if let Some(old) = old {
            let sides = [old, new].map(|it| (&it.entry, &it.effect));
            self.settings = settings_diff::between(sides, is_masked);
            self.upgrade(comparison, old, new, is_change);
        }
        if !self.due {
            self.objects.clear();
            return;
        }
        self.update.clone_from(&to.revision.manifest_hash);
        let in_force = new.effect.in_force.iter().filter(|it| !it.is_gate());
        self.overrides = in_force.cloned().collect();
        let skipped = new.skipped.iter();
        let skipped = skipped.map(|it| ObjectChange::new(&it.id, ChangeKind::Skip, it.to_string()));
        self.objects.extend(skipped);
    }

    fn upgrade(
        &mut self,
        comparison: &Comparison,
        old: &Declared,
        new: &Declared,
        is_change: bool,
    ) {
        let (from, to) = (&old.target.revision, &new.target.revision);
        if is_change {
            self.marks = new.entry.needs_rolling_update;
        }
        let is_same_manifest = old.digest == new.digest;
        self.only_overrides = self.due && from.is_published_as(to) && is_same_manifest;
        if from.is_published_as(to) && !is_same_manifest {
            let text = "its manifest changes and its manifestHash does not, so a cluster that has it will not apply this";
            self.remarks.push(text.to_owned());
        }
        let unreadable = [old, new].map(|it| match it.encryption {
            Encryption::StandIns { unreadable } => unreadable,
            Encryption::None | Encryption::Decrypted => 0,
        });
        if unreadable != [0, 0] && comparison.has_unknown_values(old, new) {
            self.may_differ = true;
            self.remarks.push(format!(
                "{} may have changed, of which not even the name can be read with no key",
                counted(unreadable[0].max(unreadable[1]), "encrypted object")
            ));
        }
    }
}

fn objects(addon: &AddonKey, mut compared: Vec<Compared>) -> Vec<ObjectChange> {
    compared.sort_by_key(|it| {
        let is_leftover = matches!(it.fate, Fate::Prune | Fate::Keep(_));
        is_leftover.then(|| std::cmp::Reverse(Stage::of(&it.id)))
    });
    let convert = |it: Compared| {
        let kind = match &it.fate {
            Fate::Create => ChangeKind::Create,
            Fate::Update => ChangeKind::Update,
            Fate::MayDiffer => ChangeKind::Uncompared,
            Fate::Hook => ChangeKind::Hook,
            Fate::Prune => ChangeKind::Prune,
            Fate::Keep(guard) if it.reason.is_empty() => {
                return ObjectChange::kept(addon, &it.id, guard);
            }
            Fate::Keep(_) => ChangeKind::Keep,
        };
        ObjectChange::new(&it.id, kind, it.reason).with_diff(it.diff)
    };
    compared.into_iter().map(convert).collect()
}

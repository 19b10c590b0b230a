//! Each addon's facts, with what has been decided for it.

use std::ops::Deref;

use super::decide::{Action, Intent, decide};
use super::error::{Error, about};
use super::facts::{AddonFacts, Facts, Offer, PassFacts};
use super::object::{DesiredObject, Manifest, Sending};
use super::policy::Policy;
use crate::addon::channel::{DriftMode, Entry};
use crate::addon::hooks::Hook;
use crate::addon::lifecycle::Lifecycle;
use crate::addon::overrides::Effect;
use crate::addon::saved::Saved;
use crate::addon::saved_secrets::SavedSecrets;
use crate::addon::state::{InventoryEntry, Settings};
use crate::k8s::object::ObjectId;

pub struct DesiredState {
    pub pass: PassFacts,
    pub addons: Vec<DesiredAddon>,
}

pub struct DesiredAddon {
    pub facts: AddonFacts,
    pub intent: Intent,
    /// Its place in the order of the channels and their entries.
    pub position: usize,
    /// The offer's, or else what the state remembers. A rollback changes both to the revision's.
    pub entry: Entry,
    pub effect: Effect,
    /// The revision that it is held at or stays at, once that has been read from the history.
    restored: Option<Manifest>,
}

impl Deref for DesiredAddon {
    type Target = AddonFacts;

    fn deref(&self) -> &AddonFacts {
        &self.facts
    }
}

impl DesiredState {
    pub fn new(Facts { mut pass, addons }: Facts) -> Self {
        let mut desired = Vec::new();
        for (position, mut facts) in addons.into_iter().enumerate() {
            let mut intent = decide(&facts, &pass);
            if let Some(problem) = intent.error.take() {
                facts.fail(problem);
            }
            if let Some(warning) = &intent.warning {
                pass.warnings.push(about(&facts.key, warning));
            }
            // What is wrong with the offer does not stop a step that needs none.
            if intent.action != Action::Refuse {
                pass.errors.append(&mut facts.errors);
            }
            desired.push(DesiredAddon::new(facts, intent, position));
        }
        Self {
            pass,
            addons: desired,
        }
    }
}

impl DesiredAddon {
    fn new(facts: AddonFacts, intent: Intent, position: usize) -> Self {
        let stored = facts.installed.state().map(|state| state.settings.clone());
        let stored = stored.unwrap_or_default();
        // A rollback goes by the channel's entry only if that is the one which it leaves.
        let is_left = |offer: &&Offer| {
            let hold = intent.lifecycle.hold();
            hold.is_none_or(|hold| hold.rejects(&offer.revision())) && facts.gate().is_none()
        };
        let (mut entry, mut effect) = match facts.offer.as_ref().filter(is_left) {
            Some(offer) => (offer.entry.clone(), offer.effect.clone()),
            None => (stored.entry(&facts.key), Effect::default()),
        };
        if let Some(offer) = facts.offer.as_ref().filter(|_| facts.gate().is_some()) {
            // What the operator says of drift does not wait for the upgrade.
            entry.drift = offer.entry.drift;
            entry.ignore.extend(offer.entry.ignore.iter().cloned());
        }
        if intent.lifecycle.hold().is_some() || facts.gate().is_some() {
            entry.version = stored.version;
            entry.health = stored.health;
            effect = Effect {
                in_force: stored.overrides,
                ..Effect::default()
            };
        }
        Self {
            facts,
            intent,
            position,
            entry,
            effect,
            restored: None,
        }
    }

    /// Takes in the revision that it is held at, and for a rollback the one that is left.
    pub fn restore(
        &mut self,
        number: u64,
        saved: Saved,
        secrets: &SavedSecrets,
        left: Option<Saved>,
    ) {
        if let Lifecycle::RollingBack { hold, .. } = &mut self.intent.lifecycle {
            hold.number = number;
        }
        let mut manifest = Manifest::saved(number, &self.entry, &saved, secrets);
        // A Job that has become a hook since cannot be changed back, and must not run again.
        let hooks = self.installed.state().map(|state| &state.hooks);
        manifest.objects.retain(|it| {
            !(hooks.is_some_and(|hooks| hooks.contains(&it.object.id)) && Hook::runs(&it.object.id))
        });
        let left = left.as_ref().unwrap_or(&saved);
        self.entry.recreate |= saved.recreate || left.recreate;
        self.entry.needs_rolling_update = left.needs_rolling_update.or(saved.needs_rolling_update);
        self.entry.prune.kinds.extend(left.prune_kinds.clone());
        let had_overrides = self
            .intent
            .lifecycle
            .target()
            .is_some_and(|it| !it.revision.overrides.is_empty());
        match saved.overrides {
            Some(overrides) => self.effect.in_force = overrides,
            None if had_overrides => {}
            None => self.effect.in_force.clear(),
        }
        self.entry.health = saved.health;
        self.restored = Some(manifest);
    }

    /// Takes in the objects of the revision that stays while an upgrade waits.
    pub fn keep_running(&mut self, mut manifest: Manifest) {
        // A rollback leaves a CRD alone, as it may be newer. This one is as we last applied it.
        for crd in manifest
            .objects
            .iter_mut()
            .filter(|it| it.object.id.is_crd())
        {
            let applied = self.applied(&crd.object.id);
            let is_applied = applied.is_some_and(|it| {
                !it.is_anothers_crd() && it.digest.as_ref() == Some(&crd.digest())
            });
            if is_applied && crd.ignored.is_empty() {
                crd.sending = Sending::Always;
            }
        }
        self.restored = Some(manifest);
    }

    /// What commands that have no channel are to know of it.
    pub fn settings(&self) -> Settings {
        let stored = self.installed.state().map(|it| it.settings.clone());
        let stored = stored.unwrap_or_default();
        let is_known = self.usable_offer().is_some() || self.gate().is_some();
        let kept = stored
            .overrides
            .iter()
            .filter(|it| !is_known && it.is_gate());
        let given = self.offer.iter().flat_map(|it| &it.entry.gates_in_force);
        let gates = Vec::from_iter(kept.chain(given).cloned());
        let mut settings = Settings::of(&self.entry, &self.effect);
        if self.gate().is_some() {
            settings.ignore = stored.ignore;
        }
        settings.overrides.retain(|it| !it.is_gate());
        settings.overrides.extend(gates);
        settings
    }

    /// The objects that are to be in the cluster. They are loaded only when they are needed.
    pub fn manifest(&self) -> Option<&Manifest> {
        match self.takes_from_history() {
            true => self.restored.as_ref(),
            false => self.offer.as_ref()?.manifest.as_ref(),
        }
    }

    pub fn manifest_mut(&mut self) -> Option<&mut Manifest> {
        match self.takes_from_history() {
            true => self.restored.as_mut(),
            false => self.facts.offer.as_mut()?.manifest.as_mut(),
        }
    }

    /// Whether the channel's entry is that of the revision which a rollback leaves.
    pub fn is_left_as_offered(&self) -> bool {
        let hold = self.intent.lifecycle.hold().zip(self.offer.as_ref());
        hold.is_some_and(|(hold, offer)| hold.rejects(&offer.revision()))
    }

    pub fn takes_from_history(&self) -> bool {
        let is_offer_kept_out = self.intent.lifecycle.hold().is_some() || self.gate().is_some();
        is_offer_kept_out && !self.intent.action.is_idle()
    }

    pub fn objects(&self) -> &[DesiredObject] {
        self.manifest().map_or(&[], |it| &it.objects)
    }

    /// The ordinary object of this name.
    pub fn object(&self, id: &ObjectId) -> Option<&DesiredObject> {
        self.objects().iter().find(|it| it.object.id == *id)
    }

    pub fn hooks(&self) -> &[DesiredObject] {
        self.manifest().map_or(&[], |it| &it.hooks)
    }

    pub fn ids(&self) -> impl Iterator<Item = &ObjectId> {
        self.objects().iter().map(|desired| &desired.object.id)
    }

    pub fn refuse(&mut self, error: Error) {
        self.facts.errors.push(error);
        self.intent.action = Action::Refuse;
        self.intent.lifecycle = self.installed.lifecycle.clone();
    }

    /// Whether the pass looks after its objects.
    pub fn has_objects_planned(&self) -> bool {
        self.applies_revision() || matches!(self.intent.action, Action::Adopt | Action::Maintain)
    }

    /// Whether a revision is to be applied, now or once its dependencies are Ready.
    pub fn applies_revision(&self) -> bool {
        self.intent.action.applies_revision()
    }

    /// Going back, or finishing what is Ready, waits for nothing.
    pub fn is_waiting(&self) -> bool {
        matches!(self.intent.action, Action::Install | Action::Upgrade)
            && !self.waits_for.is_empty()
    }

    pub fn applies_now(&self) -> bool {
        self.applies_revision() && !self.is_waiting()
    }

    /// The URL that it is recorded with.
    pub fn channel(&self) -> &str {
        self.offer
            .as_ref()
            .map_or(self.installed.channel(), |offer| &offer.channel)
    }

    /// The inventory's entry for an object that this addon last applied in a change that we saw.
    pub fn applied(&self, id: &ObjectId) -> Option<&InventoryEntry> {
        let entry = self.installed.trusted_state()?.entry(id)?;
        (entry.role.is_owned() && !entry.unconfirmed).then_some(entry)
    }

    pub fn drift_mode(&self, policy: &Policy) -> DriftMode {
        self.entry.drift.unwrap_or(policy.drift)
    }
}

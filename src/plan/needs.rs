//! What has to be loaded and observed before a plan can be made.

use std::collections::{BTreeMap, HashSet};

use super::candidate::{Candidate, Standing};
use super::claims::Claims;
use super::{Observation, Policy, Survey};
use crate::channel::DriftMode;
use crate::object::{Object, ObjectId};
use crate::pki::pki_ids;
use crate::state::{Item, Role};
use crate::{diff, drift};

/// Objects to look up.
pub type Lookups = BTreeMap<ObjectId, Lookup>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lookup {
    pub version: String,
    /// The kind's plural, if it is known to have been served.
    pub resource: String,
}

impl Lookup {
    pub fn of(item: &Item) -> (ObjectId, Self) {
        (
            item.object.clone(),
            Self {
                version: item.version.clone(),
                resource: item.resource.clone(),
            },
        )
    }

    pub fn at(version: &str) -> Self {
        Self {
            version: version.to_owned(),
            resource: String::new(),
        }
    }
}

/// What the loop's watches know already, so that an idle pass need not ask.
#[derive(Clone, Default)]
pub struct Hints {
    /// The only objects of current addons to look at.
    pub to_correct: HashSet<ObjectId>,
    pub present_pki: HashSet<ObjectId>,
}

impl Candidate {
    pub fn drift_mode(&self, policy: &Policy) -> DriftMode {
        self.entry.drift.unwrap_or(policy.drift)
    }

    /// Whether the entry has just begun to ask for pruning by inventory, with no new revision.
    pub fn starts_pruning(&self) -> bool {
        self.entry.prune.inventory
            && self
                .installed
                .state()
                .is_some_and(|state| !state.settings.prune_inventory)
    }

    /// Whether it now has to apply an object that another addon used to.
    pub fn inherits(&self, item: &Item, claims: &Claims) -> bool {
        item.role == Role::Shared && claims.role(&self.key, &item.object, Some(item)) == Role::Owned
    }

    pub fn rolls_nodes(&self) -> bool {
        self.applies()
            && self.entry.needs_rolling_update.is_some()
            && (self.replaces_a_revision() || self.awaits_only_its_record())
    }

    /// Whether a current addon needs its manifest after all. `to_show` is for `diff`.
    pub fn needs_manifest(
        &self,
        seen: &Observation,
        claims: &Claims,
        policy: &Policy,
        to_show: bool,
    ) -> bool {
        let heeds_drift = match self.drift_mode(policy) {
            DriftMode::Correct => true,
            DriftMode::Report => to_show,
            DriftMode::Ignore => false,
        };
        let has_drifted = |item: &Item| matches!(seen.live.get(&item.object), Some(Ok(found)) if drift::detect(item, found.live()).is_some());
        let needs_it = |item| self.inherits(item, claims) || (heeds_drift && has_drifted(item));
        self.is_free() && self.manifest.is_none() && self.installed.inventory().iter().any(needs_it)
    }
}

pub fn lookups(
    survey: &Survey,
    claims: &Claims,
    policy: &Policy,
    hints: Option<&Hints>,
) -> Lookups {
    let mut lookups = Lookups::new();
    for candidate in survey
        .candidates
        .iter()
        .filter(|candidate| candidate.is_free())
    {
        let is_current = candidate.standing() == Standing::Current;
        let is_needed = |item: &&Item| match (item.role, hints) {
            _ if !is_current || candidate.inherits(item, claims) => true,
            (Role::Shared, _) => false,
            (Role::Leftover, _) => hints.is_none() || candidate.starts_pruning(),
            (Role::Owned, Some(hints)) => hints.to_correct.contains(&item.object),
            (Role::Owned, None) => candidate.drift_mode(policy) != DriftMode::Ignore,
        };
        lookups.extend(
            candidate
                .installed
                .inventory()
                .iter()
                .filter(is_needed)
                .map(Lookup::of),
        );
        for declaration in candidate.declarations() {
            lookups.insert(
                declaration.object.id.clone(),
                Lookup::at(&declaration.object.version),
            );
        }
        if candidate.entry.needs_pki {
            let unseen = |id: &ObjectId| hints.is_none_or(|hints| !hints.present_pki.contains(id));
            lookups.extend(
                pki_ids(&candidate.key.name)
                    .into_iter()
                    .filter(unseen)
                    .map(|id| (id, Lookup::at("v1"))),
            );
        }
    }
    lookups
}

/// The Secrets that are unchanged unless their values are, which only the live ones can tell.
pub fn secrets_to_compare(survey: &Survey) -> Vec<&Object> {
    let mut secrets = Vec::new();
    for candidate in survey
        .candidates
        .iter()
        .filter(|candidate| candidate.applies())
    {
        let objects = candidate
            .declarations()
            .iter()
            .map(|declaration| &declaration.object);
        secrets.extend(objects.filter(|object| {
            object.id.is_secret()
                && candidate
                    .applied(&object.id)
                    .is_some_and(|item| item.digest == Some(diff::digest(object)))
        }));
    }
    secrets
}

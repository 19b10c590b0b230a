//! Merges a file's overrides into the entries that they are for.

use super::attached::{Attached, InForce, Origin};
use super::images;
use super::spec::{Override, Overrides};
use crate::addon::channel::{Entry, Gates, nearest};
use crate::addon::diagnostic::Diagnostic;
use crate::addon::record::AddonKey;
use crate::k8s::text::MASK;

impl Override {
    pub fn is_for(&self, entry: &Entry) -> bool {
        AddonKey::new(&entry.namespace, &entry.name).answers_to(&self.addon)
    }

    /// Sets what it can without the manifest. The result is what is wrong.
    fn attach(&self, origin: &Origin, entry: &mut Entry) -> Vec<Diagnostic> {
        fn set<T: Clone>(setting: &mut T, given: Option<&T>) -> bool {
            given.map(|given| setting.clone_from(given)).is_some()
        }
        let settings = [
            ("recreate", set(&mut entry.recreate, self.recreate.as_ref())),
            (
                "drift",
                set(&mut entry.drift, self.drift.map(Some).as_ref()),
            ),
            (
                "dependsOn",
                set(&mut entry.depends_on, self.depends_on.as_ref()),
            ),
            (
                "rollback",
                set(&mut entry.rollback, self.rollback.map(Some).as_ref()),
            ),
            (
                "takeOwnership",
                set(&mut entry.take_ownership, self.take_ownership.as_ref()),
            ),
            (
                "allowFieldLoss",
                set(&mut entry.allow_field_loss, self.allow_field_loss.as_ref()),
            ),
            (
                "prune.inventory",
                set(&mut entry.prune.inventory, self.prune.inventory.as_ref()),
            ),
            ("health", !self.health.is_empty()),
        ];
        entry.override_gates(&self.gates, origin);
        entry.health.retain(|own| {
            self.health
                .iter()
                .all(|rule| (&rule.group, &rule.kind) != (&own.group, &own.kind))
        });
        entry.health.extend(self.health.iter().cloned());
        let attached = &mut entry.overrides;
        attached.patches.extend(
            self.patches
                .iter()
                .map(|patch| (origin.clone(), patch.clone())),
        );
        // The publisher's wish to leave something alone gives way to the operator's to change it.
        entry.ignore.retain(|own| {
            own.place.file.is_some() || self.patches.iter().all(|patch| patch.target != own.target)
        });
        for mut ignore in self.ignore.iter().cloned() {
            ignore.place.file = Some(origin.file.clone());
            entry.ignore.push(ignore);
        }
        let targets = (settings
            .iter()
            .filter(|(_, is_set)| *is_set)
            .map(|(name, _)| format!("set {name}")))
        .chain(self.values.keys().map(|name| format!("value {name}")))
        .chain(
            self.ignore
                .iter()
                .map(|ignore| format!("ignore {}", ignore.target)),
        );
        attached
            .in_force
            .extend(targets.map(|target| origin.in_force(target)));
        let mut problems = Vec::new();
        for (name, value) in &self.values {
            if let Some(declared) = entry.values.get_mut(name) {
                declared.clone_from(value);
                let decrypted = &mut entry.overrides.decrypted_values;
                match self.decrypted_values.contains(name) {
                    true => decrypted.insert(name.clone()),
                    false => decrypted.remove(name),
                };
                continue;
            }
            let hint = match nearest(name, entry.values.keys().map(String::as_str)) {
                Some(nearest) => format!("did you mean `{nearest}`?"),
                None => "use a patch, or declare it in the entry's `values`".to_owned(),
            };
            problems.push(Diagnostic::at(
                self.line,
                format!("the addon's entry declares no value `{name}`; {hint}"),
            ));
        }
        problems
    }
}

impl Overrides {
    /// Adds this file's overrides to an entry. The result is what is wrong with them.
    pub fn attach(&self, origin: &Origin, entry: &mut Entry) -> Vec<Diagnostic> {
        entry.overrides.images.extend(
            self.images
                .iter()
                .map(|rule| (origin.clone(), rule.clone())),
        );
        entry.overrides.health.extend(
            self.health
                .iter()
                .map(|rule| (origin.clone(), rule.clone())),
        );
        let own: Vec<_> = self.addons.iter().filter(|it| it.is_for(entry)).collect();
        let has_decrypted = |it: &&Override| {
            !it.decrypted_values.is_empty() || it.patches.iter().any(|it| it.is_decrypted)
        };
        if own.iter().any(has_decrypted) || self.images.iter().any(|it| it.is_decrypted) {
            entry.overrides.salt = entry.overrides.salt.and(self.salt);
        }
        own.into_iter()
            .flat_map(|it| it.attach(origin, entry))
            .collect()
    }

    /// A warning for each override that is for none of `entries`.
    pub fn unused<'a>(&self, entries: impl Iterator<Item = &'a Entry> + Clone) -> Vec<Diagnostic> {
        let unused = self
            .addons
            .iter()
            .filter(|it| !entries.clone().any(|entry| it.is_for(entry)));
        let warning = |it: &Override| {
            let hint = nearest(&it.addon, entries.clone().map(|entry| entry.name.as_str()))
                .map(|name| format!("; did you mean {name:?}?"));
            Diagnostic::at(
                it.line,
                format!(
                    "no channel has an addon {:?}, so its override does nothing{}",
                    it.addon,
                    hint.unwrap_or_default()
                ),
            )
        };
        unused.map(warning).collect()
    }
}

impl Entry {
    /// Replaces its gates with those that are given.
    pub fn override_gates(&mut self, given: &Gates, origin: &Origin) {
        if *given == Gates::default() {
            return;
        }
        let mut gates = given.clone();
        if let Some(follow) = &mut gates.follow {
            follow.file = Some(origin.url.clone());
        }
        gates.fall_back_on(&self.gates);
        self.gates = gates;
        let in_force = origin.in_force(InForce::GATES.to_owned());
        self.gates_in_force.insert(in_force);
    }

    /// Takes its image rules away, and returns what they make of an image, as it may be shown.
    pub fn take_image_rules(&mut self) -> impl Fn(&str) -> Option<String> + use<> {
        let rules = std::mem::take(&mut self.overrides.images);
        move |image| {
            let (_, rule, moved) = images::moved(image, &rules)?;
            Some(if rule.is_decrypted {
                MASK.to_owned()
            } else {
                moved
            })
        }
    }

    /// Whether its manifest has to be read to tell what is applied.
    pub fn is_customised(&self) -> bool {
        !self.values.is_empty() || !self.ignore.is_empty() || self.overrides != Attached::default()
    }
}

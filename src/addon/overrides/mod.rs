//! Changes that a cluster's operator makes to addons that others publish.
//!
//! No message here quotes a patch or a value, since either may be a Secret's.

pub mod ignore;
pub mod images;
mod patch;
pub mod values;

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::ignore::Ignore;
use self::images::ImageRule;
pub use self::patch::{Patch, Target};
use self::values::Values;
use super::channel::{AutomaticRollback, DriftMode, Entry, nearest};
use super::diagnostic::Diagnostic;
use super::manifest::ParsedManifest;
use crate::health::Rule;
use crate::k8s::object::{Object, ObjectId};
use crate::k8s::text::sha256_hex;

/// What a channel file says about the addons of every channel.
#[derive(Clone, Debug, Default, JsonSchema)]
#[schemars(default)]
pub struct Overrides {
    /// The UID of the Namespace `kube-system`. On any other cluster the file is refused.
    pub cluster: String,
    /// Registries or images to pull from elsewhere.
    pub images: Vec<ImageRule>,
    /// Rules by which to judge the health of any addon's objects.
    pub health: Vec<Rule>,
    /// Changes to addons of this or any other channel. Later ones win.
    #[schemars(rename = "overrides")]
    pub addons: Vec<Override>,
    /// Whether the file has a key for any of these, if only with an empty list.
    #[schemars(skip)]
    pub is_present: bool,
}

/// Changes to one addon.
#[derive(Clone, Debug, Default, JsonSchema)]
#[schemars(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Override {
    /// The addon's name, or `NAMESPACE/NAME`.
    pub addon: String,
    /// Changes to its objects, made in order.
    pub patches: Vec<Patch>,
    /// Fields that keep their live value once the object exists.
    pub ignore: Vec<Ignore>,
    /// Values for names that its entry declares.
    pub values: Values,
    /// Replaces the entry's `recreate`.
    pub recreate: Option<bool>,
    /// Replaces the entry's `drift`.
    pub drift: Option<DriftMode>,
    /// Replaces the entry's `dependsOn`.
    pub depends_on: Option<Vec<String>>,
    /// Replaces the entry's rules for these kinds.
    pub health: Vec<Rule>,
    /// Replaces the entry's `rollback`.
    pub rollback: Option<AutomaticRollback>,
    /// Replaces the entry's `takeOwnership`.
    pub take_ownership: Option<bool>,
    /// Replaces the entry's `prune.inventory`.
    pub prune: PruneOverride,
    #[schemars(skip)]
    pub line: usize,
}

#[derive(Clone, Debug, Default, JsonSchema)]
#[schemars(default, deny_unknown_fields)]
pub struct PruneOverride {
    /// Deletes the objects that an earlier manifest of the addon had and this one lacks.
    pub inventory: Option<bool>,
}

/// A file with overrides: its URL as it is recorded, and as messages name it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub url: String,
    pub file: String,
}

/// The overrides for one entry that depend on its objects.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attached {
    patches: Vec<(Origin, Patch)>,
    images: Vec<(Origin, ImageRule)>,
    health: Vec<(Origin, Rule)>,
    in_force: BTreeSet<InForce>,
}

/// One override that an addon was applied with. It holds no patch and no value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct InForce {
    pub file: String,
    pub target: String,
}

/// What the values and overrides have made of a manifest.
#[derive(Clone, Debug, Default)]
pub struct Effect {
    /// Of the final objects, then after a dot of what is ignored. Empty for a manifest as published.
    pub digest: String,
    pub changed: Vec<ObjectId>,
    pub in_force: BTreeSet<InForce>,
    /// The rules for all addons that concern this one.
    pub health: Vec<Rule>,
}

impl Effect {
    /// Whether the object, once it has its true namespace, is one that was changed.
    pub fn changes(&self, id: &ObjectId) -> bool {
        self.changed.iter().any(|it| {
            (it.group_kind(), &it.name) == (id.group_kind(), &id.name)
                && (it.namespace.is_empty()
                    || id.namespace.is_empty()
                    || it.namespace == id.namespace)
        })
    }
}

impl Origin {
    fn in_force(&self, target: String) -> InForce {
        InForce {
            file: self.url.clone(),
            target,
        }
    }
}

/// How to give a setting to an addon whose entry is generated.
pub fn advice(addon: &str, setting: &str) -> String {
    format!(
        "`{setting}` on the addon's entry, or `overrides: [{{addon: {addon}, {setting}}}]` in an overrides file"
    )
}

impl Override {
    pub fn is_for(&self, entry: &Entry) -> bool {
        super::record::AddonKey::new(&entry.namespace, &entry.name).answers_to(&self.addon)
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
                "prune.inventory",
                set(&mut entry.prune.inventory, self.prune.inventory.as_ref()),
            ),
            ("health", !self.health.is_empty()),
        ];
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
    /// Takes its image rules away, and returns what they make of an image.
    pub fn take_image_rules(&mut self) -> impl Fn(&str) -> Option<String> + use<> {
        let rules = std::mem::take(&mut self.overrides.images);
        move |image| Some(images::moved(image, &rules)?.2)
    }

    /// Whether its manifest has to be read to tell what is applied.
    pub fn is_customised(&self) -> bool {
        !self.values.is_empty() || !self.ignore.is_empty() || self.overrides != Attached::default()
    }
}

/// A problem comes with its file, unless that is the entry's own channel.
pub type Problem = (Option<String>, Diagnostic);

/// Applies the entry's overrides to its parsed manifest. `digest` must leave out a Secret's values.
pub fn apply(
    entry: &Entry,
    parsed: &ParsedManifest,
    digest: fn(&Object) -> String,
) -> Result<(Vec<Object>, Effect), Vec<Problem>> {
    let (attached, mut objects, mut problems) =
        (&entry.overrides, parsed.objects.clone(), Vec::new());
    let mut effect = Effect {
        in_force: attached.in_force.clone(),
        changed: parsed.substituted.clone(),
        ..Effect::default()
    };
    for (origin, patch) in &attached.patches {
        match patch.apply(&mut objects, &entry.namespace) {
            Ok(false) => {}
            Ok(true) => {
                _ = effect.in_force.insert(origin.in_force(format!(
                    "{} {}",
                    if patch.exclude { "exclude" } else { "patch" },
                    patch.target
                )))
            }
            Err(why) => problems.push((Some(origin.file.clone()), Diagnostic::at(patch.line, why))),
        }
    }
    for object in objects
        .iter_mut()
        .filter(|object| !attached.images.is_empty() && images::may_have(object))
    {
        let mut value: Value = object.value();
        images::visit(&mut value, &mut |image, _| {
            let (origin, rule, moved) = images::moved(image, &attached.images)?;
            effect
                .in_force
                .insert(origin.in_force(format!("images from {}", rule.from)));
            Some(moved)
        });
        *object = Object::new(&value, object.line);
    }
    for (origin, rule) in &attached.health {
        if objects
            .iter()
            .any(|object| object.id.group_kind() == (&rule.group, &rule.kind))
        {
            effect
                .health
                .retain(|earlier| (&earlier.group, &earlier.kind) != (&rule.group, &rule.kind));
            effect.health.push(rule.clone());
            effect
                .in_force
                .insert(origin.in_force(format!("health of {}", rule.kind)));
        }
    }
    for ignore in &entry.ignore {
        if let Err(why) =
            ignore
                .target
                .check_matches(&parsed.objects, &entry.namespace, ignore.optional)
        {
            problems.push((
                ignore.place.file.clone(),
                Diagnostic::at(ignore.place.line, why),
            ));
        }
    }
    let published: std::collections::HashMap<_, _> = parsed
        .objects
        .iter()
        .map(|it| (&it.id, it.json()))
        .collect();
    let changed = objects
        .iter()
        .filter(|it| published.get(&it.id) != Some(&it.json()));
    effect.changed.extend(changed.map(|it| it.id.clone()));
    let short = |text: String| sha256_hex(text.as_bytes())[..16].to_owned();
    if !effect.changed.is_empty() || objects.len() != parsed.objects.len() {
        effect.digest = short(objects.iter().map(digest).collect());
    }
    let ignored = objects
        .iter()
        .map(|it| (&it.id, ignore::paths(entry, it)))
        .filter(|(_, paths)| !paths.is_empty());
    let ignored: String = ignored
        .map(|(id, paths)| format!("{id} {}\n", paths.join(" ")))
        .collect();
    if !ignored.is_empty() {
        effect.digest += &format!(".{}", short(ignored));
    }
    if problems.is_empty() {
        Ok((objects, effect))
    } else {
        Err(problems)
    }
}

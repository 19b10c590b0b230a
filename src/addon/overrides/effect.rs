//! Applies an entry's overrides to the objects of its manifest.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use super::attached::InForce;
use super::{ignore, images};
use crate::addon::channel::Entry;
use crate::addon::diagnostic::Diagnostic;
use crate::addon::manifest::ParsedManifest;
use crate::health::Rule;
use crate::k8s::object::{Object, ObjectId};
use crate::k8s::text::{MASK, sha256_hex};

/// What the values and overrides have made of a manifest.
#[derive(Clone, Debug, Default)]
pub struct Effect {
    /// Of the final objects, then after a dot of what is ignored. Empty for a manifest as published.
    pub digest: String,
    pub changed: Vec<ObjectId>,
    /// Whether a Secret is among those whose values `digest` does not cover.
    pub changes_plain_secrets: bool,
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

/// A problem comes with its file, unless that is the entry's own channel.
pub type Problem = (Option<String>, Diagnostic);

/// Applies the entry's overrides to its parsed manifest. `digest` must leave out a Secret's values.
pub fn apply(
    entry: &Entry,
    parsed: &ParsedManifest,
    digest: fn(&Object) -> String,
) -> Result<(Vec<Object>, Effect), Vec<Problem>> {
    let attached = &entry.overrides;
    let mut objects = parsed.objects.clone();
    let mut problems = Vec::new();
    let mut effect = Effect {
        in_force: attached.in_force.clone(),
        changed: parsed.substituted().cloned().collect(),
        ..Effect::default()
    };
    let users = (attached.decrypted_values.iter()).filter_map(|name| parsed.value_users.get(name));
    let users: HashSet<&ObjectId> = users.flatten().collect();
    for object in objects.iter_mut().filter(|it| users.contains(&it.id)) {
        object.mark_decrypted(attached.salt);
    }
    for (origin, patch) in &attached.patches {
        match patch.apply(&mut objects, &entry.namespace, attached.salt) {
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
        let mut is_decrypted = false;
        images::visit(&mut value, &mut |image, _| {
            let (origin, rule, moved) = images::moved(image, &attached.images)?;
            is_decrypted |= rule.is_decrypted;
            let from = if rule.is_decrypted { MASK } else { &rule.from };
            effect
                .in_force
                .insert(origin.in_force(format!("images from {from}")));
            Some(moved)
        });
        *object = object.with_value(&value);
        if is_decrypted {
            object.mark_decrypted(attached.salt);
        }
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
    let published: HashSet<_> = parsed.objects.iter().map(|it| &it.json()[..]).collect();
    let changed = objects
        .iter()
        .filter(|it| !published.contains(&it.json()[..]));
    effect.changed.extend(changed.map(|it| it.id.clone()));
    let mut secrets = objects
        .iter()
        .filter(|it| it.id.is_secret() && !it.is_decrypted);
    effect.changes_plain_secrets = secrets.any(|it| effect.changed.contains(&it.id));
    let short = |text: String| sha256_hex(text.as_bytes())[..16].to_owned();
    if !effect.changed.is_empty() || objects.len() != parsed.objects.len() {
        // With a salt a Secret's values can count too, which spares each pass a look at them.
        let digest = |object: &Object| match object.is_decrypted {
            true => object.salt.digest(object.json()),
            false => digest(object),
        };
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

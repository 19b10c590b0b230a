//! What a pass has left undone, and why.

use std::collections::BTreeMap;

use super::desired::{DesiredAddon, DesiredState};
use super::facts::SkipReason;
use super::outcome::Outcome;
use super::policy::Goal;
use super::resolve::possible_ids;
use crate::addon::due::{DueReason, DueRevision};
use crate::addon::installed::Installed;
use crate::addon::record::AddonKey;
use crate::addon::state::ObjectSet;
use crate::k8s::text::shortened;

/// The notes to set or clear, each with whether the addon has one in a shared ConfigMap.
pub type Notes = BTreeMap<AddonKey, (Option<DueRevision>, bool)>;

fn why(addon: &DesiredAddon, done: &Outcome) -> Option<(DueReason, String)> {
    let outcome = done.addons.get(&addon.key)?;
    let of_addon = |it: &&super::error::Error| it.addon.as_ref() == Some(&addon.key);
    let offer_error = done
        .other_errors
        .iter()
        .find(of_addon)
        .filter(|_| addon.is_due());
    let is_open = addon.is_due() || addon.applies_revision() || !addon.errors.is_empty();
    Some(
        match (
            &addon.skip,
            outcome.errors.first().or(offer_error),
            outcome.hook(),
        ) {
            (Some(SkipReason::NotAdopted(why)), ..) => (DueReason::NotAdopted, why.clone()),
            (Some(SkipReason::Gated(gate)), None, _) => (gate.reason, gate.message.clone()),
            _ if outcome.is_done() || !is_open => return None,
            (_, Some(error), _) => (DueReason::Failed, error.detail()),
            (_, _, Some(hook)) => (
                DueReason::Hook,
                format!("it waits for its hook {}", hook.id),
            ),
            (Some(SkipReason::Paused), ..) => (DueReason::Paused, SkipReason::Paused.to_string()),
            (Some(reason), ..) => (DueReason::Held, reason.to_string()),
            _ if addon.waits_for.is_empty() => return None,
            _ => {
                let names = addon.waits_for.join(", ");
                (
                    DueReason::Dependency,
                    format!("it waits for {names} to be Ready"),
                )
            }
        },
    )
}

fn note(addon: &DesiredAddon, done: &Outcome) -> Option<DueRevision> {
    let ((reason, message), offer) = (why(addon, done)?, addon.offer.as_ref());
    let gate = addon.gate().filter(|it| it.reason == reason);
    let offered = offer
        .filter(|_| gate.is_some() || !addon.takes_from_history())
        .map(|it| it.versioned());
    let target = offered.or(addon.intent.lifecycle.target().cloned())?;
    let earlier = addon
        .installed
        .due
        .as_ref()
        .filter(|it| it.revision == target.revision);
    let objects = match gate {
        // Nothing has resolved the manifest of an upgrade that waits.
        Some(_) => offer.and_then(|it| it.manifest.as_ref()).map(|manifest| {
            let ids = manifest
                .all_ids()
                .flat_map(|id| possible_ids(id, &addon.key.namespace));
            ObjectSet::of(Vec::from_iter(ids).iter())
        }),
        None => addon.manifest().map(|it| ObjectSet::of(it.all_ids())),
    };
    Some(DueRevision {
        addon: addon.key.clone(),
        channel: addon.channel().to_owned(),
        revision: target.revision,
        version: target.version,
        reason,
        message: shortened(&message, 600).into_owned(),
        until: gate.and_then(|it| it.until),
        recorded: addon.installed.running_hash(),
        objects: objects
            .or(earlier.map(|it| it.objects.clone()))
            .unwrap_or_default(),
    })
}

/// Brings `notes` up to date for the addons that the plan looked at. A single run that
/// cannot load an addon says so itself, and writes nothing; only the loop has to leave a note of that.
pub fn update(notes: &mut Notes, desired: &DesiredState, done: &Outcome, is_loop: bool) {
    let mut set = |key: &AddonKey, installed: &Installed, note: Option<DueRevision>| {
        let is_shared = installed.has_shared_note();
        let has_any = installed.head.has_note || is_shared;
        match note != installed.due || (note.is_none() && has_any) {
            true => notes.insert(key.clone(), (note, is_shared)),
            false => notes.remove(key),
        };
    };
    let pass = &desired.pass;
    for addon in &desired.addons {
        let mut errors = done
            .addons
            .get(&addon.key)
            .into_iter()
            .flat_map(|it| &it.errors);
        let was_looked_at = match addon.skip {
            _ if errors.any(|it| it.problem.is_overtaken()) => false,
            Some(SkipReason::NextPass | SkipReason::NotSelected) => false,
            _ if addon.offer.is_none() => {
                done.addons.get(&addon.key).is_some_and(|it| it.is_done())
            }
            _ => is_loop || addon.errors.is_empty(),
        };
        if was_looked_at {
            set(&addon.key, &addon.installed, note(addon, done));
        }
    }
    for (key, installed) in pass
        .installation
        .addons
        .iter()
        .filter(|_| pass.policy.goal == Goal::Apply)
    {
        let is_offered = desired
            .addons
            .iter()
            .any(|it| it.key == *key && it.offer.is_some());
        if !is_offered
            && installed
                .due
                .as_ref()
                .is_some_and(|it| pass.loaded_channels.contains(&it.channel))
        {
            set(key, installed, None);
        }
    }
}

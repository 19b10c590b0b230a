//! What a pass has left undone, and why.

use std::collections::BTreeMap;

use super::desired::{DesiredAddon, DesiredState, Hold, SyncStatus};
use super::explain::held_because;
use super::outcome::Outcome;
use crate::addon::due::{DueReason, DueRevision};
use crate::addon::record::AddonKey;
use crate::k8s::text::shortened;

fn why(addon: &DesiredAddon, done: &Outcome) -> Option<(DueReason, String)> {
    let key = &addon.key;
    if let Some(why) = &addon.not_adopted {
        return Some((DueReason::NotAdopted, why.clone()));
    } else if done.updated.contains(key)
        || (addon.sync_status() != SyncStatus::OutOfSync && addon.errors.is_empty())
    {
        return None;
    }
    let hook = done.hooks.iter().find(|hook| hook.addon == *key);
    Some(match (done.first_error_of(key), hook, &addon.hold) {
        (Some(error), ..) => (DueReason::Failed, error.detail()),
        (_, Some(hook), _) => (
            DueReason::Hook,
            format!("it waits for its hook {}", hook.id),
        ),
        (_, _, Some(hold @ Hold::Paused)) => (DueReason::Paused, held_because(hold)),
        (_, _, Some(hold)) => (DueReason::Held, held_because(hold)),
        _ if addon.waits_for.is_empty() => return None,
        _ => (
            DueReason::Dependency,
            format!("it waits for {} to be Ready", addon.waits_for.join(", ")),
        ),
    })
}

/// Brings `notes` up to date for the addons that the plan looked at. A single run that
/// cannot load an addon says so itself, and writes nothing; only the loop has to leave a note of that.
pub fn update(
    notes: &mut BTreeMap<AddonKey, Option<DueRevision>>,
    desired: &DesiredState,
    done: &Outcome,
    is_loop: bool,
) {
    let was_looked_at = |addon: &&DesiredAddon| {
        addon.not_adopted.is_some()
            || (!matches!(addon.hold, Some(Hold::NextPass | Hold::NotSelected))
                && (is_loop || addon.errors.is_empty()))
    };
    for addon in desired.addons.iter().filter(was_looked_at) {
        let note = why(addon, done).map(|(reason, message)| DueRevision {
            addon: addon.key.clone(),
            channel: addon.channel.clone(),
            revision: addon.revision(),
            version: addon.entry.version.clone(),
            reason,
            message: shortened(&message, 600).into_owned(),
            recorded: DueRevision::recorded_hash(&addon.installed),
        });
        notes.insert(addon.key.clone(), note);
    }
    let is_unlisted = |due: &&DueRevision| {
        desired.loaded_channels.contains(&due.channel)
            && desired.addons.iter().all(|addon| addon.key != due.addon)
    };
    notes.extend(
        desired
            .installation
            .due
            .values()
            .filter(is_unlisted)
            .map(|due| (due.addon.clone(), None)),
    );
}

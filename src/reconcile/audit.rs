//! The Events that say who did something to an addon. Every command writes them, as the loop does.

use crate::addon::record::AddonKey;
use crate::cluster::actor::Actor;
use crate::cluster::events::Event;
use crate::plan::Goal;
use crate::plan::outcome::{self, Outcome};

/// For what one plan has done. The actor comes first, since a long message is cut short.
pub fn events(done: &Outcome, goal: &Goal, actor: &Actor) -> Vec<Event> {
    let event = |(addon, happened): (&AddonKey, &outcome::Event)| {
        let (reason, message) = match (happened, goal) {
            (outcome::Event::RolledBack(hold), _) => (
                "RolledBack",
                format!("rolled back by {actor}; {}", hold.describe(addon)),
            ),
            (outcome::Event::Stored, Goal::Retry(_)) => (
                "Retried",
                format!("retried by {actor}, which ends its hold"),
            ),
            (outcome::Event::Removed, Goal::Apply) => (
                "Removed",
                format!("removed by {actor}, as its channel no longer lists it"),
            ),
            (outcome::Event::Removed, _) => ("Removed", format!("removed by {actor}")),
            _ => return None,
        };
        Some(Event {
            addon: addon.clone(),
            is_warning: matches!(happened, outcome::Event::RolledBack(_)),
            reason,
            message,
        })
    };
    done.events().filter_map(event).collect()
}

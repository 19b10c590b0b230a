//! When a manifest may have two objects of one name.

use crate::addon::arrival::Arrival;
use crate::addon::hooks::Hook;
use crate::k8s::object::Object;

/// When an object of a manifest is sent.
pub struct Occasions {
    only_on: Option<Arrival>,
    /// Empty for an ordinary object.
    events: Vec<&'static str>,
}

/// How two objects of one name stand to each other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Overlap {
    /// No cluster gets both.
    None,
    /// They are sent at different times, provided that hooks are run as hooks.
    WithoutHooks,
    Always,
}

impl Occasions {
    pub fn of(object: &Object) -> Self {
        Self {
            only_on: Arrival::of(object),
            events: Hook::of(object).map(|it| it.events()).unwrap_or_default(),
        }
    }

    pub fn overlap(&self, other: &Self) -> Overlap {
        let only_on = self.only_on.or(other.only_on);
        if other.only_on.is_some() && other.only_on != only_on {
            return Overlap::None;
        }
        let is_shared = |event: &&str| {
            other.events.contains(event)
                && only_on.is_none_or(|it| event.ends_with(&it.to_string()))
        };
        if self.events == other.events || self.events.iter().any(is_shared) {
            Overlap::Always
        } else {
            Overlap::WithoutHooks
        }
    }
}

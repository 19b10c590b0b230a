//! Judges objects: Ready, Progressing or Unhealthy, and why. See `docs/health.md`.
//!
//! No rule reads a clock, though the one for stalled pods is told the time.

mod allowlists;
mod channel_rules;
mod conditions;
mod conventions;
mod inputs;
mod judge;
mod kinds;
mod pods;
pub mod rule;
mod stability;
mod status;
#[cfg(test)]
mod tests;
pub mod validation;
mod verdict;
mod withheld;
mod workloads;

pub use self::inputs::{
    awaited_class, binds_late, declares_conditions, lacks_status, needs_content, pod_selector,
};
pub use self::judge::{Context, fails_apply, judge, missing};
pub use self::pods::{PodState, before_pods, pod_state, with_deadline, with_pods};
pub use self::rule::Rule;
pub use self::stability::{Restart, Restarts, Transit, restarts};
pub use self::status::Condition;
pub use self::verdict::{Cause, Health, reason, terminating, unknown};
pub use self::withheld::{WITHHELD, pod_state_of};

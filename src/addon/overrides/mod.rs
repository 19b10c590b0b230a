//! Changes that a cluster's operator makes to addons that others publish.
//!
//! No message here quotes a patch or a value, since either may be a Secret's.

mod attached;
mod effect;
pub mod ignore;
pub mod images;
mod merge;
mod patch;
mod spec;
pub mod values;

pub use self::attached::{Attached, InForce, Origin};
pub use self::effect::{Effect, Problem, apply};
pub use self::patch::{Patch, Target};
pub use self::spec::{Override, Overrides, PruneOverride, advice};

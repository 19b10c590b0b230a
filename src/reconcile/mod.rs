//! One pass: gather, decide, observe, plan, execute. Results are values, and nothing here prints.

mod admission;
mod apply;
mod arrival;
mod cascade;
mod commit;
mod compare;
mod conflicts;
mod crds;
mod crds_folder;
mod driver;
mod dry_run;
mod execute;
mod execution;
mod gather;
mod helm;
mod helm_secrets;
mod hooks;
mod keyring;
pub mod load;
mod manifests;
pub mod migrate;
mod named;
mod observe;
mod pass;
mod pods;
mod progress;
mod prune;
mod reader;
mod reconciler;
mod send;
pub mod trust;
mod writer;

pub use self::driver::Driver;
pub use self::manifests::saved_revision;
pub use self::pass::{Novelty, Pass};
pub use self::reconciler::{Depth, Mode, Reconciler};

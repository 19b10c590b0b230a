//! The differences between two lists of lines or words.

use std::time::{Duration, Instant};

use similar::DiffOp;
use similar::algorithms::{Capture, Compact, Replace, myers};

/// Past the `patience` the result is still right, only longer.
///
/// `similar`'s own shorthands compile all its algorithms, several times for each type of item, which
/// came to 0.8 MB of the loop's memory. So every diff goes through this one function.
pub fn diff(old: &[&str], new: &[&str], patience: Option<Duration>) -> Vec<DiffOp> {
    let mut ops = Compact::new(Replace::new(Capture::new()), old, new);
    let deadline = patience.map(|it| Instant::now() + it);
    let Ok(()) = myers::diff_deadline(&mut ops, old, 0..old.len(), new, 0..new.len(), deadline);
    ops.into_inner().into_inner().into_ops()
}

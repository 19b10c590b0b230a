//! The signature at the end of a channel file, and the keys that are trusted to make one.

mod block;
mod keys;
mod verify;

pub use block::{Scheme, Statement, is_signed, unsigned};
pub use keys::{SSH_NAMESPACE, TrustedKeys, Verdict};
pub use verify::{CLOCK_SKEW, Signed, verify};

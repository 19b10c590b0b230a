//! Addons as channels declare them, and as the cluster's records and our state describe them.

pub mod accepted;
pub mod api;
pub mod arrival;
pub mod channel;
pub mod diagnostic;
pub mod due;
pub mod expiry;
pub mod hash;
pub mod helm;
pub mod history;
pub mod hooks;
pub mod installed;
pub mod lifecycle;
pub mod manifest;
pub mod outbox;
pub mod overrides;
pub mod pki;
pub mod provenance;
pub mod range;
pub mod recipe;
pub mod record;
pub mod repeats;
pub mod saved_secrets;
pub mod state;
pub mod track;
pub mod window;

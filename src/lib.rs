//! Keeps a Kubernetes cluster's addons at the versions that a channel file declares.
//!
//! The product is the `channels` command, which `run` is. The rest of this library does no I/O, and
//! builds alone with `default-features = false`:
//!
//! - [`Channel`] reads a channel file, and chooses its entries for a Kubernetes version.
//! - [`Manifest`] reads an addon's objects as Kubernetes would.
//! - [`Health`] judges a live object.

// Without the command, most of the planning code has no caller.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

// Each module imports only from those above it. The blank lines keep rustfmt from sorting them.

mod yaml;

mod sops;

mod k8s;

mod signature;

mod health;

mod addon;

mod plan;

mod report;

#[cfg(feature = "cli")]
mod runtime;

#[cfg(feature = "cli")]
mod source;

#[cfg(feature = "cli")]
mod cluster;

#[cfg(feature = "cli")]
mod monitor;

#[cfg(feature = "cli")]
mod notify;

#[cfg(feature = "cli")]
mod reconcile;

#[cfg(feature = "cli")]
mod authoring;

#[cfg(feature = "cli")]
mod daemon;

#[cfg(feature = "cli")]
mod cli;

pub use addon::api::{Addon, Channel, Manifest, ParseError};
pub use addon::diagnostic::Diagnostic;
#[cfg(feature = "cli")]
pub use cli::run;
pub use health::{Cause, Health};

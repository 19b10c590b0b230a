//! Keeps a Kubernetes cluster's addons at the versions that a channel file declares.
//!
//! The product is the `channels` command, and its flags, output, probes and channel format are what
//! stays stable. The library has one function, [`run`], which is that command.

// Each layer imports only from itself and those above it; `docs/architecture.md` has the picture.

// Words
mod catalog;
mod fields;
mod health_rule;
mod jsonpath;
mod metadata;
mod names;
mod object;
mod range;
mod rejection;
mod roles;
mod selector;
mod text;
mod yaml;

// Documents
mod channel;
mod fault;
mod hash;
mod installed;
mod manifest;
mod pki;
mod record;
mod state;

// Rules
mod diff;
mod drift;
mod explain;
mod health;
mod order;
mod ownership;
mod prune;

// Decisions
mod authoring;
mod outcome;
mod picture;
mod plan;
mod validate;

// Presentation
mod report;

// The outside
mod cluster;
mod detached;
mod memory;
mod proxy;
mod pulse;
mod retry;
mod source;
mod task;

// One pass
mod monitor;
mod reconcile;

// Entry points
mod cli;
mod daemon;

pub use cli::run;

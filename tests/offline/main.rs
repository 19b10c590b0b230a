//! The binary with no cluster.

mod against;
mod authoring;
mod layers;
mod limits;
mod overrides;
mod patches;
mod removing;
mod signing;
mod sops;
mod sources;
mod status;
mod stores;
mod terminal;
mod with_helm;

//! The binary with no cluster.

mod authoring;
mod layers;
mod limits;
mod sources;
mod status;
mod stores;
mod terminal;

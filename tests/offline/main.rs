//! The binary with no cluster.

mod authoring;
mod limits;
mod sources;
mod status;
mod stores;

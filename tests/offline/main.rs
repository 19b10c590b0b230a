//! The binary with no cluster.

mod sources;
mod stores;

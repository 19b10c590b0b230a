//! The binary against a real control plane.

mod apply;
mod bundled;
mod connection;
mod deploy;
mod diff;
mod faults;
mod manual;
mod order;
mod pruning;
mod readiness;
mod released;
mod removal;
mod switching;
mod upgrades;

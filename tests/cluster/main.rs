//! The binary against a real control plane.

mod bundled;
mod connection;
mod deploy;

//! The binary against a real control plane.

mod connection;
mod deploy;

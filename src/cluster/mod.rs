//! The Kubernetes API server.

pub mod connect;

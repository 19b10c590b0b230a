//! The binary against a real control plane.

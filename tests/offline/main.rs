//! The binary with no cluster.

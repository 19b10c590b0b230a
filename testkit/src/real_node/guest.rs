//! The names and addresses inside the emulated machine.

use std::net::Ipv4Addr;

/// The name of the real node.
pub const REAL_NODE: &str = "real-node";
/// An image that the real node has. Its command is `sleep`.
pub const BUSYBOX: &str = "images.test/busybox:1";

/// Holds every address below, and that of the `kubernetes` Service.
pub const NETWORK: &str = "100.64.0.0/16";
pub const ADDRESS: &str = "100.64.10.1";
/// Stands for this machine's loopback.
pub const LOOPBACK: Ipv4Addr = Ipv4Addr::new(100, 64, 10, 2);
pub const POD_RANGE: &str = "100.64.20.0/24";

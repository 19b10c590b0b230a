//! What everything with I/O shares: retries, proxies, tasks and liveness.

pub mod activity;
pub mod blocking;
pub mod files;
pub mod git;
pub mod liveness;
pub mod memory;
pub mod proxy;
pub mod retry;
pub mod server;
pub mod task;
pub mod tls;

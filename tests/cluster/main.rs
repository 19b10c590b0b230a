//! The binary against a real control plane.

mod admission;
mod apply;
mod bundled;
mod connection;
mod crds;
mod deploy;
mod diff;
mod faults;
mod hooks;
mod kubeconfigs;
mod manual;
mod model;
mod one_plan;
mod order;
mod overrides;
mod ownership;
mod pruning;
mod readiness;
mod released;
mod removal;
mod rollback;
mod sharing_with_kops;
mod stale_state;
mod switching;
mod upgrades;
mod with_helm;

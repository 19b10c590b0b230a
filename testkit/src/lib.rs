//! A throwaway Kubernetes control plane, and the fixtures that the tests, the demo and the
//! benchmark share.
//!
//! The API is synchronous, and a fixture that cannot do its job panics with the reason.
//!
//! ```no_run
//! use testkit::{Addon, ChannelDir, ControlPlane, config_map, unique};
//!
//! let cluster = ControlPlane::shared();
//! let name = unique("example");
//! let files = ChannelDir::new();
//! let channel = files.publish(&[Addon::of(&name, &[config_map("default", &name, "1")])]);
//!
//! cluster.channels(&["apply", "channel", &channel, "--yes"]).run().succeeds();
//! assert!(cluster.api().get("ConfigMap", "default", &name).is_some());
//!
//! let mark = cluster.mark();
//! cluster.channels(&["apply", "channel", &channel, "--yes"]).run().succeeds();
//! assert_eq!(cluster.writes(mark), []);
//! ```

mod api;
mod audit;
mod backend;
mod beside_helm;
mod chain;
mod channel_dir;
mod control_plane;
mod credentials;
mod download;
mod kubelets;
mod pages;
mod pool;
mod port;
mod process;
mod proxy;
mod real_node;
mod receiver;
mod relay;
mod reset;
mod runner;
mod scenario;
mod self_signed;
mod server;
mod signing_key;
mod sole_addon;
mod sops;
mod stores;
mod terminal;
mod tls_front;
mod tools;
mod wait;

pub use api::Api;
pub use audit::{Audited, Mark};
pub use backend::Options;
pub use beside_helm::{BesideHelm, Objects, differences};
pub use chain::assert_chains;
pub use channel_dir::{Addon, ChannelDir, config_map, digest, namespace, unique};
pub use control_plane::{ControlPlane, User};
pub use credentials::{Identity, KeyAndCertificate};
pub use download::Releases;
pub use kubelets::{CONTROL_PLANE_NODE, Fate, Kubelets, WORKER_NODES};
pub use pages::{blocks, replay};
pub use port::Port;
pub use process::{Process, Scratch, Signal, Signaller};
pub use proxy::Proxy;
pub use real_node::{BUSYBOX, Image, REAL_NODE, RealNode};
pub use receiver::Receiver;
pub use relay::Relay;
pub use runner::{Outcome, Run, Running, binary, channels};
pub use scenario::{Scenario, by_inventory, labelled, merged, widgets_crd, words};
pub use self_signed::{certificate_until, self_signed};
pub use server::{Action, Reply, Request, Server};
pub use signing_key::{SigningKey, openssh_directory};
pub use sops::Sops;
pub use stores::{Azurite, GcsEmulator, Minio, Registry, TemporaryKey};
pub use terminal::on_terminal;
pub use tls_front::TlsFront;
pub use tools::{
    Toolbox, conda_package, helm_3_directory, helm_directory, kubernetes_tool, other_kubernetes,
};
pub use wait::{wait_for, wait_for_value};

/// The benchmark is optimised, and must have other programs as they come.
const IS_TEST: bool = cfg!(debug_assertions);

/// A client for servers on loopback, trusting only the given certificate authority, if any.
pub fn http_client(authority_pem: Option<&str>) -> reqwest::blocking::Client {
    reqwest::blocking::ClientBuilder::from(loopback_client(authority_pem))
        .timeout(wait::PATIENCE)
        .build()
        .expect("an HTTP client")
}

/// The makings of [`http_client`], for asynchronous callers.
pub fn loopback_client(authority_pem: Option<&str>) -> reqwest::ClientBuilder {
    install_tls_provider();
    let authority = authority_pem
        .map(|pem| reqwest::Certificate::from_pem(pem.as_bytes()).expect("a PEM certificate"));
    reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .tls_certs_only(authority)
}

#[expect(
    deprecated,
    reason = "no server of ours needs post-quantum key exchange"
)]
fn install_tls_provider() {
    let mut provider = rustls::crypto::ring::default_provider();
    // As in the product, or the benchmark's floor would pay for slower handshakes than we do.
    provider
        .kx_groups
        .sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    // It fails only if one is installed already.
    let _ = provider.install_default();
}

/// Locks even a poisoned mutex: one test's panic must not fail those that share its fixtures.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|poison| poison.into_inner())
}

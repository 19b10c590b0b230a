//! A real etcd and kube-apiserver on loopback, as one test sees them.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::backend::{API_SERVER, Backend};
use crate::{
    Api, Audited, Identity, KeyAndCertificate, Kubelets, Mark, Options, Proxy, Relay, Run, audit,
    credentials, pool,
};

/// Someone whose requests are audited.
#[derive(Clone)]
pub struct User {
    /// As RBAC knows them.
    pub name: String,
    /// Their bearer token.
    pub token: String,
    /// A kubeconfig that signs in with the token.
    pub kubeconfig: PathBuf,
}

/// A handle on a control plane.
///
/// Each handle runs the binary as a user of its own, and its audit queries see only that user.
#[derive(Clone)]
pub struct ControlPlane {
    backend: Arc<Backend>,
    user: User,
    api: Api,
}

impl ControlPlane {
    /// The control plane of this test: each call on a thread gives the same. It begins empty.
    pub fn shared() -> Self {
        thread_local! {
            static OWN: OnceCell<Weak<Backend>> = const { OnceCell::new() };
        }
        let own = OWN.with(|own| {
            own.get_or_init(|| Arc::downgrade(&pool::borrow()))
                .upgrade()
        });
        Self::handle(own.expect("the thread's loan"), "admin")
    }

    /// Another empty control plane at each call. Earlier tests may have used its servers.
    pub fn fresh() -> Self {
        Self::handle(pool::borrow(), "admin")
    }

    /// One that is started now, which takes some seconds, and ends with its last handle.
    pub fn start(options: Options) -> Self {
        Self::handle(Arc::new(Backend::start(options)), "admin")
    }

    /// Another handle on this control plane, with another administrator as its user.
    pub fn another_admin(&self) -> Self {
        Self::handle(self.backend.clone(), "admin")
    }

    /// Another handle, whose user has no rights until the test binds a role to them.
    pub fn without_rights(&self) -> Self {
        Self::handle(self.backend.clone(), "nobody")
    }

    fn handle(backend: Arc<Backend>, kind: &str) -> Self {
        let name = backend.take_user(kind);
        let token = backend.token(&name);
        let kubeconfig = backend.write_kubeconfig(&backend.url(), &Identity::Token(token.clone()));
        Self {
            api: backend.api(),
            user: User {
                name,
                token,
                kubeconfig,
            },
            backend,
        }
    }

    /// A run of the binary against this control plane, as this handle's user.
    pub fn channels(&self, arguments: &[&str]) -> Run {
        crate::channels(arguments).env("KUBECONFIG", &self.user.kubeconfig)
    }

    /// A run of kubectl as the test itself, an administrator who is not audited.
    pub fn kubectl(&self, arguments: &[&str]) -> Run {
        Run::of(crate::kubernetes_tool("kubectl"), arguments)
            .env("KUBECONFIG", self.backend.tester_kubeconfig())
            .env("KUBECACHEDIR", self.backend.directory.path().join("cache"))
    }

    /// A client for the test itself, an administrator who is not audited.
    pub fn api(&self) -> &Api {
        &self.api
    }

    /// The user that this handle runs the binary as.
    pub fn user(&self) -> &User {
        &self.user
    }

    /// This handle's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        &self.user.kubeconfig
    }

    /// A kubeconfig for a test to alter and write out. It has one cluster, user and context.
    pub fn kubeconfig_with(&self, identity: &Identity) -> serde_json::Value {
        credentials::kubeconfig(&self.url(), self.authority(), identity)
    }

    /// `https://127.0.0.1:PORT`. Its certificate also names `::1`, `localhost` and
    /// `kubernetes.default`.
    pub fn url(&self) -> String {
        self.backend.url()
    }

    pub(crate) fn port(&self) -> u16 {
        self.backend.api_port.number()
    }

    /// The certificate, as PEM, that signed the server's.
    pub fn authority(&self) -> &str {
        &self.backend.authority.certificate
    }

    /// A new client certificate that the server accepts.
    pub fn client_certificate(&self, user: &str, group: &str) -> KeyAndCertificate {
        self.client_certificate_for(user, group, Duration::from_secs(86_400))
    }

    /// The same, with a lifetime.
    pub fn client_certificate_for(
        &self,
        user: &str,
        group: &str,
        lifetime: Duration,
    ) -> KeyAndCertificate {
        self.backend.authority.for_client(user, group, lifetime)
    }

    /// The key of [`authority`](Self::authority).
    pub fn authority_key(&self) -> String {
        self.backend.authority.key()
    }

    /// The present point in the audit log.
    pub fn mark(&self) -> Mark {
        Mark::end_of(&self.backend.audit_log())
    }

    /// Every request that this handle's user has begun since the mark, in order.
    ///
    /// Panics if the log has none of this user's at all, even before the mark. The test is then
    /// watching another user than the one that runs, and any claim about the requests would hold.
    #[track_caller]
    pub fn requests(&self, since: Mark) -> Vec<Audited> {
        let (log, user) = (self.backend.audit_log(), &self.user.name);
        let requests = audit::read(&log, since, user);
        assert!(
            !requests.is_empty() || audit::has_seen(&log, user),
            "the audit log has no request of {user}"
        );
        requests
    }

    /// Those [`requests`](Self::requests) that asked for a change, refused or not. A dry run asks
    /// for none.
    #[track_caller]
    pub fn writes(&self, since: Mark) -> Vec<Audited> {
        let mut requests = self.requests(since);
        requests.retain(Audited::is_write);
        requests
    }

    /// Kills the API server. Its port refuses connections, and etcd keeps the data.
    pub fn stop_api_server(&self) {
        self.backend.stop(API_SERVER);
    }

    /// Starts the API server, on the same port as ever, and waits until it is ready.
    pub fn start_api_server(&self) {
        self.backend.start_api_server();
    }

    /// Starts the real controller manager and scheduler.
    pub fn start_controllers(&self) {
        self.backend.start_controllers();
        self.backend.wait_until_up("kube-controller-manager", || {
            let account = self.api.get("ServiceAccount", "kube-system", "default");
            account.is_some()
        });
    }

    /// Starts the controllers and simulates three nodes, so that workloads become Ready.
    pub fn start_nodes(&self) -> Kubelets {
        // With the nodes there first, the node controller never sees them unready.
        let kubelets = Kubelets::start(&self.api);
        self.start_controllers();
        kubelets
    }

    /// Puts a fault proxy in front of the API server, for this handle's user.
    pub fn proxy(&self) -> Proxy {
        Proxy::start(self.url(), self.authority(), |url| self.kubeconfig_at(url))
    }

    /// A slow link to the API server, and a kubeconfig for this handle's user that goes through it.
    pub fn relay(&self, round_trip: Duration) -> (Relay, PathBuf) {
        let relay = Relay::start(self.backend.api_port.address(), round_trip);
        let kubeconfig = self.kubeconfig_at(&format!("https://{}", relay.address()));
        (relay, kubeconfig)
    }

    fn kubeconfig_at(&self, url: &str) -> PathBuf {
        let identity = Identity::Token(self.user.token.clone());
        self.backend.write_kubeconfig(url, &identity)
    }
}

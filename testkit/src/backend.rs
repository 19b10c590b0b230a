//! The processes and files of one control plane.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::credentials::{self, Authority, Identity};
use crate::{Api, IS_TEST, Port, Process, Scratch, audit, kubernetes_tool, lock, wait};

/// The API server reads its token file once, so every user is made in advance.
const USERS: usize = 2000;

/// The user of the test's own requests, which are not audited.
pub const TESTER: &str = "tester";

pub const API_SERVER: &str = "kube-apiserver";

/// The address of the `kubernetes` Service, which is the first of the Services' range.
pub const SERVICE_ADDRESS: &str = "100.64.0.1";

/// How a control plane differs from the usual one.
#[derive(Clone, Default)]
pub struct Options {
    /// Leave the API server for [`ControlPlane::start_api_server`](crate::ControlPlane::start_api_server).
    pub stopped: bool,
    /// Behave as an older Kubernetes, such as `1.33`. The server's `gitVersion` stays the same.
    pub emulated_version: Option<String>,
    /// Give pods their service account's token. No pod is then admitted until the controllers run.
    pub service_accounts: bool,
    /// More flags for the API server.
    pub flags: Vec<String>,
}

pub struct Backend {
    /// Comes first so that the processes end before their directory is removed.
    processes: Mutex<BTreeMap<&'static str, Process>>,
    pub directory: Scratch,
    pub authority: Authority,
    pub api_port: Port,
    etcd_port: Port,
    etcd_peer_port: Port,
    options: Options,
    secret: String,
    users_taken: AtomicUsize,
}

impl Backend {
    pub fn start(options: Options) -> Self {
        let backend = Self {
            processes: Mutex::default(),
            directory: Scratch::create(),
            authority: Authority::generate(),
            api_port: Port::reserve(),
            etcd_port: Port::reserve(),
            etcd_peer_port: Port::reserve(),
            options,
            secret: crate::digest(credentials::new_key().serialize_pem())[..24].into(),
            users_taken: AtomicUsize::new(0),
        };
        backend.start_etcd();
        backend.write_credentials();
        if !backend.options.stopped {
            backend.start_api_server();
        }
        backend
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.api_port.address())
    }

    pub fn etcd_url(&self) -> String {
        format!("http://{}", self.etcd_port.address())
    }

    /// A client for the test itself.
    pub fn api(&self) -> Api {
        Api::new(self.url(), &self.authority.certificate, self.token(TESTER))
    }

    pub fn audit_log(&self) -> PathBuf {
        self.directory.path().join("audit.log")
    }

    pub fn clear_audit_log(&self) {
        std::fs::write(self.audit_log(), "").expect("the audit log");
    }

    pub fn token(&self, user: &str) -> String {
        format!("{user}.{}", self.secret)
    }

    /// An unused name, of the kind `admin` or `nobody`.
    pub fn take_user(&self, kind: &str) -> String {
        let number = self.users_taken.fetch_add(1, Ordering::Relaxed);
        assert!(number < USERS, "this control plane has run out of users");
        format!("{kind}-{number}")
    }

    pub fn write_kubeconfig(&self, server: &str, identity: &Identity) -> PathBuf {
        let config = credentials::kubeconfig(server, &self.authority.certificate, identity);
        self.directory
            .write(&crate::unique("kubeconfig"), format!("{config:#}"))
    }

    pub fn tester_kubeconfig(&self) -> PathBuf {
        self.write_kubeconfig(&self.url(), &Identity::Token(self.token(TESTER)))
    }

    fn write_credentials(&self) {
        let mut tokens = format!("{},{TESTER},{TESTER},system:masters\n", self.token(TESTER));
        for number in 0..USERS {
            for (kind, group) in [("admin", "system:masters"), ("nobody", "nobodies")] {
                let user = format!("{kind}-{number}");
                let _ = writeln!(tokens, "{},{user},{user},{group}", self.token(&user));
            }
        }
        let names = [
            "127.0.0.1",
            "::1",
            "localhost",
            "kubernetes.default",
            SERVICE_ADDRESS,
        ];
        let serving = self.authority.for_server(&names);
        let accounts = credentials::new_key();
        for (name, content) in [
            ("tokens.csv", tokens),
            ("ca.crt", self.authority.certificate.clone()),
            ("serving.crt", serving.certificate),
            ("serving.key", serving.key),
            ("accounts.key", accounts.serialize_pem()),
            ("accounts.pub", accounts.public_key_pem()),
            ("audit-policy.json", audit::policy().to_string()),
        ] {
            self.directory.write(name, content);
        }
    }

    fn start_etcd(&self) {
        let clients = self.etcd_url();
        let peers = format!("http://{}", self.etcd_peer_port.address());
        self.spawn(
            "etcd",
            &[
                "--data-dir=etcd",
                "--unsafe-no-fsync",
                &format!("--listen-client-urls={clients}"),
                &format!("--advertise-client-urls={clients}"),
                &format!("--listen-peer-urls={peers}"),
                &format!("--initial-advertise-peer-urls={peers}"),
                &format!("--initial-cluster=default={peers}"),
                // A lone member still waits out an election before it serves. Shorter times
                // make an idle etcd busier, and several are idle at any moment.
                "--heartbeat-interval=50",
                "--election-timeout=250",
            ],
        );
        // An API server that finds etcd closed backs off for a second.
        self.wait_until_up("etcd", || {
            std::net::TcpStream::connect(self.etcd_port.address()).is_ok()
        });
    }

    pub fn start_api_server(&self) {
        let port = format!("--secure-port={}", self.api_port.number());
        let etcd = format!("--etcd-servers={}", self.etcd_url());
        let mut flags = vec![
            &port,
            &etcd,
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=100.64.0.0/13",
            "--allow-privileged",
            // Webhooks and aggregated APIs are then reached through endpoints, of which there are
            // none, so that nothing dials a Service's address.
            "--enable-aggregator-routing=true",
            "--authorization-mode=RBAC",
            "--token-auth-file=tokens.csv",
            "--client-ca-file=ca.crt",
            "--tls-cert-file=serving.crt",
            "--tls-private-key-file=serving.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=accounts.pub",
            "--service-account-signing-key-file=accounts.key",
            "--audit-policy-file=audit-policy.json",
            "--audit-log-path=audit.log",
            "--audit-log-mode=blocking",
            "--audit-log-maxsize=100000",
            "--profiling=false",
        ];
        if !self.options.service_accounts {
            // Without a controller manager, no namespace has the account that a pod needs.
            flags.push("--disable-admission-plugins=ServiceAccount");
        }
        if IS_TEST {
            // Administrators are exempt from it, and would still pay for its bookkeeping.
            flags.push("--enable-priority-and-fairness=false");
        }
        flags.extend(self.options.flags.iter().map(String::as_str));
        self.spawn(API_SERVER, &flags);

        let client = crate::http_client(Some(&self.authority.certificate));
        let answers = |path: &str| {
            let request = client.get(format!("{}{path}", self.url()));
            let reply = request.bearer_auth(self.token(TESTER)).send();
            reply.is_ok_and(|reply| reply.status().is_success())
        };
        self.wait_until_up(API_SERVER, || {
            answers("/readyz")
                && ["kube-system", "kube-public", "kube-node-lease"]
                    .iter()
                    .all(|it| answers(&format!("/api/v1/namespaces/{it}")))
                && answers("/api/v1/namespaces/default/services/kubernetes")
        });
    }

    pub fn start_controllers(&self) {
        let kubeconfig = format!("--kubeconfig={}", self.tester_kubeconfig().display());
        let common = [
            &kubeconfig,
            "--secure-port=0",
            "--leader-elect=false",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
        ];
        self.spawn("kube-scheduler", &common);
        self.spawn(
            "kube-controller-manager",
            &[
                &common[..],
                &["--service-account-private-key-file=accounts.key"],
            ]
            .concat(),
        );
    }

    /// Returns whether the API server still runs.
    pub fn stop_controllers(&self) -> bool {
        let mut processes = lock(&self.processes);
        processes.retain(|name, _| ["etcd", API_SERVER].contains(name));
        processes
            .get_mut(API_SERVER)
            .is_some_and(|it| it.status().is_none())
    }

    /// Does nothing if it runs already.
    fn spawn(&self, name: &'static str, flags: &[&str]) {
        let program = kubernetes_tool(name);
        let log = self.directory.path().join(format!("{name}.log"));
        lock(&self.processes).entry(name).or_insert_with(|| {
            Process::start(program, &log, |command| {
                // Collecting garbage less often saves a good part of the time to start.
                command.env_clear().env("GOGC", "400");
                if IS_TEST {
                    // Other tests keep the cores busy, so a second thread would only look for work.
                    command.env("GOMAXPROCS", "1");
                }
                command.current_dir(self.directory.path()).args(flags);
                if let Some(version) = &self.options.emulated_version
                    && name != "etcd"
                {
                    command.arg(format!("--emulated-version={version}"));
                }
            })
        });
    }

    pub fn stop(&self, name: &str) {
        lock(&self.processes).remove(name);
    }

    pub fn wait_until_up(&self, name: &str, mut is_up: impl FnMut() -> bool) {
        let came_up = wait::poll(|| {
            let ended = lock(&self.processes).get_mut(name)?.status().is_some();
            (ended || is_up()).then_some(!ended)
        });
        if came_up != Some(true) {
            let log = self.directory.read(&format!("{name}.log"));
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(30)..].join("\n");
            panic!("{name} did not start:\n{tail}");
        }
    }
}

//! Reaching the API server as kubectl would, with no DNS.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use testkit::{ChannelDir, ControlPlane, Identity, Run, Scratch, channels};

/// A kubeconfig for the test's control plane, to alter.
struct Setup {
    cluster: ControlPlane,
    files: Scratch,
    kubeconfig: Value,
}

impl Setup {
    fn new() -> Setup {
        let cluster = ControlPlane::shared();
        let kubeconfig = cluster.kubeconfig_with(&Identity::Token(cluster.user().token.clone()));
        Setup {
            cluster,
            files: Scratch::create(),
            kubeconfig,
        }
    }

    fn set_cluster(&mut self, field: &str, value: &str) {
        self.kubeconfig["clusters"][0]["cluster"][field] = value.into();
    }

    fn set_user(&mut self, user: Value) {
        self.kubeconfig["users"][0]["user"] = user;
    }

    fn set_plugin(&mut self, script: &str) {
        self.set_user(json!({"exec": {
            "apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never",
            "command": "sh", "args": ["-c", script], "provideClusterInfo": true,
            "env": [{"name": "FILES", "value": self.files.path()}],
        }}));
    }

    fn channels(&self, arguments: &[&str]) -> Run {
        channels(arguments).env(
            "KUBECONFIG",
            self.files.write("config", self.kubeconfig.to_string()),
        )
    }

    fn get_addons(&self) -> Run {
        self.channels(&["get", "addons", "--v=9"])
    }

    fn in_a_loop(&self, files: &ChannelDir) -> Run {
        self.channels(&[
            "apply",
            "channel",
            &files.publish(&[]),
            "--yes",
            "--interval=100ms",
        ])
    }

    fn api_server(&self) -> SocketAddr {
        self.cluster
            .url()
            .trim_start_matches("https://")
            .parse()
            .unwrap()
    }
}

/// Passes every connection on to the API server, after a handshake whose text it keeps.
struct Gateway {
    address: SocketAddr,
    handshakes: Arc<Mutex<Vec<String>>>,
}

type Handshake = fn(&mut TcpStream) -> io::Result<String>;

impl Gateway {
    fn start(listen: &str, api_server: SocketAddr, handshake: Handshake) -> Gateway {
        let listener = TcpListener::bind(listen).unwrap();
        let gateway = Gateway {
            address: listener.local_addr().unwrap(),
            handshakes: Arc::default(),
        };
        let handshakes = gateway.handshakes.clone();
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let Ok(text) = handshake(&mut client) else {
                    continue;
                };
                handshakes.lock().unwrap().push(text);
                let server = TcpStream::connect(api_server).unwrap();
                carry(client.try_clone().unwrap(), server.try_clone().unwrap());
                carry(server, client);
            }
        });
        gateway
    }

    fn take_handshakes(&self) -> String {
        std::mem::take(&mut *self.handshakes.lock().unwrap()).concat()
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream) {
    std::thread::spawn(move || {
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Write);
    });
}

fn take(stream: &mut TcpStream, length: u8) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length.into()];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

fn http_connect(client: &mut TcpStream) -> io::Result<String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.extend(take(client, 1)?);
    }
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    Ok(String::from_utf8_lossy(&head).into())
}

/// With no login, to a host that is given by name.
fn socks5(client: &mut TcpStream) -> io::Result<String> {
    let methods = take(client, 2)?[1];
    take(client, methods)?;
    client.write_all(&[5, 0])?;
    let length = take(client, 5)?[4];
    let host = take(client, length)?;
    take(client, 2)?;
    client.write_all(&[5, 0, 0, 1, 127, 0, 0, 1, 0, 0])?;
    Ok(String::from_utf8_lossy(&host).into())
}

#[test]
fn the_kubeconfig_is_found_as_kubectl_finds_it() {
    let setup = Setup::new();
    let files = &setup.files;
    let whole = files.write(".kube/config", setup.kubeconfig.to_string());
    let get = || channels(&["get", "addons"]);

    get().env("HOME", files.path()).run().succeeds();
    get()
        .run()
        .exits(1)
        .logs("no kubeconfig")
        .logs("--kubeconfig");
    get()
        .env("KUBECONFIG", "/dev/null")
        .args(["--kubeconfig".as_ref(), whole.as_os_str()])
        .run()
        .succeeds();
    get()
        .env("KUBECONFIG", &whole)
        .args(["--kubeconfig=absent"])
        .run()
        .exits(1)
        .logs("absent");

    // Of a list, missing files are skipped and the first to set a thing wins.
    let first = files.write("first", "current-context: other\n");
    let list = std::env::join_paths([&files.path().join("absent"), &first, &whole]).unwrap();
    get()
        .env("KUBECONFIG", &list)
        .run()
        .exits(1)
        .logs(r#"no context "other""#);
    get()
        .env("KUBECONFIG", &list)
        .args(["--context=test"])
        .run()
        .succeeds();
}

#[test]
fn a_broken_kubeconfig_is_not_quoted() {
    let files = Scratch::create();
    let file = files.write("config", "users:\n- name: me\n  user: {token: hunter2\n");
    let run = channels(&["get", "addons", "--v=9"]).env("KUBECONFIG", file);
    run.run().exits(1).logs("line").never_says("hunter2");
}

#[test]
fn tls_server_name_is_what_the_certificate_must_name() {
    let mut setup = Setup::new();
    setup.set_cluster("tls-server-name", "kubernetes.default");
    setup.get_addons().run().succeeds();
    setup.set_cluster("tls-server-name", "other.test");
    setup.get_addons().run().exits(1).logs("certificate");
}

#[test]
fn a_load_balancer_is_reached_by_its_ipv6_address() {
    let mut setup = Setup::new();
    let balancer = Gateway::start("[::1]:0", setup.api_server(), |_| Ok(String::new()));
    setup.set_cluster("server", &format!("https://{}", balancer.address));
    setup.get_addons().run().succeeds();
}

#[test]
fn the_systems_root_certificates_are_needed_only_without_a_ca() {
    let mut setup = Setup::new();
    let with_roots = |setup: &Setup, pem: &str| {
        let run = setup
            .get_addons()
            .env("SSL_CERT_DIR", setup.files.path().join("absent"));
        run.env("SSL_CERT_FILE", setup.files.write("roots.pem", pem))
            .run()
    };
    with_roots(&setup, "").succeeds();
    setup.set_cluster("certificate-authority-data", "");
    with_roots(&setup, "").exits(1).logs("certificate");
    with_roots(&setup, setup.cluster.authority()).succeeds();
}

#[test]
fn a_client_certificate_that_rotates_on_disk_is_picked_up() {
    let (mut setup, channel) = (Setup::new(), ChannelDir::new());
    setup.set_user(json!({"client-certificate": "client.pem", "client-key": "client.pem"}));
    let issue = |user, group| {
        let issued = setup.cluster.client_certificate(user, group);
        setup
            .files
            .write("client.pem", issued.certificate + &issued.key);
    };
    issue("first", "system:masters");
    let running = setup.in_a_loop(&channel).serve();
    running.wait_for_probe("/readyz", 200, "ok");
    issue("second", "no-rights");
    running.wait_for_probe("/readyz", 503, "second");
    issue("third", "system:masters");
    running.wait_for_probe("/readyz", 200, "ok");
}

#[test]
fn a_token_file_that_rotates_is_picked_up() {
    let (mut setup, channel) = (Setup::new(), ChannelDir::new());
    setup.set_user(json!({"tokenFile": "token"}));
    setup.files.write("token", "stale-hunter2\n");
    let running = setup.in_a_loop(&channel).serve();
    running.wait_for_probe("/readyz", 503, "Unauthorized");
    setup
        .files
        .write("token", format!("{}\n", setup.cluster.user().token));
    running.wait_for_probe("/readyz", 200, "ok");
    running.terminate().succeeds().never_says("hunter2");
}

#[test]
fn an_exec_plugin_gives_a_token_or_a_certificate() {
    let mut setup = Setup::new();
    setup.set_plugin(r#"echo "$KUBERNETES_EXEC_INFO" >>"$FILES/calls"; cat "$FILES/output""#);
    let issued = setup.cluster.client_certificate("plugin", "system:masters");
    for status in [
        json!({"token": setup.cluster.user().token}),
        json!({"clientCertificateData": issued.certificate, "clientKeyData": issued.key}),
    ] {
        setup.files.write("calls", "");
        setup.files.write(
            "output",
            json!({"kind": "ExecCredential", "status": status}).to_string(),
        );
        setup.get_addons().run().succeeds();
        let only_call: Value = serde_json::from_str(&setup.files.read("calls")).unwrap();
        assert_eq!(only_call["spec"]["cluster"]["server"], setup.cluster.url());
    }
}

#[test]
fn an_exec_plugin_that_fails_is_not_quoted() {
    let mut setup = Setup::new();
    for (script, cause) in [
        ("echo hunter2; exit 3", "exit status: 3"),
        ("echo '{\"status\": hunter2'", "no ExecCredential"),
    ] {
        setup.set_plugin(script);
        setup
            .get_addons()
            .run()
            .exits(1)
            .logs(cause)
            .never_says("hunter2");
    }
}

#[test]
fn an_exec_plugin_that_hangs_times_out_and_blocks_nothing() {
    let (mut setup, channel) = (Setup::new(), ChannelDir::new());
    setup.set_plugin(r#"echo started >"$FILES/state"; exec sleep 3600"#);
    let running = setup
        .in_a_loop(&channel)
        .args(["--request-timeout=1h"])
        .serve();
    testkit::wait_for("the plugin to start", || {
        !setup.files.read("state").is_empty()
    });
    assert_eq!(
        (running.get("/readyz").0, running.get("/livez").0),
        (503, 200)
    );
    running.terminate().succeeds();

    setup
        .get_addons()
        .args(["--request-timeout=500ms"])
        .run()
        .exits(1)
        .logs("timed out");
}

#[test]
fn https_proxy_is_used_except_for_loopback_and_no_proxy() {
    let mut setup = Setup::new();
    let proxy = Gateway::start("127.0.0.1:0", setup.api_server(), http_connect);
    let proxied = |setup: &Setup, no_proxy| {
        let run = setup
            .get_addons()
            .env("HTTPS_PROXY", format!("me:hunter%32@{}", proxy.address));
        run.env("NO_PROXY", no_proxy)
            .run()
            .succeeds()
            .never_says("hunter");
        proxy.take_handshakes()
    };
    assert_eq!(proxied(&setup, ""), "");

    // This address reaches the API server too, and unlike 127.0.0.1 it is not exempt.
    let server = format!("0.0.0.0:{}", setup.api_server().port());
    setup.set_cluster("server", &format!("https://{server}"));
    setup.set_cluster("tls-server-name", "localhost");
    let handshake = proxied(&setup, "192.0.2.0/24,.test");
    assert!(
        handshake.starts_with(&format!("CONNECT {server} ")),
        "{handshake}"
    );
    assert!(handshake.contains("Basic bWU6aHVudGVyMg=="), "{handshake}");
    assert_eq!(proxied(&setup, "a.test,, 0.0.0.0/8"), "");
}

#[test]
fn proxy_url_is_used_whatever_no_proxy_says() {
    let mut setup = Setup::new();
    setup.set_cluster(
        "server",
        &format!("https://localhost:{}", setup.api_server().port()),
    );
    for (scheme, handshake) in [("http", http_connect as Handshake), ("socks5", socks5)] {
        let proxy = Gateway::start("127.0.0.1:0", setup.api_server(), handshake);
        setup.set_cluster("proxy-url", &format!("{scheme}://{}", proxy.address));
        setup.get_addons().env("NO_PROXY", "*").run().succeeds();
        assert!(proxy.take_handshakes().contains("localhost"), "{scheme}");
    }
}

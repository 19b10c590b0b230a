//! Channels in files and on web servers, read through `lint`, which needs no cluster.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;

use rustls::pki_types::PrivateKeyDer;
use testkit::{Action, Addon, ChannelDir, Reply, Run, Server, channels, config_map};

/// A `channel.yaml` whose one manifest is [`MANIFEST`], under a name that needs escaping.
pub fn small_channel() -> ChannelDir {
    let files = ChannelDir::new();
    let manifest = config_map("default", "settings", "1").to_string();
    files.write(MANIFEST, &manifest);
    files.publish(&[Addon::new("one", manifest).with("manifest", MANIFEST)]);
    files
}

pub const MANIFEST: &str = "my café/v1+a=b.yaml";

pub fn lint(location: &str) -> Run {
    channels(&["lint", "channel", location])
}

fn served() -> (ChannelDir, Server) {
    let files = small_channel();
    let server = Server::files(files.path());
    (files, server)
}

fn redirect_to(target: &str) -> Action {
    Action::Reply(Reply::new(302, "").header("location", target))
}

#[test]
fn a_folder_may_have_spaces_accents_and_the_marks_of_a_url() {
    let (files, outer) = (small_channel(), ChannelDir::new());
    let folder = outer.path().join("dépôt #1? 100%");
    std::os::unix::fs::symlink(files.path(), &folder).unwrap();
    let url = url::Url::from_file_path(folder.join("channel.yaml")).unwrap();

    lint(url.as_str()).run().succeeds();
    lint("dépôt #1? 100%/channel.yaml")
        .in_directory(outer.path())
        .run()
        .succeeds();

    std::fs::remove_file(files.path().join(MANIFEST)).unwrap();
    lint(url.as_str())
        .run()
        .exits(1)
        .says("100%/my café/v1+a=b.yaml");
}

#[test]
fn a_file_that_never_ends_or_never_starts_is_refused() {
    lint("/dev/zero").run().exits(1).says("64 MiB");

    let files = ChannelDir::new();
    let pipe = files.path().join("pipe").display().to_string();
    Run::of("mkfifo", &[&pipe]).run().succeeds();
    lint(&pipe)
        .args(["--request-timeout=200ms"])
        .run()
        .exits(1)
        .says("timed out");
}

#[test]
fn passing_faults_are_retried() {
    let (_files, server) = served();
    let busy = Reply::new(429, "").header("retry-after", "0");
    let mut faults = vec![
        Action::Cut,
        Action::Truncate(10),
        Action::Reply(busy),
        Action::Reply(Reply::new(503, "")),
    ];
    server.on_request(move |_| faults.pop().unwrap_or(Action::Pass));

    lint(&server.url("channel.yaml")).run().succeeds();
    assert_eq!(server.count("channel.yaml"), 5);
    assert_eq!(server.count("b.yaml"), 1);
}

#[test]
fn a_lasting_fault_is_named_after_a_bounded_number_of_attempts() {
    type Fault = fn() -> Action;
    let faults: [(Fault, &str, usize); _] = [
        (|| Action::Truncate(10), "cut short", 6),
        (|| Action::Endless, "64 MiB", 1),
        (|| Action::Reply(Reply::new(404, "")), "404", 1),
        (|| Action::Reply(Reply::new(204, "")), "204", 1),
        (|| Action::Reply(Reply::new(206, "kind: Addons")), "206", 1),
        (|| redirect_to("/channel.yaml"), "redirects more than", 11),
        (|| redirect_to("file:///dev/null"), "from http to file", 1),
    ];
    for (fault, cause, attempts) in faults {
        let (_files, server) = served();
        server.on_request(move |_| fault());
        let url = server.url("channel.yaml");
        lint(&url).run().exits(1).says(&url).says(cause);
        assert_eq!(server.count("channel.yaml"), attempts, "{cause}");
    }
}

#[test]
fn a_server_that_hangs_times_out() {
    let (_files, server) = served();
    server.on_request(|_| Action::Hang);
    let run = lint(&server.url("channel.yaml")).args(["--request-timeout=300ms"]);
    run.run().exits(1).says("timed out");
}

#[test]
fn a_channel_from_the_network_cannot_name_a_local_file() {
    let (files, server) = served();
    let local = url::Url::from_file_path(files.path().join(MANIFEST)).unwrap();
    let path = files.publish(&[Addon::new("one", "")
        .without_hash()
        .with("manifest", local.as_str())]);

    lint(&path).run().succeeds();
    lint(&server.url("channel.yaml"))
        .run()
        .exits(1)
        .says("local file");
}

#[test]
fn a_login_goes_only_to_its_own_server_and_into_no_message() {
    let (_files, mirror) = served();
    let (_files, server) = served();
    let elsewhere = mirror.url("channel.yaml?sig=hunter2");
    server.on_request(move |request| match request.path.as_str() {
        "/channel.yaml" => redirect_to(&elsewhere),
        _ => Action::Reply(Reply::new(403, "wrong password hunter2")),
    });

    let url = format!(
        "http://me:hunter2@{}/channel.yaml?token=hunter2",
        server.address()
    );
    lint(&url)
        .args(["--v=9"])
        .run()
        .exits(1)
        .says("403")
        .never_says("hunter2");

    let [channel, manifest] = &server.requests()[..] else {
        panic!("{:?}", server.requests())
    };
    assert_eq!(channel.query, "token=hunter2");
    assert_eq!(manifest.headers["authorization"], "Basic bWU6aHVudGVyMg==");
    assert!(!mirror.requests()[0].headers.contains_key("authorization"));
}

#[test]
fn the_proxy_variables_are_heeded() {
    let (_files, server) = served();
    let (_files, proxy) = served();
    // This address reaches our server too, and unlike 127.0.0.1 it is not exempt from proxies.
    let url = format!("http://0.0.0.0:{}/channel.yaml", server.address().port());
    let proxied = lint(&url)
        .args(["--allow-http"])
        .env("http_proxy", proxy.address().to_string());

    proxied.clone().run().succeeds();
    assert_eq!((proxy.count(".yaml"), server.count(".yaml")), (2, 0));
    proxied.env("NO_PROXY", "0.0.0.0/8").run().succeeds();
    assert_eq!((proxy.count(".yaml"), server.count(".yaml")), (2, 2));
}

#[test]
fn https_is_verified_and_never_redirected_to_http() {
    let (files, plain) = served();
    let (url, certificate) = redirect_over_tls(&plain.url("channel.yaml"));

    lint(&url).run().exits(1).says("certificate");
    let trusting = lint(&url).env("SSL_CERT_FILE", files.write("ca.pem", certificate));
    trusting.run().exits(1).says("from https to http");
    assert_eq!(plain.requests().len(), 0);
}

/// Answers every request with a redirect. Returns its URL and its self-signed certificate.
fn redirect_over_tls(target: &str) -> (String, String) {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    #[allow(deprecated, reason = "the one provider that is compiled in will do")]
    let config = rustls::ServerConfig::builder().with_no_client_auth();
    let config = Arc::new(
        config
            .with_single_cert(vec![made.cert.der().clone()], key)
            .unwrap(),
    );
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}/channel.yaml", listener.local_addr().unwrap());
    let reply = format!("HTTP/1.1 302 Found\r\nlocation: {target}\r\ncontent-length: 0\r\n\r\n");
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let session = rustls::ServerConnection::new(config.clone()).unwrap();
            let mut stream = rustls::StreamOwned::new(session, socket);
            let mut head = BufReader::new(&mut stream).lines().map_while(Result::ok);
            if head.any(|line| line.is_empty()) {
                stream.write_all(reply.as_bytes()).unwrap();
            }
        }
    });
    (url, made.cert.pem())
}

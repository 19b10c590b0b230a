//! `sign channel` with the real OpenSSH and cosign, and what `--trust` then takes.

use testkit::{
    Action, Outcome, Reply, Run, Scratch, Server, SigningKey, blocks, channels, conda_package,
    config_map, digest, openssh_directory, wait_for,
};

const PAGE: &str = include_str!("../../docs/publishing.md");

struct Site(Scratch);

impl Site {
    fn new() -> Self {
        let site = Self(Scratch::create());
        let manifest = config_map("default", "web", "1").to_string();
        let entry = format!(
            "  - name: web\n    manifest: web.json\n    manifestHash: {}\n",
            digest(&manifest)
        );
        site.0.write("web.json", manifest);
        site.0.write(
            "channel.yaml",
            format!("kind: Addons\nmetadata:\n  name: production\nspec:\n  addons:\n{entry}"),
        );
        site
    }

    fn with_tools(&self, run: Run) -> Run {
        let path = format!("{}:/usr/bin:/bin", openssh_directory().display());
        run.env("PATH", path).in_directory(self.0.path())
    }

    fn command(&self, line: &str) -> Run {
        self.with_tools(channels(&Vec::from_iter(line.split_whitespace())))
    }

    fn shell(&self, script: &str) -> Run {
        self.with_tools(Run::of("/bin/sh", &["-ec", script]))
    }

    fn sign(&self, key: &SigningKey) -> Outcome {
        self.command(&format!(
            "sign channel channel.yaml --key {}",
            key.private()
        ))
        .run()
    }

    fn lint(&self, trust: &str) -> Outcome {
        self.command(&format!("lint channel channel.yaml --trust {trust}"))
            .run()
    }

    fn text(&self) -> String {
        self.0.read("channel.yaml")
    }
}

/// The page's way to check a signature with `ssh-keygen`, or with cosign.
fn by_hand(tool: usize) -> String {
    let scripts = Vec::from_iter(blocks(PAGE, "sh").filter(|it| it.contains("signature")));
    scripts[0].to_owned() + scripts[tool]
}

#[test]
fn the_page_prints_what_it_shows() {
    let site = Site::new();
    testkit::replay(PAGE, site.0.path(), None);
    site.shell(&by_hand(1)).run().succeeds();
}

#[test]
fn each_kind_of_ssh_key_signs_and_only_its_own_public_key_is_taken() {
    let other = SigningKey::new();
    for flags in [
        "-t ed25519",
        "-t ecdsa -b 256",
        "-t ecdsa -b 384",
        "-t ecdsa -b 521",
        "-t rsa -b 2048",
    ] {
        let (site, key) = (
            Site::new(),
            SigningKey::of(&Vec::from_iter(flags.split(' '))),
        );
        site.sign(&other).succeeds();
        site.lint(&key.public()).exits(1).says("not among the keys");
        site.sign(&key).succeeds();
        assert_eq!(site.text().matches("signature v1").count(), 1);
        site.lint(&key.public()).succeeds();
        site.lint(&format!("{} --trust {}", key.public(), other.public()))
            .succeeds();
        site.command("lint channel channel.yaml")
            .env("CHANNELS_TRUST", other.public())
            .run()
            .exits(1);
    }
}

#[test]
fn keys_are_trusted_on_either_side_of_the_verb() {
    let (site, key, other) = (Site::new(), SigningKey::new(), SigningKey::new());
    site.sign(&key).succeeds();
    let lint = |before: &SigningKey, after: &SigningKey| {
        let [before, after] = [before, after].map(SigningKey::public);
        let line = format!("--trust {before} lint channel channel.yaml --trust {after}");
        site.command(&line).run()
    };
    lint(&key, &other).succeeds();
    lint(&other, &key).succeeds();
    lint(&other, &other).exits(1);
}

#[test]
fn a_key_in_the_agent_signs() {
    let (site, key) = (Site::new(), SigningKey::new());
    let socket = site.0.path().join("agent");
    let _agent = Run::of(openssh_directory().join("ssh-agent"), &["-D", "-a"])
        .args([&socket])
        .spawn();
    wait_for("the agent", || socket.exists());
    let add = site.shell(&format!("ssh-add {0}; rm {0}", key.private()));
    add.env("SSH_AUTH_SOCK", &socket).run().succeeds();
    let sign = || site.command(&format!("sign channel channel.yaml --key {}", key.public()));
    sign().run().exits(1).logs("`ssh-keygen` failed");
    sign().env("SSH_AUTH_SOCK", &socket).run().succeeds();
    site.lint(&key.public()).succeeds();
}

#[test]
fn cosign_signs_and_calls_no_service() {
    let (site, proxy) = (Site::new(), Server::files("."));
    proxy.on_request(|_| Action::Reply(Reply::new(403, "")));
    let with_cosign = |run: Run| {
        run.env(
            "PATH",
            format!("{}:/usr/bin:/bin", conda_package("cosign=3").display()),
        )
        .env("COSIGN_PASSWORD", "password")
        .env("HTTPS_PROXY", proxy.url(""))
        .env("HTTP_PROXY", proxy.url(""))
        .run()
    };
    with_cosign(
        site.shell("cosign generate-key-pair; cosign generate-key-pair --output-key-prefix other"),
    )
    .succeeds();
    with_cosign(site.command("sign channel channel.yaml --key cosign.key")).succeeds();
    site.lint("cosign.pub").succeeds();
    site.lint("other.pub")
        .exits(1)
        .says("a cosign key that is not among");
    with_cosign(site.shell(&by_hand(2))).succeeds();
    assert_eq!(proxy.requests().len(), 0);

    let both = std::fs::read_to_string(SigningKey::new().public()).unwrap()
        + &site.0.read("other.pub")
        + &site.0.read("cosign.pub");
    site.0.write(
        "keys",
        format!("\u{feff}# Ours\n{both}").replace('\n', "\r\n"),
    );
    site.lint("keys").succeeds();
    site.0.write(
        "channel.yaml",
        site.text().replace("name: web", "name: wed"),
    );
    site.lint("keys")
        .exits(1)
        .says("has changed since it was signed");
}

#[test]
fn any_change_to_a_signed_file_is_refused_before_it_is_parsed() {
    let (site, key) = (Site::new(), SigningKey::new());
    site.sign(&key).succeeds();
    let signed = site.text();
    for (text, cause) in [
        (
            signed.replace("\"production\"", "\"staging\""),
            "has changed since",
        ),
        (
            signed.replace("# time: 2", "# time: 1"),
            "has changed since",
        ),
        (format!("[\n{signed}"), "has changed since"),
        (
            format!("{signed}  - {{name: b, manifest: b}}\n"),
            "something after its signature",
        ),
        (
            signed.replace('\n', "\r\n"),
            "its line ends or its encoding",
        ),
        (format!("\u{feff}{signed}"), "its line ends or its encoding"),
        (String::new(), "has no signature"),
    ] {
        site.0.write("channel.yaml", text);
        site.lint(&key.public())
            .exits(1)
            .says(cause)
            .never_says("YAML");
    }
    let public = std::fs::read_to_string(key.public()).unwrap();
    let is_taken = |bytes: &[u8]| channels::Channel::parse_signed(bytes, public.as_bytes()).is_ok();
    assert!(is_taken(signed.as_bytes()));
    for position in 0..signed.len() {
        let mut changed = signed.clone().into_bytes();
        changed[position] ^= 1;
        assert!(!is_taken(&changed), "{position}");
    }
}

#[test]
fn a_file_is_signed_as_it_was_saved() {
    let key = SigningKey::new();
    let json =
        r#"{"kind": "Addons", "spec": {"overrides": [{"addon": "web", "drift": "correct"}]}}"#;
    let plain = Site::new().text();
    for text in [
        plain.replace('\n', "\r\n"),
        format!("\u{feff}{}", plain.trim_end()),
        json.to_owned(),
    ] {
        let site = Site::new();
        site.0.write("channel.yaml", &text);
        site.sign(&key).succeeds();
        assert!(site.text().starts_with(&text));
        site.lint(&key.public()).succeeds();
    }
}

#[test]
fn every_manifest_has_to_be_pinned_and_every_file_signed() {
    let (site, key) = (Site::new(), SigningKey::new());
    site.sign(&key).succeeds();
    site.0.write(
        "site.yaml",
        "kind: Addons\nspec: {overrides: [{addon: web, drift: correct}]}\n",
    );
    let trusting = |line: &str| {
        site.command(&format!("{line} --trust {}", key.public()))
            .run()
    };
    trusting("lint channel channel.yaml site.yaml")
        .exits(1)
        .says("site.yaml is refused");
    trusting("get manifests site.yaml channel.yaml").exits(1);
    trusting("apply channel channel.yaml --skip-hash-check")
        .exits(1)
        .logs("cannot be used with --trust");

    site.0
        .write("web.json", config_map("default", "web", "2").to_string());
    site.lint(&key.public())
        .exits(1)
        .says("`manifestHash` does not match");
    site.sign(&key).exits(1).logs("channels pin channel");
    let unpinned =
        "kind: Addons\nspec: {addons: [{name: web, manifest: web.json, manifestHash: v1}]}\n";
    site.0.write("channel.yaml", unpinned);
    site.sign(&key).exits(1).logs("no full `manifestHash`");
    assert_eq!(site.text(), unpinned);

    // What `sign` refuses can still be signed by hand.
    let by_hand = |text: &str, time: &str, namespace: &str| {
        site.0.write(
            "channel.yaml",
            format!("{text}# --- channels signature v1\n# channel: \"a\"\n# time: {time}\n"),
        );
        let sign = format!(
            "ssh-keygen -q -Y sign -n {namespace} -f {} < channel.yaml | grep -v ^- | tr -d '\\n'",
            key.private()
        );
        let signature = site.shell(&sign).run().succeeds().stdout;
        site.0.write(
            "channel.yaml",
            format!("{}# ssh-signature: {signature}\n", site.text()),
        );
        site.lint(&key.public())
    };
    let (empty, past) = ("kind: Addons\nspec: {addons: []}\n", "2020-01-01T00:00:00Z");
    by_hand(empty, past, "channels").succeeds();
    by_hand(unpinned, past, "channels")
        .exits(1)
        .says("no full `manifestHash`");
    by_hand(empty, past, "git").exits(1);
    by_hand(empty, "2999-01-01T00:00:00Z", "channels")
        .exits(1)
        .says("set the clock that is wrong");
}

#[test]
fn a_trust_that_names_no_key_lets_nothing_through() {
    let (site, key) = (Site::new(), SigningKey::new());
    site.sign(&key).succeeds();
    let public = std::fs::read_to_string(key.public()).unwrap();
    site.0.write("empty", "# none\n");
    site.0
        .write("limited", format!("me valid-before=\"20200101\" {public}"));
    site.0.write("allowed", format!("me@example.com {public}"));
    site.lint("allowed").succeeds();
    site.lint("empty").exits(1).says("has no public key");
    site.lint("limited").exits(1).says("limited:1");
    site.lint("missing").exits(1).says("cannot read missing");
    site.lint(&key.private()).exits(1).says("is a private key");
    site.command("lint channel channel.yaml")
        .env("CHANNELS_TRUST", "")
        .run()
        .exits(1);
}

#[test]
fn an_edit_drops_the_signature_and_says_so() {
    let (site, key) = (Site::new(), SigningKey::new());
    site.sign(&key).succeeds();
    for unchanged in ["pin channel channel.yaml", "render channel channel.yaml"] {
        site.command(unchanged)
            .env("CHANNELS_TRUST", key.public())
            .run()
            .succeeds();
        site.lint(&key.public()).succeeds();
    }
    site.0
        .write("web.json", config_map("default", "web", "2").to_string());
    for edit in [
        "pin channel channel.yaml",
        "add addon b --to channel.yaml --manifest web.json",
    ] {
        site.command(edit).run().succeeds().logs("is dropped");
        assert!(!site.text().contains('#'), "{}", site.text());
        site.sign(&key).succeeds();
    }
}

#[test]
fn the_commit_is_named_and_only_a_real_change_makes_it_dirty() {
    let (site, key) = (Site::new(), SigningKey::new());
    let commit = "git -c user.name=a -c user.email=a@example.com commit -qm a; git rev-parse HEAD";
    site.shell(&format!("git init -q; git add channel.yaml; {commit}"))
        .run()
        .succeeds();
    site.sign(&key).succeeds().prints("not committed");
    let head = site
        .shell(&format!(
            "git add web.json; echo a > notes; git add notes; {commit}; echo > untracked"
        ))
        .run()
        .succeeds()
        .stdout;
    site.sign(&key).succeeds();
    assert!(
        site.text().contains(&format!("# commit: {head}")),
        "{}",
        site.text()
    );
    site.0.write("notes", "b\n");
    site.sign(&key).succeeds();
    assert!(
        site.text()
            .contains(&format!("# commit: {} dirty\n", head.trim()))
    );
}

#[test]
fn plain_http_from_another_host_needs_a_signature_a_hash_or_consent() {
    let (site, key) = (Site::new(), SigningKey::new());
    // The name is never looked up, since the server is also the proxy.
    let server = Server::files(site.0.path());
    let lint = |rest: &str| {
        site.command(&format!("lint channel {rest}"))
            .env("http_proxy", server.url(""))
    };
    let remote = "http://addons.test/channel.yaml";
    lint(remote).run().exits(1).says("--allow-http");
    assert_eq!(server.requests().len(), 0);
    lint(&format!("--allow-http {remote}")).run().succeeds();
    lint(remote)
        .env("CHANNELS_ALLOW_HTTP", "1")
        .run()
        .succeeds();
    site.sign(&key).succeeds();
    lint(remote).run().exits(1);
    lint(remote)
        .args(["--trust", &key.public()])
        .run()
        .succeeds();

    let local = site
        .text()
        .replace("web.json", "http://addons.test/web.json");
    site.0.write("local.yaml", &local);
    lint("local.yaml").run().succeeds();
    site.0
        .write("local.yaml", local.replace("manifestHash", "id"));
    lint("local.yaml")
        .run()
        .exits(1)
        .says("plain http from addons.test");

    server.on_request(move |request| match request.path.contains("moved") {
        true => Action::Reply(Reply::new(302, "").header("location", remote)),
        false => Action::Pass,
    });
    lint(&server.url("/moved"))
        .run()
        .exits(1)
        .says("plain http from addons.test");
}

//! One table of kubeconfigs, which kubectl and we must treat alike.

mod renewal;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use testkit::{
    ControlPlane, Identity, KeyAndCertificate, Outcome, Run, Scratch, TlsFront, channels,
    conda_package, kubernetes_tool, merged, self_signed,
};

fn base64(text: &str) -> String {
    BASE64_STANDARD.encode(text)
}

fn kubeconfig(cluster: &ControlPlane, changes: Value, user: Value) -> Value {
    let mut config = cluster.kubeconfig_with(&Identity::Stanza(user));
    config["clusters"][0]["cluster"] = merged(config["clusters"][0]["cluster"].take(), changes);
    config
}

/// kubectl's outcome and ours.
fn both(files: &Scratch) -> [Outcome; 2] {
    let kubectl = Run::of(
        kubernetes_tool("kubectl"),
        &["get", "--raw=/api/v1/namespaces?limit=1"],
    );
    [kubectl, channels(&["get", "addons", "-v9"])].map(|run| {
        run.env("KUBECONFIG", files.path().join("config"))
            .env("PATH", "/usr/bin:/bin")
            .env("HOME", files.path())
            .run()
    })
}

fn plugin(version: &str, output: Value, rest: Value) -> Value {
    let api_version = format!("client.authentication.k8s.io/{version}");
    let output = merged(
        json!({"apiVersion": api_version, "kind": "ExecCredential"}),
        output,
    )
    .to_string();
    let exec = json!({"apiVersion": api_version, "command": "printenv", "args": ["OUT"], "env": [{"name": "OUT", "value": output}], "interactiveMode": "Never"});
    json!({"exec": merged(exec, rest)})
}

/// A version 1 certificate for an administrator, with a key of this kind.
fn by_openssl(cluster: &ControlPlane, files: &Scratch, name: &str, key: &str) -> Value {
    files.write("ca.key", cluster.authority_key());
    let openssl = |line: String| {
        Run::of(
            conda_package("openssl=3.1").join("openssl"),
            &Vec::from_iter(line.split(' ')),
        )
        .in_directory(files.path())
        .run()
        .succeeds()
    };
    openssl(format!(
        "req -new -newkey {key} -nodes -keyout {name}.key -subj /O=system:masters/CN={name} -out {name}.csr"
    ));
    openssl(format!(
        "x509 -req -in {name}.csr -CA ca.pem -CAkey ca.key -out {name}.pem"
    ));
    openssl(format!("x509 -in {name}.pem -text")).prints("Version: 1");
    json!({"client-certificate": format!("{name}.pem"), "client-key": format!("{name}.key")})
}

#[test]
fn kubectl_and_we_accept_and_refuse_the_same_kubeconfigs() {
    let (cluster, files) = (ControlPlane::shared(), Scratch::create());
    let (secret, issued) = (
        &cluster.user().token,
        cluster.client_certificate("someone", "system:masters"),
    );
    let (token, status) = (
        json!({"token": secret}),
        json!({"status": {"token": secret}}),
    );
    let certificate = json!({"client-certificate-data": base64(&issued.certificate), "client-key-data": base64(&issued.key)});
    let wrapped = |text: &str| {
        Vec::from_iter(
            base64(text)
                .as_bytes()
                .chunks(64)
                .map(String::from_utf8_lossy),
        )
        .join("\n")
            + "\n"
    };
    files.write("ca.pem", cluster.authority());
    files.write("token", format!("{secret}\n"));
    std::os::unix::fs::symlink("/usr/bin/printenv", files.path().join("login")).unwrap();
    let of_user = |user| kubeconfig(&cluster, json!({}), user);
    let of_cluster = |changes| kubeconfig(&cluster, changes, token.clone());
    let with = |key: &str, item: Value| {
        let mut config = of_user(token.clone());
        config[key].as_array_mut().unwrap().push(item);
        config
    };
    let proxy = cluster.proxy();
    let (own, expired, misnamed) = (
        self_signed("127.0.0.1", 2099),
        self_signed("127.0.0.1", 2020),
        self_signed("other.test", 2099),
    );
    let impostor = KeyAndCertificate {
        key: expired.key.clone(),
        ..own.clone()
    };
    let fronts = [&own, &expired, &misnamed, &impostor]
        .map(|serving| TlsFront::start(proxy.address(), serving));
    let behind = |front: usize, trusted: &KeyAndCertificate| {
        of_cluster(
            json!({"server": fronts[front].url(), "certificate-authority-data": base64(&trusted.certificate)}),
        )
    };
    let no_data =
        |changes| of_cluster(merged(json!({"certificate-authority-data": null}), changes));

    // An empty text means that it works. Any other is part of our error.
    let table = [
        ("a token", of_user(token.clone()), ""),
        (
            "a token file, relative",
            of_user(json!({"tokenFile": "token"})),
            "",
        ),
        (
            "a token file beats a token",
            of_user(json!({"tokenFile": "token", "token": "hunter2"})),
            "",
        ),
        (
            "a token stands in for its file",
            of_user(json!({"tokenFile": "absent", "token": secret})),
            "",
        ),
        (
            "a missing token file",
            of_user(json!({"tokenFile": "absent"})),
            "token file",
        ),
        (
            "a token and a password",
            of_user(json!({"token": secret, "username": "me", "password": "hunter2"})),
            "both a token and",
        ),
        (
            "a token that is no text",
            of_user(json!({"token": ["hunter2"]})),
            "`token` must be text",
        ),
        (
            "empty and null fields",
            of_user(merged(
                certificate.clone(),
                json!({"token": "", "tokenFile": "", "exec": null, "as": ""}),
            )),
            "",
        ),
        (
            "wrapped base64",
            kubeconfig(
                &cluster,
                json!({"certificate-authority-data": wrapped(cluster.authority())}),
                json!({"client-certificate-data": wrapped(&issued.certificate), "client-key-data": wrapped(&issued.key)}),
            ),
            "",
        ),
        (
            "a key that is not base64",
            of_user(merged(
                certificate.clone(),
                json!({"client-key-data": "hunter2!"}),
            )),
            "is not base64",
        ),
        (
            "another certificate's key",
            of_user(merged(
                certificate.clone(),
                json!({"client-key-data": base64(&own.key)}),
            )),
            "not the one",
        ),
        (
            "a certificate with no key",
            of_user(json!({"client-certificate-data": base64(&issued.certificate)})),
            "has no `client-key`",
        ),
        (
            "a key as file and as data",
            of_user(merged(certificate.clone(), json!({"client-key": "token"}))),
            "remove one",
        ),
        (
            "a key with no certificate",
            of_user(json!({"token": secret, "client-key-data": base64(&issued.key)})),
            "",
        ),
        (
            "a version 1 certificate, RSA",
            of_user(by_openssl(&cluster, &files, "rsa", "rsa:2048")),
            "",
        ),
        (
            "a version 1 certificate, Ed25519",
            of_user(by_openssl(&cluster, &files, "ed", "ed25519")),
            "",
        ),
        (
            "impersonating an administrator",
            of_user(
                json!({"token": secret, "as": "x", "as-uid": "1", "as-groups": ["a", "system:masters"], "as-user-extra": {"a.io/b": ["c"]}}),
            ),
            "",
        ),
        (
            "impersonating nobody",
            of_user(json!({"token": secret, "as": "x"})),
            "User \"x\"",
        ),
        (
            "groups with no user",
            of_user(json!({"token": secret, "as-groups": ["a"]})),
            "need `as`",
        ),
        (
            "a plugin",
            of_user(plugin("v1", status.clone(), json!({}))),
            "",
        ),
        (
            "a plugin beside the file",
            of_user(plugin("v1", status.clone(), json!({"command": "./login"}))),
            "",
        ),
        (
            "v1beta1 with no mode",
            of_user(plugin(
                "v1beta1",
                status.clone(),
                json!({"interactiveMode": null}),
            )),
            "",
        ),
        (
            "v1 with no mode",
            of_user(plugin(
                "v1",
                status.clone(),
                json!({"interactiveMode": null}),
            )),
            "`interactiveMode`",
        ),
        (
            "v1alpha1",
            of_user(plugin("v1alpha1", status.clone(), json!({}))),
            "`apiVersion`",
        ),
        (
            "a plugin that needs a terminal",
            of_user(plugin(
                "v1",
                status.clone(),
                json!({"interactiveMode": "Always"}),
            )),
            "not a terminal",
        ),
        (
            "an answer in another version",
            of_user(plugin(
                "v1",
                merged(
                    status.clone(),
                    json!({"apiVersion": "client.authentication.k8s.io/v1beta1"}),
                ),
                json!({}),
            )),
            "another `apiVersion`",
        ),
        (
            "a certificate and an empty token",
            of_user(plugin(
                "v1",
                json!({"status": {"token": "", "clientCertificateData": issued.certificate, "clientKeyData": issued.key}}),
                json!({}),
            )),
            "",
        ),
        (
            "a missing plugin",
            of_user(plugin(
                "v1",
                json!({}),
                json!({"command": "absent", "installHint": "get it here"}),
            )),
            "get it here",
        ),
        (
            "a token beats a plugin",
            of_user(merged(
                token.clone(),
                plugin("v1", json!({}), json!({"command": "false"})),
            )),
            "",
        ),
        (
            "a certificate beats a plugin",
            of_user(merged(
                certificate.clone(),
                plugin("v1", json!({}), json!({"command": "false"})),
            )),
            "",
        ),
        (
            "a removed provider",
            of_user(json!({"auth-provider": {"name": "gcp"}})),
            "was removed",
        ),
        (
            "an authority in a file",
            no_data(json!({"certificate-authority": "ca.pem"})),
            "",
        ),
        (
            "an authority twice",
            of_cluster(json!({"certificate-authority": "ca.pem"})),
            "remove one",
        ),
        (
            "a bundle with text around it",
            of_cluster(
                json!({"certificate-authority-data": base64(&format!("Ours:\n{}\n{}", own.certificate, cluster.authority()))}),
            ),
            "",
        ),
        (
            "no checks",
            no_data(json!({"insecure-skip-tls-verify": true})),
            "",
        ),
        (
            "no checks, and an authority",
            of_cluster(json!({"insecure-skip-tls-verify": true})),
            "remove one",
        ),
        (
            "a slash after the server",
            of_cluster(
                json!({"server": cluster.url() + "/", "disable-compression": true, "unknown": 1}),
            ),
            "",
        ),
        (
            "no server",
            of_cluster(json!({"server": ""})),
            "has no `server`",
        ),
        ("a self-signed server", behind(0, &own), ""),
        (
            "one that is not trusted",
            behind(0, &misnamed),
            "certificate",
        ),
        ("one that has expired", behind(1, &expired), "expired"),
        (
            "one with another name",
            behind(2, &misnamed),
            "not valid for name",
        ),
        ("one without its key", behind(3, &own), "BadSignature"),
        (
            "an unused context with no cluster",
            with(
                "contexts",
                json!({"name": "other", "context": {"user": "x"}}),
            ),
            "",
        ),
        (
            "an unused user that is broken",
            with(
                "users",
                json!({"name": "other", "user": {"client-certificate": "absent"}}),
            ),
            "",
        ),
        (
            "an unused cluster that is empty",
            with("clusters", json!({"name": "other", "cluster": null})),
            "",
        ),
        (
            "a name twice",
            with("users", json!({"name": "test", "user": {}})),
            "a second user",
        ),
    ];
    let mut faults = String::new();
    for (name, config, error) in table {
        files.write("config", format!("{config:#}"));
        let [theirs, ours] = both(&files);
        let works = [&theirs, &ours].map(|it| it.code == Some(0));
        if works != [error.is_empty(); 2]
            || !ours.stderr.contains(error)
            || ours.stderr.contains("hunter2")
            || ours.stderr.contains(secret)
        {
            faults += &format!(
                "{name}:\n  kubectl: {}\n  ours: {}\n",
                theirs.stderr, ours.stderr
            );
        }
    }
    assert!(faults.is_empty(), "{faults}");

    files.write(
        "config",
        of_user(by_openssl(
            &cluster,
            &files,
            "p521",
            "ec -pkeyopt ec_paramgen_curve:P-521",
        ))
        .to_string(),
    );
    let [theirs, ours] = both(&files);
    theirs.succeeds();
    ours.exits(1).logs("P-521").logs("P-256");
}

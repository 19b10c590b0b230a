//! Debian's `docker-registry`, with the real `flux` and `oras` to push to it.

use std::fs;
use std::path::Path;
use std::process::Command;

use futures::FutureExt;
use serde_json::json;

use super::Service;
use crate::tools::{cached, run};
use crate::{Run, Server, conda_package};

/// [`Registry::PASSWORD`], at bcrypt's lowest cost.
const HASH: &str = "$2b$04$H7KfsxNP89epGfO/k/8XW.t5.C1oP.fEMbAk6LIONj7ZaWSVluU0G";

/// An OCI registry that speaks plain HTTP. It stops on drop.
pub struct Registry(Service);

impl Registry {
    /// The one user of [`with_login`](Self::with_login).
    pub const USER: &str = "publisher";
    /// That user's password.
    pub const PASSWORD: &str = "hunter2-password";

    /// One that anybody may use.
    pub fn start() -> Self {
        Self::configured(false)
    }

    /// One that asks for a password.
    pub fn with_login() -> Self {
        Self::configured(true)
    }

    fn configured(has_login: bool) -> Self {
        let installed = cached("docker-registry", |directory| {
            install(directory).map_err(|why| format!("it needs Debian's apt: {why}"))
        });
        let program = installed.join("usr/bin/docker-registry");
        Self(Service::start(&program, |command, port, files| {
            let mut config = json!({
                "version": "0.1",
                "storage": {"filesystem": {"rootdirectory": files.path().join("data")}},
                "http": {"addr": port.address().to_string()},
            });
            if has_login {
                let users = files.write("htpasswd", format!("{}:{HASH}\n", Self::USER));
                config["auth"] = json!({"htpasswd": {"realm": "test", "path": users}});
                let login = json!({"username": Self::USER, "password": Self::PASSWORD});
                let logins = json!({"auths": {port.address().to_string(): login}});
                files.write("config.json", logins.to_string());
            }
            command.arg("serve");
            command.arg(files.write("registry.json", config.to_string()));
        }))
    }

    /// `127.0.0.1:PORT`.
    pub fn host(&self) -> String {
        self.0.port.address().to_string()
    }

    /// A server in front of it, to count requests and inject faults.
    pub fn front(&self) -> Server {
        let client = crate::loopback_client(None).build();
        let client = client.expect("an HTTP client");
        let upstream = format!("http://{}", self.host());
        Server::start(Box::new(move |request| {
            crate::proxy::forward(client.clone(), upstream.clone(), request).boxed()
        }))
    }

    /// Pushes a directory as `REPOSITORY:TAG` with `flux push artifact`, and returns the digest.
    pub fn flux_push(&self, name: &str, directory: &Path) -> String {
        let url = format!("oci://{}/{name}", self.host());
        let flux = conda_package("flux=2").join("flux");
        let pushed = Run::of(
            flux,
            &["push", "artifact", &url, "--path=.", "--output=json"],
        )
        .args(["--source=test", "--revision=test"])
        .env("DOCKER_CONFIG", self.0.files.path())
        .in_directory(directory)
        .run()
        .succeeds();
        let digest = pushed.json()["digest"].as_str().map(str::to_owned);
        digest.expect("a digest")
    }

    /// Runs `oras push` for `REPOSITORY:TAG` in a directory, with these files and flags.
    pub fn oras_push(&self, name: &str, directory: &Path, arguments: &[&str]) {
        let target = format!("{}/{name}", self.host());
        Run::of(
            conda_package("oras=1.2").join("oras"),
            &["push", "--plain-http", &target],
        )
        .args(arguments)
        .env("DOCKER_CONFIG", self.0.files.path())
        .in_directory(directory)
        .run()
        .succeeds();
    }
}

/// Unpacks the package, which needs no root and leaves the system as it is.
fn install(directory: &Path) -> Result<(), String> {
    let failed = |error| format!("{}: {error}", directory.display());
    let work = directory.join("apt");
    fs::create_dir_all(work.join("lists/partial")).map_err(failed)?;
    for arguments in [&["update"][..], &["download", "docker-registry"]] {
        run(Command::new("apt-get")
            .current_dir(&work)
            .arg(format!("-oDir::State::Lists={}/lists", work.display()))
            .arg(format!("-oDir::Cache={}", work.display()))
            .arg("-oDebug::NoLocking=true")
            .args(arguments))?;
    }
    crate::real_node::unpack(&work, directory)?;
    fs::remove_dir_all(&work).map_err(failed)
}

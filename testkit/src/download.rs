//! The official releases of Kubernetes and etcd, for machines without conda.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use bytes::Bytes;
use sha2::{Digest, Sha256};

const KUBERNETES: &str = "v1.34.3";
const ETCD: &str = "v3.6.5";

/// Where releases are published, and the platform to fetch them for.
pub struct Releases {
    /// Holds `VERSION/bin/linux/ARCH/NAME` and `NAME.sha256`.
    pub kubernetes: String,
    /// Holds `VERSION/etcd-VERSION-linux-ARCH.tar.gz` and `SHA256SUMS`.
    pub etcd: String,
    /// In Go's terms. `None` where Kubernetes publishes no servers.
    pub architecture: Option<&'static str>,
}

impl Releases {
    /// The projects' own download sites, for this machine.
    pub fn official() -> Self {
        Self {
            kubernetes: "https://dl.k8s.io/release".into(),
            etcd: "https://github.com/etcd-io/etcd/releases/download".into(),
            architecture: match (std::env::consts::OS, std::env::consts::ARCH) {
                ("linux", "x86_64") => Some("amd64"),
                ("linux", "aarch64") => Some("arm64"),
                _ => None,
            },
        }
    }

    pub(crate) fn directory_for(&self, name: &str) -> String {
        format!("{name}-{}", if name == "etcd" { ETCD } else { KUBERNETES })
    }

    pub(crate) fn download(&self, name: &str, directory: &Path) -> Result<(), String> {
        let architecture = self.architecture.ok_or(
            "there is no official build for this platform: \
             install micromamba, or set KUBEBUILDER_ASSETS",
        )?;
        let in_directory = |error| format!("{}: {error}", directory.display());
        fs::create_dir_all(directory).map_err(in_directory)?;
        if name == "etcd" {
            let base = format!("{}/{ETCD}", self.etcd);
            let folder = format!("etcd-{ETCD}-linux-{architecture}");
            let content = fetch_checked(&base, &format!("{folder}.tar.gz"), "SHA256SUMS")?;
            let archive = directory.join("etcd.tar.gz");
            fs::write(&archive, content).map_err(in_directory)?;
            crate::tools::run(
                Command::new("tar")
                    .args(["-xzf", "etcd.tar.gz", "--no-same-owner"])
                    .args(["--strip-components=1", &format!("{folder}/etcd")])
                    .current_dir(directory),
            )?;
            return fs::remove_file(archive).map_err(in_directory);
        }
        let base = format!("{}/{KUBERNETES}/bin/linux/{architecture}", self.kubernetes);
        let content = fetch_checked(&base, name, &format!("{name}.sha256"))?;
        let path = directory.join(name);
        fs::write(&path, content).map_err(in_directory)?;
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).map_err(in_directory)
    }
}

/// `checksums` holds either a bare digest, or `sha256sum`'s lines.
fn fetch_checked(base: &str, name: &str, checksums: &str) -> Result<Bytes, String> {
    let listed = fetch(&format!("{base}/{checksums}"))?;
    let listed = String::from_utf8_lossy(&listed);
    let expected = listed.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let digest = words.next()?;
        words.next().is_none_or(|of| of == name).then_some(digest)
    });
    let expected = expected.ok_or(format!("{base}/{checksums} has no checksum for {name}"))?;
    let content = fetch(&format!("{base}/{name}"))?;
    let actual = hex::encode(Sha256::digest(&content));
    if actual != expected {
        return Err(format!(
            "{base}/{name} has the checksum {actual}, not the published {expected}"
        ));
    }
    Ok(content)
}

fn fetch(url: &str) -> Result<Bytes, String> {
    crate::install_tls_provider();
    reqwest::blocking::Client::builder()
        .timeout(Duration::from_secs(1800))
        .build()
        .and_then(|client| client.get(url).send()?.error_for_status()?.bytes())
        .map_err(|error| format!("cannot download {url}: {error}"))
}

//! `gcp-storage-emulator`, a community emulator of Cloud Storage's JSON API. It checks no token.

use std::path::Path;
use std::process::Command;

use super::{Service, accepted, objects_in};
use crate::tools;

const PACKAGE: &str = "gcp-storage-emulator==2026.7.19";

/// The emulator, with one bucket. It stops on drop.
pub struct GcsEmulator(Service);

impl GcsEmulator {
    /// The one bucket.
    pub const BUCKET: &str = "kops-state";

    /// Starts it.
    pub fn start() -> Self {
        let python = crate::conda_package("python=3.12").join("python");
        let installed = tools::cached(PACKAGE, |directory| {
            tools::run(
                Command::new(&python)
                    .args(["-m", "pip", "install", PACKAGE, "--target"])
                    .arg(directory),
            )
        });
        Self(Service::start(&python, |command, port, _| {
            command.env("PYTHONPATH", installed);
            command.args(["-m", "gcp_storage_emulator", "start", "--in-memory"]);
            command.args(["--host", "127.0.0.1", "--port", &port.number().to_string()]);
            command.args(["--default-bucket", Self::BUCKET]);
        }))
    }

    /// `127.0.0.1:PORT`.
    pub fn host(&self) -> String {
        self.0.port.address().to_string()
    }

    /// Stores every file under `directory`, with keys that start with `prefix`.
    pub fn upload(&self, directory: &Path, prefix: &str) {
        let client = crate::http_client(None);
        let bucket = format!(
            "http://{}/upload/storage/v1/b/{}/o",
            self.host(),
            Self::BUCKET
        );
        for (key, content) in objects_in(directory, prefix) {
            let request = client.post(format!("{bucket}?uploadType=media&name={key}"));
            accepted(
                request
                    .header("content-type", "application/octet-stream")
                    .body(content),
            );
        }
    }
}

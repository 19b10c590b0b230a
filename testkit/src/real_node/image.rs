//! Container images, made with no registry and no container engine.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::packages::Packages;
use crate::Scratch;
use crate::tools::must;

/// An image of one layer, for a [`RealNode`](crate::RealNode) to have from its start.
pub struct Image {
    name: String,
    files: Scratch,
    config: Value,
}

impl Image {
    /// An image with no files yet. `config` has OCI's fields, such as `Entrypoint` and `User`.
    pub fn new(name: &str, config: Value) -> Self {
        let files = Scratch::create();
        fs::create_dir(files.path().join("root")).expect("a folder");
        Self {
            name: name.into(),
            files,
            config,
        }
    }

    /// The directory to put its files in.
    pub fn root(&self) -> PathBuf {
        self.files.path().join("root")
    }

    /// BusyBox, which sleeps unless it is given a command.
    pub(super) fn busybox(name: &str, packages: &Packages) -> Self {
        let config = json!({"Cmd": ["sleep", "inf"], "Env": ["PATH=/bin"]});
        let image = Self::new(name, config);
        let bin = image.root().join("bin");
        fs::create_dir(&bin).expect("a folder");
        let busybox = bin.join("busybox");
        fs::copy(packages.guest().join("bin/busybox"), &busybox).expect("BusyBox");
        must(Command::new(busybox).arg("--install").arg(bin));
        image
    }

    /// Writes the archive that `ctr images import` reads.
    pub(super) fn save(&self, archive: &Path) {
        let layer = self.files.path().join("layer.tar");
        tar(&layer, &self.root(), &["."]);
        let digest = hex::encode(Sha256::digest(fs::read(layer).expect("the layer")));
        let config = json!({
            "os": "linux",
            "architecture": "amd64",
            "config": self.config,
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{digest}")]},
        });
        let manifest =
            json!([{"RepoTags": [self.name], "Config": "config.json", "Layers": ["layer.tar"]}]);
        self.files.write("config.json", config.to_string());
        self.files.write("manifest.json", manifest.to_string());
        let members = ["manifest.json", "config.json", "layer.tar"];
        tar(archive, self.files.path(), &members);
    }
}

fn tar(archive: &Path, directory: &Path, members: &[&str]) {
    must(
        Command::new("tar")
            .args(["--create", "--owner=0", "--group=0", "--file"])
            .arg(archive)
            .args(members)
            .current_dir(directory),
    );
}

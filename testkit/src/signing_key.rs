//! A key of the real `ssh-keygen`, with which channels are signed.

use std::path::PathBuf;

use crate::{Run, Scratch, channels, conda_package};

/// The directory that has `ssh-keygen` and `ssh-agent`.
pub fn openssh_directory() -> PathBuf {
    conda_package("openssh")
}

/// A key pair, whose comment is `publisher@example.com`.
pub struct SigningKey(Scratch);

impl Default for SigningKey {
    fn default() -> Self {
        Self::new()
    }
}

impl SigningKey {
    /// An Ed25519 key.
    pub fn new() -> Self {
        Self::of(&["-t", "ed25519"])
    }

    /// Takes the flags of `ssh-keygen` that choose the kind of key.
    pub fn of(flags: &[&str]) -> Self {
        let key = Self(Scratch::create());
        let keygen = Run::of(openssh_directory().join("ssh-keygen"), flags);
        let keygen = keygen.args([
            "-N",
            "",
            "-C",
            "publisher@example.com",
            "-f",
            &key.private(),
        ]);
        keygen.run().succeeds();
        key
    }

    /// The path of the private key.
    pub fn private(&self) -> String {
        self.0.path().join("key").display().to_string()
    }

    /// The path of the public key, for `--trust`.
    pub fn public(&self) -> String {
        self.private() + ".pub"
    }

    /// Signs the channel at this path or `file` URL.
    #[track_caller]
    pub fn sign(&self, channel: &str) {
        let path = format!("{}:/usr/bin:/bin", openssh_directory().display());
        let sign = channels(&["sign", "channel", channel, "--key", &self.private()]);
        sign.env("PATH", path).run().succeeds();
    }
}

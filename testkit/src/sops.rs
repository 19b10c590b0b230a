//! The real `sops`, with an age key of its own.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Scratch;
use crate::tools::conda_package;

/// An age key pair, and a `sops` that has no other key and no configuration.
pub struct Sops {
    home: Scratch,
    directory: PathBuf,
    recipient: String,
    key: String,
}

impl Default for Sops {
    fn default() -> Self {
        Self::new()
    }
}

impl Sops {
    /// Makes a key pair with `age-keygen`.
    pub fn new() -> Self {
        let home = Scratch::create();
        let file = home.path().join("keys.txt");
        let mut keygen = Command::new(conda_package("age").join("age-keygen"));
        run(keygen.arg("-o").arg(&file)).expect("age-keygen makes a key");
        let text = std::fs::read_to_string(file).expect("the key file");
        let word = |prefix| {
            let mut words = text.split_whitespace();
            let found = words.find(|word| word.starts_with(prefix));
            found.expect("a key pair").to_owned()
        };
        Self {
            home,
            directory: conda_package("go-sops=3.13"),
            recipient: word("age1"),
            key: word("AGE-SECRET-KEY-"),
        }
    }

    /// The public key: `age1…`.
    pub fn recipient(&self) -> &str {
        &self.recipient
    }

    /// The private key: `AGE-SECRET-KEY-1…`.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The file that `age-keygen` wrote, with its comments.
    pub fn key_file(&self) -> PathBuf {
        self.home.path().join("keys.txt")
    }

    /// The directory that holds the `sops` binary.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// `sops encrypt` for this key, unless the flags have an `--age` or a `--config`. Text that
    /// starts with `{` is taken for JSON, and any other for YAML.
    pub fn encrypt(&self, text: &str, flags: &[&str]) -> String {
        let encrypted = self.try_encrypt(text, flags);
        encrypted.unwrap_or_else(|error| panic!("sops cannot encrypt: {error}"))
    }

    /// As [`encrypt`](Self::encrypt), or else what `sops` said.
    pub fn try_encrypt(&self, text: &str, flags: &[&str]) -> Result<String, String> {
        let mut arguments = vec!["--encrypt"];
        if !flags.contains(&"--age") && !flags.contains(&"--config") {
            arguments.extend(["--age", &self.recipient]);
        }
        arguments.extend(flags);
        self.sops(&arguments, text)
    }

    /// Encrypts by a creation rule of `.sops.yaml`, such as `mac_only_encrypted: true`, which is
    /// how to set what has no flag. A rule with no `key_groups` is for this key.
    pub fn encrypt_by_rule(&self, text: &str, rule: &str) -> Result<String, String> {
        let mut config = format!("creation_rules:\n- {}\n", rule.replace('\n', "\n  "));
        if !rule.contains("key_groups") {
            config += &format!("  age: {}\n", self.recipient);
        }
        let file = tempfile::NamedTempFile::new_in(self.home.path()).expect("a temporary file");
        std::fs::write(&file, config).expect("a file to write");
        self.try_encrypt(text, &["--config", &file.path().to_string_lossy()])
    }

    /// `sops decrypt`.
    pub fn decrypt(&self, text: &str) -> String {
        let decrypted = self.try_decrypt(text);
        decrypted.unwrap_or_else(|error| panic!("sops cannot decrypt: {error}"))
    }

    /// As [`decrypt`](Self::decrypt), or else what `sops` said.
    pub fn try_decrypt(&self, text: &str) -> Result<String, String> {
        self.sops(&["--decrypt"], text)
    }

    fn sops(&self, arguments: &[&str], text: &str) -> Result<String, String> {
        let is_json = text.trim_start().starts_with('{');
        let file = tempfile::Builder::new()
            .suffix(if is_json { ".json" } else { ".yaml" })
            .tempfile_in(self.home.path())
            .expect("a temporary file");
        std::fs::write(&file, text).expect("a file to write");
        run(Command::new(self.directory.join("sops"))
            .env_clear()
            .env("HOME", self.home.path())
            .env("SOPS_AGE_KEY", &self.key)
            .env("SOPS_DISABLE_VERSION_CHECK", "1")
            .current_dir(self.home.path())
            .args(arguments)
            .arg(file.path()))
    }
}

fn run(command: &mut Command) -> Result<String, String> {
    let output = command.output().expect("the program starts");
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into_owned());
    }
    Ok(String::from_utf8(output.stdout).expect("UTF-8"))
}

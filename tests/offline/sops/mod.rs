//! Files that the real `sops` has encrypted, with no cluster.

mod commands;
mod generated;
mod reading;

use channels::Manifest;
use serde_json::Value;

const SECRET: &str = "hunter2-very-secret";
const ONLY_DATA: &[&str] = &["--encrypted-regex", "^(data|stringData)$"];

fn manifest() -> String {
    format!(
        "apiVersion: v1
kind: Secret
metadata:
  name: login
stringData:
  password: {SECRET}
  user: admin
---
apiVersion: v1
kind: Pod
metadata:
  name: app
spec:
  containers:
  - name: app
    image: example.com/app:1
"
    )
}

fn objects(manifest: Result<Manifest, channels::ParseError>) -> Result<Vec<Value>, String> {
    match manifest {
        Ok(manifest) => Ok(manifest.objects().collect()),
        Err(error) => Err(error.to_string()),
    }
}

fn decrypted(text: &str, keys: &str) -> Result<Vec<Value>, String> {
    objects(Manifest::decrypt(text.as_bytes(), keys))
}

fn plain(text: &str) -> Result<Vec<Value>, String> {
    objects(Manifest::parse(text.as_bytes()))
}

/// The number of the first line that has `part`.
fn line_of(text: &str, part: &str) -> usize {
    1 + text.lines().position(|it| it.contains(part)).expect(part)
}

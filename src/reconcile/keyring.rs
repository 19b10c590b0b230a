//! Finds the age key for a SOPS file: where `sops` looks, and failing that in the cluster.

use std::env;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use tokio::sync::Mutex;

use crate::addon::channel::Diagnostic;
use crate::cluster::Cluster;
use crate::k8s::discovery::ApiResource;
use crate::k8s::object::ObjectId;
use crate::runtime::blocking;
use crate::sops::{Access, Keys, Recipients};

const KEY_VARIABLE: &str = "SOPS_AGE_KEY";
const FILE_VARIABLE: &str = "SOPS_AGE_KEY_FILE";
const KEY_SUFFIX: &str = ".agekey";
const MAX_FILE_BYTES: usize = 1 << 20;
const FILE_DEADLINE: Duration = Duration::from_secs(30);

/// Each place is read once, and only when it is needed.
pub struct Keyring {
    cluster: Option<Cluster>,
    found: Mutex<Found>,
}

#[derive(Default)]
struct Found {
    local: Option<Keys>,
    in_cluster: Option<Keys>,
    warned: Vec<String>,
}

impl Keyring {
    pub fn new(cluster: Option<Cluster>) -> Self {
        Self {
            cluster,
            found: Mutex::default(),
        }
    }

    /// Where there is a cluster, a file is decrypted or refused, so no stand-in can reach one.
    pub async fn access(&self, recipients: &Recipients) -> Result<Access, Diagnostic> {
        let found = &mut *self.found.lock().await;
        let local = match &mut found.local {
            Some(keys) => keys,
            unread => unread.insert(local_keys().await),
        };
        let mut problems = local.problems.clone();
        let access = match (recipients.data_key(local), &self.cluster) {
            (Ok(key), _) => Access::Decrypt(key),
            (Err(_), None) => Access::StandIns,
            (Err(_), Some(cluster)) => {
                let in_cluster = match &mut found.in_cluster {
                    Some(keys) => keys,
                    unread => unread.insert(keys_in(cluster).await),
                };
                problems.extend(in_cluster.problems.iter().cloned());
                let key = recipients.data_key(in_cluster);
                Access::Decrypt(key.map_err(|why| no_key(recipients, why, &problems))?)
            }
        };
        for problem in problems {
            if !found.warned.contains(&problem) {
                tracing::warn!("{problem}");
                found.warned.push(problem);
            }
        }
        Ok(access)
    }
}

fn no_key(recipients: &Recipients, mut message: String, problems: &[String]) -> Diagnostic {
    for problem in problems {
        message.extend(["; ", problem]);
    }
    message += &format!(
        ". Give a key in {KEY_VARIABLE} or {FILE_VARIABLE}, or as a `*{KEY_SUFFIX}` of the {}",
        secret()
    );
    Diagnostic::at(recipients.line, message)
}

fn secret() -> ObjectId {
    ApiResource::core("Secret").id("kube-system", "channels-decryption-keys")
}

async fn keys_in(cluster: &Cluster) -> Keys {
    let mut keys = Keys::default();
    let id = secret();
    let secret: Value = match cluster.get(&ApiResource::core("Secret"), &id).await {
        Ok(Some(secret)) => secret,
        Ok(None) => return keys,
        Err(error) => {
            keys.problems.push(format!("cannot read the {id}: {error}"));
            return keys;
        }
    };
    let data = secret["data"].as_object().into_iter().flatten();
    let files: Vec<_> = data.filter(|it| it.0.ends_with(KEY_SUFFIX)).collect();
    if files.is_empty() {
        keys.problems
            .push(format!("no name in the {id} ends in `{KEY_SUFFIX}`"));
    }
    for (name, encoded) in files {
        let bytes = BASE64_STANDARD.decode(encoded.as_str().unwrap_or_default());
        keys.add(&format!("`{name}` in the {id}"), &bytes.unwrap_or_default());
    }
    keys
}

async fn local_keys() -> Keys {
    let mut keys = Keys::default();
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    if let Some(text) = variable(KEY_VARIABLE) {
        keys.add(KEY_VARIABLE, text.as_encoded_bytes());
    }
    let read = async |path: &Path| blocking::read(path, MAX_FILE_BYTES, FILE_DEADLINE).await;
    // Its path is not quoted, since the key itself is easily put in its place.
    if let Some(path) = variable(FILE_VARIABLE) {
        let place = format!("the file that {FILE_VARIABLE} names");
        match read(Path::new(&path)).await {
            Ok(bytes) => keys.add(&place, &bytes),
            Err(error) => keys.problems.push(format!("cannot read {place}: {error}")),
        }
    }
    let usual = match cfg!(target_os = "macos") {
        true => "Library/Application Support",
        false => ".config",
    };
    let config = variable("XDG_CONFIG_HOME").map(PathBuf::from);
    if let Some(config) = config.or_else(|| Some(Path::new(&variable("HOME")?).join(usual))) {
        let path = config.join("sops/age/keys.txt");
        let place = path.display().to_string();
        match read(&path).await {
            Ok(bytes) => keys.add(&place, &bytes),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => keys.problems.push(format!("cannot read {place}: {error}")),
        }
    }
    keys
}

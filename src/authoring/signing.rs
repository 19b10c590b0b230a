//! Has the user's own `ssh-keygen` or `cosign` sign a message.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::k8s::object::text_at;
use crate::k8s::text::shortened;
use crate::signature::{SSH_NAMESPACE, Scheme, TrustedKeys, Verdict};

#[derive(Debug, thiserror::Error)]
pub enum SigningError {
    #[error("--key takes the path of a key, and not the key itself")]
    KeyGiven,
    #[error("cannot read the key {0:?}: {1}")]
    NoKey(String, io::Error),
    #[error("`{0}` is not on the PATH, and this key needs it")]
    NoProgram(&'static str),
    #[error("`{0}` failed:\n{1}")]
    Failed(&'static str, String),
    #[error(
        "`{0}` gave no signature that `channels` can verify; use an Ed25519, ECDSA or RSA key of 2048 bits or more, or one of `cosign generate-key-pair`"
    )]
    Unverifiable(&'static str),
    #[error("cannot run the signer: {0}")]
    Io(#[from] io::Error),
}

fn scheme_of(key: &str) -> Result<Scheme, SigningError> {
    if key.contains("PRIVATE KEY") {
        return Err(SigningError::KeyGiven);
    } else if key.contains("://") {
        return Ok(Scheme::Cosign);
    }
    let text = std::fs::read(key).map_err(|error| SigningError::NoKey(key.to_owned(), error))?;
    let text = String::from_utf8_lossy(&text);
    Ok(
        match text.contains("SIGSTORE PRIVATE KEY") || text.contains("COSIGN PRIVATE KEY") {
            true => Scheme::Cosign,
            false => Scheme::Ssh,
        },
    )
}

/// In a terminal, the program may ask for a passphrase.
fn run(program: &'static str, command: &mut Command) -> Result<(), SigningError> {
    let errors = match io::stdin().is_terminal() {
        true => Stdio::inherit(),
        false => Stdio::piped(),
    };
    match command.stdin(Stdio::inherit()).stderr(errors).output() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Err(SigningError::NoProgram(program))
        }
        Err(error) => Err(error.into()),
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => {
            let said = String::from_utf8_lossy(&output.stderr);
            Err(SigningError::Failed(
                program,
                shortened(said.trim(), 2000).into_owned(),
            ))
        }
    }
}

fn with_ssh(key: &str, file: &Path, message: &str) -> Result<Vec<u8>, SigningError> {
    const PROGRAM: &str = "ssh-keygen";
    run(
        PROGRAM,
        Command::new(PROGRAM)
            .args(["-q", "-Y", "sign", "-n", SSH_NAMESPACE, "-f", key])
            .arg(file),
    )?;
    let armored = std::fs::read_to_string(file.with_extension("sig"))?;
    let encoded = String::from_iter(armored.lines().filter(|it| !it.starts_with("-----")));
    let signature = BASE64_STANDARD.decode(encoded).unwrap_or_default();
    match TrustedKeys::default().check(Scheme::Ssh, message.as_bytes(), &signature) {
        Verdict::Invalid => Err(SigningError::Unverifiable(PROGRAM)),
        Verdict::SignedBy(_) | Verdict::OtherKey(_) => Ok(signature),
    }
}

fn with_cosign(key: &str, file: &Path) -> Result<Vec<u8>, SigningError> {
    const PROGRAM: &str = "cosign";
    let bundle = file.with_extension("json");
    let mut command = Command::new(PROGRAM);
    // Without these two flags it would call Sigstore's public services.
    command.args([
        "sign-blob",
        "--use-signing-config=false",
        "--tlog-upload=false",
    ]);
    command
        .arg(format!("--key={key}"))
        .arg("--bundle")
        .arg(&bundle)
        .arg(file);
    run(PROGRAM, &mut command)?;
    let bundle: Value = serde_json::from_slice(&std::fs::read(bundle)?).unwrap_or_default();
    let signature = BASE64_STANDARD.decode(text_at(&bundle, "/messageSignature/signature"));
    let signature = signature
        .ok()
        .filter(|it| p256::ecdsa::Signature::from_der(it).is_ok());
    signature.ok_or(SigningError::Unverifiable(PROGRAM))
}

/// The message with its signature. `key` is a file, or one of cosign's references such as `env://NAME`.
pub fn sign(message: &str, key: &str) -> Result<String, SigningError> {
    let (scheme, folder) = (scheme_of(key)?, tempfile::tempdir()?);
    let file = folder.path().join("message");
    std::fs::write(&file, message)?;
    let signature = match scheme {
        Scheme::Ssh => with_ssh(key, &file, message)?,
        Scheme::Cosign => with_cosign(key, &file)?,
    };
    Ok(scheme.append(message, &signature))
}

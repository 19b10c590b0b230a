//! The public keys of OpenSSH and of cosign that `--trust` names.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use p256::ecdsa::signature::Verifier;
use p256::ecdsa::{Signature, VerifyingKey};
use p256::pkcs8::{DecodePublicKey, EncodePublicKey};
use sha2::{Digest, Sha256};
use ssh_key::encoding::{Decode, Decoder};
use ssh_key::{HashAlg, PublicKey, SshSig};

use super::block::Scheme;
use crate::yaml;

/// It keeps a signature that was made for Git or a login from passing for one of ours.
pub const SSH_NAMESPACE: &str = "channels";
const PEM_START: &str = "-----BEGIN PUBLIC KEY-----";

#[derive(Default)]
pub struct TrustedKeys {
    ssh: Vec<PublicKey>,
    /// Each with the name of its file.
    cosign: Vec<(VerifyingKey, String)>,
}

pub enum Verdict {
    /// With the key's fingerprint and its comment.
    SignedBy(String),
    /// With the fingerprint of the key that has signed it.
    OtherKey(String),
    Invalid,
}

impl TrustedKeys {
    /// Adds the keys of a file. An error quotes none of it, since it may be a private key.
    pub fn add(&mut self, file: &str, bytes: &[u8]) -> Result<(), String> {
        let text = yaml::decode(bytes).map_err(|error| format!("{file}: {error}"))?;
        if text.contains("PRIVATE KEY-----") {
            return Err(format!(
                "{file} is a private key; give the public one, whose name ends in .pub"
            ));
        }
        let before = self.ssh.len() + self.cosign.len();
        let text = text.replace("\r\n", "\n");
        let mut lines = (1..).zip(text.split(['\r', '\n']).map(str::trim));
        while let Some((number, line)) = lines.next() {
            if line == PEM_START {
                let mut pem = format!("{line}\n");
                for (_, line) in lines.by_ref() {
                    pem.extend([line, "\n"]);
                    if line.starts_with("-----") {
                        break;
                    }
                }
                let key = VerifyingKey::from_public_key_pem(&pem).map_err(|_| {
                    format!("{file}:{number}: this is not a P-256 key, as `cosign generate-key-pair` makes them")
                })?;
                let name = file.rsplit('/').next().unwrap_or_default();
                self.cosign.push((key, name.to_owned()));
            } else if !line.is_empty() && !line.starts_with('#') {
                self.ssh.push(ssh_key(line).ok_or_else(|| {
                    format!("{file}:{number}: this is neither a line of an OpenSSH public key, with no options, nor the start of cosign's public key")
                })?);
            }
        }
        match self.ssh.len() + self.cosign.len() > before {
            true => Ok(()),
            false => Err(format!("{file} has no public key")),
        }
    }

    pub fn check(&self, scheme: Scheme, message: &[u8], signature: &[u8]) -> Verdict {
        let verdict = match scheme {
            Scheme::Ssh => self.check_ssh(message, signature),
            Scheme::Cosign => self.check_cosign(message, signature),
        };
        verdict.unwrap_or(Verdict::Invalid)
    }

    fn check_ssh(&self, message: &[u8], signature: &[u8]) -> Option<Verdict> {
        let mut decoder = Decoder::from_bytes(signature).ok()?;
        let decoded = SshSig::decode(&mut decoder).ok()?;
        decoder.ensure_finished().ok()?;
        let own = PublicKey::from(decoded.public_key().clone());
        own.verify(SSH_NAMESPACE, message, &decoded).ok()?;
        let fingerprint = own.fingerprint(HashAlg::Sha256).to_string();
        let trusted = self.ssh.iter().find(|it| it.key_data() == own.key_data());
        Some(match trusted {
            Some(key) => Verdict::SignedBy(
                format!("{fingerprint} {}", key.comment())
                    .trim_end()
                    .to_owned(),
            ),
            None => Verdict::OtherKey(fingerprint),
        })
    }

    fn check_cosign(&self, message: &[u8], signature: &[u8]) -> Option<Verdict> {
        let signature = Signature::from_der(signature).ok()?;
        let mut keys = self.cosign.iter();
        let (key, name) = keys.find(|it| it.0.verify(message, &signature).is_ok())?;
        let digest = Sha256::digest(key.to_public_key_der().ok()?.as_bytes());
        let fingerprint = BASE64_STANDARD_NO_PAD.encode(digest);
        Some(Verdict::SignedBy(format!("SHA256:{fingerprint} {name}")))
    }
}

/// A line of a `.pub` file, or of `allowed_signers`, which starts with whose key it is. An option
/// there would limit the key, so such a line is not taken.
fn ssh_key(line: &str) -> Option<PublicKey> {
    let line = Vec::from_iter(line.split_whitespace()).join(" ");
    PublicKey::from_openssh(&line).ok().or_else(|| {
        let (principals, rest) = line.split_once(' ')?;
        let is_option = principals.contains('=') || principals.contains("cert-authority");
        let mut key = PublicKey::from_openssh(rest).ok().filter(|_| !is_option)?;
        key.set_comment(principals);
        Some(key)
    })
}

//! The age keys that are at hand.

use std::io::Read;

use age::armor::ArmoredReader;
use age::{DecryptError, Decryptor, Identity, pq, x25519};

use super::cipher::DataKey;
use crate::yaml;

#[derive(Default)]
pub struct Keys {
    identities: Vec<Box<dyn Identity>>,
    /// What is wrong with the places that they came from.
    pub problems: Vec<String>,
}

/// A copy of the data key that no age key could decrypt.
pub struct Damaged;

impl Keys {
    /// Adds the keys of a file as `age-keygen` writes it. A bad line does not hide the others.
    pub fn add(&mut self, place: &str, bytes: &[u8]) {
        let Ok(text) = yaml::decode(bytes) else {
            self.problems.push(format!(
                "{place} is not text; if a passphrase protects it, decrypt it with `age -d`"
            ));
            return;
        };
        let before = self.identities.len();
        let mut problem = None;
        for (index, line) in text.lines().enumerate() {
            let line = line.split('#').next().unwrap_or_default();
            for word in line.split_whitespace() {
                match identity(word) {
                    Ok(identity) => self.identities.push(identity),
                    Err(fault) if problem.is_none() => {
                        problem = Some(format!("line {} of {place} {fault}", index + 1));
                    }
                    Err(_) => {}
                }
            }
        }
        if problem.is_none() && self.identities.len() == before {
            problem = Some(format!("{place} holds no key"));
        }
        self.problems.extend(problem);
    }

    /// Decrypts one recipient's copy of the data key, if a key fits it.
    pub(super) fn unwrap(&self, armored: &str) -> Result<Option<DataKey>, Damaged> {
        let decryptor = Decryptor::new_buffered(ArmoredReader::new(armored.as_bytes()));
        let identities = self.identities.iter().map(Box::as_ref);
        match decryptor.and_then(|it| it.decrypt(identities)) {
            Ok(mut reader) => {
                let mut bytes = Vec::new();
                reader.read_to_end(&mut bytes).map_err(|_| Damaged)?;
                DataKey::new(&bytes).map(Some).ok_or(Damaged)
            }
            Err(DecryptError::NoMatchingKeys) => Ok(None),
            Err(_) => Err(Damaged),
        }
    }
}

fn identity(word: &str) -> Result<Box<dyn Identity>, &'static str> {
    if let Ok(identity) = word.parse::<x25519::Identity>() {
        Ok(Box::new(identity))
    } else if let Ok(identity) = word.parse::<pq::Identity>() {
        Ok(Box::new(identity))
    } else if word.starts_with("AGE-SECRET-KEY-") {
        Err("is an age key that was mistyped or cut short")
    } else if word.starts_with("AGE-PLUGIN-") {
        Err("is the key of an age plugin, which is not supported")
    } else if word.starts_with("age1") {
        Err("is a public key, where the private one is needed")
    } else if word.starts_with("-----BEGIN") {
        Err("starts an SSH, PGP or passphrase-protected key, which is not supported")
    } else {
        Err("is not an age key")
    }
}

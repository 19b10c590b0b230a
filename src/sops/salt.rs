//! What keeps a weak value from being guessed from a digest that we store.

use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

/// It comes from the data keys of encrypted files, so only those who can read the values know it.
/// `sops` keeps a file's data key through edits, so the digest of an unchanged object stays too.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Salt([u8; 16]);

impl Salt {
    /// The key cannot be worked out from it.
    pub fn of_key(key: &[u8]) -> Self {
        let digest = Sha256::digest([b"channels salt", key].concat());
        Self(std::array::from_fn(|index| digest[index]))
    }

    /// One that it takes both to know.
    pub fn and(self, other: Self) -> Self {
        Self::of_key(&[self.0, other.0].concat())
    }

    pub fn digest(self, bytes: &[u8]) -> String {
        hex::encode(Sha256::digest(
            [&self.0[..], &Sha256::digest(bytes)].concat(),
        ))
    }
}

impl fmt::Debug for Salt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Salt")
    }
}

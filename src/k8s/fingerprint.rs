//! The stored form of a set of fields.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use serde::{Deserialize, Serialize};

/// A set of paths in four bytes each: enough to see that one has gone, and to know it again in
/// another manager's set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Fingerprint(Vec<u32>);

impl Fingerprint {
    pub fn of<'a>(paths: impl IntoIterator<Item = &'a str>) -> Self {
        Self::sorted(paths.into_iter().map(fnv1a).collect())
    }

    fn sorted(mut hashes: Vec<u32>) -> Self {
        hashes.sort_unstable();
        hashes.dedup();
        Self(hashes)
    }

    pub fn contains(&self, path: &str) -> bool {
        self.0.binary_search(&fnv1a(path)).is_ok()
    }

    pub fn without(&self, other: &Self) -> Self {
        Self(
            self.0
                .iter()
                .copied()
                .filter(|hash| other.0.binary_search(hash).is_err())
                .collect(),
        )
    }

    pub fn with(&self, other: &Self) -> Self {
        Self::sorted([self.0.as_slice(), &other.0].concat())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// 32-bit FNV-1a. The hashes are stored, so the function must never change.
fn fnv1a(path: &str) -> u32 {
    path.bytes().fold(0x811c_9dc5, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    })
}

impl From<Fingerprint> for String {
    fn from(fingerprint: Fingerprint) -> Self {
        let bytes: Vec<u8> = fingerprint
            .0
            .into_iter()
            .flat_map(u32::to_be_bytes)
            .collect();
        STANDARD_NO_PAD.encode(bytes)
    }
}

impl TryFrom<String> for Fingerprint {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bytes = STANDARD_NO_PAD.decode(text)?;
        Ok(Self::sorted(
            bytes
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(u32::from_be_bytes)
                .collect(),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_fixed() {
        // The published FNV-1a value of "a" is 0xe40c292c.
        assert_eq!(String::from(Fingerprint::of(["a"])), "5AwpLA");
        assert!(
            Fingerprint::try_from("5AwpLA".to_owned())
                .unwrap()
                .contains("a")
        );
    }
}

//! A manifest's hash, as kOps computes it and as a channel declares it.

use crate::k8s::text::sha256_hex;
use crate::yaml;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HashCheck {
    Matches,
    Mismatch {
        actual: String,
    },
    /// Empty, or an opaque label.
    NotAHash,
}

/// The SHA-256 of `bytes` without the white space around them.
pub fn digest(bytes: &[u8]) -> String {
    sha256_hex(str::from_utf8(bytes).map_or(bytes.trim_ascii(), |text| text.trim().as_bytes()))
}

pub fn is_hash(declared: &str) -> bool {
    declared.trim().len() == 64 && declared.trim().bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Also accepts what `sha256sum` gives, and the hash from before an editor or Git changed the
/// file's encoding or line ends.
pub fn check_hash(declared: &str, bytes: &[u8]) -> HashCheck {
    let declared = declared.trim().to_ascii_lowercase();
    if !is_hash(&declared) {
        return HashCheck::NotAHash;
    }
    let actual = digest(bytes);
    let matches_normalised = |text: &str| {
        let text = text.replace("\r\n", "\n");
        declared == digest(text.as_bytes()) || declared == sha256_hex(text.as_bytes())
    };
    if declared == actual
        || declared == sha256_hex(bytes)
        || yaml::decode(bytes).is_ok_and(|text| matches_normalised(&text))
    {
        HashCheck::Matches
    } else {
        HashCheck::Mismatch { actual }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &[u8] = b"a: 1\nb: 2\n";

    #[test]
    fn the_digest_is_of_the_trimmed_bytes() {
        assert_eq!(digest(b"\n a\x0b\r\n"), sha256_hex(b"a"));
    }

    #[test]
    fn a_hash_outlives_a_change_of_encoding_but_not_of_content() {
        let utf16 = "\u{feff}a: 1\r\nb: 2\r\n".encode_utf16();
        let utf16 = Vec::from_iter(utf16.flat_map(u16::to_le_bytes));
        for declared in [
            digest(CLEAN),
            sha256_hex(CLEAN),
            digest(CLEAN).to_uppercase(),
        ] {
            for bytes in [CLEAN, b"\xef\xbb\xbfa: 1\r\nb: 2\r\n", &utf16] {
                assert_eq!(check_hash(&declared, bytes), HashCheck::Matches);
            }
            for bytes in [&b""[..], &CLEAN[..5], b"\xff"] {
                let actual = digest(bytes);
                assert_eq!(check_hash(&declared, bytes), HashCheck::Mismatch { actual });
            }
        }
    }

    #[test]
    fn anything_but_64_hex_digits_is_a_label() {
        for declared in ["", "v2", &"a".repeat(40), &"g".repeat(64)] {
            assert_eq!(check_hash(declared, CLEAN), HashCheck::NotAHash);
        }
    }
}

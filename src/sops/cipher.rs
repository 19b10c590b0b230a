//! One encrypted value: `ENC[AES256_GCM,data:…,iv:…,tag:…,type:…]`.

use aes_gcm::aead::consts::U32;
use aes_gcm::aead::{Aead, KeyInit};
use aes_gcm::aes::Aes256;
use aes_gcm::{AesGcm, aead};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::salt::Salt;

/// Every file of SOPS's has this, if only in its MAC.
pub const PREFIX: &str = "ENC[AES256_GCM,";

/// Whether this is an encrypted value, be it whole or damaged.
pub fn is_ciphertext(text: &[u8]) -> bool {
    let rest = text.strip_prefix(PREFIX.as_bytes());
    rest.is_some_and(|rest| rest.starts_with(b"data:"))
}

pub struct Ciphertext<'a> {
    /// With the tag at its end.
    data: Vec<u8>,
    iv: [u8; 32],
    /// `str`, `int`, `float`, `bool`, `time` or `comment`.
    pub kind: &'a str,
}

impl<'a> Ciphertext<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let rest = text.strip_prefix(PREFIX)?.strip_suffix(']')?;
        let (data, rest) = rest.strip_prefix("data:")?.split_once(",iv:")?;
        let (iv, rest) = rest.split_once(",tag:")?;
        let (tag, kind) = rest.split_once(",type:")?;
        let decode = |part| BASE64_STANDARD.decode(part).ok();
        Some(Self {
            data: [decode(data)?, decode(tag)?].concat(),
            iv: decode(iv)?.try_into().ok()?,
            kind,
        })
    }
}

/// The key of one file's values. The file holds a copy of it for each recipient.
#[derive(Clone)]
pub struct DataKey {
    cipher: Box<AesGcm<Aes256, U32>>,
    pub(super) salt: Salt,
}

impl DataKey {
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let cipher = AesGcm::new_from_slice(bytes).ok()?;
        Some(Self {
            cipher: Box::new(cipher),
            salt: Salt::of_key(bytes),
        })
    }

    /// `None` unless it was encrypted with this key and this associated data.
    pub fn decrypt(&self, ciphertext: &Ciphertext, associated: &str) -> Option<Vec<u8>> {
        let payload = aead::Payload {
            msg: &ciphertext.data,
            aad: associated.as_bytes(),
        };
        self.cipher.decrypt(&ciphertext.iv.into(), payload).ok()
    }
}

//! Files that SOPS has encrypted for age keys, read as `sops decrypt` reads them.
//!
//! No error here quotes a value or a key.

mod cipher;
mod keys;
mod metadata;
mod reader;
mod rule;
mod salt;
mod scalar;

pub use cipher::is_ciphertext;
pub use keys::Keys;
pub use metadata::{Recipients, is_encrypted};
pub use reader::{Access, trees};
pub use salt::Salt;

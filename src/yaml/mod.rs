//! YAML and JSON, read as Kubernetes reads them, one document at a time and within limits.
//!
//! No error here quotes the file, since any part of it may be a Secret's value.

mod comments;
mod document;
mod encoding;
mod error;
mod loader;
mod node;
mod scalar;
mod sections;
#[cfg(test)]
mod tests;

pub use comments::comments;
pub use document::documents;
pub use encoding::{MAX_FILE_BYTES, decode};
pub use error::YamlError;
pub use loader::{trees, unmerged_trees};
pub use node::{Content, Node, Pair};
pub use scalar::Reading;

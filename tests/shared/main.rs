//! Checks against third-party data, which is kept beside the repository in `../shared/data`.
//!
//! They run only when named, as `cargo test --test shared`, and fail without the data.

mod documents;
mod health;

mod pod;
mod real_channels;

// Pure modules of the library, which keeps them private.
#[allow(dead_code)]
#[path = "../../src/range.rs"]
mod range;
#[allow(dead_code)]
#[path = "../../src/text.rs"]
mod text;
#[allow(dead_code, unused_imports)]
#[path = "../../src/yaml/mod.rs"]
mod yaml;

//! Checks against third-party data, which is kept beside the repository in `../shared/data`.
//!
//! They run only when named, as `cargo test --test shared`, and fail without the data.

mod charts;
mod documents;
mod health;
mod overrides;
mod pod;
mod real_channels;
mod real_upgrades;
mod review;
mod upstream;

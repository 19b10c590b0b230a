//! Makes a manifest of a chart or a kustomization.

mod chart;
mod confidential;
mod document;
mod fields;
mod file;
mod generated;
mod helm;
mod outcome;
mod pattern;
mod renderer;
mod revision;
mod sealed;
mod sops;
mod stand_in;
mod storage;
mod target;
mod tools;
mod trial;
mod trust;
mod values;
mod variants;

pub use file::HEADER;
pub use helm::update_repository;
pub use renderer::{Renderer, Request};
pub use storage::Storage;
pub use target::named_api;
pub use trial::Trial;

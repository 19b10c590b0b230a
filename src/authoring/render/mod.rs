//! Makes a manifest of a chart or a kustomization.

mod chart;
mod document;
mod fields;
mod file;
mod generated;
mod helm;
mod pattern;
mod renderer;
mod stand_in;
mod target;
mod tools;
mod trust;
mod variants;

pub use file::HEADER;
pub use renderer::{Renderer, Request};
pub use target::named_api;

//! Changing and deleting only what is ours.

mod fields;
mod found;
mod guards;
mod manifests;
mod obstacles;
mod other_writers;

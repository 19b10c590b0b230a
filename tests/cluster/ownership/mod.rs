//! Changing and deleting only what is ours.

mod found;
mod guards;
mod manifests;

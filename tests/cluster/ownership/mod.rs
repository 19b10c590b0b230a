//! Changing and deleting only what is ours.

mod manifests;

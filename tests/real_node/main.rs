//! The binary against a real kubelet and containerd, in an emulated machine that the tests share.
//!
//! They run only when named, as `cargo test --test real_node`.

mod causes;
mod fixtures;
mod hooks;
mod own_image;
mod pruning;
mod rollback;

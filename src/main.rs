//! The `channels` command.

fn main() {}

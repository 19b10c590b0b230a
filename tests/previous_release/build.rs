//! Builds the earlier releases from this repository's history.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// The releases, oldest first.
pub const COMMITS: [&str; 2] = ["04112b2", "e195dc7"];

/// The binary of one of [`COMMITS`]. The first call builds those that are not there yet.
pub fn binary(commit: &str) -> PathBuf {
    static BUILT: LazyLock<()> = LazyLock::new(build_all);
    LazyLock::force(&BUILT);
    path_of(commit)
}

/// Writes a commit's files into a folder.
pub fn unpack(commit: &str, folder: &Path) {
    std::fs::create_dir_all(folder).unwrap();
    let archive = folder.join("source.tar");
    let repository = env!("CARGO_MANIFEST_DIR");
    run(Command::new("git")
        .args(["-C", repository, "archive", commit, "--output"])
        .arg(&archive));
    // With the commit's times, Cargo would take one release's build for that of the next.
    run(Command::new("tar")
        .arg("-xmf")
        .arg(&archive)
        .current_dir(folder));
}

fn path_of(commit: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("release-{commit}/channels"))
}

/// They use our own build directory, where most of their dependencies are compiled already. Only
/// the binary goes elsewhere, since it has the same name as ours.
fn build_all() {
    let temporary = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let scratch = temporary.join("release-builds");
    let target = scratch.join("target");
    for commit in COMMITS {
        let binary = path_of(commit);
        if binary.exists() {
            continue;
        }
        let source = scratch.join(commit);
        unpack(commit, &source);
        let mut cargo = Command::new(env!("CARGO"));
        // Some build scripts run again whenever the variables that `cargo test` sets differ.
        for (name, _) in std::env::vars_os() {
            let text = name.to_string_lossy();
            if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
                cargo.env_remove(name);
            }
        }
        run(cargo
            .env("CARGO_BUILD_BUILD_DIR", temporary.parent().unwrap())
            .env("CARGO_INCREMENTAL", "0")
            // A setting of its own keeps Cargo from ever taking this crate's build for ours.
            .args(["--config", "profile.dev.package.channels.codegen-units=15"])
            .args(["build", "--locked", "--bin", "channels", "--target-dir"])
            .arg(&target)
            .current_dir(&source));
        std::fs::create_dir_all(binary.parent().unwrap()).unwrap();
        std::fs::rename(target.join("debug/channels"), binary).unwrap();
    }
    if scratch.exists() {
        std::fs::remove_dir_all(scratch).unwrap();
    }
}

fn run(command: &mut Command) {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?} failed; this target needs the commits {COMMITS:?}, which a shallow clone lacks\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

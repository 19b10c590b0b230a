//! Builds the earlier release from this repository's history.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// The release of state format 1.
const COMMIT: &str = "04112b2";

pub static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("release-{COMMIT}"));
    let binary = folder.join("channels");
    if !binary.exists() {
        let (source, archive) = (folder.join("source"), folder.join("source.tar"));
        std::fs::create_dir_all(&source).unwrap();
        let repository = env!("CARGO_MANIFEST_DIR");
        run(Command::new("git")
            .args(["-C", repository, "archive", COMMIT, "--output"])
            .arg(&archive));
        run(Command::new("tar")
            .arg("-xf")
            .arg(&archive)
            .current_dir(&source));
        let arguments = [
            "build",
            "--locked",
            "--bin",
            "channels",
            "--target-dir",
            "target",
        ];
        run(Command::new(env!("CARGO"))
            .args(arguments)
            .current_dir(&source));
        std::fs::rename(source.join("target/debug/channels"), &binary).unwrap();
        std::fs::remove_dir_all(source).unwrap();
    }
    binary
});

fn run(command: &mut Command) {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?} failed; this target needs commit {COMMIT}, which a shallow clone lacks\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

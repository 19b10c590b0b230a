//! The commit that a file is of, as the user's own `git` tells it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::signature::unsigned;

pub struct Checkout {
    pub commit: String,
    root: PathBuf,
}

/// What it prints, or `None` if it fails or is not installed.
fn git(folder: &Path, arguments: &[impl AsRef<OsStr>]) -> Option<Vec<u8>> {
    crate::runtime::git::git(folder, arguments, b"").ok()
}

impl Checkout {
    /// `None` outside a repository, and before its first commit.
    pub fn of(folder: &Path) -> Option<Self> {
        let said = git(folder, &["rev-parse", "HEAD", "--show-toplevel"])?;
        let (commit, root) = str::from_utf8(&said).ok()?.trim_end().split_once('\n')?;
        Some(Self {
            commit: commit.to_owned(),
            root: root.into(),
        })
    }

    /// Whether a tracked file differs from the commit, or one of `published` is not tracked. A
    /// signature is no difference, since a job signs its files one after the other.
    pub fn is_dirty(&self, published: &[&Path]) -> bool {
        let is_untracked = |path: &&Path| {
            let arguments = ["ls-files", "--error-unmatch", "--"].map(OsStr::new);
            let name = path.file_name().unwrap_or_default();
            git(
                path.parent().unwrap_or(path),
                &[&arguments[..], &[name]].concat(),
            )
            .is_none()
        };
        let differs = |name: &str| {
            let committed = git(
                &self.root,
                &["cat-file", "--filters", &format!("HEAD:{name}")],
            );
            let pair = committed.zip(std::fs::read(self.root.join(name)).ok());
            pair.is_none_or(|(old, new)| {
                unsigned(&old).trim_ascii_end() != unsigned(&new).trim_ascii_end()
            })
        };
        let changed = git(
            &self.root,
            &["diff", "HEAD", "--name-only", "--no-renames", "-z"],
        );
        changed.is_none_or(|names| {
            String::from_utf8_lossy(&names)
                .split_terminator('\0')
                .any(differs)
        }) || published.iter().any(is_untracked)
    }
}

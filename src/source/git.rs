//! Local files as a commit has them, read by the user's own `git`. Neither the working tree nor the
//! index is written.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::error::SourceError;
use crate::runtime::git::git;
use crate::yaml::MAX_FILE_BYTES;

/// How many links are followed out of the repository and back.
const MOST_LINKS: usize = 8;

#[derive(Clone)]
pub struct Commit {
    root: PathBuf,
    id: String,
}

/// Where the content of a path is.
pub enum Found {
    Blob {
        id: String,
        path: PathBuf,
    },
    /// A commit says nothing of this file.
    Outside(PathBuf),
    Missing,
}

fn path_of(line: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(line.strip_suffix(b"\n").unwrap_or(line)))
}

impl Commit {
    /// The commit that `name` stands for, in the repository of the first of `files` that is in one.
    pub fn find(name: &str, files: &[&Path]) -> Result<Self, SourceError> {
        let root_of = |file: &Path| {
            let folder = file.ancestors().skip(1).find(|it| it.is_dir());
            let said = git(
                folder.unwrap_or(file),
                &["rev-parse", "--show-toplevel"],
                b"",
            );
            let root = said.and_then(|it| path_of(&it).canonicalize());
            root.map_err(|why| {
                format!(
                    "cannot find the Git repository of {}: {why}",
                    file.display()
                )
            })
        };
        let mut root = Err("--against-git needs a local file; --against takes URLs".to_owned());
        for file in files {
            root = root.or_else(|_| root_of(file));
        }
        let root = root.map_err(SourceError)?;
        let resolve = |name: &str| {
            let arguments = ["rev-parse", "--verify", "--quiet", "--end-of-options", name];
            let id = String::from_utf8(git(&root, &arguments, b"").ok()?).ok()?;
            let id = id.trim_end();
            id.bytes()
                .all(|it| it.is_ascii_hexdigit())
                .then(|| id.to_owned())
        };
        // A name such as `:/words` takes no suffix.
        match resolve(name).and_then(|id| resolve(&format!("{id}^{{commit}}"))) {
            Some(id) => Ok(Self { root, id }),
            None => Err(SourceError(format!(
                "{name:?} is not a commit of the repository {}; a shallow clone may have to fetch it first",
                root.display()
            ))),
        }
    }

    /// Links are followed on the disk up to the repository, and from there as the commit has them.
    fn relative(&self, path: &Path) -> Option<PathBuf> {
        let ancestors = Vec::from_iter(path.ancestors());
        ancestors.into_iter().rev().find_map(|ancestor| {
            let real = ancestor.canonicalize().ok()?;
            let mut inside = real.strip_prefix(&self.root).ok()?.to_owned();
            inside.extend(path.strip_prefix(ancestor).ok()?);
            Some(inside)
        })
    }

    pub fn locate(&self, path: &Path) -> io::Result<Found> {
        let mut path = path.to_owned();
        for _ in 0..MOST_LINKS {
            let Some(relative) = self.relative(&path) else {
                return Ok(Found::Outside(path));
            };
            let name = relative.as_os_str().as_bytes();
            if name.contains(&b'\n') || name.ends_with(b"\r") {
                return Err(io::Error::other(
                    "git cannot look up a name with a line break",
                ));
            }
            let said = git(
                &self.root,
                &["cat-file", "--batch-check", "--follow-symlinks"],
                &[self.id.as_bytes(), b":", name, b"\n"].concat(),
            )?;
            let end = said.iter().position(|it| *it == b'\n').unwrap_or(0);
            let header = String::from_utf8_lossy(&said[..end]);
            match Vec::from_iter(header.split(' '))[..] {
                [.., "missing"] | ["dangling" | "notdir", _] => return Ok(Found::Missing),
                [_, "blob", size] if size.parse().is_ok_and(|it: usize| it > MAX_FILE_BYTES) => {
                    return Err(io::ErrorKind::FileTooLarge.into());
                }
                [id, "blob", _] => {
                    let (id, path) = (id.to_owned(), relative);
                    return Ok(Found::Blob { id, path });
                }
                ["symlink", _] => {
                    let target = path_of(&said[end + 1..]);
                    path = self.root.clone();
                    for part in target.components() {
                        match part {
                            std::path::Component::ParentDir => drop(path.pop()),
                            part => path.push(part),
                        }
                    }
                }
                ["loop", _] => break,
                _ => return Err(io::Error::other("it is not a file in that commit")),
            }
        }
        Err(io::Error::other("its links lead in a circle"))
    }

    /// As a checkout would write it, so with Git LFS and line ends taken care of.
    pub(super) fn read(&self, id: &str, path: &Path) -> io::Result<Vec<u8>> {
        let mut flag = OsString::from("--path=");
        flag.push(path);
        let arguments = [
            "cat-file".as_ref(),
            "--filters".as_ref(),
            &*flag,
            id.as_ref(),
        ];
        let content = git(&self.root, &arguments, b"")?;
        match content.len() > MAX_FILE_BYTES {
            true => Err(io::ErrorKind::FileTooLarge.into()),
            false => Ok(content),
        }
    }
}

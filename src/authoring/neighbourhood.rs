//! The files around a channel, any of which may use a manifest that the channel no longer does.

use std::io;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;

use crate::addon::channel::{self, ChannelFile, Parsed};
use crate::yaml::{self, Content, MAX_FILE_BYTES, Node};

const MOST_FILES: usize = 200_000;

pub struct Neighbourhood {
    /// YAML and JSON files, by the paths that they were found at.
    files: Vec<PathBuf>,
    links: Vec<PathBuf>,
}

impl Neighbourhood {
    /// The Git checkout that has `folder`, or else `folder` and what is below it.
    pub fn around(folder: &Path) -> io::Result<Self> {
        let root = folder.ancestors().find(|it| it.join(".git").exists());
        let mut pending = vec![root.unwrap_or(folder).to_owned()];
        let (mut files, mut links, mut seen) = (Vec::new(), Vec::new(), 0);
        while let Some(next) = pending.pop() {
            for item in next.read_dir()? {
                let item = item?;
                let (path, kind) = (item.path(), item.file_type()?);
                seen += 1;
                if seen > MOST_FILES {
                    return Err(io::Error::other(format!(
                        "there are more than {MOST_FILES}"
                    )));
                } else if kind.is_dir() {
                    if item.file_name() != ".git" {
                        pending.push(path);
                    }
                    continue;
                } else if kind.is_symlink() {
                    links.push(path.clone());
                }
                let is_yaml = path
                    .extension()
                    .is_none_or(|it| ["yaml", "yml", "json"].iter().any(|known| it == *known));
                let is_readable = path
                    .metadata()
                    .is_ok_and(|it| it.is_file() && it.len() <= MAX_FILE_BYTES as u64);
                if is_yaml && is_readable {
                    files.push(path);
                }
            }
        }
        files.sort();
        Ok(Self { files, links })
    }

    /// A file that names `target`, links to it, or may. `target` is canonical.
    pub fn user_of(&self, target: &Path) -> Option<&Path> {
        let is_target = |path: &Path| path.canonicalize().is_ok_and(|it| it == target);
        let link = self.links.iter().find(|it| is_target(it));
        let user = || {
            self.files
                .iter()
                .find(|it| !is_target(it) && may_use(it, target))
        };
        link.or_else(user).map(PathBuf::as_path)
    }

    /// The channels and the files of overrides that mention `word`.
    pub fn channels_with(&self, word: &str) -> Vec<(&Path, ChannelFile)> {
        let read = |path: &Path| {
            let bytes = std::fs::read(path).ok()?;
            let text = yaml::decode(&bytes).ok()?;
            match (text.contains("Addons") && text.contains(word))
                .then(|| channel::parse(&bytes))?
            {
                Ok(Parsed::Channel(channel)) => Some(channel),
                _ => None,
            }
        };
        let files = self.files.iter();
        files
            .filter_map(|it| Some((it.as_path(), read(it)?)))
            .collect()
    }
}

fn may_use(file: &Path, target: &Path) -> bool {
    let bytes = match std::fs::read(file) {
        Ok(bytes) => bytes,
        // It may be a manifest that has just been deleted.
        Err(error) => return error.kind() != io::ErrorKind::NotFound,
    };
    let Ok(text) = yaml::decode(&bytes) else {
        return false;
    };
    let name = target.file_name().unwrap_or_default().to_string_lossy();
    let is_named = text.contains(&*name);
    if !is_named && !text.contains("Addons") && !text.contains("ENC[") {
        return false;
    }
    let folder = file.parent().unwrap_or(file);
    let mut trees = yaml::trees(&text);
    trees.any(|tree| tree.map_or(is_named, |it| refers_to(&it, "", folder, target)))
}

fn refers_to(node: &Node, key: &str, folder: &Path, target: &Path) -> bool {
    match &node.content {
        Content::Sequence(items) => items.iter().any(|it| refers_to(it, key, folder, target)),
        Content::Mapping(pairs) => pairs
            .iter()
            .any(|it| refers_to(&it.value, it.name(), folder, target)),
        Content::Scalar(text, _) => {
            let is_manifest = key.eq_ignore_ascii_case("manifest");
            let decoded =
                percent_decode_str(text.trim_start_matches("file://")).decode_utf8_lossy();
            // A generator of kustomize has `KEY=FILE`.
            let paths = [
                &**text,
                &*decoded,
                text.rsplit('=').next().unwrap_or_default(),
            ];
            let mut paths = paths
                .iter()
                .filter_map(|it| folder.join(it).canonicalize().ok());
            // A chart uses all that is in its folder.
            let is_chart = key.eq_ignore_ascii_case("chart") && text.starts_with(['.', '/']);
            // A URL may be where this folder is published, and what is encrypted may be anything.
            let is_published =
                text.contains("://") && Path::new(&*decoded).file_name() == target.file_name();
            paths.any(|it| it == target || (is_chart && target.starts_with(it)))
                || (is_manifest && (is_published || text.starts_with("ENC[")))
        }
    }
}

//! A gzipped tar archive, read in memory. It uses nothing of this crate, so that the fuzz target
//! can include it.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::ops::Range;

use flate2::read::MultiGzDecoder;
use tar::{Entry, EntryType};

const MAX_ENTRIES: usize = 50_000;
const MAX_NAME_BYTES: usize = 4096;
/// For a long name, or for a file's extended attributes.
const MAX_HEADER_BYTES: u64 = 1 << 20;

pub struct Archive {
    tar: Vec<u8>,
    /// Where each file's content is. A link or a device has none, and directories are left out.
    members: BTreeMap<String, Option<Range<usize>>>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Member<'a> {
    File(&'a [u8]),
    LinkOrDevice,
}

#[derive(Debug, PartialEq, Eq)]
pub enum ArchiveError {
    TooLarge,
    /// What follows "the archive" in a sentence.
    Refused(String),
}

fn refused<T>(why: impl Into<String>) -> Result<T, ArchiveError> {
    Err(ArchiveError::Refused(why.into()))
}

/// The cause is left out, since `tar` quotes what it took for a header, which may be a Secret.
fn damaged(_: io::Error) -> ArchiveError {
    ArchiveError::Refused("is not a whole tar file, compressed with gzip".into())
}

impl Archive {
    /// `limit` is for the tar file as a whole. An archive is refused if unpacking it could give one
    /// file the content of another, so what is read here is what a reviewer sees with `tar`.
    pub fn read(gzipped: &[u8], limit: usize) -> Result<Archive, ArchiveError> {
        let mut tar = Vec::new();
        let mut bounded = MultiGzDecoder::new(gzipped).take(limit as u64 + 1);
        if bounded.read_to_end(&mut tar).map_err(damaged)? > limit {
            return Err(ArchiveError::TooLarge);
        }
        check_headers(&tar)?;
        let members = members(&tar)?;
        for name in members.keys() {
            let inside = format!("{name}/");
            let next = members.range(inside.clone()..).next();
            if next.is_some_and(|(other, _)| other.starts_with(&inside)) {
                return refused(format!("has files under {name:?}, which is no directory"));
            }
        }
        Ok(Archive { tar, members })
    }

    pub fn get(&self, name: &str) -> Option<Member<'_>> {
        match self.members.get(name)? {
            Some(range) => self.tar.get(range.clone()).map(Member::File),
            None => Some(Member::LinkOrDevice),
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.members.keys().map(String::as_str)
    }

    /// The bytes that it takes, unpacked.
    pub fn size(&self) -> usize {
        self.tar.len()
    }
}

/// A name without its `.` and empty steps, unless it is absolute or has a `..`.
pub fn plain_name(name: &str) -> Option<String> {
    let steps = name.split('/').filter(|step| !matches!(*step, "" | "."));
    let steps: Vec<&str> = steps.collect();
    let is_plain = !name.starts_with('/') && !name.contains('\0') && !steps.contains(&"..");
    is_plain.then(|| steps.join("/"))
}

/// Refuses what `tar` would load into memory before it hands out an entry.
fn check_headers(tar: &[u8]) -> Result<(), ArchiveError> {
    let mut archive = tar::Archive::new(tar);
    for entry in archive.entries().map_err(damaged)?.raw(true) {
        let entry = entry.map_err(damaged)?;
        match entry.header().entry_type() {
            EntryType::GNUSparse => return refused("has a sparse file"),
            EntryType::GNULongName | EntryType::GNULongLink | EntryType::XHeader
                if entry.size() > MAX_HEADER_BYTES =>
            {
                return refused("has a header of more than 1 MiB");
            }
            _ => {}
        }
    }
    Ok(())
}

fn members(tar: &[u8]) -> Result<BTreeMap<String, Option<Range<usize>>>, ArchiveError> {
    let mut members = BTreeMap::new();
    let mut archive = tar::Archive::new(tar);
    for (count, entry) in archive.entries().map_err(damaged)?.enumerate() {
        if count >= MAX_ENTRIES {
            return refused(format!("has more than {MAX_ENTRIES} entries"));
        }
        let mut entry = entry.map_err(damaged)?;
        let kind = entry.header().entry_type();
        if kind == EntryType::XGlobalHeader {
            check_extensions(&mut entry, None)?;
            continue;
        }
        let written = entry.path_bytes().into_owned();
        if written.len() > MAX_NAME_BYTES {
            return refused(format!("has a name of more than {MAX_NAME_BYTES} bytes"));
        }
        check_extensions(&mut entry, Some(&written))?;
        let Ok(written) = String::from_utf8(written) else {
            return refused("has a name that is not UTF-8");
        };
        let Some(name) = plain_name(&written) else {
            return refused(format!("has the path {written:?}, which leads out of it"));
        };
        let is_file = kind.is_file() && !written.ends_with('/');
        // Some programs skip such content, and others take it for the next header.
        if !is_file && entry.size() > 0 {
            return refused(format!("has content for {name:?}, which is no file"));
        }
        if kind.is_dir() || (kind.is_file() && !is_file) {
            continue;
        }
        let start = entry.raw_file_position();
        let end = start.saturating_add(entry.size());
        if end > tar.len() as u64 {
            return refused(format!("ends in the middle of {name:?}"));
        }
        let content = is_file.then_some(start as usize..end as usize);
        if members.insert(name.clone(), content).is_some() {
            return refused(format!("has {name:?} twice"));
        }
    }
    Ok(members)
}

/// Programs disagree on which of two names or sizes counts.
fn check_extensions(entry: &mut Entry<&[u8]>, name: Option<&[u8]>) -> Result<(), ArchiveError> {
    let size = entry.header().entry_size().map_err(damaged)?.to_string();
    let extensions = entry.pax_extensions().map_err(damaged)?;
    for extension in extensions.into_iter().flatten() {
        let extension = extension.map_err(damaged)?;
        let value = extension.value_bytes();
        match extension.key_bytes() {
            b"path" if Some(value) != name => return refused("gives a file two names"),
            b"size" if name.is_none() || value != size.as_bytes() => {
                return refused("gives a file two sizes");
            }
            key if key.starts_with(b"GNU.sparse.") => return refused("has a sparse file"),
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use EntryType::{Char, Directory, GNULongName, GNUSparse, Link, Regular, Symlink, XHeader};
    use flate2::{Compression, write::GzEncoder};

    use super::*;

    type Entries<'a> = &'a [(EntryType, &'a str, &'a str)];

    fn tar_of(entries: Entries) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for (kind, name, content) in entries {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_entry_type(*kind);
            header.set_size(content.len() as u64);
            header.set_cksum();
            builder.append(&header, content.as_bytes()).unwrap();
        }
        builder.into_inner().unwrap()
    }

    fn read(tar: &[u8], limit: usize) -> Result<Archive, ArchiveError> {
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        gzip.write_all(tar).unwrap();
        Archive::read(&gzip.finish().unwrap(), limit)
    }

    #[test]
    fn files_are_found_by_their_plain_names_and_links_have_no_content() {
        let tar = tar_of(&[
            (EntryType::XGlobalHeader, "g", "13 comment=a\n"),
            (Directory, "./", ""),
            (Regular, "./a//b.yaml", "one"),
            (XHeader, "x", "13 path=long\n"),
            (Regular, "short", "two"),
            (Symlink, "s", ""),
            (Link, "h", ""),
            (Char, "c", ""),
        ]);
        let archive = read(&tar, tar.len()).unwrap();
        assert_eq!(archive.get("a/b.yaml"), Some(Member::File(b"one")));
        assert_eq!(archive.get("long"), Some(Member::File(b"two")));
        assert_eq!(archive.get("short"), None);
        for name in ["s", "h", "c"] {
            assert_eq!(archive.get(name), Some(Member::LinkOrDevice));
        }
        let over = read(&tar, tar.len() - 1).err();
        assert_eq!(over, Some(ArchiveError::TooLarge));
    }

    #[test]
    fn no_file_can_pass_for_another() {
        let (long, huge) = ("n".repeat(5000), "n".repeat(2 << 20));
        let file = (Regular, "a", "1");
        let cases: [(Entries, &str); 13] = [
            (&[(Regular, "/a", "")], "leads out"),
            (&[(Regular, "b/../a", "")], "leads out"),
            (&[file, (Regular, "./a", "2")], "twice"),
            (&[file, (Symlink, "a", "")], "twice"),
            (&[(Symlink, "d", ""), (Regular, "d/a", "")], "no directory"),
            (&[(Directory, "d", "hidden")], "no file"),
            (&[(GNUSparse, "a", "")], "sparse"),
            (&[(XHeader, "x", "22 GNU.sparse.major=1\n"), file], "sparse"),
            (&[(XHeader, "x", "10 size=0\n"), file], "two sizes"),
            (&[(XHeader, "x", "9 path=b\n9 path=c\n"), file], "two names"),
            (&[(GNULongName, "l", &long), file], "a name of more"),
            (&[(GNULongName, "l", &huge), file], "a header of more"),
            (&vec![(Directory, "d", ""); MAX_ENTRIES + 1], "entries"),
        ];
        for (entries, expected) in cases {
            let error = format!("{:?}", read(&tar_of(entries), 64 << 20).err());
            assert!(error.contains(expected), "{expected}: {error}");
        }
    }

    #[test]
    fn part_of_a_file_is_never_returned() {
        let tar = tar_of(&[(Regular, "a", "0123456789")]);
        assert!(read(&tar[..515], 1 << 20).is_err());
        assert!(Archive::read(&tar, 1 << 20).is_err());
    }
}

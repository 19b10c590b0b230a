//! Remembers the files that no hash pins, since what is applied must be the very bytes whose digest
//! is stored.

use std::cell::RefCell;
use std::collections::HashMap;

use bytes::Bytes;

use crate::addon::hash;
use crate::addon::manifest::LARGE_FILE_BYTES;
use crate::source::{Location, SourceError};

#[derive(Default)]
pub struct Unpinned(RefCell<HashMap<Location, Remembered>>);

enum Remembered {
    Whole(Bytes),
    Digest(String),
}

impl Unpinned {
    pub fn content(&self, at: &Location) -> Option<Bytes> {
        match self.0.borrow().get(at)? {
            Remembered::Whole(bytes) => Some(bytes.clone()),
            Remembered::Digest(_) => None,
        }
    }

    pub fn digest(&self, at: &Location) -> Option<String> {
        Some(match self.0.borrow().get(at)? {
            Remembered::Whole(bytes) => hash::digest(bytes),
            Remembered::Digest(digest) => digest.clone(),
        })
    }

    /// Refuses bytes that were read again, unless they are as they were.
    pub fn check(&self, at: &Location, bytes: Bytes) -> Result<Bytes, SourceError> {
        match self.0.borrow().get(at) {
            Some(Remembered::Whole(first)) => Ok(first.clone()),
            Some(Remembered::Digest(first)) if *first != hash::digest(&bytes) => {
                Err(SourceError::changed(at))
            }
            _ => Ok(bytes),
        }
    }

    pub fn keep(&self, at: &Location, bytes: &Bytes) {
        let mut files = self.0.borrow_mut();
        (files.entry(at.clone())).or_insert_with(|| Remembered::Whole(bytes.clone()));
    }

    /// Keeps only the digest of a large manifest, whose objects are about to take as much memory.
    pub fn let_go_if_large(&self, at: &Location, digest: &str) {
        if let Some(file) = self.0.borrow_mut().get_mut(at)
            && matches!(file, Remembered::Whole(bytes) if bytes.len() > LARGE_FILE_BYTES)
            && !is_pipe(at)
        {
            *file = Remembered::Digest(digest.to_owned());
        }
    }

    /// A pipe can be read only once, so it stays.
    pub fn forget(&self) {
        self.0.borrow_mut().retain(|at, _| is_pipe(at));
    }

    /// The files that `forget` would drop, as they were read. `None` if one was too large to keep.
    pub fn files(&self) -> Option<Vec<(Location, Bytes)>> {
        let files = self.0.borrow();
        let places = files.keys().filter(|at| !is_pipe(at));
        places
            .map(|at| Some((at.clone(), self.content(at)?)))
            .collect()
    }
}

fn is_pipe(at: &Location) -> bool {
    (at.path()).is_some_and(|path| path.exists() && !path.is_file())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_read_again_is_never_taken_with_other_content() {
        let at = Location::parse("https://example.com/a.yaml").unwrap();
        let other = Bytes::from("b");
        for size in [LARGE_FILE_BYTES, LARGE_FILE_BYTES + 1] {
            let (files, first) = (Unpinned::default(), Bytes::from("a".repeat(size)));
            let is_kept = size == LARGE_FILE_BYTES;
            files.keep(&at, &first);
            files.let_go_if_large(&at, &hash::digest(&first));
            files.keep(&at, &other);
            assert_eq!(files.files().is_some(), is_kept);
            assert_eq!(files.digest(&at), Some(hash::digest(&first)));
            assert!(files.check(&at, first.clone()).unwrap() == first);
            assert!(files.check(&at, other.clone()).ok() == is_kept.then_some(first));
            files.forget();
            assert_eq!(files.check(&at, other.clone()).unwrap(), other);
        }
    }
}

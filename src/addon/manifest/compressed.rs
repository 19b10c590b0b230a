//! The objects of a manifest that is still being read. A large file and all its objects would
//! together take twice the file's size, so its large objects are compressed until the file is freed.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;

use crate::k8s::object::Object;

/// A file with more is not held whole beside its objects.
pub const LARGE_FILE_BYTES: usize = 4 << 20;
const LARGE_OBJECT_BYTES: usize = 8 << 10;

pub struct CompressibleObject {
    object: Object,
    /// The length of its JSON, if it has compressed bytes in that place.
    inflated_bytes: Option<usize>,
}

impl CompressibleObject {
    pub fn new(object: Object, file_bytes: usize) -> Self {
        let length = object.json().len();
        let deflate = || {
            let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
            encoder
                .write_all(object.json())
                .and_then(|()| encoder.finish())
                .ok()
        };
        match (file_bytes > LARGE_FILE_BYTES && length > LARGE_OBJECT_BYTES)
            .then(deflate)
            .flatten()
        {
            Some(deflated) => Self {
                object: object.with_bytes(deflated),
                inflated_bytes: Some(length),
            },
            None => Self {
                object,
                inflated_bytes: None,
            },
        }
    }

    pub fn line(&self) -> usize {
        self.object.line
    }

    /// Equal objects of one file are compressed to equal bytes.
    pub fn has_same_content(&self, other: &Self) -> bool {
        self.inflated_bytes == other.inflated_bytes && self.object.json() == other.object.json()
    }

    pub fn into_object(self) -> std::io::Result<Object> {
        let Some(length) = self.inflated_bytes else {
            return Ok(self.object);
        };
        let mut json = vec![0; length];
        DeflateDecoder::new(&self.object.json()[..]).read_exact(&mut json)?;
        Ok(self.object.with_bytes(json))
    }
}

#[cfg(test)]
mod tests {
    use super::super::parse;

    #[test]
    fn a_large_file_gives_the_objects_that_a_small_one_does() {
        let map = |name: &str, value: &str| {
            format!(
                "---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}, data: {{a: {}}}}}\n",
                value.repeat(9000)
            )
        };
        let small = map("a", "x") + &map("b", "y") + &map("a", "x");
        let padding = format!("# {}\n", "-".repeat(super::LARGE_FILE_BYTES));
        assert_eq!(
            parse((small.clone() + &padding).as_bytes())
                .unwrap()
                .objects,
            parse(small.as_bytes()).unwrap().objects
        );
        let problems = parse((small + &map("b", "z") + &padding).as_bytes()).unwrap_err();
        assert!(problems[0].message.contains("declared twice"));
    }
}

//! Any bytes as an artifact's layer. No name leads out of it, and it stays within its limit.

#![no_main]

// The reader is no part of the library's API.
#[path = "../../src/source/oci/archive.rs"]
mod archive;

use std::io::Read;

use archive::{Archive, Member};
use flate2::{Compression, read::GzEncoder};

const LIMIT: usize = 1 << 16;

fn check(gzipped: &[u8]) {
    let Ok(archive) = Archive::read(gzipped, LIMIT) else {
        return;
    };
    let mut total = 0;
    for name in archive.names() {
        assert!(name.is_empty() || name.split('/').all(|it| !matches!(it, "" | "." | "..")));
        if let Member::File(content) = archive.get(name).unwrap() {
            total += content.len();
        }
    }
    assert!(total <= archive.size() && archive.size() <= LIMIT);
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    check(bytes);
    // A mutation seldom keeps tar's checksums or gzip's, so both are put right.
    let mut tar = bytes.to_vec();
    for block in tar.chunks_exact_mut(512) {
        if block[257..].starts_with(b"ustar") {
            let mut header = tar::Header::from_byte_slice(block).clone();
            header.set_cksum();
            block.copy_from_slice(header.as_bytes());
        }
    }
    let mut gzipped = Vec::new();
    let mut encoder = GzEncoder::new(&tar[..], Compression::none());
    encoder.read_to_end(&mut gzipped).unwrap();
    check(&gzipped);
});

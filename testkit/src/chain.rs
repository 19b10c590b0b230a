//! Asks OpenSSL whether certificates and keys belong together.

use crate::{Run, Scratch, conda_package};

/// Fails unless the certificate is of that authority, and is for that key. All three are PEM.
#[track_caller]
pub fn assert_chains(authority: &str, certificate: &str, key: &str) {
    let files = Scratch::create();
    for (name, text) in [("ca", authority), ("crt", certificate), ("key", key)] {
        files.write(name, text);
    }
    let openssl = |arguments: &[&str]| {
        let run = Run::of(conda_package("openssl=3.1").join("openssl"), arguments);
        run.in_directory(files.path()).run().succeeds().stdout
    };
    openssl(&["verify", "-CAfile", "ca", "crt"]);
    assert_eq!(
        openssl(&["x509", "-in", "crt", "-noout", "-pubkey"]),
        openssl(&["pkey", "-in", "key", "-pubout"])
    );
}

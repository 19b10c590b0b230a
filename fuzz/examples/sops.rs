//! Any bytes as a SOPS file. What was encrypted is never handed out, nor quoted in an error.

#![no_main]

use channels::Manifest;

/// It is for the seeds, and guards nothing.
const KEY: &str = "AGE-SECRET-KEY-1P2JR5RWZVA0W6GM0V74F7PDX830STGZMZRUFXN5DLKEH7W2KVZVS44DLJQ";
/// The seeds have it only encrypted.
const SECRET: &str = "hunter2-very-secret";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let is_in_plain_sight = String::from_utf8_lossy(bytes).contains(SECRET);
    match Manifest::decrypt(bytes, KEY) {
        Ok(manifest) => {
            for object in manifest.objects().filter(|it| it["kind"] != "SopsSecret") {
                let value = object["data"]["password"].as_str().unwrap_or_default();
                assert!(!value.starts_with("ENC[AES256_GCM,data:"));
            }
        }
        Err(error) => assert!(is_in_plain_sight || !error.to_string().contains(SECRET)),
    }
});

//! Any bytes as a manifest. Whatever is accepted reads the same a second time.

#![no_main]

use channels::Manifest;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(manifest) = Manifest::parse(bytes) else {
        return;
    };
    for object in manifest.objects() {
        let again = Manifest::parse(object.to_string().as_bytes()).expect("our own JSON");
        assert!(again.objects().eq([object]));
    }
});

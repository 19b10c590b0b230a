//! Any bytes as YAML and as a manifest. Whatever is accepted reads the same a second time.

#![no_main]

use channels_fuzz::{manifest, yaml};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    yaml::documents(bytes).for_each(drop);
    let Ok(objects) = manifest::parse(bytes) else {
        return;
    };
    for object in objects {
        let again = manifest::parse(object.json()).expect("our own JSON");
        assert!(again.len() == 1 && again[0].json() == object.json());
    }
});

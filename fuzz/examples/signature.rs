//! Any bytes as a signed channel, and as the keys that are trusted. Nothing passes but what was signed.

#![no_main]

use channels::Channel;

const KEYS: &[u8] = include_bytes!("../seeds/signature/keys");
const SIGNED: [&[u8]; 4] = [
    include_bytes!("../seeds/signature/cosign.yaml"),
    include_bytes!("../seeds/signature/ecdsa.yaml"),
    include_bytes!("../seeds/signature/ed25519.yaml"),
    include_bytes!("../seeds/signature/rsa.yaml"),
];

/// All but the last line.
fn message(file: &[u8]) -> &[u8] {
    let end = file
        .trim_ascii_end()
        .iter()
        .rposition(|byte| *byte == b'\n');
    &file[..end.unwrap_or_default()]
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if Channel::parse_signed(bytes, KEYS).is_ok() {
        assert!(SIGNED.iter().any(|it| message(it) == message(bytes)));
    }
    assert!(Channel::parse_signed(b"kind: Addons\n", bytes).is_err());
});

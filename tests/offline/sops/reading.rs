//! What is read of a SOPS file, and what is said of one that cannot be.

use serde_json::json;
use testkit::Sops;

use super::{ONLY_DATA, SECRET, decrypted, line_of, manifest, plain};

fn without_lines(text: &str, part: &str) -> String {
    let lines = text.split_inclusive('\n');
    lines.filter(|line| !line.contains(part)).collect()
}

fn without_block(document: &str) -> &str {
    &document[..=document.find("\nsops:\n").unwrap()]
}

#[test]
fn any_of_the_recipients_reads_the_file_however_it_was_saved() {
    let (old, new) = (Sops::new(), Sops::new());
    let both = format!("{},{}", old.recipient(), new.recipient());
    let text = old.encrypt(
        &format!("# none\n---\n{}---\n", manifest()),
        &["--age", &both],
    );
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let key_file = std::fs::read_to_string(new.key_file()).unwrap();
    let among_others = format!(
        "AGE-SECRET-KEY-1BAD\n{} {} # mine",
        Sops::new().key(),
        old.key()
    );
    for keys in [old.key(), &key_file, &windows(&key_file), &among_others] {
        assert_eq!(decrypted(&text, keys), plain(&manifest()));
        assert_eq!(decrypted(&windows(&text), keys), plain(&manifest()));
    }
    let respelt = text.replace("Z\"\n", "+00:00\"\n");
    assert_ne!(respelt, text);
    assert_eq!(decrypted(&respelt, old.key()), plain(&manifest()));
}

#[test]
fn marked_keys_are_read_with_the_block_in_the_first_document_alone() {
    let sops = Sops::new();
    let marked = manifest()
        .replace("  password:", "  # sops:enc\n  password:")
        .replace("    image:", "    # sops:enc\n    image:");
    let text = sops.encrypt(&marked, &["--encrypted-comment-regex", "sops:enc"]);
    let (first, second) = text.split_once("\n---\n").unwrap();
    let text = format!("{first}\n---\n{}", without_block(second));
    assert!(text.contains("user: admin") && !text.contains(SECRET) && !text.contains("app:1"));
    assert_eq!(decrypted(&text, sops.key()), plain(&manifest()));
}

#[test]
fn a_file_that_was_tampered_with_is_refused_with_the_line_and_the_cause() {
    let sops = Sops::new();
    let text = sops.encrypt(&manifest(), ONLY_DATA);
    let other = sops.encrypt(&manifest().replace("name: ", "name: x"), ONLY_DATA);
    let (first, second) = text.split_once("\n---\n").unwrap();
    let map = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: added}\n";
    let mac = "the MAC does not match";
    let added = text.replace("stringData:\n", "stringData:\n    more: x\n");
    for (edited, at, cause) in [
        (text.replace("app:1", "app:2"), "sops:", mac),
        (first.to_owned(), "sops:", mac),
        (format!("{second}---\n{first}"), "sops:", mac),
        (format!("{text}---\n{map}"), "sops:", mac),
        (format!("{map}---\n{text}"), "sops:", "cannot be joined"),
        (format!("{text}---\n{other}"), "", "cannot be joined"),
        (
            text.replace("password:", "pass:"),
            "pass:",
            "moved to another key",
        ),
        (
            added,
            "more:",
            "not encrypted, though the file's `encrypted_regex`",
        ),
        (
            text.replace("lastmodified: \"2", "lastmodified: \"1"),
            "sops:",
            "`lastmodified` was changed",
        ),
        (without_lines(&text, " mac: "), "sops:", "no valid `mac`"),
        (
            without_block(first).to_owned(),
            "password:",
            "has no `sops` block",
        ),
        (text.replace("YWdl", "AAAA"), "sops:", "`enc` is damaged"),
    ] {
        let error = decrypted(&edited, sops.key()).unwrap_err();
        assert!(error.contains(cause) && !error.contains(SECRET), "{error}");
        if !at.is_empty() {
            let line = format!("line {}: ", line_of(&edited, at));
            assert!(error.starts_with(&line), "{line}{error}");
        }
    }
}

#[test]
fn a_slip_in_a_decrypted_value_has_the_published_line() {
    let sops = Sops::new();
    let slip = manifest()
        .replace(SECRET, "|\n    a\n    b\n    c")
        .replace("admin", "1234");
    let text = sops.encrypt(&slip, &[]);
    let expected = format!(
        "line {}: Secret login: the value of `stringData.user` is not text; put it in quotes",
        line_of(&text, "user:")
    );
    assert_eq!(decrypted(&text, sops.key()), Err(expected));
}

#[test]
fn what_is_not_supported_says_what_it_is() {
    let sops = Sops::new();
    let text = sops.encrypt(&manifest(), ONLY_DATA);
    let groups = format!(
        "key_groups:\n- age: [{}]\n- age: [{}]",
        sops.recipient(),
        Sops::new().recipient()
    );
    let as_format =
        |format, text: &str| sops.encrypt(text, &["--input-type", format, "--output-type", format]);
    for (text, cause) in [
        (text.replace("    age:", "    kms:"), "only for AWS KMS"),
        (text.replace("    age:", "    pgp:"), "only for PGP"),
        (
            text.replace(sops.recipient(), "ssh-ed25519 AAAA"),
            "only for an SSH key",
        ),
        (
            text.replace(sops.recipient(), "age1yubikey1qq"),
            "only for an age plugin",
        ),
        (
            sops.encrypt_by_rule(&manifest(), &groups).unwrap(),
            "several `key_groups`",
        ),
        (as_format("binary", &manifest()), "as binary data"),
        (as_format("dotenv", "A=b\n"), "as dotenv"),
        (as_format("ini", "[a]\nb = c\n"), "as INI"),
    ] {
        let error = decrypted(&text, sops.key()).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    let also_kms = text.replace("    age:", "    kms: [{arn: a}]\n    age:");
    assert_eq!(decrypted(&also_kms, sops.key()), plain(&manifest()));
}

#[test]
fn a_key_that_does_not_fit_is_explained_and_never_quoted() {
    let (sops, other) = (Sops::new(), Sops::new());
    let text = sops.encrypt(&manifest(), &[]);
    for (keys, cause) in [
        (other.key(), "no age key fits"),
        (&sops.key()[..60], "mistyped or cut short"),
        (other.recipient(), "is a public key"),
        ("AGE-PLUGIN-YUBIKEY-1QQ", "an age plugin"),
        ("-----BEGIN OPENSSH PRIVATE KEY-----", "an SSH, PGP or"),
        ("# nothing here", "holds no key"),
    ] {
        let error = decrypted(&text, keys).unwrap_err();
        assert!(
            error.contains(cause) && error.contains(sops.recipient()),
            "{error}"
        );
        assert!(!error.contains(keys), "{error}");
    }
}

#[test]
fn ciphertext_is_never_taken_for_a_value() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let text = Sops::new().encrypt(&manifest(), ONLY_DATA);
    assert!(plain(&text).unwrap_err().contains("encrypted with SOPS"));
    let value = text
        .split_whitespace()
        .find(|it| it.starts_with("ENC["))
        .unwrap();
    let object = |kind, data| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "a"}, "data": {"a": data}});
    for object in [
        object("ConfigMap", value.to_owned()),
        object("Secret", BASE64_STANDARD.encode(value)),
    ] {
        let error = plain(&object.to_string()).unwrap_err();
        assert!(error.contains("encrypted by SOPS"), "{error}");
    }

    // A whole file is data for whoever reads it, and a field may have any name.
    let mut carrier = object("ConfigMap", text.clone());
    carrier["sops"] = json!({"version": "1", "age": []});
    assert_eq!(plain(&carrier.to_string()), Ok(vec![carrier]));
    let for_operator = text.split("\n---\n").next().unwrap();
    let for_operator = plain(&for_operator.replace("kind: Secret", "kind: SopsSecret")).unwrap();
    assert_eq!(for_operator[0]["stringData"]["password"], value);
    assert!(for_operator[0]["sops"]["mac"].is_string());
}

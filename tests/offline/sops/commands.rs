//! The commands that need no cluster, with a key and without.

use testkit::{Addon, ChannelDir, Sops, channels, digest};

use super::{ONLY_DATA, SECRET, manifest};

#[test]
fn with_no_key_the_commands_work_on_what_is_readable() {
    let (sops, files) = (Sops::new(), ChannelDir::new());
    let partly = sops.encrypt(&manifest(), ONLY_DATA);
    let wholly = sops.encrypt(&manifest().replace("name: ", "name: x"), &[]);
    let channel = files.publish(&[
        Addon::new("partly", &*partly).without_hash(),
        Addon::new("wholly", &*wholly).without_hash(),
    ]);
    let pinned = channels(&["pin", "channel", &channel]).run().succeeds();
    pinned
        .prints(&format!("{} (2 objects)", digest(&partly)))
        .prints(&format!("{} (2 objects)", digest(&wholly)));

    let lint = || channels(&["lint", "channel", &channel]);
    let linted = lint().run().succeeds().prints("0 errors, 4 warnings");
    linted
        .prints("partly/manifest.yaml is encrypted with SOPS; kOps cannot read it")
        .prints("partly/manifest.yaml, so its MAC and its encrypted values could not be checked")
        .prints("wholly/manifest.yaml, so it could not be checked");
    let linted = lint().env("SOPS_AGE_KEY", sops.key()).run().succeeds();
    linted.prints("0 errors, 2 warnings");

    for what in ["manifests", "images"] {
        let listed = channels(&["get", what, &channel]).run().succeeds();
        listed
            .prints("example.com/app:1")
            .logs("leaves out 2 encrypted objects")
            .never_says("ENC[");
    }
}

#[test]
fn a_key_is_found_wherever_sops_finds_it_and_then_lint_checks_the_mac() {
    let (sops, files) = (Sops::new(), ChannelDir::new());
    let edited = sops
        .encrypt(&manifest(), ONLY_DATA)
        .replace("app:1", "app:2");
    let channel = files.publish(&[Addon::new("app", edited)]);
    let lint = || channels(&["lint", "channel", &channel]);
    lint().run().succeeds();

    files.write("xdg/sops/age/keys.txt", sops.key());
    files.write(".config/sops/age/keys.txt", sops.key());
    files.write("Library/Application Support/sops/age/keys.txt", sops.key());
    for (name, value) in [
        ("SOPS_AGE_KEY", sops.key().into()),
        ("SOPS_AGE_KEY_FILE", sops.key_file()),
        ("XDG_CONFIG_HOME", files.path().join("xdg")),
        ("HOME", files.path().to_owned()),
    ] {
        let linted = lint().env(name, value).run().exits(1);
        linted.prints("the MAC does not match").never_says(SECRET);
    }

    let misplaced = lint().env("SOPS_AGE_KEY_FILE", sops.key());
    let linted = misplaced.env("HOME", files.path()).run().exits(1);
    linted
        .prints("the MAC does not match")
        .logs("cannot read the file that SOPS_AGE_KEY_FILE names")
        .never_says("AGE-SECRET-KEY");
}

#[test]
fn an_encrypted_overrides_file_gives_its_values_and_needs_no_key_to_be_linted() {
    let (sops, files) = (Sops::new(), ChannelDir::new());
    let addon = Addon::new("app", manifest().replace(SECRET, "${password}"));
    let channel = files.publish(&[addon.with("values", serde_json::json!({"password": null}))]);
    let overrides = format!(
        "kind: Addons\nspec:\n  overrides:\n  - addon: app\n    values: {{password: {SECRET}}}\n"
    );
    for (flags, unchecked) in [
        (
            &["--encrypted-regex", "^values$"][..],
            "its MAC is not checked",
        ),
        (&["--encrypted-regex", "^spec$"], "it could not be checked"),
        (&[], "it could not be checked"),
    ] {
        let file = files.write("overrides.yaml", sops.encrypt(&overrides, flags));
        let lint = || channels(&["lint", "channel", &channel]).args([&file]);
        lint().run().succeeds().prints(unchecked);
        let linted = lint().env("SOPS_AGE_KEY", sops.key()).run().succeeds();
        linted.never_says("SOPS").never_says(SECRET);
    }
}

#[test]
fn an_encrypted_channel_is_read_but_never_edited() {
    let (sops, files) = (Sops::new(), ChannelDir::new());
    let channel = files.publish(&[Addon::new("app", manifest()).without_hash()]);
    let text = sops.encrypt(&std::fs::read_to_string(&channel).unwrap(), &[]);
    files.write("channel.yaml", &text);
    let other = files.write("other.yaml", manifest()).display().to_string();
    let run = |arguments: &[&str]| channels(arguments).env("SOPS_AGE_KEY", sops.key()).run();

    let linted = run(&["lint", "channel", &channel]).succeeds();
    linted.prints("the channel is encrypted with SOPS; kOps cannot read it");
    let listed = run(&["get", "images", &channel]).succeeds();
    listed.prints("example.com/app:1");
    for arguments in [
        &["pin", "channel", &channel][..],
        &["render", "channel", &channel],
        &[
            "add",
            "addon",
            "other",
            "--to",
            &channel,
            "--manifest",
            &other,
        ],
    ] {
        run(arguments).exits(1).logs("an edit would break its MAC");
    }
    assert_eq!(std::fs::read_to_string(&channel).unwrap(), text);
}

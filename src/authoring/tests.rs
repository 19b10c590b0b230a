use std::path::Path;

use super::*;

const HEAD: &str = "kind: Addons\nspec:\n  addons:\n";

fn pinned(channel: &str, hashes: &[&str]) -> String {
    let hashes: Vec<_> = hashes.iter().map(|hash| hash.to_string()).collect();
    String::from_utf8(pin(channel.as_bytes(), &hashes).unwrap()).unwrap()
}

fn new_entry() -> NewEntry {
    NewEntry {
        name: "b".into(),
        version: "1.10".into(),
        manifest: "b.yaml".into(),
        manifest_hash: "h".into(),
        ..NewEntry::default()
    }
}

#[test]
fn pinning_changes_only_the_hash() {
    for (before, after) in [
        (
            "  - manifest: é # c\n    id: 1\n",
            "  - manifest: é # c\n    manifestHash: h\n    id: 1\n",
        ),
        (
            "  -   manifest: m",
            "  -   manifest: m\n      manifestHash: h",
        ),
        (
            "  - manifest: >-\n      m\n\n    id: 1\n",
            "  - manifest: >-\n      m\n    manifestHash: h\n\n    id: 1\n",
        ),
        (
            "  - MANIFESTHASH:  old # c\n    manifest: m\n",
            "  - MANIFESTHASH:  h # c\n    manifest: m\n",
        ),
        (
            "  - manifestHash: 'old' # c\n    manifest: m\n",
            "  - manifestHash: 'h' # c\n    manifest: m\n",
        ),
        (
            "  - manifestHash: \"\"\n    manifest: m\n",
            "  - manifestHash: \"h\"\n    manifest: m\n",
        ),
        (
            "  - manifestHash: # c\n    manifest: m\n",
            "  - manifestHash: h # c\n    manifest: m\n",
        ),
        (
            "  - manifest: m\n    manifestHash:",
            "  - manifest: m\n    manifestHash: h",
        ),
        (
            "  - manifestHash: >-\n      old\n    manifest: m\n",
            "  - manifestHash: >-\n      h\n    manifest: m\n",
        ),
        (
            "  - {manifest: m, id: 1}\n",
            "  - {manifest: m, \"manifestHash\": \"h\", id: 1}\n",
        ),
    ] {
        assert_eq!(
            pinned(&format!("{HEAD}{before}"), &["h"]),
            format!("{HEAD}{after}")
        );
    }
}

#[test]
fn a_hash_that_looks_like_a_number_is_quoted() {
    let channel = pinned(&format!("{HEAD}  - manifest: m\n"), &["123e4"]);
    assert!(channel.ends_with("manifestHash: \"123e4\"\n"));
}

#[test]
fn entries_that_share_an_anchor_get_their_own_hashes() {
    let channel = format!(
        "{HEAD}  - &a\n    manifest: m\n    manifestHash: old\n  - <<: *a\n    id: 2\n  - <<: *a\n    manifest: other\n"
    );
    let expected = channel.replace("old", "h") + "    manifestHash: i\n";
    assert_eq!(pinned(&channel, &["h", "h", "i"]), expected);

    let overridden =
        format!("{HEAD}  - &a {{name: a, manifestHash: old}}\n  - manifest: m\n    <<: *a\n");
    let problems = pin(overridden.as_bytes(), &["old".into(), "h".into()]).unwrap_err();
    assert_eq!(problems[0].line, Some(5));
}

#[test]
fn edits_keep_the_line_ends_and_give_utf8() {
    let before = format!("{HEAD}  - manifest: é\n");
    let pinned = format!("{before}    manifestHash: h\n");
    let added = format!(
        "{before}  - name: b\n    version: \"1.10\"\n    manifest: b.yaml\n    manifestHash: h\n"
    );
    let crlf = |text: &str| text.replace('\n', "\r\n");
    let marked = crlf(&format!("\u{feff}{before}"));
    let utf16 = Vec::from_iter(marked.encode_utf16().flat_map(u16::to_le_bytes));
    for (saved, mark) in [(marked.as_bytes(), "\u{feff}"), (&utf16, "")] {
        let crlf = |text: &str| mark.to_owned() + &crlf(text);
        assert_eq!(pin(saved, &["h".into()]), Ok(crlf(&pinned).into()));
        assert_eq!(add(saved, &new_entry()), Ok(crlf(&added).into()));
    }
}

#[test]
fn an_entry_is_added_in_the_style_of_the_file() {
    let block = |indent: &str| {
        let lines = [
            "- name: b",
            "  version: \"1.10\"",
            "  manifest: b.yaml",
            "  manifestHash: h",
        ];
        lines.map(|line| format!("\n{indent}{line}")).concat()
    };
    let two = block("  ");
    let four = block("    ");
    let json = r#"{"name": "b", "version": "1.10", "manifest": "b.yaml", "manifestHash": "h"}"#;
    for (before, after) in [
        ("\n  addons: [] # c\n", format!("\n  addons: # c{two}\n")),
        ("\n  addons: null", format!("\n  addons:{two}")),
        (" {}\n", format!("\n  addons:{two}\n")),
        (" {addons: []}\n", format!(" {{addons: [{json}]}}\n")),
        (
            "\n  addons: [{name: a}]\n",
            format!("\n  addons: [{{name: a}}, {json}]\n"),
        ),
        (
            "\n  addons:\n    - name: a\n      dependsOn: [\n        c\n      ]\n      # a's\n\n# end\nmetadata: {}\n",
            format!(
                "\n  addons:\n    - name: a\n      dependsOn: [\n        c\n      ]\n      # a's{four}\n\n# end\nmetadata: {{}}\n"
            ),
        ),
        (
            "\n  addons:\n  - name: a\n    id:\nmetadata: {}\n",
            format!("\n  addons:\n  - name: a\n    id:{two}\nmetadata: {{}}\n"),
        ),
    ] {
        let added = add(
            format!("kind: Addons\nspec:{before}").as_bytes(),
            &new_entry(),
        );
        assert_eq!(
            String::from_utf8(added.expect(before)).unwrap(),
            format!("kind: Addons\nspec:{after}")
        );
    }
}

#[test]
fn an_entry_is_not_added_where_that_would_change_the_one_before() {
    let channel = format!("{HEAD}  - name: a\n    id: |+\n      kept\n\n");
    assert!(
        add(channel.as_bytes(), &new_entry()).unwrap_err()[0]
            .message
            .contains("by hand")
    );
}

#[test]
fn a_path_becomes_a_url_relative_to_the_channel() {
    for (file, url) in [
        ("/a/b/m.yaml", "m.yaml"),
        ("/a/c/#1 100%.yaml", "../c/%231%20100%25.yaml"),
    ] {
        assert_eq!(relative_url(Path::new("/a/b"), Path::new(file)), url);
    }
}

#[test]
fn gaps_are_the_versions_with_no_entry() {
    for (ranges, gaps) in [
        (&["<1.30.0", ">=1.30.0"][..], None),
        (&["<=1.30.0", ">1.30.0"], None),
        (&["1.x"], None),
        (&["<=1.30.0", ">=1.31.0"], Some(">=1.30.1 <1.31.0")),
        (&["1.30.x", "1.31.x"], Some("<1.30.0 || >=1.32.0")),
    ] {
        let lines = ranges
            .iter()
            .map(|range| format!("  - {{name: a, kubernetesVersion: '{range}'}}\n"));
        let entries = entries(format!("{HEAD}{}", lines.collect::<String>()).as_bytes()).unwrap();
        assert_eq!(coverage::gaps(&Vec::from_iter(&entries)).as_deref(), gaps);
    }
}

/// Whatever a damaged or oddly written channel looks like, an edit that succeeds changes no setting.
#[test]
fn no_edit_changes_what_another_field_says() {
    const CHANNELS: [&str; 2] = [
        "kind: Addons\nspec:\n  addons:\n  - &a\n    name: a # note\n    manifest: >-\n      a.yaml\n    manifestHash: 'x'\n  - <<: *a\n    name: b\n    dependsOn: [a]\n    id: |+\n      i\n\n",
        r#"{"kind": "Addons", "spec": {"addons": [{"name": "a", "manifest": "a", "prune": {"inventory": true}}]}}"#,
    ];
    const PIECES: [&str; 14] = [
        "\n", "\r\n", " ", "  ", "#", "'", "\"", ",", "- ", ": ", "|", "é", "[]", "...\n",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    let mut edits = 0;
    for _ in 0..3000 {
        let mut text = rng.choice(CHANNELS).unwrap().to_owned();
        for _ in 0..rng.usize(1..3) {
            let at = text.floor_char_boundary(rng.usize(..=text.len()));
            let end = text.floor_char_boundary(at + rng.usize(..2));
            text.replace_range(at..end, rng.choice(PIECES).unwrap());
        }
        let Ok(before) = entries(text.as_bytes()) else {
            continue;
        };
        let hashes = vec!["hash".to_owned(); before.len()];
        for edited in [
            pin(text.as_bytes(), &hashes),
            add(text.as_bytes(), &new_entry()),
        ]
        .into_iter()
        .flatten()
        {
            let after = entries(&edited).expect(&text);
            let kept = before
                .iter()
                .zip(&after)
                .filter(|(old, new)| old.has_the_settings_of(new));
            assert_eq!(kept.count(), before.len(), "{text}");
            edits += 1;
        }
    }
    assert!(edits > 500, "only {edits} edits");
}

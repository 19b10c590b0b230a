use serde_json::Value;

use super::file::ChannelFile;
use super::*;
use crate::addon::range::server_version;

const HEAD: &str = "kind: Addons\nmetadata: {name: main}\nspec:\n  addons:\n";

fn channel(text: &str) -> ChannelFile {
    match parse(text.as_bytes()) {
        Ok(Parsed::Channel(channel)) => channel,
        other => panic!("{other:?} from {text}"),
    }
}

/// A channel with an entry for each of these lists of fields. The first is on line 5.
fn channel_of(entries: &[&str]) -> ChannelFile {
    let lines = entries
        .iter()
        .map(|fields| format!("  - {{manifest: m, {fields}}}\n"));
    channel(&format!("{HEAD}{}", lines.collect::<String>()))
}

#[test]
fn fields_are_read_in_any_case_and_as_written() {
    let digits = "0123456789".repeat(7);
    let ChannelFile {
        entries, warnings, ..
    } = channel(&format!(
        "KIND: Addons\nMetadata: {{Name: main}}\nSpec:\n  Addons:\n  - &a\n    Manifest: m\n    ID: 1.10\n    manifesthash: {digits}\n    needspki: yes\n    selector: {{a: b, A: c}}\n  - <<: *a\n    name: b\n    id: ~\n"
    ));
    assert_eq!(warnings, []);
    let read = entries.iter().map(|entry| {
        assert_eq!(entry.errors, []);
        assert!(entry.needs_pki && entry.manifest_hash == digits);
        (&*entry.namespace, &*entry.name, &*entry.id)
    });
    assert_eq!(
        Vec::from_iter(read),
        [("kube-system", "main", "1.10"), ("kube-system", "b", "")]
    );
}

#[test]
fn what_could_hide_an_entry_fails_the_channel() {
    let entry = "  - name: a\n    manifest: m\n";
    for (text, line, cause) in [
        ("kind: Addon\nspec: {}".to_owned(), 1, "neither a channel"),
        ("<html>Sign in</html>".to_owned(), 1, "neither a channel"),
        ("kind: Addons\n".to_owned(), 1, "no `spec.addons`"),
        (
            "kind: Addons\nspek: {}\n".to_owned(),
            2,
            "did you mean `spec`",
        ),
        (
            "kind: Addons\nspec:\n  addon: []\n".to_owned(),
            3,
            "did you mean `addons`",
        ),
        (
            "kind: Addons\nspec:\n  addons: {a: b}\n".to_owned(),
            3,
            "must be a list",
        ),
        (HEAD.to_owned(), 4, "cut short"),
        (format!("{HEAD}{entry}  -"), 7, "cut short"),
        (format!("{HEAD}{entry}  -\n"), 7, "cut short"),
        (format!("{HEAD}{entry}    NAME: b\n"), 7, "duplicate key"),
        (
            format!("{HEAD}{entry}---\n{HEAD}{entry}"),
            8,
            "one document",
        ),
        (
            format!(
                "{HEAD}{entry}    prune:\n      kinds:\n      - kind: Pod\n        labelSelector: a=b,owner"
            ),
            10,
            "cut short",
        ),
    ] {
        let problems = parse(text.as_bytes()).expect_err(&text);
        let is_expected =
            |problem: &Diagnostic| problem.line == Some(line) && problem.message.contains(cause);
        assert!(problems.iter().any(is_expected), "{text}: {problems:?}");
    }
}

#[test]
fn a_channel_that_is_empty_on_purpose_is_a_warning() {
    for text in [
        "",
        "\u{feff}\n",
        "kind: Addons\nspec: {}",
        "kind: Addons\nspec: {addons: []}",
    ] {
        let ChannelFile {
            entries, warnings, ..
        } = channel(text);
        assert!(entries.is_empty() && warnings.len() == 1, "{text}");
    }
}

#[test]
fn a_bad_field_fails_only_its_addon() {
    for (fields, cause) in [
        ("name: a/b", "the name"),
        ("namespace: ../a", "namespace"),
        ("id: [1]", "must be text"),
        ("kubernetesVersion: '>=1.30'", "cannot be read"),
        ("needsRollingUpdate: worker", "control-plane, workers, all"),
        ("needsPKI: 'true'", "true or false"),
        ("drift: fix", "report, correct, ignore"),
        ("dependsOn: a", "must be a list"),
        ("health: [{kind: A, ready: '$['}]", "`ready`"),
        ("prune: true", "mapping"),
        ("prune: {inventry: true}", "did you mean `inventory`"),
        ("prune: {kinds: [{kind: Pod}]}", "every object"),
        (
            "prune: {kinds: [{kind: Pod, labelSelector: ' '}]}",
            "every object",
        ),
        (
            "prune: {kinds: [{kind: Pod, labelSelecter: a=b}]}",
            "did you mean `labelSelector`",
        ),
        (
            "prune: {kinds: [{kind: Pod, labelSelector: {a: b}}]}",
            "must be text",
        ),
        (
            "prune: {kinds: [{kind: Pod, fieldSelector: ','}]}",
            "`fieldSelector`",
        ),
        (
            "prune: {kinds: [{kind: Pod, fieldSelector: '='}]}",
            "`fieldSelector`",
        ),
        (
            "prune: {kinds: [{kind: Pod, labelSelector: a=b, namespaces: ['']}]}",
            "namespace",
        ),
        (
            "prune: {kinds: [{kind: Pod, labelSelector: a=b, namespaces: }]}",
            "nothing follows",
        ),
        (
            "prune: {kinds: [{group: apps/v1, kind: Pod, labelSelector: a=b}]}",
            "API group",
        ),
        ("prune: {kinds: [{labelSelector: a=b}]}", "needs a `kind`"),
    ] {
        let entries = channel_of(&[fields, "name: other"]).entries;
        let is_expected =
            |error: &Diagnostic| error.line == Some(5) && error.message.contains(cause);
        assert!(
            entries[0].errors.iter().any(is_expected),
            "{fields}: {:?}",
            entries[0].errors
        );
        assert_eq!(entries[1].errors, []);
    }
}

#[test]
fn any_other_unknown_key_is_a_warning() {
    let ChannelFile {
        entries, warnings, ..
    } = channel_of(&["manifestHsah: a"]);
    assert_eq!(entries[0].errors, []);
    assert_eq!(
        warnings[0].located("c.yaml"),
        "c.yaml:5: unknown key \"manifestHsah\"; did you mean `manifestHash`?"
    );
}

#[test]
fn one_entry_is_chosen_for_each_addon() {
    let old = "kubernetesVersion: <1.30.0";
    let new = "kubernetesVersion: '>=1.30.0'";
    for (entries, lines) in [
        (&["id: a", "id: b"][..], &[6][..]),
        (
            &["version: v1.10", "version: 1.9.0", "version: 1.10.0-rc.1"],
            &[5],
        ),
        (&["version: 2.0.0", "id: a", "version: 1.0.0"], &[7]),
        (&[new, old], &[5]),
        (&[old], &[]),
        (
            &["name: b", "name: a", "name: a, namespace: other"],
            &[5, 6, 7],
        ),
        (&["kubernetesVersion: latest", new], &[5]),
        (&["kubernetesVersion: <1.30.0 || || 1.31.x", new], &[5]),
        (&["kubernetesVersion: 1.31.x || || <1.30.0", new], &[6]),
    ] {
        let channel = channel_of(entries);
        let chosen = choose(&channel.entries, &server_version("v1.31.2").unwrap());
        assert_eq!(
            Vec::from_iter(chosen.iter().map(|entry| entry.line)),
            lines,
            "{entries:?}"
        );
    }
}

#[test]
fn dependencies_that_cannot_be_met_are_found() {
    let channel = channel_of(&[
        "name: a, dependsOn: [d, b]",
        "name: b, dependsOn: [a]",
        "name: c, dependsOn: [c]",
        "name: d, dependsOn: [e, e]",
        "name: e, dependsOn: [elsewhere]",
    ]);
    let entries = Vec::from_iter(&channel.entries);
    let cycles = dependency_problems(&entries, false);
    let chains = cycles
        .iter()
        .map(|(index, problem)| (*index, problem.message.rsplit(": ").next().unwrap()));
    assert_eq!(
        Vec::from_iter(chains),
        [(0, "a -> b -> a"), (1, "b -> a -> b"), (2, "c -> c")]
    );
    let (index, unknown) = &dependency_problems(&entries, true)[0];
    assert!(*index == 4 && unknown.message.contains("elsewhere"));
}

#[test]
fn the_schema_has_exactly_the_keys_that_are_read() {
    let schema = schema();
    let entry = &schema["properties"]["spec"]["properties"]["addons"]["items"];
    for (pointer, fields) in [
        ("", "zzzzzz: 1"),
        ("/properties/health/items", "health: [{zzzzzz: 1}]"),
        ("/properties/prune", "prune: {zzzzzz: 1}"),
        (
            "/properties/prune/properties/kinds/items",
            "prune: {kinds: [{zzzzzz: 1}]}",
        ),
    ] {
        let ChannelFile {
            entries, warnings, ..
        } = channel_of(&[fields]);
        let mut problems = warnings.iter().chain(&entries[0].errors);
        let listed = problems.find_map(|problem| problem.message.split_once("the keys here are "));
        let mut read = Vec::from_iter(listed.unwrap().1.split(", "));
        read.sort_unstable();
        let described = entry
            .pointer(&format!("{pointer}/properties"))
            .and_then(Value::as_object);
        assert_eq!(Vec::from_iter(described.unwrap().keys()), read);
    }
}

#[test]
fn a_gate_is_read_as_people_type_it_or_is_refused() {
    let gates = |text: &str| {
        let file =
            format!("kind: Addons\nspec:\n  addons: [{{name: a, manifest: a.yaml}}]\n  {text}\n");
        let channel = super::parse_channel(file.as_bytes());
        channel
            .map(|it| it.overrides.gates)
            .map_err(|errors| errors[0].message.clone())
    };
    for (typed, clean) in [
        (
            "windows: [{from: 22:00, to: 4:00}]",
            r#"windows: [{from: "22:00", to: "04:00", timeZone: UTC}]"#,
        ),
        (
            "windows: [{days: [saturday, SUN]}]",
            r#"windows: [{days: [Sat, Sun], from: "00:00", to: "24:00"}]"#,
        ),
        (
            "windows: [{timezone: europe/berlin}]",
            "windows: [{timeZone: Europe/Berlin}]",
        ),
        (
            "follow: {status: ' a.json', readyFor: 1440m}",
            "follow: {status: [a.json], readyFor: 24h}",
        ),
    ] {
        assert_eq!(gates(typed), Ok(gates(clean).unwrap()), "{typed}");
    }
    for (text, expected) in [
        ("window: [{days: [Sat]}]", "did you mean `windows`?"),
        ("folow: {status: a.json}", "did you mean `follow`?"),
        (
            "follow: {status: a.json}\n  readyFor: 24h",
            "unknown key \"readyFor\"",
        ),
        ("follow:", "nothing follows `follow`"),
        ("follow: https://a.test/status", "must be a mapping"),
        ("follow: {readyFor: 1h}", "needs a `status`"),
        ("follow: {status: a.json, readyFor: 2d}", "such as 48h"),
        ("follow: {status: a.json, readyFor: }", "such as 48h"),
        ("follow: {status: a.json, ready: 1h}", "unknown key"),
        ("windows: {days: [Sat]}", "must be a list"),
        ("windows: [{days: []}]", "lists no day"),
        ("windows: [{days: [Mon-Fri]}]", "list each day"),
        ("windows: [{from: '22:00'}]", "`to` is \"\""),
        ("windows: [{from: 10pm, to: 4am}]", "24-hour clock"),
        ("windows: [{from: '24:00', to: '02:00'}]", "the next day"),
        (
            "windows: [{timeZone: Europe/Berln}]",
            "did you mean Europe/Berlin?",
        ),
        ("windows: [{timeZone: '+02:00'}]", "IANA"),
    ] {
        let error = gates(text).unwrap_err();
        assert!(error.contains(expected), "{text}: {error}");
    }
}

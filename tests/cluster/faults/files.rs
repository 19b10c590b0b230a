//! Files that arrive damaged, or merely unusual.

use serde_json::json;
use testkit::{Action, Addon, Outcome, Reply, Run, Scenario, Server, config_map};

use super::{crd, widget};

const SIGN_IN: &str = "<!DOCTYPE html>\n<html><head><title>Sign in</title></head></html>\n";

#[track_caller]
fn fails_without_writing(scenario: &Scenario, run: Run) -> Outcome {
    let mark = scenario.cluster.mark();
    let outcome = run.run().exits(1);
    let mut writes = scenario.cluster.writes(mark);
    writes.retain(|write| write.resource != "leases");
    assert_eq!(writes, [], "{outcome}");
    outcome
}

#[test]
fn a_damaged_manifest_changes_nothing() {
    let scenario = Scenario::new();
    scenario.install(&["a", "b"], "1");
    let source = Server::files(scenario.files.path());
    let hashed = scenario.sole_addon(&scenario.maps(&["a", "b"], "2"));
    for (addon, has_hash) in [(hashed.clone(), true), (hashed.without_hash(), false)] {
        scenario.files.publish(std::slice::from_ref(&addon));
        let whole = scenario.files.read(addon.file());
        let mut bodies = vec!["", "\n", "---\n", SIGN_IN, &whole[..whole.len() - 20]];
        if has_hash {
            bodies.push(&whole[..whole.rfind("---").unwrap()]);
        }
        let replies = bodies.iter().map(|body| Reply::new(200, body.to_string()));
        for reply in replies.map(Some).chain([None]) {
            let cut = whole.rfind("---").unwrap();
            source.on_request(move |request| match &reply {
                _ if request.path == "/channel.yaml" => Action::Pass,
                Some(reply) => Action::Reply(reply.clone()),
                None => Action::Truncate(cut),
            });
            fails_without_writing(&scenario, scenario.command_for(&source.url("channel.yaml")))
                .logs(addon.file());
        }
    }
    source.on_request(|_| Action::Reply(Reply::new(200, SIGN_IN)));
    let run = scenario.command_for(&source.url("channel.yaml"));
    fails_without_writing(&scenario, run.args(["--remove-orphans"]));
    assert_eq!(scenario.live(), "a=1 b=1");
}

#[test]
fn of_an_unpinned_manifest_that_keeps_changing_what_is_applied_is_what_is_stored() {
    // Of the larger one, a pass keeps only the digest.
    for padding in [0, 5 << 20] {
        let scenario = Scenario::new();
        let addon = scenario.sole_addon(&[]).without_hash();
        // It makes the pass plan a second time.
        let later = scenario.addon("later", &[scenario.map("later", "1")]);
        let later = later.with("dependsOn", json!([scenario.ns]));
        scenario.files.publish(&[addon.clone(), later]);
        let map = scenario.maps(&["a"], "VALUE")[0].to_string();
        let manifest = move |value: &str| {
            format!(
                "# {}\n{}\n",
                "-".repeat(padding),
                map.replace("VALUE", value)
            )
        };
        let source = Server::files(scenario.files.path());
        let (file, changing, mut reads) = (addon.file().to_owned(), manifest.clone(), 0);
        source.on_request(move |request| match request.path.ends_with(&file) {
            true => {
                reads += 1;
                Action::Reply(Reply::new(200, changing(&reads.to_string())))
            }
            false => Action::Pass,
        });
        let apply = || scenario.command_for(&source.url("channel.yaml")).run();
        apply().succeeds();
        assert!(scenario.has("ConfigMap", "later"));

        let applied = scenario.value("a");
        assert_ne!(applied, "1", "it is read again under the Lease");
        source.heal();
        scenario
            .files
            .write(addon.file(), manifest(applied.as_str().unwrap()));
        let mark = scenario.cluster.mark();
        apply().succeeds();
        assert_eq!(scenario.cluster.writes(mark), []);
    }
}

/// An upgrade that keeps only `a`, as YAML that ends in the middle of its `prune`.
fn channel_up_to_kind(scenario: &Scenario) -> String {
    let addon = scenario.sole_addon(&scenario.maps(&["a"], "2"));
    scenario.files.publish(std::slice::from_ref(&addon));
    let (name, file) = (&scenario.ns, addon.file());
    format!(
        "kind: Addons\nspec:\n  addons:\n  - name: {name}\n    namespace: {name}\n    manifest: {file}\n    \
         prune:\n      kinds:\n      - namespaces: [{name}]\n        kind: ConfigMap\n"
    )
}

#[test]
fn a_prune_that_lost_its_selector_deletes_nothing() {
    let scenario = Scenario::new();
    scenario.install(&["a", "b"], "1");
    scenario
        .api()
        .apply(&config_map(&scenario.ns, "theirs", "1"));
    let start = channel_up_to_kind(&scenario);
    for (end, cause) in [
        ("", "labelSelector"),
        ("        labelSelector:", "labelSelector"),
        ("        labelSelecter: a=b\n", "labelSelecter"),
    ] {
        scenario
            .files
            .write("channel.yaml", format!("{start}{end}"));
        fails_without_writing(&scenario, scenario.command()).logs(cause);
    }
    let whole = format!("{start}        labelSelector: addon={}\n", scenario.ns);
    scenario.files.write("channel.yaml", whole);
    scenario.command().run().succeeds();
    assert_eq!(scenario.live(), "a=2 theirs=1");
}

#[test]
fn a_broken_or_blank_channel_removes_nothing() {
    let scenario = Scenario::new();
    scenario.install(&["a"], "1");
    let apply = || scenario.command().args(["--remove-orphans"]);
    for (text, place) in [
        ("kind: Addons\nspec:\n  addons:\n  -", "channel.yaml:4"),
        (
            "kind: Addons\nspec:\n  addon:\n  - name: a\n",
            "channel.yaml:3",
        ),
    ] {
        scenario.files.write("channel.yaml", text);
        fails_without_writing(&scenario, apply()).logs(place);
    }
    scenario.files.write("channel.yaml", "");
    let mark = scenario.cluster.mark();
    apply().run().succeeds().logs("Warning");
    assert_eq!(scenario.cluster.writes(mark), []);
}

#[test]
fn every_way_to_save_a_manifest_means_the_same() {
    let scenario = Scenario::new();
    scenario.install(&["a", "b"], "0");
    let uids = || {
        let maps = scenario.api().list("ConfigMap", &scenario.ns);
        Vec::from_iter(maps.iter().map(|map| map["metadata"]["uid"].clone()))
    };
    let before = uids();
    let name = &scenario.ns;
    let document = |map: &str| {
        format!(
            "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {map}\n  namespace: {name}\n  \
             labels: {{addon: {name}}}\ndata:\n  value: VALUE\n"
        )
    };
    let joined = |separator: &str| format!("{}{separator}\n{}", document("a"), document("b"));
    let maps = scenario.maps(&["a", "b"], "VALUE");
    let utf8: fn(&str) -> Vec<u8> = |text| text.into();
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let forms = [
        (joined("--- "), utf8),
        (joined("--- # note"), utf8),
        (joined("..."), utf8),
        (format!("\u{feff}{}", joined("---")), utf8),
        (format!("\u{feff}{}", joined("---")), utf16),
        (joined("---").replace('\n', "\r\n"), utf8),
        (format!("# note\n---\n{}", joined("---")), utf8),
        (
            json!({"apiVersion": "v1", "kind": "List", "items": maps}).to_string(),
            utf8,
        ),
        (format!("{}\n{}\n", maps[0], maps[1]), utf8),
    ];
    for (number, (text, encode)) in forms.into_iter().enumerate() {
        let bytes = encode(&text.replace("VALUE", &format!("v{number}")));
        scenario.files.write("my café/manifest.yaml", &bytes);
        let addon = scenario.pruning(Addon::new(name, bytes));
        let addon = addon.with("manifest", "manifest.yaml");
        let channel = scenario.files.publish_as("my café/channel.yaml", &[addon]);
        scenario.command_for(&channel).run().succeeds();
        assert_eq!(
            scenario.live(),
            format!("a=v{number} b=v{number}"),
            "{text}"
        );
        assert_eq!(uids(), before);
    }
}

#[test]
fn an_alias_bomb_is_refused() {
    let scenario = Scenario::new();
    scenario.install(&["a"], "1");
    let (long, many) = ("x".repeat(100_000), "*a,".repeat(20_000));
    let bomb = format!(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: a}}\na: &a {long}\nb: [{many}]\n"
    );
    scenario
        .files
        .publish(&[scenario.pruning(Addon::new(&scenario.ns, bomb))]);
    fails_without_writing(&scenario, scenario.command()).logs("aliases expand");
}

#[test]
fn the_limit_on_objects_counts_all_manifests_together() {
    let scenario = Scenario::new();
    let half = |addon: &str| {
        let map = |number| {
            format!(
                "{}\n",
                config_map(&scenario.ns, &format!("{addon}{number}"), "")
            )
        };
        let manifest: String = (0..=25_000).map(map).collect();
        Addon::new(addon, manifest).with("namespace", &*scenario.ns)
    };
    scenario.files.publish(&[half("a"), half("b")]);
    fails_without_writing(&scenario, scenario.command()).logs("more than 50000 objects");
}

#[test]
fn a_name_cannot_change_a_path_and_a_remote_channel_cannot_read_a_file() {
    let scenario = Scenario::new();
    for name in ["../secrets/a", "..", "a/status", "a%2Fstatus"] {
        scenario.publish(&[name], "1");
        fails_without_writing(&scenario, scenario.command());
    }
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role",
        "metadata": {"namespace": scenario.ns, "name": "a?dryRun=All#b"}});
    let addon = scenario.sole_addon(&[role]);
    let local = format!(
        "file://{}/{}",
        scenario.files.path().display(),
        addon.file()
    );
    scenario.files.publish(&[addon.with("manifest", local)]);
    let source = Server::files(scenario.files.path());
    fails_without_writing(&scenario, scenario.command_for(&source.url("channel.yaml")))
        .logs("local");
    scenario.command().run().succeeds();
    let roles = scenario.api().list("Role", &scenario.ns);
    assert_eq!(roles[0]["metadata"]["name"], "a?dryRun=All#b");
}

#[test]
fn every_character_and_number_reaches_the_cluster_unchanged() {
    let scenario = Scenario::new();
    let group = format!("{}.example.com", scenario.ns);
    let odd = ('\0'..='\u{a0}').chain([
        '\u{2028}', '\u{2029}', '\u{feff}', '\u{fffe}', '\u{ffff}', '😀',
    ]);
    let text: String = odd.flat_map(|c| [' ', c, ' ']).collect();
    let mut object = widget(&group, &scenario.ns, "w");
    object["spec"] = json!({"text": text, "<<": {"a": "yes"}, "~": "0400", "k".repeat(1000): "long",
        "numbers": [i64::MAX, i64::MIN, 0.1, 1e-7, 1.5e300]});
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [crd(&group), object]});
    let escape = |c: char| match c {
        '\u{7f}'..='\u{ffff}' => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    };
    let manifest: String = list.to_string().chars().map(escape).collect();
    scenario
        .files
        .publish(&[scenario.pruning(Addon::new(&scenario.ns, manifest))]);
    scenario.command().run().succeeds();
    let live = scenario
        .api()
        .get(&format!("Widget.{group}"), &scenario.ns, "w");
    assert_eq!(live.unwrap()["spec"], object["spec"]);
}

//! Files that arrive damaged, or merely unusual.

use serde_json::json;
use testkit::{Action, Addon, Outcome, Reply, Run, Server, config_map};

use super::{Site, crd, widget};

const SIGN_IN: &str = "<!DOCTYPE html>\n<html><head><title>Sign in</title></head></html>\n";

#[track_caller]
fn fails_without_writing(site: &Site, run: Run) -> Outcome {
    let mark = site.cluster.mark();
    let outcome = run.run().exits(1);
    let mut writes = site.cluster.writes(mark);
    writes.retain(|write| write.resource != "leases");
    assert_eq!(writes, [], "{outcome}");
    outcome
}

#[test]
fn row_29_a_damaged_manifest_changes_nothing() {
    let site = Site::shared();
    site.install(&["a", "b"], "1");
    let source = Server::files(site.files.path());
    let hashed = site.addon(&site.maps(&["a", "b"], "2"));
    for (addon, has_hash) in [(hashed.clone(), true), (hashed.without_hash(), false)] {
        site.files.publish(std::slice::from_ref(&addon));
        let whole = site.files.read(addon.file());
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
            fails_without_writing(&site, site.apply_from(&source.url("channel.yaml")))
                .logs(addon.file());
        }
    }
    source.on_request(|_| Action::Reply(Reply::new(200, SIGN_IN)));
    let run = site.apply_from(&source.url("channel.yaml"));
    fails_without_writing(&site, run.args(["--remove-orphans"]));
    assert_eq!(site.live(), "a=1 b=1");
}

/// An upgrade that keeps only `a`, as YAML that ends in the middle of its `prune`.
fn channel_up_to_kind(site: &Site) -> String {
    let addon = site.addon(&site.maps(&["a"], "2"));
    site.files.publish(std::slice::from_ref(&addon));
    let (name, file) = (&site.name, addon.file());
    format!(
        "kind: Addons\nspec:\n  addons:\n  - name: {name}\n    namespace: {name}\n    manifest: {file}\n    \
         prune:\n      kinds:\n      - namespaces: [{name}]\n        kind: ConfigMap\n"
    )
}

#[test]
fn row_30_a_prune_that_lost_its_selector_deletes_nothing() {
    let site = Site::shared();
    site.install(&["a", "b"], "1");
    site.api().apply(&config_map(&site.name, "theirs", "1"));
    let start = channel_up_to_kind(&site);
    for (end, cause) in [
        ("", "labelSelector"),
        ("        labelSelector:", "labelSelector"),
        ("        labelSelecter: a=b\n", "labelSelecter"),
    ] {
        site.files.write("channel.yaml", format!("{start}{end}"));
        fails_without_writing(&site, site.apply()).logs(cause);
    }
    let whole = format!("{start}        labelSelector: addon={}\n", site.name);
    site.files.write("channel.yaml", whole);
    site.apply().run().succeeds();
    assert_eq!(site.live(), "a=2 theirs=1");
}

#[test]
fn row_31_a_broken_or_blank_channel_removes_nothing() {
    let site = Site::shared();
    site.install(&["a"], "1");
    let apply = || site.apply().args(["--remove-orphans"]);
    for (text, place) in [
        ("kind: Addons\nspec:\n  addons:\n  -", "channel.yaml:4"),
        (
            "kind: Addons\nspec:\n  addon:\n  - name: a\n",
            "channel.yaml:3",
        ),
    ] {
        site.files.write("channel.yaml", text);
        fails_without_writing(&site, apply()).logs(place);
    }
    site.files.write("channel.yaml", "");
    let mark = site.cluster.mark();
    apply().run().succeeds().logs("Warning");
    assert_eq!(site.cluster.writes(mark), []);
}

#[test]
fn row_32_every_way_to_save_a_manifest_means_the_same() {
    let site = Site::shared();
    site.install(&["a", "b"], "0");
    let uids = || {
        let maps = site.api().list("ConfigMap", &site.name);
        Vec::from_iter(maps.iter().map(|map| map["metadata"]["uid"].clone()))
    };
    let before = uids();
    let name = &site.name;
    let document = |map: &str| {
        format!(
            "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {map}\n  namespace: {name}\n  \
             labels: {{addon: {name}}}\ndata:\n  value: VALUE\n"
        )
    };
    let joined = |separator: &str| format!("{}{separator}\n{}", document("a"), document("b"));
    let maps = site.maps(&["a", "b"], "VALUE");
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
        site.files.write("my café/manifest.yaml", &bytes);
        let addon = site.pruning(Addon::new(name, bytes));
        let addon = addon.with("manifest", "manifest.yaml");
        let channel = site.files.publish_as("my café/channel.yaml", &[addon]);
        site.apply_from(&channel).run().succeeds();
        assert_eq!(site.live(), format!("a=v{number} b=v{number}"), "{text}");
        assert_eq!(uids(), before);
    }
}

#[test]
fn row_34_an_alias_bomb_is_refused() {
    let site = Site::shared();
    site.install(&["a"], "1");
    let (long, many) = ("x".repeat(100_000), "*a,".repeat(20_000));
    let bomb = format!(
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: a}}\na: &a {long}\nb: [{many}]\n"
    );
    site.files
        .publish(&[site.pruning(Addon::new(&site.name, bomb))]);
    fails_without_writing(&site, site.apply()).logs("aliases expand");
}

#[test]
fn the_limit_on_objects_counts_all_manifests_together() {
    let site = Site::shared();
    let half = |addon: &str| {
        let map = |number| {
            format!(
                "{}\n",
                config_map(&site.name, &format!("{addon}{number}"), "")
            )
        };
        let manifest: String = (0..=25_000).map(map).collect();
        Addon::new(addon, manifest).with("namespace", &*site.name)
    };
    site.files.publish(&[half("a"), half("b")]);
    fails_without_writing(&site, site.apply()).logs("more than 50000 objects");
}

#[test]
fn a_name_cannot_change_a_path_and_a_remote_channel_cannot_read_a_file() {
    let site = Site::shared();
    for name in ["../secrets/a", "..", "a/status", "a%2Fstatus"] {
        site.publish(&[name], "1");
        fails_without_writing(&site, site.apply());
    }
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role",
        "metadata": {"namespace": site.name, "name": "a?dryRun=All#b"}});
    let addon = site.addon(&[role]);
    let local = format!("file://{}/{}", site.files.path().display(), addon.file());
    site.files.publish(&[addon.with("manifest", local)]);
    let source = Server::files(site.files.path());
    fails_without_writing(&site, site.apply_from(&source.url("channel.yaml"))).logs("local");
    site.apply().run().succeeds();
    let roles = site.api().list("Role", &site.name);
    assert_eq!(roles[0]["metadata"]["name"], "a?dryRun=All#b");
}

#[test]
fn every_character_and_number_reaches_the_cluster_unchanged() {
    let site = Site::shared();
    let group = format!("{}.example.com", site.name);
    let odd = ('\0'..='\u{a0}').chain([
        '\u{2028}', '\u{2029}', '\u{feff}', '\u{fffe}', '\u{ffff}', '😀',
    ]);
    let text: String = odd.flat_map(|c| [' ', c, ' ']).collect();
    let mut object = widget(&group, &site.name, "w");
    object["spec"] = json!({"text": text, "<<": {"a": "yes"}, "~": "0400", "k".repeat(1000): "long",
        "numbers": [i64::MAX, i64::MIN, 0.1, 1e-7, 1.5e300]});
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [crd(&group), object]});
    let escape = |c: char| match c {
        '\u{7f}'..='\u{ffff}' => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    };
    let manifest: String = list.to_string().chars().map(escape).collect();
    site.files
        .publish(&[site.pruning(Addon::new(&site.name, manifest))]);
    site.apply().run().succeeds();
    let live = site.api().get(&format!("Widget.{group}"), &site.name, "w");
    assert_eq!(live.unwrap()["spec"], object["spec"]);
}

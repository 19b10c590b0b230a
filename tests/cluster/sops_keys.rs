//! Applying what SOPS has encrypted: where the keys come from, and what happens without one.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use testkit::{
    Action, Addon, ControlPlane, Reply, Running, Scenario, Sops, by_inventory, merged, wait_for,
};

const KEYS: &str = "channels-decryption-keys";

fn login(password: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": {"password": password}})
}

fn has_password(scenario: &Scenario, password: &str) -> bool {
    let secret = scenario.get("Secret", "login");
    secret.is_some_and(|it| it["data"]["password"] == BASE64_STANDARD.encode(password))
}

/// Encrypted whole, so that nothing can be known of it without the key.
fn encrypted(scenario: &Scenario, sops: &Sops, short: &str, objects: &[Value]) -> Addon {
    let documents = objects.iter().map(|object| format!("---\n{object}\n"));
    let text = sops.encrypt(&documents.collect::<String>(), &[]);
    Addon::new(&scenario.name(short), text).with("namespace", &*scenario.ns)
}

fn give_keys(scenario: &Scenario, files: Value) {
    let metadata = json!({"namespace": "kube-system", "name": KEYS});
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": files});
    scenario.api().apply(&secret);
}

fn let_pass(runner: &Running, count: f64) {
    let enough = runner.metric("channels_passes_total") + count;
    wait_for("further passes", || {
        runner.metric("channels_passes_total") >= enough
    });
}

#[test]
fn only_a_new_revision_needs_a_key() {
    let (scenario, sops) = (&Scenario::new(), Sops::new());
    let name = scenario.name("app");
    let with_key = |addon: &Addon| {
        scenario.files.publish(std::slice::from_ref(addon));
        scenario.command().env("SOPS_AGE_KEY", sops.key()).run()
    };
    let [first, second] = ["first", "second"]
        .map(|password| by_inventory(encrypted(scenario, &sops, "app", &[login(password)])));
    with_key(&first).succeeds();
    assert!(has_password(scenario, "first"));
    with_key(&second).succeeds();
    assert!(has_password(scenario, "second"));

    let run = |arguments: &[&str]| scenario.cluster.channels(arguments).run();
    scenario.apply(&[second]).succeeds();
    run(&["status", &name]).succeeds();
    run(&["rollback", "addon", &name, "--yes"]).succeeds();
    assert!(has_password(scenario, "first"));
    run(&["delete", "addon", &name, "--yes"]).succeeds();
    assert!(!scenario.has("Secret", "login"));
}

#[test]
fn a_bad_upgrade_is_rolled_back_after_the_key_was_rotated() {
    let (scenario, old, new) = (&Scenario::new(), Sops::new(), Sops::new());
    let apply = |sops: &Sops, password: &str, more: &[Value]| {
        let addon = encrypted(scenario, sops, "app", &[&[login(password)], more].concat());
        scenario.files.publish(&[by_inventory(addon)]);
        let flags = ["--rollback-on-failure=1s", "--drift=correct", "-v9"];
        let run = scenario
            .command()
            .args(flags)
            .env("SOPS_AGE_KEY", sops.key());
        run.run().never_says("hunter")
    };
    apply(&old, "hunter1", &[]).succeeds();
    let never_ready = scenario.workload("Deployment", "app", "app", json!({}));
    apply(&new, "hunter2", &[never_ready])
        .exits(1)
        .prints("Rolled back");
    assert!(has_password(scenario, "hunter1"));

    // The old key is gone for good, and the revision that runs is still looked after.
    scenario.api().delete("Secret", &scenario.ns, "login");
    let again = scenario.command().args(["--drift=correct"]);
    again.env("SOPS_AGE_KEY", new.key()).run().exits(1);
    assert!(has_password(scenario, "hunter1"));
    apply(&new, "hunter3", &[]).succeeds();
    assert!(has_password(scenario, "hunter3"));
}

#[test]
fn with_no_key_that_addon_alone_fails_and_nothing_of_it_is_pruned() {
    let (scenario, sops) = (&Scenario::new(), Sops::new());
    let addons = |ours: &[&str], theirs: &[&str], value| {
        let locked = encrypted(scenario, &sops, "locked", &scenario.maps(ours, value));
        let open = scenario.addon("open", &scenario.maps(theirs, value));
        [locked, open].map(|addon| scenario.pruning(addon))
    };
    scenario
        .files
        .publish(&addons(&["kept", "dropped"], &["open", "moved"], "1"));
    let with_key = || scenario.command().env("SOPS_AGE_KEY", sops.key()).run();
    with_key().succeeds();

    // The selector of `open` matches them all, and `moved` goes from it to `locked`.
    let second = addons(&["kept", "moved"], &["open"], "2");
    scenario.diff(&second).exits(2).logs(sops.recipient());
    let failed = scenario.apply(&second).exits(1);
    failed
        .logs("no age key fits")
        .logs(sops.recipient())
        .logs(KEYS);
    assert_eq!(scenario.value("open"), "2");
    for name in ["kept", "dropped", "moved"] {
        assert_eq!(scenario.value(name), "1", "{name}");
    }

    with_key().succeeds();
    assert_eq!(scenario.value("moved"), "2");
    assert!(!scenario.has("ConfigMap", "dropped"));
}

#[test]
fn keys_that_cannot_be_read_are_not_taken_for_missing() {
    let (scenario, sops) = (&Scenario::new(), Sops::new());
    let addon = encrypted(scenario, &sops, "app", &[login("first")]);
    scenario.files.publish(&[addon]);
    let proxy = scenario.cluster.proxy();
    proxy.on_request(|request| match request.path.ends_with(KEYS) {
        true => Action::Reply(Reply::status(403, "not for you")),
        false => Action::Pass,
    });
    let failed = scenario.command_through(&proxy).run().exits(1);
    failed.logs(&format!("cannot read the Secret kube-system/{KEYS}"));

    let asked = proxy.count(KEYS);
    let with_key = scenario.command_through(&proxy);
    with_key.env("SOPS_AGE_KEY", sops.key()).run().succeeds();
    assert_eq!(proxy.count(KEYS), asked);
}

#[test]
fn a_bare_manifest_needs_a_key_only_while_it_is_due() {
    let (scenario, sops) = (&Scenario::new(), Sops::new());
    let map = scenario.map("bare", "1").to_string();
    let file = scenario.files.write("bare.json", sops.encrypt(&map, &[]));
    let apply = || scenario.command_for(&file.display().to_string());
    apply().run().exits(1).logs(sops.recipient());
    apply().env("SOPS_AGE_KEY", sops.key()).run().succeeds();
    assert_eq!(scenario.value("bare"), "1");
    apply().run().succeeds();
}

#[test]
fn the_loop_picks_up_a_key_from_the_cluster_and_an_idle_pass_decrypts_nothing() {
    let (scenario, sops) = (&Scenario::on(ControlPlane::fresh()), Sops::new());
    let other = Sops::new();
    let token = merged(login("fixed"), json!({"metadata": {"name": "token"}}));
    // A value in a Secret has even an idle pass read the manifest.
    let channel = scenario.files.publish(&[
        encrypted(
            scenario,
            &sops,
            "plain",
            &[scenario.map("plain", "1"), token],
        ),
        encrypted(scenario, &sops, "valued", &[login("${password}")])
            .with("values", json!({"password": null})),
    ]);
    let set_password = |password: &str| {
        let values = json!({"addon": scenario.name("valued"), "values": {"password": password}});
        let overrides = json!({"kind": "Addons", "spec": {"overrides": [values]}});
        let text = other.encrypt(&overrides.to_string(), &[]);
        let new = scenario.files.write("new.json", text);
        let file = scenario.files.path().join("overrides.json");
        std::fs::rename(new, &file).unwrap();
        file
    };
    let arguments = [
        "apply",
        "channel",
        "--yes",
        "--interval=100ms",
        "--drift=correct",
        "-v4",
        &channel,
    ];
    let runner = scenario.cluster.channels(&arguments);
    let runner = runner.args([set_password("first")]).serve();
    runner.wait_for_log(other.recipient());

    give_keys(scenario, json!({"keys.txt": sops.key()}));
    runner.wait_for_log("ends in `.agekey`");
    give_keys(
        scenario,
        json!({"bad.agekey": "nonsense", "new.agekey": sops.key(), "old.agekey": other.key()}),
    );
    wait_for("both addons", || {
        has_password(scenario, "first") && scenario.has("ConfigMap", "plain")
    });
    runner.wait_for_probe("/readyz/addons", 200, "ok");
    runner.wait_for_log("line 1 of `bad.agekey`");
    let_pass(&runner, 3.0);

    let decryptions = || runner.log().matches("decrypting a ").count();
    let (mark, before) = (scenario.cluster.mark(), decryptions());
    let_pass(&runner, 6.0);
    assert!(before >= 3);
    assert_eq!(decryptions(), before);
    let requests = scenario.cluster.requests(mark);
    assert!(requests.iter().all(|it| it.name != KEYS), "{requests:#?}");
    assert_eq!(scenario.cluster.writes(mark), []);

    set_password("second");
    wait_for("the new password", || has_password(scenario, "second"));
    assert!(!runner.log().contains("AGE-SECRET-KEY"));
}

//! The history and the Events say who did what.

use serde_json::{Value, json};
use testkit::{Action, Run, Scenario, SigningKey, wait_for};

use crate::lifecycle::interrupt::{faulty, is_object, refusal, run_refused, through};
use crate::rollback::{app, command, events, make_ready, maps, roll_back};

fn revisions(scenario: &Scenario) -> Value {
    let history = command(scenario, "history", &["-ojson"]).run();
    history.succeeds().json()["revisions"].take()
}

fn user(scenario: &Scenario) -> &str {
    &scenario.cluster.user().name
}

#[track_caller]
fn assert_one_event(scenario: &Scenario, reason: &str, actor: &str) {
    let messages = events(scenario, reason);
    assert_eq!(messages.len(), 1, "{reason}: {messages:?}");
    let by = format!(" by user {actor:?}");
    assert!(messages[0].contains(&by), "{messages:?}");
}

#[test]
fn a_revision_names_the_users_that_began_and_finished_it() {
    let scenario = Scenario::new();
    scenario.apply(&[maps(&scenario, 1, &[])]).succeeds();
    scenario.files.publish(&[maps(&scenario, 2, &[])]);
    let refused = |it: &testkit::Request| it.is_write() && is_object(it);
    run_refused(&scenario, scenario.command(), 403, refused).exits(1);
    let other = scenario.cluster.another_admin();
    let apply = scenario.command().env("KUBECONFIG", other.kubeconfig());
    apply.run().succeeds();

    let (saved, first) = (revisions(&scenario), user(&scenario));
    let fields = ["actor", "firstActor", "signer", "commit"];
    let row = |at: usize| json!(fields.map(|field| &saved[at][field]));
    assert_eq!(row(0), json!([first, null, "", ""]));
    assert_eq!(row(1), json!([other.user().name, first, "", ""]));
    let table = command(&scenario, "history", &[]).run();
    table
        .prints(&other.user().name)
        .prints(&format!("revision 2: first applied by {first}"));
}

#[test]
fn what_kops_applied_has_no_actor() {
    let scenario = Scenario::new();
    let objects = [scenario.map("a", "1")];
    let addon = scenario.addon("a", &objects);
    scenario.apply_as_kops("a", &objects, scenario.kops_record(&addon));
    scenario.apply(&[addon]).succeeds();
    assert_eq!(revisions(&scenario)[0]["actor"], "");
}

#[test]
fn a_revision_names_the_signers_of_its_channel_and_of_its_overrides() {
    let (scenario, keys) = (Scenario::new(), [SigningKey::new(), SigningKey::new()]);
    let channel = scenario.files.publish(&[maps(&scenario, 1, &[])]);
    let git = |arguments: &[&str]| {
        let git = Run::of(
            "git",
            &["-c", "user.name=a", "-c", "user.email=a@example.com"],
        );
        let git = git.args(arguments).in_directory(scenario.files.path());
        git.run().succeeds().stdout.trim().to_owned()
    };
    git(&["init"]);
    git(&["add", "."]);
    git(&["commit", "-m", "Publish"]);
    let commit = git(&["rev-parse", "HEAD"]);
    keys[0].sign(&channel);
    let trust = ["--trust", &keys[0].public(), "--trust", &keys[1].public()];
    scenario.command().args(trust).run().succeeds();

    let patch =
        json!({"target": {"kind": "ConfigMap", "name": "same"}, "patch": {"data": {"value": "9"}}});
    // Taking an override away makes a revision too.
    for overrides in [
        json!([{"addon": scenario.name("a"), "patches": [patch]}]),
        json!([]),
    ] {
        let text = json!({"kind": "Addons", "metadata": {"name": "site"}, "spec": {"overrides": overrides}});
        let file = scenario.files.write("site.yaml", format!("{text}\n"));
        keys[1].sign(file.to_str().unwrap());
        scenario.command().args([file]).args(trust).run().succeeds();
    }

    let saved = revisions(&scenario);
    let signer = saved[0]["signer"].as_str().unwrap();
    assert!(signer.ends_with("publisher@example.com"), "{saved:#}");
    assert_eq!(saved[0]["commit"], commit);
    assert_eq!(saved[0]["dirty"], false);
    assert_eq!(saved[0]["overrides"], Value::Null);
    for later in [&saved[1], &saved[2]] {
        let overrides = &later["overrides"][0];
        assert_eq!(later["signer"], signer, "{saved:#}");
        assert_ne!(overrides["signer"].as_str().unwrap(), signer);
        assert_eq!(overrides["dirty"], true);
    }
    let table = command(&scenario, "history", &["-owide"]).run();
    table
        .prints(signer)
        .prints("site.yaml, signed by SHA256:")
        .prints(&format!("at commit {commit}-dirty"));
}

#[test]
fn each_command_writes_one_event_with_its_actor_once_it_has_happened() {
    let scenario = Scenario::new();
    for number in [1, 2] {
        scenario.apply(&[maps(&scenario, number, &[])]).succeeds();
    }
    let mark = scenario.cluster.mark();
    for verb in ["rollback", "delete"] {
        command(&scenario, verb, &[]).run().succeeds();
    }
    scenario.command().run().succeeds();
    let requests = scenario.cluster.requests(mark);
    let is_audit = |resource: &str| ["selfsubjectreviews", "events"].contains(&resource);
    assert!(!requests.iter().any(|it| is_audit(&it.resource)));

    for (verb, flags, reason) in [
        ("pause", &[][..], "Paused"),
        ("resume", &[], "Resumed"),
        ("rollback", &["--yes"], "RolledBack"),
        ("retry", &[], "Retried"),
        ("delete", &["--yes"], "Removed"),
    ] {
        let is_state = |it: &testkit::Request| it.is_write() && it.path.contains("/configmaps");
        run_refused(&scenario, command(&scenario, verb, flags), 403, is_state).exits(1);
        assert_eq!(events(&scenario, reason), [""; 0]);
        command(&scenario, verb, flags).run().succeeds();
        // This finds nothing left to do.
        command(&scenario, verb, flags).run();
        assert_one_event(&scenario, reason, user(&scenario));
    }
}

#[test]
fn the_loop_names_itself_for_an_automatic_rollback_and_for_an_orphan() {
    let scenario = Scenario::new();
    scenario.apply(&[app(&scenario, 1)]).succeeds();
    make_ready(&scenario);
    scenario.files.publish(&[app(&scenario, 2)]);
    let flags = [
        "--interval=200ms",
        "--remove-orphans",
        "--rollback-on-failure=1s",
    ];
    let runner = scenario.command().args(flags).serve();
    wait_for("the rollback", || {
        !events(&scenario, "RolledBack").is_empty()
    });
    scenario
        .files
        .publish(&[scenario.addon("b", &[scenario.map("b", "1")])]);
    runner.wait_for_log("removed, as its channel no longer lists it");
    runner.terminate();
    for reason in ["RolledBack", "Removed"] {
        assert_one_event(&scenario, reason, user(&scenario));
    }
}

#[test]
fn a_refused_review_or_event_fails_nothing_and_the_review_is_not_retried() {
    let scenario = Scenario::new();
    scenario.apply(&[maps(&scenario, 1, &[])]).succeeds();
    let proxy = faulty(&scenario, |request| match request.path.rsplit('/').next() {
        Some("selfsubjectreviews") => refusal(503),
        _ => Action::Pass,
    });
    scenario.files.publish(&[maps(&scenario, 2, &[])]);
    through(&proxy, scenario.command()).run().succeeds();
    assert_eq!(proxy.count("/selfsubjectreviews"), 1);
    assert_eq!(revisions(&scenario)[1]["actor"], "");
    let pause = through(&proxy, command(&scenario, "pause", &[]));
    pause.run().succeeds();
    assert!(events(&scenario, "Paused")[0].ends_with("paused by an unknown user"));

    roll_back(&scenario).succeeds();
    for verb in ["resume", "retry"] {
        let run = command(&scenario, verb, &[]);
        run_refused(&scenario, run, 403, |it| it.path.ends_with("/events"))
            .succeeds()
            .logs("cannot write an Event");
    }
}

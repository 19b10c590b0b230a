//! `--notify`. A cluster has one outbox, so each test has a control plane of its own.

use serde_json::{Value, json};
use testkit::{
    Action, Addon, ControlPlane, Receiver, Reply, Run, Running, Scenario, Sops, wait_for,
};

use crate::readiness::fixtures::{deployment, events, set_available, wait_for_health};
use crate::rollback::{app, command, make_ready, maps, roll_back};

const OUTBOX: &str = "channels-notices";

struct Site {
    scenario: Scenario,
    receiver: Receiver,
}

impl Site {
    fn new() -> Self {
        Self {
            scenario: Scenario::on(ControlPlane::fresh()),
            receiver: Receiver::start(),
        }
    }

    fn apply(&self, addons: &[Addon]) -> Run {
        let channel = self.scenario.files.publish(addons);
        let arguments = ["apply", "channel", &channel, "--yes", "-v=9"];
        let run = self.scenario.cluster.channels(&arguments);
        run.env("CHANNELS_NOTIFY_URL", self.receiver.webhook())
    }

    fn start_loop(&self, addons: &[Addon]) -> Running {
        let flags = ["-v=0", "--interval=300ms", "--request-timeout=5s"];
        let runner = self.apply(addons).args(flags).serve();
        let_pass(&runner);
        runner
    }

    fn outbox(&self) -> Value {
        let map = self.scenario.api().get("ConfigMap", "kube-system", OUTBOX);
        serde_json::from_str(map.unwrap()["data"]["notices.json"].as_str().unwrap()).unwrap()
    }

    fn set_outbox(&self, text: &str) {
        let patch = json!({"data": {"notices.json": text}});
        (self.scenario.api()).patch("ConfigMap", "kube-system", OUTBOX, &patch);
    }

    /// Waits until nothing is owed and as many have come, and checks all since the first `from`.
    #[track_caller]
    fn has_told(&self, from: usize, expected: &[&str]) {
        wait_for(&format!("{expected:?}"), || {
            self.receiver.notices().len() >= from + expected.len()
                && self.outbox()["queue"] == json!([])
        });
        let own = format!(" {}", self.scenario.name("a"));
        let headlines = self.receiver.headlines().split_off(from);
        let headlines = Vec::from_iter(headlines.iter().map(|it| it.replace(&own, "")));
        assert_eq!(headlines, expected);
    }

    fn assert_url_is_not_stored(&self) {
        for kind in ["ConfigMap", "Event"] {
            let stored = json!(self.scenario.api().list(kind, "kube-system")).to_string();
            assert!(!stored.contains(Receiver::TOKEN), "{stored}");
        }
    }
}

fn let_pass(runner: &Running) {
    let enough = runner.metric("channels_passes_total").max(0.0) + 3.0;
    wait_for("passes", || {
        runner.metric("channels_passes_total") >= enough
    });
}

#[test]
fn single_runs_tell_each_upgrade_failure_and_rollback_once() {
    let site = Site::new();
    let (scenario, receiver) = (&site.scenario, &site.receiver);
    let apply = |addon: Addon| site.apply(&[addon]).run().never_says(Receiver::TOKEN);
    scenario.apply(&[maps(scenario, 0, &[])]).succeeds();
    scenario.apply(&[maps(scenario, 1, &[])]).succeeds();
    let mark = scenario.cluster.mark();
    let preview = site.apply(&[maps(scenario, 2, &[])]).args(["--yes=false"]);
    preview.run().succeeds();
    assert_eq!(scenario.cluster.writes(mark), []);

    // Neither the upgrade before this nor an install is news.
    let both = [
        maps(scenario, 2, &[]),
        scenario.addon("b", &[scenario.map("b", "1")]),
    ];
    let named = site.apply(&both).args(["--cluster-name=staging"]);
    named.run().succeeds();
    let name = scenario.name("a");
    assert_eq!(
        receiver.notices(),
        [
            json!({"text": format!("Updated in staging: {name} 2.0.0: upgraded from 1.0.0"),
            "cluster": "staging", "addon": name, "version": "2.0.0", "reason": "Updated",
            "severity": "info", "message": "upgraded from 1.0.0"})
        ]
    );
    let requests = |run: Run| {
        let mark = scenario.cluster.mark();
        run.run().succeeds();
        assert_eq!(scenario.cluster.writes(mark), []);
        scenario.cluster.requests(mark).len()
    };
    let without = requests(site.apply(&both).args(["--notify="]));
    assert_eq!(requests(site.apply(&both)), without);

    // One that cannot be loaded, one that is refused, and one whose text is hostile.
    let unloadable = maps(scenario, 3, &[]).with("manifestHash", "0".repeat(64));
    let refused = maps(scenario, 4, &[scenario.invalid("bad")]);
    for addon in [&unloadable, &unloadable, &refused, &refused, &unloadable] {
        apply(addon.clone()).exits(1);
    }
    site.has_told(1, &["ApplyFailed 3.0.0", "ApplyFailed 4.0.0"]);
    let hostile = "<!channel> @here [a](https://a.test) www.a.test";
    let odd = scenario.service("odd", json!({"type": hostile}));
    apply(maps(scenario, 5, &[odd])).exits(1);
    let notice = &receiver.notices()[3];
    let text = notice["text"].as_str().unwrap();
    assert!(
        text.contains("here") && !text.contains(['<', '@']),
        "{text}"
    );
    assert!(
        !["](", "://", "a.test"].iter().any(|it| text.contains(it)),
        "{text}"
    );
    assert_ne!(notice["cluster"], "");

    apply(maps(scenario, 6, &[])).succeeds();
    roll_back(scenario).succeeds();
    apply(maps(scenario, 6, &[])).succeeds();
    site.has_told(4, &["Updated 6.0.0", "RolledBack 6.0.0"]);
    assert_eq!(receiver.notices()[5]["severity"], "warning");

    // The server quotes the value that it refuses.
    let sops = Sops::new();
    let secret = scenario
        .service("odd", json!({"type": "hunter2"}))
        .to_string();
    let encrypted = sops.encrypt(
        &format!("---\n{secret}\n"),
        &["--encrypted-regex", "^type$"],
    );
    let addon = Addon::new(&name, encrypted).with("namespace", &*scenario.ns);
    let run = site.apply(&[addon.with("version", "7.0.0")]);
    run.env("SOPS_AGE_KEY", sops.key()).run().exits(1);
    site.has_told(6, &["ApplyFailed 7.0.0"]);
    assert!(!json!(receiver.notices()).to_string().contains("hunter2"));
    site.assert_url_is_not_stored();

    site.set_outbox(r#"{"format": 2}"#);
    apply(maps(scenario, 8, &[]))
        .succeeds()
        .logs("later version");
    assert_eq!(site.outbox(), json!({"format": 2}));
    site.set_outbox("{");
    apply(maps(scenario, 9, &[])).succeeds().logs("damaged");
    site.has_told(7, &["Updated 9.0.0"]);

    // Over TLS, a receiver that is not trusted gets nothing, and is not named.
    let serving = testkit::self_signed("127.0.0.1", 2099);
    let front = testkit::TlsFront::start(receiver.address(), &serving);
    let url = format!("--notify={}/{}", front.url(), Receiver::TOKEN);
    let secure = site.apply(&[maps(scenario, 10, &[])]).args([url]);
    let distrusted = secure.clone().run().succeeds().logs("certificate");
    distrusted
        .never_says(Receiver::TOKEN)
        .never_says(&front.url());
    assert_eq!(receiver.notices().len(), 8);
    let authority = scenario.files.write("ca.pem", &serving.certificate);
    secure.env("SSL_CERT_FILE", authority).run().succeeds();
    site.has_told(8, &["Updated 10.0.0"]);

    let reserved = testkit::config_map("kube-system", OUTBOX, "1");
    let declaring = scenario.apply(&[maps(scenario, 9, &[reserved])]);
    declaring.exits(1).logs("remembers its notices");
}

#[test]
fn two_runners_and_a_restart_tell_once_and_a_bad_upgrade_is_one_notice() {
    let site = Site::new();
    let scenario = &site.scenario;
    scenario.apply(&[app(scenario, 1)]).succeeds();
    make_ready(scenario);
    let protected = |number, after: &str| {
        let rollback = json!({"after": after, "minReady": "100ms"});
        [app(scenario, number).with("rollback", rollback)]
    };
    let runners = [(); 2].map(|()| site.start_loop(&[app(scenario, 1)]));
    let has_image = |number: u8| {
        let image = "/spec/template/spec/containers/0/image";
        scenario.at("Deployment", "app", image) == format!("example.com/app:{number}")
    };
    scenario.files.publish(&protected(2, "1h"));
    wait_for("the upgrade", || has_image(2));
    let_pass(&runners[0]);
    site.has_told(0, &[]);
    make_ready(scenario);
    site.has_told(0, &["UpgradeFinished 2.0.0"]);

    let bad = protected(3, "1s");
    scenario.files.publish(&bad);
    site.has_told(1, &["RolledBack 3.0.0"]);
    make_ready(scenario);
    for runner in runners {
        assert!(!runner.get("/metrics").1.contains(Receiver::TOKEN));
        runner.kill().never_says(Receiver::TOKEN);
    }
    let restarted = site.start_loop(&bad);
    let mark = scenario.cluster.mark();
    let_pass(&restarted);
    assert_eq!(scenario.cluster.writes(mark), []);
    site.has_told(1, &["RolledBack 3.0.0"]);

    command(scenario, "retry", &[]).run().succeeds();
    site.has_told(2, &["RolledBack 3.0.0"]);
}

#[test]
fn a_receiver_that_fails_holds_nothing_up_and_loses_nothing() {
    let site = Site::new();
    let (scenario, receiver) = (&site.scenario, &site.receiver);
    let version = |number| [maps(scenario, number, &[])];
    let answer = |reply: Reply| receiver.on_request(move |_| Action::Reply(reply.clone()));
    let apply = |number| {
        let outcome = site.apply(&version(number)).run().succeeds();
        outcome.never_says(Receiver::TOKEN)
    };
    apply(1);
    answer(Reply::new(307, "").header("location", &receiver.url("elsewhere")));
    apply(2).logs("redirect is not followed").logs("unsent");
    answer(Reply::new(404, receiver.webhook()));
    apply(2).logs("404");
    assert_eq!(
        (receiver.requests().len(), receiver.count("elsewhere")),
        (2, 0)
    );
    answer(Reply::new(400, ""));
    apply(2).logs("is dropped");

    let mut setbacks = vec![
        Action::Cut,
        Action::Reply(Reply::new(429, "").header("retry-after", "1")),
    ];
    receiver.on_request(move |_| setbacks.pop().unwrap_or(Action::Pass));
    let first = site.start_loop(&version(3));
    site.has_told(0, &["Updated 3.0.0"]);
    assert_eq!(receiver.requests().len(), 6);

    // The passes go on while a request hangs, and another runner takes over from one that dies in it.
    receiver.on_request(|_| Action::Hang);
    scenario.files.publish(&version(4));
    wait_for("a request", || receiver.requests().len() == 7);
    scenario.files.publish(&version(5));
    wait_for("both to be owed", || site.outbox()["queue"][1].is_object());
    first.wait_for_probe("/readyz", 200, "ok");
    first.kill().never_says(Receiver::TOKEN);
    receiver.heal();
    let _second = site.start_loop(&version(5));
    site.has_told(1, &["Updated 4.0.0", "Updated 5.0.0"]);
    site.assert_url_is_not_stored();
}

#[test]
fn many_failures_at_once_give_ten_notices_and_a_summary() {
    let site = Site::new();
    let failing = |number| {
        let name = format!("n{number}");
        site.scenario.addon(&name, &[site.scenario.invalid(&name)])
    };
    let addons = Vec::from_iter((0..40).map(failing));
    for _ in 0..2 {
        site.apply(&addons).args(["-v=0"]).run().exits(1);
        let notices = site.receiver.notices();
        assert_eq!(notices.len(), 11);
        let summary = notices[10]["text"].as_str().unwrap();
        assert!(summary.contains(": 30 ApplyFailed ("), "{summary}");
    }
}

/// The one test that waits for a real minute. The clocks have a table of their own.
#[test]
fn a_lasting_fault_is_told_once_and_so_is_its_end() {
    let site = Site::new();
    let cluster = &site.scenario.cluster;
    let names = ["brief", "lasting"];
    let addons = names.map(|name| Addon::of(name, &[deployment(name)]).with("version", "1.0.0"));
    let start = || site.apply(&addons).args(["-v=0", "--interval=1h"]).serve();
    let runners = [start(), start()];
    let set = |name, is_available, health| {
        set_available(cluster, name, is_available);
        runners
            .iter()
            .for_each(|it| wait_for_health(it, name, health));
    };
    runners[0].wait_for_probe("/readyz", 200, "ok");
    for name in names {
        set(name, true, "Ready");
        set(name, false, "Unhealthy");
    }
    set("brief", true, "Ready");
    site.has_told(0, &["Unhealthy lasting 1.0.0"]);

    drop(runners);
    let _restarted = [start(), start()];
    set_available(cluster, "lasting", true);
    site.has_told(1, &["Recovered lasting 1.0.0"]);
    wait_for("the Event", || {
        events(cluster, "lasting", "Recovered").len() == 1
    });
    assert_eq!(events(cluster, "brief", "Recovered"), [""; 0]);
}

#[test]
fn the_url_is_in_no_help_and_no_error() {
    let with_url = |url: &str, flag| {
        let run = testkit::channels(&["apply", "channel", "channel.yaml", flag]);
        let outcome = run.env("CHANNELS_NOTIFY_URL", url).run();
        outcome.never_says("hunter2")
    };
    with_url("http://127.0.0.1/hunter2", "--help").prints("CHANNELS_NOTIFY_URL");
    for url in [
        "hunter2",
        "ftp://127.0.0.1/hunter2",
        "http://127.0.0.1:hunter2",
    ] {
        for flag in ["--yes", "--interval=1m"] {
            with_url(url, flag)
                .exits(1)
                .logs("not an http or https URL");
        }
    }
}

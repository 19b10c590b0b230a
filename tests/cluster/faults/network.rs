//! Requests that are refused, delayed or cut off.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use testkit::{Action, Proxy, Reply, Request, Scenario, Server};

use super::resettable::Resettable;
use super::snapshot::Snapshot;
use super::subject::Revision;
use super::{inject, refusal, seed};

/// Spoils one request in `one_in`, but leaves each an attempt to succeed with.
fn spoil(
    proxy: &Proxy,
    mut rng: fastrand::Rng,
    one_in: u8,
    fault: fn(&mut fastrand::Rng) -> Action,
) {
    let mut streaks: HashMap<String, u8> = HashMap::new();
    proxy.on_request(move |request| {
        let streak = streaks
            .entry(format!("{} {}", request.method, request.path))
            .or_default();
        if *streak < 3 && rng.u8(..one_in) == 0 {
            *streak += 1;
            return fault(&mut rng);
        }
        *streak = 0;
        Action::Pass
    });
}

#[test]
fn passes_succeed_through_refusals_delays_and_lost_replies() {
    let scenario = Resettable::new();
    let editions = [
        Revision::One,
        Revision::Two,
        Revision::One,
        Revision::Without,
    ];
    let undisturbed = editions.map(|revision| {
        scenario.apply(revision).run().succeeds();
        Snapshot::of(&scenario)
    });
    let overloaded: fn(&mut fastrand::Rng) -> Action =
        |rng| refusal([429, 500, 503][rng.usize(..3)]);
    let broken = |rng: &mut fastrand::Rng| match rng.u8(..7) {
        0 => Action::Cut,
        1..=3 => Action::CutAfter,
        4 => Action::Truncate(rng.usize(..40)),
        5 => Action::Delay(Duration::from_millis(rng.u64(..200))),
        _ => Action::Reply(Reply::new(502, "<html>Bad Gateway</html>")),
    };
    let (proxy, mut rng) = (scenario.cluster.proxy(), fastrand::Rng::with_seed(seed()));
    for (one_in, fault) in [(5, overloaded), (2, broken)] {
        scenario.reset_to(Revision::Without);
        for (revision, expected) in editions.iter().zip(&undisturbed) {
            spoil(&proxy, rng.fork(), one_in, fault);
            let run = scenario
                .apply(*revision)
                .env("KUBECONFIG", proxy.kubeconfig());
            let outcome = run.args(["-v", "4"]).run().succeeds();
            Snapshot::of(&scenario).assert_same(expected, &[], &outcome.to_string());
        }
    }
}

#[test]
fn an_error_gets_six_attempts_a_timeout_two_and_a_refusal_one() {
    let scenario = Scenario::new();
    scenario.publish(&["a"], "1");
    let faults: [(fn() -> Action, _, _); 4] = [
        (|| refusal(503), 6, "30s"),
        (|| Action::Cut, 6, "30s"),
        (|| Action::Hang, 2, "2s"),
        (|| refusal(403), 1, "30s"),
    ];
    for (fault, attempts, timeout) in faults {
        let (proxy, source) = (
            scenario.cluster.proxy(),
            Server::files(scenario.files.path()),
        );
        proxy.on_request(move |request| match request.path.as_str() {
            "/version" => fault(),
            _ => Action::Pass,
        });
        source.on_request(move |_| fault());
        let run = proxy.channels(&["apply", "channel", &source.url("channel.yaml"), "--yes"]);
        run.args(["--request-timeout", timeout]).run().exits(1);
        assert_eq!([proxy.count("/version"), source.count("")], [attempts; 2]);
    }
}

#[test]
fn no_retry_comes_sooner_than_retry_after() {
    let scenario = Scenario::new();
    scenario.publish(&["a"], "1");
    let (proxy, source) = (
        scenario.cluster.proxy(),
        Server::files(scenario.files.path()),
    );
    let arrivals = [(&*proxy, "/version"), (&source, "/channel.yaml")].map(|(server, path)| {
        let arrivals = Arc::new(Mutex::new(Vec::new()));
        let noted = arrivals.clone();
        server.on_request(move |request| {
            let mut noted = noted.lock().unwrap();
            noted.extend((request.path == path).then(Instant::now));
            match request.path == path && noted.len() == 1 {
                true => Action::Reply(Reply::status(429, "later").header("retry-after", "2")),
                false => Action::Pass,
            }
        });
        arrivals
    });
    proxy
        .channels(&["apply", "channel", &source.url("channel.yaml")])
        .run()
        .succeeds();
    for arrivals in arrivals {
        let arrivals = arrivals.lock().unwrap();
        assert!(arrivals[1] - arrivals[0] >= Duration::from_secs(2));
    }
}

fn is_object_write(request: &Request) -> bool {
    request.is_write() && request.path.contains("/configmaps/map-")
}

fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("map-{number}")).collect()
}

#[test]
fn concurrency_bounds_the_requests_in_flight() {
    for limit in [1, 5] {
        let scenario = Scenario::new();
        scenario.publish(&numbered(12), "1");
        let proxy = scenario.cluster.proxy();
        inject(&proxy, |request| match is_object_write(request) {
            true => Action::Delay(Duration::from_millis(150)),
            false => Action::Pass,
        });
        let run = scenario
            .command_through(&proxy)
            .args(["--concurrency", &limit.to_string()]);
        run.run().succeeds();
        let most = proxy.most_in_flight();
        assert!((limit.min(2)..=limit).contains(&most), "{most} of {limit}");
    }
}

#[test]
fn a_429_lowers_the_requests_in_flight() {
    let scenario = Scenario::new();
    scenario.publish(&numbered(16), "1");
    let proxy = scenario.cluster.proxy();
    // Every object's first attempt is refused, so all the refusals are in before a write gets through.
    let (load, mut refused) = (Arc::new(Mutex::new((0, Vec::new()))), Vec::new());
    let shared = load.clone();
    inject(&proxy, move |request| {
        if !is_object_write(request) {
            return Action::Pass;
        }
        if !refused.contains(&request.path) {
            refused.push(request.path.clone());
            return Action::Reply(Reply::status(429, "later").header("retry-after", "1"));
        }
        let (in_flight, seen) = &mut *shared.lock().unwrap();
        *in_flight += 1;
        seen.push(*in_flight);
        let shared = shared.clone();
        Action::After(Box::new(move || {
            std::thread::sleep(Duration::from_millis(100));
            shared.lock().unwrap().0 -= 1;
        }))
    });
    scenario.command_through(&proxy).run().succeeds();
    let seen = load.lock().unwrap().1.clone();
    assert_eq!(seen.len(), 16);
    assert!(seen.iter().all(|in_flight| *in_flight <= 5), "{seen:?}");
}

#[test]
fn connections_to_a_distant_server_are_opened_before_its_first_answer() {
    let scenario = Scenario::new();
    let addon = |name: &String| scenario.addon(name, &[scenario.map(name, "1")]);
    let names = Vec::from_iter((0..9).map(|number| format!("a{number}")));
    scenario
        .files
        .publish(&Vec::from_iter(names.iter().map(addon)));
    let proxy = scenario.cluster.proxy();
    proxy.on_request(|_| Action::Hang);
    let _run = scenario.command_through(&proxy).spawn();
    testkit::wait_for("a connection for each addon", || {
        proxy.most_in_flight() == 9
    });
}

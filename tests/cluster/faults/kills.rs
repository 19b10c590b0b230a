//! SIGKILL at every write.

use std::sync::{Arc, Mutex};

use testkit::{Action, Proxy, wait_for};

use super::snapshot::{Resettable, Revision};
use super::{is_lease, seed};

#[derive(Default)]
struct Tally {
    arrived: usize,
    unanswered: usize,
    fatal: Option<String>,
}

/// Kills a run at its write number `at`, which the server never sees. Of the writes that were sent
/// beside that one, chance decides which it does. `None` if the run ended first.
fn kill_at(run: testkit::Run, proxy: &Proxy, at: usize, mut rng: fastrand::Rng) -> Option<String> {
    let tally = Arc::new(Mutex::new(Tally::default()));
    let shared = tally.clone();
    proxy.on_request(move |request| {
        if !request.is_write() {
            return Action::Pass;
        }
        let mut tally = shared.lock().unwrap();
        tally.arrived += usize::from(!is_lease(request));
        if tally.fatal.is_some() && (tally.unanswered == 0 || rng.bool()) {
            return Action::Hang;
        }
        if tally.fatal.is_none() && tally.arrived > at {
            tally.fatal = Some(format!("{} {}", request.method, request.path));
            return Action::Hang;
        }
        tally.unanswered += 1;
        let shared = shared.clone();
        Action::After(Box::new(move || shared.lock().unwrap().unanswered -= 1))
    });
    let mut run = run.env("KUBECONFIG", proxy.kubeconfig()).spawn();
    // No write may still be on its way when the next run starts.
    wait_for("the fatal write", || {
        let tally = tally.lock().unwrap();
        (tally.fatal.is_some() && tally.unanswered == 0) || !run.is_running()
    });
    let fatal = tally.lock().unwrap().fatal.clone();
    match fatal {
        Some(_) => drop(run.kill()),
        None => drop(run.wait().succeeds()),
    }
    fatal
}

fn survives_every_kill(scenario: &Resettable, from: Revision, to: Revision, least_writes: usize) {
    let mut rng = fastrand::Rng::with_seed(seed());
    let proxy = scenario.0.cluster.proxy();
    scenario.reset_to(from);
    let before = scenario.snapshot();
    scenario.apply(to).run().succeeds();
    let after = scenario.snapshot();
    assert_ne!(before, after);
    for at in 0.. {
        for (next, expected) in [(to, &after), (from, &before)] {
            scenario.reset_to(from);
            let lasting = ["same", "changed"].map(|name| scenario.uid(name));
            let Some(write) = kill_at(scenario.apply(to), &proxy, at, rng.fork()) else {
                return assert!(at >= least_writes, "only {at} writes");
            };
            let context =
                format!("{from:?} to {to:?}, killed at write {at} ({write}), then {next:?}");
            println!("{context}");
            scenario.settle();
            let marked = scenario.marked_nodes();
            scenario.apply(next).run().succeeds();
            let end = scenario.snapshot();
            end.assert_same_objects(expected, &context);
            // A mark cannot be taken back, as a roll may have begun.
            assert_eq!(
                end.marked_nodes,
                expected.marked_nodes.max(marked),
                "{context}"
            );
            if ![from, to].contains(&Revision::Without) {
                assert_eq!(
                    ["same", "changed"].map(|name| scenario.uid(name)),
                    lasting,
                    "{context}"
                );
            }
        }
    }
}

#[test]
fn a_kill_at_any_write_of_an_install_or_a_removal_leaves_no_trace() {
    let scenario = Resettable::new();
    survives_every_kill(&scenario, Revision::Without, Revision::One, 10);
    survives_every_kill(&scenario, Revision::One, Revision::Without, 11);
}

#[test]
fn a_kill_at_any_write_of_an_upgrade_leaves_no_trace() {
    survives_every_kill(&Resettable::new(), Revision::One, Revision::Two, 14);
}

#[test]
fn a_kill_at_any_write_of_a_rollback_leaves_it_done_or_not_begun() {
    let (scenario, mut rng) = (Resettable::new(), fastrand::Rng::with_seed(seed()));
    let (cluster, proxy) = (&scenario.0.cluster, scenario.0.cluster.proxy());
    let roll_back = || cluster.channels(&["rollback", "addon", "subject", "--yes"]);
    let upgrade = || {
        scenario.reset_to(Revision::One);
        scenario.apply(Revision::Two).run().succeeds();
        scenario.snapshot()
    };
    let before = upgrade();
    roll_back().run().succeeds();
    let after = scenario.snapshot();
    for at in 0.. {
        upgrade();
        let Some(write) = kill_at(roll_back(), &proxy, at, rng.fork()) else {
            return assert!(at >= 12, "only {at} writes");
        };
        scenario.settle();
        let is_held = cluster
            .channels(&["status", "subject", "-ojson"])
            .run()
            .json()["addons"][0]["held"]
            .is_object();
        scenario.apply(Revision::Two).run().succeeds();
        let context = format!("killed at write {at} ({write})");
        let (mut end, expected) = (scenario.snapshot(), if is_held { &after } else { &before });
        // A CRD that the killed run made is one that exists, so the next stores no digest for it.
        for (name, state) in end
            .objects
            .iter_mut()
            .filter(|(name, _)| name.contains("channels-subject"))
        {
            let is_crd = |item: &&mut serde_json::Value| {
                item["object"]["kind"] == "CustomResourceDefinition"
            };
            let wanted = expected.objects[name][3]["inventory"].as_array().unwrap();
            for item in state[3]["inventory"]
                .as_array_mut()
                .unwrap()
                .iter_mut()
                .filter(is_crd)
            {
                *item = wanted
                    .iter()
                    .find(|it| it["object"] == item["object"] && it["uid"] == item["uid"])
                    .unwrap()
                    .clone();
            }
        }
        end.assert_same_objects(expected, &context);
    }
}

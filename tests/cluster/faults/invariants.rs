//! What must hold of an addon after a kill, a failed request or a rival's write at any point.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use testkit::{Run, wait_for};

use super::resettable::{Resettable, text};
use super::status::Status;
use super::subject::{Revision, STEADY};

/// Asks for protection with the shortest deadline that there is.
pub const SOON: &str = "--rollback-on-failure=1s";

/// Checks all that can be seen at one moment. [`assert_rolls_back`] checks the rest.
pub fn check(scenario: &Resettable) -> Status {
    scenario.settle();
    let (status, live) = (Status::of(scenario), scenario.objects());
    status_names_what_runs(scenario, &status, &live);
    a_rejected_revision_is_not_written_again(scenario, &status);
    a_bad_revision_is_protected(scenario, &status, &live);
    what_another_addon_declares_stays(scenario, &live);
    each_hook_runs_once(scenario);
    status
}

/// What differs from revision to revision in an object.
fn content(object: &Value) -> [&Value; 4] {
    let image = &object["spec"]["template"]["spec"]["containers"][0]["image"];
    [
        &object["kind"],
        &object["metadata"]["name"],
        &object["data"],
        image,
    ]
}

/// Whether every object of the revision is in the cluster as it declares.
pub fn runs(revision: Revision, live: &[Value]) -> bool {
    if revision == Revision::Without {
        return live.iter().all(|it| it["metadata"]["name"] != "changed");
    }
    let is_live = |wanted: &Value| live.iter().any(|it| content(it) == content(wanted));
    revision.final_objects().iter().all(is_live)
}

/// The live objects, for the message of a failure.
pub fn describe(live: &[Value]) -> String {
    let line = |object| format!("{}\n", serde_json::json!(content(object)));
    live.iter().map(line).collect()
}

fn status_names_what_runs(scenario: &Resettable, status: &Status, live: &[Value]) {
    let is_named = |revision: &Revision| {
        let Some(addon) = revision.addon() else {
            return status.row.is_null();
        };
        // A held addon lists the overrides of the channel, which need not be those that run.
        let is_overridden = status.row["overrides"].is_array();
        status.running() == (&revision.version(), &addon.hash())
            && (status.is_held() || is_overridden == revision.is_overridden())
    };
    let published = scenario.published.borrow();
    let known = published.iter().copied().chain([Revision::Without]);
    assert!(
        status.is_unfinished() || known.filter(is_named).any(|named| runs(named, live)),
        "status names a revision that does not run: {}\n{}",
        status.row,
        describe(live)
    );
}

/// A revision is rejected once `status` says so, or once an earlier one is written over it.
fn a_rejected_revision_is_not_written_again(scenario: &Resettable, status: &Status) {
    let offered = scenario.published.borrow().last().unwrap().number();
    if status.rejected() == Some(offered) {
        scenario.traffic.note_rejected(offered);
    }
    let attempt = scenario.traffic.attempt();
    let written = &attempt.written;
    let went_back = written.windows(2).position(|pair| pair[1] < pair[0]);
    let by_writes = went_back.map(|at| (written[at], at + 1));
    for (rejected, since) in [by_writes, attempt.rejected].into_iter().flatten() {
        assert!(
            !written[since..].contains(&rejected),
            "revision {rejected} was written again after it was rejected: {attempt:?}"
        );
    }
}

/// Whether any object of a bad revision is in the cluster, its hooks aside.
pub fn is_bad_revision_live(scenario: &Resettable, live: &[Value]) -> bool {
    let mut live = live.to_vec();
    live.retain(|object| text(object, "/kind") != "Job");
    let (live, published) = (describe(&live), scenario.published.borrow());
    let mut bad = published.iter().filter(|revision| revision.is_bad());
    bad.any(|revision| live.contains(&revision.marker()))
}

/// The tests apply a bad revision only with protection.
fn a_bad_revision_is_protected(scenario: &Resettable, status: &Status, live: &[Value]) {
    assert!(
        status.deadline().is_some()
            || status.is_unfinished()
            || !is_bad_revision_live(scenario, live),
        "a bad revision is live with no protection: {}\n{}",
        status.row,
        describe(live)
    );
}

fn what_another_addon_declares_stays(scenario: &Resettable, live: &[Value]) {
    for (name, uid) in STEADY.iter().zip(&*scenario.steady_uids.borrow()) {
        assert!(uid.is_some(), "{name} was never installed");
        assert!(
            live.iter()
                .any(|it| it["metadata"].get("uid") == uid.as_ref()),
            "{name}, which another addon declares, was deleted"
        );
    }
}

fn each_hook_runs_once(scenario: &Resettable) {
    let jobs = scenario.traffic.attempt().jobs;
    assert!(
        jobs.values().all(|count| *count == 1),
        "a hook ran again in one attempt: {jobs:?}"
    );
}

/// Runs passes that ask for no protection of their own, until the addon is rolled back. So they
/// show that the cluster has kept the protection. With no source, they show that none is needed.
pub fn assert_rolls_back(scenario: &Resettable, mut status: Status, pass: impl Fn() -> Run) {
    let mut said = String::new();
    // One pass may finish the apply, one see a hook fail, and one act on the deadline.
    for _ in 0..3 {
        if !status.is_held() {
            let latest = Timestamp::now() + Duration::from_secs(1);
            let deadline = status.deadline().unwrap_or(latest);
            // A far deadline is not needed: the revision's hook fails before it.
            if deadline <= latest + Duration::from_secs(1) {
                wait_for("the deadline", || Timestamp::now() > deadline);
            }
        }
        said += &pass().run().to_string();
        status = check(scenario);
        if status.is_rolled_back() {
            return;
        }
    }
    panic!("it is not rolled back: {}\n{said}", status.row);
}

//! Tables of decisions, and what must hold of every decision.

use std::rc::Rc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use semver::Version;

use super::{Action, Intent, decide};
use crate::addon::history::{History, HistoryEntry, Mark};
use crate::addon::installed::Installation;
use crate::addon::lifecycle::{Attempt, Failure, Hold, Lifecycle, Protection, Steady, Versioned};
use crate::addon::record::{Record, Revision};
use crate::addon::state::State;
use crate::addon::state::storage::Stored;
use crate::health::{Restarts, Transit, restarts};
use crate::k8s::api_error::ApiError;
use crate::plan::error::Problem;
use crate::plan::facts::{AddonFacts, Offer, PassFacts, SkipReason, Verdict};
use crate::plan::select::select;
use crate::plan::{Goal, Policy};

/// Every deadline of these tests.
const DEADLINE: Timestamp = Timestamp::constant(1000, 0);

/// Revision `n` has the hash, the version and the number in the history `n`.
fn v(n: u64) -> Versioned {
    Versioned {
        revision: Revision {
            manifest_hash: n.to_string(),
            ..Revision::default()
        },
        version: n.to_string(),
        arrival: None,
    }
}

fn protection() -> Protection {
    Protection {
        fallback: 2,
        seconds: 60,
        deadline: Some(DEADLINE),
        ..Protection::default()
    }
}

/// Revision 2 runs in each of these, or 3 is replacing it.
fn lifecycle(name: &str) -> Lifecycle {
    let attempt = |protection, is_final: Option<bool>| {
        let message = "no".to_owned();
        Lifecycle::Applying(Attempt {
            from: Some(v(2)),
            to: v(3),
            protection,
            failure: is_final.map(|is_final| Failure { message, is_final }),
            ..Attempt::default()
        })
    };
    let hold = Hold {
        rejected: v(3),
        to: v(2),
        number: 2,
        ..Hold::default()
    };
    match name {
        "absent" => Lifecycle::Absent,
        "recorded" => Lifecycle::Recorded { running: v(2) },
        "current" => Lifecycle::Current {
            running: v(2),
            restored: false,
        },
        "retried" => Lifecycle::Current {
            running: v(2),
            restored: true,
        },
        "applying" => attempt(None, None),
        "protected" => attempt(Some(protection()), None),
        "stalled" => attempt(Some(protection()), Some(false)),
        "refused" => attempt(Some(protection()), Some(true)),
        "verifying" => Lifecycle::Verifying {
            running: v(3),
            protection: protection(),
            nodes: None,
        },
        // These two have to stay Ready for ten seconds, and the second has for five by its deadline.
        "starting" | "steady" => {
            let since = DEADLINE - SignedDuration::from_secs(5);
            let steady = (name == "steady").then(|| Steady {
                since,
                restarts: Default::default(),
            });
            let protection = Protection {
                min_ready_millis: 10_000,
                steady,
                ..protection()
            };
            Lifecycle::Verifying {
                running: v(3),
                protection,
                nodes: None,
            }
        }
        "finishing" => Lifecycle::Finishing {
            running: v(3),
            nodes: None,
        },
        "rolling-back" => Lifecycle::RollingBack {
            hold,
            left: Some(3),
            marks_nodes: false,
            failure: None,
        },
        "held" => Lifecycle::Held(hold),
        "removing" => Lifecycle::Removing {
            running: Some(v(2)),
        },
        other => panic!("no lifecycle is named {other}"),
    }
}

/// Revisions 1 and 2 were seen Ready.
fn history(last: u64) -> History {
    let mut history = History::default();
    for number in 1..=last {
        let Versioned {
            revision, version, ..
        } = v(number);
        let mut entry = HistoryEntry {
            number,
            revision,
            version,
            ..HistoryEntry::default()
        };
        if number < 3 {
            entry.edit(&vec![Mark::SeenReady.set()]);
        }
        history.entries.push(entry);
    }
    history
}

struct Case {
    addon: AddonFacts,
    pass: PassFacts,
}

impl Case {
    /// Takes the name of a lifecycle, and then words that each change one fact.
    fn new(words: &str) -> Self {
        let mut words = words.split_whitespace();
        let lifecycle = lifecycle(words.next().unwrap());
        let is_saved = lifecycle.hold().is_some() || lifecycle.running() == Some(&v(3));
        let mut case = Self {
            addon: AddonFacts {
                history: Some(Ok(history(2 + u64::from(is_saved)))),
                ..AddonFacts::default()
            },
            pass: select(
                Vec::new(),
                Version::new(1, 34, 0),
                Installation::default(),
                &Policy::default(),
            )
            .pass,
        };
        case.pass.now = DEADLINE - SignedDuration::from_secs(1);
        case.pass.policy.history = 5;
        case.store(lifecycle);
        words.for_each(|word| case.set(word));
        case
    }

    fn store(&mut self, lifecycle: Lifecycle) {
        let installed = &mut self.addon.installed;
        installed.record = lifecycle.recorded().map(|it| Record::new("", it));
        installed.is_stale = matches!(lifecycle, Lifecycle::Recorded { .. });
        installed.stored = match lifecycle {
            Lifecycle::Absent | Lifecycle::Recorded { .. } => Stored::Missing,
            _ => Stored::Readable(Rc::new(State::default())),
        };
        installed.lifecycle = lifecycle;
    }

    fn set(&mut self, word: &str) {
        let (addon, policy) = (&mut self.addon, &mut self.pass.policy);
        let rollback = |to| Goal::Rollback {
            name: String::new(),
            to,
        };
        let in_transit = |is_rolled_out, age: Option<i64>| {
            let awaited_since = age.map(|it| DEADLINE - SignedDuration::from_secs(it));
            Verdict::InTransit(
                String::new(),
                Transit {
                    is_moving: true,
                    is_rolled_out,
                    awaited_since,
                },
            )
        };
        match word {
            "-" => {}
            _ if let Some(number) = word.strip_prefix("offer=") => {
                let mut offer = Offer::default();
                offer.entry.manifest_hash = number.to_owned();
                offer.entry.version = number.to_owned();
                addon.offer = Some(offer);
            }
            _ if let Some(number) = word.strip_prefix("to=") => {
                policy.goal = rollback(number.parse().ok())
            }
            "rollback" => policy.goal = rollback(None),
            "retry" => policy.goal = Goal::Retry(Vec::new()),
            "remove" => policy.goal = Goal::Remove(Vec::new()),
            "protect" => policy.rollback_after = Some(Duration::from_secs(60)),
            "late" => self.pass.now = DEADLINE,
            "later" => self.pass.now = DEADLINE + SignedDuration::from_secs(5),
            "restarted" => {
                let pod =
                    serde_json::json!({"status": {"containerStatuses": [{"restartCount": 1}]}});
                addon.restarts = Restarts(restarts(&pod));
            }
            "rolling" => addon.verdict = in_transit(false, Some(1)),
            "joining" => addon.verdict = in_transit(true, Some(1)),
            "never-joining" => addon.verdict = in_transit(true, Some(60)),
            "leaving" => addon.verdict = in_transit(true, None),
            "ready" => addon.verdict = Verdict::Ready,
            "failing" => addon.verdict = Verdict::Failing("it crashes".to_owned()),
            "doubtful" => addon.verdict = Verdict::Doubtful("a condition".to_owned()),
            "paused" => addon.skip = Some(SkipReason::Paused),
            "channel-down" => addon.skip = Some(SkipReason::ChannelFailed(String::new())),
            "bad-manifest" => addon.fail(Problem::File("it is bad".to_owned())),
            "waiting" => addon.waits_for = vec!["other".to_owned()],
            "history-down" => addon.history = Some(Err(ApiError::Unanswered(String::new()))),
            "no-history" => addon.history = Some(Ok(History::default())),
            "no-record" => {
                addon.installed.record = None;
                addon.installed.is_stale = true;
            }
            "newer-format" => addon.installed.stored = Stored::Newer(9),
            other => panic!("no fact is named {other}"),
        }
    }

    fn decide(&self) -> Intent {
        decide(&self.addon, &self.pass)
    }
}

/// As in `Upgrade: Applying 3, or back to 2`.
fn describe(intent: &Intent) -> String {
    let first_word = |it: &dyn std::fmt::Debug| {
        let text = format!("{it:?}");
        text.split(|it: char| !it.is_alphabetic())
            .next()
            .unwrap()
            .to_owned()
    };
    let mut text = first_word(&intent.action);
    let lifecycle = &intent.lifecycle;
    if !intent.action.is_idle() {
        text += &format!(": {}", first_word(lifecycle));
        text.extend(lifecycle.target().map(|it| format!(" {}", it.version)));
        let protection = lifecycle.protection().filter(|it| it.deadline.is_some());
        text.extend(protection.map(|it| format!(", or back to {}", it.fallback)));
        let until = lifecycle.protection().and_then(Protection::steady_until);
        text.extend(
            until.map(|it| format!(", steady until {:+}", it.duration_since(DEADLINE).as_secs())),
        );
    }
    text.extend(
        intent
            .warning
            .as_ref()
            .map(|it| format!(" ({})", first_word(it))),
    );
    text.extend(
        intent
            .error
            .as_ref()
            .map(|it| format!(" ({} error)", first_word(it))),
    );
    text
}

#[track_caller]
fn check(rows: &[(&str, &str)]) {
    let decided: Vec<_> = rows
        .iter()
        .map(|(facts, _)| describe(&Case::new(facts).decide()))
        .collect();
    let wrong = rows
        .iter()
        .zip(&decided)
        .filter(|((_, expected), decided)| expected != decided);
    let wrong: Vec<_> = wrong.collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn an_addon_follows_its_channel() {
    check(&[
        ("absent offer=1", "Install: Applying 1"),
        ("absent offer=1 paused", "Skip"),
        ("absent offer=1 bad-manifest", "Refuse"),
        ("recorded offer=2", "Adopt: Current 2"),
        ("recorded offer=3", "Upgrade: Applying 3"),
        ("current offer=2", "Maintain: Current 2"),
        ("current offer=2 no-record", "Upgrade: Applying 2"),
        ("current offer=1", "Upgrade: Applying 1"),
        ("current offer=3 channel-down", "Skip"),
        ("current offer=3 newer-format", "Refuse (NewerFormat error)"),
        ("current", "Skip"),
        ("retried offer=2", "Upgrade: Applying 2"),
        ("applying offer=3", "Upgrade: Applying 3"),
        ("applying offer=2", "Upgrade: Applying 2"),
        ("removing offer=2", "Upgrade: Applying 2"),
    ]);
}

#[test]
fn an_upgrade_is_protected_or_says_why_not() {
    check(&[
        (
            "current offer=3 protect ready",
            "Upgrade: Applying 3, or back to 2",
        ),
        (
            "current offer=3 protect",
            "Upgrade: Applying 3, or back to 2",
        ),
        (
            "current offer=3 protect failing",
            "Upgrade: Applying 3 (Unprotected)",
        ),
        (
            "current offer=3 protect ready no-history",
            "Upgrade: Applying 3 (Unprotected)",
        ),
        (
            "current offer=3 protect ready history-down",
            "Refuse (CannotProtect error)",
        ),
        ("absent offer=1 protect", "Install: Applying 1"),
        // Its objects are half replaced, so their health says nothing of revision 2.
        (
            "applying offer=3 protect failing",
            "Upgrade: Applying 3, or back to 2",
        ),
        // A fix inherits the protection, whether or not this run asks for any.
        (
            "verifying offer=4 failing",
            "Upgrade: Applying 4, or back to 2",
        ),
        (
            "verifying offer=4 failing late",
            "Upgrade: Applying 4, or back to 2",
        ),
        (
            "verifying offer=4 ready",
            "Upgrade: Applying 4, or back to 3",
        ),
        ("refused offer=4", "Upgrade: Applying 4, or back to 2"),
        ("held offer=4 protect", "Upgrade: Applying 4, or back to 2"),
        ("verifying offer=2 failing", "Upgrade: Applying 2"),
    ]);
}

#[test]
fn a_protected_upgrade_ends_ready_or_rolled_back() {
    check(&[
        ("protected offer=3", "Upgrade: Applying 3, or back to 2"),
        (
            "protected offer=3 late",
            "Upgrade: Applying 3, or back to 2",
        ),
        ("protected channel-down", "Skip"),
        ("protected channel-down late", "RollBack: RollingBack 2"),
        ("stalled offer=3", "Upgrade: Applying 3, or back to 2"),
        (
            "stalled offer=3 bad-manifest late",
            "RollBack: RollingBack 2",
        ),
        ("refused offer=3", "RollBack: RollingBack 2"),
        (
            "verifying offer=3 failing",
            "Maintain: Verifying 3, or back to 2",
        ),
        ("verifying offer=3 ready", "Finish: Finishing 3"),
        ("verifying offer=3 ready late", "Finish: Finishing 3"),
        ("verifying channel-down ready", "Store: Finishing 3"),
        ("verifying offer=3 failing late", "RollBack: RollingBack 2"),
        (
            "verifying channel-down failing late",
            "RollBack: RollingBack 2",
        ),
        (
            "verifying offer=4 bad-manifest failing late",
            "RollBack: RollingBack 2",
        ),
        (
            "verifying offer=4 waiting failing late",
            "RollBack: RollingBack 2",
        ),
        ("verifying offer=3 failing late paused", "Skip"),
        (
            "verifying offer=3 late",
            "Maintain: Verifying 3, or back to 2 (Undecided)",
        ),
        (
            "verifying offer=3 failing late history-down",
            "Maintain: Verifying 3, or back to 2 (Undecided)",
        ),
        (
            "verifying offer=3 failing late no-history",
            "Store: Verifying 3 (Rollback error)",
        ),
        (
            "verifying offer=3 doubtful late",
            "Maintain: Verifying 3 (LooseSign)",
        ),
        ("finishing offer=3 failing late", "Finish: Finishing 3"),
        ("rolling-back offer=3", "RollBack: RollingBack 2"),
        ("rolling-back channel-down", "RollBack: RollingBack 2"),
    ]);
}

#[test]
fn ready_has_to_last() {
    let open = "Maintain: Verifying 3, or back to 2";
    let until = |seconds: i8| format!("{open}, steady until {seconds:+}");
    check(&[
        ("starting offer=3 ready", &until(9)),
        ("starting offer=3 ready late restarted", &until(10)),
        ("starting offer=3 leaving", &until(9)),
        ("starting offer=3 joining late", open),
        (
            "starting offer=3 never-joining late",
            "RollBack: RollingBack 2",
        ),
        ("starting offer=3 rolling late", "RollBack: RollingBack 2"),
        ("steady offer=3 ready late", &until(5)),
        ("steady offer=3 rolling late", &until(5)),
        ("steady offer=3", &until(5)),
        ("steady offer=3 ready restarted", &until(9)),
        ("steady offer=3 failing", open),
        ("steady offer=3 ready later", "Finish: Finishing 3"),
        ("steady offer=3 joining later", "Finish: Finishing 3"),
        (
            "steady offer=3 ready restarted later",
            "RollBack: RollingBack 2",
        ),
        ("steady offer=3 failing later", "RollBack: RollingBack 2"),
        ("steady offer=4 ready", "Upgrade: Applying 4, or back to 2"),
        (
            "steady offer=4 ready later",
            "Upgrade: Applying 4, or back to 3",
        ),
    ]);
}

#[test]
fn a_hold_ends_with_a_new_revision_or_a_command() {
    check(&[
        ("held offer=3", "Maintain: Held 2"),
        ("held offer=3 no-record", "RollBack: RollingBack 2"),
        ("held offer=4 bad-manifest", "Refuse"),
        ("held offer=4", "Upgrade: Applying 4"),
        ("held offer=2", "Upgrade: Applying 2"),
        ("held retry", "Store: Current 2"),
        ("held retry paused", "Store: Current 2"),
        ("rolling-back retry", "Store: Applying 3"),
        ("current retry", "Refuse (Rollback error)"),
        ("held remove", "Remove: Removing"),
    ]);
}

#[test]
fn a_rollback_by_hand_goes_where_it_began_to_go() {
    check(&[
        ("current rollback", "RollBack: RollingBack 1"),
        ("recorded rollback", "RollBack: RollingBack 1"),
        ("applying rollback", "RollBack: RollingBack 2"),
        ("verifying rollback", "RollBack: RollingBack 2"),
        ("verifying to=1", "RollBack: RollingBack 1"),
        ("rolling-back rollback", "RollBack: RollingBack 2"),
        ("rolling-back to=1", "RollBack: RollingBack 1"),
        ("held rollback", "RollBack: RollingBack 1"),
        ("held to=2", "Refuse (Rollback error)"),
        ("held to=3", "Refuse (Rollback error)"),
        ("current to=9", "Refuse (Rollback error)"),
        ("absent rollback", "Refuse (Rollback error)"),
        ("current rollback history-down", "Refuse (Request error)"),
    ]);
}

/// Calls `check` with every combination of facts, and fails unless it says of some that they mattered.
fn for_all_facts(check: impl Fn(&str, &mut Case, &Intent) -> bool) {
    let facts = [
        "absent recorded current retried applying protected stalled refused verifying steady finishing rolling-back held removing",
        "- offer=2 offer=3 offer=4",
        "- paused channel-down bad-manifest waiting no-record",
        "- ready failing doubtful",
        "- history-down no-history",
        "- late",
        "- protect rollback retry",
    ];
    let combine = |all: Vec<String>, words: &str| {
        let each = |start: &String| {
            words
                .split(' ')
                .map(|word| format!("{start} {word}"))
                .collect::<Vec<_>>()
        };
        all.iter().flat_map(each).collect()
    };
    let mut mattered = 0;
    for words in facts.into_iter().fold(vec![String::new()], combine) {
        let mut case = Case::new(&words);
        let intent = case.decide();
        mattered += usize::from(check(&words, &mut case, &intent));
    }
    assert!(mattered > 50, "only {mattered} cases were checked");
}

#[test]
fn no_decision_drops_a_protection_in_silence() {
    for_all_facts(|words, case, intent| {
        let after = &intent.lifecycle;
        let is_protected = case.addon.installed.lifecycle.deadline().is_some();
        let has_ended = case.addon.verdict.works() || after.target() == Some(&v(2));
        let is_said = intent.warning.is_some() || intent.error.is_some();
        // An upgrade that waits for a dependency stores nothing.
        let is_kept = after.deadline().is_some()
            || after.hold().is_some()
            || !case.addon.waits_for.is_empty();
        assert!(
            !is_protected || is_kept || has_ended || is_said,
            "{words}: {}",
            describe(intent)
        );
        is_protected
    });
}

#[test]
fn what_fails_past_its_deadline_is_never_left_running() {
    for_all_facts(|words, _, intent| {
        let has = |word| words.split(' ').any(|it| it == word);
        let is_due = (has("verifying") || has("steady"))
            && has("late")
            && has("failing")
            && !["paused", "history-down", "no-history", "rollback", "retry"]
                .into_iter()
                .any(has);
        let is_replaced = intent.action == Action::RollBack
            || (intent.action == Action::Upgrade
                && !has("waiting")
                && intent.lifecycle.target() != Some(&v(3)));
        assert!(!is_due || is_replaced, "{words}: {}", describe(intent));
        is_due
    });
}

#[test]
fn only_a_new_revision_or_a_retry_ends_a_hold() {
    for_all_facts(|words, case, intent| {
        let is_held = case.addon.installed.lifecycle.hold().is_some() && !words.ends_with("retry");
        let has_new = case
            .addon
            .usable_offer()
            .is_some_and(|it| it.versioned() != v(3));
        let keeps = intent
            .lifecycle
            .hold()
            .is_some_and(|it| it.rejected == v(3));
        assert!(
            !is_held || keeps || has_new,
            "{words}: {}",
            describe(intent)
        );
        assert!(
            !is_held || intent.lifecycle.target() != Some(&v(3)),
            "{words}"
        );
        is_held
    });
}

#[test]
fn a_change_that_was_stored_and_cut_short_is_taken_up_as_it_was() {
    for_all_facts(|words, case, intent| {
        let has_begun = intent.action.applies_revision() && case.addon.waits_for.is_empty();
        if has_begun {
            case.store(intent.lifecycle.clone());
            let again = case.decide();
            let (before, after) = (&intent.lifecycle, &again.lifecycle);
            assert_eq!(again.action, intent.action, "{words}");
            // An upgrade that began unprotected may have become protected, and nothing else may differ.
            let has_gained = before.protection().is_none() && after.protection().is_some();
            assert!(
                after == before || (has_gained && after.is_same_change(before)),
                "{words}"
            );
        }
        has_begun
    });
}

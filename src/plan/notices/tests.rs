use super::*;
use crate::addon::lifecycle::{Attempt, Failure, Hold, Protection};

const NOW: Timestamp = Timestamp::constant(1_000_000, 0);

fn key() -> AddonKey {
    AddonKey::new("kube-system", "dns")
}

/// `b` is 2 with overrides.
fn version(number: char) -> Versioned {
    let is_overridden = number == 'b';
    Versioned {
        revision: Revision {
            manifest_hash: format!("hash-{}", if is_overridden { '2' } else { number }),
            overrides: if is_overridden { "digest" } else { "" }.to_owned(),
            ..Revision::default()
        },
        version: number.to_string(),
        ..Versioned::default()
    }
}

/// From a step such as `applying:12` or `current:1!2`, whose digits are versions. The one after `!`
/// has a note that it failed, in new words each time unless `=` follows.
fn standing(step: &str, wording: usize) -> Standings {
    let (step, noted) = step.split_once('!').unwrap_or((step, ""));
    let (phase, numbers) = step.split_once(':').unwrap_or((step, "0"));
    let versions = Vec::from_iter(numbers.chars().map(version));
    let (first, last) = (versions[0].clone(), versions[versions.len() - 1].clone());
    let (running, nodes) = (first.clone(), None);
    let protection = Protection::default().starting(NOW);
    let failure = Some(Failure {
        message: format!("wording {wording}"),
        is_final: phase.ends_with("-refused"),
    });
    let attempt = Attempt {
        from: (versions.len() > 1).then(|| first.clone()),
        to: last.clone(),
        protection: phase.starts_with("protected").then(|| protection.clone()),
        failure: failure.clone(),
        ..Attempt::default()
    };
    let hold = Hold {
        rejected: first,
        to: last,
        ..Hold::default()
    };
    let lifecycle = match phase.trim_end_matches("-refused") {
        "gone" => return Standings::new(),
        "absent" => Lifecycle::Absent,
        "recorded" => Lifecycle::Recorded { running },
        "current" | "long-ago" => Lifecycle::Current {
            running,
            restored: false,
        },
        "applying" | "protected" => Lifecycle::Applying(attempt),
        "verifying" => Lifecycle::Verifying {
            running,
            protection,
            nodes,
        },
        "lapsed" => Lifecycle::Verifying {
            running,
            protection: Protection::default(),
            nodes,
        },
        "finishing" => Lifecycle::Finishing { running, nodes },
        "back" => Lifecycle::RollingBack {
            hold,
            left: None,
            marks_nodes: false,
            failure,
        },
        "held" => Lifecycle::Held(hold),
        other => panic!("{other}"),
    };
    let failed = noted.chars().next();
    let wording = if noted.ends_with('=') { 0 } else { wording };
    let standing = Standing {
        lifecycle,
        failed: failed.map(|it| Failed(version(it), format!("wording {wording}"))),
        written: Some(if phase == "long-ago" {
            Timestamp::UNIX_EPOCH
        } else {
            NOW
        }),
    };
    [(key(), standing)].into()
}

fn sent(outbox: &mut Outbox) -> String {
    let mut sent = Vec::new();
    while let Some(notice) = outbox.claim("", NOW, NOW) {
        outbox.remove(&notice);
        sent.push(format!("{} {}", notice.reason, notice.version));
    }
    sent.join(", ")
}

#[test]
fn each_change_is_told_once() {
    // The outbox is made at the first step.
    #[rustfmt::skip]
    let stories = [
        // What came before it is history, and what was under way is not.
        ("held:21 held:21", ""),
        ("held:21!3 held:21!3", ""),
        ("applying:12 current:2", "Updated 2"),
        ("verifying:2 current:2", "UpgradeFinished 2"),
        ("current:1 long-ago:2 current:2", ""),
        // Installs and adoptions.
        ("gone applying:1 current:1", ""),
        ("gone recorded:1 current:1", ""),
        ("current:1 gone current:2", ""),
        ("gone absent!1 applying-refused:1 current:1", "ApplyFailed 1, Updated 1"),
        ("recorded:1 current:2", "Updated 2"),
        // Upgrades, whether or not a runner saw them under way.
        ("current:1 applying:12 current:2 applying:22 current:2", "Updated 2"),
        ("current:1 current:2 current:1", "Updated 2, Updated 1"),
        ("current:1 protected:12 verifying:2 finishing:2 current:2 current:3", "UpgradeFinished 2, Updated 3"),
        ("current:1 verifying:2 applying:21 current:1", ""),
        // Failures.
        ("current:1 current:1!2 current:1 applying-refused:12 applying:12!2 current:2", "ApplyFailed 2, Updated 2"),
        ("current:1 current:1!2 current:1!3 current:1!2", "ApplyFailed 2, ApplyFailed 3"),
        ("current:1 current:1!1", ""),
        ("current:1 finishing:2!2 current:2", "ApplyFailed 2, UpgradeFinished 2"),
        ("current:1 verifying:2!3", "ApplyFailed 3"),
        ("current:1 verifying:2 lapsed:2 lapsed:2!2 current:2", "ApplyFailed 2, UpgradeFinished 2"),
        // Rollbacks.
        ("current:1 verifying:b!2 held:b1!2", "RolledBack b"),
        ("current:1 protected:12!2 protected-refused:12 verifying:2!2 back:21!2 held:21!2 held:21", "RolledBack 2"),
        ("current:1 held:21 recorded:2 back:21 held:21 current:1", "RolledBack 2"),
        ("current:1 held:21 current:1 held:21", "RolledBack 2, RolledBack 2"),
        ("current:1 held:21 held:31 held:31!4 current:5", "RolledBack 2, RolledBack 3, ApplyFailed 4, Updated 5"),
        ("current:1 held:21!2= current:1!2= applying:12!2= current:2", "RolledBack 2, Updated 2"),
        ("current:1 held:21!2= current:1!2= applying-refused:12!2=", "RolledBack 2, ApplyFailed 2"),
        ("current:1 held:21!2= current:1!2", "RolledBack 2, ApplyFailed 2"),
        ("current:3 held:32 held:31", "RolledBack 3, RolledBack 3"),
        ("current:1 back-refused:21 back-refused:21 held:21", "ApplyFailed 1, RolledBack 2"),
    ];
    for (story, expected) in stories {
        let steps = story.split(' ').enumerate();
        let steps = Vec::from_iter(steps.map(|(at, step)| standing(step, at)));
        let (mut outbox, mut told) = (first_outbox(&steps[0]), Vec::new());
        for standings in &steps {
            note_changes(&mut outbox, standings, &Failures::new(), NOW);
            let once = outbox.clone();
            note_changes(&mut outbox, standings, &Failures::new(), NOW);
            assert_eq!(outbox, once, "{story}");
            told.push(sent(&mut outbox));
        }
        told.retain(|it| !it.is_empty());
        assert_eq!(told.join(", "), expected, "{story}");
    }
}

#[test]
fn a_recovery_is_told_only_after_its_fault() {
    let standings = standing("current:1", 0);
    let mut outbox = first_outbox(&standings);
    let unhealthy = |cause: &str| Lasting::Unhealthy(cause.to_owned());
    for (lasting, expected) in [
        (Lasting::Ready, ""),
        (unhealthy("one"), "Unhealthy 1"),
        (unhealthy("another"), ""),
        (Lasting::Ready, "Recovered 1"),
        (Lasting::Ready, ""),
    ] {
        note_health(&mut outbox, &standings, &[(key(), lasting)].into(), NOW);
        assert_eq!(sent(&mut outbox), expected);
    }
}

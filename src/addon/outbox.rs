//! The notices that a cluster owes, and what has been told of each addon. Both are in one
//! ConfigMap, so one conditional write notes a change and queues its notice.

use std::collections::BTreeMap;
use std::fmt;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::lifecycle::Versioned;
use super::record::Revision;
use super::state::storage::{ConfigMap, STATE_LABEL, STATE_NAMESPACE};
use crate::k8s::text::shortened;

/// The name of an addon's state ends in a hash.
pub const OUTBOX: &str = "channels-notices";
const KEY: &str = "notices.json";
const FORMAT: u64 = 1;

/// So many notices may wait, and may be queued within a minute. The rest go into a summary.
const BURST: usize = 10;
const MINUTE: SignedDuration = SignedDuration::from_mins(1);
/// A summary waits this long for the rest of what happens together.
const GATHERING: SignedDuration = SignedDuration::from_secs(5);
/// How many addons a summary names for each reason.
const NAMED: usize = 10;
/// After this a change is history, and its notice is not sent.
pub const NEWS: SignedDuration = SignedDuration::from_hours(24);
/// A stored time that is further ahead comes from a wrong clock, and holds nothing up.
pub const LONGEST_WAIT: SignedDuration = SignedDuration::from_hours(1);

/// But for `Summary`, these are reasons of Events. The most urgent is first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reason {
    RolledBack,
    ApplyFailed,
    Unhealthy,
    Recovered,
    UpgradeFinished,
    Updated,
    Summary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Info,
    Warning,
    Error,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    pub time: Timestamp,
    pub addon: String,
    pub version: String,
    pub reason: Reason,
    pub severity: Severity,
    pub message: String,
}

/// What people know of an addon, or need not be told.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Told {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running: Option<Versioned>,
    /// Whether the upgrade that is under way is protected, which its end no longer shows.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub protected: bool,
    /// The last revisions that have failed since `running`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed: Vec<Revision>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejected: Option<Revision>,
    /// A digest of the note of the failure that led to the rollback, which a retry leaves in place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub unhealthy: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Outbox {
    /// By `NAMESPACE/NAME`.
    pub told: BTreeMap<String, Told>,
    queue: Vec<Notice>,
    /// When each notice of the last minute was queued.
    recent: Vec<Timestamp>,
    overflow: Option<Overflow>,
    last_summary: Option<Timestamp>,
    claim: Option<Claim>,
}

/// The notices that the next summary stands for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Overflow {
    since: Timestamp,
    severity: Severity,
    /// How many there are, and the first of their addons.
    reasons: BTreeMap<Reason, (usize, Vec<String>)>,
}

/// Until this time nothing is sent, except by this runner. With no runner, the receiver has asked
/// for the pause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Claim {
    runner: Option<String>,
    until: Timestamp,
}

/// The ConfigMap as it was read.
#[derive(Clone, Debug)]
pub struct StoredOutbox {
    pub resource_version: String,
    text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unreadable {
    Damaged,
    NewerFormat,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl StoredOutbox {
    pub fn of(map: &ConfigMap) -> Self {
        Self {
            resource_version: map.metadata.resource_version.clone(),
            text: map.data.get(KEY).cloned().unwrap_or_default(),
        }
    }

    pub fn parse(&self) -> Result<Outbox, Unreadable> {
        #[derive(Deserialize)]
        struct Header {
            format: u64,
        }
        match serde_json::from_str(&self.text) {
            Ok(Header { format: FORMAT }) => {
                serde_json::from_str(&self.text).map_err(|_| Unreadable::Damaged)
            }
            Ok(Header { format }) if format > FORMAT => Err(Unreadable::NewerFormat),
            _ => Err(Unreadable::Damaged),
        }
    }
}

/// The end of a wait that began at `start`, unless that is over.
fn pending(start: Timestamp, wait: SignedDuration, now: Timestamp) -> Option<Timestamp> {
    let end = start.checked_add(wait).ok()?;
    (now < end && now.duration_until(end) <= LONGEST_WAIT).then_some(end)
}

impl Outbox {
    /// It has the state's label, so it is read along with the state, and is never pruned.
    pub fn config_map(&self) -> Value {
        let mut content = json!(self);
        content["format"] = json!(FORMAT);
        json!({"apiVersion": "v1", "kind": "ConfigMap",
            "metadata": {"name": OUTBOX, "namespace": STATE_NAMESPACE, "labels": {STATE_LABEL: "true"}},
            "data": {KEY: content.to_string()}})
    }

    pub fn add(&mut self, mut notices: Vec<Notice>, now: Timestamp) {
        notices.sort_by_key(|it| it.reason);
        for mut notice in notices {
            self.recent.retain(|it| pending(*it, MINUTE, now).is_some());
            // Nothing overtakes a summary, or a recovery could come before its fault.
            if self.overflow.is_none() && self.queue.len().max(self.recent.len()) < BURST {
                notice.message = shortened(&notice.message, 1000).into_owned();
                notice.version = shortened(&notice.version, 100).into_owned();
                self.recent.push(now);
                self.queue.push(notice);
                continue;
            }
            let overflow = self.overflow.get_or_insert(Overflow {
                since: now,
                severity: notice.severity,
                reasons: BTreeMap::new(),
            });
            overflow.severity = overflow.severity.max(notice.severity);
            let (count, addons) = overflow.reasons.entry(notice.reason).or_default();
            *count = count.saturating_add(1);
            if addons.len() < NAMED {
                addons.push(notice.addon);
            }
        }
    }

    /// When this runner may next send something. One that `is_leaving` cannot wait for a summary to
    /// fill.
    pub fn due(&self, runner: &str, is_leaving: bool, now: Timestamp) -> Option<Timestamp> {
        let mut waits = Vec::new();
        if self.queue.is_empty() {
            let overflow = self.overflow.as_ref()?;
            if !is_leaving {
                waits.extend(pending(overflow.since, GATHERING, now));
                waits.extend(self.last_summary.and_then(|it| pending(it, MINUTE, now)));
            }
        }
        let others = self.claim.iter();
        let others = others.filter(|it| it.runner.as_deref() != Some(runner));
        waits.extend(others.filter_map(|it| pending(it.until, SignedDuration::ZERO, now)));
        waits.into_iter().max().or(Some(now))
    }

    /// The next notice, which no other runner sends before `until`. It has to be due.
    pub fn claim(&mut self, runner: &str, until: Timestamp, now: Timestamp) -> Option<Notice> {
        if self.queue.is_empty() {
            self.queue.push(self.overflow.take()?.summary());
            self.last_summary = Some(now);
        }
        let runner = Some(runner.to_owned());
        self.claim = Some(Claim { runner, until });
        self.queue.first().cloned()
    }

    /// Ends this runner's claim. Until `pause`, no runner sends anything.
    pub fn release(&mut self, runner: &str, pause: Option<Timestamp>) {
        self.claim
            .take_if(|it| it.runner.as_deref() == Some(runner));
        if let (None, Some(until)) = (&self.claim, pause) {
            let runner = None;
            self.claim = Some(Claim { runner, until });
        }
    }

    pub fn remove(&mut self, notice: &Notice) {
        if let Some(position) = self.queue.iter().position(|it| it == notice) {
            self.queue.remove(position);
        }
    }

    /// Drops what is too old to be sent, and says how many notices that was.
    pub fn expire(&mut self, now: Timestamp) -> usize {
        let is_old = |time: Timestamp| now.duration_since(time) > NEWS;
        let summary = self.overflow.take_if(|it| is_old(it.since));
        self.queue.extract_if(.., |it| is_old(it.time)).count() + summary.iter().len()
    }
}

impl Overflow {
    fn summary(self) -> Notice {
        let part = |(reason, (count, addons)): (&Reason, &(usize, Vec<String>))| {
            let more = if *count > addons.len() { ", …" } else { "" };
            format!("{count} {reason} ({}{more})", addons.join(", "))
        };
        let parts = Vec::from_iter(self.reasons.iter().map(part)).join("; ");
        Notice {
            time: self.since,
            addon: String::new(),
            version: String::new(),
            reason: Reason::Summary,
            severity: self.severity,
            message: format!("too many to send singly: {parts}. `channels status` has the rest"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn notice(addon: impl ToString, reason: Reason, second: i64) -> Notice {
        Notice {
            time: at(second),
            addon: addon.to_string(),
            version: String::new(),
            reason,
            severity: match reason {
                Reason::Updated => Severity::Info,
                _ => Severity::Error,
            },
            message: "x".repeat(5000),
        }
    }

    fn send_all(outbox: &mut Outbox, second: i64) -> Vec<Notice> {
        let (now, mut sent) = (at(second), Vec::new());
        while outbox.due("a", false, now) == Some(now) {
            sent.extend(outbox.claim("a", at(second + 60), now));
            outbox.remove(sent.last().unwrap());
            outbox.release("a", None);
        }
        sent
    }

    #[test]
    fn many_at_once_give_the_most_urgent_and_a_summary() {
        let mut outbox = Outbox::default();
        let mut all = Vec::from_iter((0..300).map(|it| notice(it, Reason::ApplyFailed, 0)));
        all.push(notice("fine", Reason::Updated, 0));
        all.push(notice("bad", Reason::RolledBack, 0));
        outbox.add(all, at(0));
        assert!(outbox.config_map().to_string().len() < 16 << 10);
        let first = send_all(&mut outbox, 0);
        assert_eq!((first.len(), first[0].addon.as_str()), (10, "bad"));
        assert_eq!(outbox.due("a", true, at(0)), Some(at(0)));
        let [summary] = &send_all(&mut outbox, 5)[..] else {
            panic!("not one summary");
        };
        assert_eq!(summary.severity, Severity::Error);
        let counts = "291 ApplyFailed (9, 10, 11, 12, 13, 14, 15, 16, 17, 18, …); 1 Updated (fine)";
        assert!(summary.message.contains(counts), "{}", summary.message);
        assert_eq!(outbox.due("a", false, at(5)), None);
    }

    #[test]
    fn a_stream_is_bounded_in_every_minute_and_all_of_it_is_counted() {
        for seed in 0..20 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut outbox, mut added, mut counted) = (Outbox::default(), 0, 0);
            let mut times = Vec::new();
            for second in 0..400 {
                if second < 300 && rng.u64(..=seed) == 0 {
                    let new = (0..rng.usize(..6)).map(|it| notice(it, Reason::Updated, second));
                    added += new.len();
                    outbox.add(new.collect(), at(second));
                }
                for sent in send_all(&mut outbox, second) {
                    let mut numbers = sent.message.split(' ').filter_map(|it| it.parse().ok());
                    counted += numbers.next().unwrap_or(1_usize);
                    times.push(second);
                }
            }
            assert_eq!(counted, added, "seed {seed}");
            let is_bounded = times
                .windows(BURST + 2)
                .all(|it| it[BURST + 1] - it[0] >= 60);
            assert!(is_bounded, "seed {seed}: {times:?}");
        }
    }

    #[test]
    fn a_claim_and_a_pause_hold_others_up_for_a_time() {
        let mut outbox = Outbox::default();
        outbox.add(vec![notice("dns", Reason::Updated, 0)], at(0));
        outbox.claim("a", at(60), at(0));
        outbox.release("b", None);
        for (runner, now, due) in [
            ("a", 1, 1),
            ("b", 1, 60),
            ("b", 61, 61),
            ("b", -9000, -9000),
        ] {
            assert_eq!(outbox.due(runner, true, at(now)), Some(at(due)));
        }
        outbox.release("a", Some(at(30)));
        assert_eq!(outbox.due("a", true, at(1)), Some(at(30)));
        assert_eq!([86_400, 86_401].map(|it| outbox.expire(at(it))), [0, 1]);
        assert_eq!(outbox.due("a", true, at(1)), None);
    }

    #[test]
    fn what_is_stored_is_read_back_and_nothing_else_is_believed() {
        let mut outbox = Outbox::default();
        let all = (0..12).map(|it| notice(it, Reason::Updated, 0));
        outbox.add(all.collect(), at(0));
        let map = outbox.config_map();
        for (text, read) in [
            (map["data"][KEY].as_str().unwrap(), Ok(outbox)),
            (r#"{"format": 1, "later": 1}"#, Ok(Outbox::default())),
            (r#"{"format": 1, "queue": 1}"#, Err(Unreadable::Damaged)),
            (r#"{"format": 2, "queue": 1}"#, Err(Unreadable::NewerFormat)),
            ("", Err(Unreadable::Damaged)),
        ] {
            let stored = StoredOutbox {
                resource_version: String::new(),
                text: text.to_owned(),
            };
            assert_eq!(stored.parse(), read, "{text}");
        }
    }
}

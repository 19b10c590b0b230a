//! What the status of a cluster that is followed says of a version. It may come from anywhere, so
//! all that it can do is hold an upgrade or let it go.

use std::cmp::Ordering;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use crate::addon::record::AddonKey;
use crate::addon::track::{Earlier, Published};
use crate::k8s::text::shortened;
use crate::yaml;

const OLDEST: SignedDuration = SignedDuration::from_mins(15);

/// The part of `status -o json` that a follower reads.
#[derive(Deserialize)]
pub struct LeaderStatus {
    time: Timestamp,
    pub cluster: String,
    addons: Vec<LeaderAddon>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LeaderAddon {
    #[serde(flatten)]
    key: AddonKey,
    health: String,
    version: String,
    hash: String,
    #[serde(default)]
    content: String,
    #[serde(default)]
    channel: String,
    ready_since: Option<Timestamp>,
    #[serde(default)]
    earlier: Vec<Earlier>,
}

/// The upgrade that a follower would make.
pub struct Upgrade<'a> {
    pub addon: &'a AddonKey,
    pub from: &'a Published,
    pub to: &'a Published,
    pub channel: &'a str,
    pub ready_for: Duration,
    /// Whether the time of newer versions counts, as it must for the newest that a channel offers.
    pub may_be_overtaken: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Standing {
    Passed,
    /// There is nothing to wait for.
    LacksAddon,
    Failed,
    /// Takes what it runs instead.
    Behind(String),
    NotReady,
    /// It is Ready, and has to stay so until then by its own clock.
    Until(Timestamp),
}

impl LeaderStatus {
    /// The error quotes nothing, since the file may be anything.
    pub fn parse(bytes: &[u8], now: Timestamp) -> Result<Self, String> {
        let text = yaml::decode(bytes).map_err(|error| error.message)?;
        let status: Self = serde_json::from_str(&text).map_err(|error| {
            format!(
                "line {} is not what `channels status -o json` of this version prints",
                error.line().max(1)
            )
        })?;
        let (time, age) = (status.time, now.duration_since(status.time));
        match age.abs() > OLDEST {
            true if age.is_positive() => Err(format!("it is from {time:.0}, over 15 minutes ago")),
            true => Err("it is from over 15 minutes in the future; check both clocks".to_owned()),
            false => Ok(status),
        }
    }

    pub fn time(&self) -> Timestamp {
        self.time
    }

    pub fn standing(&self, upgrade: &Upgrade) -> Standing {
        let named = self.addons.iter();
        let named = named.filter(|it| it.key.name == upgrade.addon.name);
        match named.max_by_key(|it| it.key == *upgrade.addon) {
            Some(addon) => addon.standing(upgrade, self.time),
            None => Standing::LacksAddon,
        }
    }
}

impl LeaderAddon {
    fn standing(&self, upgrade: &Upgrade, time: Timestamp) -> Standing {
        let (wanted, running) = (upgrade.to, self.running());
        let last = self.earlier.iter().rposition(|it| it.published.is(wanted));
        let ran = last.map(|position| &self.earlier[position]);
        let behind = || Standing::Behind(shortened(&running.label(), 64).into_owned());
        if running.is(wanted) {
            // A manifest can change under one version, and the leader may be yet to get that.
            let lacks_edit = running.hash != wanted.hash;
            let mut same = self
                .earlier
                .iter()
                .filter(|it| it.published.hash == wanted.hash);
            return match same.next_back() {
                Some(it) if lacks_edit && it.ready_seconds.is_none() => Standing::Failed,
                _ if lacks_edit && running == *upgrade.from && self.channel == upgrade.channel => {
                    behind()
                }
                _ => self.after(upgrade.ready_for, time),
            };
        }
        let is_ahead = ran.is_some() || running.compare(wanted) == Some(Ordering::Greater);
        match ran.map(|it| it.ready_seconds.map(Duration::from_secs)) {
            Some(None) => Standing::Failed,
            Some(Some(own)) if own >= upgrade.ready_for => Standing::Passed,
            _ if is_ahead && upgrade.may_be_overtaken => {
                let since = self.earlier.iter().enumerate().filter(|(position, it)| {
                    last.is_some_and(|last| last <= *position)
                        || it.published.compare(wanted) == Some(Ordering::Greater)
                });
                let seconds = since.filter_map(|(_, it)| it.ready_seconds);
                let had = Duration::from_secs(seconds.fold(0, u64::saturating_add));
                self.after(upgrade.ready_for.saturating_sub(had), time)
            }
            _ => behind(),
        }
    }

    fn running(&self) -> Published {
        let hash = [&self.hash, &self.content]
            .into_iter()
            .find(|it| !it.is_empty());
        Published {
            version: self.version.clone(),
            hash: hash.cloned().unwrap_or_default(),
        }
    }

    /// Only the time up to the status's own counts, since nothing is known of the rest.
    fn after(&self, needed: Duration, time: Timestamp) -> Standing {
        let Some(since) = self.ready_since.filter(|_| self.health == "Ready") else {
            return Standing::NotReady;
        };
        match since.checked_add(needed).unwrap_or(Timestamp::MAX) {
            until if until <= time || needed.is_zero() => Standing::Passed,
            until => Standing::Until(until),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const NOW: Timestamp = Timestamp::constant(10_000, 0);

    /// `2` is a version with a hash of its own, `2x` another manifest of it, and `a` only a hash.
    fn published(text: &str) -> Published {
        Published {
            version: text.chars().filter(char::is_ascii_digit).collect(),
            hash: text.to_owned(),
        }
    }

    /// Each step is a manifest and the seconds that it has been Ready, or `-`. The last one runs.
    fn leader(steps: &str) -> Value {
        let step = |step: &str| {
            let (name, seconds) = step.split_once('=').unwrap();
            Earlier {
                published: published(name),
                ready_seconds: seconds.parse().ok(),
            }
        };
        let mut earlier = Vec::from_iter(steps.split(' ').map(step));
        let running = earlier.pop().unwrap();
        let since = running
            .ready_seconds
            .map(|it| NOW - Duration::from_secs(it));
        json!({"time": NOW, "cluster": "uid", "addons": [{"name": "a", "namespace": "other", "health": "Ready", "channel": "url",
            "version": running.published.version, "hash": running.published.hash, "readySince": since, "earlier": earlier}]})
    }

    fn standing(status: &Value, from: &str, to: &str, may_be_overtaken: bool) -> Standing {
        let status = LeaderStatus::parse(status.to_string().as_bytes(), NOW).unwrap();
        status.standing(&Upgrade {
            addon: &AddonKey::new("kube-system", "a"),
            from: &published(from),
            to: &published(to),
            channel: "url",
            ready_for: Duration::from_secs(100),
            may_be_overtaken,
        })
    }

    #[test]
    fn a_version_passes_once_it_has_been_ready_for_long_enough() {
        use Standing::{Failed, NotReady, Passed};
        let behind = |label: &str| Standing::Behind(label.to_owned());
        let until = |seconds| Standing::Until(NOW + Duration::from_secs(seconds));
        for (steps, from, to, expected) in [
            ("1=500 2=100", "1", "2", Passed),
            ("1=500 2=99", "1", "2", until(1)),
            ("1=500 2=-", "1", "2", NotReady),
            ("1=500", "1", "2", behind("1")),
            // Each cluster may have a manifest of its own.
            ("1=500 2x=100", "1", "2", Passed),
            ("1=500 2=- 1=500", "1", "2", Failed),
            ("1=500 2=- 3=500", "1", "2", Failed),
            ("1=500 2=- 1=9 2=100", "1", "2", Passed),
            // The leader has gone on.
            ("2=100 3=-", "1", "2", Passed),
            ("2=30 3=30 4=30", "1", "2", until(10)),
            ("2=30 3=- 4=70", "1", "2", Passed),
            ("2=30 3=-", "1", "2", NotReady),
            ("1=500 3=99", "1", "2", until(1)),
            ("1=500 3=100", "1", "2", Passed),
            // The manifest changes, and the version does not.
            ("2=500", "2", "2x", behind("2")),
            ("2=500 2x=1", "2", "2x", until(99)),
            ("2=500 2x=- 2=500", "2", "2x", Failed),
            ("2=500 2x=- 2=500", "1", "2", Passed),
            ("a=500 b=100", "a", "b", Passed),
            ("a=500", "a", "b", behind("a")),
            ("a=500 b=50 c=50", "a", "b", Passed),
            ("a=500 c=500", "a", "b", behind("c")),
        ] {
            assert_eq!(
                standing(&leader(steps), from, to, true),
                expected,
                "{steps}: {to}"
            );
        }
        assert_eq!(
            standing(&leader("2=99 3=500"), "1", "2", false),
            behind("3")
        );
        assert_eq!(standing(&leader("2=100 3=0"), "1", "2", false), Passed);

        let mut status = leader("2=500");
        status["addons"][0]["health"] = json!("Unhealthy");
        assert_eq!(standing(&status, "1", "2", true), NotReady);
        status["addons"][0]["name"] = json!("b");
        assert_eq!(standing(&status, "1", "2", true), Standing::LacksAddon);
    }

    #[test]
    fn a_status_that_is_old_or_is_none_says_nothing() {
        let at = |minutes| NOW + SignedDuration::from_mins(minutes);
        let text = leader("1=0").to_string();
        let utf16 = text.encode_utf16().flat_map(u16::to_le_bytes);
        let utf16 = Vec::from_iter([0xFF, 0xFE].into_iter().chain(utf16));
        for (bytes, minutes, expected) in [
            (text.as_bytes(), 15, ""),
            (&utf16, 0, ""),
            (text.as_bytes(), 16, "over 15 minutes ago"),
            (text.as_bytes(), -16, "check both clocks"),
            (&text.as_bytes()[..50], 0, "is not what"),
            (b"", 0, "is not what"),
            (b"{\"time\": \"secret\"}", 0, "is not what"),
            (
                b"{\"ready\": true, \"cluster\": \"\", \"addons\": []}",
                0,
                "is not what",
            ),
        ] {
            let error = LeaderStatus::parse(bytes, at(minutes))
                .err()
                .unwrap_or_default();
            assert_eq!(error.is_empty(), expected.is_empty(), "{error}");
            assert!(
                error.contains(expected) && !error.contains("secret"),
                "{error}"
            );
        }
    }
}

//! `kubernetesVersion` ranges.
//!
//! They mean exactly what they mean to kOps, oddities included, so that both programs choose the
//! same entry of a channel. A range that does not mean what it seems to carries a note.

use std::cmp::Ordering;

use semver::Version;

use crate::k8s::text::shortened;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct RangeError(String);

/// The default holds every version.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Range {
    /// One must hold, with all of its bounds.
    alternatives: Vec<Vec<Bound>>,
    /// `|| ||` follows the alternatives. kOps fails on it only if none of them holds.
    broken_off: bool,
    surprise: Option<&'static str>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Bound {
    /// How a version may compare with `version`.
    allowed: &'static [Ordering],
    version: Version,
}

const BELOW: &[Ordering] = &[Ordering::Less];
const AT_MOST: &[Ordering] = &[Ordering::Less, Ordering::Equal];
const EXACTLY: &[Ordering] = &[Ordering::Equal];
const EXCEPT: &[Ordering] = &[Ordering::Less, Ordering::Greater];
const AT_LEAST: &[Ordering] = &[Ordering::Greater, Ordering::Equal];
const ABOVE: &[Ordering] = &[Ordering::Greater];

impl Range {
    pub fn parse(text: &str) -> Result<Self, RangeError> {
        let mut range = Self::default();
        if text.is_empty() {
            return Ok(range);
        }
        let mut words = words(text);
        if words.iter().any(|word| word.len() == 1) {
            range.surprise = Some(
                "a character that stands alone, such as `|` or `-`, is ignored, and the bounds on both sides must hold",
            );
            words.retain(|word| word.len() > 1);
        }
        if [words.first(), words.last()]
            .iter()
            .any(|end| end.is_none_or(|word| word == "||"))
        {
            return Err(RangeError("a version is missing".into()));
        }
        for alternative in words.split(|word| word == "||") {
            let mut bounds = Vec::new();
            for word in alternative {
                bounds.extend(range.bounds(word).ok_or_else(|| {
                    RangeError(format!(
                        "{:?} is not a comparison with a version of three numbers",
                        shortened(word, 60)
                    ))
                })?);
            }
            if bounds.is_empty() {
                range.broken_off = true;
                range.surprise = Some("nothing after `|| ||` can be read");
            } else if !range.broken_off {
                range.alternatives.push(bounds);
            }
        }
        Ok(range)
    }

    pub fn matches(&self, version: &Version) -> bool {
        let holds = |bound: &Bound| {
            bound
                .allowed
                .contains(&version.cmp_precedence(&bound.version))
        };
        self.alternatives.is_empty()
            || self
                .alternatives
                .iter()
                .any(|bounds| bounds.iter().all(holds))
    }

    /// Whether a version that does not match is an error, and not merely outside the range.
    pub fn is_broken_off(&self) -> bool {
        self.broken_off
    }

    /// How the range differs from what its author is likely to have meant.
    pub fn surprise(&self) -> Option<&'static str> {
        self.surprise
    }

    /// The versions at which the answer of `matches` can change.
    pub fn edges(&self) -> impl Iterator<Item = Version> {
        self.alternatives.iter().flatten().flat_map(|bound| {
            let Version {
                major,
                minor,
                patch,
                ..
            } = bound.version;
            [patch, patch.saturating_add(1)].map(|patch| Version::new(major, minor, patch))
        })
    }

    fn bounds(&mut self, word: &str) -> Option<Vec<Bound>> {
        let (operator, version) = word.split_at(word.find(|c: char| c.is_ascii_digit())?);
        let allowed = match operator.trim() {
            "" | "=" | "==" => Some(EXACTLY),
            "!" | "!=" => Some(EXCEPT),
            "<" => Some(BELOW),
            "<=" => Some(AT_MOST),
            ">" => Some(ABOVE),
            ">=" => Some(AT_LEAST),
            _ => None,
        };
        let bound = |allowed, version| Bound { allowed, version };
        if !word.contains('x') {
            return Some(vec![bound(allowed?, version.parse().ok()?)]);
        }
        let (first, past) = wildcard(version)?;
        if version.ends_with(".x.x") {
            self.surprise = Some("`1.x.x` means `1.0.x`; write `1.x`");
        }
        Some(match allowed {
            Some(BELOW) => vec![bound(BELOW, first)],
            Some(AT_LEAST) => vec![bound(AT_LEAST, first)],
            Some(AT_MOST) => vec![bound(BELOW, past?)],
            Some(ABOVE) => vec![bound(AT_LEAST, past?)],
            Some(EXACTLY) => vec![bound(AT_LEAST, first), bound(BELOW, past?)],
            Some(_) => {
                self.surprise =
                    Some("`!=` with a wildcard matches nothing; write `<1.30.x || >1.30.x`");
                vec![bound(BELOW, first), bound(AT_LEAST, past?)]
            }
            None => {
                self.surprise =
                    Some("a wildcard after `~`, `^` or `v` matches only its first version");
                vec![bound(EXACTLY, first)]
            }
        })
    }
}

/// Splits at spaces, except those after an operator.
fn words(text: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    for piece in text.split(' ').filter(|piece| !piece.is_empty()) {
        match words.last_mut() {
            Some(word) if word.ends_with(['<', '>', '=']) => word.push_str(piece),
            _ => words.push(piece.to_owned()),
        }
    }
    words
}

/// The first version that `1.x` or `1.30.x` covers, and the first past it.
fn wildcard(text: &str) -> Option<(Version, Option<Version>)> {
    let mut lowest = text.replacen(".x.x", ".x", 1).replacen(".x", ".0", 1);
    if lowest.split('.').count() == 2 {
        lowest.push_str(".0");
    }
    let first: Version = lowest.parse().ok()?;
    let past = match text.split('.').collect::<Vec<_>>()[..] {
        [_, "x"] => Some(Version::new(first.major.checked_add(1)?, 0, 0)),
        [_, _, "x"] => Some(Version::new(first.major, first.minor.checked_add(1)?, 0)),
        _ => None,
    };
    Some((first, past))
}

/// A server's `gitVersion`, without its pre-release and build: `v1.30.2-gke.100` is 1.30.2.
pub fn server_version(git_version: &str) -> Result<Version, RangeError> {
    let version = loose_version(git_version).ok_or_else(|| {
        RangeError(format!(
            "{:?} is not a Kubernetes version",
            shortened(git_version, 60)
        ))
    })?;
    Ok(Version::new(version.major, version.minor, version.patch))
}

/// A version as people write it: with a `v`, or with fewer than three numbers.
pub fn loose_version(text: &str) -> Option<Version> {
    let text = text.trim().trim_start_matches('v');
    let (numbers, suffix) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
    let mut numbers = numbers.split('.').map(str::parse::<u64>);
    let mut next = || numbers.next().unwrap_or(Ok(0)).ok();
    let major = next()?;
    let minor = next()?;
    let patch = next()?;
    if numbers.next().is_some() {
        return None;
    }
    let whole = format!("{major}.{minor}.{patch}{suffix}").parse();
    Some(whole.unwrap_or(Version::new(major, minor, patch)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn ranges_hold_what_they_hold_for_kops() {
        for (text, inside, outside, surprising) in [
            (">= 1.31.0 <1.34.0", "v1.31.0-rc.0", "v1.34.0-rc.0", false),
            ("<1.20.0 || 1.33.x !1.33.2", "1.33.7+k0s", "1.33.2", false),
            ("1.31.2", "1.31.2", "1.31.3", false),
            (">1.31.x", "1.32", "1.31.99", false),
            ("<=1.x", "1.99.0", "2.0.0", false),
            ("1.x.x", "1.0.9", "1.33.0", true),
            ("^1.31.x", "1.31.0", "1.31.1", true),
            (">1.20.0 | >1.30.0", "1.31.0", "1.21.0", true),
        ] {
            let range = Range::parse(text).unwrap();
            assert!(range.matches(&server_version(inside).unwrap()), "{text}");
            assert!(!range.matches(&server_version(outside).unwrap()), "{text}");
            assert_eq!(range.surprise().is_some(), surprising, "{text}");
        }
    }

    #[test]
    fn other_grammars_are_refused() {
        for text in [
            " ",
            "*",
            ">=1.31",
            "^1.31.0",
            ">1.2.0, <1.9.0",
            "1.2.0 ||",
            "1.18446744073709551615.x",
        ] {
            assert!(Range::parse(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn the_answer_changes_only_at_an_edge(
            text in "(<|<=|>|>=|!=|)1\\.[0-3]\\.[0-2x]( (\\|\\| )?(<|<=|>|>=|!=|)1\\.[0-3]\\.[0-2x]){0,3}",
            minor in 0..5_u64,
            patch in 0..4_u64,
        ) {
            let range = Range::parse(&text).unwrap();
            let version = Version::new(1, minor, patch);
            let edge = range.edges().filter(|edge| *edge <= version).max();
            prop_assert_eq!(range.matches(&version), range.matches(&edge.unwrap_or(Version::new(0, 0, 0))));
        }
    }
}

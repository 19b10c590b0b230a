//! Label selectors, in the API server's syntax and with its meaning.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::Value;

use crate::k8s::names::{is_label_key, is_label_value};
use crate::k8s::text::shortened;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a requirement such as `key=value`, `key!=value`, `key in (a,b)` or `!key`")]
pub struct SelectorError(String);

/// Requirements that must all hold. With none, everything matches.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LabelSelector(BTreeSet<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Requirement {
    key: String,
    test: Test,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Test {
    In(BTreeSet<String>),
    NotIn(BTreeSet<String>),
    Exists,
    Absent,
    Above(i64),
    Below(i64),
}

impl LabelSelector {
    pub fn parse(text: &str) -> Result<Self, SelectorError> {
        if text.trim_ascii().is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        text.split(|c| {
            in_set = c == '(' || (in_set && c != ')');
            c == ',' && !in_set
        })
        .map(str::trim_ascii)
        .map(|term| {
            Requirement::parse(term).ok_or_else(|| SelectorError(shortened(term, 100).into()))
        })
        .collect::<Result<_, _>>()
        .map(Self)
    }

    /// Reads `{matchLabels, matchExpressions}`. `None` if that is empty or malformed.
    pub fn from_object(selector: &Value) -> Option<Self> {
        let present = |key| selector.get(key).filter(|value| !value.is_null());
        let mut requirements = BTreeSet::new();
        if let Some(labels) = present("matchLabels") {
            for (key, value) in labels.as_object()? {
                let test = Test::In(set([value.as_str()?]));
                requirements.insert(Requirement::new(key, test)?);
            }
        }
        if let Some(expressions) = present("matchExpressions") {
            for expression in expressions.as_array()? {
                requirements.insert(Requirement::from_expression(expression)?);
            }
        }
        (!requirements.is_empty()).then_some(Self(requirements))
    }

    /// The requirements that all of `selectors` share, so it matches whatever any of them does.
    pub fn common<'a>(selectors: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut selectors = selectors.into_iter();
        let first = selectors.next().cloned().unwrap_or_default();
        selectors.fold(first, |shared, next| Self(&shared.0 & &next.0))
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.iter().all(|Requirement { key, test }| {
            let value = labels.get(key);
            let number = || value?.parse::<i64>().ok();
            match test {
                Test::In(values) => value.is_some_and(|value| values.contains(value)),
                Test::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
                Test::Exists => value.is_some(),
                Test::Absent => value.is_none(),
                Test::Above(bound) => number().is_some_and(|number| number > *bound),
                Test::Below(bound) => number().is_some_and(|number| number < *bound),
            }
        })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether it asks for some label to have a given value, as one that marks an owner does.
    pub fn names_a_value(&self) -> bool {
        self.0
            .iter()
            .any(|requirement| matches!(requirement.test, Test::In(_)))
    }
}

impl Requirement {
    fn new(key: &str, test: Test) -> Option<Self> {
        let values_are_valid = match &test {
            Test::In(values) | Test::NotIn(values) => {
                !values.is_empty() && values.iter().all(|value| is_label_value(value))
            }
            _ => true,
        };
        let key = key.to_owned();
        (is_label_key(&key) && values_are_valid).then_some(Self { key, test })
    }

    fn parse(term: &str) -> Option<Self> {
        if let Some(key) = term.strip_prefix('!') {
            return Self::new(key.trim_ascii(), Test::Absent);
        }
        let key_end = term.find(|c: char| c.is_ascii_whitespace() || "=!<>".contains(c));
        let (key, rest) = term.split_at(key_end.unwrap_or(term.len()));
        let after = |operator| Some(rest.trim_ascii().strip_prefix(operator)?.trim_ascii());
        let listed = |list: &str| {
            let values = list.strip_prefix('(')?.strip_suffix(')')?.split(',');
            Some(set(values.map(str::trim_ascii)))
        };
        let number = |text: &str| text.parse().ok().filter(|_| is_label_value(text));
        let test = if rest.is_empty() {
            Test::Exists
        } else if let Some(value) = after("==").or(after("=")) {
            Test::In(set([value]))
        } else if let Some(value) = after("!=") {
            Test::NotIn(set([value]))
        } else if let Some(list) = after("in") {
            Test::In(listed(list)?)
        } else if let Some(list) = after("notin") {
            Test::NotIn(listed(list)?)
        } else if let Some(bound) = after(">") {
            Test::Above(number(bound)?)
        } else {
            Test::Below(number(after("<")?)?)
        };
        Self::new(key, test)
    }

    fn from_expression(expression: &Value) -> Option<Self> {
        let values = || {
            let values = expression["values"].as_array()?.iter();
            values
                .map(|value| value.as_str().map(str::to_owned))
                .collect::<Option<_>>()
        };
        let test = match expression["operator"].as_str()? {
            "In" => Test::In(values()?),
            "NotIn" => Test::NotIn(values()?),
            "Exists" => Test::Exists,
            "DoesNotExist" => Test::Absent,
            _ => return None,
        };
        Self::new(expression["key"].as_str()?, test)
    }
}

fn set<'a>(values: impl IntoIterator<Item = &'a str>) -> BTreeSet<String> {
    values.into_iter().map(str::to_owned).collect()
}

impl serde::Serialize for LabelSelector {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for LabelSelector {
    fn deserialize<D: serde::Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(reader)?).map_err(serde::de::Error::custom)
    }
}

impl fmt::Display for LabelSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms: Vec<_> = self.0.iter().map(Requirement::to_string).collect();
        f.write_str(&terms.join(","))
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = &self.key;
        let list = |values: &BTreeSet<String>| Vec::from_iter(values.iter().cloned()).join(",");
        match &self.test {
            Test::In(values) if values.len() == 1 => write!(f, "{key}={}", list(values)),
            Test::NotIn(values) if values.len() == 1 => write!(f, "{key}!={}", list(values)),
            Test::In(values) => write!(f, "{key} in ({})", list(values)),
            Test::NotIn(values) => write!(f, "{key} notin ({})", list(values)),
            Test::Exists => write!(f, "{key}"),
            Test::Absent => write!(f, "!{key}"),
            Test::Above(bound) => write!(f, "{key}>{bound}"),
            Test::Below(bound) => write!(f, "{key}<{bound}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use serde_json::json;

    use super::*;

    fn selector(text: &str) -> LabelSelector {
        LabelSelector::parse(text).unwrap()
    }

    #[test]
    fn each_operator_has_the_servers_meaning() {
        let labels = [("a.io/app", "web"), ("rank", "7"), ("blank", "")];
        let labels = labels.map(|(key, value)| (key.into(), value.into())).into();
        for text in [
            "",
            " a.io/app == web , rank",
            "blank=",
            "other!=x",
            "rank in (6, 7),!other",
            "other notin (x)",
            "rank>6,rank<8",
        ] {
            assert!(selector(text).matches(&labels), "{text}");
        }
        for text in [
            "app=web",
            "other=",
            "rank!=7",
            "rank notin(7,8)",
            "!blank",
            "a.io/app>1",
            "rank,other",
        ] {
            assert!(!selector(text).matches(&labels), "{text}");
        }
    }

    #[test]
    fn a_malformed_selector_is_never_taken_for_a_wider_one() {
        for text in [
            ",", "a=b,", "=b", "a=b c", "a: b", "a in (b", "a in b", "!a=b", "a=b=c", "a>x",
            "a=b&c", "!",
        ] {
            assert!(LabelSelector::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_workloads_selector_is_read_whole_or_not_at_all() {
        let with =
            |expression| json!({"matchLabels": {"a": "b"}, "matchExpressions": [expression]});
        let good = with(json!({"key": "c", "operator": "NotIn", "values": ["e", "d"]}));
        assert_eq!(
            LabelSelector::from_object(&good),
            Some(selector("a=b,c notin (d,e)"))
        );
        for bad in [
            json!({}),
            json!("a=b"),
            with(json!(1)),
            with(json!({"key": "c", "operator": "In", "values": []})),
        ] {
            assert_eq!(LabelSelector::from_object(&bad), None, "{bad}");
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn printing_and_sharing_keep_the_meaning(
            terms in prop::collection::vec("![ab]|[ab](|=[12]?|!=[12]|[<>]1| (not)?in \\([12]?,[12]\\))", 3),
            labels in prop::collection::btree_map("[ab]", "[12]?", 0..3),
        ) {
            let one = selector(&terms[..2].join(","));
            let other = selector(&terms[1..].join(","));
            prop_assert_eq!(&selector(&one.to_string()), &one);
            let common = LabelSelector::common([&one, &other]);
            prop_assert!(!common.is_empty());
            prop_assert!(common.matches(&labels) || !(one.matches(&labels) || other.matches(&labels)));
        }
    }
}

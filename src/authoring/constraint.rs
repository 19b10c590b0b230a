//! Version constraints as Helm reads them, such as a chart's `kubeVersion`.
//!
//! They are not an entry's `kubernetesVersion`: here `1.30` is all of 1.30, and `^`, `~`, `,` and
//! ` - ` have a meaning.

use std::sync::LazyLock;

use regex::Regex;
use semver::{Prerelease, Version};

/// One alternative must hold, with all of its terms.
pub struct Constraint(Vec<Vec<Term>>);

struct Term {
    operator: String,
    /// With zeros for the numbers that are left open.
    version: Version,
    /// How many numbers come before the first that is missing or a wildcard.
    numbers: usize,
}

static TERM: LazyLock<Regex> = LazyLock::new(|| {
    let version = r"v?([0-9xX*]+(?:\.[0-9xX*]+){0,2})(?:-([0-9A-Za-z.-]+))?(?:\+[0-9A-Za-z.-]+)?";
    Regex::new(&format!(r"^(!=|>=|=>|<=|=<|~>|[=<>~^]|) ?{version}")).expect("a valid pattern")
});

impl Constraint {
    /// `None` for what Helm cannot read either.
    pub fn parse(text: &str) -> Option<Self> {
        let text = Vec::from_iter(text.split_whitespace()).join(" ");
        let alternatives = text.split("||").map(|it| terms(it.trim()));
        alternatives.collect::<Option<_>>().map(Self)
    }

    /// A pre-release is judged by its place in the order of versions.
    pub fn allows(&self, version: &Version) -> bool {
        let mut alternatives = self.0.iter();
        alternatives.any(|terms| terms.iter().all(|term| term.allows(version)))
    }
}

fn terms(mut rest: &str) -> Option<Vec<Term>> {
    let mut terms = Vec::new();
    loop {
        let mut term = Term::take(&mut rest)?;
        if let Some(after) = rest.strip_prefix(" - ") {
            rest = after;
            let mut last = Term::take(&mut rest)?;
            if !term.operator.is_empty() || !last.operator.is_empty() {
                return None;
            }
            term.operator = ">=".to_owned();
            last.operator = "<=".to_owned();
            terms.push(last);
        }
        terms.push(term);
        if rest.is_empty() {
            return Some(terms);
        }
        let next = rest.trim_start();
        let next = next.strip_prefix(',').unwrap_or(next).trim_start();
        if next.len() == rest.len() {
            return None;
        }
        rest = next;
    }
}

impl Term {
    fn take(rest: &mut &str) -> Option<Self> {
        let text = *rest;
        let found = TERM.captures(text)?;
        *rest = &text[found[0].len()..];
        let given = found[2].split('.');
        let given = given.take_while(|it| !matches!(*it, "x" | "X" | "*"));
        let numbers: Vec<u64> = given.map(|it| it.parse().ok()).collect::<Option<_>>()?;
        let number = |index| numbers.get(index).copied().unwrap_or(0);
        let mut version = Version::new(number(0), number(1), number(2));
        version.pre = Prerelease::new(found.get(3).map_or("", |it| it.as_str())).ok()?;
        Some(Self {
            operator: found[1].to_owned(),
            version,
            numbers: numbers.len(),
        })
    }

    fn allows(&self, version: &Version) -> bool {
        let parts = |it: &Version| [it.major, it.minor, it.patch];
        let (own, given) = (parts(&self.version), parts(version));
        let by_first = |count: usize| given[..count].cmp(&own[..count]);
        let exactly = version.cmp_precedence(&self.version);
        let order = match self.numbers {
            1 | 2 => by_first(self.numbers),
            _ => exactly,
        };
        let is_within = |count| exactly.is_ge() && by_first(count).is_eq();
        match self.operator.as_str() {
            // Helm compares the pre-releases too, so `!=1.34-0` rules out no release.
            "!=" if self.numbers == 2 => order.is_ne() || version.pre != self.version.pre,
            "!=" => order.is_ne(),
            ">" => order.is_gt(),
            "<" => exactly.is_lt(),
            ">=" | "=>" => exactly.is_ge(),
            "<=" | "=<" => order.is_le(),
            "^" if own[0] > 0 || self.numbers == 1 => is_within(1),
            "^" if own[1] > 0 || self.numbers == 2 => is_within(2),
            "^" => is_within(3),
            "~" | "~>" if self.numbers == 3 && own == [0; 3] => true,
            "~" | "~>" => is_within(self.numbers.min(2)),
            _ if self.numbers == 3 => exactly.is_eq(),
            _ => is_within(self.numbers),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn constraints_allow_what_they_allow_for_helm() {
        for (text, inside, outside) in [
            ("<1.35.0-0", "1.34.9", "1.35.0"),
            (">= 1.21.0-0", "1.21.0", "1.20.9"),
            (">=v1.23-0", "1.23.0", "1.22.0"),
            ("^1.8.0-0", "1.36.0", "2.0.0"),
            ("^0.2.3", "0.2.9", "0.3.0"),
            ("~1.30.2", "1.30.9", "1.31.0"),
            ("~1", "1.31.0", "2.0.0"),
            ("1.30", "1.30.4", "1.31.0"),
            ("1.30.x || 1.32.*", "1.32.1", "1.31.0"),
            ("=1.30.1", "1.30.1", "1.30.2"),
            ("<=1.34", "1.34.9", "1.35.0"),
            ("<=1.34.0", "1.34.0", "1.34.1"),
            (">1.34", "1.35.0", "1.34.9"),
            ("!=1.34", "1.35.0", "1.34.2"),
            ("1.28 - 1.34", "1.34.5", "1.35.0"),
            ("1.28.0-0 - 1.34.x-0", "1.28.0", "1.27.0"),
            (">=1.28, <1.35", "1.34.0", "1.35.0"),
            (" >= 1.28.0\t< 1.35.0 ||>=1.36", "1.36.0", "1.35.0"),
        ] {
            let constraint = Constraint::parse(text).expect(text);
            assert!(constraint.allows(&inside.parse().unwrap()), "{text}");
            assert!(!constraint.allows(&outside.parse().unwrap()), "{text}");
        }
        assert!(
            Constraint::parse("*")
                .unwrap()
                .allows(&Version::new(1, 36, 0))
        );
        for text in ["", "latest", ">=", "1.2.3.4", ">1<2", "1 ||", "==1", "1,"] {
            assert!(Constraint::parse(text).is_none(), "{text}");
        }
    }
}

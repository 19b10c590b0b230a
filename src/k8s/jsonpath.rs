//! JSONPath queries, written as RFC 9535 (`$.a['k8s-app']`) or as kubectl has them (`{.a.k8s-app}`).

use std::iter::Peekable;
use std::str::Chars;

use jsonpath_rust::parser::model::JpQuery;
use jsonpath_rust::parser::parse_json_path;
use jsonpath_rust::query::js_path_process;
use serde_json::Value;

// The parser recurses and backtracks at each level of nesting, and each union or descent
// multiplies the nodes to visit, so a short path could otherwise take the stack or hours.
const MAX_BYTES: usize = 1024;
const MAX_NESTING: usize = 6;
pub const MAX_COMMAS: usize = 8;
const MAX_DESCENTS: usize = 2;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PathError {
    #[error("it is longer than {MAX_BYTES} bytes")]
    TooLong,
    #[error(
        "it is too complex: the limits are {MAX_NESTING} levels of brackets, {MAX_COMMAS} commas \
         and {MAX_DESCENTS} uses of `..`"
    )]
    TooComplex,
    #[error("it is neither RFC 9535 (`$.status.phase`) nor kubectl's form (`{{.status.phase}}`)")]
    Syntax,
}

#[derive(Clone, Debug)]
pub struct Path(JpQuery);

impl Path {
    pub fn parse(text: &str) -> Result<Self, PathError> {
        if text.len() > MAX_BYTES {
            return Err(PathError::TooLong);
        }
        parse_json_path(&standard_form(text)?)
            .map(Self)
            .map_err(|_| PathError::Syntax)
    }

    pub fn select<'a>(&self, root: &'a Value) -> Vec<&'a Value> {
        let found = js_path_process(&self.0, root).unwrap_or_default();
        found.into_iter().map(|node| node.val).collect()
    }
}

/// Rewrites kubectl's form as RFC 9535, whose own paths keep their meaning, and enforces the limits.
fn standard_form(text: &str) -> Result<String, PathError> {
    let text = text.trim();
    let bare = text
        .strip_prefix('{')
        .and_then(|rest| rest.strip_suffix('}'))
        .map_or(text, str::trim);
    let segments = match bare.strip_prefix(['$', '@']) {
        Some(segments) => segments,
        None if bare.starts_with(['.', '[']) => bare,
        None => return Err(PathError::Syntax),
    };

    let mut path = String::from("$");
    if bare == "." {
        return Ok(path);
    }
    let mut nesting = 0_usize;
    let mut commas = 0;
    let mut descents = 0;
    let mut rest = segments.chars().peekable();
    while let Some(c) = rest.next() {
        match c {
            '\'' | '"' => copy_string(c, &mut rest, &mut path),
            '.' => {
                if rest.next_if_eq(&'.').is_some() {
                    descents += 1;
                    path.push_str("..");
                }
                copy_member(&mut rest, &mut path)?;
            }
            // Taken whole, so that the point in `1.5` does not start a member's name.
            '0'..='9' => {
                path.push(c);
                path.extend(std::iter::from_fn(|| {
                    rest.next_if(|c| c.is_ascii_digit() || *c == '.')
                }));
            }
            _ => {
                match c {
                    '[' | '(' => nesting += 1,
                    ']' | ')' => nesting = nesting.saturating_sub(1),
                    ',' => commas += 1,
                    _ => {}
                }
                path.push(c);
            }
        }
        if nesting > MAX_NESTING || commas > MAX_COMMAS || descents > MAX_DESCENTS {
            return Err(PathError::TooComplex);
        }
    }
    Ok(path)
}

/// Copies a quoted string whose opening `quote` was just read. kubectl's `\.` becomes a dot.
fn copy_string(quote: char, rest: &mut Peekable<Chars>, path: &mut String) {
    path.push(quote);
    while let Some(c) = rest.next() {
        if c == '\\' {
            if rest.peek() != Some(&'.') {
                path.push(c);
            }
            path.extend(rest.next());
            continue;
        }
        path.push(c);
        if c == quote {
            return;
        }
    }
}

/// Copies what follows a dot as a bracketed selector, in which `-` and `/` are allowed.
fn copy_member(rest: &mut Peekable<Chars>, path: &mut String) -> Result<(), PathError> {
    if rest.peek() == Some(&'[') {
        return Ok(());
    }
    if rest.next_if_eq(&'*').is_some() {
        path.push_str("[*]");
        return Ok(());
    }
    let mut name = String::new();
    while let Some(c) = rest.next_if(|c| !c.is_whitespace() && !".,[](){}$@=!<>&|".contains(*c)) {
        name.extend(if c == '\\' { rest.next() } else { Some(c) });
    }
    if name.is_empty() || name.contains(['\'', '"', '\\']) {
        return Err(PathError::Syntax);
    }
    path.extend(["['", &name, "']"]);
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn sample() -> Value {
        json!({
            "labels": {"k8s-app": "dns", "example.com/tier": "web"},
            "status": {"phase": "Up", "parts": [
                {"name": "a.b", "load": 1.25, "is-up": true},
                {"name": "c", "load": 2},
            ]},
        })
    }

    #[test]
    fn both_forms_select() {
        for (path, selected) in [
            ("$.status.phase", json!(["Up"])),
            ("{.status.phase}", json!(["Up"])),
            (" { $.status.phase } ", json!(["Up"])),
            (".status.absent", json!([])),
            ("{.labels.k8s-app}", json!(["dns"])),
            (r"{.labels.example\.com/tier}", json!(["web"])),
            (r"{.labels['example\.com/tier']}", json!(["web"])),
            ("$.labels['example.com/tier']", json!(["web"])),
            ("{.labels.*}", json!(["web", "dns"])),
            ("{..name}", json!(["a.b", "c"])),
            ("{.status.parts.[-1].name}", json!(["c"])),
            (r#"{.status.parts[?(@.name=="a.b")].load}"#, json!([1.25])),
            ("{.status.parts[?(@.is-up==true)].name}", json!(["a.b"])),
            ("$.status.parts[?@.load > 1.5 && @.name].name", json!(["c"])),
            ("$.status.parts[?match(@.name, 'a.*')].load", json!([1.25])),
            ("$[?@.phase == 'Up'].phase", json!(["Up"])),
            ("{.}", json!([sample()])),
        ] {
            let found = json!(Path::parse(path).unwrap().select(&sample()));
            assert_eq!(found, selected, "{path}");
        }
    }

    #[test]
    fn bad_paths_are_refused() {
        let nested = format!("$[?{}@.a{}]", "(".repeat(400), ")".repeat(400));
        for (path, error) in [
            ("", PathError::Syntax),
            ("{}", PathError::Syntax),
            ("status.phase", PathError::Syntax),
            ("$.status.", PathError::Syntax),
            ("{.a", PathError::Syntax),
            ("{.a}{.b}", PathError::Syntax),
            ("$.a[?(@.b = 1)]", PathError::Syntax),
            ("$.a == 'b'", PathError::Syntax),
            ("$[99999999999999999999]", PathError::Syntax),
            (&nested, PathError::TooComplex),
            ("$..*..*..*", PathError::TooComplex),
            (&"[*,*]".repeat(40), PathError::TooComplex),
            (&".a".repeat(100_000), PathError::TooLong),
        ] {
            assert_eq!(Path::parse(path).unwrap_err(), error, "{path:.40}");
        }
    }

    #[test]
    fn the_longest_paths_fit_the_stack() {
        for path in [
            ".a".repeat(MAX_BYTES / 2),
            format!("$[?@{}]", "&&@".repeat(MAX_BYTES / 3 - 2)),
            format!("${}{}", "[?@".repeat(MAX_NESTING), "]".repeat(MAX_NESTING)),
        ] {
            assert!(Path::parse(&path).unwrap().select(&json!({})).is_empty());
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            cases: 2000,
            ..ProptestConfig::default()
        })]

        #[test]
        fn no_path_panics(path in concat!(
            r#"(\.status|\.parts|\.\.|\.\*|\.é|\[(-?[0-9]{0,17}:?){1,3}\]|\['(é|\\.|\\u00e9|"|)'\]"#,
            r#"|\[\?!?(@|@\.name|\$|length\(@\)|value\(@\.\*\)|(match|search|in)\(@\.name,'[(a*\\]{0,3}'\))"#,
            r#"((==|<|&&)(@|1e999|-0|'é'|null|count\(@\)))?\]|[\[\]()'"\\{}, ]){1,4}"#,
        )) {
            if let Ok(path) = Path::parse(&path) {
                prop_assert!(path.select(&sample()).len() < 1000);
            }
        }
    }
}

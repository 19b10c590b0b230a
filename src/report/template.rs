//! kubectl's JSONPath templates, as in `{range .items[*]}{.name}{"\n"}{end}`.

use serde_json::Value;

use crate::k8s::jsonpath::{MAX_COMMAS, Path, PathError};
use crate::k8s::text::{printable, shortened};

const MAX_RANGE_DEPTH: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TemplateError {
    #[error("the template is empty; try `jsonpath={{.ready}}`")]
    Empty,
    #[error("a `{{` is not closed")]
    Unclosed,
    #[error("an `{{end}}` has no `{{range}}`")]
    StrayEnd,
    #[error("ranges are nested more than {MAX_RANGE_DEPTH} deep")]
    TooDeep,
    #[error("{0} is not a well-formed string")]
    BadString(String),
    #[error("`{{{0}}}` is not a usable path: {1}")]
    BadPath(String, PathError),
}

#[derive(Clone, Debug)]
pub struct Template(Vec<Piece>);

#[derive(Clone, Debug)]
enum Piece {
    Text(String),
    Values(Vec<Path>),
    Range(Vec<Path>, Vec<Piece>),
}

impl Template {
    pub fn parse(mut text: &str) -> Result<Self, TemplateError> {
        if text.is_empty() {
            return Err(TemplateError::Empty);
        }
        parse_pieces(&mut text, 0).map(Self)
    }

    /// As with kubectl, a path that selects nothing prints nothing, and no newline is added.
    pub fn render(&self, root: &Value) -> String {
        render(&self.0, root)
    }
}

/// Reads up to the `{end}` of the enclosing range, or to the end of the text.
fn parse_pieces(rest: &mut &str, depth: usize) -> Result<Vec<Piece>, TemplateError> {
    if depth > MAX_RANGE_DEPTH {
        return Err(TemplateError::TooDeep);
    }
    let mut pieces = Vec::new();
    while let Some((text, opened)) = rest.split_once('{') {
        pieces.push(Piece::Text(text.to_owned()));
        let (action, after) = split_outside(opened, '}').ok_or(TemplateError::Unclosed)?;
        *rest = after;
        let action = action.trim();
        if action == "end" {
            return (depth > 0).then_some(pieces).ok_or(TemplateError::StrayEnd);
        }
        pieces.push(if let Some(over) = action.strip_prefix("range") {
            Piece::Range(paths(over.trim())?, parse_pieces(rest, depth + 1)?)
        } else if action.starts_with(['"', '\'']) {
            let bad = || TemplateError::BadString(action.to_owned());
            Piece::Text(unquoted(action).ok_or_else(bad)?)
        } else {
            Piece::Values(paths(action)?)
        });
    }
    pieces.push(Piece::Text(std::mem::take(rest).to_owned()));
    Ok(pieces)
}

/// Splits at the first `mark` that is outside quotes and brackets.
fn split_outside(text: &str, mark: char) -> Option<(&str, &str)> {
    let (mut quote, mut escaped, mut depth) = (None, false, 0_usize);
    for (at, c) in text.char_indices() {
        match c {
            _ if escaped => escaped = false,
            '\\' => escaped = true,
            _ if quote == Some(c) => quote = None,
            _ if quote.is_some() => {}
            _ if c == mark && depth == 0 => return Some((&text[..at], &text[at + 1..])),
            '"' | '\'' => quote = Some(c),
            '[' | '(' => depth += 1,
            ']' | ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    None
}

fn unquoted(literal: &str) -> Option<String> {
    let quote = literal.chars().next()?;
    let inner = literal.strip_prefix(quote)?.strip_suffix(quote)?;
    let inner = match quote {
        '\'' => inner.replace("\\'", "'").replace('"', "\\\""),
        _ => inner.to_owned(),
    };
    // A shell may have put a real tab or newline there, which JSON does not allow.
    let inner = inner.replace('\n', "\\n").replace('\t', "\\t");
    serde_json::from_str(&format!("\"{inner}\"")).ok()
}

/// One path for each choice of members from the unions. Unlike RFC 9535, kubectl gives all the
/// results of a union's first member before those of its second, and reads `['a.b']` as `.a.b`.
fn paths(expression: &str) -> Result<Vec<Path>, TemplateError> {
    let bad = |error| TemplateError::BadPath(shortened(expression, 80).into_owned(), error);
    if expression.matches(',').count() > MAX_COMMAS {
        return Err(bad(PathError::TooComplex));
    }
    let mut choices = vec![String::new()];
    let mut rest = expression;
    while let Some((before, opened)) = split_outside(rest, '[') {
        let (mut union, after) = split_outside(opened, ']').ok_or(bad(PathError::Syntax))?;
        let mut members = Vec::new();
        while let Some((member, others)) = split_outside(union, ',') {
            members.push(segment(member));
            union = others;
        }
        members.push(segment(union));
        let extend = |member| choices.iter().map(move |it| joined(it, before, member));
        choices = members
            .iter()
            .map(String::as_str)
            .flat_map(extend)
            .collect();
        rest = after;
    }
    let parse = |choice| Path::parse(&format!("{choice}{rest}")).map_err(bad);
    choices.iter().map(parse).collect()
}

fn segment(member: &str) -> String {
    let member = member.trim();
    match member
        .strip_prefix('\'')
        .and_then(|it| it.strip_suffix('\''))
    {
        Some(name) if !name.contains(' ') => format!(".{name}"),
        _ => format!("[{member}]"),
    }
}

/// `.['a']` must not become `..a`, which would mean a descent.
fn joined(start: &str, before: &str, segment: &str) -> String {
    let segment = match segment.strip_prefix('.') {
        Some(name) if before.ends_with('.') => name,
        _ => segment,
    };
    format!("{start}{before}{segment}")
}

fn render(pieces: &[Piece], current: &Value) -> String {
    let select = |paths: &[Path]| -> Vec<&Value> {
        paths.iter().flat_map(|path| path.select(current)).collect()
    };
    let texts = pieces.iter().map(|piece| match piece {
        Piece::Text(text) => text.clone(),
        Piece::Values(paths) => Vec::from_iter(select(paths).into_iter().map(shown)).join(" "),
        Piece::Range(paths, body) => {
            let items = select(paths).into_iter();
            items.map(|item| render(body, item)).collect()
        }
    });
    texts.collect()
}

fn shown(value: &Value) -> String {
    match value {
        Value::String(text) => printable(text).into_owned(),
        other => crate::k8s::text::inert_json(&other.to_string()).into_owned(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The expected texts are what kubectl 1.34 prints for the same data.
    #[test]
    fn templates_print_what_kubectl_prints() {
        let data = json!({"up": true, "none": null, "items": [
            {"name": "a", "n": 1, "tags": ["x", "y"], "labels": {"k8s.io/k8s-app": "dns"}},
            {"name": "b}", "n": 2, "tags": [], "labels": {"tier": "web"}},
        ]});
        for (template, printed) in [
            (r"plain }", "plain }"),
            (r"{.up}/{.absent}/{.none}", "true//null"),
            (r"{$.items[*].name}", "a b}"),
            (r"{ .items[0].tags }", r#"["x","y"]"#),
            (r"{.items[-1:].labels}", r#"{"tier":"web"}"#),
            (r"{..tier}", "web"),
            (r"{.items[0].labels.k8s\.io/k8s-app}", "dns"),
            (r"{.items[0].labels['k8s\.io/k8s-app']}", "dns"),
            (r"{.items[*]['name', 'labels.tier']}", "a b} web"),
            (r"{.items[1,0].n}", "2 1"),
            (r#"{.items[?(@.name=="b}")].n}"#, "2"),
            (r"{.items[?(@.n<2)].name}", "a"),
            (r"{.items[?(@.labels.tier)].n}", "2"),
            (
                r#"{range .items[*]}{.n}{"\t"}{'é'}{"\n"}{end}."#,
                "1\té\n2\té\n.",
            ),
            (
                r"{range .items[*]}[{range .tags[*]}{@},{end}]{end}",
                "[x,y,][]",
            ),
        ] {
            let template = Template::parse(template).expect(template);
            assert_eq!(template.render(&data), printed);
        }
    }

    #[test]
    fn bad_templates_say_what_is_wrong() {
        for (template, error) in [
            ("", "is empty"),
            ("{.a", "not closed"),
            ("{.a[0}", "not closed"),
            ("{.a}{end}", "has no `{range}`"),
            ("{ready}", "`{ready}` is not a usable path"),
            (r#"{"\q"}"#, "not a well-formed string"),
            (&"{range .a}".repeat(10_000), "nested more than"),
            (&format!("{{{}}}", "[0,1]".repeat(64)), "too complex"),
        ] {
            let said = Template::parse(template).unwrap_err().to_string();
            assert!(said.contains(error), "{said}");
        }
    }

    #[test]
    fn selected_text_cannot_drive_a_terminal() {
        let template = Template::parse("{.a} {.b}").unwrap();
        let printed = template.render(&json!({"a": "\u{1b}[2J", "b": ["\u{9b}"]}));
        assert_eq!(printed, r#"\u{1b}[2J ["\u009b"]"#);
    }
}

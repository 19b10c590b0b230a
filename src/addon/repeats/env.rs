//! Variables that a container repeats. The kubelet goes through them in order, and expands `$(NAME)`
//! to the value that the name has at that point.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;

use crate::k8s::object::text_at;

/// Linux starts no program with a longer variable.
const MAX_VALUE_BYTES: usize = 128 * 1024;

/// An earlier value of `name` that cannot be written into the value of `by`, which refers to it.
#[derive(Debug)]
pub struct StillNeeded {
    pub name: String,
    pub by: String,
}

/// Leaves one variable of each name, and every name with the value that the kubelet would give it.
/// Returns the names that were repeated.
pub fn keep_last(variables: &mut Vec<Value>) -> Result<BTreeSet<String>, StillNeeded> {
    let mut counts = HashMap::<String, usize>::new();
    for variable in variables.iter() {
        *counts.entry(name_of(variable).to_owned()).or_default() += 1;
    }
    let (mut repeated, mut first) = (BTreeSet::new(), 0);
    while let Some(variable) = variables.get(first) {
        let name = name_of(variable).to_owned();
        let is_repeated = !name.is_empty() && counts.get(&name) > Some(&1);
        let mut later = (first + 1..variables.len()).take_while(|_| is_repeated);
        let Some(next) = later.find(|it| name_of(&variables[*it]) == name) else {
            first += 1;
            continue;
        };
        if variables[next] == *variable && references(value_of(variable)).next().is_none() {
            variables.remove(next);
        } else {
            write_into_users(&mut variables[first..=next])?;
            variables.remove(first);
        }
        counts.entry(name.clone()).and_modify(|count| *count -= 1);
        repeated.insert(name);
    }
    Ok(repeated)
}

fn name_of(variable: &Value) -> &str {
    text_at(variable, "/name")
}

fn value_of(variable: &Value) -> &str {
    text_at(variable, "/value")
}

/// Writes the value of the first variable in the place of the others' references to it.
fn write_into_users(variables: &mut [Value]) -> Result<(), StillNeeded> {
    let Some((first, users)) = variables.split_first_mut() else {
        return Ok(());
    };
    let (name, value) = (name_of(first), value_of(first));
    // A stray `$` could join the text that follows it.
    let mut is_movable = first["valueFrom"].is_null() && !parts(value).any(|it| it == Part::Stray);
    for user in users {
        let uses = references(value_of(user)).filter(|it| *it == name).count();
        if uses > 0 {
            if !is_movable || uses * value.len() > MAX_VALUE_BYTES {
                return Err(StillNeeded {
                    name: name.to_owned(),
                    by: name_of(user).to_owned(),
                });
            }
            let written = parts(value_of(user)).map(|part| match part {
                Part::Reference(it) if it == name => value.to_owned(),
                Part::Reference(it) => format!("$({it})"),
                Part::Text(text) => text.to_owned(),
                Part::Stray => "$".to_owned(),
            });
            user["value"] = written.collect::<String>().into();
        }
        is_movable &= references(value).all(|it| it != name_of(user));
    }
    Ok(())
}

#[derive(PartialEq)]
enum Part<'a> {
    /// It may be the escape `$$`.
    Text(&'a str),
    Reference(&'a str),
    /// A `$` that ends the value, or opens a reference that is never closed.
    Stray,
}

fn parts(mut rest: &str) -> impl Iterator<Item = Part<'_>> {
    std::iter::from_fn(move || {
        let (part, length) = match rest.as_bytes() {
            [] => return None,
            [b'$'] => (Part::Stray, 1),
            [b'$', b'$', ..] => (Part::Text("$$"), 2),
            [b'$', b'(', ..] => match rest.find(')') {
                Some(end) => (Part::Reference(&rest[2..end]), end + 1),
                None => (Part::Stray, 1),
            },
            [_, others @ ..] => {
                let length = 1 + others.iter().take_while(|it| **it != b'$').count();
                (Part::Text(&rest[..length]), length)
            }
        };
        rest = &rest[length..];
        Some(part)
    })
}

fn references(value: &str) -> impl Iterator<Item = &str> {
    parts(value).filter_map(|part| match part {
        Part::Reference(name) => Some(name),
        Part::Text(_) | Part::Stray => None,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The kubelet's `makeEnvironmentVariables` and `expansion.Expand`. `C` comes from an `envFrom`.
    fn environment(variables: &[Value]) -> HashMap<String, String> {
        let mut known = HashMap::from([("C".to_owned(), "from".to_owned())]);
        for variable in variables {
            let (mut rest, mut value) = (
                value_of(variable),
                text_at(variable, "/valueFrom").to_owned(),
            );
            while let Some((before, after)) = rest.split_once('$') {
                value += before;
                let reference = after.strip_prefix('(').and_then(|it| it.split_once(')'));
                rest = after.strip_prefix('$').unwrap_or(after);
                match reference {
                    Some((name, after)) => {
                        value += known.get(name).unwrap_or(&format!("$({name})"));
                        rest = after;
                    }
                    None => value.push('$'),
                }
            }
            known.insert(name_of(variable).to_owned(), value + rest);
        }
        known
    }

    #[test]
    fn every_variable_ends_with_the_value_that_the_kubelet_would_give_it() {
        let pieces = [
            "x", "é", "$(A)", "$(B)", "$(C)", "$$", "$", "(A)", "$(", ")",
        ];
        let (mut random, mut resolved) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..10_000 {
            let variable = |_| {
                let name = ["A", "B", "C"][random.usize(..3)];
                let value = (0..random.u8(..4)).map(|_| pieces[random.usize(..pieces.len())]);
                let value = String::from_iter(value);
                match random.u8(..8) {
                    0 => json!({"name": name, "valueFrom": random.u8(..2).to_string()}),
                    _ => json!({"name": name, "value": value}),
                }
            };
            let declared = Vec::from_iter((0..5).map(variable));
            let mut sent = declared.clone();
            if keep_last(&mut sent).is_ok() {
                resolved += 1;
                let names = BTreeSet::from_iter(sent.iter().map(name_of));
                assert_eq!(names.len(), sent.len(), "{declared:?}");
                assert_eq!(environment(&sent), environment(&declared), "{declared:?}");
            }
        }
        assert!(resolved > 5000, "{resolved}");
    }

    #[test]
    fn a_value_that_doubles_each_time_is_refused() {
        let doubled = json!({"name": "A", "value": "$(A)$(A)"});
        assert!(keep_last(&mut vec![doubled; 100]).is_err());
    }
}

//! The fields that the server drops from an object when its CRD's schema changes.

use serde_json::Value;

const KEEPS_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";
const IS_RESOURCE: &str = "x-kubernetes-embedded-resource";

#[derive(Clone, Copy)]
enum Step<'a> {
    Field(&'a str),
    /// Of a map.
    Key(&'a str),
    Item,
}

pub struct DroppedField<'a> {
    steps: Vec<Step<'a>>,
    /// Whether its value is what the old schema gives to an object that has none.
    pub is_default: bool,
}

impl DroppedField<'_> {
    /// As in `.spec.ports[].name`. A map's key is data, and so is not shown.
    pub fn path(&self) -> String {
        let shown = self.steps.iter().map(|step| match step {
            Step::Field(name) => format!(".{name}"),
            Step::Key(_) => ".*".to_owned(),
            Step::Item => "[]".to_owned(),
        });
        shown.collect()
    }

    pub fn is_status(&self) -> bool {
        matches!(self.steps.first(), Some(Step::Field("status")))
    }

    /// Whether an entry's `fieldsV1` has it, or a list or a map that holds it as a whole.
    pub fn is_in(&self, fields: &Value) -> bool {
        fn has(fields: &Value, steps: &[Step]) -> bool {
            let Some(members) = fields.as_object() else {
                return false;
            };
            match steps {
                _ if members.is_empty() => true,
                [] => true,
                [Step::Field(name) | Step::Key(name), rest @ ..] => {
                    has(&fields[format!("f:{name}")], rest)
                }
                [Step::Item, rest @ ..] => members
                    .iter()
                    .any(|(key, item)| key != "." && has(item, rest)),
            }
        }
        has(fields, &self.steps)
    }
}

/// Whether some object could lose a field. If not, there is no need to read the objects.
pub fn may_drop(old: &Value, new: &Value) -> bool {
    if old == new {
        return false;
    } else if !old.is_object() || !new.is_object() {
        return true;
    }
    let parts = ["items", "additionalProperties"];
    let properties = |schema: &Value| {
        let names = schema["properties"].as_object().into_iter().flatten();
        Vec::from_iter(names.map(|(name, _)| name.clone()))
    };
    // What was free until now is pruned once it has a schema of its own.
    let describes_more = || {
        let is_new = |name: &String| old["properties"][name].is_null();
        properties(new).iter().any(is_new) || parts.iter().any(|part| old[part] != new[part])
    };
    let narrows = |old: &Value, new: &Value| !old.is_null() && may_drop(old, new);
    (old[KEEPS_UNKNOWN] == true && (new[KEEPS_UNKNOWN] != true || describes_more()))
        || (old[IS_RESOURCE] == true && new[IS_RESOURCE] != true)
        || parts.iter().any(|part| narrows(&old[part], &new[part]))
        || properties(old)
            .iter()
            .any(|name| narrows(&old["properties"][name], &new["properties"][name]))
}

/// The object's fields that the `new` schema does not have.
pub fn dropped<'a>(object: &'a Value, old: &Value, new: &Value) -> Vec<DroppedField<'a>> {
    let mut walk = Walk::default();
    walk.visit(object, old, new, false);
    walk.found
}

#[derive(Default)]
struct Walk<'a> {
    steps: Vec<Step<'a>>,
    found: Vec<DroppedField<'a>>,
}

impl<'a> Walk<'a> {
    fn visit(&mut self, value: &'a Value, old: &Value, new: &Value, keeps: bool) {
        let keeps = keeps || new[KEEPS_UNKNOWN] == true;
        let is_resource = self.steps.is_empty() || new[IS_RESOURCE] == true;
        for item in value.as_array().into_iter().flatten() {
            self.enter(Step::Item, item, &old["items"], &new["items"], keeps);
        }
        for (name, inner) in value.as_object().into_iter().flatten() {
            let old = schema_of(old, name);
            match (&new["properties"][name], &new["additionalProperties"]) {
                _ if is_resource && ["apiVersion", "kind", "metadata"].contains(&name.as_str()) => {
                }
                (known @ Value::Object(_), _) => {
                    self.enter(Step::Field(name), inner, old, known, false)
                }
                (_, any @ Value::Object(_)) => self.enter(Step::Key(name), inner, old, any, false),
                (_, Value::Null) if !keeps => self.found.push(DroppedField {
                    steps: [&self.steps[..], &[Step::Field(name)]].concat(),
                    is_default: is_default(inner, &old["default"], old),
                }),
                _ => {}
            }
        }
    }

    fn enter(&mut self, step: Step<'a>, value: &'a Value, old: &Value, new: &Value, keeps: bool) {
        self.steps.push(step);
        self.visit(value, old, new, keeps);
        self.steps.pop();
    }
}

fn schema_of<'a>(parent: &'a Value, name: &str) -> &'a Value {
    match &parent["properties"][name] {
        Value::Null => &parent["additionalProperties"],
        known => known,
    }
}

/// The server fills in a default, and then the defaults of the fields that it lacks.
fn is_default(value: &Value, default: &Value, schema: &Value) -> bool {
    let (Value::Object(fields), Value::Object(given)) = (value, default) else {
        return value == default;
    };
    given.keys().all(|name| fields.contains_key(name))
        && fields.iter().all(|(name, inner)| {
            let schema = schema_of(schema, name);
            is_default(inner, given.get(name).unwrap_or(&schema["default"]), schema)
        })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn unknown_fields_are_found_at_every_depth_unless_the_schema_keeps_them() {
        let known = json!({"properties": {"a": {}}});
        let free = json!({KEEPS_UNKNOWN: true, "properties": {"typed": known}});
        let schema = json!({"properties": {"list": {"items": known}, "map": {"additionalProperties": known}, "free": free}});
        let both = json!({"a": 1, "b": 1});
        let object = json!({"metadata": {"name": "n"}, "gone": both, "list": [both], "map": {"key": both}, "free": {"any": both, "typed": both}});
        let found = dropped(&object, &Value::Null, &schema);
        let mut paths = Vec::from_iter(found.iter().map(DroppedField::path));
        paths.sort();
        assert_eq!(paths, [".free.typed.b", ".gone", ".list[].b", ".map.*.b"]);
    }

    #[test]
    fn a_default_may_be_made_of_other_defaults() {
        let tuning = json!({"default": {"a": 1}, "properties": {"a": {}, "b": {"default": 2}}});
        let old = json!({"properties": {"tuning": tuning}});
        for (value, expected) in [
            (json!({"a": 1, "b": 2}), true),
            (json!({"a": 1, "b": 3}), false),
            (json!({"b": 2}), false),
        ] {
            let object = json!({"tuning": value});
            assert_eq!(dropped(&object, &old, &json!({}))[0].is_default, expected);
        }
    }

    fn any_schema(random: &mut fastrand::Rng, depth: u8) -> Value {
        let mut schema = match random.u8(..if depth == 0 { 1 } else { 5 }) {
            0 => json!({}),
            1 => json!({"items": any_schema(random, depth - 1)}),
            2 => json!({"additionalProperties": any_schema(random, depth - 1)}),
            3 => json!({"properties": {"a": any_schema(random, depth - 1)}}),
            _ => json!({"properties": {"a": any_schema(random, depth - 1), "b": {}}}),
        };
        if random.u8(..4) == 0 {
            schema[KEEPS_UNKNOWN] = true.into();
        }
        schema
    }

    fn any_value(random: &mut fastrand::Rng, schema: &Value) -> Value {
        let mut value = json!({});
        if schema["items"].is_object() {
            return json!([any_value(random, &schema["items"])]);
        }
        for name in ["a", "b", "c"] {
            match schema_of(schema, name) {
                Value::Null if schema[KEEPS_UNKNOWN] == true => value[name] = json!({"c": 1}),
                inner if inner.is_object() && random.bool() => {
                    value[name] = any_value(random, inner)
                }
                _ => {}
            }
        }
        value
    }

    #[test]
    fn schemas_that_are_said_to_drop_nothing_do_not() {
        let (mut random, mut cleared) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let [old, new] = [(); 2].map(|()| any_schema(&mut random, 2));
            let object = any_value(&mut random, &old);
            if old != new && !may_drop(&old, &new) {
                cleared += 1;
                assert!(dropped(&object, &old, &new).is_empty(), "{old} {new}");
            }
        }
        assert!(cleared > 100);
    }
}

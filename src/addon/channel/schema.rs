//! The channel file's JSON Schema, for editors.

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::Entry;
use crate::addon::overrides::Overrides;

pub fn schema() -> Value {
    // Draft 7 is what editors support best.
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let mut generator = settings.into_generator();
    let mut entry = generator.subschema_for::<Entry>().to_value();
    let mut spec = generator.subschema_for::<Overrides>().to_value()["properties"].take();
    tidy(&mut spec);
    spec["overrides"]["items"]["required"] = json!(["addon"]);
    tidy(&mut entry);
    entry["required"] = json!(["manifest"]);
    entry["properties"]["prune"]["properties"]["kinds"]["items"]["required"] = json!(["kind"]);
    entry["properties"]["selector"] = json!({
        "description": "Accepted, as kOps writes it. It has no effect.",
        "type": ["object", "null"],
    });
    spec["addons"] = json!({"type": "array", "items": entry});
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Channel",
        "description": "The addons that a Kubernetes cluster should have.",
        "type": "object",
        "required": ["kind", "spec"],
        "properties": {
            "kind": {"const": "Addons"},
            "metadata": {"type": "object", "properties": {"name": {"type": "string"}}},
            "spec": {
                "type": "object",
                "additionalProperties": false,
                "properties": spec,
            },
        },
    })
}

/// Drops Rust's defaults, which an editor would offer as values, and joins wrapped comments.
fn tidy(schema: &mut Value) {
    match schema {
        Value::Object(keywords) => {
            keywords.remove("default");
            keywords.values_mut().for_each(tidy);
        }
        Value::Array(schemas) => schemas.iter_mut().for_each(tidy),
        Value::String(text) => *text = text.replace('\n', " "),
        _ => {}
    }
}

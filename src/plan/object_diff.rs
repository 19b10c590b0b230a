//! What a plan keeps of a difference. The two objects, parsed, take many times the memory of its text.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;

use super::diff::{MaskedDiff, Masking};
use crate::addon::overrides::images;
use crate::k8s::object::{Object, ObjectId};
use crate::k8s::text::yaml;

/// How much of each difference is to be shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DiffDetail {
    #[default]
    Full,
    /// The descriptions in a CRD's schemas are counted, and left out of the text.
    FoldDescriptions,
    /// No text.
    Summary,
}

#[derive(Clone, Debug)]
pub struct ObjectDiff {
    text: Text,
    pub is_empty: bool,
    /// How many descriptions differ that the text leaves out.
    pub folded: usize,
    /// The images of its containers, before and after.
    pub images: [BTreeSet<String>; 2],
}

#[derive(Clone, Debug)]
enum Text {
    None,
    Unified(Rc<str>),
    /// It is rendered only if it is asked for, which is seldom.
    Creation(Object),
}

/// What is shown of an object before, or after.
struct Side {
    descriptions: BTreeMap<String, Value>,
    images: BTreeSet<String>,
    text: String,
}

impl ObjectDiff {
    pub fn new(id: &ObjectId, diff: MaskedDiff, detail: DiffDetail) -> Self {
        let is_empty = diff.is_empty();
        let folds = detail == DiffDetail::FoldDescriptions && id.is_crd() && !is_empty;
        let has_text = detail != DiffDetail::Summary && !is_empty;
        let [before, after] = diff.map_sides(|mut object| Side {
            descriptions: if folds {
                take_descriptions(&mut object)
            } else {
                BTreeMap::new()
            },
            images: if id.is_crd() {
                BTreeSet::new()
            } else {
                images_of(&mut object)
            },
            text: if has_text {
                text_of(object)
            } else {
                String::new()
            },
        });
        let paths: BTreeSet<_> = before
            .descriptions
            .keys()
            .chain(after.descriptions.keys())
            .collect();
        let is_reworded =
            |path: &&String| before.descriptions.get(*path) != after.descriptions.get(*path);
        Self {
            folded: paths.into_iter().filter(is_reworded).count(),
            text: match before.text == after.text {
                true => Text::None,
                false => Text::Unified(unified([before.text, after.text]).into()),
            },
            is_empty,
            images: [before.images, after.images],
        }
    }

    pub fn of_creation(object: &Object, detail: DiffDetail) -> Self {
        let shows_images = images::may_have(object) && !object.is_decrypted;
        let images = shows_images.then(|| images_of(&mut object.value()));
        let text = match detail {
            DiffDetail::Summary => Text::None,
            _ => Text::Creation(object.clone()),
        };
        Self {
            text,
            is_empty: false,
            folded: 0,
            images: [BTreeSet::new(), images.unwrap_or_default()],
        }
    }

    pub fn has_text(&self) -> bool {
        !matches!(self.text, Text::None)
    }

    /// A unified diff of the object as YAML.
    pub fn text(&self) -> Option<Rc<str>> {
        match &self.text {
            Text::None => None,
            Text::Unified(text) => Some(text.clone()),
            Text::Creation(object) => Some(
                unified(
                    MaskedDiff::new(Masking::of(object), Value::Null, object.value())
                        .map_sides(text_of),
                )
                .into(),
            ),
        }
    }
}

fn text_of(object: Value) -> String {
    if object.is_null() {
        String::new()
    } else {
        yaml(&object)
    }
}

fn unified([before, after]: [String; 2]) -> String {
    // Past the deadline the diff is still right, only longer.
    let diff = similar::TextDiff::configure()
        .timeout(Duration::from_secs(2))
        .diff_lines(&before, &after);
    diff.unified_diff().context_radius(3).to_string()
}

fn images_of(object: &mut Value) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    images::visit(object, &mut |image, is_certain| {
        if is_certain {
            found.insert(image.to_owned());
        }
        None
    });
    found
}

/// Moves the descriptions out of a CRD's schemas, each under its path.
fn take_descriptions(crd: &mut Value) -> BTreeMap<String, Value> {
    let mut taken = BTreeMap::new();
    let versions = crd
        .pointer_mut("/spec/versions")
        .and_then(Value::as_array_mut);
    for version in versions.into_iter().flatten() {
        let name = version["name"].to_string();
        if let Some(schema) = version.pointer_mut("/schema/openAPIV3Schema") {
            take_from_schema(schema, name, &mut taken);
        }
    }
    taken
}

/// It follows the schema, since `description` can also be a field's name or a key in a default.
fn take_from_schema(schema: &mut Value, path: String, taken: &mut BTreeMap<String, Value>) {
    let Some(schema) = schema.as_object_mut() else {
        return;
    };
    for (keyword, inner) in schema.iter_mut() {
        match (keyword.as_str(), inner) {
            ("properties", Value::Object(fields)) => fields
                .iter_mut()
                .for_each(|(name, field)| take_from_schema(field, format!("{path}.{name}"), taken)),
            ("items" | "additionalProperties", inner) => {
                take_from_schema(inner, format!("{path}[]"), taken)
            }
            _ => {}
        }
    }
    taken.extend(schema.remove("description").map(|text| (path, text)));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_descriptions_are_folded() {
        let crd = |words: &str, default: &str| {
            let field = json!({"description": words, "type": "object", "default": {"description": default}});
            let schema = json!({"description": "same", "properties": {"description": field, "list": {"items": {"description": words}}}});
            json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "spec": {"versions": [{"name": "v1", "schema": {"openAPIV3Schema": schema}}]}})
        };
        let before = crd("old words", "one");
        let id = ObjectId::of(&before);
        let diff = |after, detail| {
            ObjectDiff::new(
                &id,
                MaskedDiff::new(Masking::default(), before.clone(), after),
                detail,
            )
        };

        let reworded = diff(crd("new words", "one"), DiffDetail::FoldDescriptions);
        assert_eq!(
            (reworded.is_empty, reworded.folded, reworded.text()),
            (false, 2, None)
        );
        let text = diff(crd("new words", "two"), DiffDetail::FoldDescriptions)
            .text()
            .unwrap();
        assert!(
            text.contains("description: two") && !text.contains("words"),
            "{text}"
        );
        assert!(
            diff(crd("new words", "one"), DiffDetail::Full)
                .text()
                .unwrap()
                .contains("new words")
        );
    }
}

//! What a plan keeps of a difference. The two objects, parsed, take many times the memory of its text.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;
use similar::group_diff_ops;
use similar::udiff::UnifiedHunkHeader;

use super::diff::{MaskedDiff, Masking};
use super::edits::{Edits, SEE_WIDE};
use super::rights;
use super::schema_diff::{SchemaChanges, Schemas};
use crate::addon::overrides::images;
use crate::k8s::myers;
use crate::k8s::object::{Object, ObjectId};
use crate::k8s::text::{sha256_hex, yaml};

/// A longer value is left out of the lines of a diff, unless all is asked for.
const HUGE_VALUE: usize = 64 << 10;

/// How much of each difference is to be shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DiffDetail {
    /// A unified diff.
    #[default]
    Full,
    /// The same, with a digest in the place of each huge value.
    Abridged,
    /// The fields that change.
    Edits,
    /// No text.
    Summary,
}

#[derive(Clone, Debug)]
pub struct ObjectDiff {
    text: Text,
    pub is_empty: bool,
    /// The images of its containers, before and after.
    pub images: [BTreeSet<String>; 2],
    /// What a role or a binding gives that it did not.
    pub rights: Vec<String>,
    /// Of a CRD.
    pub schema: Option<Box<SchemaChanges>>,
}

#[derive(Clone, Debug)]
enum Text {
    None,
    Unified(Rc<str>),
    Edits(Rc<Edits>),
    /// It is rendered only if it is asked for, which is seldom.
    Creation(Object, DiffDetail),
}

/// What is shown of an object before, or after.
struct Side {
    /// Without a CRD's schemas. `Null` if nothing needs it.
    value: Value,
    schemas: Schemas,
    images: BTreeSet<String>,
    text: String,
}

impl ObjectDiff {
    fn empty() -> Self {
        Self {
            text: Text::None,
            is_empty: true,
            images: Default::default(),
            rights: Vec::new(),
            schema: None,
        }
    }

    pub fn new(id: &ObjectId, diff: MaskedDiff, detail: DiffDetail) -> Self {
        if diff.is_empty() {
            return Self::empty();
        }
        let is_masked = diff.is_decrypted();
        let has_schemas = id.is_crd() && !is_masked;
        let keeps_values = detail == DiffDetail::Edits || has_schemas || rights::is_rbac(id);
        let [before, after] = diff.map_sides(|mut object| Side {
            images: match id.is_crd() {
                true => BTreeSet::new(),
                false => images_of(&mut object),
            },
            text: text_of(&mut object, detail),
            schemas: match has_schemas {
                true => Schemas::take(&mut object),
                false => Schemas::default(),
            },
            value: if keeps_values { object } else { Value::Null },
        });
        let mut edits = match detail {
            DiffDetail::Edits => Edits::between(&before.value, &after.value),
            _ => Edits::default(),
        };
        let schema = id.is_crd().then(|| match is_masked {
            true => SchemaChanges::unknown(),
            false => {
                let sides = [&before, &after].map(|it| (&it.value, &it.schemas));
                SchemaChanges::between(sides, &mut edits)
            }
        });
        Self {
            rights: match rights::is_rbac(id) {
                true => rights::gained(&before.value, &after.value, is_masked),
                false => Vec::new(),
            },
            schema: schema.map(Box::new),
            text: match detail {
                DiffDetail::Edits => Text::Edits(Rc::new(edits)),
                _ if before.text == after.text => Text::None,
                _ => Text::Unified(unified([before.text, after.text]).into()),
            },
            is_empty: false,
            images: [before.images, after.images],
        }
    }

    pub fn of_creation(object: &Object, detail: DiffDetail) -> Self {
        let shows_images = images::may_have(object) && !object.is_decrypted;
        let images = shows_images.then(|| images_of(&mut object.value()));
        Self {
            text: match detail {
                // A first install's objects in full would run to megabytes.
                DiffDetail::Summary | DiffDetail::Edits => Text::None,
                _ => Text::Creation(object.clone(), detail),
            },
            is_empty: false,
            images: [BTreeSet::new(), images.unwrap_or_default()],
            rights: match rights::is_rbac(&object.id) {
                true => rights::gained(&Value::Null, &object.value(), object.is_decrypted),
                false => Vec::new(),
            },
            schema: None,
        }
    }

    pub fn has_text(&self) -> bool {
        matches!(self.text, Text::Unified(_) | Text::Creation(..))
    }

    /// A unified diff of the object as YAML.
    pub fn text(&self) -> Option<Rc<str>> {
        match &self.text {
            Text::None | Text::Edits(_) => None,
            Text::Unified(text) => Some(text.clone()),
            Text::Creation(object, detail) => {
                let diff = MaskedDiff::new(Masking::of(object), Value::Null, object.value());
                Some(unified(diff.map_sides(|mut it| text_of(&mut it, *detail))).into())
            }
        }
    }

    pub fn edits(&self) -> Option<&Edits> {
        match &self.text {
            Text::Edits(edits) => Some(edits),
            _ => None,
        }
    }
}

fn text_of(object: &mut Value, detail: DiffDetail) -> String {
    match detail {
        _ if object.is_null() => String::new(),
        DiffDetail::Edits | DiffDetail::Summary => String::new(),
        DiffDetail::Full => yaml(object),
        DiffDetail::Abridged => {
            abridge(object);
            yaml(object)
        }
    }
}

fn abridge(value: &mut Value) {
    match value {
        Value::String(text) if text.len() > HUGE_VALUE => {
            let digest = &sha256_hex(text.as_bytes())[..16];
            *text = format!("({} bytes, SHA-256 {digest}; {SEE_WIDE})", text.len());
        }
        Value::Array(items) => items.iter_mut().for_each(abridge),
        Value::Object(fields) => fields.values_mut().for_each(abridge),
        _ => {}
    }
}

fn unified([before, after]: [String; 2]) -> String {
    let [old, new] = [&before, &after].map(|it| Vec::from_iter(it.lines()));
    let mut text = String::new();
    for hunk in group_diff_ops(myers::diff(&old, &new, Some(Duration::from_secs(2))), 3) {
        text += &format!("{}\n", UnifiedHunkHeader::new(&hunk));
        let changes = hunk.iter().flat_map(|op| op.iter_changes(&old, &new));
        text.extend(changes.map(|it| format!("{}{}\n", it.tag(), it.value())));
    }
    text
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

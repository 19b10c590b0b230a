//! How the schemas of a CRD change, by fields, and which of those changes could lose data.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::Serialize;
use serde_json::Value;

use super::edits::{Edits, SEE_WIDE, excerpts};
use crate::k8s::object::{items_at, text_at};
use crate::k8s::schema::storage_version;
use crate::k8s::text::counted;

const KEEPS_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";
/// How many fields a risk names, and how many risks a CRD has.
const MOST_NAMED: usize = 40;

/// The fields of each version, by path. It takes a fraction of the memory of the parsed CRD.
#[derive(Default)]
pub struct Schemas(BTreeMap<String, Fields>);

type Fields = BTreeMap<String, Field>;

struct Field {
    /// How much of its path is its parent's.
    parent: usize,
    /// A hash of it.
    description: Option<u64>,
    /// The other keywords, each with its value as JSON.
    keywords: Vec<(String, String)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct SchemaChanges {
    /// A field counts as one, whatever it holds.
    pub added: usize,
    pub removed: usize,
    pub changed: usize,
    pub descriptions: usize,
    /// Lists that now state the `x-kubernetes-list-type` which they had by default.
    #[serde(skip)]
    marked_atomic: usize,
    /// The changes by which objects could lose data, or no longer be read.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub risks: Vec<String>,
}

impl Field {
    fn get(&self, keyword: &str) -> Option<&str> {
        let found = self.keywords.iter().find(|it| it.0 == keyword);
        found.map(|it| it.1.as_str())
    }

    fn kind(&self) -> &str {
        self.get("type")
            .map_or("any type", |it| it.trim_matches('"'))
    }

    fn keeps_unknown(&self) -> bool {
        self.get(KEEPS_UNKNOWN) == Some("true")
    }
}

impl Schemas {
    /// Moves the schemas out of a CRD.
    pub fn take(crd: &mut Value) -> Self {
        let mut schemas = Self::default();
        let versions = crd.pointer_mut("/spec/versions");
        for version in versions.and_then(Value::as_array_mut).into_iter().flatten() {
            let fields = schemas.0.entry(text_at(version, "/name").to_owned());
            let fields = fields.or_default();
            if let Some(schema) = version.pointer_mut("/schema/openAPIV3Schema") {
                flatten(schema.take(), String::new(), 0, fields);
            }
            if let Some(version) = version.as_object_mut() {
                version.remove("schema");
            }
        }
        schemas
    }
}

/// It follows the schema, since `description` can also be a field's name or a key in a default.
fn flatten(schema: Value, path: String, parent: usize, fields: &mut Fields) {
    let mut field = Field {
        parent,
        description: None,
        keywords: Vec::new(),
    };
    let Value::Object(schema) = schema else {
        fields.insert(path, field);
        return;
    };
    for (keyword, value) in schema {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(properties)) => {
                for (name, inner) in properties {
                    let inner_path = match name.contains(['.', '[', '*']) {
                        true => format!("{path}[{name:?}]"),
                        false => format!("{path}.{name}"),
                    };
                    flatten(inner, inner_path, path.len(), fields);
                }
            }
            ("items", inner @ Value::Object(_)) => {
                flatten(inner, format!("{path}[]"), path.len(), fields)
            }
            ("additionalProperties", inner @ Value::Object(_)) => {
                flatten(inner, format!("{path}.*"), path.len(), fields)
            }
            ("description", Value::String(text)) => {
                let mut hasher = DefaultHasher::new();
                text.hash(&mut hasher);
                field.description = Some(hasher.finish());
            }
            (_, value) => field.keywords.push((keyword, value.to_string())),
        }
    }
    fields.insert(path, field);
}

fn shown(path: &str) -> &str {
    if path.is_empty() { "." } else { path }
}

fn capped(mut items: Vec<String>) -> Vec<String> {
    if items.len() > MOST_NAMED {
        let rest = items.drain(MOST_NAMED..).count();
        items.push(format!("{rest} more ({SEE_WIDE})"));
        items.shrink_to_fit();
    }
    items
}

/// The fields that `other` lacks, without those inside them.
fn only_in<'a>(fields: &'a Fields, other: &Fields) -> Vec<(&'a String, &'a Field)> {
    let is_topmost = |(path, field): &(&String, &Field)| {
        !other.contains_key(*path) && (path.is_empty() || other.contains_key(&path[..field.parent]))
    };
    fields.iter().filter(is_topmost).collect()
}

impl SchemaChanges {
    /// For a CRD whose values are masked.
    pub fn unknown() -> Self {
        Self {
            risks: vec!["it holds an encrypted value, so its schema is not compared".to_owned()],
            ..Self::default()
        }
    }

    /// Takes each side's CRD, and the schemas that were taken from it. Adds the details to `edits`.
    pub fn between(sides: [(&Value, &Schemas); 2], edits: &mut Edits) -> Self {
        let [(old_crd, before), (new_crd, after)] = sides;
        let mut changes = Self::default();
        changes.compare_definitions(old_crd, new_crd);
        for (version, new) in &after.0 {
            if let Some(old) = before.0.get(version) {
                changes.compare_fields(&format!("the schema of {version}"), [old, new], edits);
                changes.find_losses(version, [old, new]);
            }
        }
        // With no webhook to convert them, objects reach a new storage version as they are.
        let [from, to] = [old_crd, new_crd].map(storage_version);
        if from != to
            && text_at(new_crd, "/spec/conversion/strategy") != "Webhook"
            && let (Some(old), Some(new)) = (before.0.get(from), after.0.get(to))
        {
            changes.find_losses(
                &format!("{to}, which is stored instead of {from},"),
                [old, new],
            );
        }
        changes.risks = capped(changes.risks);
        changes
    }

    fn compare_definitions(&mut self, old: &Value, new: &Value) {
        for (what, pointer) in [("scope", "/spec/scope"), ("kind", "/spec/names/kind")] {
            let [from, to] = [old, new].map(|it| text_at(it, pointer));
            if from != to {
                self.risks
                    .push(format!("its {what} changes from {from} to {to}"));
            }
        }
        for version in items_at(old, "/spec/versions") {
            let name = text_at(version, "/name");
            let mut versions = items_at(new, "/spec/versions").iter();
            match versions.find(|it| it["name"] == name) {
                None => self.risks.push(format!("the version {name} is removed")),
                Some(now) if version["served"] == true && now["served"] != true => {
                    self.risks.push(format!("{name} is no longer served"))
                }
                Some(_) => {}
            }
        }
    }

    fn find_losses(&mut self, version: &str, [old, new]: [&Fields; 2]) {
        let parent_keeps = |fields: &Fields, path: &str, field: &Field| {
            (fields.get(&path[..field.parent])).is_some_and(Field::keeps_unknown)
        };
        let mut lost = only_in(old, new);
        lost.retain(|(path, field)| !parent_keeps(new, path, field));
        if !lost.is_empty() {
            let paths = capped(lost.iter().map(|it| shown(it.0).to_owned()).collect());
            self.risks
                .push(format!("{version} drops {}", paths.join(", ")));
        }
        for (path, now) in new {
            let was_free = match old.get(path) {
                Some(was) if was.kind() != now.kind() && now.get("type").is_some() => {
                    let (path, from, to) = (shown(path), was.kind(), now.kind());
                    self.risks
                        .push(format!("{version} changes {path} from {from} to {to}"));
                    continue;
                }
                Some(was) => was.keeps_unknown(),
                None => now.kind() == "object" && parent_keeps(old, path, now),
            };
            if was_free && !now.keeps_unknown() {
                let path = shown(path);
                self.risks.push(format!(
                    "{version} no longer keeps unknown fields in {path}"
                ));
            }
        }
    }

    fn compare_fields(&mut self, place: &str, [old, new]: [&Fields; 2], edits: &mut Edits) {
        for (sign, count, fields) in [
            ('-', &mut self.removed, only_in(old, new)),
            ('+', &mut self.added, only_in(new, old)),
        ] {
            *count += fields.len();
            for (path, field) in fields {
                let default = field.get("default").map(|it| format!(", default {it}"));
                let (kind, default) = (field.kind(), default.unwrap_or_default());
                edits.push(
                    place,
                    [format!("{sign}  {} ({kind}{default})", shown(path))],
                );
            }
        }
        let mut alike: BTreeMap<String, Vec<&str>> = BTreeMap::new();
        for (path, now) in new {
            let Some(was) = old.get(path) else { continue };
            self.descriptions += usize::from(was.description != now.description);
            let keywords = was.keywords.iter().chain(&now.keywords).map(|it| &it.0);
            let mut changes = Vec::new();
            for keyword in BTreeSet::from_iter(keywords) {
                match (was.get(keyword), now.get(keyword)) {
                    (from, to) if from == to => {}
                    (None, Some("\"atomic\"")) if keyword == "x-kubernetes-list-type" => {
                        self.marked_atomic += 1
                    }
                    (Some(from), Some(to)) => {
                        let [from, to] = excerpts(from, to);
                        changes.push(format!("{keyword} {from} → {to}"));
                    }
                    (None, Some(to)) => changes.push(format!("gains {keyword} {to}")),
                    (from, None) => {
                        changes.push(format!("loses {keyword} {}", from.unwrap_or_default()))
                    }
                }
            }
            if !changes.is_empty() {
                self.changed += 1;
                alike
                    .entry(changes.join(", "))
                    .or_default()
                    .push(shown(path));
            }
        }
        for (change, paths) in alike {
            let lines = match paths[..] {
                [path] => vec![format!("!  {path}: {change}")],
                _ => {
                    let paths = paths.iter().map(|path| format!("!    {path}"));
                    [format!("!  each of these: {change}")]
                        .into_iter()
                        .chain(paths)
                        .collect()
                }
            };
            edits.push(place, lines);
        }
    }

    /// What changes and makes no difference to any object.
    pub fn wording(&self) -> Option<String> {
        let counts = [
            (self.descriptions, "description", "changed"),
            (self.marked_atomic, "list", "marked atomic, as by default"),
        ];
        let counts = counts.iter().filter(|it| it.0 > 0);
        let counts = Vec::from_iter(counts.map(|it| format!("{} {}", counted(it.0, it.1), it.2)));
        (!counts.is_empty()).then(|| counts.join("; "))
    }

    /// As in `fields: 2 added, 1 changed`.
    pub fn counts(&self) -> Option<String> {
        let counts = [
            (self.added, "added"),
            (self.removed, "removed"),
            (self.changed, "changed"),
        ];
        let counts = counts.iter().filter(|it| it.0 > 0);
        let counts = Vec::from_iter(counts.map(|(count, what)| format!("{count} {what}")));
        (!counts.is_empty()).then(|| format!("fields: {}", counts.join(", ")))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn crd(versions: &[(&str, Value)]) -> Value {
        let versions = versions.iter().enumerate().map(|(index, (name, spec))| {
            let schema = json!({"type": "object", "properties": {"spec": spec}});
            json!({"name": name, "served": true, "storage": index == 0, "schema": {"openAPIV3Schema": schema}})
        });
        json!({"spec": {"scope": "Namespaced", "versions": Vec::from_iter(versions)}})
    }

    fn changes(mut before: Value, mut after: Value) -> SchemaChanges {
        let schemas = [&mut before, &mut after].map(Schemas::take);
        let sides = [(&before, &schemas[0]), (&after, &schemas[1])];
        SchemaChanges::between(sides, &mut Edits::default())
    }

    #[test]
    fn what_could_lose_data_is_a_risk() {
        let of = |fields: Value| json!({"type": "object", "properties": fields});
        let text = json!({"type": "string"});
        let old = of(json!({"a": of(json!({"b": text})), "description": text}));
        let free = json!({"type": "object", KEEPS_UNKNOWN: true});
        let one = |spec: &Value| crd(&[("v1", spec.clone())]);
        let mut cluster_wide = one(&old);
        cluster_wide["spec"]["scope"] = json!("Cluster");
        for (before, after, expected) in [
            (one(&of(json!({}))), one(&old), ""),
            (one(&old), one(&free), ""),
            (
                one(&old),
                one(&of(json!({}))),
                "v1 drops .spec.a, .spec.description",
            ),
            (
                one(&free),
                one(&of(json!({}))),
                "v1 no longer keeps unknown fields in .spec",
            ),
            (
                one(&text),
                one(&json!({"type": "integer"})),
                "v1 changes .spec from string to integer",
            ),
            (
                one(&old),
                cluster_wide,
                "its scope changes from Namespaced to Cluster",
            ),
            (
                one(&old),
                crd(&[("v2", old.clone())]),
                "the version v1 is removed",
            ),
            (
                one(&old),
                crd(&[
                    ("v2", of(json!({"description": text}))),
                    ("v1", old.clone()),
                ]),
                "v2, which is stored instead of v1, drops .spec.a",
            ),
        ] {
            assert_eq!(changes(before, after).risks.join("; "), expected);
        }
    }

    #[test]
    fn a_description_is_told_from_a_default_with_that_key() {
        let of = |words: &str, default: &str| {
            crd(&[(
                "v1",
                json!({"description": words, "default": {"description": default}}),
            )])
        };
        let counts = |it: SchemaChanges| (it.descriptions, it.changed);
        assert_eq!(counts(changes(of("a", "a"), of("b", "a"))), (1, 0));
        assert_eq!(counts(changes(of("a", "a"), of("a", "b"))), (0, 1));
    }
}

//! The names of fields, from the API server's OpenAPI document of one group and version.

use std::collections::BTreeMap;

use serde::Deserialize;

/// It leaves out the descriptions, which are most of its megabytes.
#[derive(Deserialize)]
pub struct OpenApi {
    components: Components,
}

#[derive(Deserialize)]
struct Components {
    schemas: BTreeMap<String, Schema>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Schema {
    properties: BTreeMap<String, Schema>,
    items: Option<Box<Schema>>,
    all_of: Vec<Schema>,
    #[serde(rename = "$ref")]
    reference: String,
    #[serde(rename = "x-kubernetes-group-version-kind")]
    kinds: Vec<BTreeMap<String, String>>,
}

impl OpenApi {
    /// The fields that an object of this kind can have below `path`, which names no list item.
    pub fn fields(&self, kind: &str, path: &[String]) -> Option<impl Iterator<Item = &str>> {
        let is_kind = |it: &BTreeMap<String, String>| it.get("kind").is_some_and(|it| it == kind);
        let mut schemas = self.components.schemas.values();
        let mut schema = schemas.find(|it| it.kinds.iter().any(is_kind))?;
        for name in path {
            schema = self.resolved(schema.properties.get(name)?)?;
        }
        Some(schema.properties.keys().map(String::as_str))
    }

    /// Looks through lists and references, though not for ever.
    fn resolved<'a>(&'a self, schema: &'a Schema) -> Option<&'a Schema> {
        let inner = |schema: &&'a Schema| {
            let name = schema.reference.strip_prefix("#/components/schemas/");
            let named = name.and_then(|name| self.components.schemas.get(name));
            named.or(schema.items.as_deref()).or(schema.all_of.first())
        };
        let mut chain = std::iter::successors(Some(schema), inner).take(8);
        chain.find(|it| !it.properties.is_empty())
    }
}

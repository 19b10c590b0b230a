//! An entry's `prune`. A slip here deletes objects, so whatever is in doubt is an error.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fields::{Diagnostics, Fields, quoted};
use crate::k8s::names;
use crate::k8s::object::ObjectId;
use crate::k8s::selector::LabelSelector;
use crate::yaml::Node;

#[derive(Clone, Debug, Default, PartialEq, Eq, JsonSchema)]
#[schemars(default, deny_unknown_fields)]
pub struct Prune {
    /// Deletes the objects that these select and the manifest lacks.
    pub kinds: Vec<PruneKind>,
    /// Deletes the objects that an earlier manifest of this addon had and this one lacks.
    pub inventory: bool,
}

/// Objects of one kind. At least one of the selectors must be given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct PruneKind {
    /// The API group, without a version. Empty for the core group.
    pub group: String,
    /// Such as `ConfigMap`.
    pub kind: String,
    /// Where to look. With none, everywhere.
    pub namespaces: Vec<String>,
    /// As for `kubectl --selector`.
    #[schemars(with = "String")]
    pub label_selector: LabelSelector,
    /// As for `kubectl --field-selector`.
    pub field_selector: String,
}

impl PruneKind {
    /// Whether the object is of this kind and namespace, and has these labels. Only the server can
    /// apply a field selector.
    pub fn selects(&self, id: &ObjectId, labels: &BTreeMap<String, String>) -> bool {
        id.group_kind() == (&self.group, &self.kind)
            && (self.namespaces.is_empty() || self.namespaces.contains(&id.namespace))
            && self.label_selector.matches(labels)
    }
}

pub(super) fn read(node: &Node, diagnostics: &mut Diagnostics) -> Prune {
    let mut fields = Fields::new(node, "`prune`", diagnostics);
    let prune = Prune {
        kinds: fields
            .list("kinds")
            .iter()
            .map(|node| read_kind(node, fields.diagnostics))
            .collect(),
        inventory: fields.flag("inventory"),
    };
    fields.refuse_unknown_keys();
    prune
}

fn read_kind(node: &Node, diagnostics: &mut Diagnostics) -> PruneKind {
    let mut fields = Fields::new(node, "each of `prune.kinds`", diagnostics);
    let group = fields.text("group");
    let kind = fields.text("kind");
    if !group.is_empty() && !names::is_dns_subdomain(&group) {
        fields.error(
            "group",
            format!("{} is not an API group such as `apps`", quoted(&group)),
        );
    }
    if !names::is_kind(&kind) {
        fields.error("kind", "pruning needs a `kind` such as `ConfigMap`");
    }

    let namespaces = fields.texts("namespaces");
    if node
        .field("namespaces")
        .is_some_and(|pair| pair.value.is_blank())
    {
        fields.error(
            "namespaces",
            "nothing follows `namespaces`; leave it out to prune in all of them",
        );
    }
    for namespace in namespaces.iter().filter(|name| !names::is_dns_label(name)) {
        fields.error(
            "namespaces",
            format!("{} is not a valid namespace", quoted(namespace)),
        );
    }

    let labels = LabelSelector::parse(&fields.text("labelSelector"));
    let field_selector = fields.text("fieldSelector").trim().to_owned();
    match &labels {
        Err(error) => fields.error("labelSelector", format!("in `labelSelector`, {error}")),
        Ok(labels) if labels.is_empty() && field_selector.is_empty() => {
            let message = format!(
                "pruning {} with no `labelSelector` or `fieldSelector` would delete every object of that kind",
                quoted(&kind)
            );
            fields.error("kind", message);
        }
        Ok(_) => {}
    }
    if !field_selector.is_empty() && !is_field_selector(&field_selector) {
        let message = format!(
            "`fieldSelector` {} is not like `field=value,other!=value`",
            quoted(&field_selector)
        );
        fields.error("fieldSelector", message);
    }
    fields.refuse_unknown_keys();
    PruneKind {
        group,
        kind,
        namespaces,
        label_selector: labels.unwrap_or_default(),
        field_selector,
    }
}

/// The server skips a term that names no field, so that `,` and `=` would select everything.
fn is_field_selector(text: &str) -> bool {
    text.replace("\\,", "").split(',').all(|term| {
        term.split_once('=')
            .is_some_and(|(field, _)| field.contains(char::is_alphanumeric))
    })
}

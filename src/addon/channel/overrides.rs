//! Reads overrides, `values` and `ignore`. A key that is not understood would be a change that
//! silently does not happen, so it is an error.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;

use super::fields::{Diagnostics, Fields, quoted};
use super::settings::{drift, health_rule, rollback};
use crate::addon::overrides::ignore::{Ignore, Place};
use crate::addon::overrides::images::{self, ImageRule};
use crate::addon::overrides::values::{self, Values};
use crate::addon::overrides::{Override, Overrides, Patch, PruneOverride, Target};
use crate::health::Rule;
use crate::k8s::jsonpath::Path;
use crate::k8s::selector::LabelSelector;
use crate::yaml::Node;

const MAX_ITEMS: usize = 1000;

/// Reads each item of a list. One that has nothing after its key may have been cut short.
fn each<T>(
    fields: &mut Fields,
    key: &'static str,
    read: impl Fn(&Node, &mut Diagnostics) -> T,
) -> Vec<T> {
    if fields.written(key).is_some_and(Node::is_blank) {
        fields.error(
            key,
            format!("nothing follows `{key}`; was the file cut short? For none, write `{key}: []`"),
        );
    }
    let items = fields.list(key);
    if items.len() > MAX_ITEMS {
        fields.error(
            key,
            format!("`{key}` has more than {MAX_ITEMS} items, which is the limit"),
        );
        return Vec::new();
    }
    items
        .iter()
        .map(|node| read(node, fields.diagnostics))
        .collect()
}

pub(super) fn read(spec: &mut Fields) -> Overrides {
    let cluster = spec.text("cluster");
    if cluster.is_empty() && spec.written("cluster").is_some() {
        spec.error(
            "cluster",
            "`cluster` is empty; `channels status -o wide` shows a cluster's UID",
        );
    }
    Overrides {
        cluster: cluster.trim().to_ascii_lowercase(),
        images: each(spec, "images", image_rule),
        health: each(spec, "health", strict_rule),
        addons: each(spec, "overrides", read_override),
        gates: super::gates::read(spec),
        is_present: ["cluster", "images", "health", "overrides"]
            .into_iter()
            .any(|key| spec.written(key).is_some()),
        ..Overrides::default()
    }
}

fn strict_rule(node: &Node, diagnostics: &mut Diagnostics) -> Rule {
    let mut own = Diagnostics::default();
    let rule = health_rule(node, &mut own);
    diagnostics
        .errors
        .extend(own.errors.into_iter().chain(own.warnings));
    rule
}

fn image_rule(node: &Node, diagnostics: &mut Diagnostics) -> ImageRule {
    let mut fields = Fields::new(node, "each of `images`", diagnostics);
    let [from, to] = ["from", "to"].map(|key| {
        let text = fields.text(key).trim().trim_end_matches('/').to_owned();
        if !images::is_prefix(&text) {
            fields.error(
                key,
                format!(
                    "`{key}` must be a registry or a name in one, \
                    such as `registry.k8s.io/coredns`, with no scheme, tag or digest"
                ),
            );
        }
        text
    });
    fields.refuse_unknown_keys();
    ImageRule {
        from,
        to,
        is_decrypted: node.was_encrypted(),
    }
}

fn optional_flag(fields: &mut Fields, key: &'static str) -> Option<bool> {
    fields.get(key).map(|_| fields.flag(key))
}

fn read_override(node: &Node, diagnostics: &mut Diagnostics) -> Override {
    let mut fields = Fields::new(node, "an override", diagnostics);
    let read = Override {
        addon: fields.text("addon"),
        patches: each(&mut fields, "patches", patch),
        ignore: ignore(&mut fields),
        values: values(&mut fields),
        decrypted_values: decrypted_values(node),
        recreate: optional_flag(&mut fields, "recreate"),
        drift: drift(&mut fields),
        depends_on: fields.get("dependsOn").map(|_| fields.texts("dependsOn")),
        health: each(&mut fields, "health", strict_rule),
        rollback: rollback(&mut fields),
        gates: super::gates::read(&mut fields),
        take_ownership: optional_flag(&mut fields, "takeOwnership"),
        allow_field_loss: optional_flag(&mut fields, "allowFieldLoss"),
        prune: PruneOverride {
            inventory: fields.get("prune").and_then(|node| {
                let mut prune = Fields::new(node, "`prune`", fields.diagnostics);
                let inventory = optional_flag(&mut prune, "inventory");
                prune.refuse_unknown_keys();
                inventory
            }),
        },
        line: node.line(),
    };
    if read.addon.is_empty() {
        fields.error("addon", "the override names no `addon`");
    } else if node.pairs().is_some_and(|pairs| pairs.len() == 1) {
        fields.error(
            "addon",
            "the override changes nothing; was the file cut short?",
        );
    }
    fields.refuse_unknown_keys();
    read
}

fn target(parent: &mut Fields) -> Target {
    let Some(node) = parent.get("target") else {
        parent.error(
            "target",
            "there is no `target`; for every object of the addon, write `target: {}`",
        );
        return Target::default();
    };
    let mut fields = Fields::new(node, "`target`", parent.diagnostics);
    let labels = LabelSelector::parse(&fields.text("labelSelector"));
    if let Err(error) = &labels {
        fields.error("labelSelector", format!("in `labelSelector`, {error}"));
    }
    // An empty one would widen the target.
    let [kind, namespace, name] = ["kind", "namespace", "name"].map(|key| {
        let text = fields.text(key);
        if text.is_empty() && fields.written(key).is_some() {
            fields.error(key, format!("`{key}` is empty; leave it out to match any"));
        }
        text
    });
    let target = Target {
        group: fields.get("group").map(|_| fields.text("group")),
        kind,
        namespace,
        name,
        label_selector: labels.unwrap_or_default(),
        optional: fields.flag("optional"),
    };
    fields.refuse_unknown_keys();
    target
}

fn value(fields: &mut Fields, key: &'static str) -> Value {
    let read = fields.get(key).map_or(Ok(Value::Null), Node::to_value);
    read.map_err(|error| fields.diagnostics.errors.push(error.into()))
        .unwrap_or_default()
}

fn patch(node: &Node, diagnostics: &mut Diagnostics) -> Patch {
    let mut fields = Fields::new(node, "a patch", diagnostics);
    let read = Patch {
        target: target(&mut fields),
        patch: value(&mut fields, "patch"),
        is_decrypted: fields.get("patch").is_some_and(Node::was_encrypted),
        exclude: fields.flag("exclude"),
        optional: fields.flag("optional"),
        line: node.line(),
    };
    let fault = match &read.patch {
        Value::Null if read.exclude => None,
        Value::Null => Some("there is neither a `patch` nor `exclude: true`"),
        _ if read.exclude => Some("there is both a `patch` and `exclude: true`; remove one"),
        Value::Object(_) => None,
        Value::Array(_) => json_patch::Patch::deserialize(&read.patch).err().map(|_| {
            "a list is a JSON patch, \
                whose items are like `{op: replace, path: /spec/replicas, value: 2}`"
        }),
        _ => Some("`patch` must be a mapping or a list, not text; remove the `|` or the quotes"),
    };
    if let Some(fault) = fault {
        fields.error("patch", fault);
    }
    fields.refuse_unknown_keys();
    read
}

pub(super) fn ignore(parent: &mut Fields) -> Vec<Ignore> {
    each(parent, "ignore", |node, diagnostics| {
        let mut fields = Fields::new(node, "each of `ignore`", diagnostics);
        let read = Ignore {
            target: target(&mut fields),
            fields: fields.texts("fields"),
            optional: fields.flag("optional"),
            place: Place {
                file: None,
                line: node.line(),
            },
        };
        if read.fields.is_empty() && fields.written("fields").is_some() {
            fields.error(
                "fields",
                "`fields` is empty; leave it out to ignore the whole object",
            );
        }
        let server_set = serde_json::json!({"kind": 0, "apiVersion": 0, "metadata": {"name": 0, "managedFields": 0, "resourceVersion": 0}});
        for text in &read.fields {
            match Path::parse(text) {
                Err(error) => fields.error(
                    "fields",
                    format!("the path {} cannot be read: {error}", quoted(text)),
                ),
                Ok(path)
                    if path.select(&server_set).iter().any(|it| {
                        it.is_number() || it.get("name").is_some() || it.get("kind").is_some()
                    }) && !text.contains("..") =>
                {
                    fields.error(
                        "fields",
                        format!(
                            "the path {} covers the object's identity; \
                                leave `fields` out to ignore the whole object",
                            quoted(text)
                        ),
                    );
                }
                Ok(_) => {}
            }
        }
        fields.refuse_unknown_keys();
        read
    })
}

/// The names of those `values` of an entry or an override that were encrypted.
pub(super) fn decrypted_values(holder: &Node) -> BTreeSet<String> {
    let pairs = holder.field("values").and_then(|it| it.value.pairs());
    let decrypted = pairs
        .into_iter()
        .flatten()
        .filter(|it| it.value.was_encrypted());
    decrypted.map(|it| it.name().to_owned()).collect()
}

pub(super) fn values(fields: &mut Fields) -> Values {
    let values = match value(fields, "values") {
        Value::Null => Values::new(),
        Value::Object(values) => values.into_iter().collect(),
        _ => {
            fields.error("values", "`values` must be a mapping of names to values");
            Values::new()
        }
    };
    // The name is not quoted: with no space after its colon, `{name:value}` is all one key.
    if !values.keys().all(|name| values::is_name(name)) {
        fields.error(
            "values",
            "a name in `values` must start with a letter or `_`, \
            and have only letters, digits, `_`, `-` and `.`",
        );
    }
    values
}

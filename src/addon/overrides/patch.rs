//! Which objects an override is for, and patching them.

use std::collections::BTreeMap;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use json_patch::PatchOperation;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::addon::arrival;
use crate::addon::channel::did_you_mean;
use crate::addon::manifest::normalise_secret;
use crate::k8s::discovery::ApiResource;
use crate::k8s::names::{is_built_in, is_cluster_scoped};
use crate::k8s::object::{Object, ObjectId, depth, sorted_json};
use crate::k8s::selector::LabelSelector;
use crate::k8s::strategic_merge;
use crate::sops::Salt;

/// The most that the API server takes in a request.
const MAX_OBJECT_BYTES: usize = 3 << 20;
const MAX_DEPTH: usize = 128;

/// The objects of the addon that meet all that is given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct Target {
    /// The API group, without a version. Empty for the core group.
    pub group: Option<String>,
    /// Such as `Deployment`.
    pub kind: String,
    /// An object that names none counts as being in the addon's, unless its kind is cluster-scoped.
    pub namespace: String,
    /// The whole of `metadata.name`.
    pub name: String,
    /// As for `kubectl --selector`.
    #[schemars(with = "String")]
    pub label_selector: LabelSelector,
    /// Lets the target match nothing.
    pub optional: bool,
}

/// A change to some of an addon's objects.
#[derive(Clone, Debug, Default, PartialEq, Eq, JsonSchema)]
#[schemars(default, deny_unknown_fields)]
pub struct Patch {
    pub target: Target,
    /// A map is a strategic merge patch for a built-in kind, and a JSON merge patch for any other.
    /// A list is a JSON patch.
    pub patch: Value,
    /// Drops the objects from the manifest.
    pub exclude: bool,
    /// Lets the target match nothing.
    pub optional: bool,
    /// Whether a value in `patch` was encrypted.
    #[schemars(skip)]
    pub is_decrypted: bool,
    #[schemars(skip)]
    pub line: usize,
}

impl Target {
    pub fn matches(&self, object: &Object, default_namespace: &str) -> bool {
        let id = &object.id;
        // A custom kind's name can mislead, so a namespace that its manifest gives is believed.
        let is_believed = !is_built_in(&id.group) && !id.namespace.is_empty();
        let namespace = match id.namespace.as_str() {
            _ if is_cluster_scoped(&id.group, &id.kind) && !is_believed => "",
            "" => default_namespace,
            namespace => namespace,
        };
        let labels = || {
            serde_json::from_value::<BTreeMap<_, _>>(object.value()["metadata"]["labels"].take())
                .unwrap_or_default()
        };
        self.group.as_ref().is_none_or(|group| *group == id.group)
            && [
                (&self.kind, &*id.kind),
                (&self.namespace, namespace),
                (&self.name, &id.name),
            ]
            .iter()
            .all(|(wanted, actual)| wanted.is_empty() || wanted == actual)
            && (self.label_selector.is_empty() || self.label_selector.matches(&labels()))
    }

    /// A target that no longer matches would let a change lapse unnoticed.
    pub fn check_matches(
        &self,
        objects: &[Object],
        default_namespace: &str,
        optional: bool,
    ) -> Result<(), String> {
        if optional
            || self.optional
            || objects
                .iter()
                .any(|object| self.matches(object, default_namespace))
        {
            return Ok(());
        }
        let alike = objects
            .iter()
            .filter(|it| it.id.kind.eq_ignore_ascii_case(&self.kind) || it.id.name == self.name);
        let alike: Vec<String> = alike.take(4).map(|it| it.id.to_string()).collect();
        let hint = if alike.is_empty() {
            String::new()
        } else {
            format!(" (it has {})", alike.join(", "))
        };
        let kinds = objects.iter().map(|it| it.id.kind.as_str());
        let nearest = match self.kind.is_empty() || kinds.clone().any(|it| it == self.kind) {
            true => String::new(),
            false => did_you_mean(&self.kind, kinds),
        };
        Err(format!(
            "the target {self} matches no object of the manifest{hint}; correct it, or say `optional: true`{nearest}"
        ))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels = self.label_selector.to_string();
        let parts = [
            ("group", self.group.as_deref().unwrap_or_default()),
            ("kind", &self.kind),
            ("namespace", &self.namespace),
            ("name", &self.name),
            ("labelSelector", &labels),
        ];
        let given: Vec<String> = parts
            .iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(key, value)| format!("{key}: {value}"))
            .collect();
        write!(f, "{{{}}}", given.join(", "))
    }
}

impl Patch {
    /// Returns whether its target matched. `salt` is for what it marks as decrypted.
    pub fn apply(
        &self,
        objects: &mut Vec<Object>,
        default_namespace: &str,
        salt: Salt,
    ) -> Result<bool, String> {
        self.target
            .check_matches(objects, default_namespace, self.optional)?;
        let crds = objects
            .iter()
            .filter(|it| it.id.is_crd() && !self.target.namespace.is_empty());
        let defined = crds.flat_map(|crd| ApiResource::defined_by(&crd.value()));
        let global: Vec<ApiResource> = defined.filter(|it| !it.namespaced).collect();
        let is_target = |object: &Object| {
            self.target.matches(object, default_namespace)
                && global
                    .iter()
                    .all(|it| object.id.group_kind() != (&it.group, &it.kind))
        };
        let has_matched = objects.iter().any(is_target);
        objects.retain(|object| !(self.exclude && is_target(object)));
        for object in objects.iter_mut().filter(|object| is_target(object)) {
            let mut patched = self
                .patched(object)
                .map_err(|why| format!("{}: {why}", object.id))?;
            if self.is_decrypted && patched.json() != object.json() {
                patched.mark_decrypted(salt);
            }
            *object = patched;
        }
        Ok(has_matched)
    }

    fn patched(&self, object: &Object) -> Result<Object, String> {
        let (mut value, mut patch) = (object.value(), self.patch.clone());
        if object.id.is_secret() {
            redirect_string_data(&mut patch, &mut value);
        }
        if patch.is_array() {
            let operations = json_patch::Patch::deserialize(&patch)
                .map_err(|_| "the list is not a JSON patch")?;
            apply_operations(&mut value, &operations)?;
        } else if is_built_in(&object.id.group) {
            strategic_merge::merge(&mut value, &patch).map_err(|error| error.to_string())?;
        } else {
            json_patch::merge(&mut value, &patch);
        }
        if ObjectId::of(&value) != object.id || value["apiVersion"] != object.value()["apiVersion"]
        {
            return Err(
                "a patch cannot change an object's apiVersion, kind, namespace or name; \
                exclude the object, and declare the other in an addon of your own"
                    .to_owned(),
            );
        }
        arrival::keep_annotation(object, &mut value)?;
        if object.id.is_secret() {
            normalise_secret(&mut value, |_| self.line).map_err(|problem| problem.message)?;
        }
        Ok(object.with_value(&value))
    }
}

/// Each `copy` can double an object, and each operation can nest it deeper, so the limits are
/// checked on the way.
fn apply_operations(value: &mut Value, operations: &[PatchOperation]) -> Result<(), String> {
    for (index, operation) in operations.iter().enumerate() {
        json_patch::patch(value, std::slice::from_ref(operation)).map_err(|mut error| {
            error.operation = index;
            format!("the patch cannot be applied: {error}")
        })?;
        let is_too_large = match operation {
            PatchOperation::Copy(_) | PatchOperation::Move(_) => {
                let json = sorted_json(value);
                json.len() > MAX_OBJECT_BYTES || depth(&json) > MAX_DEPTH
            }
            _ => operation.path().count() > MAX_DEPTH,
        };
        if is_too_large {
            return Err(format!(
                "operation '/{index}' of the patch takes the object past {} MiB or {MAX_DEPTH} levels, which are the limits",
                MAX_OBJECT_BYTES >> 20
            ));
        }
    }
    Ok(())
}

/// A Secret's `stringData` has been folded into `data` by now, so a patch has to look there.
fn redirect_string_data(patch: &mut Value, secret: &mut Value) {
    let in_data = |pointer: &Value| {
        Some(format!(
            "/data/{}",
            pointer.as_str()?.strip_prefix("/stringData/")?
        ))
    };
    for operation in patch
        .as_array_mut()
        .into_iter()
        .flatten()
        .filter_map(Value::as_object_mut)
    {
        if let Some(from) = operation.get("from").and_then(in_data) {
            operation.insert("from".to_owned(), from.into());
        }
        if let Some(path) = operation.get("path").and_then(in_data) {
            operation.insert("path".to_owned(), path.into());
            if let Some(Value::String(text)) = operation.get_mut("value") {
                *text = BASE64_STANDARD.encode(&text);
            }
            if secret["data"].is_null() {
                secret["data"] = Value::Object(Default::default());
            }
        }
    }
    let dropped = patch
        .get("stringData")
        .and_then(Value::as_object)
        .into_iter()
        .flatten();
    for (key, _) in dropped.filter(|(_, value)| value.is_null()) {
        if let Some(Value::Object(data)) = secret.get_mut("data") {
            data.remove(key);
        }
    }
}

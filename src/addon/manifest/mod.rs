//! A manifest: the objects of one addon.
//!
//! No message here quotes a value, since it may be a Secret's.

mod compressed;
mod hooks;
mod occasions;
mod secret;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use self::compressed::CompressibleObject;
pub use self::compressed::LARGE_FILE_BYTES;
pub use self::hooks::SkippedHook;
pub use self::occasions::{Occasions, Overlap};
pub use self::secret::normalise as normalise_secret;
use super::arrival::Arrival;
pub use super::arrival::ONLY_ON_ANNOTATION;
use super::overrides::values::{Substitution, Values};
use crate::addon::channel::Diagnostic;
use crate::k8s::names;
use crate::k8s::object::{Object, ObjectId, split_api_version, text_at};
use crate::sops::{self, Access, Salt};
use crate::yaml::{self, Node};

/// The most objects in a manifest, and in a pass.
pub const MAX_OBJECTS: usize = 50_000;
/// A file with more is not a manifest with slips in it, and is read no further.
const MAX_PROBLEMS: usize = 100;
/// What `kubectl get` prints and an apply must not send.
const SET_BY_THE_SERVER: [&str; 6] = [
    "creationTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];

#[derive(Debug)]
pub struct ParsedManifest {
    /// In the order of the file, with Lists flattened. Those of an install and of an upgrade are
    /// both here, with their annotation.
    pub objects: Vec<Object>,
    pub skipped: Vec<SkippedHook>,
    /// Each name that a value was put in for, with the objects that got it. A skipped hook is none.
    pub value_users: BTreeMap<String, Vec<ObjectId>>,
    /// What is wrong with it for an entry that does not have `hooks: true`.
    pub problems_without_hooks: Vec<Diagnostic>,
    pub encryption: Encryption,
}

impl ParsedManifest {
    /// The objects in which a value was put, once for each name.
    pub fn substituted(&self) -> impl Iterator<Item = &ObjectId> {
        self.value_users.values().flatten()
    }

    pub fn unreadable(&self) -> usize {
        match self.encryption {
            Encryption::StandIns { unreadable } => unreadable,
            Encryption::None | Encryption::Decrypted => 0,
        }
    }

    /// With those that are not readable.
    pub fn object_count(&self) -> usize {
        self.objects.len() + self.unreadable()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encryption {
    None,
    Decrypted,
    /// There was no key. Encrypted values have stand-ins, and the MAC is not checked.
    StandIns {
        /// How many objects are left out, since what they are is encrypted too.
        unreadable: usize,
    },
}

/// The objects of a file that is not encrypted.
pub fn parse(bytes: &[u8]) -> Result<ParsedManifest, Vec<Diagnostic>> {
    parse_by(bytes, &Values::new(), &Access::Refuse)
}

/// What can be read with no key. It is for checks, and never for a cluster.
pub fn parse_with(
    bytes: impl AsRef<[u8]>,
    values: &Values,
) -> Result<ParsedManifest, Vec<Diagnostic>> {
    parse_by(bytes, values, &Access::StandIns)
}

/// Bytes that it is given to own are freed before the objects take their full size.
pub fn parse_by(
    bytes: impl AsRef<[u8]>,
    values: &Values,
    access: &Access,
) -> Result<ParsedManifest, Vec<Diagnostic>> {
    let mut values = Substitution::new(values);
    let text = yaml::decode(bytes.as_ref()).map_err(|error| vec![error.into()])?;
    let is_encrypted = !matches!(access, Access::Refuse) && sops::is_encrypted(bytes.as_ref());
    let mut reader = Reader {
        file_bytes: text.len(),
        has_stand_ins: is_encrypted && matches!(access, Access::StandIns),
        salt: access.salt(),
        ..Reader::default()
    };
    let outcome =
        sops::trees(&text, access).try_for_each(|root| reader.add(&root?, None, &mut values));
    reader.problems.extend(outcome.err());
    let unreadable = reader.unreadable;
    let encryption = match (is_encrypted, reader.has_stand_ins) {
        (false, _) => Encryption::None,
        (true, false) => Encryption::Decrypted,
        (true, true) => Encryption::StandIns { unreadable },
    };
    drop(text);
    drop(bytes);
    if reader.problems.is_empty() {
        let objects: Result<_, _> = reader
            .objects
            .into_iter()
            .map(CompressibleObject::into_object)
            .collect();
        Ok(ParsedManifest {
            objects: objects.map_err(|error| vec![Diagnostic::new(error.to_string())])?,
            skipped: reader.skipped,
            value_users: reader.value_users,
            problems_without_hooks: reader.problems_without_hooks,
            encryption,
        })
    } else {
        Err(reader.problems)
    }
}

#[derive(Default)]
struct Reader {
    file_bytes: usize,
    has_stand_ins: bool,
    salt: Salt,
    unreadable: usize,
    objects: Vec<CompressibleObject>,
    skipped: Vec<SkippedHook>,
    value_users: BTreeMap<String, Vec<ObjectId>>,
    positions: HashMap<ObjectId, Vec<(usize, Occasions)>>,
    problems_without_hooks: Vec<Diagnostic>,
    /// Repeats count too.
    declared: usize,
    problems: Vec<Diagnostic>,
}

impl Reader {
    /// Adds an object, or a List's. An error ends the reading.
    fn add(
        &mut self,
        node: &Node,
        list: Option<&Node>,
        values: &mut Substitution,
    ) -> Result<(), Diagnostic> {
        let outcome = match check_is_one_object(node).and_then(|()| list_items(node)) {
            _ if self.has_stand_ins && is_unidentifiable(node) => {
                self.unreadable += 1;
                Ok(())
            }
            Ok(Some(items)) => {
                return items
                    .iter()
                    .try_for_each(|item| self.add(item, Some(node), values));
            }
            Ok(None) => node
                .to_value()
                .map_err(Diagnostic::from)
                .and_then(|mut value| {
                    give_type(&mut value, node, list);
                    let names = values
                        .apply(&mut value)
                        .map_err(|why| Diagnostic::at(node.line(), why))?;
                    match SkippedHook::of(&value, node.line()) {
                        Some(hook) => {
                            for name in names {
                                self.value_users.entry(name).or_default();
                            }
                            self.skipped.push(hook);
                            Ok(())
                        }
                        None => {
                            let mut object = read_object(value, node)?;
                            if node.was_encrypted() {
                                object.mark_decrypted(self.salt);
                            }
                            for name in names {
                                self.value_users
                                    .entry(name)
                                    .or_default()
                                    .push(object.id.clone());
                            }
                            self.insert(object)
                        }
                    }
                }),
            Err(problem) => Err(problem),
        };
        self.problems.extend(outcome.err());
        self.declared += 1;
        if self.declared > MAX_OBJECTS {
            let message = format!("more than {MAX_OBJECTS} objects, which is the limit");
            return Err(Diagnostic::at(node.line(), message));
        }
        if self.problems.len() >= MAX_PROBLEMS {
            return Err(Diagnostic::at(
                node.line(),
                "too many problems; the rest was not read",
            ));
        }
        Ok(())
    }

    fn insert(&mut self, object: Object) -> Result<(), Diagnostic> {
        let (id, occasions) = (object.id.clone(), Occasions::of(&object));
        let may_be_a_repeat = self.has_stand_ins && object.is_decrypted;
        let object = CompressibleObject::new(object, self.file_bytes);
        let namesakes = self.positions.entry(id.clone()).or_default();
        let mut without_hooks = None;
        for (position, others) in namesakes.iter() {
            let first = &self.objects[*position];
            if first.has_same_content(&object) {
                return Ok(());
            }
            let twice = |way_out: &str| {
                let message = format!(
                    "{id} is declared twice with different content, first on line {}; {way_out}",
                    first.line()
                );
                Diagnostic::at(object.line(), message)
            };
            match occasions.overlap(others) {
                Overlap::None => {}
                _ if may_be_a_repeat => return Ok(()),
                Overlap::WithoutHooks => {
                    without_hooks = Some(twice("remove one, or give the entry `hooks: true`"))
                }
                Overlap::Always => return Err(twice("remove one")),
            }
        }
        self.problems_without_hooks.extend(without_hooks);
        namesakes.push((self.objects.len(), occasions));
        self.objects.push(object);
        Ok(())
    }
}

/// Whether what tells the object from others was encrypted.
fn is_unidentifiable(node: &Node) -> bool {
    let paths: [&[&str]; 6] = [
        &["apiVersion"],
        &["kind"],
        &["metadata", "name"],
        &["metadata", "namespace"],
        &["metadata", "annotations", ONLY_ON_ANNOTATION],
        &["metadata", "annotations", "helm.sh/hook"],
    ];
    paths.iter().any(|path| {
        let found = path.iter().try_fold(node, |node, key| node.get(key));
        found.is_some_and(Node::was_encrypted)
    })
}

fn check_is_one_object(node: &Node) -> Result<(), Diagnostic> {
    let Some(pairs) = node.pairs() else {
        let what = match node.text() {
            Some(text) if text.starts_with('<') => "a web page",
            Some(_) => "plain text",
            None => "a bare list",
        };
        return Err(Diagnostic::at(
            node.line(),
            format!("this is {what}, not a Kubernetes object"),
        ));
    };
    // A repeated key overrides the first, so two objects run together would lose one, to be pruned.
    let second = |key| {
        pairs
            .iter()
            .filter(|pair| !pair.merged && pair.name() == key)
            .nth(1)
    };
    match second("kind")
        .and(second("metadata"))
        .and(second("apiVersion").or(second("kind")))
    {
        Some(pair) => Err(Diagnostic::at(
            pair.key.line(),
            "a second object starts here, with no `---` before it",
        )),
        None => Ok(()),
    }
}

/// `None` for what is not a List. A custom kind may end in `List` too, but its objects have names.
fn list_items<'a>(node: &'a Node<'a>) -> Result<Option<&'a [Node<'a>]>, Diagnostic> {
    let kind = text_of(node, "kind");
    let is_named = node
        .get("metadata")
        .is_some_and(|metadata| !text_of(metadata, "name").is_empty());
    if kind != "List" && (!kind.ends_with("List") || is_named) {
        return Ok(None);
    }
    let items = node.get("items").filter(|items| !items.is_blank());
    match items.and_then(|items| {
        if items.is_null() {
            Some(&[][..])
        } else {
            items.items()
        }
    }) {
        Some(items) => Ok(Some(items)),
        None => Err(Diagnostic::at(
            node.line(),
            "the List has no `items`; was the file cut short?",
        )),
    }
}

fn text_of<'a>(node: &'a Node, key: &str) -> &'a str {
    node.get(key).and_then(Node::text).unwrap_or_default()
}

/// The server leaves the type out of the items of a `ConfigMapList` and the like.
fn give_type(value: &mut Value, node: &Node, list: Option<&Node>) {
    if let Some(list) = list
        && let Some(kind) = text_of(list, "kind").strip_suffix("List")
        && !kind.is_empty()
        && node.get("kind").or(node.get("apiVersion")).is_none()
    {
        value["kind"] = kind.into();
        value["apiVersion"] = text_of(list, "apiVersion").into();
    }
}

fn read_object(mut value: Value, node: &Node) -> Result<Object, Diagnostic> {
    check_identity(&value)
        .map_err(|(path, message)| Diagnostic::at(line_of(node, path), message))?;
    if let Err(error) = Arrival::read(&value) {
        let line = line_of(node, &["metadata", "annotations", ONLY_ON_ANNOTATION]);
        let id = ObjectId::of(&value);
        return Err(Diagnostic::at(line, format!("{id}: {error}")));
    }
    if let Some(metadata) = value["metadata"].as_object_mut() {
        metadata.retain(|key, value| match key.as_str() {
            "namespace" => value.as_str().is_some_and(|name| !name.is_empty()),
            key => !SET_BY_THE_SERVER.contains(&key),
        });
    }
    if ObjectId::of(&value).is_secret() {
        secret::normalise(&mut value, |path| line_of(node, path))?;
    }
    Ok(Object::new(&value, node.line()))
}

/// The line of the value at `path`, or of as much of the path as there is.
fn line_of(mut node: &Node, path: &[&str]) -> usize {
    for key in path {
        match node.get(key) {
            Some(inner) => node = inner,
            None => break,
        }
    }
    node.line()
}

/// Checks the parts of which a request's path is made. An error says which one is at fault.
fn check_identity(object: &Value) -> Result<(), (&'static [&'static str], String)> {
    let kind = text_at(object, "/kind");
    if kind == "Addons" && object["apiVersion"].is_null() {
        return Err((
            &["kind"],
            "this is a channel, where a manifest is expected".into(),
        ));
    }
    let api_version = text_at(object, "/apiVersion");
    if kind == "Kustomization"
        && (api_version.is_empty() || api_version.starts_with("kustomize.config.k8s.io/"))
    {
        return Err((
            &["kind"],
            "this is a kustomization, not a manifest; \
                `channels add addon --kustomize DIR` renders it"
                .into(),
        ));
    } else if kind.is_empty()
        && object["name"].is_string()
        && !object["version"].is_null()
        && ["v1", "v2", "v3"].contains(&api_version)
    {
        return Err((
            &["name"],
            "this is a Helm chart, not a manifest; `channels add addon --helm CHART` renders it"
                .into(),
        ));
    }
    if !names::is_kind(kind) {
        return Err((
            &["kind"],
            "the object needs a `kind` such as `ConfigMap`".into(),
        ));
    }
    let (group, version) = split_api_version(api_version);
    if !names::is_dns_label(version) || (api_version != version && !names::is_dns_subdomain(group))
    {
        return Err((
            &["apiVersion"],
            format!("the {kind} needs an `apiVersion` such as `v1` or `apps/v1`"),
        ));
    }
    let metadata = &object["metadata"];
    let name_fault = match &metadata["name"] {
        Value::String(name) if is_path_segment(name) => None,
        Value::String(name) if !name.is_empty() => {
            Some("has a name that Kubernetes does not allow")
        }
        Value::Number(_) | Value::Bool(_) => Some("has a name that is not text; put it in quotes"),
        _ if metadata["generateName"].is_string() => {
            Some("has only a `generateName`; give it a `name`, so that it can be found again")
        }
        _ => Some("has no `metadata.name`"),
    };
    if let Some(fault) = name_fault {
        return Err((&["metadata", "name"], format!("the {kind} {fault}")));
    }
    let namespace_fault = match &metadata["namespace"] {
        Value::Null => return Ok(()),
        Value::String(name) if name.is_empty() || names::is_dns_label(name) => return Ok(()),
        Value::String(_) => "a namespace that Kubernetes does not allow",
        _ => "a namespace that is not text; put it in quotes",
    };
    Err((
        &["metadata", "namespace"],
        format!("the {kind} has {namespace_fault}"),
    ))
}

/// The loosest rule that any kind has: RBAC's names may hold colons and spaces.
fn is_path_segment(name: &str) -> bool {
    !matches!(name, "" | "." | "..")
        && !name.contains(|c: char| c.is_control() || matches!(c, '/' | '%'))
}

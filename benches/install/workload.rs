//! A channel, and the same objects laid out for the clients that cannot read one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use testkit::{Addon, ChannelDir, Run, config_map};

use crate::floor::Apply;

pub struct Workload {
    pub title: String,
    /// A `file` URL, since kOps's program takes no plain path.
    pub channel: String,
    /// For kubectl, a List for each stage that has objects.
    pub lists: Vec<PathBuf>,
    /// For the floor, the requests of each such stage.
    pub requests: Vec<PathBuf>,
    _files: ChannelDir,
}

impl Workload {
    /// Takes every entry, so the channel must have one for each addon, with a relative manifest.
    pub fn read(channel: &Path) -> Self {
        let channel = channel.canonicalize().expect("the channel to exist");
        let text = std::fs::read_to_string(&channel).expect("a readable channel");
        let parsed = read_yaml(format!("apiVersion: kops/v1\n{text}").into());
        let entries = parsed[0]["spec"]["addons"].as_array().expect("spec.addons");
        let objects = entries.iter().flat_map(|entry| {
            let manifest = channel.with_file_name(entry["manifest"].as_str().expect("a manifest"));
            read_yaml(std::fs::read(manifest).expect("a readable manifest"))
        });
        let folder = channel.parent().and_then(Path::file_name);
        let name = Path::new(folder.unwrap_or_default()).join(channel.file_name().expect("a file"));
        let title = format!("{}: {} addons", name.display(), entries.len());
        Self::lay_out(&title, &channel, objects.collect(), ChannelDir::new())
    }

    pub fn generate(addons: usize, objects_each: usize) -> Self {
        let (mut entries, mut all) = (Vec::new(), Vec::new());
        for addon in 0..addons {
            let name = format!("addon-{addon}");
            let objects: Vec<_> = (0..objects_each)
                .map(|number| config_map("kube-system", &format!("{name}-{number}"), "small"))
                .collect();
            entries.push(Addon::of(&name, &objects));
            all.extend(objects);
        }
        let files = ChannelDir::new();
        let channel = files.publish(&entries);
        let title = format!("generated ConfigMaps: {addons} addons");
        Self::lay_out(&title, channel.as_ref(), all, files)
    }

    fn lay_out(title: &str, channel: &Path, objects: Vec<Value>, files: ChannelDir) -> Self {
        // An object that two addons declare is sent once.
        let by_path: BTreeMap<_, _> = objects.iter().map(|one| (path_of(one), one)).collect();
        let (mut lists, mut requests) = (Vec::new(), Vec::new());
        for stage in 0..3 {
            let mut items: Vec<_> = by_path.values().copied().collect();
            items.retain(|object| stage_of(object) == stage);
            if items.is_empty() {
                continue;
            }
            let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
            lists.push(files.write(&format!("list-{stage}.json"), list.to_string()));
            let applies: Vec<_> = items.into_iter().map(apply).collect();
            let applies = serde_json::to_vec(&applies).expect("JSON");
            requests.push(files.write(&format!("requests-{stage}.json"), applies));
        }
        Self {
            title: format!("{title}, {} objects", by_path.len()),
            channel: url::Url::from_file_path(channel).expect("a URL").into(),
            lists,
            requests,
            _files: files,
        }
    }
}

pub fn apply(object: &Value) -> Apply {
    Apply {
        path: path_of(object),
        body: object.to_string(),
    }
}

/// Uses kubectl's reader, so that the rivals' input owes nothing to ours.
fn read_yaml(yaml: Vec<u8>) -> Vec<Value> {
    let removing_nothing = ["annotate", "--local", "-f-", "-ojson", "absent-"];
    let kubectl = Run::of(testkit::kubernetes_tool("kubectl"), &removing_nothing);
    let json = kubectl.stdin(yaml).run().succeeds().stdout;
    let objects = serde_json::Deserializer::from_str(&json).into_iter();
    objects.map(|object| object.expect("JSON")).collect()
}

fn stage_of(object: &Value) -> usize {
    match object["kind"].as_str().unwrap_or("") {
        "Namespace" | "CustomResourceDefinition" => 0,
        "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" | "APIService" => 2,
        _ => 1,
    }
}

/// The floor does no discovery, so it guesses the plural. A wrong guess fails its run.
fn path_of(object: &Value) -> String {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
    let kind = text("/kind").unwrap_or("").to_lowercase();
    let plural = match kind.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e']) => format!("{stem}ies"),
        _ if kind.ends_with("ss") => format!("{kind}es"),
        _ if kind.ends_with('s') => kind,
        _ => format!("{kind}s"),
    };
    let root = match text("/apiVersion").unwrap_or("") {
        "v1" => "/api/v1".into(),
        grouped => format!("/apis/{grouped}"),
    };
    let name = text("/metadata/name").unwrap_or("");
    match text("/metadata/namespace") {
        Some(namespace) => format!("{root}/namespaces/{namespace}/{plural}/{name}"),
        None => format!("{root}/{plural}/{name}"),
    }
}

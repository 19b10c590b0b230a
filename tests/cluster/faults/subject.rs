//! The revisions of the addon `subject`, and the addon `steady` that shares objects with it.

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex};

use serde_json::{Value, json};
use testkit::{Addon, SigningKey, Sops, by_inventory, config_map, merged, namespace};

use super::{crd, widget};

pub const GROUP: &str = "example.com";
/// The ConfigMaps of `steady`. Each revision of `subject` declares one of the shared ones too.
pub const STEADY: [&str; 3] = ["steady", "shared-0", "shared-1"];
/// A Deployment with an image from here never becomes Ready, and a Job with one fails.
pub const BROKEN: &str = "example.com/broken";
const SOUND: &str = "example.com/sound";
/// With a number after it, this says which revision an object in a request is from.
pub const MARKER: &str = "revision-";

pub static SOPS: LazyLock<Sops> = LazyLock::new(Sops::new);
pub static KEY: LazyLock<SigningKey> = LazyLock::new(SigningKey::new);

/// What the channel offers for `subject`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Revision {
    Without,
    /// This and the next make every kind of write between them.
    One,
    Two,
    /// A Deployment, a Secret and a few ConfigMaps.
    App(u8, Kind),
}

/// What is particular to a revision of the app.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Plain,
    /// The plain manifest, and a file of overrides that changes a ConfigMap.
    Overridden,
    /// It has a pre-upgrade and a post-upgrade Job.
    Hooks,
    /// Its post-upgrade Job fails.
    FailingHook,
    NeverReady,
    /// It has an object that an install lacks, one that an upgrade lacks, and one that differs.
    Chart,
    /// The same manifest, where it comes as an install.
    InstalledChart,
    /// The same manifest, with the file of overrides.
    OverriddenChart,
    /// The plain manifest, with the data of its Secret and its ConfigMaps encrypted.
    Encrypted,
    /// The plain manifest, in a signed channel that is applied with `--trust`.
    Signed,
}

/// Each is encrypted once, since other bytes would be another revision.
fn encrypted(objects: &[Value]) -> String {
    static KNOWN: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());
    let text = objects.iter().map(|it| format!("---\n{it}\n")).collect();
    let encrypt = |text: &String| SOPS.encrypt(text, &["--encrypted-regex", "^data$"]);
    let mut known = KNOWN.lock().unwrap();
    known.entry(text).or_insert_with_key(encrypt).clone()
}

pub fn steady() -> Addon {
    let objects = STEADY.map(|name| config_map("default", name, "0"));
    by_inventory(Addon::of("steady", &objects))
}

fn selected(name: &str, value: &str) -> Value {
    let labels = json!({"metadata": {"labels": {"addon": "subject"}}});
    merged(config_map("default", name, value), labels)
}

/// What a `Kind::Chart` has on an install or on an upgrade alone.
fn only_on(arrival: &str) -> [Value; 2] {
    [
        config_map("default", &format!("on-{arrival}"), "0"),
        config_map("default", "arrival", arrival),
    ]
}

fn deployment(image: &str) -> Value {
    let labels = json!({"app": "app"});
    let pod = json!({"containers": [{"name": "main", "image": image}]});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": "default", "name": "app"},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}})
}

/// Any four letters or digits are Base64.
fn password(number: u8) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "default", "name": "password"},
        "data": {"key": format!("{number:04}")}})
}

fn hook(event: &str, policy: &str, image: &str) -> Value {
    let annotations = json!({"helm.sh/hook": event, "helm.sh/hook-delete-policy": policy});
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": image}]});
    json!({"apiVersion": "batch/v1", "kind": "Job",
        "metadata": {"namespace": "default", "name": event, "annotations": annotations},
        "spec": {"template": {"spec": pod}}})
}

impl Revision {
    pub fn number(self) -> u8 {
        match self {
            Self::Without => 0,
            Self::One => 1,
            Self::Two => 2,
            Self::App(number, _) => number,
        }
    }

    pub fn version(self) -> String {
        format!("{}.0.0", self.number())
    }

    pub fn is(self, kind: Kind) -> bool {
        self == Self::App(self.number(), kind)
    }

    pub fn is_overridden(self) -> bool {
        self.is(Kind::Overridden) || self.is(Kind::OverriddenChart)
    }

    pub fn is_chart(self) -> bool {
        self.is(Kind::Chart) || self.is(Kind::InstalledChart) || self.is(Kind::OverriddenChart)
    }

    pub fn is_bad(self) -> bool {
        self.is(Kind::FailingHook) || self.is(Kind::NeverReady)
    }

    pub fn has_hooks(self) -> bool {
        self.is(Kind::Hooks) || self.is(Kind::FailingHook)
    }

    pub fn marker(self) -> String {
        format!("{MARKER}{}.", self.number())
    }

    fn image(self, broken_in: Kind) -> String {
        let repository = if self.is(broken_in) { BROKEN } else { SOUND };
        format!("{repository}:{}0", self.marker())
    }

    /// The manifest, less its hooks.
    fn objects(self) -> Vec<Value> {
        let (number, marker) = (self.number(), self.marker());
        let mut objects = match self {
            Self::Without => return Vec::new(),
            Self::One => vec![
                selected("same", "0"),
                selected("by-selector", &marker),
                namespace("own"),
                config_map("own", "by-inventory", &marker),
                crd(GROUP),
                widget(GROUP, "own", "widget"),
            ],
            Self::Two => vec![
                selected("same", "0"),
                config_map("default", "added", &marker),
            ],
            Self::App(..) => vec![
                config_map("default", &format!("only-{number}"), &marker),
                deployment(&self.image(Kind::NeverReady)),
                password(number),
            ],
        };
        objects.push(selected("changed", &marker));
        let shared = format!("shared-{}", number % 2);
        objects.push(config_map("default", &shared, "0"));
        objects
    }

    /// What is in the cluster while this revision runs.
    pub fn final_objects(self) -> Vec<Value> {
        let mut objects = self.objects();
        if self.is_chart() {
            objects.extend(only_on(if self.is(Kind::InstalledChart) {
                "install"
            } else {
                "upgrade"
            }));
        }
        for object in &mut objects {
            if self.is_overridden() && object["metadata"]["name"] == "changed" {
                object["data"]["extra"] = json!("overridden");
            }
        }
        objects
    }

    pub fn addon(self) -> Option<Addon> {
        if self == Self::Without {
            return None;
        }
        let mut objects = self.objects();
        if self.has_hooks() {
            let (before, after) = (format!("{SOUND}:1"), self.image(Kind::FailingHook));
            objects.push(hook("pre-upgrade", "hook-succeeded", &before));
            objects.push(hook("post-upgrade", "before-hook-creation", &after));
        }
        for arrival in ["install", "upgrade"].iter().filter(|_| self.is_chart()) {
            let mark =
                json!({"metadata": {"annotations": {"channels.addons.k8s.io/only-on": arrival}}});
            objects.extend(only_on(arrival).map(|object| merged(object, mark.clone())));
        }
        let kinds = json!([{"kind": "ConfigMap", "labelSelector": "addon=subject"}]);
        let addon = match self.is(Kind::Encrypted) {
            true => Addon::new("subject", encrypted(&objects)),
            false => Addon::of("subject", &objects),
        };
        let addon = addon
            .with("version", self.version())
            .with("hooks", self.has_hooks())
            .with("needsRollingUpdate", "all")
            .with("prune", json!({"inventory": true, "kinds": kinds}));
        Some(addon)
    }

    /// The file of overrides that goes with the channel.
    pub fn overrides(self) -> Option<Value> {
        let patch = json!({"target": {"kind": "ConfigMap", "name": "changed"}, "patch": {"data": {"extra": "overridden"}}});
        let spec = json!({"overrides": [{"addon": "subject", "patches": [patch]}]});
        self.is_overridden()
            .then(|| json!({"kind": "Addons", "spec": spec}))
    }
}

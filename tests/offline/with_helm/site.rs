//! A channel with one chart, which a test writes and changes.

use base64::prelude::{BASE64_STANDARD, Engine};
use channels::{Channel, Manifest};
use serde_json::Value;
use testkit::{Outcome, Run, Scratch, channels, helm_3_directory, helm_directory};

pub struct Site {
    pub files: Scratch,
    pub has_helm_3: bool,
}

impl Site {
    pub fn new() -> Self {
        let site = Self {
            files: Scratch::create(),
            has_helm_3: false,
        };
        site.version("1.0.0");
        site
    }

    pub fn version(&self, version: &str) {
        let about = format!("apiVersion: v2\nname: web\nversion: {version}\n");
        self.files.write("chart/Chart.yaml", about);
    }

    pub fn template(&self, name: &str, text: &str) {
        self.files
            .write(&format!("chart/templates/{name}.yaml"), text);
    }

    pub fn command(&self, line: &str) -> Run {
        let tools = match self.has_helm_3 {
            true => helm_3_directory(),
            false => helm_directory(),
        };
        channels(&Vec::from_iter(line.split_whitespace()))
            .env("PATH", tools)
            .env("HOME", self.files.path())
            .in_directory(self.files.path())
    }

    pub fn run(&self, line: &str) -> Outcome {
        self.command(line).run()
    }

    pub fn add(&self, flags: &str) -> Outcome {
        self.run(&format!(
            "add addon web --to channel.yaml -n web --helm chart --plain-secrets {flags}"
        ))
    }

    /// Adds the chart as it is now, as this version.
    pub fn upgrade(&self, version: &str, flags: &str) -> Outcome {
        self.version(version);
        self.add(flags).succeeds()
    }

    pub fn render(&self) -> Outcome {
        self.run("render channel channel.yaml").succeeds()
    }

    pub fn check(&self) -> Outcome {
        self.run("render channel channel.yaml --check")
    }

    /// Makes the next check render, as for an entry that was written by hand.
    pub fn drop_source_hashes(&self) {
        let channel = self.files.read("channel.yaml");
        assert!(channel.contains("sourceHash"));
        let lines = channel.lines().filter(|it| !it.contains("sourceHash"));
        self.files
            .write("channel.yaml", Vec::from_iter(lines).join("\n"));
    }

    /// What a new cluster gets.
    pub fn objects(&self) -> Objects {
        let channel = Channel::parse(self.files.read("channel.yaml").as_bytes()).unwrap();
        let addons = channel.addons_for("1.34.0").unwrap();
        let addon = addons.iter().find(|it| it.name() == "web").unwrap();
        let manifest = Manifest::parse(self.files.read(addon.manifest()).as_bytes());
        Objects(manifest.unwrap().objects().collect())
    }
}

#[derive(Debug)]
pub struct Objects(pub Vec<Value>);

impl Objects {
    pub fn find(&self, kind: &str, name: &str) -> Option<&Value> {
        let mut all = self.0.iter();
        all.find(|it| it["kind"] == kind && it["metadata"]["name"] == name)
    }

    pub fn at(&self, kind: &str, name: &str, pointer: &str) -> String {
        let value = self.find(kind, name).and_then(|it| it.pointer(pointer));
        let value = value.unwrap_or_else(|| panic!("no {kind} {name} with {pointer} in {self:?}"));
        value.as_str().map_or(value.to_string(), str::to_owned)
    }

    pub fn secret(&self, name: &str, key: &str) -> String {
        decoded(&self.at("Secret", name, &format!("/data/{key}")))
    }
}

pub fn decoded(text: &str) -> String {
    String::from_utf8(BASE64_STANDARD.decode(text).unwrap()).unwrap()
}

/// `rest` is YAML, or a template of it.
pub fn object(kind: &str, name: &str, rest: &str) -> String {
    let api_version = match kind {
        "Deployment" => "apps/v1",
        "Job" => "batch/v1",
        "ValidatingWebhookConfiguration" => "admissionregistration.k8s.io/v1",
        _ => "v1",
    };
    format!("\n---\napiVersion: {api_version}\nkind: {kind}\nmetadata:\n  name: {name}\n{rest}\n")
}

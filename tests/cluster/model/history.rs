//! Random histories of a channel.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};
use testkit::{Addon, Scenario};

/// An object's number decides its kind: one with no generation, a Secret, or one with a generation.
pub const KINDS: [&str; 3] = ["ConfigMap", "Secret", "NetworkPolicy"];
pub const OBJECTS: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Defect {
    InvalidObject,
    WrongHash,
}

#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub name: String,
    /// The value of each object, by its number.
    pub objects: BTreeMap<usize, u8>,
    pub depends_on_previous: bool,
    pub defect: Option<Defect>,
}

#[derive(Clone, Debug, Default)]
pub struct Channel(pub Vec<Entry>);

/// An odd value has a field that an even one lacks.
pub fn object(scenario: &Scenario, number: usize, value: u8) -> Value {
    let (name, kind) = (format!("o{number}"), KINDS[number % KINDS.len()]);
    // Valid as base64 and as a label's value.
    let mut fields = json!({"value": format!("AAA{value}")});
    if value % 2 == 1 {
        fields["odd"] = json!("AAAA");
    }
    match kind {
        "NetworkPolicy" => {
            let spec = json!({"podSelector": {"matchLabels": fields}});
            scenario.object("networking.k8s.io/v1", kind, &name, json!({"spec": spec}))
        }
        _ => scenario.object("v1", kind, &name, json!({"data": fields})),
    }
}

/// The object with one label, and where it has data one key, that no manifest declares.
pub fn field_of(scenario: &Scenario, number: usize, manager: &str) -> Value {
    let mut object = object(scenario, number, 0);
    object["metadata"]["labels"] = json!({manager: "AAAA"});
    match object.as_object_mut().unwrap().remove("spec") {
        Some(_) => object,
        None => {
            object["data"] = json!({manager: "AAAA"});
            object
        }
    }
}

pub fn has_field_of(object: &Value, manager: &str) -> bool {
    object["metadata"]["labels"][manager].is_string()
        && (object["kind"] == "NetworkPolicy" || object["data"][manager].is_string())
}

/// The part of an object that manifests declare.
pub fn content(object: &Value) -> Value {
    json!([
        object["data"]["value"],
        object["data"]["odd"],
        object["spec"]["podSelector"]
    ])
}

impl Entry {
    pub fn addon(&self, scenario: &Scenario) -> Addon {
        let objects = self
            .objects
            .iter()
            .map(|(number, value)| object(scenario, *number, *value));
        let invalid = (self.defect == Some(Defect::InvalidObject)).then(|| scenario.invalid("bad"));
        let addon = scenario.addon(&self.name, &objects.chain(invalid).collect::<Vec<_>>());
        match self.defect {
            Some(Defect::WrongHash) => addon.with("manifestHash", "0".repeat(64)),
            _ => addon,
        }
    }
}

impl Channel {
    pub fn addons(&self, scenario: &Scenario) -> Vec<Addon> {
        let addon = |(index, entry): (usize, &Entry)| {
            let previous = self.0[..index].last().filter(|_| entry.depends_on_previous);
            let names = Vec::from_iter(previous.map(|it| scenario.name(&it.name)));
            testkit::by_inventory(entry.addon(scenario)).with("dependsOn", names)
        };
        self.0.iter().enumerate().map(addon).collect()
    }

    /// Of two addons that declare an object, the later wins.
    pub fn declared(&self) -> BTreeMap<usize, u8> {
        self.0
            .iter()
            .flat_map(|entry| entry.objects.clone())
            .collect()
    }

    fn unused_name(&self, rng: &mut Rng) -> Option<String> {
        let name = format!("a{}", rng.u8(..6));
        self.0
            .iter()
            .all(|entry| entry.name != name)
            .then_some(name)
    }

    pub fn edit(&mut self, rng: &mut Rng) {
        let (number, value) = (rng.usize(..OBJECTS), rng.u8(..4));
        if self.0.len() < 2 || (self.0.len() < 4 && rng.u8(..8) == 0) {
            let entry = |name| Entry {
                name,
                objects: [(number, value)].into(),
                ..Entry::default()
            };
            return self.0.extend(self.unused_name(rng).map(entry));
        }
        let (index, new_name) = (rng.usize(..self.0.len()), self.unused_name(rng));
        let kind = rng.u8(..20);
        if kind < 10 {
            // The object is dropped, or moves.
            self.0
                .iter_mut()
                .for_each(|it| _ = it.objects.remove(&number));
        }
        let entry = &mut self.0[index];
        match kind {
            0..=2 => {}
            3..=11 => drop(entry.objects.insert(number, value)),
            12..=13 => entry
                .objects
                .values_mut()
                .take(1)
                .for_each(|it| *it = value),
            14..=15 => entry.depends_on_previous ^= true,
            16..=17 => entry.name = new_name.unwrap_or(entry.name.clone()),
            18 => {
                entry.defect = rng.choice([
                    Defect::InvalidObject,
                    Defect::InvalidObject,
                    Defect::WrongHash,
                ])
            }
            _ => drop(self.0.remove(index)),
        }
    }
}

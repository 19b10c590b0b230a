//! Plans over random histories of channels, against a model of a cluster.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::json;

use super::desired::Manifest;
use super::resolve::{DesiredObject, resolve};
use super::select::{LoadedChannel, select};
use super::*;
use crate::addon::record::Record;
use crate::addon::state::storage::Stored;
use crate::k8s::metadata::fixture;

const ADDONS: usize = 4;
const NAMES: usize = 10;
const POLICY: Policy = Policy {
    drift: DriftMode::Report,
    max_deletes: 100,
    remove_orphans: true,
    allow_downgrade: false,
};

/// The objects that each addon in the channel declares.
type Channel = BTreeMap<String, BTreeSet<String>>;

#[derive(Default)]
struct Model {
    /// By name: the UID, and whether we have applied it.
    objects: BTreeMap<String, (String, bool)>,
    installation: Installation,
    uids: usize,
    deletes: usize,
}

impl Model {
    fn put(&mut self, name: &str, ours: bool) -> String {
        self.uids += 1;
        let fresh = self.uids.to_string();
        let uid = self
            .objects
            .get(name)
            .filter(|_| ours)
            .map_or(fresh, |(uid, _)| uid.clone());
        self.objects.insert(name.to_owned(), (uid.clone(), ours));
        uid
    }

    fn plan(&self, channel: &Channel, unloadable: Option<&String>) -> Plan {
        let entry = |(name, objects): (&String, &BTreeSet<String>)| {
            let mut entry = Entry::default();
            (entry.name, entry.namespace) = (name.clone(), "n".to_owned());
            (entry.manifest_hash, entry.prune.inventory) = (format!("{objects:?}"), true);
            entry
        };
        let loaded = LoadedChannel {
            url: "url".to_owned(),
            entries: channel.iter().map(entry).collect(),
            ..LoadedChannel::default()
        };
        let mut survey = select(
            vec![loaded],
            Version::new(1, 34, 0),
            self.installation.clone(),
            &POLICY,
        );
        survey.discovery.add(ApiResource::core("ConfigMap"), &[]);
        for candidate in &mut survey.candidates {
            if unloadable == Some(&candidate.key.name) {
                candidate
                    .errors
                    .push(Error::of_addon(&candidate.key, "unloadable"));
                continue;
            }
            let declare = |name| {
                DesiredObject::unresolved(Object::new(
                    &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}),
                    1,
                ))
            };
            let declarations = channel[&candidate.key.name].iter().map(declare).collect();
            candidate.manifest = Some(Manifest {
                file: String::new(),
                declarations,
            });
        }
        resolve(&mut survey);
        let mut seen = LiveState::default();
        for name in (0..NAMES).map(|n| n.to_string()) {
            let live = self.objects.get(&name).map(|(uid, ours)| {
                let entry = json!({"manager": if *ours { "kops" } else { "stranger" }, "operation": "Apply"});
                fixture(json!({"name": name, "namespace": "n", "uid": uid, "managedFields": [entry]}))
            });
            seen.live
                .insert(ObjectId::new("", "ConfigMap", "n", &name), Ok(live.into()));
        }
        let removals = survey
            .orphans
            .iter()
            .map(|key| {
                (
                    key.clone(),
                    self.installation.addons[key].inventory().to_vec(),
                )
            })
            .collect();
        let mut plan = Plan::new(survey, removals, &seen, &POLICY);
        plan.limit_deletes(POLICY.max_deletes);
        plan
    }

    /// Carries the plan out. `crashes` stops an addon at a random point, with only its write-ahead stored.
    fn execute(&mut self, plan: Plan, rng: &mut Rng, crashes: bool) {
        for mut addon in plan.addons.into_iter().filter(AddonPlan::writes) {
            let crashed = crashes && rng.u8(..4) == 0;
            let ahead = addon.state.clone();
            for step in addon.steps.iter().filter(|_| !crashed || rng.bool()) {
                let uid = Some(self.put(&step.object.id.name, true));
                *addon.state.item_mut(&step.object.id).unwrap() = InventoryEntry {
                    uid,
                    ..step.item.clone()
                };
            }
            let books = self
                .installation
                .addons
                .entry(addon.key.clone())
                .or_default();
            if crashed || !addon.errors.is_empty() {
                if addon.action != Action::Maintain {
                    (books.attempt, books.stored) =
                        (ahead.attempt.clone(), Stored::Readable(Box::new(ahead)));
                }
                continue;
            }
            for pruning in &addon.prunings {
                if pruning.deletes() {
                    self.deletes += 1;
                    self.objects.remove(&pruning.id.name);
                }
                addon
                    .state
                    .inventory
                    .retain(|item| item.object != pruning.id);
            }
            if addon.action == Action::Remove {
                self.installation.addons.remove(&addon.key);
                continue;
            }
            (addon.state.completed, addon.state.attempt) = (Some(addon.revision.clone()), None);
            let record = Some(Record::new("url", &addon.revision));
            *books = Installed {
                record,
                stored: Stored::Readable(Box::new(addon.state)),
                ..Installed::default()
            };
        }
    }
}

/// Adds, drops and moves objects, and now and then a whole addon.
fn edit(channel: &mut Channel, rng: &mut Rng) {
    for _ in 0..rng.usize(1..5) {
        let (addon, name) = (
            format!("addon-{}", rng.usize(..ADDONS)),
            rng.usize(..NAMES).to_string(),
        );
        let kind = rng.u8(..10);
        if kind >= 4 {
            channel
                .values_mut()
                .for_each(|objects| _ = objects.remove(&name));
        }
        match kind {
            0..=6 => drop(channel.entry(addon).or_default().insert(name)),
            9 if channel.len() > 1 => drop(channel.remove(&addon)),
            _ => {}
        }
    }
}

#[test]
fn no_plan_deletes_what_is_declared_or_not_ours() {
    let mut deletes = 0;
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let (mut model, mut channel) = (
            Model::default(),
            Channel::from([("addon-0".to_owned(), BTreeSet::new())]),
        );
        model.installation.namespaces.insert("n".to_owned());
        for _ in 0..15 {
            edit(&mut channel, &mut rng);
            if rng.u8(..3) == 0 {
                model.put(&rng.usize(..NAMES).to_string(), false);
            }
            let unloadable = rng.choice(channel.keys()).filter(|_| rng.u8(..6) == 0);
            let plan = model.plan(&channel, unloadable);
            for pruning in plan.addons.iter().flat_map(|addon| &addon.prunings) {
                let PruneDecision::Delete { uid } = &pruning.disposal else {
                    continue;
                };
                let name = &pruning.id.name;
                assert!(
                    !channel.values().any(|objects| objects.contains(name)),
                    "seed {seed}: {name} is declared"
                );
                assert_eq!(
                    model.objects[name],
                    (uid.clone(), true),
                    "seed {seed}: {name} is not ours"
                );
            }
            model.execute(plan, &mut rng, true);
        }
        // Left in peace, it converges: all that is declared exists, and nothing else of ours does.
        for _ in 0..2 {
            model.execute(model.plan(&channel, None), &mut rng, false);
        }
        assert!(!model.plan(&channel, None).writes(), "seed {seed}");
        let declared: BTreeSet<&String> = channel.values().flatten().collect();
        assert!(
            declared
                .iter()
                .all(|name| model.objects.contains_key(*name)),
            "seed {seed}"
        );
        assert!(
            model
                .objects
                .iter()
                .all(|(name, (_, ours))| !ours || declared.contains(name)),
            "seed {seed}"
        );
        deletes += model.deletes;
    }
    assert!(deletes > 500, "the histories must prune: {deletes}");
}

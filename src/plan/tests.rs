//! Plans over random histories of channels, against a model of a cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use fastrand::Rng;
use jiff::Timestamp;
use semver::Version;
use serde_json::json;

use super::decide::Action;
use super::desired::DesiredState;
use super::error::Problem;
use super::live::LiveState;
use super::object::Manifest;
use super::prune::PruneDecision;
use super::resolve::resolve;
use super::select::{LoadedChannel, select};
use super::{AddonPlan, Draft, Plan, Policy};
use crate::addon::channel::Entry;
use crate::addon::installed::Installation;
use crate::addon::record::Record;
use crate::addon::state::storage::Stored;
use crate::addon::state::{InventoryEntry, State};
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::fixture;
use crate::k8s::object::{Object, ObjectId};

const ADDONS: usize = 4;
const NAMES: usize = 10;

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
            entry.name.clone_from(name);
            entry.namespace = "n".to_owned();
            entry.manifest_hash = format!("{objects:?}");
            entry.prune.inventory = true;
            entry
        };
        let loaded = LoadedChannel {
            url: "url".to_owned(),
            entries: channel.iter().map(entry).collect(),
            ..LoadedChannel::default()
        };
        let policy = Policy {
            max_deletes: 100,
            remove_orphans: true,
            take_ownership: true,
            ..Policy::default()
        };
        let mut facts = select(
            vec![loaded],
            Version::new(1, 34, 0),
            self.installation.clone(),
            &policy,
        );
        facts
            .pass
            .discovery
            .add(ApiResource::core("ConfigMap"), &[]);
        for addon in &mut facts.addons {
            let declare = |name| {
                Object::new(
                    &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}),
                    1,
                )
            };
            match &mut addon.offer {
                None => addon.to_remove = Some(addon.installed.inventory().to_vec()),
                Some(_) if unloadable == Some(&addon.key.name) => {
                    addon.fail(Problem::File("unloadable".to_owned()))
                }
                Some(offer) => {
                    let objects = channel[&addon.key.name].iter().map(declare).collect();
                    offer.manifest = Some(Manifest::new(String::new(), &offer.entry, objects));
                }
            }
        }
        let mut desired = DesiredState::new(facts);
        resolve(&mut desired);
        let mut live = LiveState::default();
        for name in (0..NAMES).map(|n| n.to_string()) {
            let found = self.objects.get(&name).map(|(uid, ours)| {
                let entry = json!({"manager": if *ours { "kops" } else { "stranger" }, "operation": "Apply"});
                fixture(json!({"name": name, "namespace": "n", "uid": uid, "managedFields": [entry]}))
            });
            live.objects
                .insert(ObjectId::new("", "ConfigMap", "n", &name), Ok(found.into()));
        }
        Draft::new(&desired, &live).finish(&Default::default(), 0)
    }

    fn store(&mut self, state: Rc<State>) {
        let installed = self
            .installation
            .addons
            .entry(state.addon.clone())
            .or_default();
        installed.lifecycle = state.lifecycle.clone();
        installed.record = state.lifecycle.recorded().map(|it| Record::new("url", it));
        installed.stored = Stored::Readable(state);
    }

    /// Carries the plan out. `crashes` stops an addon at a random point, with only its write-ahead stored.
    fn execute(&mut self, plan: Plan, rng: &mut Rng, crashes: bool) {
        for (_, state) in plan.other_states {
            self.store(state);
        }
        for mut addon in plan.addons.into_iter().filter(AddonPlan::writes) {
            let crashed = crashes && rng.u8(..4) == 0;
            let ahead = addon.state.clone();
            for op in addon.applies.iter().filter(|_| !crashed || rng.bool()) {
                let uid = Some(self.put(&op.object.id.name, true));
                Rc::make_mut(&mut addon.state).update(InventoryEntry {
                    uid,
                    ..op.entry.clone()
                });
            }
            if crashed || !addon.errors.is_empty() {
                if addon.action != Action::Maintain {
                    self.store(ahead);
                }
                continue;
            }
            for op in &addon.prunes {
                if op.deletes() {
                    self.deletes += 1;
                    self.objects.remove(&op.id.name);
                }
                Rc::make_mut(&mut addon.state)
                    .inventory
                    .retain(|entry| entry.object != op.id || (entry.prune_is_due && !op.deletes()));
            }
            if addon.action == Action::Remove {
                self.installation.addons.remove(&addon.key);
                continue;
            }
            let state = Rc::make_mut(&mut addon.state);
            state.lifecycle = state.lifecycle.clone().succeeded(Timestamp::UNIX_EPOCH);
            self.store(addon.state);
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
            for op in plan.addons.iter().flat_map(|addon| &addon.prunes) {
                let PruneDecision::Delete { uid } = &op.decision else {
                    continue;
                };
                let name = &op.id.name;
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

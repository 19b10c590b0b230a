//! Random histories of a channel whose addons share, move and drop objects, beside kOps and others.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::Value;
use testkit::{ControlPlane, Outcome, Scenario, SigningKey};

use super::history::{self, Channel, Defect, KINDS, OBJECTS, content, object};
use super::seeds::{DEFAULT_SEEDS, seeds};

const STEPS: usize = 14;

/// The live objects, by number.
type Live = BTreeMap<usize, Value>;

struct Model {
    scenario: Scenario,
    rng: Rng,
    channel: Channel,
    earlier: Vec<Channel>,
    paused: BTreeSet<String>,
    /// Whether kOps's program runs in between. It keeps no inventory, so it leaves objects behind.
    with_kops: bool,
    /// The UIDs of the objects that a user made, and of those to which a controller has added a field.
    foreign: BTreeSet<String>,
    tuned: BTreeSet<String>,
    /// The key that signs this history's channels, if any does.
    key: Option<SigningKey>,
    /// The text of each signed channel that has been applied.
    signed: Vec<String>,
    /// What has happened, for the message of a failure.
    log: String,
}

/// How often each check had something to check.
#[derive(Debug, Default)]
struct Coverage {
    deletes: usize,
    converged: usize,
    clean_diffs: usize,
    failures: usize,
    releases: usize,
    rollbacks: usize,
    /// The commands that succeeded, and who else wrote.
    steps: BTreeSet<&'static str>,
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn uid(object: &Value) -> String {
    object["metadata"]["uid"].to_string()
}

/// The numbers of the objects for which a report has this change.
fn reported(report: &Value, change: &str) -> BTreeSet<usize> {
    let objects = items(&report["addons"])
        .iter()
        .flat_map(|addon| items(&addon["objects"]));
    let names = objects
        .filter(|object| object["change"] == change)
        .filter_map(|object| object["name"].as_str());
    names
        .filter_map(|name| name.strip_prefix('o')?.parse().ok())
        .collect()
}

impl Model {
    fn live(&self) -> Live {
        let all = KINDS
            .iter()
            .flat_map(|kind| self.scenario.api().list(kind, &self.scenario.ns));
        all.filter_map(|it| {
            Some((
                it["metadata"]["name"]
                    .as_str()?
                    .strip_prefix('o')?
                    .parse()
                    .ok()?,
                it,
            ))
        })
        .collect()
    }

    fn note(&mut self, what: impl std::fmt::Display) {
        self.log += &format!("{what}\n");
    }

    fn change_the_channel(&mut self) {
        self.earlier.push(self.channel.clone());
        for entry in &mut self.channel.0 {
            entry.defect.take_if(|_| self.rng.bool());
        }
        match self.rng.u8(..8) {
            0 => {}
            1 | 2 if self.earlier.len() > 2 => {
                self.channel = self.earlier[self.rng.usize(1..self.earlier.len())].clone()
            }
            _ => (0..self.rng.u8(1..5)).for_each(|_| self.channel.edit(&mut self.rng)),
        }
        while self.channel.0.is_empty() {
            self.channel.edit(&mut self.rng);
        }
        self.note(format!("{:?}", self.channel));
    }

    fn pause_or_resume(&mut self, coverage: &mut Coverage) {
        let (verb, name) = match self.paused.first().cloned() {
            Some(name) if self.rng.bool() => ("resume", name),
            None if self.rng.u8(..8) == 0 => (
                "pause",
                self.rng.choice(&self.channel.0).unwrap().name.clone(),
            ),
            _ => return,
        };
        let run = self
            .scenario
            .cluster
            .channels(&[verb, "addon", &self.scenario.name(&name)]);
        // An addon that is not installed cannot be paused.
        let has_succeeded = run.run().code == Some(0);
        if has_succeeded {
            coverage.steps.insert(verb);
        }
        if has_succeeded && verb == "pause" {
            self.paused.insert(name.clone());
        } else {
            self.paused.remove(&name);
        }
        self.note(format!("{verb} {name}"));
    }

    /// A rollback deletes only what it previews, and no Secret. It restores the revision's own objects.
    fn roll_back_or_retry(&mut self, coverage: &mut Coverage) {
        let short = self.rng.choice(&self.channel.0).unwrap().name.clone();
        let (scenario, name) = (&self.scenario, self.scenario.name(&short));
        let run = |verb, flags: &[&str]| {
            scenario
                .cluster
                .channels(&[verb, "addon", &name])
                .args(flags)
                .run()
        };
        if self.rng.bool() && run("retry", &[]).code == Some(0) {
            return self.note(format!("retry {short}"));
        }
        let (before, preview) = (self.live(), run("rollback", &["-ojson"]).json());
        let done = run("rollback", &["--yes", "-ojson"]);
        let (after, report) = (self.live(), done.json());
        let context = format!("\n{}\n{preview}\n{done}", self.log);
        self.check_what_others_wrote(&after, &context);
        for (number, object) in &before {
            let is_secret = object["type"] == "Opaque";
            assert!(
                !is_secret || after.contains_key(number),
                "o{number} is a Secret{context}"
            );
            assert!(
                after.contains_key(number) || reported(&preview, "prune").contains(number),
                "o{number} has gone{context}"
            );
        }
        if done.code == Some(0) {
            let hash = &report["addons"][0]["held"]["hash"];
            let entries = self.earlier.iter().flat_map(|channel| &channel.0);
            let target = entries
                .into_iter()
                .find(|entry| entry.addon(scenario).hash() == *hash)
                .unwrap();
            let written = &reported(&report, "update") | &reported(&report, "create");
            // A Secret keeps a key that someone else has written.
            let written = &written - &reported(&report, "keep");
            for (number, value) in target
                .objects
                .iter()
                .filter(|(number, _)| written.contains(number))
            {
                assert_eq!(
                    content(&after[number]),
                    content(&object(scenario, *number, *value)),
                    "o{number}{context}"
                );
            }
            coverage.rollbacks += 1;
        }
        self.note(format!("rollback {short}: {:?}", done.code));
    }

    /// kOps applies an addon of this or an earlier channel. It may stop part-way, with no record.
    fn run_kops(&mut self) {
        let channel = self
            .rng
            .choice(
                self.earlier[1..]
                    .iter()
                    .chain([&self.channel])
                    .collect::<Vec<_>>(),
            )
            .unwrap();
        let entry = self.rng.choice(&channel.0).unwrap().clone();
        let (scenario, finishes) = (&self.scenario, entry.defect.is_none() && self.rng.bool());
        let objects = entry.objects.iter().filter(|_| finishes || self.rng.bool());
        let objects: Vec<_> = objects
            .map(|(number, value)| object(scenario, *number, *value))
            .collect();
        match finishes {
            true => scenario.apply_as_kops(
                &entry.name,
                &objects,
                scenario.kops_record(&entry.addon(scenario)),
            ),
            false => objects
                .iter()
                .for_each(|it| drop(scenario.api().apply_as("kops", it))),
        }
        // What kOps has written counts as ours.
        for live in self.live().values().filter(|it| {
            objects
                .iter()
                .any(|sent| sent["metadata"]["name"] == it["metadata"]["name"])
        }) {
            self.foreign.remove(&uid(live));
        }
        self.note(format!(
            "kOps applies {} objects of {entry:?}; finishes: {finishes}",
            objects.len()
        ));
    }

    /// A user makes an object, or a controller adds a field to one.
    fn let_others_write(&mut self, coverage: &mut Coverage) {
        let number = self.rng.usize(..OBJECTS);
        let (uids, manager) = match self.live().contains_key(&number) {
            true => (&mut self.tuned, "controller"),
            false => (&mut self.foreign, "user"),
        };
        let written = self
            .scenario
            .api()
            .apply_as(manager, &history::field_of(&self.scenario, number, manager));
        uids.insert(uid(&written));
        coverage.steps.insert(manager);
        self.note(format!("a {manager} writes o{number}"));
    }

    fn check_what_others_wrote(&self, live: &Live, context: &str) {
        for (uids, manager) in [(&self.foreign, "user"), (&self.tuned, "controller")] {
            let theirs: Vec<&Value> = live.values().filter(|it| uids.contains(&uid(it))).collect();
            assert!(
                manager != "user" || theirs.len() == uids.len(),
                "a user's object has gone{context}"
            );
            assert!(
                theirs.iter().all(|it| history::has_field_of(it, manager)),
                "a {manager}'s field has gone{context}"
            );
        }
    }

    /// A channel with a wrong hash cannot be signed, and is applied without `--trust`.
    fn key(&self) -> Option<&SigningKey> {
        let mut defects = self.channel.0.iter().map(|entry| entry.defect);
        let is_pinned = defects.all(|it| it != Some(Defect::WrongHash));
        self.key.as_ref().filter(|_| is_pinned)
    }

    fn publish(&mut self) {
        let files = &self.scenario.files;
        let path = files.publish(&self.channel.addons(&self.scenario));
        if let Some(key) = self.key() {
            key.sign(&path);
            self.signed.push(files.read("channel.yaml"));
        }
    }

    fn run(&self, verb: &str, flags: &[&str]) -> Outcome {
        let arguments = [verb, "channel", &self.scenario.channel(), "-ojson"];
        let mut run = self.scenario.cluster.channels(&arguments).args(flags);
        if let Some(key) = self.key() {
            run = run.args(["--trust", &key.public()]);
        }
        run.run()
    }

    /// Wherever the addons stand, an earlier signed channel is refused and changes no object.
    fn replay(&mut self, coverage: &mut Coverage) {
        let Some((current, older)) = self.key().and(self.signed.split_last()) else {
            return;
        };
        // A seed has the same history whether or not it is signed.
        let Some(text) = self.rng.clone().choice(older) else {
            return;
        };
        let (files, before) = (&self.scenario.files, self.live());
        files.write("channel.yaml", text);
        let replayed = self.run("apply", &["--yes", "--remove-orphans", "--drift=correct"]);
        files.write("channel.yaml", current);
        assert_eq!(self.live(), before, "{}\n{replayed}", self.log);
        replayed.exits(1).says("may be a replay");
        coverage.steps.insert("replay");
    }

    fn step(&mut self, coverage: &mut Coverage) {
        self.change_the_channel();
        self.pause_or_resume(coverage);
        if self.rng.u8(..4) == 0 {
            self.roll_back_or_retry(coverage);
        }
        if self.with_kops && self.rng.u8(..3) == 0 {
            self.run_kops();
            coverage.steps.insert("kOps");
        }
        if self.rng.u8(..3) == 0 {
            self.let_others_write(coverage);
        }
        let limit = if self.rng.u8(..6) == 0 { 1 } else { 100 };
        let limit_flag = format!("--max-deletes={limit}");
        let mut flags = vec![limit_flag.as_str()];
        flags.extend(self.rng.bool().then_some("--remove-orphans"));
        flags.extend((self.rng.u8(..4) == 0).then_some("--drift=correct"));

        let before = self.live();
        self.publish();
        let diff = self.run("diff", &flags);
        let apply = self.run("apply", &[&flags[..], &["--yes"]].concat());
        let (after, report, declared) = (self.live(), apply.json(), self.channel.declared());
        self.note(format!(
            "{flags:?}: diff {:?}, apply {:?}",
            diff.code, apply.code
        ));
        let context = format!(
            "\n{}\n{}\n{}\n{}",
            self.log,
            diff.json(),
            report,
            apply.stderr
        );
        assert!(
            matches!((diff.code, apply.code), (Some(0..=2), Some(0..=1))),
            "{context}"
        );

        self.check_what_others_wrote(&after, &context);
        coverage.releases += reported(&report, "release").len();
        let deleted: BTreeSet<usize> = before
            .keys()
            .filter(|it| before.get(it).map(uid) != after.get(it).map(uid))
            .copied()
            .collect();
        assert!(
            deleted.is_subset(&reported(&diff.json(), "prune")),
            "{deleted:?} not all previewed{context}"
        );
        assert!(
            deleted.is_subset(&reported(&report, "prune")),
            "{deleted:?} not all reported{context}"
        );
        assert!(
            deleted.len() <= limit,
            "{deleted:?} exceed the limit{context}"
        );
        assert!(
            deleted.iter().all(|it| !declared.contains_key(it)),
            "one of {deleted:?} is declared{context}"
        );
        coverage.deletes += deleted.len();

        if diff.code == Some(0) {
            let contents = |live: &Live| {
                Vec::from_iter(live.iter().map(|(number, it)| {
                    (*number, content(it), it["metadata"]["annotations"].clone())
                }))
            };
            assert_eq!(
                contents(&before),
                contents(&after),
                "the diff was clean{context}"
            );
            coverage.clean_diffs += 1;
        }
        for addon in items(&report["addons"])
            .iter()
            .filter(|it| it["held"].is_object() && it["done"] == true)
        {
            assert_eq!(
                addon["action"], "rollback",
                "a rejected revision was applied{context}"
            );
        }
        let is_held = |addon: &Value| {
            addon["held"].is_object() || addon["action"] == "hold" || addon["action"] == "wait"
        };
        if apply.code == Some(0) && !items(&report["addons"]).iter().any(is_held) {
            let drifted = reported(&report, "drift");
            assert!(
                self.with_kops || drifted.is_empty(),
                "nobody else has written{context}"
            );
            let may_leave_objects = self.with_kops || !items(&report["orphans"]).is_empty();
            for number in (0..OBJECTS).filter(|number| !drifted.contains(number)) {
                let wanted = declared
                    .get(&number)
                    .map(|value| content(&object(&self.scenario, number, *value)));
                if wanted.is_none()
                    && let Some(found) = after
                        .get(&number)
                        .filter(|it| self.foreign.contains(&uid(it)))
                {
                    assert!(
                        may_leave_objects || found["data"]["value"].is_null(),
                        "o{number} is not released{context}"
                    );
                } else if wanted.is_some() || !may_leave_objects {
                    assert_eq!(
                        after.get(&number).map(content),
                        wanted,
                        "o{number}{context}"
                    );
                }
            }
            coverage.converged += 1;
        }
        coverage.failures += usize::from(apply.code != Some(0));
        self.replay(coverage);
    }
}

#[test]
fn random_histories_keep_every_promise() {
    let (cluster, mut coverage) = (ControlPlane::fresh(), Coverage::default());
    for seed in seeds() {
        let mut model = Model {
            scenario: Scenario::on(cluster.clone()),
            rng: Rng::with_seed(seed),
            channel: Channel::default(),
            earlier: Vec::new(),
            paused: BTreeSet::new(),
            with_kops: seed % 2 == 1,
            foreign: BTreeSet::new(),
            tuned: BTreeSet::new(),
            key: (seed % 3 == 0).then(SigningKey::new),
            signed: Vec::new(),
            log: format!("seed {seed}\n"),
        };
        (0..STEPS).for_each(|_| model.step(&mut coverage));
        // Or every later pass would read them.
        let (api, ns) = (cluster.api(), &model.scenario.ns);
        for state in model.scenario.states() {
            api.delete(
                "ConfigMap",
                "kube-system",
                state["metadata"]["name"].as_str().unwrap(),
            );
        }
        api.patch(
            "Namespace",
            "",
            ns,
            &serde_json::json!({"metadata": {"annotations": null}}),
        );
    }
    println!("{coverage:?}");
    let Coverage {
        deletes,
        converged,
        clean_diffs,
        failures,
        releases,
        rollbacks,
        steps,
    } = coverage;
    if seeds() == DEFAULT_SEEDS {
        let all = ["controller", "kOps", "pause", "replay", "resume", "user"];
        assert_eq!(steps, all.into());
    }
    assert!(
        deletes
            .min(converged)
            .min(clean_diffs)
            .min(failures)
            .min(releases)
            .min(rollbacks)
            > 0,
        "a check was never reached"
    );
}

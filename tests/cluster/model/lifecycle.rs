//! Takes one addon through random upgrades, rollbacks and commands. A model says what must run after
//! each step, and the invariants are checked after every run of the binary.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::Value;
use testkit::{Receiver, Run};

use super::seeds::{DEFAULT_SEEDS, seeds};
use crate::faults::invariants::{SOON, assert_rolls_back, check, describe, runs};
use crate::faults::resettable::{Resettable, text};
use crate::faults::snapshot::Snapshot;
use crate::faults::status::Status;
use crate::faults::subject::{Kind, Revision};
use crate::faults::traffic::Fault;

const STEPS: usize = 12;

/// What someone does before a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Upgrade,
    ProtectedUpgrade,
    UpgradeWithHooks,
    UpgradeThatIsNeverReady,
    UpgradeWhoseHookFails,
    UpgradeThatCutsOffTheSource,
    AddOverride,
    DropOverride,
    RollBack,
    Retry,
    Pause,
    Resume,
    LoseTheSource,
    CloseTheWindow,
    OpenTheWindow,
}

/// Who runs the pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Runners {
    One,
    TwoAtOnce,
    SecondAfterAKill,
}

const ALL_STEPS: [Step; 15] = [
    Step::Upgrade,
    Step::ProtectedUpgrade,
    Step::UpgradeWithHooks,
    Step::UpgradeThatIsNeverReady,
    Step::UpgradeWhoseHookFails,
    Step::UpgradeThatCutsOffTheSource,
    Step::AddOverride,
    Step::DropOverride,
    Step::RollBack,
    Step::Retry,
    Step::Pause,
    Step::Resume,
    Step::LoseTheSource,
    Step::CloseTheWindow,
    Step::OpenTheWindow,
];
const ALL_RUNNERS: [Runners; 3] = [Runners::One, Runners::TwoAtOnce, Runners::SecondAfterAKill];

/// What has been done. Runners count only where the pass had a change to make.
#[derive(Debug, Default)]
struct Coverage {
    steps: BTreeSet<Step>,
    runners: BTreeSet<Runners>,
}

struct Model<'a> {
    scenario: &'a Resettable,
    rng: Rng,
    receiver: Receiver,
    /// The notices so far that the model has accounted for.
    told: usize,
    offered: Revision,
    is_protected: bool,
    running: Revision,
    rejected: Option<Revision>,
    is_paused: bool,
    /// The revisions that have run, by their numbers in the history.
    saved: BTreeMap<String, Revision>,
}

impl Model<'_> {
    /// The newest revision of an earlier version, if the history still has it.
    fn rollback_target(&self) -> Option<(String, Revision)> {
        let saved = self.saved.clone().into_iter();
        let earlier = saved.filter(|(_, revision)| revision.number() < self.running.number());
        earlier.max_by_key(|(number, _)| number.parse::<u32>().unwrap())
    }

    fn allows(&self, step: Step) -> bool {
        let is_current = self.offered == self.running && !self.is_paused;
        let is_closed = self.scenario.is_window_closed.get();
        match step {
            Step::CloseTheWindow => !is_closed,
            Step::OpenTheWindow => is_closed,
            Step::AddOverride => {
                is_current
                    && !self.offered.is_overridden()
                    && (self.offered.is(Kind::Plain) || self.offered.is_chart())
            }
            Step::DropOverride => is_current && self.offered.is_overridden(),
            Step::UpgradeThatCutsOffTheSource => !self.is_paused && !is_closed,
            Step::Pause => !self.is_paused,
            Step::RollBack => self.rollback_target().is_some(),
            Step::Retry => self.rejected == Some(self.offered) && !self.is_paused,
            Step::Resume => self.is_paused,
            _ => true,
        }
    }

    fn choose(&mut self) -> Step {
        let mut steps = ALL_STEPS.to_vec();
        // These are seldom possible, and so are likelier when they are.
        let seldom = [Step::AddOverride, Step::DropOverride, Step::Retry];
        steps.extend(seldom.repeat(3));
        steps.extend([Step::Resume, Step::OpenTheWindow].repeat(6));
        steps.push(Step::RollBack);
        steps.retain(|step| self.allows(*step));
        self.rng.choice(steps).unwrap()
    }

    fn offer(&mut self, kind: Kind, is_protected: bool) {
        self.offered = Revision::App(self.offered.number() + 1, kind);
        self.is_protected = is_protected;
    }

    fn take(&mut self, step: Step) {
        let (scenario, number, chance) = (self.scenario, self.offered.number(), self.rng.bool());
        match step {
            Step::Upgrade if !chance => self.offer(Kind::Chart, false),
            Step::ProtectedUpgrade if chance => self.offer(Kind::Chart, true),
            Step::Upgrade => self.offer(Kind::Plain, false),
            Step::ProtectedUpgrade => self.offer(Kind::Plain, true),
            Step::UpgradeWithHooks => self.offer(Kind::Hooks, chance),
            Step::UpgradeWhoseHookFails => self.offer(Kind::FailingHook, true),
            Step::UpgradeThatIsNeverReady => self.offer(Kind::NeverReady, true),
            Step::UpgradeThatCutsOffTheSource => {
                self.offer(Kind::NeverReady, true);
                self.roll_back_with_no_source();
            }
            Step::AddOverride if self.offered.is_chart() => {
                self.offered = Revision::App(number, Kind::OverriddenChart)
            }
            Step::DropOverride if self.offered.is_chart() => {
                self.offered = Revision::App(number, Kind::Chart)
            }
            Step::AddOverride => self.offered = Revision::App(number, Kind::Overridden),
            Step::DropOverride => self.offered = Revision::App(number, Kind::Plain),
            Step::RollBack => {
                let (number, target) = self.rollback_target().unwrap();
                drop(scenario.without_source());
                let flags = ["--yes", "--to", &number];
                scenario.tell("rollback").args(flags).run().succeeds();
                self.rejected.get_or_insert(self.running);
                self.running = target;
            }
            Step::Retry => {
                scenario.tell("retry").run().succeeds();
                self.rejected = None;
            }
            Step::Pause | Step::Resume => {
                self.is_paused = step == Step::Pause;
                let verb = if self.is_paused { "pause" } else { "resume" };
                scenario.tell(verb).run().succeeds();
            }
            Step::CloseTheWindow => scenario.is_window_closed.set(true),
            Step::OpenTheWindow => scenario.is_window_closed.set(false),
            Step::LoseTheSource => drop(scenario.without_source().run().exits(1)),
        }
        self.compare();
    }

    /// The runner may be killed too, before the source goes or after.
    fn roll_back_with_no_source(&mut self) {
        let scenario = self.scenario;
        let channel = Some(scenario.channel());
        scenario.traffic.lose_with_broken_deployment(channel);
        let at = self.rng.usize(6..16);
        scenario.traffic.spoil(self.command(), Fault::Kill, at);
        if scenario.channel().exists() {
            check(scenario);
            self.command().run();
        }
        assert!(!scenario.channel().exists(), "the upgrade did not begin");
        assert_rolls_back(scenario, check(scenario), || scenario.without_source());
        self.rejected = Some(self.offered);
        scenario.settle_outbox();
        let notifying = scenario
            .without_source()
            .args(["--notify", &self.receiver.webhook()]);
        notifying.run().exits(1);
        self.compare_notices(true, true);
    }

    fn command(&self) -> Run {
        // No revision may leave the history, so that the model knows where a rollback can go.
        let flags = ["--wait", "--timeout=1m", "--history=50"];
        let run = self.scenario.apply(self.offered).args(flags);
        let run = run.args(["--notify", &self.receiver.webhook()]);
        match self.is_protected {
            true if self.offered.is(Kind::NeverReady) => run.args([SOON]),
            true => run.args(["--rollback-on-failure=1h", "--min-ready=50ms"]),
            false => run,
        }
    }

    fn pass(&mut self, coverage: &mut Coverage) {
        let is_held = self.rejected == Some(self.offered);
        let is_due = !self.is_paused
            && !is_held
            && (self.offered != self.running || self.rejected.is_some());
        let waits = is_due && self.offered != self.running && self.scenario.is_window_closed.get();
        let is_due = is_due && !waits;
        let is_news = is_due && self.offered != self.running;
        let runners = self.rng.choice(ALL_RUNNERS).unwrap();
        println!("  {runners:?}, with {:?} on offer", self.offered);
        let (mut outcomes, mut was_disturbed) = (Vec::new(), true);
        match runners {
            Runners::One => outcomes.push(self.command().run()),
            Runners::TwoAtOnce => {
                let both = [self.command(), self.command()].map(Run::spawn);
                outcomes.extend(both.map(|run| run.wait()));
            }
            Runners::SecondAfterAKill => {
                let at = self.rng.usize(..14);
                let (_, write) = self.scenario.traffic.spoil(self.command(), Fault::Kill, at);
                was_disturbed = write.is_some();
                check(self.scenario);
                self.scenario.settle_outbox();
                outcomes.push(self.command().run());
            }
        }
        if is_due && was_disturbed {
            coverage.runners.insert(runners);
        }
        if is_due && self.offered.is_bad() {
            self.rejected = Some(self.offered);
        } else if is_due {
            self.running = self.offered;
            self.rejected = None;
        }
        let status = self.compare();
        // An automatic rollback fails every pass, until a person has looked at the addon.
        let fails = status.row["held"]["automatic"] == true && !self.is_paused && !waits;
        assert_eq!(
            status.row["pending"]["reason"] == "Window",
            waits,
            "{}",
            status.row
        );
        for outcome in outcomes {
            outcome.exits(fails.into());
        }
        if is_due && self.offered.is_bad() {
            assert!(fails, "the rollback is not called automatic");
        }
        self.compare_notices(is_news, runners == Runners::SecondAfterAKill);
        let jobs = self.scenario.traffic.attempt().jobs;
        if is_due && self.offered.has_hooks() {
            assert_eq!(jobs.len(), 2, "not every hook ran: {jobs:?}");
        }
        if is_due && !self.offered.is_bad() {
            let number = Snapshot::with_status(self.scenario, status).current_number();
            self.saved.insert(number, self.running);
        }
    }

    /// Each new revision gives one notice. Only a kill can have that sent again.
    fn compare_notices(&mut self, is_news: bool, may_repeat: bool) {
        let mut notices = self.receiver.notices().split_off(self.told);
        self.told += notices.len();
        // Those of rollbacks by hand.
        notices.retain(|it| it["severity"] != "warning");
        if may_repeat {
            notices.dedup();
        }
        let is_expected = |it: &Value| {
            let reasons: &[&str] = match self.offered.is_bad() {
                true => &["RolledBack"],
                false => &["Updated", "UpgradeFinished"],
            };
            it["version"] == self.offered.version() && reasons.contains(&text(it, "/reason"))
        };
        assert!(
            notices.len() == usize::from(is_news) && notices.iter().all(is_expected),
            "{notices:#?}"
        );
        self.scenario.settle_outbox();
    }

    /// Checks the invariants, and that the cluster is where the model says.
    fn compare(&self) -> Status {
        let (status, live) = (check(self.scenario), self.scenario.objects());
        let context = format!("{}\n{}", status.row, describe(&live));
        assert!(
            runs(self.running, &live),
            "{:?} does not run: {context}",
            self.running
        );
        let names = live.iter().map(|it| text(it, "/metadata/name"));
        let own = Vec::from_iter(names.filter(|name| name.starts_with("only-")));
        let only = format!("only-{}", self.running.number());
        assert_eq!(own, [only], "{context}");
        let declared = self.running.final_objects();
        for name in ["on-install", "on-upgrade"] {
            let is_in = |all: &[Value]| all.iter().any(|it| it["metadata"]["name"] == name);
            assert_eq!(is_in(&live), is_in(&declared), "{name}: {context}");
        }
        assert_eq!(
            status.rejected(),
            self.rejected.map(Revision::number),
            "{context}"
        );
        // No follower may take what this cluster has rejected.
        if let Some(rejected) = self
            .rejected
            .filter(|it| it.number() != self.running.number())
        {
            let mut earlier = status.row["earlier"].as_array().unwrap().iter();
            let last = earlier.rfind(|it| it["version"] == rejected.version());
            assert!(
                last.is_some_and(|it| it["readySeconds"].is_null()),
                "{context}"
            );
        }
        assert_eq!(status.row["paused"], self.is_paused, "{context}");
        status
    }
}

#[test]
fn random_lifecycles_keep_every_invariant() {
    let (scenario, mut coverage) = (Resettable::new(), Coverage::default());
    for seed in seeds() {
        let kind = [Kind::InstalledChart, Kind::Plain][seed as usize % 2];
        let first = Revision::App(1, kind);
        println!("seed {seed}");
        scenario.reset_to(first);
        let mut model = Model {
            scenario: &scenario,
            rng: Rng::with_seed(seed),
            receiver: Receiver::start(),
            told: 0,
            offered: first,
            is_protected: false,
            running: first,
            rejected: None,
            is_paused: false,
            saved: [("1".to_owned(), first)].into(),
        };
        model.command().run().succeeds();
        for _ in 0..STEPS {
            let step = model.choose();
            println!("{step:?}");
            model.take(step);
            model.pass(&mut coverage);
            coverage.steps.insert(step);
        }
    }
    if seeds() == DEFAULT_SEEDS {
        assert_eq!(coverage.steps, ALL_STEPS.into());
        assert_eq!(coverage.runners, ALL_RUNNERS.into());
    }
}

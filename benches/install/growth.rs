//! Cases in which memory, CPU time or requests could grow with what is large or is someone else's.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};
use testkit::{
    Addon, ControlPlane, Run, Running, Scenario, Scratch, by_inventory, merged, namespace,
    wait_for, widgets_crd,
};

use crate::measure::{Cost, cost_of, median};
use crate::rest::{cpu_seconds, megabytes};
use crate::workload::apply;
use crate::{Options, floor};

struct Bench<'a> {
    options: &'a Options,
    scenario: Scenario,
    home: Scratch,
}

impl<'a> Bench<'a> {
    fn start(options: &'a Options, title: &str) -> Self {
        println!("\n{title}");
        Self {
            options,
            scenario: Scenario::on(ControlPlane::start(Default::default())),
            home: Scratch::create(),
        }
    }

    fn others_make(&self, objects: impl Iterator<Item = Value>) {
        floor::send(
            self.scenario.cluster.another_admin().kubeconfig(),
            [objects.map(|it| apply(&it)).collect()],
        );
    }

    fn cost(&self, arguments: &[&str]) -> Cost {
        let cost = cost_of(
            &self.options.binary,
            arguments,
            self.scenario.cluster.kubeconfig(),
            &self.home,
        );
        assert!(!cost.failed);
        cost
    }

    fn show(&self, what: &str, arguments: &[&str]) {
        let mark = self.scenario.cluster.mark();
        let Cost {
            seconds, megabytes, ..
        } = self.cost(arguments);
        println!(
            "{what:<10} {seconds:>6.2} s {megabytes:>6.1} MB {:>6} requests",
            self.scenario.cluster.requests(mark).len()
        );
    }

    fn install_diff_and_upgrade(&self, addon: impl Fn(&str) -> Addon) -> String {
        let channel = self.scenario.files.publish(&[addon("1")]);
        self.show("install", &["apply", "channel", &channel, "--yes"]);
        self.scenario.files.publish(&[addon("2")]);
        self.show("diff", &["diff", "channel", &channel]);
        self.show("upgrade", &["apply", "channel", &channel, "--yes"]);
        channel
    }

    /// The addon has to be named `large`.
    fn through_a_rollback(&self, addon: impl Fn(&str) -> Addon) {
        let protection = json!({"after": "10m", "minReady": "0s"});
        self.install_diff_and_upgrade(|version| {
            addon(version).with("rollback", protection.clone())
        });
        self.show(
            "rollback",
            &["rollback", "addon", &self.scenario.name("large"), "--yes"],
        );
    }

    fn start_loop(&self, channel: &str, interval: &str) -> Running {
        let running = Run::of(
            &self.options.binary,
            &[
                "apply",
                "channel",
                channel,
                "--yes",
                "--readiness=live",
                "--interval",
                interval,
            ],
        );
        let running = running
            .env("KUBECONFIG", self.scenario.cluster.kubeconfig())
            .serve();
        running.wait_for_probe("/readyz", 200, "ok");
        running
    }
}

pub fn secrets(options: &Options) {
    let count = options.shrunk(300);
    let bench = Bench::start(
        options,
        &format!("A small addon beside {count} Secrets of 200 KB, as kubectl apply leaves them"),
    );
    let scenario = &bench.scenario;
    let filler = BASE64_STANDARD.encode([7; 150_000]);
    let copied = json!({"metadata": {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": filler}}, "data": {"value": filler}});
    bench.others_make(
        (0..count).map(|number| {
            scenario.object("v1", "Secret", &format!("other-{number}"), copied.clone())
        }),
    );
    // With this many Secrets of its own, an upgrade lists whole Secrets to compare them.
    let channel = bench.install_diff_and_upgrade(|version| {
        let secret = |number| {
            scenario.object(
                "v1",
                "Secret",
                &format!("own-{number}"),
                json!({"stringData": {"a": "b"}}),
            )
        };
        let objects: Vec<_> = (0..10)
            .map(secret)
            .chain([scenario.map("settings", version)])
            .collect();
        by_inventory(scenario.addon("small", &objects))
    });
    bench.show("status", &["status"]);
    let running = bench.start_loop(&channel, "100ms");
    wait_for("ten passes", || {
        running.metric("channels_passes_total") >= 10.0
    });
    println!(
        "{:<19} {:>6.1} MB",
        "the loop",
        megabytes(&running, "VmHWM:")
    );
    drop(running);
    bench.show(
        "removal",
        &["delete", "addon", &scenario.name("small"), "--yes"],
    );
}

/// As in real CRDs, most of the bytes are descriptions. An upgrade changes one field in fifty.
fn large_crd(number: usize, version: &str) -> Value {
    let field = |index: usize| {
        let version = if index.is_multiple_of(50) {
            version
        } else {
            "0"
        };
        let words = format!(
            "Field {index} of kind {number}, as of version {version}, says how the controller treats the object. "
        );
        (
            format!("field{index}"),
            json!({"type": "string", "description": words.repeat(2)}),
        )
    };
    let part = |index: usize| {
        (
            format!("part{index}"),
            json!({"type": "object", "properties": (index * 20..(index + 1) * 20).map(field).collect::<Map<_, _>>()}),
        )
    };
    let mut crd = widgets_crd(&format!("large{number}.example.com"), &["v1"]);
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "properties": (0..110).map(part).collect::<Map<_, _>>()});
    crd
}

pub fn crds(options: &Options) {
    let all = |version: &str| {
        (0..options.shrunk(31).max(1))
            .map(|it| large_crd(it, version))
            .collect::<Vec<_>>()
    };
    let bytes: usize = all("1").iter().map(|it| format!("{it:#}").len()).sum();
    let bench = Bench::start(
        options,
        &format!("{:.1} MB of CRDs in one manifest", bytes as f64 / 1e6),
    );
    bench.through_a_rollback(|version| bench.scenario.addon("large", &all(version)));
}

pub fn data(options: &Options) {
    data_in(options, "one manifest", |addon| addon);
    data_in(options, "a manifest with no hash", Addon::without_hash);
}

fn data_in(options: &Options, what: &str, entry: fn(Addon) -> Addon) {
    let title = format!("20 MB of data that does not compress, in {what}");
    let bench = Bench::start(options, &title);
    bench.through_a_rollback(|version| {
        let mut rng = fastrand::Rng::with_seed(version.parse().expect("a number"));
        let map = |number| {
            let bytes = Vec::from_iter((0..options.shrunk(600_000)).map(|_| rng.u8(..)));
            // As in many charts, they name no namespace, so each is held a second time with it.
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("data-{number}")},
                "data": {"value": BASE64_STANDARD.encode(bytes)}})
        };
        let maps = Vec::from_iter((0..25).map(map));
        entry(bench.scenario.addon("large", &maps))
    });
}

pub fn env(options: &Options) {
    let bench = Bench::start(
        options,
        &format!(
            "CPU seconds for a container's env; medians of {}",
            options.runs
        ),
    );
    let measure = |entries: usize| {
        let runs: Vec<_> = (0..options.runs)
            .map(|run| {
                ["1", "2"].map(|version| {
                    let name = format!("env-{entries}-{run}");
                    let env: Value = (0..entries)
                        .map(|number| json!({"name": format!("NAME_{number}"), "value": version}))
                        .collect();
                    let addon = bench.scenario.addon(
                        &name,
                        &[bench
                            .scenario
                            .workload("Deployment", &name, &name, json!({"env": env}))],
                    );
                    bench
                        .cost(&[
                            "apply",
                            "channel",
                            &bench
                                .scenario
                                .files
                                .publish_as(&format!("{name}.yaml"), &[addon]),
                            "--yes",
                        ])
                        .cpu_seconds
                })
            })
            .collect();
        [0, 1].map(|step| median(runs.iter().map(|run| run[step])))
    };
    let (few, many) = (measure(options.shrunk(500)), measure(options.shrunk(5000)));
    for (step, what) in ["install", "upgrade"].into_iter().enumerate() {
        println!(
            "{what:<10} {:.3} to {:.3}: {:.1} times for ten times the entries",
            few[step],
            many[step],
            many[step] / few[step]
        );
    }
}

pub fn pods(options: &Options) {
    let count = options.shrunk(3000);
    let bench = Bench::start(
        options,
        &format!("The loop, while a DaemonSet of {count} pods loses and regains one ten times"),
    );
    let scenario = &bench.scenario;
    let addon = scenario.addon(
        "agent",
        &[scenario.workload("DaemonSet", "agent", "agent", json!({}))],
    );
    let channel = scenario.files.publish(&[addon]);
    bench.cost(&["apply", "channel", &channel, "--yes"]);
    let status = |is_ready: bool| {
        let state = match is_ready {
            true => json!({"running": {}, "waiting": null}),
            false => json!({"running": null, "waiting": {"reason": "CrashLoopBackOff"}}),
        };
        json!({"phase": "Running", "conditions": [{"type": "Ready", "status": if is_ready { "True" } else { "False" }}],
            "containerStatuses": [{"name": "main", "ready": is_ready, "state": state}]})
    };
    let pods = || {
        (0..count).map(|number| {
            scenario.object(
                "v1",
                "Pod",
                &format!("agent-{number}"),
                json!({"metadata": {"labels": {"app": "agent"}}, "spec": {"containers": [{"name": "main", "image": "agent"}]}}),
            )
        })
    };
    bench.others_make(pods());
    let running_status = pods().map(|pod| {
        let mut request = apply(&merged(pod, json!({"status": status(true)})));
        request.path += "/status";
        request
    });
    let others = scenario.cluster.another_admin();
    floor::send(others.kubeconfig(), [running_status.collect()]);
    let set = |is_ready: bool| {
        let ready = count - usize::from(!is_ready);
        others
            .api()
            .patch_status("Pod", &scenario.ns, "agent-0", &status(is_ready));
        others.api().patch_status("DaemonSet", &scenario.ns, "agent", &json!({"observedGeneration": 1, "desiredNumberScheduled": count,
            "currentNumberScheduled": count, "updatedNumberScheduled": count, "numberMisscheduled": 0, "numberReady": ready, "numberAvailable": ready}));
    };
    set(true);
    let running = bench.start_loop(&channel, "1h");
    let (mark, used) = (scenario.cluster.mark(), cpu_seconds(&running));
    let series = format!(
        r#"channels_addon_health{{addon="{}",addon_namespace="{}",health="Ready"}}"#,
        scenario.name("agent"),
        scenario.ns
    );
    for is_ready in [false, true].repeat(10) {
        set(is_ready);
        wait_for("the loop to see it", || {
            running.metric(&series) == f64::from(is_ready)
        });
    }
    println!(
        "{:.2} CPU seconds, {} requests, {:.1} MB at the peak",
        cpu_seconds(&running) - used,
        scenario.cluster.requests(mark).len(),
        megabytes(&running, "VmHWM:")
    );
}

pub fn removal(options: &Options) {
    let count = options.shrunk(300);
    let bench = Bench::start(
        options,
        &format!("An addon with 10 Namespaces, on a cluster with {count} CRDs"),
    );
    let scenario = &bench.scenario;
    bench.others_make(
        (0..count).map(|number| widgets_crd(&format!("other{number}.example.com"), &["v1"])),
    );
    (0..count).for_each(|number| {
        scenario
            .api()
            .wait_for_kind(&format!("Widget.other{number}.example.com"))
    });
    let names = (0..10).map(|number| format!("team-{number}"));
    let objects: Vec<_> = names
        .flat_map(|name| {
            [
                namespace(&name),
                testkit::config_map(&name, "settings", "1"),
            ]
        })
        .collect();
    bench.cost(&[
        "apply",
        "channel",
        &scenario.files.publish(&[scenario.addon("teams", &objects)]),
        "--yes",
    ]);
    bench.show(
        "removal",
        &["delete", "addon", &scenario.name("teams"), "--yes"],
    );
}

//! `status` of several clusters at once.

use serde_json::{Value, json};
use testkit::{
    Action, Addon, ChannelDir, ControlPlane, Identity, Port, Run, Scenario, Scratch, config_map,
    words,
};

const ARN: &str = "arn:aws:eks:eu-west-1:111122223333:cluster/prod";

/// A kubeconfig with a context for each of these, which have one each.
struct Contexts(Scratch);

impl Contexts {
    fn of(configs: &[(&str, Value)]) -> Self {
        let mut all = json!({"contexts": [], "clusters": [], "users": []});
        for (name, config) in configs {
            let context = json!({"cluster": name, "user": name});
            for (kind, content) in [
                ("context", &context),
                ("cluster", &config["clusters"][0]["cluster"]),
                ("user", &config["users"][0]["user"]),
            ] {
                let list = all[format!("{kind}s")].as_array_mut().unwrap();
                list.push(json!({"name": name, kind: content}));
            }
        }
        let files = Scratch::create();
        files.write("config", all.to_string());
        Self(files)
    }

    fn channels(&self, line: &str) -> Run {
        let arguments: Vec<&str> = line.split(' ').collect();
        testkit::channels(&arguments).env("KUBECONFIG", self.0.path().join("config"))
    }
}

fn config(cluster: &ControlPlane) -> Value {
    cluster.kubeconfig_with(&Identity::Token(cluster.user().token.clone()))
}

fn at(server: &str, mut config: Value) -> Value {
    config["clusters"][0]["cluster"]["server"] = json!(server);
    config
}

#[test]
fn each_addon_has_a_row_and_each_cluster_a_column() {
    let (dev, prod) = (Scenario::new(), ControlPlane::fresh());
    let (web, extra) = (dev.name("web"), dev.name("extra"));
    let addon = |short, version| {
        let objects = [dev.map(short, version)];
        dev.addon(short, &objects).with("version", version)
    };
    dev.apply(&[addon("web", "2.0.0"), addon("extra", "0.1.0")])
        .succeeds();
    prod.api().apply(&testkit::namespace(&dev.ns));
    let files = ChannelDir::new();
    let install = |addon: Addon| {
        let channel = files.publish(&[addon]);
        prod.channels(&["apply", "channel", &channel, "--yes"])
            .run()
    };
    install(addon("web", "1.0.0")).succeeds();
    let contexts = Contexts::of(&[("dev", config(&dev.cluster)), (ARN, config(&prod))]);
    let status = |rest: &str| {
        let line = format!("--context dev status --context={ARN} {rest}");
        contexts.channels(&line).run()
    };

    let mark = prod.mark();
    assert_eq!(
        words(&status(&web).succeeds().stdout),
        [
            vec!["NAME", "dev", "prod"],
            vec![&web, "2.0.0", "Ready", "1.0.0", "Ready"]
        ]
    );
    assert_eq!(prod.writes(mark), []);
    status(&format!("{web} -o wide"))
        .prints(ARN)
        .prints(&format!(
            "2.0.0 {} Ready",
            &addon("web", "2.0.0").hash()[..12]
        ));
    status(&format!("{web} -o yaml")).prints("context: dev\n");
    let versions = format!("status {web} --all-contexts -o jsonpath={{..addons[0].version}}");
    let versions = contexts.channels(&versions).run().succeeds();
    assert_eq!(versions.stdout, "1.0.0 2.0.0");

    // An addon that was asked for is not Ready where it is absent, and a name that none has is a slip.
    let table = status(&format!("{web} {extra}"))
        .exits(2)
        .prints(&format!("\nprod:\n  {extra}: it is not installed\n"));
    assert_eq!(words(&table.stdout)[1], [&extra, "0.1.0", "Ready", "-"]);
    let report = status(&format!("{extra} -o json")).exits(2).json();
    assert_eq!(report["clusters"][0]["ready"], true);
    assert_eq!(report["clusters"][1]["missing"], json!([extra]));
    status("no-such-addon").exits(1).logs("no addon named");
    status(&extra.replacen("extra", "exrta", 1))
        .exits(1)
        .logs(&format!("did you mean {extra:?}?"));

    // A refused upgrade leaves the addon Ready, and not well.
    install(
        dev.addon("web", &[dev.invalid("bad")])
            .with("version", "1.1.0"),
    )
    .exits(1);
    status(&web)
        .exits(2)
        .prints("1.0.0 Ready (failed)")
        .prints(&format!("\nprod:\n  {web}: "))
        .prints("70000");

    // With no names, every addon is there. Two of one name are told apart.
    let namesake = Addon::of(&web, &[config_map("default", "namesake", "1")]);
    install(namesake).succeeds();
    let twice = Contexts::of(&[("a", config(&prod)), ("b", config(&prod))]);
    let table = twice.channels("status --all-contexts").run().stdout;
    let names: Vec<&str> = words(&table)[1..3].iter().map(|row| row[0]).collect();
    assert_eq!(
        names,
        [format!("kube-system/{web}"), format!("{}/{web}", dev.ns)]
    );
}

#[test]
fn clusters_that_are_down_are_shown_beside_the_others() {
    let scenario = Scenario::new();
    let (cluster, web) = (&scenario.cluster, scenario.name("web"));
    let addon = scenario.addon("web", &[scenario.map("web", "1")]);
    scenario.apply(&[addon.with("version", "1.0.0")]).succeeds();
    let (closed, silent, stalls) = (Port::reserve(), cluster.proxy(), cluster.proxy());
    silent.on_request(|_| Action::Hang);
    stalls.on_request(|request| match &*request.path {
        "/version" => Action::Pass,
        _ => Action::Hang,
    });
    let through = |address| at(&format!("http://{address}"), config(cluster));
    let stranger = Identity::Token("not-a-valid-token".into());
    let contexts = Contexts::of(&[
        ("broken\u{1b}[2J", at("ftp://127.0.0.1", config(cluster))),
        ("closed", through(closed.address())),
        ("silent", through(silent.address())),
        ("stalls", through(stalls.address())),
        ("stranger", cluster.kubeconfig_with(&stranger)),
        ("up", config(cluster)),
    ]);
    let status = |rest: &str| {
        let line = format!("status {web} --request-timeout=10s {rest}");
        contexts.channels(&line).run().exits(1)
    };

    let table = status("--all-contexts")
        .prints("closed is down:\n")
        .prints("silent is down:\n  the API server gave no answer for 10s")
        .prints("stalls is down:\n")
        .prints("not an http or https URL")
        .logs(r#"context "stranger" could not be read"#)
        .never_says("\u{1b}")
        .never_says("not-a-valid-token");
    assert_eq!(
        words(&table.stdout)[1],
        [
            &web, "Down", "Down", "Down", "Down", "Down", "1.0.0", "Ready"
        ]
    );

    let report = status("--context up --context typo -o json")
        .logs(r#"there is no context "typo""#)
        .json();
    let (up, typo) = (&report["clusters"][0], &report["clusters"][1]);
    assert_eq!([&report["ready"], &up["ready"]], [false, true]);
    assert_eq!(up["status"]["addons"][0]["version"], "1.0.0");
    assert!(typo["status"].is_null() && typo["errors"][0].is_string());
}

#[test]
fn what_takes_one_cluster_refuses_several() {
    let empty = Contexts::of(&[]);
    for (line, refusal) in [
        ("--context a pause addon web --context b", "only `status`"),
        ("status --context a --context b --watch", "--watch"),
        ("status --context a --context b -f -", "--filename"),
        ("status --all-contexts --watch", "cannot be used with"),
        ("status --all-contexts -f -", "cannot be used with"),
        ("--context a status --all-contexts", "cannot be used with"),
        ("status --context a --context=", "is empty"),
        ("status --all-contexts", "there are no contexts"),
        ("--context a get addons --context a", "no context \"a\""),
    ] {
        empty.channels(line).run().exits(1).logs(refusal);
    }
    let diff = empty.channels("diff channel c.yaml --context a --context b");
    diff.run().exits(2).logs("only `status`");
}

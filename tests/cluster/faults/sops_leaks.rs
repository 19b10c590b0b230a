//! A decrypted value never comes out, whatever kind of object holds it.

use std::cell::RefCell;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use testkit::{
    Addon, ControlPlane, Fate, Outcome, Run, Scenario, Sops, by_inventory, merged, wait_for,
};

/// Every encrypted value has this in it.
const MARKER: &str = "hunter2";

/// An addon and an overrides file that are encrypted whole, and all that has been said of them.
struct Site {
    scenario: Scenario,
    sops: Sops,
    /// The values, and the digests from which they could be guessed.
    forbidden: RefCell<Vec<String>>,
}

impl Site {
    fn new(scenario: Scenario) -> Self {
        // Base64 spells it in three ways, by where it starts.
        let shifted = |pad: usize| {
            let encoded = BASE64_STANDARD.encode(format!("{}{MARKER}", " ".repeat(pad)));
            encoded[[0, 2, 3][pad]..][..8].to_owned()
        };
        let forbidden = [MARKER.to_owned(), shifted(0), shifted(1), shifted(2)];
        let site = Self {
            scenario,
            sops: Sops::new(),
            forbidden: RefCell::new(forbidden.into()),
        };
        site.write_overrides(json!({"overrides": []}));
        site
    }

    fn forbid_digest(&self, text: &str) {
        self.forbidden
            .borrow_mut()
            .push(testkit::digest(text)[..16].to_owned());
    }

    fn value(&self, tag: &str) -> String {
        let value = format!("{MARKER}-{tag}");
        self.forbid_digest(&value);
        value
    }

    fn encrypted(&self, objects: &[Value]) -> Addon {
        objects
            .iter()
            .for_each(|it| self.forbid_digest(&it.to_string()));
        let text: String = objects.iter().map(|it| format!("---\n{it}\n")).collect();
        let addon = Addon::new(&self.scenario.name("a"), self.sops.encrypt(&text, &[]));
        by_inventory(addon.with("namespace", &*self.scenario.ns))
    }

    fn write_overrides(&self, spec: Value) {
        let file = json!({"kind": "Addons", "metadata": {"name": "site"}, "spec": spec});
        let text = self.sops.encrypt(&format!("---\n{file}\n"), &[]);
        self.scenario.files.write("overrides.yaml", text);
    }

    /// A command that needs no channel, and gets no key.
    fn keyless(&self, arguments: &[&str]) -> Run {
        self.scenario.cluster.channels(arguments).args(["-v=9"])
    }

    fn with_files(&self, command: [&str; 2], flags: &[&str]) -> Run {
        let overrides = self.scenario.files.path().join("overrides.yaml");
        let run = self.keyless(&command).args([self.scenario.channel()]);
        run.args([overrides])
            .args(flags)
            .env("SOPS_AGE_KEY", self.sops.key())
    }

    #[track_caller]
    fn assert_clean(&self, text: &str) {
        for line in text.lines() {
            let forbidden = self.forbidden.borrow();
            let found = forbidden.iter().find(|it| line.contains(*it));
            assert_eq!(found, None, "{line}");
        }
    }

    #[track_caller]
    fn run(&self, run: Run) -> Outcome {
        let outcome = run.run();
        assert!(!outcome.stderr.contains("Usage:"), "{outcome}");
        self.assert_clean(&outcome.to_string());
        outcome
    }

    #[track_caller]
    fn apply(&self, flags: &[&str]) -> Outcome {
        let outcome = self.run(
            self.with_files(["apply", "channel"], &["--yes"])
                .args(flags),
        );
        self.assert_clean(&self.stored());
        outcome
    }

    /// Runs it in every format, and returns the text.
    #[track_caller]
    fn in_every_format(&self, command: impl Fn() -> Run) -> Outcome {
        self.run(command().args(["-o=json", "--log-format=json"]));
        self.run(command().args(["-o=yaml"]));
        self.run(command())
    }

    #[track_caller]
    fn diff(&self) -> Outcome {
        self.in_every_format(|| self.with_files(["diff", "channel"], &[]));
        self.run(self.with_files(["diff", "channel"], &["-o=wide"]))
    }

    #[track_caller]
    fn status(&self) -> Outcome {
        let name = self.scenario.name("a");
        self.in_every_format(|| self.keyless(&["status", &name]));
        self.run(self.keyless(&["status", &name, "-o=wide"]))
    }

    fn of_addon(&self, verb: &str, flags: &[&str]) -> Run {
        self.keyless(&[verb, "addon", &self.scenario.name("a")])
            .args(flags)
    }

    /// All that we write for ourselves, but for the data of Secrets.
    fn stored(&self) -> String {
        let api = self.scenario.api();
        let mut stored = self.scenario.states();
        stored.push(self.scenario.annotations());
        stored.extend(api.list("Lease", "kube-system"));
        stored.extend(api.list("Event", "kube-system"));
        let secrets = api.list("Secret", "kube-system").into_iter();
        stored.extend(secrets.map(|it| it["metadata"].clone()));
        stored.iter().map(|it| format!("{it}\n")).collect()
    }

    fn stored_digest(&self, name: &str) -> Value {
        let state = self.scenario.states()[0]["data"]["state.json"].clone();
        let state: Value = serde_json::from_str(state.as_str().unwrap()).unwrap();
        let mut entries = state["inventory"].as_array().unwrap().iter();
        entries.find(|it| it["object"]["name"] == name).unwrap()["digest"].clone()
    }

    /// Has a policy quote the old and the new value of each write to the ConfigMap `settings`.
    fn echo(&self, action: &str) {
        let (api, ns) = (self.scenario.api(), &self.scenario.ns);
        let (version, metadata) = ("admissionregistration.k8s.io/v1", json!({"name": ns}));
        let echo = "'no ' + (object == null ? '' : string(object.data.value)) + (oldObject == null ? '' : string(oldObject.data.value))";
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "resourceNames": ["settings"], "operations": ["*"]});
        api.apply(&json!({"apiVersion": version, "kind": "ValidatingAdmissionPolicy", "metadata": metadata, "spec": {
            "matchConstraints": {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns}}, "resourceRules": [rule]},
            "validations": [{"expression": "false", "messageExpression": echo}]}}));
        api.apply(&json!({"apiVersion": version, "kind": "ValidatingAdmissionPolicyBinding", "metadata": metadata,
            "spec": {"policyName": ns, "validationActions": [action]}}));
        let probe = self.scenario.map("settings", "probe");
        let path = format!("{}?dryRun=All", api.path_of(&probe));
        wait_for("the policy to take effect", || {
            let body = Some(("application/merge-patch+json", &probe));
            let (_, reply) = api.send(reqwest::Method::PATCH, &path, body);
            reply["message"].to_string().contains(MARKER) == (action == "Deny")
        });
    }

    /// A revision with a value in each kind of place.
    fn revision(&self, number: u8, image: &str, widget: Value) -> Addon {
        let (scenario, value) = (&self.scenario, self.value(&number.to_string()));
        let env =
            json!([{"name": self.value("name"), "value": value}, {"name": "B", "value": value}]);
        let container = json!({"image": format!("example.com/{value}:{image}"), "env": env});
        let hook =
            json!({"metadata": {"annotations": {"helm.sh/hook": "pre-install,pre-upgrade"}}});
        let objects = [
            merged(
                scenario.map("settings", &value),
                json!({"metadata": {"labels": {"a": value}}}),
            ),
            scenario.workload("Deployment", "app", &self.value("selector"), container),
            scenario.crd(&["v1"]),
            scenario.widget("w", merged(json!({"spec": {"token": value}}), widget)),
            merged(scenario.map("hook", &value), hook),
        ];
        self.encrypted(&objects)
            .with("hooks", true)
            .with("version", format!("{number}.0.0"))
    }
}

#[test]
fn no_decrypted_value_comes_out_in_the_life_of_an_addon() {
    let site = Site::new(Scenario::on(ControlPlane::fresh()));
    let (scenario, kubelets) = (&site.scenario, site.scenario.cluster.start_nodes());
    kubelets.decide(|pod| match pod["spec"].to_string().contains(":bad") {
        true => Fate::ImagePullBackOff,
        false => Fate::Run,
    });
    let publish = |addon: Addon| scenario.files.publish(&[addon]);

    publish(site.revision(1, "good", json!({})));
    site.diff()
        .prints(r#"value: "***""#)
        .prints(r#"image: "***""#);
    site.in_every_format(|| site.with_files(["get", "manifests"], &[]))
        .prints(r#"token: "***""#);
    site.in_every_format(|| site.with_files(["get", "images"], &[]))
        .prints("***");
    site.run(site.with_files(["lint", "channel"], &[]))
        .succeeds();
    site.apply(&["--wait"]).succeeds();
    assert_eq!(scenario.value("settings"), "hunter2-1");

    // The name of a variable is a value too, and is in its path.
    let containers = "/spec/template/spec/containers";
    let mut edited = scenario.at("Deployment", "app", containers);
    edited[0]["env"][0]["value"] = site.value("edit").into();
    let patch = json!({"spec": {"template": {"spec": {"containers": edited}}}});
    scenario.edit("kubectl-edit", "Deployment", "app", patch);
    site.status()
        .says(".containers[***].env[***].value changed by kubectl-edit");
    site.diff().prints("*** (before)");
    site.apply(&["--drift=correct", "--wait"]).succeeds();

    publish(site.revision(
        2,
        "good",
        json!({"metadata": {"labels": {"a": site.value("no label!")}}}),
    ));
    site.diff().says("metadata.labels");
    site.apply(&[]).exits(1).says("metadata.labels");
    site.status();

    publish(site.revision(3, "bad", json!({})));
    site.diff().prints("*** (after)");
    site.apply(&["--rollback-on-failure=8s", "--wait"])
        .exits(1)
        .says("ImagePullBackOff");
    assert_eq!(scenario.value("settings"), "hunter2-1");
    site.status();
    site.in_every_format(|| site.of_addon("history", &[]))
        .prints("for image ***");
    site.in_every_format(|| site.of_addon("history", &["--diff=2"]))
        .prints("*** (before)");

    let condition = json!({"type": "Ready", "status": "False", "reason": site.value("reason"), "message": site.value("message")});
    scenario.edit(
        "controller",
        &scenario.widget_kind(),
        "w",
        json!({"status": {"conditions": [condition]}}),
    );
    site.status().says("Ready=False");
    site.echo("Deny");
    publish(site.revision(4, "good", json!({})));
    let run = site
        .with_files(["apply", "channel"], &["--yes", "--interval=1h"])
        .serve();
    run.wait_for_probe("/readyz", 503, "denied");
    run.wait_for_probe("/readyz/addons", 503, "Ready=False");
    wait_for("an Event of each fault", || {
        let has = |reason| !crate::rollback::events(scenario, reason).is_empty();
        has("ApplyFailed") && has("Unhealthy")
    });
    let probes = ["/readyz", "/readyz/addons", "/metrics"].map(|path| run.get(path).1);
    site.assert_clean(&(probes.concat() + &run.terminate().to_string() + &site.stored()));

    site.in_every_format(|| site.of_addon("delete", &[]));
    site.run(site.of_addon("delete", &["--yes"]))
        .exits(1)
        .says("denied");
    site.assert_clean(&site.stored());
    site.echo("Warn");
    site.run(site.of_addon("delete", &["--yes"])).succeeds();
}

#[test]
fn a_value_stays_hidden_while_a_plain_one_replaces_it_and_when_a_rollback_restores_it() {
    let site = Site::new(Scenario::new());
    let scenario = &site.scenario;
    let hook = json!({"metadata": {"annotations": {"helm.sh/hook": "pre-install,pre-upgrade"}}});
    let objects = |value: &str| {
        [
            scenario.map("settings", value),
            merged(scenario.map("hook", value), hook.clone()),
        ]
    };
    let publish = |addon: Addon| scenario.files.publish(&[addon.with("hooks", true)]);
    publish(site.encrypted(&objects(&site.value("1"))));
    site.apply(&[]).succeeds();

    publish(scenario.addon("a", &objects("plain")));
    site.diff().prints("*** (before)");
    site.echo("Deny");
    site.apply(&[]).exits(1).says("denied");
    site.echo("Warn");
    site.apply(&[])
        .succeeds()
        .says("warning, which is withheld");
    site.run(site.of_addon("history", &["--diff=1"]))
        .prints("*** (before)");

    publish(scenario.addon("a", &objects("public")));
    site.diff()
        .prints("-  value: plain")
        .prints("+  value: public");

    site.in_every_format(|| site.of_addon("rollback", &[]));
    site.run(site.of_addon("rollback", &["--yes"])).succeeds();
    assert_eq!(
        [scenario.value("settings"), scenario.value("hook")],
        ["hunter2-1"; 2]
    );
    site.diff().prints("*** (before)");
    site.assert_clean(&site.stored());
}

#[test]
fn what_an_encrypted_override_puts_in_is_hidden_and_a_change_to_it_is_a_revision() {
    let site = Site::new(Scenario::new());
    let scenario = &site.scenario;
    let encoded = json!({"data": {"url": BASE64_STANDARD.encode("db://me:${pw}@host")}});
    let objects = [
        scenario.map("settings", "${pw}"),
        scenario.map("patched", "1"),
        scenario.map("untouched", "shown"),
        scenario.object("v1", "Secret", "login", encoded),
        scenario.workload("Deployment", "app", "app", json!({})),
    ];
    scenario.files.publish(&[scenario
        .addon("a", &objects)
        .with("values", json!({"pw": null}))]);
    let write = |tag: &str| {
        let value = site.value(tag);
        site.forbid_digest(&scenario.map("settings", &value).to_string());
        let patch = json!({"target": {"name": "patched"}, "patch": {"data": {"value": value}}});
        site.write_overrides(json!({
            "images": [{"from": "example.com", "to": format!("{value}.example")}],
            "overrides": [{"addon": scenario.name("a"), "values": {"pw": value}, "patches": [patch]}]}));
    };
    write("1");
    site.diff().prints("value: shown");
    site.run(site.with_files(["get", "manifests"], &[]))
        .prints("value: shown");
    site.run(site.with_files(["get", "images"], &[]))
        .prints("example.com/app:1");
    site.apply(&[]).succeeds();
    site.diff().succeeds();
    site.status().prints("value pw");
    let live = || {
        let url = scenario.at("Secret", "login", "/data/url");
        let url = BASE64_STANDARD.decode(url.as_str().unwrap()).unwrap();
        json!([
            scenario.value("settings"),
            scenario.value("patched"),
            String::from_utf8(url).unwrap()
        ])
    };
    let first = json!(["hunter2-1", "hunter2-1", "db://me:hunter2-1@host"]);
    assert_eq!(live(), first);

    // The same values under another data key give other digests, so a guess cannot be tested.
    let digest = |name| site.stored_digest(name);
    let names = ["settings", "patched", "app", "untouched"];
    let before = names.map(digest);
    write("1");
    let mark = scenario.cluster.mark();
    site.apply(&[]).succeeds();
    assert_eq!(scenario.object_writes(mark), [""; 0]);
    let is_same = std::array::from_fn(|index| digest(names[index]) == before[index]);
    assert_eq!(is_same, [false, false, false, true]);

    write("2");
    site.diff().prints("*** (after)");
    site.apply(&[]).succeeds();
    assert_eq!(
        live(),
        json!(["hunter2-2", "hunter2-2", "db://me:hunter2-2@host"])
    );
    site.run(site.of_addon("rollback", &["--yes", "--to=1"]))
        .succeeds();
    assert_eq!(live(), first);
}

#[test]
fn a_hook_that_fails_is_reported_without_its_values() {
    let site = Site::new(Scenario::new());
    let scenario = &site.scenario;
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": site.value("image")}]});
    let job = json!({"metadata": {"annotations": {"helm.sh/hook": "pre-install"}}, "spec": {"template": {"spec": pod}}});
    let addon = site.encrypted(&[scenario.object("batch/v1", "Job", "migrate", job)]);
    scenario.files.publish(&[addon.with("hooks", true)]);
    let run = site
        .with_files(["apply", "channel"], &["--yes", "--wait", "--timeout=3m"])
        .spawn();
    wait_for("the hook", || scenario.has("Job", "migrate"));
    let failed = |kind| json!({"type": kind, "status": "True", "reason": "PodFailurePolicy", "message": site.value("message")});
    let status = json!({"startTime": "2030-01-01T00:00:00Z", "conditions": (["FailureTarget", "Failed"].map(failed))});
    scenario
        .api()
        .patch_status("Job", &scenario.ns, "migrate", &status);
    wait_for("the failure to be stored", || {
        site.stored().contains("PodFailurePolicy")
    });
    site.assert_clean(&(run.terminate().to_string() + &site.stored()));
    site.status().says("Failed=True (PodFailurePolicy)");
}

#[test]
fn a_manifest_with_a_new_data_key_gets_new_digests_and_only_what_has_changed_is_sent() {
    let site = Site::new(Scenario::new());
    let scenario = &site.scenario;
    let apply = |tag| {
        let objects = [
            scenario.map("same", &site.value("1")),
            scenario.map("changed", &site.value(tag)),
        ];
        scenario.files.publish(&[site.encrypted(&objects)]);
        site.apply(&[]).succeeds();
        site.stored_digest("same")
    };
    let before = apply("1");
    let mark = scenario.cluster.mark();
    assert_ne!(apply("2"), before);
    assert_eq!(scenario.object_writes(mark), ["patch configmaps/changed"]);
}

#[test]
fn a_value_stays_hidden_when_another_addon_fails_to_take_its_object_over() {
    let site = Site::new(Scenario::new());
    let scenario = &site.scenario;
    let other = scenario.addon("b", &[scenario.map("settings", "plain")]);
    let publish = |name| {
        let own = site.encrypted(&[scenario.map(name, &site.value("1"))]);
        scenario.files.publish(&[other.clone(), own]);
    };
    publish("settings");
    site.apply(&[]).succeeds();
    assert_eq!(scenario.value("settings"), "hunter2-1");
    site.echo("Deny");
    publish("moved");
    site.apply(&[]).exits(1).says("denied");
    site.diff().says("denied");
}

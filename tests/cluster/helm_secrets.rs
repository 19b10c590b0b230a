//! Taking over a release whose chart has generated a password or a CA.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use testkit::{Action, Outcome, Reply, Scenario};

use crate::with_helm::{helm, with_helm};

const PASSWORD: &str = r#"{{ if not .Values.existingSecret }}
apiVersion: v1
kind: Secret
metadata:
  name: login
  annotations: {{ .Values.annotations | default dict | toJson }}
stringData:
  user: admin
  password: {{ .Values.password | default (randAlphaNum 20) | quote }}
{{ end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {value: {{ .Values.value | default "1" | quote }}}
"#;

/// The Secret has no copy of the CA.
const WEBHOOK: &str = r#"{{ $ca := genCA "ca" 365 }}{{ $cert := genSignedCert "hook" nil nil 365 $ca }}
apiVersion: v1
kind: Secret
metadata: {name: login}
data: {tls.crt: {{ $cert.Cert | b64enc }}, tls.key: {{ $cert.Key | b64enc }}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: {{ .Release.Namespace }}}
webhooks:
- name: hook.example.com
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {service: {name: hook, namespace: none}, caBundle: {{ $ca.Cert | b64enc }}}
"#;

struct Release(Scenario);

impl Release {
    /// Helm installs the chart, and the channel gets another render of it.
    fn new(template: &str, values: Value) -> Self {
        let release = Self(Scenario::new());
        let files = &release.0.files;
        files.write(
            "chart/Chart.yaml",
            "apiVersion: v2\nname: app\nversion: 1.0.0\n",
        );
        files.write("chart/values.yaml", values.to_string());
        files.write("chart/templates/all.yaml", template);
        helm(&release.0, &["install", &release.0.ns, "./chart"]).succeeds();
        release.render(&[]);
        release
    }

    fn render(&self, flags: &[&str]) {
        let ns = &self.0.ns;
        let add = [
            "add",
            "addon",
            ns,
            "--to=channel.yaml",
            "--helm=chart",
            "--plain-secrets",
            "-n",
            ns,
        ];
        with_helm(&self.0, testkit::channels(&add).args(flags)).succeeds();
    }

    fn run(&self, verb: &str, flags: &[&str]) -> Outcome {
        let arguments = [verb, "channel", &self.0.channel()];
        self.0.cluster.channels(&arguments).args(flags).run()
    }

    fn ignoring(&self, rules: Value) -> String {
        let change = json!({"addon": self.0.ns, "ignore": rules});
        let file = json!({"kind": "Addons", "spec": {"overrides": [change]}});
        let path = self.0.files.write("site.yaml", file.to_string());
        path.display().to_string()
    }

    fn data(&self) -> Value {
        self.0.at("Secret", "login", "/data")
    }

    fn password(&self) -> String {
        let bytes = BASE64_STANDARD.decode(self.data()["password"].as_str().unwrap());
        String::from_utf8(bytes.unwrap()).unwrap()
    }

    fn is_refused(&self) {
        let (mark, password) = (self.0.cluster.mark(), self.password());
        for outcome in [
            self.run("diff", &[]).exits(2),
            self.run("apply", &["--yes"]).exits(1),
            self.run("apply", &["--yes", "--take-ownership"]).exits(1),
        ] {
            outcome
                .logs(&format!("Secret {}/login", self.0.ns))
                .logs("other values for password, which")
                .never_says(&password)
                .never_says(&BASE64_STANDARD.encode(&password));
        }
        assert_eq!(self.0.object_writes(mark), [""; 0]);
    }
}

fn the_secret() -> Value {
    json!({"target": {"kind": "Secret", "name": "login"}})
}

#[test]
fn a_generated_password_is_refused_until_the_chart_is_given_it() {
    let release = Release::new(PASSWORD, json!({}));
    let password = release.password();
    release.is_refused();
    release.render(&["--set", &format!("password={password}")]);
    let taken = release.run("apply", &["--yes", "--take-ownership"]);
    taken.succeeds().prints("Retired the Helm release");
    assert_eq!(release.password(), password);

    release.render(&["--set=password=changed-on-purpose"]);
    release.run("apply", &["--yes"]).succeeds();
    assert_eq!(release.password(), "changed-on-purpose");
}

#[test]
fn a_chart_that_is_pointed_at_the_existing_secret_leaves_it() {
    let release = Release::new(PASSWORD, json!({}));
    let before = release.data();
    release.render(&["--set=existingSecret=login"]);
    release
        .run("apply", &["--yes", "--take-ownership"])
        .succeeds();
    assert_eq!(release.data(), before);
}

#[test]
fn an_ignored_secret_keeps_its_values_through_an_upgrade_and_a_rollback() {
    for rule in [json!({}), json!({"fields": [".data.password"]})] {
        let release = Release::new(PASSWORD, json!({}));
        let before = release.data();
        let file = release.ignoring(json!([testkit::merged(the_secret(), rule)]));
        release
            .run("apply", &[&file, "--yes", "--take-ownership"])
            .succeeds();
        release.render(&["--set=value=2"]);
        release.run("apply", &[&file, "--yes"]).succeeds();
        let rollback = ["rollback", "addon", &release.0.ns, "--yes"];
        release.0.cluster.channels(&rollback).run().succeeds();
        assert_eq!(release.0.value("settings"), "1");
        assert_eq!(release.data(), before);
    }
}

#[test]
fn a_hooks_secret_is_refused_too_until_it_is_deleted() {
    let hook = json!({"helm.sh/hook": "pre-install,pre-upgrade"});
    let release = Release::new(PASSWORD, json!({"annotations": hook}));
    let before = release.password();
    release.is_refused();
    release.0.api().delete("Secret", &release.0.ns, "login");
    release.run("apply", &["--yes"]).succeeds();
    assert_ne!(release.password(), before);
}

#[test]
fn a_hooks_secret_stays_if_it_is_ignored_or_only_an_install_makes_it() {
    for (events, rules) in [
        ("pre-install,pre-upgrade", json!([the_secret()])),
        ("pre-install", json!([])),
    ] {
        let release = Release::new(PASSWORD, json!({"annotations": {"helm.sh/hook": events}}));
        let (before, file) = (release.data(), release.ignoring(rules));
        for value in ["--set=value=2", "--set=value=3"] {
            release.render(&[value]);
            release
                .run("apply", &[&file, "--yes", "--take-ownership"])
                .succeeds();
            assert_eq!(release.data(), before);
        }
    }
}

#[test]
fn a_secret_that_cannot_be_read_is_not_replaced() {
    let release = Release::new(PASSWORD, json!({}));
    let (before, proxy) = (release.data(), release.0.cluster.proxy());
    proxy.on_request(|request| {
        let accept = request
            .headers
            .get("accept")
            .and_then(|it| it.to_str().ok());
        let is_whole = !accept.is_some_and(|it| it.contains("PartialObjectMetadata"));
        match is_whole && !request.is_write() && request.path.ends_with("/secrets/login") {
            true => Action::Reply(Reply::status(403, "injected")),
            false => Action::Pass,
        }
    });
    let refused = release.0.command_through(&proxy).run().exits(1);
    refused.logs("cannot be compared with Helm's");
    assert_eq!(release.data(), before);
}

#[test]
fn a_secret_that_outlasted_its_release_is_refused_too() {
    let keep = json!({"helm.sh/resource-policy": "keep"});
    let release = Release::new(PASSWORD, json!({"annotations": keep}));
    helm(&release.0, &["uninstall", &release.0.ns]).succeeds();
    release.is_refused();
}

#[test]
fn a_copy_of_an_ignored_password_is_not_replaced_either() {
    let template = r#"{{ $password := randAlphaNum 20 }}
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {password: "{{ $password }}"}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {value: "db://u:{{ $password }}@db"}
"#;
    let release = Release::new(template, json!({}));
    let file = release.ignoring(json!([the_secret()]));
    let refused = release.run("apply", &[&file, "--yes"]).exits(1);
    refused
        .logs("/settings")
        .logs("the manifest's password of")
        .never_says(&release.password());
}

#[test]
fn a_webhook_is_not_given_another_ca_than_that_of_the_certificate_which_stays() {
    let release = Release::new(WEBHOOK, json!({}));
    let kind = "ValidatingWebhookConfiguration";
    let bundle = || {
        release
            .0
            .at(kind, &release.0.ns, "/webhooks/0/clientConfig/caBundle")
    };
    let before = [release.data(), bundle()];
    release
        .run("apply", &["--yes"])
        .exits(1)
        .logs("other values for tls.crt, tls.key");
    let file = release.ignoring(json!([the_secret()]));
    let path = ".webhooks[*].clientConfig.caBundle";
    release
        .run("apply", &[&file, "--yes"])
        .exits(1)
        .logs(kind)
        .logs(path);
    let file =
        release.ignoring(json!([the_secret(), {"target": {"kind": kind}, "fields": [path]}]));
    release
        .run("apply", &[&file, "--yes", "--take-ownership"])
        .succeeds();
    assert_eq!([release.data(), bundle()], before);
}

#[test]
fn a_certificate_is_not_made_from_another_ca_than_the_one_which_stays() {
    let authority = "---\napiVersion: v1\nkind: Secret\nmetadata: {name: ca}\ndata: {ca.crt: {{ $ca.Cert | b64enc }}}\n";
    let secret = WEBHOOK.split("---").next().unwrap();
    let release = Release::new(&format!("{secret}{authority}"), json!({}));
    release.0.api().delete("Secret", &release.0.ns, "login");
    let file = release.ignoring(json!([{"target": {"kind": "Secret", "name": "ca"}}]));
    let refused = release.run("apply", &[&file, "--yes"]).exits(1);
    refused.logs("/login").logs("the manifest's ca.crt of");
}

//! Passwords, tokens and checksums from one render to the next.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::site::{Objects, Site, decoded, object};

const ANNOTATIONS: &str = "/spec/template/metadata/annotations";

fn deployment(annotations: &str, container: &str) -> String {
    let spec = format!(
        "spec:\n  replicas: {{{{ .Values.replicas | default 1 }}}}\n  template:\n    metadata:\n      annotations:\n        {annotations}\n    spec:\n      containers:\n      - name: app\n        {container}"
    );
    object("Deployment", "app", &spec)
}

fn annotation(objects: &Objects, key: &str) -> String {
    objects.at("Deployment", "app", &format!("{ANNOTATIONS}/{key}"))
}

#[test]
fn a_password_stays_and_its_checksum_follows_the_secret_with_or_without_a_lookup() {
    let looked_up = r#"{{ dig "data" "password" (randAlpha 20 | b64enc) (lookup "v1" "Secret" .Release.Namespace "admin") }}"#;
    for password in [looked_up, "{{ randAscii 20 | b64enc }}"] {
        let site = Site::new();
        let data =
            format!("data:\n  user: {{{{ .Values.user | b64enc }}}}\n  password: {password}");
        site.template("secret", &object("Secret", "admin", &data));
        let checksum =
            r#"checksum: {{ include (print $.Template.BasePath "/secret.yaml") . | sha256sum }}"#;
        site.template("app", &deployment(checksum, ""));
        site.add("--set user=a").succeeds();
        let first = site.objects();
        site.upgrade("2.0.0", "--set replicas=2");
        let second = site.objects();
        site.upgrade("3.0.0", "--set user=b").never_says("anew");
        let third = site.objects();
        assert_eq!(
            first.secret("admin", "password"),
            third.secret("admin", "password")
        );
        assert_eq!(
            annotation(&first, "checksum"),
            annotation(&second, "checksum")
        );
        assert_ne!(
            annotation(&second, "checksum"),
            annotation(&third, "checksum")
        );
        assert!(!site.files.read("web-3.0.0.yaml").contains("only-on"));
        site.drop_source_hashes();
        site.check().succeeds();
    }
}

#[test]
fn a_token_is_never_matched_by_its_position() {
    let site = Site::new();
    let container = |first: &str, args: &str| {
        let env = format!("env: [{first} {{name: TOKEN, value: {{{{ randAlpha 12 }}}} }}]");
        let args =
            format!("args: [{args} --key={{{{ randAlpha 12 }}}}, --pin, {{{{ randAlpha 12 }}}} ]");
        site.template(
            "app",
            &deployment("a: b", &format!("{env}\n        {args}")),
        );
    };
    let values = |pointers: [&str; 3]| {
        let objects = site.objects();
        pointers.map(|it| {
            objects.at(
                "Deployment",
                "app",
                &format!("/spec/template/spec/containers/0/{it}"),
            )
        })
    };
    container("{name: OLD, value: old},", "--verbose, --level=1,");
    site.add("").succeeds();
    let before = values(["env/1/value", "args/2", "args/4"]);
    container("", "");
    site.upgrade("2.0.0", "");
    assert_eq!(values(["env/0/value", "args/0", "args/2"]), before);
}

#[test]
fn what_is_made_of_a_password_follows_the_one_that_is_kept() {
    let site = Site::new();
    let secrets = |field: &str, more: &str| {
        let url = "  url: pg://app:{{ $p }}@{{ .Values.host }}/db";
        let own = "  settings: |\n    host={{ .Values.host }}\n    key={{ randAlpha 16 }}";
        let secrets = object(
            "Secret",
            "a-user",
            &format!("stringData:\n{url}\n{own}\n{more}"),
        ) + &object(
            "Secret",
            "db",
            &format!("{field}\n  bytes: {{{{ randBytes 32 }}}}"),
        );
        site.template(
            "secrets",
            &format!("{{{{ $p := randAlphaNum 16 }}}}{secrets}"),
        );
    };
    secrets("stringData:\n  password: '{{ $p }}'\ndata:", "");
    site.add("--set host=one").succeeds();
    let before = site.objects();
    let password = before.secret("db", "password");

    let more = "  auth: '{{ htpasswd \"me\" $p }}'\n  sum: '{{ sha256sum $p }}'\n  fresh: {{ randAlpha 16 }}";
    secrets("data:\n  password: {{ $p | b64enc }}", more);
    site.upgrade("2.0.0", "--set host=two")
        .never_says(&password);
    let after = site.objects();
    assert_eq!(after.secret("db", "password"), password);
    assert_eq!(
        after.at("Secret", "db", "/data/bytes"),
        before.at("Secret", "db", "/data/bytes")
    );
    assert_eq!(
        after.secret("a-user", "url"),
        format!("pg://app:{password}@two/db")
    );
    assert_eq!(
        after.secret("a-user", "settings"),
        before
            .secret("a-user", "settings")
            .replace("host=one", "host=two")
    );
    assert_eq!(after.secret("a-user", "sum"), testkit::digest(&password));
    assert!(bcrypt::verify(&password, &after.secret("a-user", "auth")["me:".len()..]).unwrap());
    site.drop_source_hashes();
    site.check().succeeds();
}

#[test]
fn the_hash_of_a_given_password_follows_that_password() {
    let site = Site::new();
    site.template(
        "a",
        &object(
            "Secret",
            "a",
            "stringData:\n  hash: '{{ bcrypt .Values.p }}'",
        ),
    );
    site.add("--set p=first").succeeds();
    let hash = site.objects().secret("a", "hash");
    site.drop_source_hashes();
    site.check().succeeds();
    site.upgrade("2.0.0", "").never_says("anew");
    assert_eq!(site.objects().secret("a", "hash"), hash);
    site.add("--set p=second").succeeds();
    assert!(bcrypt::verify("second", &site.objects().secret("a", "hash")).unwrap());
}

#[test]
fn what_is_there_to_roll_pods_or_rerun_a_job_changes_only_with_something_else() {
    let site = Site::new();
    site.template(
        "app",
        &deployment(
            "roll: '{{ randAlphaNum 5 }}'\n        at: '{{ now | unixEpoch }}'",
            "",
        ),
    );
    site.template("job", &object("Job", "run-{{ randAlpha 6 | lower }}", ""));
    let marks = || {
        let objects = site.objects();
        let job = objects.0.iter().find(|it| it["kind"] == "Job").unwrap();
        [
            annotation(&objects, "roll"),
            annotation(&objects, "at"),
            job["metadata"]["name"].to_string(),
        ]
    };
    site.add("").succeeds();
    let first = marks();
    site.add("--set unused=1").succeeds();
    assert_eq!(marks(), first);
    site.add("--set replicas=2").succeeds();
    assert!(marks().iter().zip(&first).all(|(new, old)| new != old));
    assert!(!site.files.read("web-1.0.0.yaml").contains("only-on"));
}

#[test]
fn an_entry_that_is_copied_by_hand_keeps_the_passwords_and_a_deleted_file_does_not() {
    let site = Site::new();
    site.template(
        "a",
        &object("Secret", "a", "stringData:\n  p: {{ randAlpha 20 }}"),
    );
    site.add("").succeeds();
    let (password, channel) = (
        site.objects().secret("a", "p"),
        site.files.read("channel.yaml"),
    );
    let entry = channel[channel.find("  - name").unwrap()..].replace("1.0.0", "1.0.1");
    site.files.write("channel.yaml", channel + &entry);
    site.render();
    assert_eq!(site.objects().secret("a", "p"), password);
    std::fs::remove_file(site.files.path().join("web-1.0.1.yaml")).unwrap();
    site.render();
    assert_ne!(site.objects().secret("a", "p"), password);
}

#[test]
fn what_a_chart_gives_in_any_order_is_not_taken_for_generated() {
    let site = Site::new();
    let each = |text: &str| format!("{{{{ range $key := keys .Values.all }}}}{text}{{{{ end }}}}");
    let env = each("{name: {{ $key }}, value: '{{ get $.Values.all $key }}'},");
    let container = format!("env: [{env} {{name: TOKEN, value: {{{{ randAlpha 12 }}}} }}]");
    site.template("app", &deployment("a: b", &container));
    site.template(
        "maps",
        &each(&object(
            "ConfigMap",
            "{{ $key }}",
            "data: {key: {{ $key }} }",
        )),
    );
    let mut tokens = Vec::new();
    for version in 1..=3 {
        let keys = ('a'..='l').map(|key| format!("all.key-{key}=key-{key}-{version}"));
        site.upgrade(
            &format!("{version}.0.0"),
            &format!("--set {}", Vec::from_iter(keys).join(",")),
        );
        let objects = site.objects();
        let app = objects.find("Deployment", "app").unwrap();
        let mut env = app["spec"]["template"]["spec"]["containers"][0]["env"]
            .as_array()
            .unwrap()
            .clone();
        tokens.extend(env.pop());
        assert_eq!(env.len(), 12);
        for variable in env {
            let name = variable["name"].as_str().unwrap();
            assert_eq!(variable["value"], format!("{name}-{version}"));
            assert_eq!(objects.at("ConfigMap", name, "/data/key"), name);
        }
    }
    assert!(tokens.iter().all(|token| *token == tokens[0]));
}

#[test]
fn a_password_stays_when_the_chart_starts_or_stops_naming_its_namespace() {
    let site = Site::new();
    let rest =
        "{{ with .Values.named }}\n  namespace: web{{ end }}\nstringData:\n  p: {{ randAlpha 20 }}";
    site.template("a", &object("Secret", "a", rest));
    site.add("").succeeds();
    let password = site.objects().secret("a", "p");
    for (version, named) in [("2.0.0", true), ("3.0.0", false)] {
        site.upgrade(version, &format!("--set named={named}"))
            .never_says("differs");
        assert_eq!(site.objects().secret("a", "p"), password);
    }
}

#[test]
fn a_change_beside_a_generated_value_is_not_lost_for_being_short_or_in_base64() {
    let site = Site::new();
    let rest = r#"stringData:
  p: {{ $p }}
  address: {{ randAlpha 12 }}:{{ .Values.port }}
  settings: {{ printf "port=%v\nkey=%s\n" .Values.port (randAlpha 12) | b64enc }}
  header: Basic {{ printf "%s:%s" .Values.user $p | b64enc }}
  json: '{"auth": "{{ printf "%s:%s" .Values.user $p | b64enc }}", "more": 1}'"#;
    let secret = object("Secret", "a", rest);
    site.template("a", &format!("{{{{ $p := randAlpha 16 }}}}{secret}"));
    site.add("--set port=80,user=admin").succeeds();
    let before = site.objects();
    site.upgrade("2.0.0", "--set port=81,user=operator");
    let after = site.objects();
    assert_eq!(
        after.secret("a", "address"),
        before.secret("a", "address").replace(":80", ":81")
    );
    assert_eq!(
        decoded(&after.secret("a", "settings")),
        decoded(&before.secret("a", "settings")).replace("=80", "=81")
    );
    let login = BASE64_STANDARD.encode(format!("operator:{}", before.secret("a", "p")));
    assert_eq!(after.secret("a", "header"), format!("Basic {login}"));
    assert_eq!(
        after.secret("a", "json"),
        format!(r#"{{"auth": "{login}", "more": 1}}"#)
    );
}

#[test]
fn a_password_in_one_file_with_a_certificate_outlives_the_certificate() {
    let site = Site::new();
    let rest = r#"data:
  file: {{ printf "%spassword=%s\n" (genSelfSignedCert .Values.host nil nil 365).Cert (randAlpha 16) | b64enc }}"#;
    site.template("a", &object("Secret", "a", rest));
    site.add("--set host=one").succeeds();
    let before = site.objects().secret("a", "file");
    site.upgrade("2.0.0", "--set host=two");
    let after = site.objects().secret("a", "file");
    assert_ne!(after, before);
    assert_eq!(after.lines().last(), before.lines().last());
}

#[test]
fn a_time_is_not_said_to_be_kept_and_the_items_of_a_list_are_named_together() {
    let site = Site::new();
    let time = "stringData:\n  user: {{ .Values.user }}\n  at: '{{ now | unixEpoch }}'";
    site.template("a", &object("Secret", "a", time));
    let env = "env: [{name: A, value: {{ randAlpha 9 }} }, {name: B, value: {{ randAlpha 9 }} }]";
    site.template("app", &deployment("a: b", env));
    site.add("--set user=a")
        .logs(".stringData.at; later renders change that only along with something else")
        .logs(".env[*].value; later renders keep");
    site.upgrade("2.0.0", "--set user=b").never_says("anew");
}

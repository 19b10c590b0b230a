//! Passwords, tokens and checksums from one render to the next.

use super::site::{Objects, Site, object};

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
    site.check().succeeds();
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

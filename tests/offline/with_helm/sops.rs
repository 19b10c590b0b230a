//! No secret is written in plain text, unless that is asked for.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use channels::Manifest;
use testkit::{Outcome, Scratch, Sops, channels, conda_package, helm_directory};

use super::site::{Objects, Site, object};

const PASSWORD: &str = "correct-horse-7";

struct Author {
    site: Site,
    sops: Sops,
    /// Stands for the machine's directory of temporary files.
    temporary: Scratch,
}

impl Author {
    fn new() -> Self {
        let site = Site::new();
        let data = "stringData:\n  user: '{{ .Values.user | default \"admin\" }}'\n  password: '{{ .Values.password | default (randAlpha 20) }}'";
        site.template("secret", &object("Secret", "admin", data));
        let settings = "data:\n  colour: '{{ .Values.colour }}'\n  since: 2020-01-02\n  flag: 'yes'\nimmutable: yes";
        site.template("map", &object("ConfigMap", "settings", settings));
        Self {
            site,
            sops: Sops::new(),
            temporary: Scratch::create(),
        }
    }

    fn command(&self, line: &str) -> testkit::Run {
        let tools = [
            helm_directory(),
            conda_package("kustomize"),
            self.sops.directory().to_owned(),
        ];
        let line = line.replace("RECIPIENT", self.sops.recipient());
        channels(&Vec::from_iter(line.split_whitespace()))
            .env("PATH", std::env::join_paths(tools).unwrap())
            .env("TMPDIR", self.temporary.path())
            .in_directory(self.site.files.path())
    }

    fn run(&self, line: &str) -> Outcome {
        self.command(line)
            .env("SOPS_AGE_KEY", self.sops.key())
            .run()
    }

    fn add(&self, flags: &str) -> Outcome {
        self.run(&format!(
            "add addon web --to channel.yaml -n web --helm chart {flags}"
        ))
    }

    /// As the real `sops` reads the file.
    fn objects(&self, file: &str) -> Objects {
        let plain = self.sops.decrypt(&self.site.files.read(file));
        Objects(
            Manifest::parse(plain.as_bytes())
                .unwrap()
                .objects()
                .collect(),
        )
    }

    #[track_caller]
    fn assert_on_no_disk(&self, secret: &str) {
        fn check(path: &Path, forms: &[String]) {
            if let Ok(entries) = path.read_dir() {
                entries.for_each(|it| check(&it.unwrap().path(), forms));
            } else {
                let text = std::fs::read_to_string(path).unwrap();
                assert!(
                    forms.iter().all(|it| !text.contains(it)),
                    "{path:?}: {text}"
                );
            }
        }
        let forms = [secret.to_owned(), BASE64_STANDARD.encode(secret)];
        check(self.site.files.path(), &forms);
        check(self.temporary.path(), &forms);
    }
}

#[test]
fn with_no_recipient_nothing_is_written_and_plain_text_has_to_be_asked_for_once() {
    let author = Author::new();
    author
        .add("")
        .exits(1)
        .logs("Secret admin")
        .logs("--encrypt-to")
        .logs("--plain-secrets");
    assert_eq!(author.site.files.path().read_dir().unwrap().count(), 1);
    author
        .add(&format!("--encrypt-to {}", author.sops.key()))
        .exits(1)
        .never_says(author.sops.key());
    author.add("--plain-secrets").succeeds();
    author.site.version("2.0.0");
    author.add("").succeeds();
    assert_eq!(author.site.objects().secret("admin", "user"), "admin");
}

#[test]
fn only_the_secrets_are_encrypted_and_a_render_with_nothing_new_changes_no_byte() {
    let author = Author::new();
    author.site.files.write("values.yaml", "colour: blue\n");
    let first =
        "add addon web --to channel.yaml -n web --helm chart -f values.yaml --encrypt-to RECIPIENT";
    author.command(first).run().succeeds();
    let objects = author.objects("web-1.0.0.yaml");
    let password = objects.secret("admin", "password");
    author.assert_on_no_disk(&password);
    let settings = |pointer| objects.at("ConfigMap", "settings", pointer);
    assert_eq!(
        ["/data/since", "/data/flag"].map(settings),
        ["2020-01-02", "yes"]
    );
    assert_eq!(
        objects.find("ConfigMap", "settings").unwrap()["immutable"],
        true
    );
    let files = || ["web-1.0.0.yaml", "channel.yaml"].map(|it| author.site.files.read(it));
    let written = files();
    assert!(written[0].contains("colour: blue") && written[0].matches("lastmodified").count() == 1);

    author.run("render channel channel.yaml").succeeds();
    for line in [
        "render channel channel.yaml",
        "render channel channel.yaml --check",
        "pin channel channel.yaml --check",
        "lint channel channel.yaml",
    ] {
        author.site.run(line).succeeds();
    }
    assert_eq!(files(), written);
    author.site.drop_source_hashes();
    author.run("render channel channel.yaml").succeeds();
    assert_eq!(files()[0], written[0]);

    // Another addon's CRDs need no key. A change to the values does, since it may be to a Secret.
    author.site.files.write(
        "crd.json",
        testkit::widgets_crd("other.test", &["v1"]).to_string(),
    );
    author
        .site
        .run("add addon crds --to channel.yaml --manifest crd.json")
        .succeeds();
    author.site.check().succeeds();
    author
        .site
        .files
        .write("values.yaml", "colour: blue\nuser: root\n");
    author
        .command("render channel channel.yaml --check")
        .run()
        .exits(1)
        .logs("SOPS_AGE_KEY_FILE");
    author.site.version("2.0.0");
    author.add("").succeeds().never_says(&password);
    let second = author.objects("web-2.0.0.yaml");
    assert_eq!(
        [
            second.secret("admin", "user"),
            second.secret("admin", "password")
        ],
        ["root", &password]
    );
    author.assert_on_no_disk(&password);
}

#[test]
fn the_recipients_of_a_configuration_are_used_whatever_it_says_to_encrypt_and_can_change() {
    let (author, other) = (Author::new(), Sops::new());
    let configure = |path: &str, recipients: &str| {
        let rule = format!(
            "creation_rules:\n- path_regex: {path}\n  encrypted_regex: ^(data|stringData)$\n  age: {recipients}\n"
        );
        author.site.files.write(".sops.yaml", rule);
    };
    let add = "add addon web --to site/channel.yaml --helm chart --set colour=blue";
    configure("^other/", author.sops.recipient());
    author.run(add).exits(1).logs("has no rule for");
    configure("^site/.*yaml$", author.sops.recipient());
    author.run(add).succeeds();
    let password = author
        .objects("site/web-1.0.0.yaml")
        .secret("admin", "password");
    assert!(
        author
            .site
            .files
            .read("site/web-1.0.0.yaml")
            .contains("colour: blue")
    );

    configure("^site/", other.recipient());
    author
        .run("render channel site/channel.yaml")
        .succeeds()
        .prints("Rendered");
    let written = author.site.files.read("site/web-1.0.0.yaml");
    assert!(
        other.decrypt(&written).contains(&password) && author.sops.try_decrypt(&written).is_err()
    );
}

#[test]
fn an_entry_in_plain_text_is_reported_and_then_encrypted_with_its_password() {
    let author = Author::new();
    author.add("--plain-secrets").succeeds();
    let password = author.site.objects().secret("admin", "password");
    let channel = author.site.files.read("channel.yaml");
    author
        .site
        .files
        .write("channel.yaml", channel.replace("plainSecrets: true", ""));
    author
        .site
        .check()
        .succeeds()
        .logs("has Secret admin in plain text");
    author
        .add("--set colour=red")
        .exits(1)
        .logs("nothing is written");
    author
        .run("render channel channel.yaml --encrypt-to RECIPIENT")
        .succeeds()
        .logs("have been in web-1.0.0.yaml in plain text");
    assert_eq!(
        author.objects("web-1.0.0.yaml").secret("admin", "password"),
        password
    );
    author.add("--set colour=red").succeeds();
    author.assert_on_no_disk(&password);
}

#[test]
fn encrypted_values_reach_helm_in_their_order_and_stay_encrypted_wherever_they_land() {
    let author = Author::new();
    let env = "spec:\n  template:\n    spec:\n      containers:\n      - name: app\n        args: [--quiet, '--login=me:{{ .Values.password }}']\n        env: [{name: KEY, value: '{{ .Values.password }}'}]\n        image: app:1";
    author
        .site
        .template("app", &object("Deployment", "app", env));
    let write = |file, text: &str| {
        author
            .site
            .files
            .write(file, author.sops.encrypt(text, &[]))
    };
    write("a.yaml", "password: overridden\nuser: a\ncolour: a\n");
    author.site.files.write("b.yaml", "user: b\ncolour: b\n");
    write(
        "c.json",
        &format!(r#"{{"password": "{PASSWORD}", "user": "c"}}"#),
    );
    author
        .add("-f a.yaml -f b.yaml -f c.json --encrypt-to RECIPIENT")
        .succeeds();
    let objects = author.objects("web-1.0.0.yaml");
    assert_eq!(
        [
            objects.secret("admin", "password"),
            objects.secret("admin", "user")
        ],
        [PASSWORD, "c"]
    );
    assert_eq!(objects.at("ConfigMap", "settings", "/data/colour"), "b");
    assert_eq!(
        objects.at(
            "Deployment",
            "app",
            "/spec/template/spec/containers/0/env/0/value"
        ),
        PASSWORD
    );
    assert!(
        author
            .site
            .files
            .read("web-1.0.0.yaml")
            .contains("image: app:1")
    );
    author.assert_on_no_disk(PASSWORD);
    author.site.check().succeeds();

    let whole = author.site.files.read("a.yaml");
    author
        .site
        .files
        .write("cut.yaml", whole.split("sops:").next().unwrap());
    author
        .add("-f cut.yaml")
        .exits(1)
        .logs("cut.yaml:1: this value is encrypted");

    author
        .site
        .template("fail", "{{ fail (print \"too weak: \" .Values.password) }}");
    author
        .add("")
        .exits(1)
        .logs("too weak")
        .never_says(PASSWORD);
}

#[test]
fn a_set_that_lands_in_a_secret_is_refused_unless_it_is_a_placeholder() {
    let author = Author::new();
    author
        .add(&format!(
            "--encrypt-to RECIPIENT --set colour=blue,password={PASSWORD}"
        ))
        .exits(1)
        .logs("--set password lands in Secret admin")
        .never_says(PASSWORD);
    author.assert_on_no_disk(PASSWORD);
    author.add("--set password=${pw},user=${user}").succeeds();
}

#[test]
fn a_kustomization_and_standard_input_are_encrypted_too() {
    let author = Author::new();
    let generator = |value: &str| {
        format!(
            "secretGenerator:\n- {{name: s, literals: [p={value}], options: {{disableNameSuffixHash: true}}}}\n"
        )
    };
    author
        .site
        .files
        .write("k/kustomization.yaml", generator("first"));
    author
        .run("add addon k --to channel.yaml --kustomize k")
        .exits(1);
    author
        .run("add addon k --to channel.yaml --kustomize k --encrypt-to RECIPIENT")
        .succeeds();
    author.run("render channel channel.yaml --check").succeeds();
    author
        .site
        .files
        .write("k/kustomization.yaml", generator("second"));
    author
        .command("render channel channel.yaml --check")
        .run()
        .succeeds()
        .logs("are not compared");
    author.run("render channel channel.yaml").succeeds();
    assert_eq!(author.objects("k.yaml").secret("s", "p"), "second");

    let secret = object("Secret", "s", &format!("stringData: {{p: {PASSWORD}}}"));
    let piped = |flags: &str, text: &str| {
        let line = format!("add addon piped --to channel.yaml --manifest - {flags}");
        author.command(&line).stdin(text).run()
    };
    piped("", &secret).exits(1).logs("--encrypt-to");
    piped("", &author.sops.encrypt(&secret, &[]))
        .exits(1)
        .logs("--manifest FILE");
    piped("--encrypt-to RECIPIENT", &secret).succeeds();
    assert_eq!(author.objects("piped.yaml").secret("s", "p"), PASSWORD);
    author.assert_on_no_disk(PASSWORD);
}

#[test]
fn a_file_that_is_encrypted_whole_is_added_with_no_key() {
    let author = Author::new();
    let secret = object("Secret", "s", "stringData: {p: x}");
    author
        .site
        .files
        .write("s.yaml", author.sops.encrypt(&secret, &[]));
    let added = author
        .site
        .run("add addon s --to channel.yaml --manifest s.yaml");
    added.succeeds().prints("(1 object)");
}

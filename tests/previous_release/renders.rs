//! A chart that a release added is rendered again, and upgraded.

use serde_json::Value;
use testkit::{Run, Scratch, helm_directory};

use crate::build;

const SECRET: &str = r#"{{ $ca := genCA "ca" 3650 }}{{ $server := genSignedCert "web" nil (list "web.test") 365 $ca }}
apiVersion: v1
kind: Secret
metadata: {name: web}
data:
  password: {{ randAscii 24 | b64enc }}
  ca.crt: {{ $ca.Cert | b64enc }}
  tls.crt: {{ $server.Cert | b64enc }}
  tls.key: {{ $server.Key | b64enc }}
"#;

#[test]
fn no_password_and_no_certificate_changes() {
    let files = Scratch::create();
    files.write(
        "chart/Chart.yaml",
        "apiVersion: v2\nname: web\nversion: 1.0.0\n",
    );
    files.write("chart/templates/secret.yaml", SECRET);
    let run = |binary, line: &str| {
        let run = Run::of(binary, &Vec::from_iter(line.split(' ')));
        run.env("PATH", helm_directory())
            .in_directory(files.path())
            .run()
            .succeeds()
    };
    let objects = |file| -> Vec<Value> {
        let manifest = channels::Manifest::parse(files.read(file).as_bytes());
        manifest.unwrap().objects().collect()
    };
    run(
        build::binary("e195dc7"),
        "add addon web --to channel.yaml --helm chart -n web",
    );
    let written = files.read("web-1.0.0.yaml");
    run(testkit::binary(), "render channel channel.yaml --check");
    run(testkit::binary(), "render channel channel.yaml");
    assert_eq!(files.read("web-1.0.0.yaml"), written);
    run(
        testkit::binary(),
        "add addon web --to channel.yaml --version 2.0.0 --plain-secrets",
    );
    assert_eq!(objects("web-2.0.0.yaml"), objects("web-1.0.0.yaml"));
}

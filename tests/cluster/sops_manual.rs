//! The commands of `docs/secrets.md`.

use serde_json::json;
use testkit::{ControlPlane, Run, Scratch, binary, blocks, conda_package, kubernetes_tool};

#[test]
fn a_credential_is_applied_and_its_key_is_rotated() {
    let (cluster, files) = (ControlPlane::fresh(), Scratch::create());
    let mut path = vec![conda_package("go-sops=3.13"), conda_package("age")];
    path.extend([binary(), kubernetes_tool("kubectl")].map(|it| it.parent().unwrap().to_owned()));
    let page = include_str!("../../docs/secrets.md");
    for script in blocks(page, "sh") {
        Run::of("/bin/sh", &["-ec", script])
            .env("PATH", std::env::join_paths(&path).unwrap())
            .env("KUBECONFIG", cluster.kubeconfig())
            .env("SOPS_DISABLE_VERSION_CHECK", "1")
            .in_directory(files.path())
            .run()
            .succeeds();
    }
    assert!(!files.read("db.yaml").contains("ZXhhbXBsZQ"));
    cluster.api().delete("Secret", "default", "db");
    let channel = files.path().join("channel.yaml").display().to_string();
    let apply = ["apply", "channel", &channel, "--yes", "--drift=correct"];
    cluster.channels(&apply).run().succeeds();
    let secret = cluster.api().get("Secret", "default", "db").unwrap();
    assert_eq!(secret["data"], json!({"password": "ZXhhbXBsZQ=="}));
}

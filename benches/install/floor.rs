//! The least that a client can do: send ready-made JSON, and keep no records.

use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const CONNECTIONS: usize = 16;
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

#[derive(Serialize, Deserialize)]
pub struct Apply {
    pub path: String,
    pub body: String,
}

pub fn main(stages: &[PathBuf]) {
    let kubeconfig = std::env::var_os("KUBECONFIG").expect("KUBECONFIG");
    send(kubeconfig.as_ref(), stages.iter().map(|file| read(file)));
}

/// Sends each stage once the one before it has been answered.
pub fn send(kubeconfig: &Path, stages: impl IntoIterator<Item = Vec<Apply>>) {
    let config: Value = read(kubeconfig);
    let text = |pointer| {
        config
            .pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or("")
    };
    let authority = BASE64_STANDARD.decode(text("/clusters/0/cluster/certificate-authority-data"));
    let authority = String::from_utf8(authority.expect("base64")).expect("PEM");
    let client = testkit::loopback_client(Some(&authority)).build();
    let client = client.expect("a client");
    let (server, token) = (
        text("/clusters/0/cluster/server"),
        text("/users/0/user/token"),
    );

    let apply = async |Apply { path, body }| {
        // A custom resource is not found until its CRD is established.
        for _ in 0..1000 {
            let request = client
                .patch(format!("{server}{path}?fieldManager=floor&force=true"))
                .bearer_auth(token)
                .header("content-type", "application/apply-patch+yaml")
                .header("accept", METADATA_ONLY);
            let reply = request.body(body.clone()).send().await.expect("a reply");
            let (status, said) = (reply.status(), reply.text().await.expect("a reply"));
            if status != 404 {
                return assert!(status.is_success(), "{path}: {said}");
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        panic!("{path} is not served");
    };
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build().expect("a runtime");
    for stage in stages {
        runtime.block_on(stream::iter(stage).for_each_concurrent(CONNECTIONS, &apply));
    }
}

fn read<T: serde::de::DeserializeOwned>(file: &Path) -> T {
    serde_json::from_slice(&std::fs::read(file).expect("a readable file")).expect("JSON")
}

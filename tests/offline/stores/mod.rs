//! Channels in object stores and registries. The servers and emulators are installed with conda.

mod azure;
mod gcs;
mod oci;
mod oci_logins;
mod s3;
mod swift;

use std::collections::HashMap;
use std::sync::LazyLock;

use serde_json::Value;
use testkit::{Action, Port, Reply, Request, Run, Server};

/// A run in which every address that a store or a credential chain would fall back on, and the
/// proxy for all others, is a loopback port that refuses connections. It finds no cloud's CLI.
fn lint(location: &str) -> Run {
    static CLOSED: LazyLock<Port> = LazyLock::new(Port::reserve);
    let closed = CLOSED.address().to_string();
    let run = crate::sources::lint(location).args(["--v=9"]);
    let run = run
        .env("PATH", "/nonexistent")
        .env("GCE_METADATA_HOST", &closed);
    [
        "HTTP_PROXY",
        "HTTPS_PROXY",
        "AWS_EC2_METADATA_SERVICE_ENDPOINT",
        "AWS_ENDPOINT_URL",
        "AWS_SSO_ENDPOINT",
        "AZURE_AUTHORITY_HOST",
        "AZURE_IMDS_ENDPOINT",
        "AZURE_STORAGE_SERVICE_ENDPOINT",
        "CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE",
    ]
    .into_iter()
    .fold(run, |run, name| run.env(name, format!("http://{closed}")))
}

/// A server whose every answer comes from `answer`.
fn mock(mut answer: impl FnMut(&Request) -> Reply + Send + 'static) -> Server {
    let server = Server::files("/nonexistent");
    server.on_request(move |request| Action::Reply(answer(request)));
    server
}

fn ok(body: &Value) -> Reply {
    Reply::new(200, body.to_string())
}

fn has_header(request: &Request, name: &str, value: &str) -> bool {
    request
        .headers
        .get(name)
        .is_some_and(|found| found == value)
}

/// The fields of a request's query and of its form.
fn fields(request: &Request) -> HashMap<String, String> {
    let both = [request.query.as_bytes(), &request.body];
    both.into_iter()
        .flat_map(|text| url::form_urlencoded::parse(text).into_owned())
        .collect()
}

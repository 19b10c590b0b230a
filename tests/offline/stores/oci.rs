//! Channels in a real registry, as `flux` and `oras` push them.

use testkit::{Action, Addon, ChannelDir, Registry, Reply, Server, TlsFront, channels, config_map};

use super::lint;
use crate::sources::{MANIFEST, small_channel};

fn count(front: &Server, part: &str) -> usize {
    let requests = front.requests();
    requests.iter().filter(|it| it.path.contains(part)).count()
}

#[test]
fn what_flux_pushes_is_read_by_tag_by_digest_and_by_both() {
    let (registry, files) = (Registry::start(), small_channel());
    let digest = registry.flux_push("team/addons:v1", files.path());
    let front = registry.front();
    let at = |rest: &str| lint(&format!("oci://{}/team/addons{rest}", front.address())).run();
    at(":v1").succeeds();
    assert_eq!(
        (count(&front, "/manifests/"), count(&front, "/blobs/")),
        (1, 1)
    );

    files.write(MANIFEST, "changed: true");
    registry.flux_push("team/addons:v1", files.path());
    at(":v1").exits(1).says("manifestHash");
    at(&format!("@{digest}")).succeeds();
    at(&format!(":v1@{digest}//channel.yaml")).succeeds();
    at(":v2").exits(1).says("does not exist");
    at("").exits(1).says("add :TAG");
    at(":v1//other.yaml")
        .exits(1)
        .says("the artifact has no other.yaml; it has channel.yaml, my café/");
}

#[test]
fn what_oras_pushes_is_read_as_files_and_as_directories() {
    let (registry, files) = (Registry::start(), small_channel());
    let at = |rest: &str| lint(&format!("oci://{}/addons:{rest}", registry.host())).run();
    for arguments in [
        &["channel.yaml", MANIFEST][..],
        &["./channel.yaml", "my café/"],
        &["."],
    ] {
        registry.oras_push("addons:v1", files.path(), arguments);
        at("v1").succeeds();
    }

    let outer = ChannelDir::new();
    for name in ["channel.yaml", MANIFEST] {
        outer.write(&format!("dir/{name}"), files.read(name));
    }
    std::os::unix::fs::symlink("channel.yaml", outer.path().join("dir/link.yaml")).unwrap();
    registry.oras_push("addons:dir", outer.path(), &["dir"]);
    at("dir//dir/channel.yaml").succeeds();
    at("dir").exits(1).says("//dir/channel.yaml");
    at("dir//dir/link.yaml").exits(1).says("is a link");

    registry.oras_push("addons:twice", files.path(), &["channel.yaml", "."]);
    at("twice").exits(1).says("more than one layer");
}

#[test]
fn a_relative_manifest_stays_in_the_artifact_and_an_absolute_url_need_not() {
    let (registry, files) = (Registry::start(), ChannelDir::new());
    let manifest = config_map("default", "settings", "1").to_string();
    files.write("m.yaml", &manifest);
    registry.oras_push("other:v1", files.path(), &["m.yaml"]);
    let web = Server::files(files.path());
    let other = format!("oci://{}/other:v1//m.yaml", registry.host());
    for (url, code, text) in [
        (other.as_str(), 0, ""),
        (&web.url("m.yaml"), 0, ""),
        ("../../other:v1//m.yaml", 1, "stay inside the artifact"),
        ("/other:v1//m.yaml", 1, "stay inside the artifact"),
        ("file:///m.yaml", 1, "local file"),
    ] {
        let addon = Addon::new("one", manifest.clone()).with("manifest", url);
        files.publish(&[addon]);
        registry.oras_push("addons:v1", files.path(), &["channel.yaml"]);
        let channel = format!("oci://{}/addons:v1", registry.host());
        lint(&channel).run().exits(code).says(text);
    }
}

#[test]
fn a_manifest_or_a_layer_that_is_not_what_its_digest_says_is_refused() {
    let (registry, files) = (Registry::start(), small_channel());
    let digest = registry.flux_push("addons:v1", files.path());
    registry.oras_push("addons:raw", files.path(), &["channel.yaml"]);
    let front = registry.front();
    let same_size = files.read("channel.yaml").replace("one", "two");
    for (version, part, body, text) in [
        (
            format!("@{digest}"),
            "/manifests/",
            "{}".to_owned(),
            "in the place of",
        ),
        (":raw".into(), "/blobs/", same_size, "in the place of"),
        (":v1".into(), "/blobs/", "short".into(), "sent 5 bytes"),
    ] {
        front.on_request(move |request| match request.path.contains(part) {
            true => Action::Reply(Reply::new(200, body.clone())),
            false => Action::Pass,
        });
        let channel = format!("oci://{}/addons{version}", front.address());
        lint(&channel).run().exits(1).says(text);
    }
}

#[test]
fn a_request_that_breaks_is_made_again() {
    let (registry, files) = (Registry::start(), small_channel());
    registry.flux_push("addons:v1", files.path());
    let front = registry.front();
    let mut seen = std::collections::HashSet::new();
    front.on_request(move |request| match seen.insert(request.path.clone()) {
        true if request.path.contains("/manifests/") => Action::Reply(Reply::new(503, "")),
        true => Action::Cut,
        false => Action::Pass,
    });
    let channel = format!("oci://{}/addons:v1", front.address());
    lint(&channel).run().succeeds();
}

#[test]
fn a_small_layer_that_unpacks_to_too_much_is_refused() {
    let (registry, files) = (Registry::start(), small_channel());
    let zeros = std::fs::File::create(files.path().join("zeros")).unwrap();
    zeros.set_len(65 << 20).unwrap();
    registry.oras_push("addons:v1", files.path(), &["."]);
    let channel = format!("oci://{}/addons:v1", registry.host());
    lint(&channel).run().exits(1).says("limit of 64 MiB");
}

#[test]
fn a_registry_on_loopback_may_speak_https() {
    let (registry, files) = (Registry::start(), small_channel());
    registry.flux_push("addons:v1", files.path());
    let serving = testkit::self_signed("127.0.0.1", 2099);
    let front = TlsFront::start(registry.host().parse().unwrap(), &serving);
    let channel = format!("{}/addons:v1", front.url().replace("https", "oci"));
    lint(&channel).run().exits(1).says("certificate");
    lint(&channel)
        .env("SSL_CERT_FILE", files.write("ca.pem", &serving.certificate))
        .run()
        .succeeds();
}

#[test]
fn an_artifact_cannot_be_edited_in_place() {
    channels(&["pin", "channel", "oci://127.0.0.1:1/addons:v1"])
        .run()
        .exits(1)
        .says("cannot write to oci://127.0.0.1:1/addons:v1");
}

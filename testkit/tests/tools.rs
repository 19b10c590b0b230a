//! Where the control plane's binaries come from, with the release sites played on loopback.

use std::process::Command;

use testkit::{Releases, Run, Scratch, Server, Toolbox};

const KUBECTL: &str = "v1.34.3/bin/linux/amd64/kubectl";
const ETCD: &str = "etcd-v3.6.5-linux-amd64";

struct Machine {
    site: Scratch,
    server: Server,
    home: Scratch,
}

impl Machine {
    fn new() -> Self {
        let site = Scratch::create();
        let machine = Self {
            server: Server::files(site.path()),
            site,
            home: Scratch::create(),
        };
        let kubectl = "#!/bin/sh\necho kubectl\n";
        machine.site.write(KUBECTL, kubectl);
        let checksum = format!("{KUBECTL}.sha256");
        machine.site.write(&checksum, sha256(kubectl));
        machine
    }

    fn toolbox(&self) -> Toolbox {
        Toolbox {
            assets: Some(self.home.path().join("assets")),
            cache: self.home.path().join("cache"),
            installer: None,
            releases: Releases {
                kubernetes: self.server.url("").trim_end_matches('/').into(),
                etcd: self.server.url("etcd"),
                architecture: Some("amd64"),
            },
        }
    }
}

fn sha256(content: impl AsRef<[u8]>) -> String {
    hex::encode(<sha2::Sha256 as sha2::Digest>::digest(content))
}

#[test]
fn the_users_own_binaries_come_first() {
    let machine = Machine::new();
    let own = machine.home.write("assets/kubectl", "");
    assert_eq!(machine.toolbox().kubernetes_tool("kubectl"), Ok(own));
    assert_eq!(machine.server.requests().len(), 0);
}

#[test]
fn concurrent_callers_share_one_download() {
    let machine = Machine::new();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            let toolbox = machine.toolbox();
            scope.spawn(move || toolbox.kubernetes_tool("kubectl").unwrap());
        }
    });
    let kubectl = machine.toolbox().kubernetes_tool("kubectl").unwrap();
    Run::of(kubectl, &[]).run().succeeds().prints("kubectl");
    assert_eq!(machine.server.count(KUBECTL), 1);
}

#[test]
fn a_download_with_the_wrong_checksum_is_not_kept() {
    let machine = Machine::new();
    machine.site.write(KUBECTL, "something else");
    for attempt in 1..=2 {
        let error = machine.toolbox().kubernetes_tool("kubectl").unwrap_err();
        assert!(error.contains("not the published"), "{error}");
        assert_eq!(machine.server.count(KUBECTL), attempt);
    }
}

#[test]
fn etcd_is_checked_against_its_own_line_and_unpacked() {
    let machine = Machine::new();
    machine.home.write(&format!("{ETCD}/etcd"), "etcd itself");
    let mut tar = Command::new("tar");
    tar.args(["-czf", "-", ETCD])
        .current_dir(machine.home.path());
    let archive = tar.output().unwrap().stdout;
    let (other, own) = (sha256(""), sha256(&archive));
    let sums = format!("{other}  other.zip\n{own}  {ETCD}.tar.gz\n");
    machine.site.write("etcd/v3.6.5/SHA256SUMS", sums);
    let published = format!("etcd/v3.6.5/{ETCD}.tar.gz");
    machine.site.write(&published, archive);

    let etcd = machine.toolbox().kubernetes_tool("etcd").unwrap();
    assert_eq!(std::fs::read_to_string(etcd).unwrap(), "etcd itself");
}

//! The guest's disk: Debian's programs, the kubelet, their settings and the images.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::guest::{ADDRESS, BUSYBOX, POD_RANGE, REAL_NODE};
use super::image::Image;
use super::packages::Packages;
use crate::tools::must;
use crate::{Scratch, kubernetes_tool};

const SANDBOX: &str = "images.test/sandbox:1";

/// Writes an ext4 file system whose `/init` makes a node.
pub fn write(disk: &Path, packages: &Packages, kubeconfig: &Value, images: &[Image]) {
    let root = Scratch::create();
    let at = |path: &str| root.path().join(path);
    let guest = packages.guest().join(".");
    must(Command::new("cp").arg("-a").arg(guest).arg(root.path()));
    fs::copy(kubernetes_tool("kubelet"), at("usr/bin/kubelet")).expect("the kubelet");
    std::os::unix::fs::symlink("busybox", at("bin/sh")).expect("a link");
    for (path, content) in settings() {
        root.write(path, content);
    }
    root.write("etc/kubernetes/kubeconfig", kubeconfig.to_string());

    fs::create_dir(at("images")).expect("a folder");
    let own = [SANDBOX, BUSYBOX].map(|name| Image::busybox(name, packages));
    for (number, image) in own.iter().chain(images).enumerate() {
        image.save(&at(&format!("images/{number}.tar")));
    }

    let mut format = Command::new(packages.host("sbin/mke2fs"));
    packages.link(&mut format);
    format.args(["-t", "ext4", "-O", "^has_journal", "-d"]);
    must(format.arg(root.path()).arg(disk).arg("8G"));
}

fn settings() -> [(&'static str, String); 10] {
    let containerd = format!(
        r#"version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{SANDBOX}"
disable_apparmor = true
cni.bin_dir = "/usr/lib/cni"
"#
    );
    let addresses =
        json!({"type": "host-local", "subnet": POD_RANGE, "routes": [{"dst": "0.0.0.0/0"}]});
    let network = json!({"cniVersion": "1.0.0", "name": "pods", "type": "ptp", "ipam": addresses});
    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "staticPodPath": "/etc/kubernetes/manifests",
        "enableServer": false,
        "localStorageCapacityIsolation": false,
        "makeIPTablesUtilChains": false,
    });
    [
        ("init", include_str!("init.sh").into()),
        ("etc/address", ADDRESS.into()),
        ("etc/hostname", REAL_NODE.into()),
        ("etc/hosts", "127.0.0.1 localhost\n".into()),
        ("etc/machine-id", "1".repeat(32)),
        ("etc/passwd", "root:x:0:0:root:/root:/bin/sh\n".into()),
        ("etc/resolv.conf", String::new()),
        ("etc/containerd/config.toml", containerd),
        ("etc/cni/net.d/pods.conf", network.to_string()),
        ("etc/kubernetes/kubelet.json", kubelet.to_string()),
    ]
}

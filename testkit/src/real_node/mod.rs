//! A kubelet and containerd in an emulated machine, which needs neither KVM nor root.
//!
//! The machine's network is closed. It reaches the API server and the loopback ports that the test
//! names, and nothing reaches it.

mod disk;
mod guest;
mod image;
mod packages;

use std::net::SocketAddr;

pub use guest::{BUSYBOX, REAL_NODE};
pub use image::Image;
use packages::Packages;
pub(crate) use packages::unpack;
use serde_json::Value;

use crate::api::items;
use crate::backend::SERVICE_ADDRESS;
use crate::{ControlPlane, Identity, Options, Process, Scratch, wait};

const KERNEL_ARGUMENTS: [&str; 5] = [
    "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet panic=-1",
    // Any other clock is an emulated device, and Go programs read the time constantly.
    "tsc=reliable clocksource=tsc",
    // Go's runtime would wake every few microseconds, and each short process would clear huge pages.
    "highres=off transparent_hugepage=never",
    // The hardening is slow to emulate, and code at a new address has to be translated again.
    "mitigations=off init_on_alloc=0 apparmor=0 audit=0 norandmaps",
    "init=/bin/sh -- /init",
];

/// A control plane with its controllers and one real node. The node ends on drop, or with this
/// process.
///
/// Its pods have addresses that only the node can reach. Put no webhook or aggregated API behind
/// them, since the API server would dial those addresses on this machine's network.
pub struct RealNode {
    /// Comes first so that the machine ends before its disk is removed.
    machine: Process,
    files: Scratch,
    cluster: ControlPlane,
}

impl RealNode {
    /// Starts it all, and waits until the node is Ready. The node has [`BUSYBOX`] and `images`, and
    /// finds each of the loopback `ports` at its [`address_of`](Self::address_of).
    pub fn boot(images: &[Image], ports: &[u16]) -> Self {
        let packages = Packages::get();
        let cluster = ControlPlane::start(Options {
            service_accounts: true,
            ..Options::default()
        });
        let files = Scratch::create();
        let kubeconfig = kubeconfig(&cluster.another_admin());
        disk::write(&files.path().join("disk"), &packages, &kubeconfig, images);
        let mut node = Self {
            machine: start_machine(&packages, &files, &network(&cluster, ports)),
            files,
            cluster,
        };
        node.cluster.start_controllers();
        let came_up = wait::poll(|| match node.machine.status() {
            Some(_) => Some(false),
            None => node.takes_pods().then_some(true),
        });
        assert!(
            came_up == Some(true),
            "the node did not become Ready:\n{}",
            node.console(40)
        );
        node
    }

    /// A new handle on the control plane, with a user of its own.
    pub fn cluster(&self) -> ControlPlane {
        self.cluster.another_admin()
    }

    /// Where the node and its pods find a loopback port that was given to [`boot`](Self::boot).
    pub fn address_of(port: u16) -> SocketAddr {
        SocketAddr::new(guest::LOOPBACK.into(), port)
    }

    /// A new administrator's kubeconfig, for use on the node.
    pub fn kubeconfig(&self) -> Value {
        kubeconfig(&self.cluster())
    }

    /// The last lines that the kernel, containerd and the kubelet wrote.
    pub fn console(&self, lines: usize) -> String {
        let console = self.files.read("console");
        let all: Vec<_> = console.lines().collect();
        all[all.len().saturating_sub(lines)..].join("\n")
    }

    fn takes_pods(&self) -> bool {
        let node = self.cluster.api().get("Node", "", REAL_NODE);
        node.is_some_and(|node| {
            let mut conditions = items(&node["status"]["conditions"]).iter();
            conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
                && items(&node["spec"]["taints"]).is_empty()
        })
    }
}

fn kubeconfig(cluster: &ControlPlane) -> Value {
    let identity = Identity::Token(cluster.user().token.clone());
    let server = format!("https://{SERVICE_ADDRESS}");
    crate::credentials::kubeconfig(&server, cluster.authority(), &identity)
}

/// QEMU's own forwarding to a port carries one connection in all, so each gets an `nc` instead.
fn network(cluster: &ControlPlane, ports: &[u16]) -> String {
    let forward =
        |from: String, port: u16| format!(",guestfwd=tcp:{from}-cmd:./busybox nc 127.0.0.1 {port}");
    let mut network = format!("user,id=net,restrict=on,ipv6=off,net={}", guest::NETWORK);
    network += &forward(format!("{SERVICE_ADDRESS}:443"), cluster.port());
    for &port in ports {
        network += &forward(RealNode::address_of(port).to_string(), port);
    }
    network
}

fn start_machine(packages: &Packages, files: &Scratch, network: &str) -> Process {
    let busybox = packages.guest().join("bin/busybox");
    std::os::unix::fs::symlink(busybox, files.path().join("busybox")).expect("a link");
    let qemu = packages.host("usr/bin/qemu-system-x86_64");
    Process::start(qemu, &files.path().join("console"), |command| {
        packages.link(command);
        command.current_dir(files.path());
        command.args(["-nodefaults", "-no-user-config", "-no-reboot"]);
        // With a second processor, much of the time goes to keeping the two in step.
        command.args(["-accel", "tcg", "-cpu", "qemu64", "-m", "2G"]);
        command.args(["-display", "none", "-serial", "stdio"]);
        command.arg("-L").arg(packages.host("usr/share/seabios"));
        command.arg("-kernel").arg(packages.kernel());
        command.args(["-append", &KERNEL_ARGUMENTS.join(" ")]);
        // The kernel has NVMe built in, so it needs no initramfs to find its disk.
        command.args([
            "-drive",
            "id=disk,file=disk,format=raw,if=none,cache=unsafe",
        ]);
        command.args(["-device", "nvme,drive=disk,serial=disk"]);
        command.args(["-netdev", network]);
        command.args(["-device", "virtio-net-pci,netdev=net,romfile="]);
    })
}

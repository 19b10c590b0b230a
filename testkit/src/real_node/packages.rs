//! Debian's packages, unpacked into the cache. That needs no root, and leaves the system as it is.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::tools::{cached, run};

/// Depends on the current kernel's own package.
const KERNEL: &str = "linux-image-cloud-amd64";

const GUEST: [&str; 6] = [
    "busybox-static",
    "containerd",
    "containernetworking-plugins",
    "libc6",
    "libseccomp2",
    "runc",
];

const EMULATOR: [&str; 5] = [
    "e2fsprogs",
    "qemu-system-common",
    "qemu-system-data",
    "qemu-system-x86",
    "seabios",
];

/// Where the unpacked packages are.
pub struct Packages(PathBuf);

impl Packages {
    pub fn get() -> Self {
        // The name changes with the lists, so that a cache of other packages is not used.
        let lists = crate::digest(format!("{KERNEL} {GUEST:?} {EMULATOR:?}"));
        Self(cached(&format!("real-node-{}", &lists[..8]), |directory| {
            install(directory).map_err(|why| format!("it needs Debian 12 on x86-64: {why}"))
        }))
    }

    /// The files that every guest starts from.
    pub fn guest(&self) -> PathBuf {
        self.0.join("guest")
    }

    pub fn kernel(&self) -> PathBuf {
        self.0.join("vmlinuz")
    }

    /// A path in the packages that run on this machine.
    pub fn host(&self, path: &str) -> PathBuf {
        self.0.join("host").join(path)
    }

    /// Lets a program of [`host`](Self::host) find the libraries that the system lacks.
    pub fn link(&self, command: &mut Command) {
        let libraries = ["usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu"];
        let libraries = std::env::join_paths(libraries.map(|path| self.host(path)));
        command.env("LD_LIBRARY_PATH", libraries.expect("a path with no colon"));
    }
}

fn install(directory: &Path) -> Result<(), String> {
    let failed = |error| format!("{}: {error}", directory.display());
    let (work, guest) = (directory.join("apt"), directory.join("guest"));
    for folder in ["lists/partial", "archives/partial", "guest"] {
        fs::create_dir_all(work.join(folder)).map_err(failed)?;
    }
    let apt = |program: &str| {
        let mut command = Command::new(program);
        command.env("LC_ALL", "C").current_dir(work.join("guest"));
        command.arg(format!("-oDir::State::Lists={}/lists", work.display()));
        command.arg(format!("-oDir::Cache={}", work.display()));
        command.arg("-oDebug::NoLocking=true");
        command
    };
    run(apt("apt-get").arg("update"))?;

    // This also fetches those of their libraries that are not installed.
    run(apt("apt-get")
        .args(["install", "--yes", "--download-only", "--reinstall"])
        .arg("--no-install-recommends")
        .args(EMULATOR))?;
    unpack(&work.join("archives"), &directory.join("host"))?;

    let depends = apt("apt-cache").args(["depends", KERNEL]).output();
    let depends = depends.map_err(failed)?.stdout;
    let depends = String::from_utf8_lossy(&depends);
    let release = depends
        .lines()
        .find_map(|line| line.trim().strip_prefix("Depends: linux-image-"))
        .ok_or(format!("apt has no {KERNEL}"))?;
    run(apt("apt-get")
        .args(["download", &format!("linux-image-{release}")])
        .args(GUEST))?;
    unpack(&work.join("guest"), &guest)?;
    run(Command::new(guest.join("bin/busybox"))
        .args(["depmod", "-b"])
        .arg(&guest)
        .arg(release))?;
    let kernel = guest.join(format!("boot/vmlinuz-{release}"));
    fs::rename(kernel, directory.join("vmlinuz")).map_err(failed)?;
    fs::remove_dir_all(&work).map_err(failed)
}

pub fn unpack(downloads: &Path, root: &Path) -> Result<(), String> {
    let failed = |error| format!("{}: {error}", downloads.display());
    for entry in fs::read_dir(downloads).map_err(failed)? {
        let file = entry.map_err(failed)?.path();
        if file.extension().is_some_and(|it| it == "deb") {
            run(Command::new("dpkg-deb").arg("-x").arg(file).arg(root))?;
        }
    }
    Ok(())
}

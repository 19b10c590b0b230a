//! Finding or installing the programs that the fixtures run.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Releases;

const CONDA_PACKAGES: [&str; 3] = ["kubernetes-server=1.34", "kubernetes-client=1.34", "etcd"];

/// The version that `CHANNELS_TEST_KUBERNETES` asks for in the place of the usual one, such as `1.29`.
pub fn other_kubernetes() -> Option<String> {
    env::var("CHANNELS_TEST_KUBERNETES")
        .ok()
        .filter(|version| !version.is_empty())
}

/// The path of `etcd`, `kube-apiserver`, `kube-controller-manager`, `kube-scheduler`, `kubelet`
/// or `kubectl`.
pub fn kubernetes_tool(name: &str) -> PathBuf {
    let is_server = name.starts_with("kube-") || name == "kubelet";
    if let Some(version) = other_kubernetes().filter(|_| is_server) {
        return conda_package(&format!("kubernetes-server={version}")).join(name);
    }
    let found = Toolbox::from_environment().kubernetes_tool(name);
    found.unwrap_or_else(|error| panic!("cannot get {name}: {error}"))
}

/// Installs a conda-forge package, such as `seaweedfs` or `kubernetes-helm=4`, into the cache.
/// Returns its `bin` directory.
pub fn conda_package(package: &str) -> PathBuf {
    let found = Toolbox::from_environment().conda_package(package);
    found.unwrap_or_else(|error| panic!("cannot install {package}: {error}"))
}

/// A directory in the cache, which `install` fills the first time.
pub fn cached(name: &str, install: impl FnOnce(&Path) -> Result<(), String>) -> PathBuf {
    let toolbox = Toolbox::from_environment();
    let directory = toolbox.cache.join(name.replace(['@', '='], "-"));
    let installed = toolbox.install_once(&directory, || install(&directory));
    installed.unwrap_or_else(|error| panic!("cannot install {name}: {error}"));
    directory
}

/// The places that programs come from, in the order in which they are tried.
pub struct Toolbox {
    /// A directory of the user's own binaries.
    pub assets: Option<PathBuf>,
    /// Where whatever we install is kept.
    pub cache: PathBuf,
    /// `micromamba`, `mamba` or `conda`.
    pub installer: Option<PathBuf>,
    /// The official releases.
    pub releases: Releases,
}

impl Toolbox {
    /// Reads `KUBEBUILDER_ASSETS`, `XDG_CACHE_HOME`, `HOME` and `PATH`.
    pub fn from_environment() -> Self {
        let variable = |name| {
            let value = env::var_os(name).filter(|value| !value.is_empty());
            value.map(PathBuf::from)
        };
        let caches = variable("XDG_CACHE_HOME")
            .or_else(|| Some(variable("HOME")?.join(".cache")))
            .unwrap_or_else(env::temp_dir);
        Self {
            assets: variable("KUBEBUILDER_ASSETS"),
            cache: caches.join("channels-testkit"),
            installer: ["micromamba", "mamba", "conda"]
                .into_iter()
                .find_map(on_path),
            releases: Releases::official(),
        }
    }

    /// See [`kubernetes_tool`].
    pub fn kubernetes_tool(&self, name: &str) -> Result<PathBuf, String> {
        // Kubebuilder's bundles have no scheduler or controller manager, so go on if it is absent.
        let own = self.assets.as_ref().map(|assets| assets.join(name));
        if let Some(own) = own.filter(|own| own.is_file()) {
            return Ok(own);
        }
        let from_conda = self.cache.join("kubernetes-1.34");
        let downloaded = self.cache.join(self.releases.directory_for(name));
        if is_complete(&downloaded) {
            return Ok(downloaded.join(name));
        }
        if is_complete(&from_conda) || self.installer.is_some() {
            self.install_once(&from_conda, || self.conda(&from_conda, &CONDA_PACKAGES))?;
            return Ok(from_conda.join("bin").join(name));
        }
        self.install_once(&downloaded, || self.releases.download(name, &downloaded))?;
        Ok(downloaded.join(name))
    }

    /// See [`conda_package`].
    pub fn conda_package(&self, package: &str) -> Result<PathBuf, String> {
        let name = package.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
        let prefix = self.cache.join(name);
        self.install_once(&prefix, || self.conda(&prefix, &[package]))?;
        Ok(prefix.join("bin"))
    }

    /// A conda prefix cannot be moved, so it is built in place under a lock and marked at the end.
    fn install_once(
        &self,
        directory: &Path,
        install: impl FnOnce() -> Result<(), String>,
    ) -> Result<(), String> {
        if is_complete(directory) {
            return Ok(());
        }
        let in_cache = |error| format!("{}: {error}", self.cache.display());
        fs::create_dir_all(&self.cache).map_err(in_cache)?;
        let lock = File::create(self.cache.join("lock")).map_err(in_cache)?;
        lock.lock().map_err(in_cache)?;
        if is_complete(directory) {
            return Ok(());
        }
        eprintln!("Installing {}; this is done once.", directory.display());
        if directory.exists() {
            fs::remove_dir_all(directory).map_err(in_cache)?;
        }
        install()?;
        fs::write(directory.join(".complete"), "").map_err(in_cache)
    }

    fn conda(&self, prefix: &Path, packages: &[&str]) -> Result<(), String> {
        let installer = self.installer.as_ref();
        let installer = installer.ok_or("it needs micromamba, mamba or conda on PATH")?;
        run(Command::new(installer)
            .args(["create", "--yes", "--quiet", "--override-channels"])
            .args(["--channel", "conda-forge", "--prefix"])
            .arg(prefix)
            .args(packages))
    }
}

fn is_complete(directory: &Path) -> bool {
    directory.join(".complete").exists()
}

fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|directory| directory.join(name))
        .find(|path| path.is_file())
}

pub fn run(command: &mut Command) -> Result<(), String> {
    match command.output() {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => Err(format!(
            "{command:?} failed:\n{}",
            String::from_utf8_lossy(&output.stderr)
        )),
        Err(error) => Err(format!("cannot run {command:?}: {error}")),
    }
}

/// As [`run`], for a command without which the fixture cannot go on.
pub fn must(command: &mut Command) {
    run(command).unwrap_or_else(|error| panic!("{error}"));
}

/// The directory that has `helm`.
pub fn helm_directory() -> PathBuf {
    conda_package("kubernetes-helm=4")
}

/// The same for Helm 3, which many still run.
pub fn helm_3_directory() -> PathBuf {
    conda_package("kubernetes-helm=3")
}

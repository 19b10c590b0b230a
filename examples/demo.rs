//! Applies a channel to a throwaway control plane: `cargo run --example demo [-- CHANNEL] [--keep]`.
//!
//! Nothing here cleans up, since the test kit's processes and files end with this process however
//! it ends.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use clap::Parser;
use testkit::ControlPlane;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Applies a channel to a throwaway Kubernetes control plane on this machine
#[derive(Parser)]
#[command(name = "demo")]
struct Arguments {
    /// A path or URL [default: channels/stable.yaml]
    channel: Option<String>,
    /// Leave the cluster running until Ctrl-C, and print its kubeconfig
    #[arg(long)]
    keep: bool,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let Some(binary) = build() else {
        eprintln!("The channels binary did not build.");
        return ExitCode::FAILURE;
    };

    println!("Starting a real etcd, API server, controller manager and scheduler on 127.0.0.1.");
    println!("The three nodes are simulated: pods are marked Ready, and no container runs.");
    let cluster = ControlPlane::fresh();
    let _nodes = cluster.start_nodes();
    let channels = |words: &[&str]| run(&binary, cluster.kubeconfig(), words);

    // Someone else's addons may need real containers, and then no wait is long enough.
    let (channel, timeout) = match &arguments.channel {
        Some(channel) => (channel.clone(), "20s"),
        None => (bundled_channel(), "2m"),
    };
    let apply = ["apply", "channel", &channel, "--yes"];
    let applied = channels(&apply);
    let ready = applied && channels(&[&apply[..], &["--wait", "--timeout", timeout]].concat());
    channels(&["status"]);
    if applied && !ready {
        println!("\nEvery addon was applied, but not all are Ready. With no containers, that is");
        println!("expected of aggregated APIs, load balancers and an operator's own resources.");
    }

    if arguments.keep {
        println!("\nThe cluster runs until you press Ctrl-C. In another terminal:\n");
        println!("  export KUBECONFIG={}", cluster.kubeconfig().display());
        println!("  {} status", binary.display());
        let kubectl = testkit::kubernetes_tool("kubectl");
        println!("  {} get pods --all-namespaces", kubectl.display());
        loop {
            std::thread::park();
        }
    }
    match ready || (applied && arguments.channel.is_some()) {
        true => ExitCode::SUCCESS,
        false => ExitCode::FAILURE,
    }
}

/// Cargo builds an example without the package's binary.
fn build() -> Option<PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    // Naming this example too keeps the dependencies' features, and so their builds, the same.
    cargo.args(["build", "--quiet", "--bin=channels", "--example=demo"]);
    if !cfg!(debug_assertions) {
        cargo.arg("--release");
    }
    // Some build scripts run again whenever the variables that `cargo run` sets differ.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    let built = cargo.current_dir(ROOT).status().ok()?.success();
    built.then(testkit::binary)
}

fn bundled_channel() -> String {
    let path = Path::new(ROOT).join("channels/stable.yaml");
    let here = std::env::current_dir().unwrap_or_default();
    let shortest = path.strip_prefix(here).unwrap_or(&path);
    shortest.display().to_string()
}

/// Shows a command, and runs it on our terminal.
fn run(binary: &Path, kubeconfig: &Path, words: &[&str]) -> bool {
    println!("\n$ channels {}", words.join(" "));
    let mut command = Command::new(binary);
    command.args(words).arg("--kubeconfig").arg(kubeconfig);
    command.status().is_ok_and(|status| status.success())
}

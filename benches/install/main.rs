//! The benchmark: `cargo bench --bench install -- --help` lists its options.
//!
//! Every run has a fresh control plane, and the contestants take turns, so that a noisy machine
//! spoils their ratios less than their times.

mod cold;
mod floor;
mod growth;
mod measure;
mod rest;
mod upgrade;
mod validate;
mod workload;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::{Parser, Subcommand, ValueEnum};
use cold::Contestant;
use workload::Workload;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const REAL_CHANNEL: &str = "../shared/data/kops-channels/many-addons/bootstrap-channel.yaml";

/// Measures `channels` on a real API server, beside a bare client and kubectl
#[derive(Parser)]
#[command(name = "install")]
struct Options {
    /// What to measure
    #[arg(long, value_delimiter = ',', default_value = "real,slow-link,small")]
    scenario: Vec<Scenario>,
    /// Who installs
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "floor,kubectl,ours,other"
    )]
    contestants: Vec<Contestant>,
    /// How often each of them does
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Our binary
    #[arg(long, default_value = env!("CARGO_BIN_EXE_channels"))]
    binary: PathBuf,
    /// Another `channels` binary to compare, such as kOps's
    #[arg(long)]
    other: Option<PathBuf>,
    /// The real channel [default: kOps's many-addons in ../shared, else the bundled one]
    #[arg(long)]
    channel: Option<PathBuf>,
    /// Divide the generated sizes and the waits by this, to try the benchmark out
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=100))]
    shrink: u16,
    /// Passed by `cargo bench`, and not by `cargo test --all-targets`
    #[arg(long, hide = true)]
    bench: bool,
    #[command(subcommand)]
    part: Option<Part>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Scenario {
    /// A cold install of the real channel
    Real,
    /// The same over a round trip of 30 ms
    SlowLink,
    /// A cold install of 100 addons with 2,000 small objects
    Small,
    /// Cold installs of 2,500 to 20,000 objects, without kubectl or the other binary
    Scale,
    /// The loop at rest: alone, beside 10,000 unrelated objects, and over 1,000 passes (Linux)
    Rest,
    /// `diff` and upgrade of cert-manager, beside kubectl and Helm; it needs ../shared
    Upgrade,
    /// `diff` and apply of the real channel once it is installed, beside kubectl
    Idle,
    /// Memory beside 300 Secrets of 200 KB that are someone else's (Linux)
    Secrets,
    /// Memory to install, `diff`, upgrade with protection and roll back 20 MB of CRDs
    Crds,
    /// The same for 20 MB of data that does not compress
    Data,
    /// CPU time as a container's `env` grows from 500 to 5,000 entries
    Env,
    /// The loop while a DaemonSet of 3,000 pods loses and regains one (Linux)
    Pods,
    /// Requests to remove 10 Namespaces from a cluster with 300 CRDs
    Removal,
    /// `validate cluster` with 5,000 nodes
    Validate,
}

/// The parts that need a process of their own.
#[derive(Subcommand)]
enum Part {
    #[command(hide = true)]
    Measure {
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    #[command(hide = true)]
    Floor { stages: Vec<PathBuf> },
}

impl Options {
    fn shrunk(&self, size: usize) -> usize {
        size / usize::from(self.shrink)
    }

    fn real_channel(&self) -> Workload {
        let kops = Path::new(ROOT).join(REAL_CHANNEL);
        Workload::read(&match &self.channel {
            Some(given) => given.clone(),
            None if kops.exists() => kops,
            None => {
                println!("\nThere is no {REAL_CHANNEL}, so the bundled channel stands in.");
                Path::new(ROOT).join("channels/stable.yaml")
            }
        })
    }

    fn run(&self, scenario: Scenario) {
        let compare = |workload, link| cold::compare(self, &workload, link, &self.contestants);
        match scenario {
            Scenario::Real => compare(self.real_channel(), None),
            Scenario::SlowLink => compare(self.real_channel(), Some(Duration::from_millis(30))),
            Scenario::Small => compare(Workload::generate(self.shrunk(100), 20), None),
            Scenario::Scale => {
                let mut quick = self.contestants.clone();
                quick.retain(|who| matches!(who, Contestant::Floor | Contestant::Ours));
                for objects in [25, 50, 100, 200] {
                    let workload = Workload::generate(self.shrunk(100), objects);
                    cold::compare(self, &workload, None, &quick);
                }
            }
            Scenario::Rest => rest::report(self, &self.real_channel()),
            Scenario::Upgrade => upgrade::cert_manager(self),
            Scenario::Idle => upgrade::nothing_to_do(self, &self.real_channel()),
            Scenario::Secrets => growth::secrets(self),
            Scenario::Crds => growth::crds(self),
            Scenario::Data => growth::data(self),
            Scenario::Env => growth::env(self),
            Scenario::Pods => growth::pods(self),
            Scenario::Removal => growth::removal(self),
            Scenario::Validate => validate::report(self),
        }
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    match &options.part {
        Some(Part::Measure { command }) => return measure::main(command),
        Some(Part::Floor { stages }) => floor::main(stages),
        None if options.bench => options.scenario.iter().for_each(|&one| options.run(one)),
        None => println!("Run this with `cargo bench --bench install`."),
    }
    ExitCode::SUCCESS
}

//! Installing a channel on an empty cluster.

use std::path::Path;
use std::time::Duration;

use clap::ValueEnum;
use testkit::{ControlPlane, Scratch};

use crate::Options;
use crate::measure::{Cost, cost_of, median, this_program};
use crate::workload::Workload;

/// An API server goes on working for a while after it says that it is ready.
const SETTLE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Contestant {
    /// A bare client with 16 connections
    Floor,
    /// `kubectl apply --server-side`, once for each stage
    Kubectl,
    /// The binary of --binary
    Ours,
    /// The binary of --other, if it is given
    Other,
}

struct Sample {
    cost: Cost,
    requests: usize,
    writes: usize,
}

pub fn compare(
    options: &Options,
    workload: &Workload,
    round_trip: Option<Duration>,
    contestants: &[Contestant],
) {
    let link = round_trip.map_or(String::new(), |time| format!(", {time:?} round trip"));
    println!("\n{}{link}; medians of {}", workload.title, options.runs);
    let mut results: Vec<_> = contestants
        .iter()
        .filter(|&&who| who != Contestant::Other || options.other.is_some())
        .map(|&who| (who, Vec::new()))
        .collect();
    for _ in 0..options.runs {
        for (who, samples) in &mut results {
            let cluster = ControlPlane::start(Default::default());
            let relay = round_trip.map(|time| cluster.relay(time));
            let kubeconfig = relay.as_ref().map_or(cluster.kubeconfig(), |link| &link.1);
            std::thread::sleep(SETTLE / u32::from(options.shrink));
            let mark = cluster.mark();
            samples.push(Sample {
                cost: install(*who, options, workload, kubeconfig),
                requests: cluster.requests(mark).len(),
                writes: cluster.writes(mark).len(),
            });
        }
    }
    print_table(&results);
}

fn install(who: Contestant, options: &Options, workload: &Workload, kubeconfig: &Path) -> Cost {
    let home = Scratch::create();
    let apply = ["apply", "channel", &workload.channel, "--yes"];
    match (who, &options.other) {
        (Contestant::Floor, _) => {
            let mut arguments = vec!["floor".into()];
            arguments.extend(workload.requests.iter().cloned());
            cost_of(&this_program(), &arguments, kubeconfig, &home)
        }
        (Contestant::Kubectl, _) => {
            let kubectl = testkit::kubernetes_tool("kubectl");
            let stages = workload.lists.iter().map(|list| {
                let file = format!("--filename={}", list.display());
                let arguments = ["apply", "--server-side", "--validate=false", &file];
                cost_of(&kubectl, &arguments, kubeconfig, &home)
            });
            stages.fold(Cost::default(), Cost::then)
        }
        (Contestant::Other, Some(other)) => cost_of(other, &apply, kubeconfig, &home),
        (Contestant::Ours | Contestant::Other, _) => {
            cost_of(&options.binary, &apply, kubeconfig, &home)
        }
    }
}

fn print_table(results: &[(Contestant, Vec<Sample>)]) {
    let seconds = |samples: &[Sample]| median(samples.iter().map(|sample| sample.cost.seconds));
    let floor = results.iter().find(|(who, _)| *who == Contestant::Floor);
    let floor = floor.map(|(_, samples)| seconds(samples));
    println!("          seconds  fastest  slowest  x floor  peak MB  requests  writes  failures");
    for (who, samples) in results {
        let times = || samples.iter().map(|sample| sample.cost.seconds);
        println!(
            "{:<8} {:>8.2} {:>8.2} {:>8.2} {:>8} {:>8.1} {:>9.0} {:>7.0} {:>9}",
            format!("{who:?}").to_lowercase(),
            seconds(samples),
            times().fold(f64::INFINITY, f64::min),
            times().fold(0.0, f64::max),
            floor.map_or("-".into(), |floor| format!(
                "{:.2}",
                seconds(samples) / floor
            )),
            median(samples.iter().map(|sample| sample.cost.megabytes)),
            median(samples.iter().map(|sample| sample.requests as f64)),
            median(samples.iter().map(|sample| sample.writes as f64)),
            samples.iter().filter(|sample| sample.cost.failed).count(),
        );
    }
}

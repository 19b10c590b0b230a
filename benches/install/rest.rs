//! What the loop costs when there is nothing to do. It reads `/proc`, so it needs Linux.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use testkit::{
    Addon, ChannelDir, ControlPlane, Receiver, Registry, Run, Running, SigningKey, Sops,
    config_map, wait_for,
};

use crate::workload::{Workload, apply};
use crate::{Options, floor};

const PASSES: &str = "channels_passes_total";
const SETTLE: Duration = Duration::from_secs(10);
/// Two passes at kOps's interval. The CPU clock ticks every 10 ms, which is 0.008% of this.
const WINDOW: Duration = Duration::from_secs(120);

pub fn report(options: &Options, workload: &Workload) {
    println!(
        "\nThe loop with live health, on {} and an encrypted Secret, signed and in a registry",
        workload.title
    );
    let cluster = ControlPlane::start(Default::default());
    let (files, sops) = (ChannelDir::new(), Sops::new());
    let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: token}\nstringData: {token: a}\n";
    let encrypted = files.publish_as(
        "token.yaml",
        &[Addon::new("token", sops.encrypt(secret, &[]))],
    );
    let (registry, key) = (Registry::start(), SigningKey::new());
    let channel = url::Url::parse(&workload.channel)
        .expect("a URL")
        .to_file_path()
        .expect("a path");
    let [from, to] = [channel.with_file_name("."), files.path().to_owned()];
    Run::of("cp", &["-R"]).args([from, to]).run().succeeds();
    let name = channel.file_name().expect("a file").to_string_lossy();
    let copy = files.path().join(&*name).display().to_string();
    for file in [&copy, &encrypted] {
        Run::of(&options.binary, &["pin", "channel", file])
            .run()
            .succeeds();
        key.sign(file);
    }
    registry.flux_push("addons:v1", files.path());
    let [channel, encrypted] =
        [&name, "token.yaml"].map(|file| format!("oci://{}/addons:v1//{file}", registry.host()));
    let receiver = Receiver::start();
    let start_loop = |interval| {
        let running = Run::of(&options.binary, &["apply", "channel", &channel])
            .args([
                &encrypted,
                "--trust",
                &key.public(),
                "--notify",
                &receiver.webhook(),
                "--yes",
                "--readiness=live",
                "--interval",
                interval,
            ])
            .env("SOPS_AGE_KEY", sops.key())
            .env("KUBECONFIG", cluster.kubeconfig())
            .serve();
        wait_for("a first pass", || running.metric(PASSES) >= 1.0);
        running
    };

    let running = start_loop("1m");
    at_rest(options, &running, "after installing");
    let count = options.shrunk(10_000);
    let others = (0..count).map(|number| apply(&unrelated(number)));
    floor::send(cluster.another_admin().kubeconfig(), [others.collect()]);
    at_rest(options, &running, &format!("with {count} other objects"));
    drop(running);

    let running = start_loop("20ms");
    let reach = |pass: usize| {
        wait_for("more passes", || running.metric(PASSES) >= pass as f64);
        running.metric(PASSES)
    };
    let first = reach(2);
    let mark = cluster.mark();
    let mut last = first;
    for pass in [100, 250, 500, 750, 1000] {
        last = reach(options.shrunk(pass));
        let when = format!("restarted, at pass {last}");
        println!("{when:<28} {:>6.1} MB", megabytes(&running, "VmRSS:"));
    }
    println!(
        "An idle pass makes {:.1} requests; there were {} writes in all.",
        cluster.requests(mark).len() as f64 / (last - first),
        cluster.writes(mark).len(),
    );
}

fn at_rest(options: &Options, running: &Running, when: &str) {
    sleep(SETTLE / u32::from(options.shrink));
    let (start, used) = (Instant::now(), cpu_seconds(running));
    sleep(WINDOW / u32::from(options.shrink));
    println!(
        "{when:<28} {:>6.1} MB (peak {:.1}), {:.3}% of a core",
        megabytes(running, "VmRSS:"),
        megabytes(running, "VmHWM:"),
        100.0 * (cpu_seconds(running) - used) / start.elapsed().as_secs_f64(),
    );
}

/// They are in the addons' own namespace, where they are hardest to overlook.
fn unrelated(number: usize) -> Value {
    let name = format!("unrelated-{number}");
    let metadata = json!({"namespace": "kube-system", "name": name});
    let filler = "x".repeat(512);
    match number % 3 {
        0 => config_map("kube-system", &name, &filler),
        1 => json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"value": filler},
        }),
        _ => json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": metadata,
            "spec": {"containers": [{"name": "main", "image": "unrelated"}]},
        }),
    }
}

fn proc_file(running: &Running, name: &str) -> String {
    std::fs::read_to_string(format!("/proc/{}/{name}", running.id())).expect("Linux's /proc")
}

pub fn megabytes(running: &Running, field: &str) -> f64 {
    let status = proc_file(running, "status");
    let mut words = status.split_whitespace().skip_while(|&word| word != field);
    let kibibytes = words.nth(1).and_then(|word| word.parse::<f64>().ok());
    kibibytes.expect("a running process") * 1024.0 / 1e6
}

pub fn cpu_seconds(running: &Running) -> f64 {
    let stat = proc_file(running, "stat");
    let (_, after_name) = stat.rsplit_once(") ").expect("a process name");
    let user_and_system = after_name.split(' ').skip(11).take(2);
    let ticks = user_and_system.map(|ticks| ticks.parse::<f64>().expect("a number"));
    ticks.sum::<f64>() / 100.0
}

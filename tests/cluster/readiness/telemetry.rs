//! Metrics, Events and logs.

use serde_json::Value;
use testkit::{Addon, ChannelDir, ControlPlane, Running, unique, wait_for};

use super::fixtures::*;

fn let_passes_go_by(runner: &Running) {
    let enough = runner.metric("channels_passes_total") + 3.0;
    wait_for("further passes", || {
        runner.metric("channels_passes_total") >= enough
    });
}

#[test]
fn events_and_json_logs_tell_of_each_change_once() {
    let (cluster, files, name) = (ControlPlane::shared(), ChannelDir::new(), unique("app"));
    let channel = files.publish(&[Addon::of(&name, &[deployment(&name)])]);
    let runner = start_loop(
        &cluster,
        &channel,
        &["--interval=200ms", "--log-format=json"],
    );
    let told = |reason| {
        wait_for(reason, || !events(&cluster, &name, reason).is_empty());
        let_passes_go_by(&runner);
    };
    set_available(&cluster, &name, false);
    told("Unhealthy");
    set_available(&cluster, &name, true);
    told("Ready");
    files.publish(&[Addon::new(&name, "kind: [")]);
    told("ApplyFailed");
    assert_eq!(addon_metric(&runner, "apply_failed", &name, ""), 1.0);

    let ended = runner.terminate().succeeds();
    assert_eq!(ended.stdout, "");
    let lines: Vec<Value> = ended
        .stderr
        .lines()
        .map(|line| serde_json::from_str(line).expect(line))
        .collect();
    assert!(!lines.is_empty(), "{ended}");
    for field in ["timestamp", "level", "message"] {
        assert!(lines.iter().all(|line| line[field].is_string()), "{ended}");
    }
    for reason in ["Updated", "Unhealthy", "Ready", "ApplyFailed"] {
        assert_eq!(events(&cluster, &name, reason).len(), 1, "{reason}");
        let logged = lines
            .iter()
            .filter(|line| line["reason"] == reason && line["addon"] == name);
        assert_eq!(logged.count(), 1, "{reason}: {ended}");
    }
}

#[test]
fn every_metric_is_described_and_documented_and_the_alerts_use_no_other() {
    let (cluster, files, name) = (ControlPlane::shared(), ChannelDir::new(), unique("app"));
    let runner = start_loop(
        &cluster,
        &files.publish(&[Addon::of(&name, &[deployment(&name)])]),
        &[HOURLY],
    );
    wait_for_health(&runner, &name, "Progressing");
    assert_eq!(runner.metric("channels_addon_health"), 1.0);
    assert_eq!(runner.metric("channels_pass_duration_seconds_count"), 1.0);
    assert!(runner.metric("channels_last_success_timestamp_seconds") > 1e9);

    let (_, text) = runner.get("/metrics");
    let described: Vec<&str> = text
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next())
        .collect();
    for sample in text.lines().filter(|line| !line.starts_with('#')) {
        let series = sample.split([' ', '{']).next().unwrap();
        let family = ["_bucket", "_sum", "_count"]
            .iter()
            .find_map(|part| series.strip_suffix(part));
        assert!(described.contains(&family.unwrap_or(series)), "{sample}");
    }
    for metric in &described {
        assert!(
            include_str!("../../../docs/operating.md").contains(&format!("`{metric}`")),
            "{metric}"
        );
    }
    let words = include_str!("../../../deploy/alerts.yaml")
        .split(|c: char| !c.is_ascii_lowercase() && c != '_');
    for metric in words.filter(|word| word.starts_with("channels_")) {
        assert!(described.contains(&metric), "{metric}");
    }
}

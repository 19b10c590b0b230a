//! Verdicts on objects that the Argo CD contributors labelled.

use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// What we said of the objects that have some label.
#[derive(Debug)]
struct Tally {
    objects: usize,
    ready: usize,
    unhealthy: usize,
    binding: usize,
}

struct Judged {
    label: String,
    in_half_a: bool,
    row: Value,
}

fn judge_corpus() -> Vec<Judged> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/data/health/argo-cd.jsonl");
    let corpus = std::fs::read_to_string(&path).expect("the labelled objects are needed");
    let cases = corpus.lines().map(|line| {
        let case: Value = serde_json::from_str(line).unwrap();
        let api_version = case["object"]["apiVersion"].as_str().unwrap_or("");
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        Judged {
            label: case["label"].as_str().unwrap().to_owned(),
            in_half_a: Sha256::digest(group)[0].is_multiple_of(2),
            row: judge(&case["object"]),
        }
    });
    cases.collect()
}

/// One object a run, so that no pod or CRD of the corpus bears on another's verdict.
fn judge(object: &Value) -> Value {
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(object.to_string().as_bytes()).unwrap();
    input.rewind().unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_channels"))
        .args(["status", "-f", "-", "-o", "json"])
        .stdin(input)
        .output()
        .unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    let report: Value = serde_json::from_slice(&output.stdout).expect(&stderr);
    let row = report["objects"][0].clone();
    let ready = row["health"] == "Ready";
    assert_eq!(report, json!({"ready": ready, "objects": [row]}));
    assert_eq!(output.status.code(), Some(if ready { 0 } else { 2 }));
    row
}

fn tally(judged: &[Judged], labels: &[&str], half_a: Option<bool>) -> Tally {
    let rows = judged
        .iter()
        .filter(|it| labels.contains(&it.label.as_str()))
        .filter(|it| half_a.is_none_or(|half| half == it.in_half_a))
        .map(|it| &it.row);
    let called = |health: &'static str| rows.clone().filter(move |row| row["health"] == health);
    Tally {
        objects: rows.clone().count(),
        ready: called("Ready").count(),
        unhealthy: called("Unhealthy").count(),
        binding: called("Unhealthy")
            .filter(|row| row["advisory"] != true)
            .count(),
    }
}

#[test]
fn failures_are_found_with_few_false_alarms() {
    const WELL: &[&str] = &["Healthy", "Suspended"];
    const DEGRADED: &[&str] = &["Degraded"];
    let judged = judge_corpus();
    for labels in [WELL, DEGRADED, &["Progressing"]] {
        for (part, half_a) in [("all", None), ("A", Some(true)), ("B", Some(false))] {
            println!("{labels:?}, {part}: {:?}", tally(&judged, labels, half_a));
        }
    }

    let well = tally(&judged, WELL, None);
    assert_eq!(well.objects, 295);
    assert!(well.unhealthy <= 4 && well.binding <= 3 && well.ready >= 283);
    let degraded = tally(&judged, DEGRADED, None);
    assert_eq!(degraded.objects, 258);
    assert!(degraded.unhealthy >= 145 && degraded.objects - degraded.ready >= 165);
    let progressing = tally(&judged, &["Progressing"], None);
    assert!(progressing.objects - progressing.ready >= 150);
}

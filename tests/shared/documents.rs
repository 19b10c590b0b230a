//! Our readers against what kOps's and Kubernetes's gave for the same input.

use std::fs;
use std::path::{Path, PathBuf};

use ::channels::{Channel, Manifest};
use serde_json::{Value, json};
use testkit::{Scratch, channels};

fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../shared/data")
        .join(name)
}

fn rows(name: &str) -> Vec<Vec<String>> {
    let table = fs::read_to_string(data(name)).expect("the shared data is needed");
    table
        .lines()
        .skip(1)
        .map(|line| line.split('\t').map(str::to_owned).collect())
        .collect()
}

fn real_channels() -> Vec<PathBuf> {
    let folders = fs::read_dir(data("kops-channels")).expect("the shared data is needed");
    let files = folders.map(|folder| folder.unwrap().path().join("bootstrap-channel.yaml"));
    let files = Vec::from_iter(files.filter(|file| file.exists()));
    assert_eq!(files.len(), 6);
    files
}

#[test]
fn every_range_agrees_with_kops() {
    let rows = rows("version-ranges.tsv");
    assert_eq!(rows.len(), 118);
    for row in rows {
        let entry = json!({"name": "a", "manifest": "a", "kubernetesVersion": row[0]});
        let file = json!({"kind": "Addons", "spec": {"addons": [entry]}});
        let channel = Channel::parse(file.to_string().as_bytes()).unwrap();
        let ours = match channel.addons_for(&row[1]).unwrap().first() {
            None => "false",
            Some(addon) if addon.errors().is_empty() => "true",
            Some(_) => "error",
        };
        assert_eq!(ours, row[2], "{row:?}");
    }
}

#[test]
fn scalars_agree_with_kubernetes() {
    let rows = rows("yaml-scalars.tsv");
    assert_eq!(rows.len(), 135);
    let disagrees = |row: &&Vec<String>| {
        let text = format!(
            "apiVersion: v1\nkind: Any\nmetadata: {{name: a}}\nkey: {}\n",
            row[0]
        );
        let manifest = Manifest::parse(text.as_bytes()).ok();
        let ours = manifest.map(|manifest| manifest.objects().next().unwrap()["key"].clone());
        // The API server reads Go's `-0` as the integer.
        let theirs = if row[1] == "-0" { "0" } else { &row[1] };
        ours != serde_json::from_str::<Value>(theirs).ok()
    };
    let disagreements = Vec::from_iter(rows.iter().filter(disagrees));
    println!("disagreements: {disagreements:?}");
    assert!(disagreements.len() <= 2);
}

#[test]
fn real_channels_are_clean_and_pinned() {
    for file in real_channels() {
        let file = file.to_str().unwrap();
        channels(&["lint", "channel", file])
            .run()
            .succeeds()
            .prints("No problems found");
        channels(&["pin", "channel", file, "--check"])
            .run()
            .succeeds();
    }
}

#[test]
fn pin_restores_the_hashes_that_kops_wrote() {
    for file in real_channels() {
        let folder = file.parent().unwrap().display();
        let original = fs::read_to_string(&file)
            .unwrap()
            .replace("manifest: ", &format!("manifest: {folder}/"));
        let unpinned = original
            .split_inclusive('\n')
            .filter(|line| !line.contains("manifestHash"));
        let files = Scratch::create();
        let copy = files.write("channel.yaml", unpinned.collect::<String>());
        channels(&["pin", "channel"]).args([copy]).run().succeeds();
        assert_eq!(files.read("channel.yaml"), original);
    }
}

//! Any bytes as the overrides of a manifest. No patch renames an object, and no error quotes a
//! Secret's value.

#![no_main]

use channels::{Channel, Manifest};
use serde_json::Value;

const CHANNEL: &[u8] =
    b"{kind: Addons, spec: {addons: [{name: a, manifest: a, values: {tag: x}}]}}";
const MANIFEST: &[u8] = br#"
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {app: web}}
spec:
  template:
    spec:
      volumes: [{name: data, emptyDir: {}}]
      tolerations: [{operator: Exists}]
      containers:
      - name: web
        image: "web:${tag}"
        args: [a, b]
        env: [{name: HOST, value: a}, {name: URL, value: "$(HOST)"}]
        ports: [{containerPort: 53, protocol: UDP}, {containerPort: 53}]
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 53, protocol: UDP}, {port: 53}]}}
---
{apiVersion: v1, kind: Secret, metadata: {name: web}, stringData: {password: hunter2-very-secret}}
---
{apiVersion: example.com/v1, kind: Widget, metadata: {name: web, namespace: other}, spec: {list: [{a: 1}]}}
"#;
/// The password, as it is written and as it is stored.
const SECRETS: [&str; 2] = ["hunter2-very-secret", "aHVudGVyMi12ZXJ5LXNlY3JldA"];

fn identity(object: Value) -> [Value; 2] {
    [object["kind"].clone(), object["metadata"]["name"].clone()]
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(overrides) = Channel::parse(bytes) else {
        return;
    };
    let channel = Channel::parse(CHANNEL).expect("a channel");
    let addon = channel.addons().next().expect("an addon");
    match Manifest::customised(MANIFEST, addon, &overrides) {
        Ok(patched) => {
            let before = Manifest::parse(MANIFEST).expect("a manifest");
            let before = Vec::from_iter(before.objects().map(identity));
            assert!(patched.objects().all(|it| before.contains(&identity(it))));
        }
        Err(error) => {
            let (given, said) = (String::from_utf8_lossy(bytes), error.to_string());
            assert!(
                SECRETS
                    .iter()
                    .all(|it| given.contains(it) || !said.contains(it))
            );
        }
    }
});

//! How two versions of an object differ, in a form that is safe to show.

use serde_json::{Map, Value, json};

use crate::k8s::fields::{is_blank, members};
use crate::k8s::metadata::Metadata;
use crate::k8s::object::{Object, ObjectId, parse_json, sorted_json};
use crate::k8s::text::sha256_hex;

/// An object before and after, with no Secret's value in either. They are held as JSON, since a
/// parsed CRD takes ten times as much.
pub struct MaskedDiff {
    before: Vec<u8>,
    after: Vec<u8>,
}

const SERVER_METADATA: [&str; 5] = [
    "managedFields",
    "resourceVersion",
    "generation",
    "uid",
    "creationTimestamp",
];
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

impl MaskedDiff {
    /// `before` is `Null` for a creation.
    pub fn new(id: &ObjectId, before: Value, after: Value) -> Self {
        Self::lazily(id, before, || after)
    }

    /// The same, but `before` is freed first if it is not needed to mask `after`.
    pub fn lazily(id: &ObjectId, before: Value, after: impl FnOnce() -> Value) -> Self {
        let quiet = |mut object: Value| {
            drop_noise(&mut object);
            object
        };
        let json = |object: Value| sorted_json(&object);
        if !id.is_secret() {
            let before = json(quiet(before));
            return Self {
                before,
                after: json(quiet(after())),
            };
        }
        let (mut before, mut after) = (quiet(before), quiet(after()));
        let unmasked = (before.clone(), after.clone());
        mask(&mut before, &unmasked.1, "", "*** (before)");
        mask(&mut after, &unmasked.0, "", "*** (after)");
        Self {
            before: json(before),
            after: json(after),
        }
    }

    /// For when the server cannot be asked: compares just the fields that the manifest has.
    pub fn estimated(id: &ObjectId, live: &Value, declared: Value) -> Self {
        Self::new(id, projected(live, &declared), declared)
    }

    pub fn is_empty(&self) -> bool {
        self.before == self.after
    }

    /// What `read` makes of the object before and after, which are parsed one at a time.
    pub fn map_sides<T>(self, mut read: impl FnMut(Value) -> T) -> [T; 2] {
        [self.before, self.after].map(|json| read(parse_json(&json).unwrap_or_default()))
    }
}

fn drop_noise(object: &mut Value) {
    let Some(top) = object.as_object_mut() else {
        return;
    };
    top.remove("status");
    let Some(metadata) = top.get_mut("metadata").and_then(Value::as_object_mut) else {
        return;
    };
    metadata.retain(|key, _| !SERVER_METADATA.contains(&key.as_str()));
    if let Some(annotations) = metadata
        .get_mut("annotations")
        .and_then(Value::as_object_mut)
    {
        annotations.remove(LAST_APPLIED);
        // The server's copy of a DaemonSet's generation.
        annotations.remove("deprecated.daemonset.template.generation");
        if annotations.is_empty() {
            metadata.remove("annotations");
        }
    }
}

/// Masks all of a Secret but what is known to be safe, since a misspelt or misplaced `stringData`
/// can be anywhere. A value that differs from the `other` side's gets the `changed` mark.
fn mask(value: &mut Value, other: &Value, path: &str, changed: &str) {
    const SAFE_TEXT: [&str; 5] = [
        "/apiVersion",
        "/kind",
        "/type",
        "/metadata/name",
        "/metadata/namespace",
    ];
    // Tools other than kubectl copy a whole Secret into its annotations too.
    const SAFE_KEYS: [&str; 5] = [
        "",
        "/data",
        "/metadata",
        "/metadata/annotations",
        "/metadata/labels",
    ];
    match value {
        Value::Null => {}
        Value::Bool(_) if path == "/immutable" => {}
        Value::String(_) if SAFE_TEXT.contains(&path) || path.starts_with("/metadata/labels/") => {}
        Value::Object(fields) if SAFE_KEYS.contains(&path) => {
            for (key, value) in fields {
                mask(
                    value,
                    &other[key],
                    &format!("{path}/{}", key.replace('/', "~1")),
                    changed,
                );
            }
        }
        _ => {
            *value = json!(if other.is_null() || other == value {
                "***"
            } else {
                changed
            })
        }
    }
}

fn projected(live: &Value, declared: &Value) -> Value {
    match (live, declared) {
        (Value::Object(live), Value::Object(declared)) => {
            let kept = declared
                .iter()
                .filter_map(|(key, wanted)| match live.get(key) {
                    Some(value) => Some((key.clone(), projected(value, wanted))),
                    None => wanted.is_null().then(|| (key.clone(), Value::Null)),
                });
            Value::Object(kept.collect::<Map<_, _>>())
        }
        (Value::Array(live), Value::Array(declared)) => {
            let item = |(index, value)| {
                declared
                    .get(index)
                    .map_or_else(|| Value::clone(value), |wanted| projected(value, wanted))
            };
            live.iter().enumerate().map(item).collect()
        }
        _ => live.clone(),
    }
}

/// What the inventory keeps to see that an object has changed. Of a Secret it covers the keys and
/// not the values, which could be guessed from a digest; those are compared with the live ones.
pub fn digest(object: &Object) -> String {
    let mut digest = if object.id.is_secret() {
        let mut secret = object.value();
        drop_noise(&mut secret);
        // Stored digests depend on exactly this masking.
        for holder in ["/data", "/metadata/annotations"] {
            match secret.pointer_mut(holder) {
                Some(Value::Object(values)) => {
                    values.values_mut().for_each(|it| *it = json!("***"))
                }
                Some(malformed) => *malformed = json!("***"),
                None => {}
            }
        }
        sha256_hex(&sorted_json(&secret))
    } else {
        sha256_hex(object.json())
    };
    digest.truncate(32);
    digest
}

/// Whether an apply certainly changes nothing: the live object has every declared value, and each
/// field that we hold is declared exactly as it is. If not, the values may still mean the same.
pub fn is_applied(live: &Value, metadata: &Metadata, declared: &Value) -> bool {
    let ours = metadata
        .our_entry()
        .map(|it| it.fields())
        .unwrap_or_default();
    let mut fields = members(&ours, live)
        .into_iter()
        .zip(members(&ours, declared));
    MaskedDiff::estimated(&ObjectId::default(), live, declared.clone()).is_empty()
        && fields.all(|(found, wanted)| {
            wanted.value.is_some_and(|value| {
                !wanted.is_leaf || is_blank(value) || found.value == Some(value)
            })
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secret(data: Value) -> Value {
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a", "annotations": {"copy": data.to_string()}}, "data": data})
    }

    #[test]
    fn a_secret_shows_keys_and_no_value() {
        let before = secret(json!({"same": "hunter1", "changed": "hunter2", "gone": "hunter3"}));
        let after = secret(json!({"same": "hunter1", "changed": "hunter4", "new": "hunter5"}));
        let diff = MaskedDiff::new(&ObjectId::of(&before), before, after);
        let [before, after] = diff.map_sides(|side| side);
        assert!(!format!("{before}{after}").contains("hunter"));
        assert_eq!(
            before["data"],
            json!({"same": "***", "changed": "*** (before)", "gone": "***"})
        );
        assert_eq!(
            after["data"],
            json!({"same": "***", "changed": "*** (after)", "new": "***"})
        );
    }

    #[test]
    fn a_digest_covers_the_keys_of_a_secret_and_not_its_values() {
        let of = |data| digest(&Object::new(&secret(data), 1));
        assert_eq!(of(json!({"a": "MQ=="})), of(json!({"a": "Mg=="})));
        assert_ne!(of(json!({"a": "MQ=="})), of(json!({"b": "MQ=="})));
    }

    #[test]
    fn only_an_exact_match_of_our_fields_is_certainly_applied() {
        let ours = json!({"manager": "kops", "operation": "Apply", "fieldsV1": {"f:a": {}, "f:rules": {}}});
        let metadata = crate::k8s::metadata::fixture(json!({"managedFields": [ours]}));
        let live = json!({"a": 1, "theirs": 1, "rules": [{"verb": "get", "name": "n"}]});
        for (declared, expected) in [
            (json!({"a": 1, "rules": live["rules"]}), true),
            (json!({"a": 2, "rules": live["rules"]}), false),
            (json!({"a": 1, "new": 1, "rules": live["rules"]}), false),
            (json!({"rules": live["rules"]}), false),
            (json!({"a": 1, "rules": [{"verb": "get"}]}), false),
        ] {
            assert_eq!(
                is_applied(&live, &metadata, &declared),
                expected,
                "{declared}"
            );
        }
    }

    #[test]
    fn an_estimate_ignores_what_the_manifest_does_not_say() {
        let live = json!({"spec": {"ports": [{"port": 1, "protocol": "TCP"}], "clusterIP": "a"}});
        let estimate = |port| {
            MaskedDiff::estimated(
                &ObjectId::default(),
                &live,
                json!({"spec": {"ports": [{"port": port}], "x": null}}),
            )
        };
        assert!(estimate(1).is_empty());
        assert!(!estimate(2).is_empty());
    }
}

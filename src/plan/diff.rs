//! How two versions of an object differ, in a form that is safe to show.

use serde_json::{Map, Value, json};

use crate::k8s::fields::{is_blank, members};
use crate::k8s::metadata::Metadata;
use crate::k8s::object::{Object, ObjectId, parse_json, sorted_json};
use crate::k8s::text::{MASK, sha256_hex};

/// An object before and after, with no Secret's or decrypted value in either. They are held as
/// JSON, since a parsed CRD takes ten times as much.
pub struct MaskedDiff {
    before: Vec<u8>,
    after: Vec<u8>,
    is_decrypted: bool,
}

/// The length of the first part of a decrypted object's digest.
const FIELDS_DIGITS: usize = 12;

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
    pub fn new(masking: Masking, before: Value, after: Value) -> Self {
        Self::lazily(masking, before, || after)
    }

    /// The same, but `before` is freed first if it is not needed to mask `after`.
    pub fn lazily(masking: Masking, before: Value, after: impl FnOnce() -> Value) -> Self {
        let quiet = |mut object: Value| {
            drop_noise(&mut object);
            object
        };
        let json = |object: Value| sorted_json(&object);
        if !masking.is_secret && !masking.is_decrypted {
            let before = json(quiet(before));
            return Self {
                before,
                after: json(quiet(after())),
                is_decrypted: false,
            };
        }
        let (mut before, mut after) = (quiet(before), quiet(after()));
        let unmasked = (before.clone(), after.clone());
        masking.mask(&mut before, &unmasked.1, "", "*** (before)");
        masking.mask(&mut after, &unmasked.0, "", "*** (after)");
        Self {
            before: json(before),
            after: json(after),
            is_decrypted: masking.is_decrypted,
        }
    }

    /// For objects with stand-ins in the place of encrypted values: no value is said to differ.
    pub fn of_stand_ins(masking: Masking, before: Value, after: Value) -> Self {
        let [before, after] = [before, after].map(|it| Self::new(masking, Value::Null, it).after);
        Self {
            before,
            after,
            is_decrypted: true,
        }
    }

    pub fn is_decrypted(&self) -> bool {
        self.is_decrypted
    }

    /// For when the server cannot be asked: compares just the fields that the manifest has.
    pub fn estimated(masking: Masking, live: &Value, declared: Value) -> Self {
        Self::new(masking, projected(live, &declared), declared)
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

/// What a diff hides of an object.
#[derive(Clone, Copy, Default)]
pub struct Masking {
    is_secret: bool,
    is_decrypted: bool,
}

impl Masking {
    /// `is_decrypted` must be set if either side holds a decrypted value.
    pub fn new(id: &ObjectId, is_decrypted: bool) -> Self {
        Self {
            is_secret: id.is_secret(),
            is_decrypted,
        }
    }

    pub fn of(object: &Object) -> Self {
        Self::new(&object.id, object.is_decrypted)
    }

    fn shows_text(self, path: &str) -> bool {
        match path {
            "/apiVersion" | "/kind" | "/metadata/name" | "/metadata/namespace" => true,
            "/type" => self.is_secret,
            _ => !self.is_decrypted && path.starts_with("/metadata/labels/"),
        }
    }

    /// A Secret's misspelt or misplaced `stringData` can be anywhere, and can be taken for keys.
    /// SOPS encrypts no key.
    fn shows_keys(self, path: &str) -> bool {
        const SAFE: [&str; 5] = [
            "",
            "/data",
            "/metadata",
            "/metadata/annotations",
            "/metadata/labels",
        ];
        !self.is_secret || SAFE.contains(&path)
    }

    /// Masks all but what is known to be safe. A value that differs from the `other` side's gets the
    /// `changed` mark.
    fn mask(self, value: &mut Value, other: &Value, path: &str, changed: &str) {
        match value {
            Value::Null => {}
            Value::Bool(_) if path == "/immutable" => {}
            Value::String(_) if self.shows_text(path) => {}
            Value::Object(fields) if self.shows_keys(path) => {
                for (key, value) in fields {
                    let path = format!("{path}/{}", key.replace('/', "~1"));
                    self.mask(value, &other[key], &path, changed);
                }
            }
            Value::Array(items) if !self.is_secret => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.mask(item, &other[index], &format!("{path}/{index}"), changed);
                }
            }
            _ if other.is_null() || other == value => *value = json!(MASK),
            _ => *value = json!(changed),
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
/// That of any other decrypted object has one part for its fields, and a salted one for its values.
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
        if object.is_decrypted {
            Masking::of(object).mask(&mut secret, &Value::Null, "", MASK);
        }
        sha256_hex(&sorted_json(&secret))
    } else if object.is_decrypted {
        let mut masked = object.value();
        Masking::of(object).mask(&mut masked, &Value::Null, "", MASK);
        sha256_hex(&sorted_json(&masked))[..FIELDS_DIGITS].to_owned()
            + &object.salt.digest(object.json())
    } else {
        sha256_hex(object.json())
    };
    digest.truncate(32);
    digest
}

/// Whether two digests of a decrypted object may differ only by their salts, as after a rotation.
pub fn may_be_resalted(before: &str, after: &str) -> bool {
    before.get(..FIELDS_DIGITS) == after.get(..FIELDS_DIGITS)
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
    MaskedDiff::estimated(Masking::default(), live, declared.clone()).is_empty()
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
        let diff = MaskedDiff::new(Masking::new(&ObjectId::of(&before), false), before, after);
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
    fn a_decrypted_object_shows_which_fields_change_and_no_value() {
        let object = |value: Value| json!({"kind": "A", "type": "hunter0", "metadata": {"name": "a", "labels": {"b": "hunter1"}}, "spec": {"list": [{"same": 7, "changed": value}]}});
        let masking = Masking::new(&ObjectId::default(), true);
        let diff = |after| MaskedDiff::new(masking, object(json!("hunter2")), object(after));
        assert_eq!(
            diff(json!(2)).map_sides(|side| side)[0],
            json!({"kind": "A", "type": "***", "metadata": {"name": "a", "labels": {"b": "***"}}, "spec": {"list": [{"same": "***", "changed": "*** (before)"}]}})
        );
        assert!(diff(json!("hunter2")).is_empty());
        for after in [json!(null), json!({}), json!(["hunter2"]), json!("***")] {
            assert!(!diff(after).is_empty());
        }
    }

    #[test]
    fn the_digest_of_a_decrypted_object_takes_its_key_to_work_out() {
        let of = |value: u8, key: &str| {
            let mut object = Object::new(&json!({"kind": "A", "spec": value}), 1);
            object.mark_decrypted(crate::sops::Salt::of_key(key.as_bytes()));
            digest(&object.with_value(&object.value()))
        };
        assert_eq!(of(1, "a"), of(1, "a"));
        assert_ne!(of(1, "a"), of(2, "a"));
        assert_ne!(of(1, "a"), of(1, "b"));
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
                Masking::default(),
                &live,
                json!({"spec": {"ports": [{"port": port}], "x": null}}),
            )
        };
        assert!(estimate(1).is_empty());
        assert!(!estimate(2).is_empty());
    }
}

//! Telling from an object's metadata whether anybody has written it since we did.
//!
//! kOps and our other addons apply as the same field manager, so who owns a field cannot tell.

use serde::{Deserialize, Serialize};

use crate::k8s::metadata::Metadata;
use crate::k8s::text::sha256_hex;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LastApply {
    resource_version: String,
    /// Of our entry in `managedFields`. The server keeps whole seconds, so the same time proves
    /// nothing alone.
    #[serde(skip_serializing_if = "String::is_empty")]
    time: String,
    /// A digest of the generation, the labels and our fields, which a write to status leaves as
    /// they are. Empty for a kind with no generation. Of a decrypted object it covers the generation
    /// alone, since labels and the keys of list items are values.
    #[serde(skip_serializing_if = "String::is_empty")]
    spec: String,
}

impl LastApply {
    pub fn of(live: &Metadata, is_decrypted: bool) -> Self {
        let ours = live.our_entry();
        let fields = ours.and_then(|entry| entry.fields_v1.as_ref());
        let spec = (live.generation > 0).then(|| {
            let parts = (&live.uid, live.generation, &live.labels, fields);
            let json = match is_decrypted {
                true => serde_json::to_vec(&(&live.uid, live.generation)),
                false => serde_json::to_vec(&parts),
            };
            sha256_hex(&json.unwrap_or_default())[..12].to_owned()
        });
        Self {
            resource_version: live.resource_version.clone(),
            time: ours
                .and_then(|entry| entry.time.clone())
                .unwrap_or_default(),
            spec: spec.unwrap_or_default(),
        }
    }

    /// Whether the object certainly still has what was applied.
    pub fn still_holds(&self, live: &Metadata) -> bool {
        let now = Self::of(live, false);
        self.time == now.time
            && (self.spec == now.spec || self.spec == Self::of(live, true).spec)
            && (!self.spec.is_empty() || self.resource_version == now.resource_version)
    }

    /// Whether something has certainly applied it since, as our field manager.
    pub fn is_superseded(&self, live: &Metadata) -> bool {
        live.our_entry()
            .and_then(|entry| entry.time.as_ref())
            .is_some_and(|time| *time != self.time)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::k8s::metadata::fixture;

    fn live(version: &str, generation: i64, time: &str, label: &str) -> Metadata {
        let ours = json!({"manager": "kops", "operation": "Apply", "time": time});
        fixture(
            json!({"resourceVersion": version, "generation": generation, "labels": {"a": label}, "managedFields": [ours]}),
        )
    }

    #[test]
    fn only_no_write_or_a_write_to_status_leaves_it_proven() {
        for (generation, now, holds, is_superseded) in [
            (0, live("1", 0, "t", ""), true, false),
            (0, live("2", 0, "t", ""), false, false),
            (0, live("2", 0, "later", ""), false, true),
            (1, live("2", 1, "t", ""), true, false),
            (1, live("2", 2, "t", ""), false, false),
            (1, live("2", 1, "t", "b"), false, false),
            (1, live("2", 1, "later", ""), false, true),
        ] {
            let last = LastApply::of(&live("1", generation, "t", ""), false);
            assert_eq!(
                (last.still_holds(&now), last.is_superseded(&now)),
                (holds, is_superseded),
                "{now:?}"
            );
        }
    }
}

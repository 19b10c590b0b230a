//! Helm's hooks, which `helm template` prints among a chart's other objects.

use std::fmt;

use serde_json::Value;

use crate::k8s::object::{ObjectId, text_at};

/// Helm runs these at no install or upgrade. A delete hook may well destroy the addon's data.
const NEVER_APPLIED: [&str; 7] = [
    "pre-delete",
    "post-delete",
    "pre-rollback",
    "post-rollback",
    "test",
    "test-success",
    "test-failure",
];

/// An object that is left out of its manifest.
#[derive(Clone, Debug)]
pub struct SkippedHook {
    pub id: ObjectId,
    pub line: usize,
    events: String,
}

impl SkippedHook {
    /// `None` for an object that is applied, as is a hook for an install or an upgrade too.
    pub fn of(object: &Value, line: usize) -> Option<Self> {
        let annotation =
            text_at(object, "/metadata/annotations/helm.sh~1hook").to_ascii_lowercase();
        let events: Vec<&str> = annotation
            .split(',')
            .map(str::trim)
            .filter(|it| !it.is_empty())
            .collect();
        (!events.is_empty() && events.iter().all(|event| NEVER_APPLIED.contains(event))).then(
            || Self {
                id: ObjectId::of(object),
                line,
                events: events.join(" and "),
            },
        )
    }
}

impl fmt::Display for SkippedHook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it is a Helm {} hook, and is never applied", self.events)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_hook_that_no_install_or_upgrade_runs_is_skipped() {
        for (events, is_skipped) in [
            ("pre-delete", true),
            (" Test-Success, post-rollback,", true),
            ("pre-delete,pre-install", false),
            ("post-upgrade", false),
            ("", false),
        ] {
            let object = json!({"metadata": {"annotations": {"helm.sh/hook": events}}});
            assert_eq!(
                SkippedHook::of(&object, 1).is_some(),
                is_skipped,
                "{events}"
            );
        }
    }
}

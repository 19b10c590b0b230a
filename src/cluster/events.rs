//! Kubernetes Events about an addon.

use serde_json::json;

use super::Cluster;
use crate::addon::record::AddonKey;
use crate::addon::state::storage::{STATE_NAMESPACE, head_name};
use crate::k8s::discovery::ApiResource;
use crate::k8s::object::Object;
use crate::k8s::text::{printable, shortened};

/// Event of an addon, for the log and for an Event on its state ConfigMap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub addon: AddonKey,
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Cluster {
    /// An Event is a courtesy, so a failure is only logged.
    pub async fn publish(&self, event: &Event) {
        let subject = head_name(&event.addon);
        let now = jiff::Timestamp::now()
            .strftime("%Y-%m-%dT%H:%M:%SZ")
            .to_string();
        let body = json!({
            "apiVersion": "v1", "kind": "Event",
            "metadata": {"name": format!("{subject}.{:016x}", fastrand::u64(..)), "namespace": STATE_NAMESPACE},
            "involvedObject": {"apiVersion": "v1", "kind": "ConfigMap", "namespace": STATE_NAMESPACE, "name": subject},
            "type": if event.is_warning { "Warning" } else { "Normal" },
            "reason": event.reason,
            "message": shortened(&printable(&format!("addon {:?}: {}", event.addon.name, event.message)), 1000),
            "source": {"component": "channels"}, "reportingComponent": "channels",
            "firstTimestamp": now, "lastTimestamp": now, "count": 1,
        });
        if let Err(error) = self
            .create_if_absent(&ApiResource::core("Event"), &Object::new(&body, 0))
            .await
        {
            tracing::warn!(
                "cannot write an Event for addon {:?}: {error}",
                event.addon.name
            );
        }
    }
}

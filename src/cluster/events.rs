//! Kubernetes Events about an addon.

use serde_json::json;

use super::Cluster;
use crate::catalog::Resource;
use crate::object::Object;
use crate::record::AddonKey;
use crate::state::storage::{STATE_NAMESPACE, head_name};
use crate::text::{printable, shortened};

/// News of an addon, for the log and for an Event on its state ConfigMap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct News {
    pub addon: AddonKey,
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Cluster {
    /// An Event is a courtesy, so a failure is only logged.
    pub async fn publish(&self, news: &News) {
        let subject = head_name(&news.addon);
        let now = jiff::Timestamp::now()
            .strftime("%Y-%m-%dT%H:%M:%SZ")
            .to_string();
        let event = json!({
            "apiVersion": "v1", "kind": "Event",
            "metadata": {"name": format!("{subject}.{:016x}", fastrand::u64(..)), "namespace": STATE_NAMESPACE},
            "involvedObject": {"apiVersion": "v1", "kind": "ConfigMap", "namespace": STATE_NAMESPACE, "name": subject},
            "type": if news.is_warning { "Warning" } else { "Normal" },
            "reason": news.reason,
            "message": shortened(&printable(&format!("addon {:?}: {}", news.addon.name, news.message)), 1000),
            "source": {"component": "channels"}, "reportingComponent": "channels",
            "firstTimestamp": now, "lastTimestamp": now, "count": 1,
        });
        if let Err(error) = self
            .create_if_absent(&Resource::core("Event"), &Object::new(&event, 0))
            .await
        {
            tracing::warn!(
                "cannot write an Event for addon {:?}: {error}",
                news.addon.name
            );
        }
    }
}

//! Kubernetes Events about an addon.

use k8s_openapi::api::core::v1;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use serde_json::json;

use super::Cluster;
use crate::addon::record::AddonKey;
use crate::addon::state::storage::{STATE_NAMESPACE, head_name};
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::OWN_MANAGER;
use crate::k8s::object::Object;
use crate::k8s::text::{printable, shortened};

/// Something that happened to an addon, for the log and for an Event on its state ConfigMap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub addon: AddonKey,
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
}

impl Cluster {
    /// Nothing depends on an Event, so a failure is only logged.
    pub async fn publish(&self, event: &Event) {
        let subject = head_name(&event.addon);
        let now = Some(Time(jiff::Timestamp::now()));
        let text = |text: &str| Some(text.to_owned());
        let message = format!("addon {:?}: {}", event.addon.name, event.message);
        let body = v1::Event {
            metadata: ObjectMeta {
                name: Some(format!("{subject}.{:016x}", fastrand::u64(..))),
                namespace: text(STATE_NAMESPACE),
                ..ObjectMeta::default()
            },
            involved_object: v1::ObjectReference {
                api_version: text("v1"),
                kind: text("ConfigMap"),
                namespace: text(STATE_NAMESPACE),
                name: Some(subject),
                ..Default::default()
            },
            type_: text(if event.is_warning {
                "Warning"
            } else {
                "Normal"
            }),
            reason: text(event.reason),
            message: text(&shortened(&printable(&message), 1000)),
            source: Some(v1::EventSource {
                component: text(OWN_MANAGER),
                host: None,
            }),
            reporting_component: text(OWN_MANAGER),
            first_timestamp: now.clone(),
            last_timestamp: now,
            count: Some(1),
            ..v1::Event::default()
        };
        if let Err(error) = self
            .create_if_absent(&ApiResource::core("Event"), &Object::new(&json!(body), 0))
            .await
        {
            tracing::warn!(
                "cannot write an Event for addon {:?}: {error}",
                event.addon.name
            );
        }
    }
}

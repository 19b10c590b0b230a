//! Stores the outbox of notices.

use serde_json::json;

use super::Cluster;
use super::objects::post_params;
use super::request::{METADATA, Request};
use crate::addon::outbox::{OUTBOX, Outbox};
use crate::addon::state::storage::STATE_NAMESPACE;
use crate::k8s::api_error::ApiError;
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::{OWN_MANAGER, PartialObjectMetadata};

impl Cluster {
    /// Replaces the outbox that has this resource version, or makes the first. Returns the new version.
    pub async fn write_outbox(
        &self,
        outbox: &Outbox,
        version: Option<&str>,
    ) -> Result<String, ApiError> {
        let (maps, mut map) = (ApiResource::core("ConfigMap"), outbox.config_map());
        map["metadata"]["resourceVersion"] = json!(version);
        let (params, body) = (post_params(OWN_MANAGER, false), map.to_string().into());
        let request = Request::to(&maps, STATE_NAMESPACE, METADATA, |api| match version {
            Some(_) => api.replace(OUTBOX, &params, body),
            None => api.create(&params, body),
        })?;
        let written: PartialObjectMetadata = self.call(&request).await?;
        Ok(written.metadata.resource_version)
    }
}

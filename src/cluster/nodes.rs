//! Labels on this node, and marks on those that need rolling.

use std::collections::BTreeMap;

use serde_json::json;

use super::Cluster;
use super::lists::Query;
use super::objects::unless_absent;
use crate::k8s::api_error::ApiError;
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::Metadata;

const NODE_MANAGER: &str = "kops-channels";
const NEEDS_UPDATE: &str = "kops.k8s.io/needs-update";

impl Cluster {
    pub async fn nodes(&self) -> Result<Vec<Metadata>, ApiError> {
        let mut nodes = Vec::new();
        let slim = |node| Metadata {
            managed_fields: Vec::new(),
            ..node
        };
        self.list_metadata(&Query::new(&ApiResource::core("Node"), ""), |node| {
            nodes.push(slim(node))
        })
        .await?;
        Ok(nodes)
    }

    /// Returns whether anything differed.
    pub async fn label_node(
        &self,
        name: &str,
        labels: &BTreeMap<String, String>,
    ) -> Result<bool, ApiError> {
        let nodes = ApiResource::core("Node");
        let id = nodes.id("", name);
        let missing = || {
            ApiError::Unanswered(
                "it does not exist; its kubelet may not have registered it yet".to_owned(),
            )
        };
        let node = self.metadata(&nodes, &id).await?.ok_or_else(missing)?;
        let differs = labels
            .iter()
            .any(|(key, value)| node.labels.get(key) != Some(value));
        if differs {
            self.patch_metadata(&nodes, &id, NODE_MANAGER, json!({"labels": labels}))
                .await?;
        }
        Ok(differs)
    }

    /// A node that has left the cluster needs no roll.
    pub async fn mark_for_rolling(&self, node: &Metadata) -> Result<(), ApiError> {
        if node.annotations.contains_key(NEEDS_UPDATE) {
            return Ok(());
        }
        let nodes = ApiResource::core("Node");
        let mark = json!({"annotations": {NEEDS_UPDATE: ""}});
        unless_absent(
            self.patch_metadata(&nodes, &nodes.id("", &node.name), NODE_MANAGER, mark)
                .await,
        )
        .map(drop)
    }
}

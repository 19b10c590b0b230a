//! Reads and writes the Secrets that hold addons' histories.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use super::Cluster;
use super::lists::Query;
use crate::addon::history::{
    DATA_KEY, HISTORY_LABEL, Histories, HistoryEntry, MarkEdits, Saved, secret_id,
};
use crate::addon::state::storage::STATE_NAMESPACE;
use crate::k8s::api_error::ApiError;
use crate::k8s::discovery::ApiResource;
use crate::k8s::object::ObjectId;

fn secrets() -> ApiResource {
    ApiResource::core("Secret")
}

impl Cluster {
    pub async fn histories(&self) -> Result<Histories, ApiError> {
        let query = Query {
            labels: HISTORY_LABEL.to_owned(),
            ..Query::new(&secrets(), STATE_NAMESPACE)
        };
        let mut histories = Histories::default();
        self.list_metadata(&query, |secret| histories.add(secret))
            .await?;
        Ok(histories)
    }

    /// The inner error is a Secret that is missing or damaged.
    pub async fn saved_revision(
        &self,
        entry: &HistoryEntry,
    ) -> Result<Result<Saved, ObjectId>, ApiError> {
        let (head, mut compressed) = (entry.secret_name(), Vec::new());
        for id in std::iter::once(&head)
            .chain(&entry.parts)
            .map(|name| secret_id(name))
        {
            let secret: Value = self.get(&secrets(), &id).await?.unwrap_or_default();
            let data = secret["data"][DATA_KEY].as_str();
            if data.is_none_or(|data| BASE64_STANDARD.decode_vec(data, &mut compressed).is_err()) {
                return Ok(Err(id));
            }
        }
        Ok(Saved::decompress(&compressed).map_err(|_| secret_id(&head)))
    }

    pub async fn save_revision(
        &self,
        entry: &mut HistoryEntry,
        saved: &Saved,
    ) -> Result<(), ApiError> {
        let compressed = saved
            .compress()
            .map_err(|error| ApiError::Unanswered(error.to_string()))?;
        for secret in entry.encode(&compressed) {
            self.create_if_absent(&secrets(), &secret).await?;
        }
        Ok(())
    }

    pub async fn mark_revision(
        &self,
        entry: &HistoryEntry,
        edits: &MarkEdits,
    ) -> Result<(), ApiError> {
        let annotations: Map<_, _> = edits
            .iter()
            .map(|(mark, value)| (mark.annotation().to_owned(), json!(value)))
            .collect();
        let id = secret_id(&entry.secret_name());
        self.annotate(&secrets(), &id, &annotations.into()).await
    }

    /// Takes each Secret's name and UID.
    pub async fn delete_history(
        &self,
        secrets_to_delete: &[(String, String)],
    ) -> Result<(), ApiError> {
        for (name, uid) in secrets_to_delete {
            self.delete(&secrets(), &secret_id(name), uid, None).await?;
        }
        Ok(())
    }
}

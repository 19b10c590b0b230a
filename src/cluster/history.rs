//! Reads and writes the Secrets that hold addons' histories.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use super::Cluster;
use super::lists::Query;
use crate::addon::history::{
    DATA_KEY, HISTORY_LABEL, Histories, HistoryEntry, Mark, Saved, secret_id,
};
use crate::addon::state::storage::STATE_NAMESPACE;
use crate::k8s::api_error::ApiError;
use crate::k8s::discovery::ApiResource;

#[derive(Debug, thiserror::Error)]
pub enum HistoryError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("Secret {STATE_NAMESPACE}/{0} is missing or damaged")]
    Damaged(String),
}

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

    pub async fn saved_revision(&self, entry: &HistoryEntry) -> Result<Saved, HistoryError> {
        let (head, mut compressed) = (entry.secret_name(), Vec::new());
        for name in std::iter::once(&head).chain(&entry.parts) {
            let secret: Value = self
                .get(&secrets(), &secret_id(name))
                .await?
                .unwrap_or_default();
            secret["data"][DATA_KEY]
                .as_str()
                .and_then(|data| BASE64_STANDARD.decode_vec(data, &mut compressed).ok())
                .ok_or_else(|| HistoryError::Damaged(name.clone()))?;
        }
        Saved::decompress(&compressed).map_err(|_| HistoryError::Damaged(head))
    }

    pub async fn save_revision(
        &self,
        entry: &mut HistoryEntry,
        saved: Saved,
    ) -> Result<(), ApiError> {
        let compressed = saved
            .compress()
            .map_err(|error| ApiError::Unanswered(error.to_string()))?;
        drop(saved);
        for secret in entry.encode(&compressed) {
            self.create_if_absent(&secrets(), &secret).await?;
        }
        Ok(())
    }

    /// Sets or clears marks. It makes no request if the entry is as wanted.
    pub async fn mark_revision(
        &self,
        entry: &mut HistoryEntry,
        marks: &[(Mark, bool)],
    ) -> Result<(), ApiError> {
        let changed: Vec<_> = marks
            .iter()
            .filter(|(mark, is_set)| entry.is(*mark) != *is_set)
            .collect();
        if !changed.is_empty() {
            let annotations: Map<_, _> = changed
                .iter()
                .map(|(mark, is_set)| {
                    (
                        mark.annotation().to_owned(),
                        json!(is_set.then_some("true")),
                    )
                })
                .collect();
            self.annotate(
                &secrets(),
                &secret_id(&entry.secret_name()),
                &annotations.into(),
            )
            .await?;
        }
        for (mark, is_set) in changed {
            entry.marks.retain(|other| other != mark);
            entry.marks.extend(is_set.then_some(mark));
        }
        Ok(())
    }

    /// Takes each Secret's name and UID.
    pub async fn delete_history(
        &self,
        doomed: impl IntoIterator<Item = (&String, &String)>,
    ) -> Result<(), ApiError> {
        for (name, uid) in doomed {
            self.delete(&secrets(), &secret_id(name), uid, None).await?;
        }
        Ok(())
    }
}

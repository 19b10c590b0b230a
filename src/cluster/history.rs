//! Reads and writes the Secrets that hold addons' histories.

use serde_json::{Map, Value, json};

use super::Cluster;
use super::lists::Query;
use crate::addon::history::{
    HISTORY_LABEL, Histories, HistoryEntry, MarkEdits, label_value, secret_id,
};
use crate::addon::saved::{Parts, Saved};
use crate::addon::saved_secrets::{SavedSecrets, count_of_parts};
use crate::addon::state::storage::STATE_NAMESPACE;
use crate::k8s::api_error::{ApiError, Rejection};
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
        let (head, mut compressed) = (entry.secret_name(), Parts::default());
        for id in std::iter::once(&head)
            .chain(&entry.parts)
            .map(|name| secret_id(name))
        {
            let secret: Value = self.get(&secrets(), &id).await?.unwrap_or_default();
            if compressed.add(&secret).is_none() {
                return Ok(Err(id));
            }
        }
        Ok(Saved::decompress(compressed).map_err(|_| secret_id(&head)))
    }

    pub async fn save_revision(
        &self,
        entry: &mut HistoryEntry,
        saved: &Saved,
    ) -> Result<(), ApiError> {
        let unwritten = |error: std::io::Error| ApiError::Unanswered(error.to_string());
        let mut chunks = saved.compress().map(|it| it.map_err(unwritten));
        let first = chunks.next().transpose()?.unwrap_or_default();
        entry.parts.clear();
        for chunk in chunks {
            let part = entry.add_part(&chunk?);
            self.create_if_absent(&secrets(), &part).await?;
        }
        self.create_if_absent(&secrets(), &entry.head(&first))
            .await?;
        Ok(())
    }

    /// What is missing or damaged is left out, as if it had not been saved.
    pub async fn saved_secrets(&self, entry: &HistoryEntry) -> Result<SavedSecrets, ApiError> {
        let read = async |namespace: &str| {
            let (mut compressed, mut count, mut index) = (Parts::default(), 1, 0);
            while index < count {
                let part: Option<Value> = self
                    .get(&secrets(), &entry.secrets_part(namespace, index))
                    .await?;
                count = part
                    .and_then(|it| compressed.add(&it).and(count_of_parts(&it)))
                    .unwrap_or(0);
                index += 1;
            }
            let saved = Saved::decompress(compressed).unwrap_or_default();
            Ok((namespace.to_owned(), saved.objects()))
        };
        let found = self.each(entry.secret_namespaces(), read).await;
        found
            .into_iter()
            .collect::<Result<_, _>>()
            .map(SavedSecrets)
    }

    /// A revision keeps its number when only a Secret's value changes, so this overwrites.
    pub async fn save_secrets(
        &self,
        entry: &HistoryEntry,
        saved: &SavedSecrets,
    ) -> Result<(), ApiError> {
        let save = async |(namespace, objects): (&String, &Vec<_>)| {
            let parts = entry.encode_secrets(namespace, objects);
            for part in parts.map_err(|error| ApiError::Unanswered(error.to_string()))? {
                match self.create_or_replace(&secrets(), &part).await {
                    // The original is not there either.
                    Err(error) if error.rejection() == Rejection::NotFound => {}
                    saved => saved?,
                }
            }
            Ok(())
        };
        self.each(&saved.0, save).await.into_iter().collect()
    }

    pub async fn delete_saved_secrets(&self, entry: &HistoryEntry) -> Result<(), ApiError> {
        for namespace in entry.secret_namespaces() {
            let query = Query {
                labels: format!("{HISTORY_LABEL}={}", label_value(&entry.addon)),
                ..Query::new(&secrets(), namespace)
            };
            let mut found = Vec::new();
            self.list_metadata(&query, |it| found.push(it)).await?;
            for part in found
                .iter()
                .filter(|it| it.name.starts_with(&entry.secrets_prefix()))
            {
                self.delete(
                    &secrets(),
                    &secrets().id(namespace, &part.name),
                    &part.uid,
                    None,
                )
                .await?;
            }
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

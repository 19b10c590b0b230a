//! `oci` locations: files in the artifacts of a registry.

mod archive;
mod artifact;
mod chart;
mod client;
mod login;
mod manifest;
mod reference;
mod token;

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{Mutex, OnceCell};

use self::artifact::Artifact;
pub use self::chart::ChartRegistry;
use self::client::{Client, digest_of};
pub use self::reference::{ArtifactFile, ReferenceError};
use self::reference::{Reference, Repository};
use super::failure::FetchError;
use super::http::Http;
use crate::runtime::retry::retry;

type Resolved = OnceCell<Result<Arc<Artifact>, FetchError>>;

pub struct Registries {
    http: Http,
    clients: Mutex<HashMap<Repository, Arc<Client>>>,
    /// Each tag is resolved once in a pass, so all its files are of one version.
    current: Mutex<HashMap<Reference, Arc<Resolved>>>,
    /// What the pass before read. While a tag stays where it is, this spares the layers.
    earlier: Mutex<HashMap<Reference, Artifact>>,
}

impl Registries {
    pub fn new(http: &Http) -> Registries {
        Registries {
            http: http.clone(),
            clients: Mutex::default(),
            current: Mutex::default(),
            earlier: Mutex::default(),
        }
    }

    pub async fn get(&self, file: &ArtifactFile) -> Result<Bytes, FetchError> {
        let ArtifactFile {
            reference, path, ..
        } = file;
        let client = (self.clients.lock().await)
            .entry(reference.repository.clone())
            .or_insert_with_key(|repository| Arc::new(Client::new(&self.http, repository)))
            .clone();
        let resolved = (self.current.lock().await)
            .entry(reference.clone())
            .or_default()
            .clone();
        let artifact = resolved.get_or_init(|| self.resolve(&client, reference));
        artifact.await.clone()?.file(&client, path).await
    }

    async fn resolve(
        &self,
        client: &Client,
        reference: &Reference,
    ) -> Result<Arc<Artifact>, FetchError> {
        let version = &reference.version;
        let known = (self.earlier.lock().await.get(reference)).map(|it| it.digest.clone());
        if let Some(known) = &known
            && (reference.digest().is_some() || retry(|| client.is_at(version, known)).await?)
            && let Some(artifact) = self.earlier.lock().await.remove(reference)
        {
            return Ok(Arc::new(artifact));
        }
        let manifest = retry(|| client.manifest(version)).await?;
        let digest = digest_of(&manifest);
        let Repository { host, name } = &reference.repository;
        tracing::debug!("{version} of {host}/{name} is {digest}");
        let earlier = self.earlier.lock().await.remove(reference);
        match earlier.filter(|it| it.digest == digest) {
            Some(artifact) => Ok(Arc::new(artifact)),
            None => Artifact::of(&manifest).map(Arc::new),
        }
    }

    /// Has tags resolved again from here on, and keeps only the files that were read.
    pub async fn release(&self) -> bool {
        let current = std::mem::take(&mut *self.current.lock().await);
        if current.is_empty() {
            return false;
        }
        let mut earlier = self.earlier.lock().await;
        // What is left of these is for a registry that did not answer, and may again.
        earlier.retain(|reference, _| current.contains_key(reference));
        for (reference, resolved) in current {
            if let Some(Ok(artifact)) = Arc::into_inner(resolved).and_then(OnceCell::into_inner)
                && let Some(artifact) = artifact.put_away().await
            {
                earlier.insert(reference, artifact);
            }
        }
        true
    }
}

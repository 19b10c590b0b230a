//! Reads channels and manifests from files, web servers, object stores and OCI registries.

mod chart_repository;
mod error;
pub mod failure;
pub mod git;
mod helm_config;
pub mod http;
mod location;
mod oci;
mod store;
pub mod web;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

pub use self::chart_repository::ChartRepository;
pub use self::error::SourceError;
use self::failure::FetchError;
use self::git::{Commit, Found};
use self::http::{Http, HttpOptions};
pub use self::location::Location;
use self::location::Place;
pub use self::oci::ChartRegistry;
use self::oci::Registries;
use self::store::Stores;
use crate::runtime::blocking;
use crate::runtime::retry::retry;
use crate::yaml::MAX_FILE_BYTES;

/// Every kind of source, with its connections and credentials, which are set up on first use.
#[derive(Clone)]
pub struct Sources {
    clients: Arc<Clients>,
    /// Where local files are read from, if not from the disk.
    commit: Option<Commit>,
}

struct Clients {
    http: Http,
    stores: Stores,
    registries: Registries,
    policy: SourcePolicy,
}

/// What the user has said of which files to believe.
#[derive(Default)]
pub struct SourcePolicy {
    /// The files of the public keys, by one of which every channel has to be signed.
    pub trust: Vec<PathBuf>,
    pub allows_http: bool,
}

impl SourcePolicy {
    pub fn needs_signatures(&self) -> bool {
        !self.trust.is_empty()
    }
}

impl Sources {
    pub fn new(request_timeout: Duration, policy: SourcePolicy) -> Sources {
        let http = Http::new(request_timeout, HttpOptions::default());
        let clients = Arc::new(Clients {
            stores: Stores::new(&http),
            registries: Registries::new(&http),
            http,
            policy,
        });
        Sources {
            clients,
            commit: None,
        }
    }

    /// The same sources, with the files of a repository as this commit has them.
    pub fn at_commit(&self, commit: Commit) -> Sources {
        Sources {
            clients: self.clients.clone(),
            commit: Some(commit),
        }
    }

    pub fn policy(&self) -> &SourcePolicy {
        &self.clients.policy
    }

    /// The whole content at a location. Part of it is never returned.
    pub async fn fetch(&self, at: &Location) -> Result<Bytes, SourceError> {
        self.read(at, self.clients.policy.allows_http).await
    }

    /// For a caller that checks a signature or a hash, so that the way it comes need not be safe.
    pub async fn fetch_unverified(&self, at: &Location) -> Result<Bytes, SourceError> {
        self.read(at, true).await
    }

    async fn read(&self, at: &Location, allows_http: bool) -> Result<Bytes, SourceError> {
        let Clients { http, stores, .. } = &*self.clients;
        let content = match at.place() {
            // Never tried twice: a second read of a pipe would give only the rest.
            Place::File(path) => self
                .read_file(path)
                .await
                .map(Bytes::from)
                .map_err(FetchError::from),
            Place::Web => retry(|| web::get(http, at.url(), allows_http)).await,
            Place::Store(object) => retry(|| stores.get(object)).await,
            Place::Artifact(file) => self.clients.registries.get(file).await,
        };
        content.map_err(|failure| SourceError(format!("cannot read {at}: {failure}")))
    }

    async fn read_file(&self, path: &Path) -> io::Result<Vec<u8>> {
        let (path, deadline) = (path.to_owned(), self.clients.http.timeout());
        let Some(commit) = self.commit.clone() else {
            return blocking::read(&path, MAX_FILE_BYTES, deadline).await;
        };
        let repository = commit.clone();
        match blocking::run(deadline, move || repository.locate(&path)).await?? {
            Found::Blob { id, path } => {
                blocking::run(deadline, move || commit.read(&id, &path)).await?
            }
            Found::Outside(path) => blocking::read(&path, MAX_FILE_BYTES, deadline).await,
            Found::Missing => Err(io::Error::other("that commit does not have it")),
        }
    }

    /// A Helm repository's `index.yaml`.
    pub async fn chart_index(&self, repository: &ChartRepository) -> Result<Bytes, SourceError> {
        match repository.is_on_the_web() {
            true => repository.download(&self.clients.http).await,
            false => self.fetch(&repository.index).await,
        }
    }

    pub fn chart_registry(
        &self,
        url: &str,
        plain_http: bool,
    ) -> Result<ChartRegistry, SourceError> {
        ChartRegistry::new(&self.clients.http, url, plain_http)
    }

    /// Until this is called, a tag in a registry stays at the digest that it was first seen at.
    /// Returns whether any artifact had been asked for.
    pub async fn release_artifacts(&self) -> bool {
        self.clients.registries.release().await
    }
}

impl std::fmt::Debug for Sources {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Sources").finish_non_exhaustive()
    }
}

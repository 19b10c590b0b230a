//! A store's credential, kept until it expires or the store refuses it.

use std::sync::Arc;

use bytes::Bytes;
use http::Response;
use tokio::sync::Mutex;

use super::StoredObject;
use crate::source::failure::{FetchResult, content};

pub trait Store {
    type Credential;

    async fn sign_in(&self) -> FetchResult<Self::Credential>;

    fn is_fresh(credential: &Self::Credential) -> bool;

    async fn request(
        &self,
        object: &StoredObject,
        credential: &Self::Credential,
    ) -> FetchResult<Response<Bytes>>;
}

pub struct Session<S: Store> {
    store: S,
    /// Locked while signing in, so that requests made together share one sign-in.
    credential: Mutex<Option<Arc<S::Credential>>>,
}

impl<S: Store> Session<S> {
    pub fn new(store: S) -> Session<S> {
        Session {
            store,
            credential: Mutex::new(None),
        }
    }

    pub async fn get(&self, object: &StoredObject) -> FetchResult<Bytes> {
        let (credential, was_kept) = self.credential_other_than(None).await?;
        let reply = self.store.request(object, &credential).await?;
        // A key may be rotated, or a token revoked, before its time. S3 says so with a 400 too.
        if was_kept && matches!(reply.status().as_u16(), 400 | 401 | 403) {
            let (renewed, _) = self.credential_other_than(Some(&credential)).await?;
            return content(self.store.request(object, &renewed).await?);
        }
        content(reply)
    }

    /// A fresh credential, and whether it was kept from earlier.
    async fn credential_other_than(
        &self,
        refused: Option<&Arc<S::Credential>>,
    ) -> FetchResult<(Arc<S::Credential>, bool)> {
        let mut slot = self.credential.lock().await;
        if let Some(kept) = &*slot
            && S::is_fresh(kept)
            && !refused.is_some_and(|refused| Arc::ptr_eq(refused, kept))
        {
            return Ok((kept.clone(), true));
        }
        let credential = Arc::new(self.store.sign_in().await?);
        Ok((slot.insert(credential).clone(), false))
    }
}

//! Makes what an addon needs beside its manifest, and never overwrites any of it.

use serde::de::IgnoredAny;
use serde_json::json;

use super::Cluster;
use super::objects::apply_request;
use crate::catalog::Resource;
use crate::metadata::OWN_MANAGER;
use crate::object::Object;
use crate::pki;
use crate::rejection::{ApiError, Rejection};

impl Cluster {
    pub async fn create_namespace(
        &self,
        namespaces: &Resource,
        name: &str,
    ) -> Result<(), ApiError> {
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        self.create_if_absent(namespaces, &Object::new(&namespace, 0))
            .await
    }

    pub async fn create_ca(&self, secrets: &Resource, addon: &str) -> Result<(), ApiError> {
        let secret = pki::ca_secret(addon, jiff::Timestamp::now())
            .map_err(|error| ApiError::Unanswered(format!("cannot make a CA: {error}")))?;
        self.create_if_absent(secrets, &secret).await
    }

    /// The server holds a `POST` of a newly established kind for 2 s, so this is an apply. It is not
    /// forced: should someone have made a different Issuer meanwhile, theirs stands.
    pub async fn create_issuer(&self, issuers: &Resource, addon: &str) -> Result<(), ApiError> {
        match self
            .call::<IgnoredAny>(&apply_request(
                issuers,
                &pki::issuer(addon),
                &format!("fieldManager={OWN_MANAGER}"),
            ))
            .await
        {
            Err(error) if error.rejection() != Rejection::Conflict => Err(error),
            _ => Ok(()),
        }
    }
}

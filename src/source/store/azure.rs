//! Azure Blob Storage, with a Microsoft Entra token.

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderValue, Response};
use reqsign_azure_storage::{
    AzureCliCredentialProvider, ClientCertificateCredentialProvider,
    ClientSecretCredentialProvider, Credential, ImdsCredentialProvider,
    WorkloadIdentityCredentialProvider,
};
use reqsign_core::{ProvideCredentialChain, SigningCredential};

use super::chain;
use super::environment::{base_url, variable};
use super::object::StoredObject;
use super::session::Store;
use crate::source::failure::{FetchResult, permanent};
use crate::source::http::{Http, get, secret_header};

/// Tokens are accepted from version 2017-11-09 on.
const API_VERSION: &str = "2021-08-06";

pub struct Azure(pub Http);

impl Store for Azure {
    type Credential = Credential;

    async fn sign_in(&self) -> FetchResult<Credential> {
        // A chain of its own hides its failure: the CLI need be neither installed nor signed in.
        let cli = ProvideCredentialChain::new().push(AzureCliCredentialProvider::new());
        let links: [chain::Link<Credential>; _] = [
            (
                "AZURE_CLIENT_SECRET",
                &ClientSecretCredentialProvider::new(),
            ),
            (
                "AZURE_CLIENT_CERTIFICATE_PATH",
                &ClientCertificateCredentialProvider::new(),
            ),
            (
                "the Azure workload identity",
                &WorkloadIdentityCredentialProvider::new(),
            ),
            ("the Azure CLI", &cli),
            (
                "the Azure CLI or a managed identity",
                &ImdsCredentialProvider::new(),
            ),
        ];
        chain::first(&chain::context(&self.0), &links, "run `az login`").await
    }

    fn is_fresh(credential: &Credential) -> bool {
        credential.is_valid()
    }

    async fn request(
        &self,
        object: &StoredObject,
        credential: &Credential,
    ) -> FetchResult<Response<Bytes>> {
        let Credential::BearerToken { token, .. } = credential else {
            return Err(permanent("the Azure credential is not a token"));
        };
        let account = match variable("AZURE_STORAGE_SERVICE_ENDPOINT") {
            Some(endpoint) => base_url(&endpoint, "https"),
            None => format!("https://{}.blob.core.windows.net", object.bucket),
        };
        let mut request = get(&format!("{account}/{}", object.path()))?;
        let headers = request.headers_mut();
        headers.insert(AUTHORIZATION, secret_header(&format!("Bearer {token}"))?);
        headers.insert("x-ms-version", HeaderValue::from_static(API_VERSION));
        let now = jiff::fmt::rfc2822::DateTimePrinter::new()
            .timestamp_to_rfc9110_string(&jiff::Timestamp::now());
        if let Some(date) = now.ok().and_then(|now| now.parse().ok()) {
            headers.insert("x-ms-date", date);
        }
        self.0.send(request).await
    }
}

//! Google Cloud Storage, with application default credentials.

use std::path::PathBuf;

use bytes::Bytes;
use http::Response;
use http::header::AUTHORIZATION;
use reqsign_core::{Context, Error, ProvideCredential, SigningCredential};
use reqsign_google::{
    Credential, FileCredentialProvider, ServiceAccount, ServiceAccountTokenCredentialProvider,
    Token, VmMetadataCredentialProvider,
};
use serde_json::Value;

use super::chain;
use super::environment::{base_url, variable};
use super::object::StoredObject;
use super::session::Store;
use crate::source::failure::FetchResult;
use crate::source::http::{Http, get, secret_header};

const API: &str = "https://storage.googleapis.com/storage/v1";
const SCOPE: &str = "https://www.googleapis.com/auth/devstorage.read_only";

pub struct Gcs(pub Http);

pub struct Account {
    api: String,
    /// An emulator gets none.
    token: Option<Token>,
}

impl Store for Gcs {
    type Credential = Account;

    async fn sign_in(&self) -> FetchResult<Account> {
        if let Some(emulator) = variable("STORAGE_EMULATOR_HOST") {
            let api = format!("{}/storage/v1", base_url(&emulator, "http"));
            return Ok(Account { api, token: None });
        }
        let links: [chain::Link<Credential>; _] = [
            ("Google's application default credentials", &CredentialFile),
            (
                "the Compute Engine metadata service",
                &VmMetadataCredentialProvider::new().with_scope(SCOPE),
            ),
        ];
        let advice =
            "set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`";
        let credential = chain::first(&chain::context(&self.0), &links, advice).await?;
        let api = variable("CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE");
        Ok(Account {
            api: base_url(api.as_deref().unwrap_or(API), "https"),
            token: credential.token,
        })
    }

    fn is_fresh(account: &Account) -> bool {
        account.token.as_ref().is_none_or(Token::is_valid)
    }

    async fn request(
        &self,
        object: &StoredObject,
        account: &Account,
    ) -> FetchResult<Response<Bytes>> {
        let mut request = get(&format!(
            "{}/b/{}/o/{}?alt=media",
            account.api,
            object.bucket,
            object.segment()
        ))?;
        if let Some(token) = &account.token {
            let header = secret_header(&format!("Bearer {}", token.access_token))?;
            request.headers_mut().insert(AUTHORIZATION, header);
        }
        self.0.send(request).await
    }
}

/// The file that `GOOGLE_APPLICATION_CREDENTIALS` names, or else gcloud's, exchanged for a token.
#[derive(Debug)]
struct CredentialFile;

impl ProvideCredential for CredentialFile {
    type Credential = Credential;

    async fn provide_credential(&self, context: &Context) -> Result<Option<Credential>, Error> {
        let Some(path) = variable("GOOGLE_APPLICATION_CREDENTIALS").or_else(gcloud_file) else {
            return Ok(None);
        };
        let invalid = |_| Error::config_invalid(format!("{path} is not a credential file"));
        let file: Value =
            serde_json::from_slice(&context.file_read(&path).await?).map_err(invalid)?;
        if file["type"] != "service_account" {
            return FileCredentialProvider::new(&path)
                .provide_credential(context)
                .await;
        }
        let account: ServiceAccount = serde_json::from_value(file.clone()).map_err(invalid)?;
        let mut exchange = ServiceAccountTokenCredentialProvider::new(account).with_scope(SCOPE);
        if let Some(uri) = file["token_uri"].as_str() {
            exchange = exchange.with_token_uri(uri)?;
        }
        exchange.provide_credential(context).await
    }
}

fn gcloud_file() -> Option<String> {
    let folder = variable("CLOUDSDK_CONFIG").map(PathBuf::from);
    let folder = folder.or_else(|| Some(std::env::home_dir()?.join(".config/gcloud")))?;
    let file = folder.join("application_default_credentials.json");
    file.to_str().filter(|_| file.exists()).map(str::to_owned)
}

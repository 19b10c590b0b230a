//! Amazon S3, and the stores that speak its API at `S3_ENDPOINT`.

use std::collections::HashMap;

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response};
use reqsign_aws_v4::{
    AssumeRoleWithWebIdentityCredentialProvider, Credential, DefaultCredentialProvider,
    ECSCredentialProvider, EMPTY_STRING_SHA256, EnvCredentialProvider, IMDSv2CredentialProvider,
    ProcessCredentialProvider, Profile, RequestSigner, SharedConfig,
};
use reqsign_core::{Context, SignRequest, SigningCredential};
use tokio::sync::Mutex;

use super::environment::{base_url, variable};
use super::object::StoredObject;
use super::session::Store;
use super::{aws_profile, chain};
use crate::source::failure::{FetchResult, error_field, is_word, permanent};
use crate::source::http::{Http, get};

const DEFAULT_REGION: &str = "us-east-1";

pub struct S3 {
    http: Http,
    context: Context,
    /// The buckets that turned out to be elsewhere than in the configured region.
    regions: Mutex<HashMap<String, String>>,
}

pub struct Account {
    http: Http,
    credential: Credential,
    region: String,
    /// `None` is AWS itself.
    endpoint: Option<String>,
}

impl S3 {
    pub fn new(http: &Http) -> S3 {
        S3 {
            http: http.clone(),
            context: chain::context(http),
            regions: Mutex::default(),
        }
    }

    /// As in the Go SDK, a bundle takes the place of the machine's roots.
    async fn trusting(&self, bundle: Option<String>) -> FetchResult<Http> {
        let Some(path) = variable("AWS_CA_BUNDLE").or(bundle) else {
            return Ok(self.http.clone());
        };
        let pem = self
            .context
            .file_read(&path)
            .await
            .map_err(|error| chain::setback("reading the AWS CA bundle", &error))?;
        Ok(self.http.trusting(pem))
    }

    async fn aws_account(&self) -> FetchResult<Account> {
        let profile = SharedConfig::new().load(&self.context).await;
        let profile = profile.map_err(|error| chain::setback("reading the AWS profile", &error))?;
        aws_profile::check(&self.context, &profile).await?;
        let http = self
            .trusting(profile.get("ca_bundle").map(str::to_owned))
            .await?;
        let profiles = DefaultCredentialProvider::builder()
            .no_env()
            .no_web_identity();
        let profiles = profiles.no_process().no_ecs().no_imds().build();
        let links: [chain::Link<Credential>; _] = [
            ("the AWS_ variables", &EnvCredentialProvider::new()),
            ("the AWS web identity", &web_identity(&profile)),
            ("the AWS profile", &profiles),
            (
                "the AWS credential_process",
                &ProcessCredentialProvider::new(),
            ),
            (
                "the container's credential service",
                &ECSCredentialProvider::new(),
            ),
            ("the EC2 metadata service", &instance_metadata()),
        ];
        let (links, advice) = match aws_profile::names_an_identity(&profile) {
            true => (
                &links[..4],
                "the AWS profile's role, single sign-on or process is not complete, or is of a kind that is not supported",
            ),
            false => (
                &links[..],
                "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
            ),
        };
        Ok(Account {
            credential: chain::first(&chain::context(&http), links, advice).await?,
            http,
            region: profile.region().unwrap_or(DEFAULT_REGION).to_owned(),
            endpoint: variable("AWS_ENDPOINT_URL_S3").or(profile.endpoint_url().map(str::to_owned)),
        })
    }

    async fn request_in(
        &self,
        region: &str,
        object: &StoredObject,
        account: &Account,
    ) -> FetchResult<Response<Bytes>> {
        let bucket = bucket_url(account.endpoint.as_deref(), region, &object.bucket);
        let (mut head, body) = get(&format!("{bucket}/{}", object.path()))?.into_parts();
        head.headers.insert(
            "x-amz-content-sha256",
            HeaderValue::from_static(EMPTY_STRING_SHA256),
        );
        RequestSigner::new("s3", region)
            .sign_request(&self.context, &mut head, Some(&account.credential), None)
            .await
            .map_err(|error| chain::setback("signing the request", &error))?;
        account.http.send(Request::from_parts(head, body)).await
    }

    /// S3 names a bucket's region in reply to a `HEAD` of it, even one that it refuses.
    async fn ask_for_region(http: &Http, bucket_url: &str) -> FetchResult<Option<String>> {
        let mut request = get(bucket_url)?;
        *request.method_mut() = Method::HEAD;
        Ok(region_named_in(&http.send(request).await?))
    }
}

impl Store for S3 {
    type Credential = Account;

    async fn sign_in(&self) -> FetchResult<Account> {
        let Some(endpoint) = variable("S3_ENDPOINT") else {
            return self.aws_account().await;
        };
        let required = |name| {
            variable(name)
                .ok_or_else(|| permanent(format!("S3_ENDPOINT is set, and {name} is not")))
        };
        Ok(Account {
            credential: Credential {
                access_key_id: required("S3_ACCESS_KEY_ID")?,
                secret_access_key: required("S3_SECRET_ACCESS_KEY")?,
                ..Credential::default()
            },
            region: variable("S3_REGION").unwrap_or_else(|| DEFAULT_REGION.to_owned()),
            endpoint: Some(endpoint),
            http: self.trusting(None).await?,
        })
    }

    fn is_fresh(account: &Account) -> bool {
        account.credential.is_valid()
    }

    async fn request(
        &self,
        object: &StoredObject,
        account: &Account,
    ) -> FetchResult<Response<Bytes>> {
        let known = self.regions.lock().await.get(&object.bucket).cloned();
        let region = known.as_deref().unwrap_or(&account.region);
        let reply = self.request_in(region, object, account).await?;
        if !matches!(reply.status().as_u16(), 301 | 307 | 400) {
            return Ok(reply);
        }
        let actual = match region_named_in(&reply) {
            Some(named) => Some(named),
            None => {
                Self::ask_for_region(
                    &account.http,
                    &bucket_url(account.endpoint.as_deref(), region, &object.bucket),
                )
                .await?
            }
        };
        let Some(actual) = actual.filter(|actual| actual != region) else {
            return Ok(reply);
        };
        self.regions
            .lock()
            .await
            .insert(object.bucket.clone(), actual.clone());
        self.request_in(&actual, object, account).await
    }
}

/// `reqsign` reads only the variables, and by default uses the global endpoint, which GovCloud lacks.
fn web_identity(profile: &Profile) -> AssumeRoleWithWebIdentityCredentialProvider {
    let provider = match (
        profile.get("role_arn"),
        profile.get("web_identity_token_file"),
    ) {
        (Some(role), Some(file)) if variable("AWS_ROLE_ARN").is_none() => {
            AssumeRoleWithWebIdentityCredentialProvider::with_config(role.into(), file.into())
        }
        _ => AssumeRoleWithWebIdentityCredentialProvider::new(),
    };
    match profile.region() {
        Some(region) => provider
            .with_region(region.into())
            .with_regional_sts_endpoint(),
        None => provider,
    }
}

/// `reqsign` would double the slash that ends the endpoint in AWS's own examples.
fn instance_metadata() -> IMDSv2CredentialProvider {
    match variable("AWS_EC2_METADATA_SERVICE_ENDPOINT") {
        Some(endpoint) => {
            IMDSv2CredentialProvider::new().with_endpoint(base_url(&endpoint, "http"))
        }
        None => IMDSv2CredentialProvider::new(),
    }
}

fn region_named_in(reply: &Response<Bytes>) -> Option<String> {
    let header = reply.headers().get("x-amz-bucket-region");
    let header = header
        .and_then(|value| value.to_str().ok())
        .filter(|region| is_word(region));
    header
        .or_else(|| error_field(reply.body(), "Region"))
        .map(str::to_owned)
}

fn bucket_url(endpoint: Option<&str>, region: &str, bucket: &str) -> String {
    if let Some(endpoint) = endpoint {
        return format!("{}/{bucket}", base_url(endpoint, "https"));
    }
    let domain = match region.split('-').next() {
        Some("cn") => "amazonaws.com.cn",
        Some("eusc") => "amazonaws.eu",
        _ => "amazonaws.com",
    };
    // Dual-stack, as with kOps, since its nodes may have only IPv6.
    let host = format!("s3.dualstack.{region}.{domain}");
    // The certificate's wildcard covers one label, and kOps's buckets often have dots.
    if bucket
        .bytes()
        .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    {
        format!("https://{bucket}.{host}")
    } else {
        format!("https://{host}/{bucket}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_is_addressed_as_its_store_expects() {
        for (endpoint, region, bucket, url) in [
            (
                None,
                "eu-west-1",
                "state",
                "https://state.s3.dualstack.eu-west-1.amazonaws.com",
            ),
            (
                None,
                "us-east-1",
                "k8s.example.com",
                "https://s3.dualstack.us-east-1.amazonaws.com/k8s.example.com",
            ),
            (
                None,
                "cn-north-1",
                "Old_Name",
                "https://s3.dualstack.cn-north-1.amazonaws.com.cn/Old_Name",
            ),
            (
                Some("spaces.test"),
                "nyc3",
                "state",
                "https://spaces.test/state",
            ),
            (
                Some("http://[::1]:9000/"),
                "",
                "state",
                "http://[::1]:9000/state",
            ),
        ] {
            assert_eq!(bucket_url(endpoint, region, bucket), url);
        }
    }

    #[test]
    fn a_reply_cannot_name_a_host_for_a_region() {
        let named = |header, body: &'static str| {
            let reply = Response::builder().header("x-amz-bucket-region", header);
            region_named_in(&reply.body(body.into()).unwrap())
        };
        assert_eq!(named("eu-west-1", "").as_deref(), Some("eu-west-1"));
        assert_eq!(
            named("", "<Region>fr-par</Region>").as_deref(),
            Some("fr-par")
        );
        assert_eq!(named("a.test/", "<Region>a.test/</Region>"), None);
    }
}

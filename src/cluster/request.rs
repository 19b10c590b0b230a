//! One request to the API server, with its deadline and its retries.

use std::time::Duration;

use bytes::Bytes;
use http::{Method, Response, header};
use http_body_util::{BodyExt, Limited};
use kube::client::Body;
use serde::de::DeserializeOwned;

use super::Cluster;
use crate::k8s::api_error::{ApiError, Rejection, Status};
use crate::k8s::object::parse_json;
use crate::k8s::text::with_causes;
use crate::runtime::retry::{RetryError, retry, retry_after};

pub const JSON: &str = "application/json";
/// The fallback is for aggregated servers that cannot cut an object down to its metadata.
pub const METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
pub const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
pub const APPLY: &str = "application/apply-patch+yaml";
pub const MERGE_PATCH: &str = "application/merge-patch+json";

const MAX_REPLY_BYTES: usize = 512 << 20;
/// How long an urgent request waits for a slot before it goes without one.
const URGENT_WAIT: Duration = Duration::from_secs(1);

pub struct Request {
    method: Method,
    path: String,
    accept: &'static str,
    body: Option<(&'static str, Bytes)>,
    urgent: bool,
}

impl Request {
    pub fn get(path: String, accept: &'static str) -> Self {
        Self {
            method: Method::GET,
            path,
            accept,
            body: None,
            urgent: false,
        }
    }

    /// A write whose reply is cut down to metadata.
    pub fn write(
        method: Method,
        path: String,
        content_type: &'static str,
        body: impl Into<Bytes>,
    ) -> Self {
        Self {
            method,
            body: Some((content_type, body.into())),
            ..Self::get(path, METADATA)
        }
    }

    pub fn accepting(self, accept: &'static str) -> Self {
        Self { accept, ..self }
    }

    /// For the Lease, which must not be lost to a queue of slow applies.
    pub fn urgent(self) -> Self {
        Self {
            urgent: true,
            ..self
        }
    }

    fn is_about_secrets(&self) -> bool {
        let path = self.path.split('?').next().unwrap_or_default();
        path.starts_with("/api/v1/") && path.split('/').any(|segment| segment == "secrets")
    }

    fn is_apply(&self) -> bool {
        self.body
            .as_ref()
            .is_some_and(|(content_type, _)| *content_type == APPLY)
            && self.path.contains("force=true")
    }
}

type RequestResult<T> = Result<T, RetryError<ApiError>>;

fn unanswered<T>(what: &str, error: &dyn std::error::Error) -> RequestResult<T> {
    Err(RetryError::Transient(
        ApiError::Unanswered(format!("{what}: {}", with_causes(error))),
        None,
    ))
}

async fn whole(body: Body) -> RequestResult<Bytes> {
    match Limited::new(body, MAX_REPLY_BYTES).collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) => unanswered("the API server's reply was cut short", &*error),
    }
}

/// The parser's own message can quote what it read.
pub fn decode<T: DeserializeOwned>(reply: &[u8]) -> Result<T, ApiError> {
    parse_json(reply).map_err(|error| {
        ApiError::Unanswered(format!(
            "the API server's reply is not what was asked for (at byte {})",
            error.column()
        ))
    })
}

impl Cluster {
    pub(super) async fn call<T: DeserializeOwned>(&self, request: &Request) -> Result<T, ApiError> {
        self.call_with(request, |reply| decode(&reply)).await
    }

    pub(super) async fn call_with<T>(
        &self,
        request: &Request,
        read: impl Fn(Bytes) -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        let read = async |body| {
            read(whole(body).await?).map_err(|error| RetryError::Transient(error, None))
        };
        retry(|| self.attempt(request, &read)).await
    }

    /// Opens a stream. The deadline and the slot end once its headers are in.
    pub(super) async fn open(&self, request: &Request) -> Result<Body, ApiError> {
        let unread = async |body| Ok(body);
        retry(|| self.attempt(request, &unread)).await
    }

    async fn attempt<T>(
        &self,
        request: &Request,
        read: &impl AsyncFn(Body) -> RequestResult<T>,
    ) -> RequestResult<T> {
        let throttle = &self.shared.throttle;
        let _slot = match request.urgent {
            true => tokio::time::timeout(URGENT_WAIT, throttle.slot())
                .await
                .ok()
                .flatten(),
            false => throttle.slot().await,
        };
        if request.method != Method::GET && self.guard.as_ref().is_some_and(|guard| !guard.holds())
        {
            return Err(RetryError::Final(ApiError::LeaseLost));
        }
        // Boxed, so that a request that is still queued costs next to no memory.
        let exchange = Box::pin(async {
            read(self.accepted(request, self.send(request).await?).await?).await
        });
        let result = tokio::time::timeout(self.timeout(), exchange)
            .await
            .unwrap_or_else(|_| {
                let why = format!(
                    "the API server did not answer within {:?} (--request-timeout)",
                    self.timeout()
                );
                Err(RetryError::TimedOut(ApiError::Unanswered(why)))
            });
        if let Err(RetryError::Transient(error, _) | RetryError::TimedOut(error)) = &result {
            tracing::debug!("{} {}: {error}", request.method, request.path);
            self.liveness
                .iter()
                .for_each(crate::runtime::liveness::Liveness::record_activity);
        } else {
            self.record_progress();
        }
        result
    }

    async fn send(&self, request: &Request) -> RequestResult<Response<Body>> {
        let unusable = |why: &str| RetryError::Final(ApiError::Unanswered(why.to_owned()));
        let client = self
            .shared
            .client
            .borrow()
            .clone()
            .ok_or_else(|| unusable("the kubeconfig has not been read"))?;
        let head = http::Request::builder()
            .method(&request.method)
            .uri(&request.path)
            .header(header::ACCEPT, request.accept);
        let built = match &request.body {
            Some((content_type, body)) => head
                .header(header::CONTENT_TYPE, *content_type)
                .body(Body::from(body.clone())),
            None => head.body(Body::empty()),
        };
        match client
            .send(built.map_err(|_| unusable("the request's path is too long"))?)
            .await
        {
            Ok(response) => Ok(response),
            Err(kube::Error::Service(error)) => unanswered("cannot reach the API server", &*error),
            Err(error) => unanswered("cannot reach the API server", &error),
        }
    }

    async fn accepted(&self, request: &Request, response: Response<Body>) -> RequestResult<Body> {
        let (head, body) = response.into_parts();
        tracing::trace!(
            "{} {}: {}",
            request.method,
            request.path,
            head.status.as_u16()
        );
        if head.status.is_success() {
            self.shared.throttle.speed_up();
            return Ok(body);
        }
        if head.status == http::StatusCode::TOO_MANY_REQUESTS {
            self.shared.throttle.slow_down();
        }
        let mut status = Status::parse(head.status.as_u16(), &whole(body).await?);
        if request.is_about_secrets() && request.method != Method::GET {
            status = status.without_values();
        }
        // A forced apply conflicts only over something else, such as a quota being updated.
        let is_transient = status.rejection() == Rejection::Transient
            || (status.rejection() == Rejection::Conflict && request.is_apply());
        let error = ApiError::Refused(Box::new(status));
        Err(if is_transient {
            RetryError::Transient(error, retry_after(&head.headers))
        } else {
            RetryError::Final(error)
        })
    }
}

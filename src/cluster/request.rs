//! One request to the API server, with its deadline and its retries.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Method, Response, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming as Body;
use kube::core::request::Error as BuildError;
use serde::de::DeserializeOwned;

use super::list_items::ItemSplitter;
use super::{Cluster, PROPAGATION};
use crate::k8s::api_error::{ApiError, Rejection};
use crate::k8s::discovery::ApiResource;
use crate::k8s::object::parse_json;
use crate::k8s::text::{shortened, with_causes};
use crate::runtime::liveness::Liveness;
use crate::runtime::retry::{RetryError, retry, retry_after};

pub const JSON: &str = "application/json";
/// `kube` asks for metadata alone. The fallback is for aggregated servers that cannot give that.
pub const METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
pub const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

/// Of a reply, or of one item of a list.
const MAX_REPLY_BYTES: usize = 64 << 20;
/// The number of slots is bound enough for requests up to this size.
const SMALL_REQUEST_BYTES: usize = 32 << 10;
const LARGE_REPLY_BYTES: usize = 512 << 10;
/// How long an urgent request waits for a slot before it goes without one.
const URGENT_WAIT: Duration = Duration::from_secs(1);

/// A request that can be sent more than once.
pub struct Request {
    inner: http::Request<Bytes>,
    /// It is about a Secret or a decrypted object, whose values a refusal may quote.
    is_masked: bool,
    /// What its reply counts for among the bytes in flight, beside its body.
    reply_bytes: usize,
    urgent: bool,
    /// It is an apply that can meet a conflict only over something else, such as a quota being updated.
    retries_conflicts: bool,
}

impl Request {
    /// A request for a path that is not a resource's, such as `/version`.
    pub fn get(path: &str, accept: &'static str) -> Result<Self, ApiError> {
        let built = http::Request::get(path).body(Vec::new());
        Self::built(built.map_err(BuildError::BuildRequest), accept, false)
    }

    /// A question that is asked with a POST, such as a review.
    pub fn post(
        path: &str,
        body: &serde_json::Value,
        accept: &'static str,
    ) -> Result<Self, ApiError> {
        let built = http::Request::post(path)
            .header(header::CONTENT_TYPE, JSON)
            .body(body.to_string().into_bytes());
        Self::built(built.map_err(BuildError::BuildRequest), accept, false)
    }

    /// A request that `build` makes for the collection in `namespace`, or in all if that is empty.
    pub fn to(
        resource: &ApiResource,
        namespace: &str,
        accept: &'static str,
        build: impl FnOnce(kube::core::Request) -> Result<http::Request<Vec<u8>>, BuildError>,
    ) -> Result<Self, ApiError> {
        let built = build(kube::core::Request::new(
            resource.collection_path(namespace),
        ));
        Self::built(built, accept, resource.id("", "").is_secret())
    }

    fn built(
        built: Result<http::Request<Vec<u8>>, BuildError>,
        accept: &'static str,
        is_secret: bool,
    ) -> Result<Self, ApiError> {
        let mut inner = built
            .map_err(|error| ApiError::Unanswered(error.to_string()))?
            .map(Bytes::from);
        inner
            .headers_mut()
            .insert(header::ACCEPT, HeaderValue::from_static(accept));
        Ok(Self {
            is_masked: is_secret && inner.method() != Method::GET,
            reply_bytes: 0,
            inner,
            urgent: false,
            retries_conflicts: false,
        })
    }

    pub fn masked_if(mut self, is_decrypted: bool) -> Self {
        self.is_masked |= is_decrypted;
        self
    }

    /// Objects are held as JSON already, so they are not serialised again.
    pub fn with_body(mut self, body: Bytes) -> Self {
        *self.inner.body_mut() = body;
        self
    }

    /// For a read whose reply is likely to be large.
    pub fn with_large_reply(self) -> Self {
        Self {
            reply_bytes: LARGE_REPLY_BYTES,
            ..self
        }
    }

    /// For the Lease, which must not be lost to a queue of slow applies.
    pub fn urgent(self) -> Self {
        Self {
            urgent: true,
            ..self
        }
    }

    pub fn retrying_conflicts(self, retries_conflicts: bool) -> Self {
        Self {
            retries_conflicts,
            ..self
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (method, uri) = (self.inner.method(), self.inner.uri());
        // Pods are listed by their workload's selector, which may hold a decrypted value.
        match uri.path().ends_with("/pods") {
            true => write!(f, "{method} {}", uri.path()),
            false => write!(f, "{method} {uri}"),
        }
    }
}

type RequestResult<T> = Result<T, RetryError<ApiError>>;

fn unanswered<T>(what: &str, error: &dyn std::error::Error) -> RequestResult<T> {
    Err(RetryError::Transient(
        ApiError::Unanswered(format!(
            "{what}: {}",
            crate::runtime::tls::explained(with_causes(error))
        )),
        None,
    ))
}

async fn whole(body: Body) -> RequestResult<Bytes> {
    match Limited::new(body, MAX_REPLY_BYTES).collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) => unanswered("the API server's reply was cut short", &*error),
    }
}

/// The header reads `299 - "text"`.
fn warning_text(header: &str) -> String {
    let quoted = header.splitn(3, ' ').nth(2).unwrap_or(header);
    let text: String = serde_json::from_str(quoted).unwrap_or_else(|_| quoted.to_owned());
    shortened(&text, 600).into_owned()
}

/// `--strict` still has to know a deprecation.
fn withheld_warning(text: &str) -> String {
    let what = match text.to_ascii_lowercase().contains("deprecat") {
        true => "a warning of a deprecation",
        false => "a warning",
    };
    format!("the API server gave {what}, which is withheld as it may quote a secret value")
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

    /// As `call`, with no retry.
    pub(super) async fn call_once<T: DeserializeOwned>(
        &self,
        request: &Request,
    ) -> Result<T, ApiError> {
        let read = async |body| decode(&whole(body).await?).map_err(RetryError::Final);
        self.attempt(request, &read).await.map_err(|failure| {
            let (RetryError::Final(error)
            | RetryError::Transient(error, _)
            | RetryError::TimedOut(error)) = failure;
            error
        })
    }

    pub(super) async fn call_with<T>(
        &self,
        request: &Request,
        read: impl Fn(Bytes) -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        let read = async |body| {
            read(whole(body).await?).map_err(|error| RetryError::Transient(error, None))
        };
        let may_be_outdated = || {
            self.shared
                .admission_changed
                .get()
                .is_some_and(|at| at.elapsed() < PROPAGATION)
        };
        loop {
            match retry(|| self.attempt(request, &read)).await {
                Err(error) if error.is_from_admission() && may_be_outdated() => {
                    tokio::time::sleep(PROPAGATION / 20).await
                }
                result => return result,
            }
        }
    }

    /// Reads a list an item at a time. Returns what `keep` makes of the items, and the rest of the reply.
    pub(super) async fn call_for_items<T: DeserializeOwned, Kept, Rest: DeserializeOwned>(
        &self,
        request: &Request,
        keep: &impl Fn(T) -> Option<Kept>,
    ) -> Result<(Vec<Kept>, Rest), ApiError> {
        let garbled = |error| RetryError::Transient(error, None);
        let read = async |mut body: Body| {
            let (mut splitter, mut kept) = (ItemSplitter::default(), Vec::new());
            while let Some(frame) = body.frame().await {
                let frame = frame
                    .or_else(|error| unanswered("the API server's reply was cut short", &error))?;
                let chunk = frame.data_ref().map_or(&[][..], |data| data);
                splitter
                    .feed(chunk, |item| {
                        decode(item).map(|item| kept.extend(keep(item)))
                    })
                    .map_err(garbled)?;
                if splitter.bytes_held() > MAX_REPLY_BYTES {
                    return Err(RetryError::Final(ApiError::Unanswered(format!(
                        "an item of the API server's reply is larger than {} MiB",
                        MAX_REPLY_BYTES >> 20
                    ))));
                }
            }
            Ok((kept, decode(&splitter.envelope).map_err(garbled)?))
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
        let _bytes = match request.inner.body().len() + request.reply_bytes {
            ..=SMALL_REQUEST_BYTES => None,
            bytes => self
                .shared
                .in_flight
                .acquire_many(bytes.min(super::IN_FLIGHT_BYTES) as u32)
                .await
                .ok(),
        };
        let _slot = match request.urgent {
            true => tokio::time::timeout(URGENT_WAIT, throttle.slot())
                .await
                .ok()
                .flatten(),
            false => throttle.slot().await,
        };
        if request.inner.method() != Method::GET
            && self.guard.as_ref().is_some_and(|guard| !guard.holds())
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
            tracing::debug!("{request}: {error}");
            self.liveness.iter().for_each(Liveness::record_activity);
        } else {
            self.liveness.iter().for_each(Liveness::record_progress);
        }
        result
    }

    async fn send(&self, request: &Request) -> RequestResult<Response<Body>> {
        let unread = || {
            RetryError::Final(ApiError::Unanswered(
                "the kubeconfig has not been read".to_owned(),
            ))
        };
        let client = self.client().ok_or_else(unread)?;
        client
            .send(request.inner.clone())
            .await
            .or_else(|error| unanswered("cannot reach the API server", &*error))
    }

    async fn accepted(&self, request: &Request, response: Response<Body>) -> RequestResult<Body> {
        let (head, body) = response.into_parts();
        tracing::trace!("{request}: {}", head.status.as_u16());
        if let Some(warnings) = &self.warnings {
            for header in head.headers.get_all(header::WARNING) {
                let mut text = warning_text(&String::from_utf8_lossy(header.as_bytes()));
                if request.is_masked {
                    text = withheld_warning(&text);
                }
                if !warnings.borrow().contains(&text) {
                    warnings.borrow_mut().push(text);
                }
            }
        }
        if head.status.is_success() {
            self.shared.throttle.speed_up();
            return Ok(body);
        }
        if head.status == http::StatusCode::TOO_MANY_REQUESTS {
            self.shared.throttle.slow_down();
        }
        let mut error = ApiError::from_reply(head.status.as_u16(), &whole(body).await?);
        if request.is_masked {
            error = error.without_values();
        }
        let is_transient = error.rejection() == Rejection::Transient
            || (error.rejection() == Rejection::Conflict && request.retries_conflicts);
        Err(if is_transient {
            RetryError::Transient(error, retry_after(&head.headers))
        } else {
            RetryError::Final(error)
        })
    }
}

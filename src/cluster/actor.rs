//! Asks the API server which user we are.

use std::fmt;
use std::time::Duration;

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use serde_json::json;

use super::Cluster;
use super::request::{JSON, Request};
use crate::k8s::api_error::ApiError;

/// The answer needs no storage and no admission, so a server that is well gives it at once.
const PATIENCE: Duration = Duration::from_secs(3);

/// The name of a Kubernetes user. It is empty if the server did not say.
#[derive(Clone, Debug, Default)]
pub struct Actor(pub String);

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_str() {
            "" => f.write_str("an unknown user"),
            name => write!(f, "user {name:?}"),
        }
    }
}

impl Cluster {
    /// No step depends on the answer, so the request is not retried and a failure is only logged.
    pub async fn actor(&self) -> Actor {
        let why = match tokio::time::timeout(PATIENCE, self.review_self()).await {
            Ok(Ok(name)) => return Actor(name.unwrap_or_default()),
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("no answer within {PATIENCE:?}"),
        };
        tracing::debug!("the actor is not known, as a SelfSubjectReview failed: {why}");
        Actor::default()
    }

    async fn review_self(&self) -> Result<Option<String>, ApiError> {
        let path = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
        let request = Request::post(path, &json!(SelfSubjectReview::default()), JSON)?;
        let review: SelfSubjectReview = self.call_once(&request).await?;
        Ok(review.status.and_then(|it| it.user_info?.username))
    }
}

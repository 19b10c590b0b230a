//! A Helm repository: where its index is, and how to sign in there.

use bytes::Bytes;
use http::StatusCode;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

use super::error::SourceError;
use super::failure::FetchError;
use super::helm_config;
use super::http::Http;
use super::location::{Location, Place};
use super::web;
use crate::runtime::retry::retry;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ChartRepository {
    /// With the login, if there is one.
    pub index: Location,
    ca_file: String,
}

impl ChartRepository {
    /// With the login that Helm has for this very URL.
    pub fn at(url: &str) -> Result<Self, SourceError> {
        let is_same = |it: &str| it.trim_end_matches('/') == url.trim_end_matches('/');
        let mut known = helm_config::repositories()?.into_iter();
        Self::of(url, known.find(|it| is_same(&it.url)).unwrap_or_default())
    }

    /// The one that `helm repo add` has given this name.
    pub fn named(name: &str) -> Result<Self, SourceError> {
        let mut known = helm_config::repositories()?.into_iter();
        let known = known.find(|it| it.name == name).ok_or_else(|| {
            SourceError(format!(
                "Helm knows no repository {name:?}; run `helm repo add`, or give the recipe a `repo`"
            ))
        })?;
        Self::of(&known.url.clone(), known)
    }

    fn of(url: &str, known: helm_config::KnownRepository) -> Result<Self, SourceError> {
        let mut url = Url::parse(url)
            .map_err(|why| SourceError(format!("the repository's URL is not valid: {why}")))?;
        url.set_path(&format!("{}/index.yaml", url.path().trim_end_matches('/')));
        if !known.username.is_empty() {
            let encoded = |text| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
            // A URL that can have no login is refused below.
            let _ = url.set_username(&encoded(&known.username));
            let _ = url.set_password(Some(&encoded(&known.password)));
        }
        Ok(Self {
            index: Location::parse(url.as_str())?,
            ca_file: known.ca_file,
        })
    }

    pub(super) fn is_on_the_web(&self) -> bool {
        matches!(self.index.place(), Place::Web)
    }

    /// Plain http will do, as it does for Helm. Nothing of an index is applied.
    pub(super) async fn download(&self, http: &Http) -> Result<Bytes, SourceError> {
        let http = match self.ca_file.as_str() {
            "" => http.clone(),
            file => http.trusting(
                std::fs::read(file)
                    .map_err(|error| SourceError(format!("cannot read {file:?}: {error}")))?,
            ),
        };
        let content = retry(|| web::get(&http, self.index.url(), true)).await;
        content.map_err(|failure| {
            let advice = match failure {
                FetchError::Answered(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => {
                    "; sign in with `helm repo add NAME URL --username USER`, and name the chart NAME/CHART"
                }
                _ => "",
            };
            SourceError(format!("cannot read {}: {failure}{advice}", self.index))
        })
    }
}

//! The versions of a Helm chart in a registry.

use std::collections::BTreeSet;

use serde_json::Value;

use super::client::{Client, digest_of};
use super::manifest::{HELM_CONFIG, Layer};
use super::reference::{ArtifactFile, is_digest};
use crate::runtime::retry::retry;
use crate::source::error::SourceError;
use crate::source::failure::FetchError;
use crate::source::helm_config;
use crate::source::http::Http;

const CREATED: &str = "org.opencontainers.image.created";
const MOST_PAGES: usize = 1000;

pub struct ChartRegistry {
    client: Client,
    url: String,
}

pub struct TaggedChart {
    pub digest: String,
    /// As the publisher wrote it. It is empty if they did not.
    pub created: String,
    /// `Chart.yaml`.
    pub metadata: Value,
}

impl ChartRegistry {
    /// `url` is `oci://HOST/REPOSITORY`.
    pub fn new(http: &Http, url: &str, plain_http: bool) -> Result<Self, SourceError> {
        let file = ArtifactFile::parse(&format!("{}:any", url.trim_start_matches("oci://")))
            .map_err(|why| SourceError(format!("the chart's oci URL is not valid: {why}")))?;
        let mut client = Client::new(http, &file.reference.repository);
        client.plain_http = plain_http;
        client.other_logins = helm_config::registry_logins();
        Ok(Self {
            client,
            url: url.to_owned(),
        })
    }

    fn unread(&self, why: FetchError) -> SourceError {
        SourceError(format!("cannot read {}: {why}", self.url))
    }

    pub async fn tags(&self) -> Result<BTreeSet<String>, SourceError> {
        let (mut tags, mut query) = (BTreeSet::new(), String::new());
        for _ in 0..MOST_PAGES {
            let page = retry(|| self.client.tags(&query)).await;
            let (listed, next) = page.map_err(|why| self.unread(why))?;
            tags.extend(listed);
            match next {
                Some(next) => query = next,
                None => return Ok(tags),
            }
        }
        let why = format!("its tags fill more than {MOST_PAGES} pages, which is the limit");
        Err(self.unread(FetchError::Other(why)))
    }

    /// `None` if the tag is of something else, such as an image.
    pub async fn chart(&self, tag: &str) -> Result<Option<TaggedChart>, SourceError> {
        let bytes = retry(|| self.client.manifest(tag)).await;
        let bytes = bytes.map_err(|why| self.unread(why))?;
        let json = |bytes: &[u8]| {
            serde_json::from_slice::<Value>(bytes).map_err(|_| {
                self.unread(FetchError::Other(format!(
                    "the answer for {tag} is not JSON"
                )))
            })
        };
        let manifest = json(&bytes)?;
        let config = &manifest["config"];
        let digest = config["digest"].as_str().filter(|it| is_digest(it));
        let Some(digest) = digest.filter(|_| config["mediaType"] == HELM_CONFIG) else {
            return Ok(None);
        };
        let layer = Layer {
            digest: digest.to_owned(),
            size: config["size"].as_u64().unwrap_or_default(),
            name: String::new(),
            is_archive: false,
        };
        let metadata = retry(|| self.client.blob(&layer)).await;
        let created = manifest["annotations"][CREATED].as_str();
        Ok(Some(TaggedChart {
            digest: digest_of(&bytes),
            created: created.unwrap_or_default().to_owned(),
            metadata: json(&metadata.map_err(|why| self.unread(why))?)?,
        }))
    }
}

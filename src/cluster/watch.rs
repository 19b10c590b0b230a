//! Changes to a collection, as they happen.

use std::time::Duration;

use bytes::BytesMut;
use http_body_util::BodyExt;
use hyper::body::Incoming as Body;
use kube::core::params::WatchParams;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::Cluster;
use super::lists::Query;
use super::request::{JSON, METADATA, Request, decode};
use crate::k8s::api_error::ApiError;
use crate::k8s::metadata::PartialObjectMetadata;
use crate::k8s::text::with_causes;
use crate::runtime::retry::jittered;

/// The server is asked to end a watch after about this long.
const LIFETIME: Duration = Duration::from_secs(1200);
/// The server sends a bookmark every minute, so a watch that is silent for longer may be on a dead
/// connection. A short --request-timeout shortens this.
const LONGEST_SILENCE: Duration = Duration::from_secs(70);
const SHORTEST_LIFE: Duration = Duration::from_millis(500);
const MAX_EVENT_BYTES: usize = 64 << 20;

pub struct WatchEvent<T> {
    pub object: T,
    /// False if the event is its deletion.
    pub exists: bool,
}

pub struct Watch {
    cluster: Cluster,
    query: Query,
    version: String,
    stream: Option<Body>,
    opened: Option<Instant>,
    buffer: BytesMut,
}

#[derive(Deserialize)]
struct Line {
    #[serde(rename = "type")]
    kind: String,
    object: Box<RawValue>,
}

impl Cluster {
    /// Follows `query` from the resource version of a list.
    pub fn watch(&self, query: &Query, version: String) -> Watch {
        Watch {
            cluster: self.clone(),
            query: query.clone(),
            version,
            stream: None,
            opened: None,
            buffer: BytesMut::new(),
        }
    }
}

impl Watch {
    /// After an error, an expired resource version among them, changes may have been missed: the
    /// caller lists again.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<WatchEvent<T>, ApiError> {
        loop {
            let line: Line = decode(&self.line().await?)?;
            let object = line.object.get().as_bytes();
            if line.kind == "ERROR" {
                return Err(ApiError::Refused(Box::new(decode(object)?)));
            }
            self.version = decode::<PartialObjectMetadata>(object)?
                .metadata
                .resource_version;
            if line.kind != "BOOKMARK" {
                return Ok(WatchEvent {
                    object: decode(object)?,
                    exists: line.kind != "DELETED",
                });
            }
        }
    }

    async fn line(&mut self) -> Result<BytesMut, ApiError> {
        let broken = |why: &str| ApiError::Unanswered(format!("the watch broke off: {why}"));
        let mut searched = 0;
        loop {
            if let Some(end) = self.buffer[searched..]
                .iter()
                .position(|byte| *byte == b'\n')
            {
                let line = self.buffer.split_to(searched + end + 1);
                if self.buffer.is_empty() {
                    // Or every watch would hold on to the room for its largest event.
                    self.buffer = BytesMut::new();
                }
                return Ok(line);
            }
            searched = self.buffer.len();
            if searched > MAX_EVENT_BYTES {
                return Err(broken("an event has no end"));
            }
            let silence = LONGEST_SILENCE.min(self.cluster.timeout() * 3);
            let Some(body) = &mut self.stream else {
                self.open().await?;
                continue;
            };
            match tokio::time::timeout(silence, body.frame()).await {
                Ok(Some(Ok(frame))) => self
                    .buffer
                    .extend_from_slice(frame.data_ref().map_or(&[], |data| data)),
                Ok(None) if self.buffer.is_empty() => self.stream = None,
                Ok(None) => return Err(broken("an event was cut short")),
                Ok(Some(Err(error))) => return Err(broken(&with_causes(&error))),
                // Not every kind gets bookmarks. Opening it again, from the same version, misses nothing.
                Err(_) => (self.stream, self.buffer, searched) = (None, BytesMut::new(), 0),
            }
        }
    }

    async fn open(&mut self) -> Result<(), ApiError> {
        // A server that is shutting down ends every watch at once.
        if let Some(opened) = self.opened {
            tokio::time::sleep_until(opened + SHORTEST_LIFE).await;
        }
        let lifetime = jittered(LIFETIME);
        let [label_selector, field_selector] = self.query.selectors();
        let timeout = lifetime.as_secs().try_into().ok();
        let params = WatchParams {
            label_selector,
            field_selector,
            timeout,
            ..WatchParams::default()
        };
        let accept = if self.query.whole { JSON } else { METADATA };
        let request = Request::to(&self.query.resource, &self.query.namespace, accept, |api| {
            api.watch(&params, &self.version)
        })?;
        let body = self.cluster.open(&request).await?;
        self.opened = Some(Instant::now());
        self.stream = Some(body);
        Ok(())
    }
}

//! Stores which signed file the cluster has last accepted from a URL.

use jiff::Timestamp;
use serde_json::json;

use super::Cluster;
use super::objects::CONFLICT_ATTEMPTS;
use crate::addon::accepted::{Accepted, Freshness, Refusal, Remembered};
use crate::k8s::api_error::{ApiError, Rejection};
use crate::k8s::discovery::ApiResource;

impl Cluster {
    /// Stores the file in place of `last`. If another runner has stored one since that was read, the
    /// file is checked against theirs, so what is stored never goes back.
    pub async fn accept(
        &self,
        file: &Accepted,
        mut last: Option<Remembered>,
    ) -> Result<Result<Freshness, Refusal>, ApiError> {
        let (maps, map) = (ApiResource::core("ConfigMap"), file.config_map());
        let mut attempts = 0;
        loop {
            let checked = file.check(last.as_ref(), Timestamp::now());
            let written = match (&checked, &last) {
                (Ok(Freshness::Same) | Err(_), _) => return Ok(checked),
                (_, None) => self.post(&maps, &map, false).await.map(drop),
                (_, Some(last)) => {
                    let mut value = map.value();
                    value["metadata"]["resourceVersion"] = json!(last.resource_version);
                    self.update(&maps, &map.id, &value, false).await.map(drop)
                }
            };
            attempts += 1;
            match written {
                Err(error)
                    if attempts < CONFLICT_ATTEMPTS
                        && (error.rejection() == Rejection::Conflict || error.is_absence()) =>
                {
                    let live = self.get(&maps, &map.id).await?;
                    last = live.as_ref().map(Remembered::of);
                }
                written => return written.map(|()| checked),
            }
        }
    }
}

//! The part of a pass that only reads.

use std::cell::RefCell;

use super::load::Loader;
use super::reconciler::{Depth, Reconciler};
use crate::cluster::Cluster;
use crate::k8s::api_error::ApiError;
use crate::k8s::object::ObjectId;
use crate::plan::Policy;
use crate::plan::error::{Error, Step};
use crate::plan::facts::PassFacts;
use crate::plan::gates::Leaders;
use crate::plan::live::WatchCache;
use crate::source::Location;

pub struct Reader<'a> {
    pub reconciler: &'a Reconciler,
    pub cluster: &'a Cluster,
    pub policy: &'a Policy,
    pub depth: Depth,
    pub watched: Option<&'a WatchCache>,
    pub loader: Loader,
    /// The given channels, or for a command that names addons the recorded ones.
    pub channels: RefCell<Vec<Location>>,
    /// Each is read once for all the plans that a pass makes without waiting.
    pub leaders: RefCell<Leaders>,
}

impl<'a> Reader<'a> {
    pub fn new(reconciler: &'a Reconciler, depth: Depth, watched: Option<&'a WatchCache>) -> Self {
        Self {
            reconciler,
            cluster: &reconciler.cluster,
            policy: &reconciler.policy,
            depth,
            watched,
            loader: Loader::new(
                &reconciler.sources,
                Some((&reconciler.cluster, &reconciler.decrypted)),
            ),
            channels: RefCell::new(reconciler.channels.clone()),
            leaders: RefCell::default(),
        }
    }

    /// Whether a `diff` goes on without this object.
    pub fn is_closed_secret(&self, id: &ObjectId, error: &ApiError) -> bool {
        self.policy.may_only_read && id.is_secret() && error.is_unauthorised()
    }

    pub async fn need_discovery(&self, pass: &mut PassFacts) -> Result<(), Error> {
        if pass.discovery.is_empty() {
            pass.discovery = self
                .cluster
                .discovery()
                .await
                .map_err(Step::Discover.failed())?;
        }
        Ok(())
    }
}

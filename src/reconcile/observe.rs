//! Reads the live objects that a plan depends on.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::crds_folder;
use super::reader::Reader;
use super::reconciler::Depth;
use super::selected::ListsAhead;
use crate::cluster::lists::Query;
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::{Metadata, Observed};
use crate::k8s::object::{Object, ObjectId, text_at};
use crate::plan::controllers::{self, CLAIM_SIZE};
use crate::plan::desired::{DesiredAddon, DesiredState};
use crate::plan::error::Error;
use crate::plan::live::{self, LiveState};
use crate::plan::owners::Owners;

impl Reader<'_> {
    pub(super) async fn observe(
        &self,
        desired: &mut DesiredState,
        ahead: Option<ListsAhead>,
    ) -> Result<LiveState, Error> {
        let mut lookups = live::lookups(desired, &Owners::of(desired), self.watched);
        let namespaces = &desired.pass.installation.namespaces;
        let namespace_missing =
            |id: &ObjectId| !id.namespace.is_empty() && !namespaces.contains(&id.namespace);
        let absent: Vec<_> = lookups
            .extract_if(.., |id, _| namespace_missing(id))
            .collect();
        if !lookups.is_empty() {
            self.need_discovery(&mut desired.pass).await?;
        }
        let nodes = async {
            match desired.addons.iter().any(|addon| addon.nodes().is_some()) {
                true => Some(self.cluster.nodes().await),
                false => None,
            }
        };
        let owners = Owners::of(desired);
        let (mut objects, selected, nodes) = futures::join!(
            self.cluster.observe(&desired.pass.discovery, &lookups),
            self.selected(desired, &owners, ahead),
            nodes
        );
        objects.extend(absent.into_iter().map(|(id, _)| (id, Ok(Observed::Absent))));
        let mut live = LiveState {
            objects,
            selected,
            nodes,
            ..LiveState::default()
        };
        if self.policy.may_only_read {
            live.assume_closed_secrets(&desired.pass.installation);
        }
        let needed = live::manifests_to_load(desired, &live, &owners, self.depth == Depth::Diff);
        if !needed.is_empty() {
            self.load_decided(desired, |addon| needed.contains(&addon.key))
                .await?;
        }
        let declared = desired
            .addons
            .iter()
            .flat_map(|it| it.objects().iter().chain(it.hooks()));
        let decrypted = declared.filter(|it| it.object.is_decrypted);
        self.cluster
            .note_decrypted(decrypted.map(|it| &it.object.id));
        crds_folder::leave_others(self.cluster, desired, &live).await;
        let unproven = live::objects_to_compare(desired, &live, &Owners::of(desired));
        let (comparisons, claim_sizes, autoscaled) = futures::join!(
            self.compare_all(unproven),
            self.claim_sizes(desired, &live),
            self.autoscaled(desired, &live)
        );
        let mut live = LiveState {
            comparisons,
            claim_sizes,
            autoscaled,
            ..live
        };
        if self.policy.may_only_read {
            live.note_closed_secrets();
        }
        Ok(live)
    }

    /// A claim that cannot be read is sent as declared, and the server refuses it if it has grown.
    async fn claim_sizes(
        &self,
        desired: &DesiredState,
        live: &LiveState,
    ) -> HashMap<ObjectId, String> {
        let ids = desired.addons.iter().flat_map(DesiredAddon::ids);
        let sizes = self.cluster.each(
            ids.filter(|id| controllers::is_claim(id) && live.get(id).is_some()),
            async |id| {
                let claim: Value = self
                    .cluster
                    .get(&ApiResource::core(&id.kind), id)
                    .await
                    .ok()??;
                Some((id.clone(), text_at(&claim, CLAIM_SIZE).to_owned()))
            },
        );
        sizes.await.into_iter().flatten().collect()
    }

    async fn autoscaled(&self, desired: &DesiredState, live: &LiveState) -> HashSet<ObjectId> {
        let objects = || {
            desired
                .addons
                .iter()
                .flat_map(DesiredAddon::objects)
                .map(|it| &it.object)
        };
        let declared: HashSet<_> = objects()
            .filter(|it| controllers::is_autoscaler(&it.id))
            .map(|it| (&it.id.namespace, controllers::scale_target(&it.value())))
            .collect();
        let is_autoscaled = async |(object, live): (&Object, &Metadata)| {
            let (id, mut found) = (&object.id, false);
            let target = (id.kind.clone(), id.name.clone());
            if declared.contains(&(&id.namespace, target.clone())) {
                return Some(id.clone());
            }
            let resource = desired
                .pass
                .discovery
                .find("autoscaling", "HorizontalPodAutoscaler", "")
                .ok()??;
            let query = Query::whole(resource, &id.namespace);
            // If we cannot tell, the count stays, as scaling down is what does harm.
            let is_unknown = controllers::drops_replicas(object, live)
                && self
                    .cluster
                    .list(&query, |it: Value| {
                        found |= controllers::scale_target(&it) == target
                    })
                    .await
                    .is_err();
            (found || is_unknown).then(|| id.clone())
        };
        let in_question = objects()
            .filter_map(|it| Some((it, live.get(&it.id)?)))
            .filter(|(object, live)| {
                controllers::is_autoscaled(live) || controllers::drops_replicas(object, live)
            });
        self.cluster
            .each(in_question, is_autoscaled)
            .await
            .into_iter()
            .flatten()
            .collect()
    }
}

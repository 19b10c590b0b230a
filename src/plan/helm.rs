//! Taking an addon's objects over from a Helm release.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use super::AddonPlan;
use super::addon::Planner;
use super::desired::DesiredAddon;
use crate::addon::helm::Release;
use crate::k8s::object::ObjectId;

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HelmTakeover {
    #[serde(flatten)]
    pub release: Release,
    #[serde(skip)]
    pub takes_ownership: bool,
    /// Whether Helm is made to forget the release.
    pub retires: bool,
    /// The release's objects that the addon lacks.
    pub uncovered: Vec<ObjectId>,
    /// Why it cannot be retired, whatever it has.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub obstacle: String,
    /// Helm's Secrets or ConfigMaps for it, oldest first.
    #[serde(skip)]
    pub records: Vec<ObjectId>,
}

/// What Helm's storage says of a release that is installed.
pub struct StoredRelease {
    pub records: Vec<ObjectId>,
    /// Or why they are not known for sure.
    pub objects: Result<Vec<ObjectId>, String>,
}

impl Planner<'_> {
    /// The annotations outlast a release, so these are only candidates until its storage is read.
    pub fn find_helm_releases(&self, desired: &DesiredAddon, addon: &mut AddonPlan) {
        let takes_ownership = self.takes_ownership(addon);
        if desired.rollback.is_some() || !(takes_ownership || addon.has_new_revision()) {
            return;
        }
        let inventory = desired
            .installed
            .inventory()
            .iter()
            .filter(|entry| entry.is_declared() && desired.objects.is_none());
        let ids = desired.ids().chain(inventory.map(|entry| &entry.object));
        let releases: BTreeSet<Release> = ids
            .filter_map(|id| Release::of(self.live.get(id)?))
            .collect();
        let takeover = |release| HelmTakeover {
            release,
            takes_ownership,
            retires: false,
            uncovered: Vec::new(),
            obstacle: String::new(),
            records: Vec::new(),
        };
        addon.helm = releases.into_iter().map(takeover).collect();
    }
}

impl AddonPlan {
    /// Takes what was read for each candidate, in order.
    pub(super) fn add_helm_releases(&mut self, stored: Vec<Option<StoredRelease>>) {
        for (mut takeover, stored) in std::mem::take(&mut self.helm).into_iter().zip(stored) {
            let Some(stored) = stored else { continue };
            // A chart may leave a namespace out, or give one to a kind that has none.
            let is_covered = |id: &ObjectId| {
                [
                    id.namespace.as_str(),
                    "",
                    if id.namespace.is_empty() {
                        &takeover.release.namespace
                    } else {
                        ""
                    },
                ]
                .iter()
                .any(|namespace| {
                    self.state.declares(&ObjectId {
                        namespace: (*namespace).to_owned(),
                        ..id.clone()
                    })
                })
            };
            match stored.objects {
                Ok(ids) => {
                    takeover.uncovered = Vec::from_iter(
                        ids.into_iter()
                            .filter(|id| !is_covered(id))
                            .collect::<BTreeSet<_>>(),
                    )
                }
                Err(why) => takeover.obstacle = why,
            }
            takeover.retires = takeover.takes_ownership
                && takeover.uncovered.is_empty()
                && takeover.obstacle.is_empty();
            takeover.records = stored.records;
            self.helm.push(takeover);
        }
    }
}

impl fmt::Display for HelmTakeover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "its objects belong to the Helm release {}/{}, which ",
            self.release.namespace, self.release.name
        )?;
        let rest = Vec::from_iter(self.uncovered.iter().map(ObjectId::to_string)).join(", ");
        match (self.retires, self.obstacle.as_str(), rest.as_str()) {
            (true, ..) => f.write_str("is retired, so that `helm uninstall` cannot delete them"),
            (_, "", "") => {
                f.write_str("could still change or delete them; --take-ownership retires it")
            }
            (_, "", rest) => write!(
                f,
                "is not retired, as it also has {rest}; `helm uninstall` would delete all of them"
            ),
            (_, why, _) => write!(f, "is not retired, as {why}"),
        }
    }
}

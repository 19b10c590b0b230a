//! Finds out which CRDs of the charts' `crds/` folders are another tool's.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::helm;
use crate::addon::helm::{Release, StoredRevision};
use crate::cluster::Cluster;
use crate::cluster::lists::Query;
use crate::k8s::api_error::ApiError;
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::{ManagedFieldsEntry, Metadata};
use crate::k8s::object::ObjectId;
use crate::plan::crds_folder;
use crate::plan::desired::{DesiredAddon, DesiredState};
use crate::plan::error::about;
use crate::plan::live::LiveState;
use crate::plan::object::Sending;
use crate::plan::resolve::resolve;

/// Helm makes the CRDs, waits up to a minute for them, and then stores the release.
const BEFORE_THE_RELEASE: SignedDuration = SignedDuration::from_mins(2);

/// Keeps them from being sent, and names them.
pub async fn leave_others(cluster: &Cluster, desired: &mut DesiredState, live: &LiveState) {
    let (mut installs, mut has_changed) = (None, false);
    for addon in &mut desired.addons {
        if !addon.has_objects_planned() {
            continue;
        }
        let mut others = BTreeSet::new();
        for crd in addon.objects() {
            let id = &crd.object.id;
            let is_in_question = crd.is_from_crds_folder && crd.sending == Sending::Always;
            let Some(existing) = live.get(id).filter(|_| is_in_question) else {
                continue;
            };
            if crds_folder::is_ours(addon, &desired.pass, crd, existing) {
                continue;
            }
            if addon.applies_revision() {
                let mut warning = crds_folder::warning(crd, existing);
                let releases = releases_of(addon, live);
                match came_with(cluster, existing, &releases, &mut installs).await {
                    Ok(true) => continue,
                    Ok(false) => {}
                    Err(error) => {
                        warning += &format!(". Helm's records cannot be read to tell more: {error}")
                    }
                }
                desired.pass.warnings.push(about(&addon.key, warning));
            }
            others.insert(id.clone());
        }
        let objects = addon.manifest_mut().into_iter();
        for crd in objects.flat_map(|it| &mut it.objects) {
            if others.contains(&crd.object.id) {
                crd.sending = crds_folder::LEFT_ALONE;
                has_changed = true;
            }
        }
    }
    // The versions that only our copy has will not be served.
    if has_changed {
        resolve(desired);
    }
}

/// The releases that the addon takes over.
fn releases_of(addon: &DesiredAddon, live: &LiveState) -> BTreeSet<Release> {
    let ids = addon.ids().filter(|id| !id.is_crd() && !id.is_namespace());
    ids.filter_map(|id| Release::of(live.get(id)?)).collect()
}

/// The oldest record of each release that Helm has.
type Installs = BTreeMap<Release, Record>;

struct Record {
    id: ObjectId,
    version: u64,
    created: Option<Timestamp>,
    /// Once it has been read.
    revision: Option<StoredRevision>,
}

/// Helm does not mark a CRD of `crds/`. It came with the first release to be installed after it was
/// made, of those whose chart may have it.
async fn came_with(
    cluster: &Cluster,
    crd: &Metadata,
    releases: &BTreeSet<Release>,
    installs: &mut Option<Installs>,
) -> Result<bool, ApiError> {
    if let Some(release) = Release::of(crd) {
        return Ok(releases.contains(&release));
    }
    let is_helm = |entry: &ManagedFieldsEntry| entry.manager.to_ascii_lowercase().contains("helm");
    let may_have = !releases.is_empty() && crd.other_entries().any(is_helm);
    let Some(made) = crd.creation_timestamp.filter(|_| may_have) else {
        return Ok(false);
    };
    let installs = match installs {
        Some(installs) => installs,
        None => installs.insert(list_installs(cluster).await?),
    };
    let is_in_time =
        |time: &Timestamp| *time >= made && time.duration_since(made) < BEFORE_THE_RELEASE;
    let mut candidates = Vec::new();
    for (release, record) in installs {
        // The server's clock made the CRD's time too. Helm's is all there is once that record has gone.
        let stored = record.created.filter(|_| record.version == 1);
        if stored.is_some_and(|it| !is_in_time(&it)) {
            continue;
        }
        if record.revision.is_none() {
            record.revision = helm::read_revision(cluster, &record.id).await?;
        }
        let Some(revision) = &record.revision else {
            continue;
        };
        if let Some(time) = stored.or(revision.first_deployed).filter(is_in_time)
            // A subchart that the chart does not list leaves no trace in the record.
            && (releases.contains(release) || revision.may_ship_crd(&crd.name))
        {
            candidates.push((time, revision.first_deployed, release));
        }
    }
    let Some((installed, _, release)) = candidates.into_iter().min() else {
        return Ok(false);
    };
    // Helm 4 applies a CRD that is there already, and so is among its managers too.
    let was_first = |entry: &ManagedFieldsEntry| {
        let time = entry.time.as_ref().and_then(|it| it.parse().ok());
        !is_helm(entry) && entry.mentions("versions") && time <= Some(installed)
    };
    Ok(releases.contains(release) && !crd.other_entries().any(was_first))
}

async fn list_installs(cluster: &Cluster) -> Result<Installs, ApiError> {
    let mut installs = Installs::new();
    for resource in ["Secret", "ConfigMap"].map(ApiResource::core) {
        let query = Query {
            labels: "owner=helm".to_owned(),
            ..Query::new(&resource, "")
        };
        let note = |live: Metadata| {
            let label = |key| live.labels.get(key).cloned().unwrap_or_default();
            let release = Release {
                namespace: live.namespace.clone(),
                name: label("name"),
            };
            let record = Record {
                id: resource.id(&live.namespace, &live.name),
                version: label("version").parse().unwrap_or(0),
                created: live.creation_timestamp,
                revision: None,
            };
            let known = installs.get(&release);
            if known.is_none_or(|it| it.version > record.version) {
                installs.insert(release, record);
            }
        };
        cluster.list_metadata(&query, note).await?;
    }
    Ok(installs)
}

//! Finds the data that upgrading a CRD would lose.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde_json::Value;

use crate::cluster::Cluster;
use crate::cluster::lists::Query;
use crate::k8s::api_error::ApiError;
use crate::k8s::discovery::{ApiResource, Discovery};
use crate::k8s::metadata::Metadata;
use crate::k8s::object::{Object, ObjectId, text_at};
use crate::k8s::schema;
use crate::plan::dry_run::Warning;
use crate::plan::{OpIndex, Plan};

const SHOWN: usize = 5;

/// By the path of a field: how many objects have it, and the first few.
type Losses = BTreeMap<String, (usize, BTreeSet<ObjectId>)>;

pub async fn dropped_fields(
    cluster: &Cluster,
    plan: &Plan,
    discovery: &Discovery,
) -> Vec<(OpIndex, Warning)> {
    let crds = plan.find_applies(|_, op| op.object.id.is_crd() && op.live.is_some());
    let warnings = cluster.each(crds, async |at| {
        let warnings = match losses(cluster, plan, discovery, &plan.apply(at).object).await {
            Ok(losses) => losses.into_iter().map(describe).collect(),
            Err(error) => vec![Warning::Other(format!(
                "cannot tell whether it drops a field that objects have: {error}"
            ))],
        };
        warnings.into_iter().map(move |warning| (at, warning))
    });
    warnings.await.into_iter().flatten().collect()
}

fn describe((path, (count, ids)): (String, (usize, BTreeSet<ObjectId>))) -> Warning {
    let mut names: Vec<String> = ids.iter().map(ObjectId::to_string).collect();
    if count > ids.len() {
        names.push(format!("{} more", count - ids.len()));
    }
    Warning::DataLoss(format!(
        "its new schema lacks {path}, which would be lost from {}",
        names.join(", ")
    ))
}

async fn losses(
    cluster: &Cluster,
    plan: &Plan,
    discovery: &Discovery,
    crd: &Object,
) -> Result<Losses, ApiError> {
    let _memory = cluster.reserve(crd).await;
    let (crd, mut losses) = (crd.value(), Losses::new());
    let kind = (
        text_at(&crd, "/spec/group"),
        text_at(&crd, "/spec/names/kind"),
    );
    let addons = || plan.addons.iter();
    let pruned = addons()
        .flat_map(|addon| &addon.prunes)
        .filter(|op| op.deletes())
        .map(|op| &op.id);
    let applied = addons()
        .flat_map(|addon| &addon.applies)
        .map(|op| &op.object.id);
    let of_kind = |id: &&ObjectId| id.group_kind() == kind;
    let (pruned, applied): (HashSet<_>, HashSet<_>) = (
        pruned.filter(of_kind).collect(),
        applied.filter(of_kind).collect(),
    );
    let storage = schema::storage_version(&crd);
    let defined = ApiResource::defined_by(&crd);
    let versions: BTreeSet<&str> = defined
        .iter()
        .map(|it| it.version.as_str())
        .chain([storage])
        .collect();
    for version in versions {
        // With no webhook to convert them, objects reach a new storage version as they are.
        let is_copied =
            version == storage && text_at(&crd, "/spec/conversion/strategy") != "Webhook";
        let Some(served) = discovery
            .find(kind.0, kind.1, version)?
            .filter(|it| it.version == version || is_copied)
        else {
            continue;
        };
        let mut found = Losses::new();
        let lost = |object: Value| {
            let id = ObjectId::of(&object);
            // What a manifest of this pass drops along with the schema is meant to go.
            let is_rewritten =
                applied.contains(&id) && Metadata::of(&object).other_entries().next().is_none();
            let paths =
                schema::unknown_fields(&object, schema::of_version(&crd, version)).into_iter();
            let paths: Vec<_> = paths
                .filter(|path| !is_rewritten || path.starts_with(".status"))
                .collect();
            (!pruned.contains(&id)).then_some((id, paths))
        };
        let note = |(id, paths): (ObjectId, Vec<String>)| {
            for path in paths {
                let (count, ids) = found.entry(path).or_default();
                *count += 1;
                if ids.len() < SHOWN {
                    ids.insert(id.clone());
                }
            }
        };
        let query = Query::whole(served, "");
        cluster.list_reduced(&query, lost, note).await?;
        losses.extend(found);
    }
    Ok(losses)
}

//! Finds the data that upgrading a CRD would lose.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde_json::Value;

use crate::cluster::Cluster;
use crate::cluster::lists::Query;
use crate::k8s::discovery::ApiResource;
use crate::k8s::dropped_fields::{self, DroppedField};
use crate::k8s::metadata::{ManagedFieldsEntry, Metadata};
use crate::k8s::object::{ObjectId, items_at, text_at};
use crate::k8s::schema;
use crate::plan::error::{Problem, Step};
use crate::plan::field_loss::{FieldLoss, Lost};
use crate::plan::{ApplyOp, OpIndex, Plan, ownership};

const SHOWN: usize = 5;

/// By what is lost and its path: how many objects have it, and the first few.
type Losses = BTreeMap<(Lost, String), (usize, BTreeSet<ObjectId>)>;

/// The applies that change a CRD which exists.
pub fn changed(plan: &Plan) -> Vec<OpIndex> {
    plan.find_applies(|_, op| op.object.id.is_crd() && op.live.is_some())
}

/// For each of those, what would be lost, or why we cannot tell. `show` sees each live CRD.
pub async fn dropped_fields(
    cluster: &Cluster,
    plan: &Plan,
    show: impl Fn(&Value),
) -> Vec<(OpIndex, Result<Vec<FieldLoss>, Problem>)> {
    let check = async |at| {
        let losses = losses(cluster, plan, plan.apply(at), &show).await;
        (at, losses.map(describe))
    };
    cluster.each(changed(plan), check).await
}

fn describe(losses: Losses) -> Vec<FieldLoss> {
    let described = losses.into_iter().map(|((lost, path), (count, ids))| {
        let mut names: Vec<String> = ids.iter().map(ObjectId::to_string).collect();
        if count > ids.len() {
            names.push(format!("{} more", count - ids.len()));
        }
        let holders = names.join(", ");
        FieldLoss {
            lost,
            path,
            holders,
        }
    });
    described.collect()
}

async fn losses(
    cluster: &Cluster,
    plan: &Plan,
    op: &ApplyOp,
    show: impl Fn(&Value),
) -> Result<Losses, Problem> {
    let (crd, Some(seen)) = (&op.object, &op.live) else {
        return Ok(Losses::new());
    };
    let _memory = cluster.reserve(crd).await;
    let unreadable = |error| Problem::Request(Step::Read, error);
    let live = cluster.get_crd::<Value>(seen).await;
    let mut losses = Losses::new();
    let Some(live) = live
        .map_err(unreadable)?
        .inspect(show)
        .filter(may_have_objects)
    else {
        return Ok(losses);
    };
    let crd = crd.value();
    let own = OwnObjects::of(plan, &crd);
    let served = ApiResource::defined_by(&live);
    for (from, to) in version_pairs(&live, &crd) {
        let old = schema::of_version(&live, from);
        let new = schema::of_version(&crd, to);
        if !dropped_fields::may_drop(old, new) && live["spec"]["preserveUnknownFields"] != true {
            continue;
        }
        let resource = served.iter().find(|it| it.version == from);
        let resource = resource
            .or(served.first())
            .ok_or(Problem::ServesNoVersion)?;
        let mut found = Losses::new();
        let lost = |object: Value| Some((ObjectId::of(&object), own.losses(&object, old, new)));
        let note = |(id, paths): (ObjectId, BTreeSet<(Lost, String)>)| {
            for path in paths {
                let (count, ids) = found.entry(path).or_default();
                *count += 1;
                if ids.len() < SHOWN {
                    ids.insert(id.clone());
                }
            }
        };
        let query = Query::whole(resource, "");
        let listed = cluster.list_reduced(&query, lost, note).await;
        listed.map_err(|error| Problem::Request(Step::ListObjects, error))?;
        losses.extend(found);
    }
    Ok(losses)
}

/// A CRD that has never been established has none.
fn may_have_objects(crd: &Value) -> bool {
    let mut conditions = items_at(crd, "/status/conditions").iter();
    !conditions.any(|it| it["type"] == "Established" && it["status"] == "False")
}

/// Each version that objects have now, with one whose new schema they have to fit.
fn version_pairs<'a>(live: &'a Value, crd: &'a Value) -> BTreeSet<(&'a str, &'a str)> {
    let in_use = |crd: &'a Value| -> BTreeSet<&'a str> {
        let versions = items_at(crd, "/spec/versions").iter();
        let versions = versions.filter(|it| it["served"] == true || it["storage"] == true);
        versions.map(|it| text_at(it, "/name")).collect()
    };
    let mut pairs: BTreeSet<_> = (in_use(live).intersection(&in_use(crd)))
        .map(|version| (*version, *version))
        .collect();
    // With no webhook to convert them, objects reach a new storage version as they are.
    if text_at(crd, "/spec/conversion/strategy") != "Webhook" {
        pairs.insert((schema::storage_version(live), schema::storage_version(crd)));
    }
    pairs
}

/// What the plan does with objects of a CRD's kind.
struct OwnObjects<'a> {
    pruned: HashSet<&'a ObjectId>,
    applied: HashMap<&'a ObjectId, &'a ApplyOp>,
}

impl<'a> OwnObjects<'a> {
    fn of(plan: &'a Plan, crd: &Value) -> Self {
        let group = text_at(crd, "/spec/group");
        let is_its = |id: &ObjectId| id.group_kind() == (group, text_at(crd, "/spec/names/kind"));
        let prunes = plan.addons.iter().flat_map(|addon| &addon.prunes);
        let applies = plan.addons.iter().flat_map(|addon| &addon.applies);
        Self {
            pruned: (prunes.filter(|op| op.deletes() && is_its(&op.id)))
                .map(|op| &op.id)
                .collect(),
            applied: (applies.filter(|op| is_its(&op.object.id)))
                .map(|op| (&op.object.id, op))
                .collect(),
        }
    }

    fn losses(&self, object: &Value, old: &Value, new: &Value) -> BTreeSet<(Lost, String)> {
        let id = ObjectId::of(object);
        let dropped = dropped_fields::dropped(object, old, new);
        if dropped.is_empty() || self.pruned.contains(&id) {
            return BTreeSet::new();
        }
        let live = Metadata::of(object);
        let is_held = |field: &DroppedField, counts: fn(&ManagedFieldsEntry) -> bool| {
            let mut others = live.other_entries();
            others.any(|entry| counts(entry) && field.is_in(&entry.fields()))
        };
        // What a manifest of this pass drops along with the schema is meant to go.
        let is_rewritten = self
            .applied
            .get(&id)
            .is_some_and(|it| it.ignored.is_empty());
        let is_no_manifest =
            |entry: &ManagedFieldsEntry| entry.is_edit() || !ownership::is_known_installer(entry);
        // An apply owns only what it names, and an update the defaults too.
        let is_apply = |entry: &ManagedFieldsEntry| entry.operation == "Apply";
        let lost = |field: &DroppedField| {
            let lost = if field.is_status() {
                Lost::Status
            } else if is_rewritten && !is_held(field, is_no_manifest) {
                return None;
            } else if field.is_default && !is_held(field, is_apply) {
                Lost::Default
            } else {
                Lost::Value
            };
            Some((lost, field.path()))
        };
        dropped.iter().filter_map(lost).collect()
    }
}

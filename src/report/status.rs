//! How the addons are doing, as `status` reports it.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::addons::NO_ADDONS;
use super::history::Held;
use super::objects::ObjectRow;
use super::snapshot::StatusSnapshot;
use super::style::{Colour, Style, lines};
use super::table::Table;
use crate::addon::due::{DueReason, DueRevision};
use crate::addon::expiry::Expiry;
use crate::addon::overrides::InForce;
use crate::addon::track::Earlier;
use crate::health::Health;
use crate::k8s::object::ObjectId;
use crate::plan::drift::Drift;
use crate::report::snapshot::AddonView;

/// Beyond this many lines for one addon, `-o wide` is needed.
const SHOWN: usize = 10;

#[derive(Serialize)]
pub struct StatusReport {
    pub ready: bool,
    /// When it was known to be true.
    pub time: Timestamp,
    cluster: String,
    addons: Vec<AddonRow>,
}

#[derive(Serialize)]
struct AddonRow {
    name: String,
    namespace: String,
    health: &'static str,
    reason: String,
    message: String,
    version: String,
    hash: String,
    /// The manifest's digest, where the entry has no hash.
    #[serde(skip_serializing_if = "String::is_empty")]
    content: String,
    channel: String,
    paused: bool,
    #[serde(rename = "readySince", skip_serializing_if = "Option::is_none")]
    ready_since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    earlier: Vec<Earlier>,
    #[serde(skip_serializing_if = "Option::is_none")]
    held: Option<Held>,
    #[serde(rename = "rollbackDeadline", skip_serializing_if = "Option::is_none")]
    rollback_deadline: Option<Timestamp>,
    objects: Vec<DriftRow>,
    leftovers: Vec<ObjectId>,
    #[serde(rename = "inUse", skip_serializing_if = "Vec::is_empty")]
    in_use: Vec<ObjectId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pending: Option<PendingRow>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    overrides: BTreeSet<InForce>,
    #[serde(skip_serializing_if = "Option::is_none")]
    certificate: Option<CertificateRow>,
}

#[derive(Serialize)]
struct PendingRow {
    version: String,
    hash: String,
    reason: DueReason,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    until: Option<Timestamp>,
}

#[derive(Serialize)]
struct CertificateRow {
    #[serde(flatten)]
    expiry: Expiry,
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
}

#[derive(Serialize)]
struct DriftRow {
    #[serde(flatten)]
    object: ObjectRow,
    #[serde(skip_serializing_if = "Option::is_none")]
    drift: Option<Drift>,
}

impl StatusReport {
    /// With `ready_for`, it is `ready` only if there are addons, and all have been for so long.
    pub fn new(snapshot: &StatusSnapshot, ready_for: Option<Duration>) -> Self {
        let (addons, time) = (&snapshot.addons, Timestamp::now());
        let has_lasted = |length| {
            !addons.is_empty() && addons.iter().all(|it| it.short_of(length, time).is_none())
        };
        let row = |addon: &AddonView| {
            let health = addon.health();
            let object = |object: &crate::report::snapshot::ObjectView| DriftRow {
                object: ObjectRow::new(&object.id, &object.health, &addon.rules),
                drift: object.drift.clone(),
            };
            AddonRow {
                name: addon.key.name.clone(),
                namespace: addon.key.namespace.clone(),
                health: health.name(),
                reason: health
                    .cause()
                    .map(|cause| cause.reason.clone())
                    .unwrap_or_default(),
                message: health
                    .cause()
                    .map(|cause| cause.message.clone())
                    .unwrap_or_default(),
                version: addon.version.clone(),
                hash: addon.hash.clone(),
                content: addon
                    .revision
                    .as_ref()
                    .map(|it| it.content.clone())
                    .unwrap_or_default(),
                ready_since: addon.ready_since(),
                earlier: addon.earlier.clone(),
                channel: addon.channel.clone(),
                paused: addon.paused,
                held: addon
                    .hold
                    .as_ref()
                    .zip(addon.hold_note())
                    .map(|(hold, note)| Held::new(hold, note)),
                rollback_deadline: addon.protection.as_ref().and_then(|it| it.deadline),
                objects: addon.objects.iter().map(object).collect(),
                leftovers: addon.leftovers.clone(),
                in_use: addon.in_use.clone(),
                pending: addon.pending.as_ref().map(|due| PendingRow {
                    version: due.version.clone(),
                    hash: due.revision.manifest_hash.clone(),
                    reason: due.reason,
                    message: due.message.clone(),
                    until: due.until,
                }),
                overrides: addon.overrides.clone(),
                certificate: addon.certificate.clone().map(|expiry| CertificateRow {
                    expiry,
                    warning: addon.certificate_warning(),
                }),
            }
        };
        Self {
            ready: addons.iter().all(AddonView::is_well) && ready_for.is_none_or(has_lasted),
            time,
            cluster: snapshot.cluster.clone(),
            addons: addons.iter().map(row).collect(),
        }
    }
}

pub fn render(snapshot: &StatusSnapshot, ready_for: Option<Duration>, style: Style) -> String {
    let cluster = style
        .wide
        .then(|| [String::new(), format!("Cluster UID: {}", snapshot.cluster)]);
    render_addons(&snapshot.addons, ready_for, style) + &lines(cluster.into_iter().flatten())
}

fn render_addons(addons: &[AddonView], ready_for: Option<Duration>, style: Style) -> String {
    if addons.is_empty() {
        return NO_ADDONS.to_owned();
    }
    let header = [
        "NAME",
        "VERSION",
        "HEALTH",
        "READY",
        "NOTES",
        "NAMESPACE",
        "HASH",
        "CHANNEL",
        "READY-SINCE",
    ];
    let mut table = Table::new(&header[..if style.wide { 9 } else { 5 }]);
    for addon in addons {
        let ready = addon
            .objects
            .iter()
            .filter(|object| object.health.is_ready())
            .count();
        let notes = [
            (addon.paused, "paused"),
            (addon.hold.is_some(), "held"),
            (
                addon.pending.is_some(),
                addon.pending.as_ref().map_or("", |due| {
                    if due.reason == DueReason::Failed {
                        "failed"
                    } else {
                        "pending"
                    }
                }),
            ),
            (!addon.overrides.is_empty(), "overrides"),
            (addon.drifted().next().is_some(), "drift"),
            (!addon.leftovers.is_empty(), "leftovers"),
            (addon.certificate_warning().is_some(), "certificate"),
        ];
        let notes: Vec<&str> = notes
            .into_iter()
            .filter_map(|(applies, note)| applies.then_some(note))
            .collect();
        // kOps's channels give no version, and the hash is then what tells revisions apart.
        let version = if addon.version.is_empty() {
            addon.hash.chars().take(12).collect()
        } else {
            addon.version.clone()
        };
        let counts = format!("{ready}/{}", addon.objects.len());
        let cells = [
            &addon.key.name,
            &version,
            addon.health().name(),
            &counts,
            &notes.join(","),
            &addon.key.namespace,
            &addon.hash,
            &addon.channel,
            &addon
                .ready_since()
                .map(|it| format!("{it:.0}"))
                .unwrap_or_default(),
        ];
        table.row(cells.map(str::to_owned).into());
    }
    table.render(style.width)
        + &addons
            .iter()
            .map(|addon| details(addon, ready_for, style))
            .collect::<String>()
}

fn details(addon: &AddonView, ready_for: Option<Duration>, style: Style) -> String {
    let mut details = Vec::from_iter(addon.rollback_note());
    let is_new = |due: &&DueRevision| {
        addon
            .note
            .as_ref()
            .is_none_or(|note| note.message != due.message)
    };
    details.extend(
        addon
            .pending
            .as_ref()
            .filter(is_new)
            .map(DueRevision::to_string),
    );
    details.extend(addon.causes());
    details.extend(ready_for.and_then(|length| addon.short_of(length, Timestamp::now())));
    details.extend(addon.certificate_warning());
    details.extend(
        addon
            .drifted()
            .map(|(id, drift)| format!("{id}: drift: {drift}")),
    );
    details.extend(
        addon
            .objects
            .iter()
            .filter(|object| matches!(object.health, Health::Ready(Some(_))))
            .map(|object| object.cause()),
    );
    details.extend(
        addon
            .leftovers
            .iter()
            .map(|id| match addon.in_use.contains(id) {
                true => format!("{id}: left over; it is pruned once no pod uses it"),
                false => format!("{id}: left over; the manifest no longer has it"),
            }),
    );
    details.extend(super::overrides::describe(&addon.overrides));
    let judged = addon.objects.iter().filter(|it| {
        style.wide && (!it.health.is_ready() || crate::health::needs_content(&it.id, &addon.rules))
    });
    details.extend(judged.map(|it| {
        format!(
            "{}: {} by the rule: {}",
            it.id,
            it.health.name(),
            it.health.rule(&it.id, &addon.rules)
        )
    }));
    if details.is_empty() {
        return String::new();
    }
    if details.len() > SHOWN && !style.wide {
        let hidden = details.split_off(SHOWN).len();
        details.push(format!("and {hidden} more; -o wide shows all"));
    }
    let colour = match addon.health() {
        Health::Ready(_) => Colour::Green,
        Health::Progressing(_) => Colour::Yellow,
        Health::Unhealthy(_) => Colour::Red,
    };
    format!(
        "\n{}:\n{}",
        style.paint(colour, &addon.key.name),
        lines(details.into_iter().map(|detail| format!("  {detail}")))
    )
}

//! Which of an addon's objects are sent, and what the inventory says of each meanwhile.

use serde_json::Value;

use super::desired::DesiredAddon;
use super::drift::{self, Drift};
use super::error::{Error, RollbackError, Unsendable, about};
use super::live::Comparison;
use super::object::{DesiredObject, Mapping, Sending};
use super::ops::{ApplyOp, Change, Drifted, Purpose};
use super::order::{ADMISSION, Stage};
use super::planner::Planner;
use super::whole::{AddonPlan, Note, Plan};
use super::{controllers, ownership, rollback};
use crate::addon::channel::{DriftMode, did_you_mean};
use crate::addon::state::{Decrypted, InventoryEntry, LastApply, Role, State};
use crate::health;
use crate::k8s::api_error::Rejection;
use crate::k8s::metadata::Metadata;
use crate::k8s::object::ObjectId;

/// Whether the rest of the addon may be what fixes this, and so is applied all the same.
fn may_be_fixed_by_the_rest(error: &Unsendable, id: &ObjectId, addon: &AddonPlan) -> bool {
    match error {
        Unsendable::GroupUnavailable(_) => true,
        Unsendable::Unreadable(error) => error.rejection() == Rejection::WebhookDown,
        // An operator may make the CRD from something new, or bring it with its own upgrade.
        Unsendable::VersionNotServed { .. } | Unsendable::KindNotServed(..) => {
            let may_make_crd = |op: &ApplyOp| {
                op.change == Change::Create
                    || matches!(Stage::of(&op.object.id), Stage::Workload | Stage::Custom)
            };
            Stage::of(id) == Stage::Custom && addon.applies.iter().any(may_make_crd)
        }
        _ => false,
    }
}

pub(super) fn new_entry(desired: &DesiredObject, role: Role) -> InventoryEntry {
    let object = &desired.object;
    let has_ttl = || {
        object
            .value()
            .pointer("/spec/ttlSecondsAfterFinished")
            .is_some_and(Value::is_number)
    };
    InventoryEntry {
        object: object.id.clone(),
        version: object.version.clone(),
        resource: desired
            .resource()
            .map(|resource| resource.plural.clone())
            .unwrap_or_default(),
        role,
        expires: object.id.group_kind() == ("batch", "Job") && has_ttl(),
        decrypted: object.is_decrypted.then_some(Decrypted::Now),
        ..InventoryEntry::default()
    }
}

impl Planner<'_> {
    /// Whether the live object may hold a decrypted value, whichever addon has put it there.
    pub(super) fn was_decrypted(&self, id: &ObjectId) -> bool {
        let installed = self.pass.installation.addons.values();
        let is_absent =
            matches!(self.live.objects.get(id), Some(Ok(found)) if found.live().is_none());
        !is_absent
            && installed
                .filter_map(|it| it.state())
                .any(|it| it.is_decrypted(id))
    }

    /// The entry for an object that has yet to be applied, and so holds what it did.
    pub(super) fn unapplied_entry(
        &self,
        addon: &AddonPlan,
        desired: &DesiredObject,
        role: Role,
    ) -> InventoryEntry {
        let (id, mut entry) = (&desired.object.id, new_entry(desired, role));
        if self.was_decrypted(id) {
            entry.decrypted = Some(Decrypted::Now);
        }
        entry.decrypted = entry
            .decrypted
            .or(addon.state.entry(id).and_then(|it| it.decrypted));
        entry
    }

    pub(super) fn metadata(
        &self,
        desired: &DesiredObject,
    ) -> Result<Option<&Metadata>, Unsendable> {
        match (&desired.mapping, self.live.objects.get(&desired.object.id)) {
            (Mapping::Unknown(unavailable), _) => {
                Err(Unsendable::GroupUnavailable(unavailable.clone()))
            }
            (_, Some(Ok(found))) => Ok(found.live()),
            (_, Some(Err(error))) => Err(Unsendable::Unreadable(error.clone())),
            (_, None) => Err(Unsendable::NotRead),
        }
    }

    /// `None` for an object that is left as it is.
    pub(super) fn apply_op(
        &self,
        addon: &AddonPlan,
        desired: &DesiredObject,
        role: Role,
    ) -> Result<Option<ApplyOp>, Unsendable> {
        let (object, live) = (&desired.object, self.metadata(desired)?);
        match desired.sending {
            Sending::Never => return Ok(None),
            Sending::ToCreate(_) if live.is_some() => return Ok(None),
            Sending::Always | Sending::ToCreate(_) => {}
        }
        let resource = desired.resource().ok_or_else(|| match &desired.mapping {
            Mapping::NotServed(Some(served)) => Unsendable::VersionNotServed {
                wanted: object.version.clone(),
                served: served.clone(),
            },
            _ => Unsendable::KindNotServed(
                format!("{}/{}", object.id.group, object.version)
                    .trim_start_matches('/')
                    .to_owned(),
                did_you_mean(
                    &object.id.kind,
                    self.pass.discovery.kinds_in(&object.id.group),
                ),
            ),
        })?;
        let origin = live
            .map(|live| self.origin(addon, &object.id, live))
            .unwrap_or_default();
        let mut declared = object.clone();
        // Its diff, and a refusal, can show the old values as well as the new.
        declared.is_decrypted |= live.is_some() && self.was_decrypted(&object.id);
        let decrypted = match declared.is_decrypted {
            // An ignored field keeps its old value.
            true if object.is_decrypted || !desired.ignored.is_empty() => Some(Decrypted::Now),
            true if health::needs_content(&object.id, &[]) => Some(Decrypted::Earlier),
            _ => None,
        };
        Ok(Some(ApplyOp {
            handover: live.map(|live| Box::new(self.handover(addon, &declared, live))),
            object: controllers::as_sent(&declared, live, self.live_values(addon, &object.id)),
            resource: resource.clone(),
            served: matches!(desired.mapping, Mapping::Served(_)),
            change: live.map_or(Change::Create, |_| Change::Update),
            live: live.cloned(),
            entry: InventoryEntry {
                digest: Some(desired.digest()),
                found: origin.is_found,
                decrypted,
                ..new_entry(desired, role)
            },
            managers: origin.managers,
            ignored: desired.ignored.clone(),
            known_to_differ: true,
            diff: None,
            unchecked: None,
            purpose: Purpose::Declared,
        }))
    }

    pub(super) fn comparison(&self, entry: &InventoryEntry) -> Option<Comparison> {
        let compared = self.live.comparisons.get(&entry.object)?;
        Some(*compared.as_ref().unwrap_or(&Comparison::Inconclusive))
    }

    /// The entry as it stands for an object that a comparison found to match its manifest. Fields
    /// that are yet to be taken over make the next revision send it all the same.
    pub(super) fn verified(
        &self,
        addon: &AddonPlan,
        entry: &InventoryEntry,
        desired: &DesiredObject,
    ) -> Option<InventoryEntry> {
        let live = self.live.get(&entry.object)?;
        let is_known = entry.digest.is_some() || ownership::takeover(live).is_none();
        let is_ours = entry.is(live, addon.was_restored);
        (is_known && is_ours && self.comparison(entry)? == Comparison::Same).then(|| {
            InventoryEntry {
                // The old UID tells the next apply to take our fields back.
                uid: match ownership::remade_by(entry, live) {
                    Some(_) => entry.uid.clone(),
                    None => Some(live.uid.clone()),
                },
                digest: Some(desired.digest()),
                last_apply: Some(LastApply::of(live, entry.is_decrypted())),
                ..entry.clone()
            }
        })
    }

    /// Plans a new revision's objects. Returns whether the addon must not be written at all.
    pub fn plan_applies(
        &self,
        desired: &DesiredAddon,
        addon: &mut AddonPlan,
        plan: &mut Plan,
    ) -> bool {
        let (mut entries, mut errors) = (Vec::new(), Vec::new());
        for object in desired.objects() {
            let id = &object.object.id;
            let role = self.owners.role(desired, id);
            let (uid, found, fields) = addon
                .state
                .entry(id)
                .map(|it| (it.uid.clone(), it.found, it.fields.clone()))
                .unwrap_or_default();
            let unapplied = self.unapplied_entry(addon, object, role);
            let unconfirmed = InventoryEntry {
                uid,
                found,
                // An apply that is tried again has to know what has left the manifest.
                fields,
                unconfirmed: true,
                ..unapplied.clone()
            };
            // An owner that is waiting or paused leaves it to us to make the object at all.
            let owner_applies = self.owners.owner(id).is_some_and(DesiredAddon::applies_now);
            entries.push(match self.apply_op(addon, object, role) {
                Ok(Some(op)) if role == Role::Shared && (op.live.is_some() || owner_applies) => {
                    InventoryEntry {
found, ..unapplied
                    }
                }
                Ok(Some(op)) if addon.has_given_way_to_hook(desired, &op) => InventoryEntry {
                    uid: op.live.map(|live| live.uid),
                    found: op.entry.found, ..unapplied
                },
                Ok(Some(op)) => {
                    let found = op.entry.found;
                    self.apply_unless_unchanged(desired, object, op, addon)
                        .unwrap_or(InventoryEntry { found, ..unconfirmed })
                }
                Ok(None) => match self.live.get(id) {
                    Some(live) => leave_alone(object, live, unconfirmed, addon),
                    None => {
                        if let Some(user) = rollback::needs_secret(desired.objects(), id) {
                            let problem = RollbackError::SecretMissing(user.clone());
                            addon.errors.push(Error::of_object(&addon.key, id, problem));
                            return true;
                        }
                        let why = "it is missing, and the revision was saved without its values; make it again by hand";
                        plan.warnings.push(about(&addon.key, format!("{id}: {why}")));
                        continue;
                    }
                },
                Err(error) => {
                    errors.push((&object.object, error));
                    unconfirmed
                }
            });
        }
        replace_declared(addon.state_mut(), entries, desired.takes_from_history());
        let webhooks = desired
            .objects()
            .iter()
            .filter(|it| it.object.id.group == ADMISSION);
        let webhooks = webhooks.filter_map(|it| self.apply_op(addon, it, Role::Owned).ok()?);
        addon.webhooks = webhooks.collect();
        // A dependency or a hook may make the CRD.
        let comes_later = addon.is_waiting() || addon.has_hooks_first();
        let has_job_first = addon.job_before_objects().is_some();
        let is_unplanned = |error: &Unsendable, id: &ObjectId| match error {
            Unsendable::KindNotServed(..) => comes_later,
            Unsendable::VersionNotServed { .. } => has_job_first && Stage::of(id) == Stage::Custom,
            _ => false,
        };
        let is_blocked = addon.is_all_or_nothing()
            && errors.iter().any(|(object, error)| {
                !is_unplanned(error, &object.id)
                    && !may_be_fixed_by_the_rest(error, &object.id, addon)
            });
        for (object, error) in errors {
            match is_unplanned(&error, &object.id) {
                true => addon.notes.push((object.id.clone(), Note::Unplanned)),
                false => addon
                    .errors
                    .push(addon.error_at(object, addon.unsendable(error))),
            }
        }
        is_blocked
    }

    /// Adds the apply, or returns the inventory's entry if the object is known to be unchanged.
    fn apply_unless_unchanged(
        &self,
        desired: &DesiredAddon,
        object: &DesiredObject,
        mut op: ApplyOp,
        addon: &mut AddonPlan,
    ) -> Option<InventoryEntry> {
        let applied = desired
            .applied(&op.object.id)
            .filter(|entry| !self.owners.changes_hands(desired, entry))
            .filter(|_| !addon.is_overwritten_by_hook(&op));
        let Some(entry) = applied else {
            addon.keep_others_keys(&mut op);
            addon.applies.push(ApplyOp {
                known_to_differ: false,
                ..op
            });
            return None;
        };
        let (mode, live) = (desired.drift_mode(&self.pass.policy), op.live.as_ref());
        let drift = drift::detect(entry, live);
        let was_applied_again = live
            .zip(entry.last_apply.as_ref())
            .is_some_and(|(live, last)| last.is_superseded(live));
        // A revision is not applied while a part of it is missing. An edit stays unless asked for.
        let undoes = |drift: &Drift| {
            *drift == Drift::Deleted || mode == DriftMode::Correct || was_applied_again
        };
        let is_resalted = object.may_be_resalted(entry)
            && self.comparison(entry).is_some_and(|it| !it.may_differ());
        let is_sent = (entry.digest != op.entry.digest && !is_resalted)
            || self.comparison(entry).is_some_and(Comparison::may_differ)
            || live.is_some_and(Metadata::is_terminating)
            || self.live.fails_open(&entry.object)
            || drift.as_ref().is_some_and(undoes);
        op.known_to_differ =
            entry.digest.is_some() && self.comparison(entry) != Some(Comparison::Inconclusive);
        if let Some(drift) = drift.filter(|_| mode != DriftMode::Ignore) {
            addon.drift.push(Drifted {
                id: entry.object.clone(),
                drift,
                corrected: is_sent,
                preview: (!is_sent).then(|| op.clone()),
            });
        }
        if is_sent {
            addon.keep_others_keys(&mut op);
            addon.applies.push(op);
            return None;
        }
        Some(
            self.verified(addon, entry, object)
                .unwrap_or_else(|| entry.clone()),
        )
    }
}

/// The entry for an object that exists and is not sent. It has no digest and no fields, so no edit
/// of it is drift, and the next revision that may send it does.
fn leave_alone(
    desired: &DesiredObject,
    live: &Metadata,
    entry: InventoryEntry,
    addon: &mut AddonPlan,
) -> InventoryEntry {
    let before = addon.state.entry(&entry.object);
    let is_ours = before.map_or(live.may_be_ours(), |it| it.is(live, addon.was_restored));
    let why = match desired.sending {
        Sending::ToCreate(why) => {
            Some(why).filter(|_| before.and_then(|it| it.digest.clone()) != Some(desired.digest()))
        }
        Sending::Always | Sending::Never => {
            Some("it is left as it is, since the revision was saved without its values")
        }
    };
    if let Some(why) = why {
        addon
            .notes
            .push((entry.object.clone(), Note::LeftAlone(why.into())));
    }
    InventoryEntry {
        uid: is_ours.then(|| live.uid.clone()),
        unconfirmed: false,
        fields: Default::default(),
        ..entry
    }
}

/// Makes the inventory the union of `declared` and what it held before, so that no object is
/// forgotten whatever becomes of the pass. A rollback notes which leftovers it makes, as it prunes no others.
pub(super) fn replace_declared(
    state: &mut State,
    declared: Vec<InventoryEntry>,
    is_rollback: bool,
) {
    let before = std::mem::take(&mut state.inventory);
    state.set_inventory(declared);
    let dropped = before
        .into_iter()
        .filter(|entry| state.entry(&entry.object).is_none());
    let leftover = |entry: InventoryEntry| InventoryEntry {
        prune_is_due: entry.prune_is_due || (is_rollback && entry.is_declared()),
        role: Role::Leftover,
        digest: None,
        last_apply: None,
        ..entry
    };
    let mut entries: Vec<InventoryEntry> = dropped.map(leftover).collect();
    entries.append(&mut state.inventory);
    state.set_inventory(entries);
}

//! Renders a chart as Helm would install it and as Helm would upgrade to it, consistently.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;

use super::document::Document;
use super::fields::{align, align_lists};
use super::generated::{Settled, Triggers, settle};
use super::helm::{Operation, Output};
use super::outcome::{Outcome, generated_notes};
use super::target::{Target, defined_in};
use super::tools::RenderError;
use super::trust::{self, Faults, Holdings, Rules};
use super::variants;
use crate::addon::helm::CRDS_FOLDER_ANNOTATION;
use crate::addon::manifest::SkippedHook;
use crate::k8s::certificates::certificates_in;
use crate::k8s::object::ObjectId;

/// Two renders from the same inputs, which differ in what is generated.
struct Pair {
    first: Output,
    second: Vec<Document>,
}

/// A chart as a new cluster gets it.
pub struct Install<'a> {
    target: &'a Target<'a>,
    pair: Pair,
}

impl Pair {
    fn render(
        target: &Target,
        operation: Operation,
        existing: &[Document],
        first: Output,
    ) -> Result<Self, RenderError> {
        // A time shows as generated only if the clock has gone on.
        let into_second = Timestamp::now().subsec_nanosecond().unsigned_abs();
        std::thread::sleep(Duration::from_secs(1) - Duration::from_nanos(into_second.into()));
        let mut second = target.render(operation, existing)?.documents;
        align(&first.documents, &mut second, &[Document::is_same_object]);
        for (document, again) in first.documents.iter().zip(&mut second) {
            align_lists(document.value(), again.value_mut());
        }
        let kinds =
            |documents: &[Document]| Vec::from_iter(documents.iter().map(|it| it.id().kind));
        if kinds(&first.documents) != kinds(&second) {
            let why = "two renders give different objects, so the result cannot be pinned";
            return Err(RenderError::Refused(why.to_owned()));
        }
        Ok(Self { first, second })
    }

    fn settle(&self, earlier: &[Document], triggers: Triggers) -> (Settled, Rules) {
        let renders = [self.first.documents.as_slice(), &self.second];
        let settled = settle(renders, earlier, &self.first.given, triggers);
        let [first, second] = renders.map(|it| Holdings::of(it, &settled.documents));
        (settled, first.rules(&second))
    }
}

impl<'a> Install<'a> {
    /// Helm makes the CRDs in `crds/` first, so they are added to the target.
    pub fn render(target: &'a mut Target) -> Result<Self, RenderError> {
        let others = target.kinds.clone();
        target.kinds.extend(defined_in(&target.chart.crds()?));
        let mut first = target.render(Operation::Install, &[])?;
        let mut kinds = defined_in(first.documents.iter().filter(|it| it.is_from_crds_folder()));
        kinds.extend(others);
        if kinds != target.kinds {
            target.kinds = kinds;
            first = target.render(Operation::Install, &[])?;
        }
        let pair = Pair::render(target, Operation::Install, &[], first)?;
        Ok(Self { target, pair })
    }

    /// Adds the upgrade from `earlier` to this revision. With `now`, certificates that are about to
    /// expire are renewed.
    pub fn with_upgrade(
        &self,
        earlier: &[Document],
        revision: u64,
        triggers: Triggers,
        now: Option<Timestamp>,
    ) -> Result<Outcome, RenderError> {
        let (own, is_first) = (&self.pair.first.documents, earlier.is_empty());
        let earlier = &self.named_as_now(earlier);
        let before = if is_first { own } else { earlier };
        let triggers = if is_first { Triggers::Copied } else { triggers };
        let mut renewed = BTreeSet::new();
        loop {
            let existing = self.existing(before, &renewed);
            let operation = Operation::Upgrade(revision);
            let first = self
                .target
                .render(operation, &existing)
                .map_err(as_upgrade)?;
            let pair = Pair::render(self.target, operation, &existing, first)?;
            let mut kept = before.to_vec();
            for document in kept.iter_mut().filter(|it| renewed.contains(&it.id())) {
                trust::forget(document.value_mut());
            }
            let (upgrade, upgrade_rules) = pair.settle(&kept, triggers);
            let kept = [upgrade.documents.as_slice(), &kept].concat();
            let (install, install_rules) = self.pair.settle(&kept, Triggers::Copied);

            let [installed, upgraded] =
                [&install, &upgrade].map(|it| Holdings::of(&it.documents, &it.documents));
            let (mut faults, now) = (Faults::default(), now.filter(|_| !is_first));
            install_rules.check(&installed, now, &mut faults);
            install_rules.check(&upgraded, now, &mut faults);
            upgrade_rules.check(&upgraded, now, &mut faults);
            if !widen(&mut renewed, faults)? {
                let mut notes = generated_notes([&install, &upgrade], earlier);
                let mut outcome = Outcome::default();
                outcome.note_generated(&install);
                outcome.note_generated(&upgrade);
                outcome.documents = self.merge(install, upgrade, &existing, &mut notes)?;
                outcome.notes = [notes, lookup_notes(&pair.first)].concat();
                return Ok(outcome);
            }
        }
    }

    /// An object is the same whether or not the chart names the release's namespace for it.
    fn named_as_now(&self, earlier: &[Document]) -> Vec<Document> {
        let in_release = |mut id: ObjectId| {
            if id.namespace.is_empty() {
                id.namespace.clone_from(&self.target.release.namespace);
            }
            id
        };
        let ids = BTreeSet::from_iter(self.pair.first.documents.iter().map(Document::id));
        let mut earlier = earlier.to_vec();
        for document in earlier.iter_mut().filter(|it| !ids.contains(&it.id())) {
            let old = in_release(document.id());
            if let Some(id) = ids.iter().find(|id| in_release((*id).clone()) == old) {
                let named = json!({"metadata": {"namespace": id.namespace}});
                json_patch::merge(document.value_mut(), &named);
            }
        }
        earlier
    }

    /// What `lookup` finds. A new Secret is there already, so that a checksum of it is at once what
    /// every later render would give.
    fn existing(&self, before: &[Document], renewed: &BTreeSet<ObjectId>) -> Vec<Document> {
        let renders = self.pair.first.documents.iter().zip(&self.pair.second);
        let is_new_secret = |(it, again): &(&Document, &Document)| {
            it.id().is_secret()
                && it.value() != again.value()
                && certificates_in(it.value()).is_empty()
        };
        let secrets = renders.filter(is_new_secret).map(|(it, _)| it);
        let all = before.iter().chain(secrets);
        all.filter(|it| !renewed.contains(&it.id()))
            .cloned()
            .collect()
    }

    fn merge(
        &self,
        install: Settled,
        upgrade: Settled,
        existing: &[Document],
        notes: &mut Vec<String>,
    ) -> Result<Vec<Document>, RenderError> {
        let (mut install, mut upgrade) = (install.documents, upgrade.documents);
        for document in install.iter_mut().filter(|it| it.is_from_crds_folder()) {
            if document.id().is_crd() {
                document.annotate(CRDS_FOLDER_ANNOTATION, "true");
            }
            upgrade.push(document.clone());
        }
        let mut missing = variants::missing_from(&install, &upgrade);
        if !missing.is_empty() {
            // What a chart renders only while it is not there, every cluster needs.
            let again = self.target.render(Operation::Install, existing)?.documents;
            let first = &self.pair.first.documents;
            let gone = variants::missing_from(first, &again);
            missing.retain(|it| {
                existing.iter().any(|old| old.id() == it.id())
                    && gone.iter().any(|gone| gone.is_same_object(it))
            });
            upgrade.extend(missing.into_iter().cloned());
        }
        for document in install.iter().chain(&upgrade) {
            let note = SkippedHook::of(document.value(), 0)
                .map(|hook| format!("{} is left out: {hook}", hook.id));
            notes.extend(note.filter(|it| !notes.contains(it)));
        }
        Ok(variants::merged(install, upgrade))
    }
}

fn as_upgrade(error: RenderError) -> RenderError {
    match error {
        RenderError::Failed(..) => RenderError::Refused(format!(
            "the chart installs, but cannot be rendered as an upgrade, which a manifest has to be too: {error}"
        )),
        error => error,
    }
}

/// Adds the fewest objects whose certificates have to be new. Returns whether there were any.
fn widen(renewed: &mut BTreeSet<ObjectId>, faults: Faults) -> Result<bool, RenderError> {
    for objects in [&faults.outdated | &faults.unchained, faults.issuers.clone()] {
        if !objects.is_subset(renewed) {
            renewed.extend(objects);
            return Ok(true);
        }
    }
    let broken = &faults.unchained | &faults.issuers;
    match broken.is_empty() {
        true => Ok(false),
        false => Err(RenderError::Refused(format!(
            "the certificates in {} chain at an install and not at an upgrade; have the chart use cert-manager or an existing Secret",
            Vec::from_iter(broken.iter().map(ObjectId::to_string)).join(", ")
        ))),
    }
}

/// Helm itself looks for each object that it is about to make.
fn lookup_notes(output: &Output) -> Vec<String> {
    let is_own = |id: &ObjectId| {
        let mut own = output.documents.iter().map(Document::id);
        own.any(|it| it.kind == id.kind && it.name == id.name)
    };
    let note = |id: &ObjectId| {
        let what = match id.name.as_str() {
            "" => format!("every {}", id.kind),
            _ => id.to_string(),
        };
        format!(
            "the chart looks up {what}, and finds nothing: a render sees only the addon's own objects"
        )
    };
    let foreign = output.missed.iter().filter(|id| !is_own(id));
    foreign.map(note).collect()
}

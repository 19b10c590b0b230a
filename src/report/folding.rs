//! Finds the edits that several objects share, so that each is shown once.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::object_changes::{ChangeKind, ObjectChange};
use crate::plan::edits::Edit;

/// With fewer, an edit is easier to read beside the rest of its object's.
const MANY: usize = 3;

/// With more, it may be enough to count the objects of a kind.
const TOO_MANY_TO_NAME: usize = 10;

/// Edits that just these objects have.
pub struct Group<'a> {
    pub objects: Vec<&'a ObjectChange>,
    pub edits: Vec<&'a Edit>,
}

#[derive(Default)]
pub struct Folding<'a> {
    /// The largest first.
    pub groups: Vec<Group<'a>>,
    shared: HashSet<&'a Edit>,
}

/// Drift is no change that the addon makes, and so is kept apart.
fn may_fold(object: &ObjectChange) -> bool {
    matches!(object.change, ChangeKind::Update | ChangeKind::Recreate)
}

fn edits_of(object: &ObjectChange) -> &[Edit] {
    let edits = object.diff.as_ref().and_then(|it| it.edits());
    edits.map_or(&[], |it| &it.list)
}

impl<'a> Folding<'a> {
    pub fn of(objects: &'a [ObjectChange]) -> Self {
        let (mut holders, mut in_order) = (HashMap::<&Edit, Vec<usize>>::new(), Vec::new());
        let updates = objects.iter().enumerate();
        for (index, object) in updates.filter(|it| may_fold(it.1)) {
            for edit in edits_of(object).iter().filter(|it| it.is_whole) {
                let holders = holders.entry(edit).or_default();
                if holders.is_empty() {
                    in_order.push(edit);
                }
                holders.push(index);
            }
        }
        let mut folding = Self::default();
        let mut groups: BTreeMap<&[usize], Vec<&Edit>> = BTreeMap::new();
        for edit in in_order {
            let holders = &holders[edit];
            // CRDs come in pairs, for a namespace and for the cluster, with one long schema.
            let are_crds = holders.iter().all(|it| objects[*it].id.is_crd());
            let is_repeated = holders.windows(2).any(|it| it[0] == it[1]);
            if holders.len() >= if are_crds { 2 } else { MANY } && !is_repeated {
                groups.entry(holders).or_default().push(edit);
                folding.shared.insert(edit);
            }
        }
        let group = |(holders, edits): (&[usize], _)| Group {
            objects: holders.iter().map(|it| &objects[*it]).collect(),
            edits,
        };
        folding.groups = groups.into_iter().map(group).collect();
        folding
            .groups
            .sort_by_key(|it| std::cmp::Reverse(it.objects.len()));
        folding
    }

    /// The object's edits that no group shows.
    pub fn own_edits(&self, object: &'a ObjectChange) -> Vec<&'a Edit> {
        let is_shown = |edit| may_fold(object) && self.shared.contains(edit);
        edits_of(object)
            .iter()
            .filter(|it| !is_shown(*it))
            .collect()
    }

    /// Whether the groups show some of the object's edits.
    pub fn has(&self, object: &'a ObjectChange) -> bool {
        self.own_edits(object).len() < edits_of(object).len()
    }
}

impl Group<'_> {
    /// The objects by kind. Where only metadata changes, and does so in each of `all` the objects
    /// of a kind that change, those are counted and not named.
    pub fn names(&self, all: &[ObjectChange]) -> String {
        let mut kinds: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for ObjectChange { id, .. } in &self.objects {
            let name = [&id.namespace, "/", &id.name].concat();
            let names = kinds.entry(&id.kind).or_default();
            names.push(name.trim_start_matches('/').to_owned());
        }
        let may_count = self.objects.len() > TOO_MANY_TO_NAME
            && self.edits.iter().all(|it| it.is_of_metadata());
        let describe = |(kind, names): (&str, Vec<String>)| {
            let is_alike = |it: &&ObjectChange| may_fold(it) && it.id.kind == kind;
            match names.len() {
                count @ 2.. if may_count && count == all.iter().filter(is_alike).count() => {
                    format!("{count} of kind {kind}")
                }
                _ => format!("{kind} {}", names.join(", ")),
            }
        };
        Vec::from_iter(kinds.into_iter().map(describe)).join("; ")
    }
}

//! What every pass of a process works with, and what they remember from one to the next.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use super::load::Decrypted;
use crate::addon::channel::Entry;
use crate::addon::history::{HistoryEntry, Mark};
use crate::addon::overrides::Effect;
use crate::addon::record::AddonKey;
use crate::cluster::Cluster;
use crate::plan::Policy;
use crate::plan::error::{Error, Problem, Step};
use crate::plan::facts::Verdict;
use crate::report::snapshot::{AddonView, StatusSnapshot};
use crate::source::{Location, Sources};

pub struct Reconciler {
    pub cluster: Cluster,
    pub sources: Sources,
    pub channels: Vec<Location>,
    pub policy: Policy,
    /// This node, and the labels that it is to have.
    pub node: Option<(String, BTreeMap<String, String>)>,
    pub mode: Mode,
    /// The saved revision that each addon was last seen to run. It spares an idle pass a request.
    pub running: RefCell<HashMap<AddonKey, HistoryEntry>>,
    /// Each addon's last entry and manifest digest, and their effect. It spares an idle pass the
    /// manifest. It is never stored, as a digest of the overrides would give away a Secret's value.
    pub effects: RefCell<HashMap<AddonKey, (Entry, String, Effect)>>,
    pub decrypted: Rc<RefCell<Decrypted>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// A file that is for another cluster stops the whole pass.
    OneOff,
    /// Only that file fails, since a rebuilt cluster has a new UID and must still come up.
    Loop,
}

/// How much a plan asks of the API server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Reads alone, but for the dry runs that show what would be recreated or disowned.
    Outline,
    /// Dry runs of everything that would change, with their results.
    Diff,
    /// Dry runs of whatever could be left half changed.
    Apply,
}

impl Reconciler {
    pub(super) async fn label_node(&self) -> Result<(), Error> {
        if let Some((name, labels)) = &self.node {
            let labelled = self.cluster.label_node(name, labels).await;
            if labelled.map_err(Step::LabelNode(name.clone()).failed())? {
                tracing::info!("labelled Node {name}");
            }
        }
        Ok(())
    }

    /// Notes in their histories that these revisions have been seen Ready. That overwrites nothing,
    /// and so needs no Lease.
    pub async fn note_ready(&self, snapshot: &StatusSnapshot) {
        let unmarked = |addon: &AddonView| {
            let entry = self.running.borrow().get(&addon.key)?.clone();
            (!entry.is(Mark::SeenReady)
                && addon.protection.is_none()
                && addon.revision.as_ref() == Some(&entry.revision)
                && snapshot.verdict(&addon.key) == Verdict::Ready)
                .then_some(entry)
        };
        let mark = async |mut entry: HistoryEntry| {
            let edits = vec![Mark::SeenReady.set()];
            let marked = self.cluster.mark_revision(&entry, &edits).await;
            entry.edit(&edits);
            let mut running = self.running.borrow_mut();
            match marked {
                Ok(()) => drop(running.insert(entry.addon.clone(), entry)),
                Err(error) => {
                    running.remove(&entry.addon);
                    let problem = Problem::Request(Step::WriteHistory, error);
                    tracing::warn!("{}", Error::of_addon(&entry.addon, problem));
                }
            }
        };
        let entries = snapshot.addons.iter().filter_map(unmarked);
        self.cluster.each(entries, mark).await;
    }
}

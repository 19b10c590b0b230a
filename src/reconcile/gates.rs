//! Reads what decides whether an upgrade may begin: the clusters ahead, and what runs here.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::reader::Reader;
use crate::addon::history::Histories;
use crate::plan::facts::{AddonFacts, Facts};
use crate::plan::gates::Leader;
use crate::plan::leader::LeaderStatus;
use crate::source::Location;

/// A leader that is down must not hold up the rest of the pass, which may be a rollback.
const PATIENCE: Duration = Duration::from_secs(5);

impl Reader<'_> {
    /// Has each upgrade wait that may not begin yet. `histories` are read if they are needed.
    pub(super) async fn close_gates(&self, facts: &mut Facts, histories: &mut Option<Histories>) {
        loop {
            self.find_outdated(facts, histories).await;
            self.read_leaders(facts).await;
            let stepped = facts.close_gates(&self.leaders.borrow());
            if stepped.is_empty() {
                return facts.gate_dependents();
            }
            for position in stepped {
                let warning = self.find_effect(&mut facts.addons[position]).await;
                facts.pass.warnings.extend(warning);
            }
        }
    }

    /// Finds the addons whose running revision is not for this server. The channel's entry for it
    /// tells, or else the history.
    async fn find_outdated(&self, facts: &mut Facts, histories: &mut Option<Histories>) {
        let Facts { pass, addons } = facts;
        for addon in addons {
            let has_gates = |offer: &&crate::plan::facts::Offer| {
                offer.entry.gates != Default::default() || !offer.entry.depends_on.is_empty()
            };
            let Some(offer) = addon.gated_offer(pass).filter(has_gates) else {
                continue;
            };
            let listed = offer.previous.as_ref().map(|(entry, _)| entry);
            let mut fits = listed.map(|it| it.range.matches(&pass.server));
            fits = fits.or_else(|| self.saved_fits(addon, histories.as_ref(), &pass.server));
            if fits.is_none() && histories.is_none() && self.policy.history > 0 {
                *histories = self.cluster.histories().await.ok();
                fits = self.saved_fits(addon, histories.as_ref(), &pass.server);
            }
            addon.is_for_other_server = fits == Some(false);
        }
    }

    fn saved_fits(
        &self,
        addon: &AddonFacts,
        histories: Option<&Histories>,
        server: &semver::Version,
    ) -> Option<bool> {
        let staying = &addon.staying()?.revision;
        let known = self.reconciler.running.borrow();
        match known.get(&addon.key).filter(|it| it.revision == *staying) {
            Some(entry) => Some(entry.fits(server)),
            None => Some(histories?.of(&addon.key).last_of(staying)?.fits(server)),
        }
    }

    async fn read_leaders(&self, facts: &Facts) {
        let followed = facts.addons.iter().filter_map(|it| it.follows(&facts.pass));
        let mut keys: BTreeSet<_> = followed.flat_map(|(offer, it)| offer.leaders(it)).collect();
        keys.retain(|key| !self.leaders.borrow().contains_key(key));
        let read = keys.into_iter().map(async |key| {
            let leader = self.read_leader(&key.0, &key.1).await;
            self.leaders.borrow_mut().insert(key, leader);
        });
        futures::future::join_all(read).await;
    }

    async fn read_leader(&self, file: &str, status: &str) -> Leader {
        let channels = self.channels.borrow().clone();
        let at = match channels.iter().find(|it| it.recorded() == file) {
            Some(file) => file.of_status(status),
            None => Location::parse(status),
        };
        let name = at.as_ref().map(Location::to_string).unwrap_or_default();
        let read = async {
            let at = at.map_err(|error| error.to_string())?;
            let fetched = tokio::time::timeout(PATIENCE, self.reconciler.sources.fetch(&at)).await;
            let fetched = fetched.map_err(|_| format!("{at} gave none within {PATIENCE:?}"))?;
            let bytes = fetched.map_err(|error| error.to_string())?;
            LeaderStatus::parse(&bytes, Timestamp::now()).map_err(|why| format!("{at}: {why}"))
        };
        Leader {
            status: read.await,
            name,
        }
    }
}

//! Stores since when each addon has been Ready, for `status` and for the clusters that follow.

use std::cell::RefCell;
use std::collections::HashMap;

use jiff::Timestamp;

use crate::addon::record::AddonKey;
use crate::addon::track::Sighting;
use crate::cluster::Cluster;
use crate::report::snapshot::StatusSnapshot;

/// For each addon, what was stored when this runner last wrote, and what it wrote. The watches
/// take a moment to show a write, and it is not made twice meanwhile.
#[derive(Default)]
pub struct Sightings(RefCell<HashMap<AddonKey, (Option<Sighting>, Sighting)>>);

impl Sightings {
    /// A sighting overwrites nothing else, and so needs no Lease.
    pub async fn store(&self, cluster: &Cluster, snapshot: &StatusSnapshot) {
        let mut written = self.0.take();
        written.retain(|key, (before, _)| {
            let mut addons = snapshot.addons.iter();
            addons.any(|it| it.key == *key && it.sighting == *before)
        });
        let changed = snapshot.addons.iter().filter_map(|addon| {
            let stored = written.get(&addon.key).map(|(_, sighting)| sighting);
            let stored = stored.or(addon.sighting.as_ref())?;
            let ready_since = match stored.ready_since {
                Some(_) if snapshot.settled && addon.has_surely_failed() => None,
                None if snapshot.verdict(&addon.key).works() => Some(Timestamp::now()),
                _ => return None,
            };
            let sighting = Sighting {
                ready_since,
                ..stored.clone()
            };
            Some((addon, sighting))
        });
        let write = async |(addon, sighting): (&crate::report::snapshot::AddonView, Sighting)| {
            let stored = cluster.write_sighting(&addon.key, &sighting).await;
            if let Err(error) = &stored {
                let name = &addon.key.name;
                tracing::warn!("cannot store since when addon {name:?} is Ready: {error}");
            }
            stored.ok()?;
            Some((addon.key.clone(), (addon.sighting.clone(), sighting)))
        };
        let stored = cluster.each(Vec::from_iter(changed), write).await;
        written.extend(stored.into_iter().flatten());
        self.0.replace(written);
    }
}

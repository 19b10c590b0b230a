//! What a plan rests on that another runner could change. A plan that is made while the Lease is
//! being taken is carried out only if all of this reads the same under the Lease.

use std::time::{Duration, Instant};

use bytes::Bytes;

use super::gather::Offers;
use super::reader::Reader;
use super::replay;
use crate::addon::history::Histories;
use crate::addon::installed::Installation;
use crate::source::Location;

/// After a slow download, a window may have closed, or a leader rolled back.
const FRESH_FOR: Duration = Duration::from_secs(5);

pub struct Basis {
    installation: Installation,
    histories: Histories,
    files: Vec<(Location, Bytes)>,
    read_at: Instant,
}

impl Installation {
    fn is_as(&self, earlier: &Self) -> bool {
        let mut pairs = self.addons.iter().zip(&earlier.addons);
        self.addons.len() == earlier.addons.len()
            && pairs.all(|((key, now), (earlier_key, earlier))| {
                (key, &now.head.version, &now.seen, now.paused)
                    == (
                        earlier_key,
                        &earlier.head.version,
                        &earlier.seen,
                        earlier.paused,
                    )
                    && now.lifecycle == earlier.lifecycle
            })
            && (&self.namespaces, &self.accepted) == (&earlier.namespaces, &earlier.accepted)
    }
}

impl Reader<'_> {
    /// `None` if the plan has to wait for the Lease, as when that is needed to store a signed file,
    /// or when an unpinned manifest is too large to be read again beside the plan.
    pub fn basis(&self, offers: &Offers, read_at: Instant) -> Option<Basis> {
        let pass = &offers.facts.pass;
        let may_begin = self.cluster.lease_looks_free()
            && pass.all_channels_loaded
            && !replay::has_newer_file(pass);
        Some(Basis {
            histories: offers.histories.clone().filter(|_| may_begin)?,
            installation: pass.installation.clone(),
            files: self.loader.unpinned_files()?,
            read_at,
        })
    }

    pub async fn still_holds(&self, basis: Basis) -> bool {
        let is_same = async |(at, bytes): (Location, Bytes)| {
            let now = self.reconciler.sources.fetch_unverified(&at).await;
            now.is_ok_and(|now| now == bytes)
        };
        let (installation, histories, files) = futures::join!(
            self.cluster.installation(),
            self.cluster.histories(),
            self.cluster.each(basis.files, is_same)
        );
        installation.is_ok_and(|now| now.is_as(&basis.installation))
            && histories.is_ok_and(|now| now == basis.histories)
            && !files.contains(&false)
            && basis.read_at.elapsed() < FRESH_FOR
    }
}

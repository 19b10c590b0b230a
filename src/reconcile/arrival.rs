//! Finds out whether a revision comes as an install, where the lifecycle cannot tell.

use std::collections::BTreeSet;

use super::helm;
use super::reader::Reader;
use crate::addon::helm::Release;
use crate::k8s::api_error::{ApiError, Rejection};
use crate::plan::error::{Error, Problem, Step};
use crate::plan::facts::{AddonFacts, Facts, PassFacts};
use crate::plan::live::{Lookup, Lookups};
use crate::plan::object::Mapping;
use crate::plan::resolve::resolve_one;

impl Reader<'_> {
    /// The histories must have been read.
    pub(super) async fn settle_arrivals(&self, facts: &mut Facts) -> Result<(), Error> {
        if facts.addons.iter().any(AddonFacts::may_follow_helm) {
            self.need_discovery(&mut facts.pass).await?;
        }
        let pass = &facts.pass;
        let settle = async |addon: &mut AddonFacts| {
            if addon.may_follow_helm() {
                match self.has_helm_release(addon, pass).await {
                    Ok(found) => addon.has_helm_release = found,
                    Err(error) => addon.fail(Problem::Request(Step::FindRelease, error)),
                }
            }
            addon.select_objects();
        };
        self.cluster.each(&mut facts.addons, settle).await;
        Ok(())
    }

    /// Helm's annotations outlast a release, so only its storage can say that there is one.
    async fn has_helm_release(
        &self,
        addon: &AddonFacts,
        pass: &PassFacts,
    ) -> Result<bool, ApiError> {
        let Some(manifest) = addon.offer.as_ref().and_then(|it| it.manifest.as_ref()) else {
            return Ok(false);
        };
        let mut manifest = manifest.of_either_arrival();
        resolve_one(&addon.key, &mut manifest, [&pass.discovery; 3]);
        let namespaces = &pass.installation.namespaces;
        let may_exist = manifest.objects.iter().filter(|it| {
            let namespace = &it.object.id.namespace;
            matches!(it.mapping, Mapping::Served(_))
                && (namespace.is_empty() || namespaces.contains(namespace))
        });
        let lookups: Lookups = may_exist
            .map(|it| (it.object.id.clone(), Lookup::at(&it.object.version)))
            .collect();
        let (mut releases, mut unread) = (BTreeSet::new(), None);
        for (id, observed) in self.cluster.observe(&pass.discovery, &lookups).await {
            match observed {
                Ok(observed) => {
                    // Many charts bring the same CRD or Namespace.
                    let is_shared = id.is_crd() || id.is_namespace();
                    let release = observed.live().and_then(Release::of);
                    releases.extend(release.filter(|it| !is_shared || it.name == addon.key.name));
                }
                Err(error) if error.rejection() == Rejection::Transient => unread = Some(error),
                // The plan reports it, and the install may be what mends it.
                Err(_) => {}
            }
        }
        for release in &releases {
            match helm::read_one(self.cluster, release).await {
                Ok(None) => {}
                Err(error) if error.rejection() == Rejection::Transient => unread = Some(error),
                // Where Helm's records are closed to us, its annotations are all that there is.
                Ok(Some(_)) | Err(_) => return Ok(true),
            }
        }
        unread.map_or(Ok(false), Err)
    }
}

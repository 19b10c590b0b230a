//! The lowest version of a chart that works before and after an upgrade of Kubernetes.

use std::collections::BTreeSet;
use std::path::Path;

use semver::Version;

use super::catalog::{Listing, Release};
use super::newer::{Age, Policy, Subject};
use super::report::Row;
use crate::addon::recipe::HelmRecipe;
use crate::authoring::compatibility::{Obstacle, chart_allows, obstacle};
use crate::authoring::render::Trial;
use crate::k8s::discovery::ApiResource;

pub struct Search<'a> {
    pub subject: Subject<'a>,
    /// The versions of Kubernetes on which it has to work.
    pub sides: Vec<Version>,
    pub folder: &'a Path,
    /// The kinds that the channel's other addons define.
    pub kinds: BTreeSet<ApiResource>,
}

enum Verdict {
    /// When it is rendered for this version of Kubernetes.
    Works(Version),
    Fails,
    NotRendered(String),
}

impl Search<'_> {
    /// It starts at the entry's own version, which may choose other APIs for a newer server.
    pub async fn run(
        &self,
        listing: &Listing,
        policy: &Policy,
        row: &mut Row,
    ) -> Result<(), String> {
        let current = &self.subject.current;
        let (mut not_rendered, mut too_young) = (None, None);
        for release in listing
            .find(current)
            .into_iter()
            .chain(listing.after(current))
        {
            let Some(details) = listing.details(release).await? else {
                continue;
            };
            if !self
                .sides
                .iter()
                .all(|it| chart_allows(&details.kube_version, it))
            {
                continue;
            }
            let is_own = release.version.cmp_precedence(current).is_eq();
            if !is_own && matches!(policy.age(&details), Age::TooYoung) {
                too_young = too_young.or(policy.objection(current, release, &details));
                continue;
            }
            let mut step = self.subject.step(release, &details);
            if is_own {
                step.chart = None;
            }
            let server =
                match self.attempt(release, step.chart.as_deref(), &details.kube_version)? {
                    Verdict::Works(server) => server,
                    Verdict::Fails => continue,
                    Verdict::NotRendered(why) => {
                        not_rendered.get_or_insert((&release.text, why));
                        continue;
                    }
                };
            row.lowest = Some(release.text.clone());
            if self.subject.server().as_ref() != Some(&server) {
                row.notes.push(format!(
                    "{} works when it is rendered with --kube-version {server}",
                    release.text
                ));
                step.kube_version = Some(server);
            }
            match policy
                .objection(current, release, &details)
                .filter(|_| !is_own)
            {
                Some(objection) => row.notes.push(objection),
                None => row.update = Some(step),
            }
            row.notes.extend(too_young);
            if let Some((version, why)) = not_rendered {
                tracing::warn!("addon {:?}: {version} cannot be rendered: {why}", row.name);
                row.notes.push(format!(
                    "{version} cannot be rendered with the entry's values"
                ));
            }
            return Ok(());
        }
        if let Some((version, why)) = not_rendered {
            return Err(format!(
                "no version is known to work, and {version} cannot be rendered: {why}"
            ));
        }
        let sides = Vec::from_iter(self.sides.iter().map(|it| format!("1.{}", it.minor)));
        let scope = if too_young.is_some() {
            "version that is old enough"
        } else {
            "published version"
        };
        row.notes.push(format!(
            "no {scope} works on Kubernetes {}",
            sides.join(" and ")
        ));
        row.notes.extend(too_young);
        Ok(())
    }

    fn attempt(
        &self,
        release: &Release,
        chart: Option<&str>,
        kube_version: &str,
    ) -> Result<Verdict, String> {
        let Subject { entry, recipe, .. } = self.subject;
        tracing::info!("addon {:?}: trying {}", entry.name, release.text);
        let recipe = HelmRecipe {
            chart: chart.unwrap_or(&recipe.chart).to_owned(),
            version: release.text.clone(),
            ..recipe.clone()
        };
        let mut trial = Trial::fetch(&recipe, self.folder).map_err(|error| error.to_string())?;
        let mut servers = Vec::from_iter(self.subject.server());
        servers.retain(|it| chart_allows(kube_version, it) && !self.sides.contains(it));
        servers.extend(self.sides.iter().cloned());
        // What the entry is rendered for stays if it can.
        servers.sort_by_key(|it| Some(it) != self.subject.server().as_ref());
        let (mut error, mut was_rendered) = (None, false);
        for server in servers {
            match trial.kinds_used(&entry.name, &entry.namespace, &server, &self.kinds) {
                Ok(Some(used)) if used.iter().all(|(api, kind)| self.is_served(api, kind)) => {
                    return Ok(Verdict::Works(server));
                }
                Ok(_) => was_rendered = true,
                Err(why) => error = Some(why.to_string()),
            }
        }
        let error = error.filter(|_| !was_rendered);
        Ok(error.map_or(Verdict::Fails, Verdict::NotRendered))
    }

    fn is_served(&self, api_version: &str, kind: &str) -> bool {
        let mut obstacles = self.sides.iter().map(|it| obstacle(api_version, kind, it));
        !obstacles.any(|it| matches!(it, Some(Obstacle::Unserved { .. })))
    }
}

//! Whether the clusters that an entry is meant for would choose it.

use super::AddArgs;
use crate::addon::channel::{Entry, choose};
use crate::authoring::{self, NewEntry, is_chosen};
use crate::cli::exit::CommandError;
use crate::cli::rendering::about;

impl AddArgs {
    /// Refuses an entry that no cluster would get, and an update that would not reach exactly the
    /// clusters of the entry that it succeeds.
    pub(super) fn check_choice(
        &self,
        before: &[Entry],
        after: &[Entry],
        new: &NewEntry,
    ) -> Result<(), CommandError> {
        let Some(added) = after
            .iter()
            .rfind(|it| new.is_same_version(it) && it.manifest == new.manifest)
        else {
            return Ok(());
        };
        if let Some(old) = self.succeeds.and_then(|it| before.get(it)) {
            if authoring::stretches(after)
                .iter()
                .any(|it| is_chosen(before, old, it) != is_chosen(after, added, it))
            {
                return Err(about(
                    &new.name,
                    "other clusters would get it than get the current entry; edit `source.helm.version` by hand, and run `channels render channel`",
                ));
            }
            return Ok(());
        }
        let is_only_pinned = after.len() == before.len() && self.manifest.is_some();
        if is_only_pinned || authoring::is_ever_chosen(after, added) {
            return Ok(());
        }
        let servers = authoring::stretches(after)
            .into_iter()
            .filter(|it| added.range.matches(it));
        let mut chosen = servers.flat_map(|it| choose(after, &it));
        let Some(higher) = chosen.find(|it| it.is_same_addon(added)) else {
            return Ok(());
        };
        let (name, to, version) = (&new.name, &self.to, &higher.version);
        Err(about(
            name,
            format!(
                "no cluster would get {}, since the channel has {version} and the highest version is chosen. To go back, {}run `channels remove addon {name} --from {to} --version {version}`; for other clusters, give --kubernetes-version",
                new.version,
                if after.len() > before.len() {
                    "first "
                } else {
                    ""
                },
            ),
        ))
    }
}

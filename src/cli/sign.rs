//! `sign channel`.

use std::path::Path;

use clap::Args;
use jiff::Timestamp;

use super::authoring::{failure, local, save};
use super::exit::{CommandError, Finished};
use crate::addon::channel::{self, Diagnostic, Entry, Parsed};
use crate::authoring::git::Checkout;
use crate::authoring::signing;
use crate::k8s::text::printable;
use crate::reconcile::load::{Loader, manifest_location};
use crate::reconcile::trust::unpinned;
use crate::signature::{Statement, unsigned};
use crate::sops::{Access, is_ciphertext};
use crate::source::{Location, Sources};
use crate::yaml;

/// Sign a channel or an overrides file, for runners that have --trust
///
/// It runs your `ssh-keygen` or `cosign`, and appends the signature as comments. It calls no public service.
#[derive(Args, Debug)]
#[command(
    after_help = "Examples:\n  channels sign channel channel.yaml --key ~/.ssh/id_ed25519\n  channels sign channel channel.yaml --key cosign.key"
)]
pub struct SignArgs {
    /// The channel's path
    file: String,
    /// A private key of OpenSSH or cosign; an OpenSSH public key whose private half is in the agent; or env://NAME for cosign
    #[arg(long, value_name = "KEY", allow_hyphen_values = true)]
    key: String,
}

/// Its `metadata.name`, or else the name of its file.
fn name_of(text: &str, path: &Path) -> String {
    let root = yaml::trees(text).next().and_then(Result::ok);
    let name = root
        .as_ref()
        .and_then(|it| it.field("metadata")?.value.field("name")?.value.text());
    let name = name.filter(|it| !it.is_empty() && !is_ciphertext(it.as_bytes()));
    name.map_or_else(
        || {
            path.file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned()
        },
        str::to_owned,
    )
}

/// Where the manifests are. A hash that is stale is refused too, if the file is on this machine.
async fn pinned_manifests(
    entries: &[Entry],
    channel: &Location,
    sources: &Sources,
) -> Result<Vec<Location>, CommandError> {
    let file = channel.shown();
    let problems: Vec<Diagnostic> = entries.iter().filter_map(unpinned).collect();
    if !problems.is_empty() {
        return Err(failure(&file, &problems));
    }
    let (loader, mut manifests) = (Loader::new(sources, None), Vec::new());
    for entry in entries {
        let at = manifest_location(channel, entry)?;
        if at.path().is_some_and(Path::is_file)
            && let Err(error) = loader.check_hash(&at, &entry.manifest_hash).await
        {
            return Err(CommandError(
                error.messages(&at.shown(), &file, entry).join("\n"),
            ));
        }
        manifests.push(at);
    }
    Ok(manifests)
}

impl SignArgs {
    pub async fn run(self, sources: &Sources) -> Result<Finished, CommandError> {
        let (location, path) = local(&self.file)?;
        let (file, content) = (location.shown(), unsigned(&sources.fetch(&location).await?));
        let text = str::from_utf8(&content).map_err(|_| {
            CommandError(format!(
                "{file} is not UTF-8, and only that can be signed; save it so"
            ))
        })?;
        let entries = match channel::parse_by(&content, &Access::StandIns) {
            Ok(Parsed::Channel(channel)) => channel.entries,
            Ok(Parsed::Manifest) => Vec::new(),
            Err(problems) => return Err(failure(&file, &problems)),
        };
        let manifests = pinned_manifests(&entries, &location, sources).await?;
        let published = Vec::from_iter(
            manifests
                .iter()
                .chain([&location])
                .filter_map(Location::path),
        );
        let checkout = Checkout::of(path.parent().unwrap_or(&path));
        let statement = Statement {
            channel: name_of(&yaml::decode(&content).unwrap_or_default(), &path),
            time: Timestamp::now(),
            is_dirty: checkout.as_ref().is_some_and(|it| it.is_dirty(&published)),
            commit: checkout.map(|it| it.commit).unwrap_or_default(),
        };
        let signed = signing::sign(&statement.message(text), &self.key).map_err(|error| {
            CommandError(Vec::from_iter(error.to_string().lines().map(printable)).join("\n"))
        })?;
        save(&path, signed.as_bytes())?;

        let mut stdout = format!("Signed {file} as the channel {:?}", statement.channel);
        if let Some(commit) = statement.commit.get(..12) {
            stdout += &format!(", at the commit {commit}");
        }
        if statement.is_dirty {
            stdout += " with changes that are not committed";
        }
        stdout.push('\n');
        Ok(Finished { stdout, code: 0 })
    }
}

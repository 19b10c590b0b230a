//! Fails each signed file that is older than the last from its URL, or is another channel's.

use jiff::Timestamp;

use super::writer::Writer;
use crate::addon::accepted::{Accepted, AcceptedFiles, Freshness, Refusal};
use crate::plan::facts::PassFacts;
use crate::plan::select::LoadedChannel;
use crate::signature::Signed;

fn accepted(url: &str, signed: &Signed) -> Accepted {
    Accepted {
        url: url.to_owned(),
        channel: signed.channel.clone(),
        time: signed.time,
    }
}

fn signed_file(channel: &LoadedChannel) -> Option<Accepted> {
    let signed = channel.signature.as_ref();
    let signed = signed.filter(|_| channel.errors.is_empty())?;
    Some(accepted(&channel.url, signed))
}

fn freshness(file: &Accepted, known: &AcceptedFiles) -> Result<Freshness, Refusal> {
    file.check(known.before(file), Timestamp::now())
}

pub fn has_older_file(channels: &[LoadedChannel], known: &AcceptedFiles) -> bool {
    let mut files = channels.iter().filter_map(signed_file);
    files.any(|file| matches!(freshness(&file, known), Err(Refusal::Older { .. })))
}

/// Whether the cluster has yet to remember one of the files that were loaded.
pub fn has_newer_file(pass: &PassFacts) -> bool {
    let mut files = pass.signatures.iter().map(|(url, it)| accepted(url, it));
    files.any(|file| freshness(&file, &pass.installation.accepted) != Ok(Freshness::Same))
}

/// With a writer, each newer file is stored too, and fails if that cannot be done.
pub async fn check(channels: &mut [LoadedChannel], known: &AcceptedFiles, writer: Option<&Writer>) {
    let check = async |channel: &mut LoadedChannel| {
        let Some(file) = signed_file(channel) else {
            return;
        };
        let checked = match writer {
            Some(writer) => writer.accept(&file, known.before(&file).cloned()).await,
            None => Ok(freshness(&file, known)),
        };
        let name = &channel.file;
        match checked {
            Ok(Ok(Freshness::Same | Freshness::Newer)) => {}
            Ok(Ok(Freshness::Corrects(last))) => channel.warn(format!(
                "{name} was signed at {}, and is accepted although the cluster remembers {last}, since that is far ahead of this runner's clock",
                file.time
            )),
            Ok(Err(refusal)) => channel.fail(format!("{name} {refusal}")),
            Err(error) => channel.fail(format!(
                "{name} is not applied, since an older file could follow it while {} cannot be written: {error}",
                file.id()
            )),
        }
    };
    futures::future::join_all(channels.iter_mut().map(check)).await;
}

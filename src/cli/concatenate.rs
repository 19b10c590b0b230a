//! Joins manifests into the one file that an entry can name.

use std::path::{Path, PathBuf};

use super::authoring::failure;
use super::exit::CommandError;
use crate::addon::channel::Entry;
use crate::addon::manifest;
use crate::addon::overrides::values::with_stand_ins;
use crate::authoring::render::HEADER;
use crate::source::{Location, Sources};

/// The manifests of a directory as one file, in the order of their names.
pub async fn concatenated(
    folder: &Path,
    sources: &Sources,
    before: &Entry,
) -> Result<String, CommandError> {
    let mut files = folder
        .read_dir()?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<PathBuf>>>()?;
    files.retain(|file| {
        file.is_file()
            && file.extension().is_some_and(|it| {
                ["yaml", "yml", "json"]
                    .iter()
                    .any(|known| it.eq_ignore_ascii_case(known))
            })
    });
    files.sort();
    let mut text = HEADER.to_owned();
    for file in files {
        let at = Location::parse(&file.to_string_lossy())?;
        text += &as_documents(&sources.fetch(&at).await?, &at.shown(), before)?;
    }
    Ok(text)
}

/// A manifest in a form that can follow another in one file.
pub fn as_documents(bytes: &[u8], file: &str, before: &Entry) -> Result<String, CommandError> {
    if crate::sops::is_encrypted(bytes) {
        return Err(CommandError(format!(
            "{file} is encrypted, and its MAC would not hold in a copy; make that file an addon, with --manifest FILE"
        )));
    }
    manifest::parse_with(bytes, &with_stand_ins(&before.values))
        .map_err(|problems| failure(file, &problems))?;
    let text = crate::yaml::decode(bytes).map_err(|error| failure(file, &[error.into()]))?;
    Ok(match text.trim_start().starts_with('{') {
        // Objects of a JSON stream need no separator, and documents of YAML do.
        true => crate::yaml::documents(bytes)
            .flatten()
            .map(|it| format!("---\n{}", crate::k8s::text::yaml(&it.value)))
            .collect(),
        false => format!(
            "---\n{}{}",
            text.strip_prefix("---\n").unwrap_or(&text),
            if text.ends_with('\n') { "" } else { "\n" }
        ),
    })
}

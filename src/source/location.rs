//! Where a channel or a manifest is.

use std::fmt;
use std::path::{Component, Path, PathBuf};

use percent_encoding::percent_decode_str;
use url::Url;

use super::error::SourceError;
use super::oci::{ArtifactFile, ReferenceError};
use super::store::{StoredObject, UrlError};
use crate::k8s::redact;

/// A valid place to read from. `Display` and `Debug` show no credential.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Location {
    url: Url,
    place: Place,
    recorded: String,
    /// Where the file that this one stands for is published.
    published: Option<Box<Location>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Place {
    File(PathBuf),
    Web,
    Store(StoredObject),
    Artifact(Box<ArtifactFile>),
}

impl Location {
    /// A URL, or a plain path, which is made absolute.
    pub fn parse(argument: &str) -> Result<Location, SourceError> {
        match scheme_and_rest(argument) {
            None => Location::of_path(Path::new(argument)),
            // To kOps, what follows `file://` is a path, so `file://channel.yaml` is relative.
            Some((scheme, path)) if scheme.eq_ignore_ascii_case("file") => {
                let path = path
                    .strip_prefix("localhost")
                    .filter(|rest| rest.starts_with('/'))
                    .unwrap_or(path);
                let path = percent_decode_str(path).decode_utf8_lossy();
                let recorded = redact::recorded(argument);
                Ok(Location {
                    recorded,
                    ..Location::of_path(Path::new(&*path))?
                })
            }
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("oci") => {
                Location::of_artifact(ArtifactFile::parse(rest))
            }
            Some((scheme, _)) => {
                // Where a URL cannot be parsed there is no telling which part is its password.
                let url = Url::parse(argument).map_err(|error| {
                    SourceError(format!("the {scheme} URL is not valid: {error}"))
                })?;
                Location::of_url(url, Some(argument))
            }
        }
    }

    /// A channel entry's `manifest`, which may be relative to this, the channel's location.
    pub fn join(&self, manifest: &str) -> Result<Location, SourceError> {
        if let Place::Artifact(channel) = &self.place
            && Url::parse(manifest) == Err(url::ParseError::RelativeUrlWithoutBase)
        {
            let file = channel
                .join(manifest)
                .map_err(|why| SourceError(format!("the manifest's URL is not valid: {why}")))?;
            return Location::of_artifact(Ok(file));
        }
        if scheme_and_rest(manifest).is_some_and(|(scheme, _)| scheme.eq_ignore_ascii_case("oci")) {
            return Location::parse(manifest);
        }
        let url = (self.url.join(manifest))
            .map_err(|error| SourceError(format!("the manifest's URL is not valid: {error}")))?;
        if url.scheme() != "file" {
            return Location::of_url(url, None);
        }
        if !matches!(self.place, Place::File(_)) {
            return Err(SourceError(format!(
                "a channel from the network cannot name the local file {} as a manifest",
                url.path()
            )));
        }
        match scheme_and_rest(manifest) {
            Some(_) => Location::parse(manifest),
            None => Location::of_url(url, None),
        }
    }

    /// The `status` of a `follow` in this file. Nothing of it is applied or quoted, so unlike a
    /// manifest it may be a local file wherever this one is.
    pub fn of_status(&self, status: &str) -> Result<Location, SourceError> {
        match scheme_and_rest(status) {
            Some(_) => Location::parse(status),
            None => self.published.as_deref().unwrap_or(self).join(status),
        }
    }

    /// Has a cluster take this file for the one at `url`. It and its manifests are still read here.
    pub fn publish_at(&mut self, url: Location) {
        self.recorded = url.recorded();
        self.published = Some(Box::new(url));
    }

    pub fn is_stand_in(&self) -> bool {
        self.published.is_some()
    }

    /// A file under the working directory is named from there, as compilers do.
    pub fn shown(&self) -> String {
        let here = std::env::current_dir().ok();
        let relative = here.and_then(|here| self.path()?.strip_prefix(here).ok());
        relative.map_or_else(
            || self.to_string(),
            |path| crate::k8s::text::printable(&path.to_string_lossy()).into_owned(),
        )
    }

    /// The text that kOps would put in a record, without credentials.
    pub fn recorded(&self) -> String {
        self.recorded.clone()
    }

    /// What kOps names a bare manifest after, which is for hashing and never for showing.
    pub fn with_credentials(&self) -> &str {
        if let Some(published) = &self.published {
            return published.with_credentials();
        }
        let has_any = self.url.query().is_some()
            || !self.url.username().is_empty()
            || self.url.password().is_some();
        if has_any {
            self.url.as_str()
        } else {
            &self.recorded
        }
    }

    /// The absolute path, if this is a local file.
    pub fn path(&self) -> Option<&Path> {
        match &self.place {
            Place::File(path) => Some(path),
            _ => None,
        }
    }

    pub(super) fn place(&self) -> &Place {
        &self.place
    }

    /// With its credentials, so not for showing.
    pub(super) fn url(&self) -> &Url {
        &self.url
    }

    fn of_path(path: &Path) -> Result<Location, SourceError> {
        let unusable = |why: String| SourceError(format!("cannot read {path:?}: {why}"));
        let path = absolute(path).map_err(|error| unusable(error.to_string()))?;
        let url = Url::from_file_path(&path).map_err(|()| unusable("it is not a path".into()))?;
        Ok(Location {
            recorded: url.to_string(),
            url,
            place: Place::File(path),
            published: None,
        })
    }

    fn of_artifact(file: Result<ArtifactFile, ReferenceError>) -> Result<Location, SourceError> {
        let invalid = |why: String| SourceError(format!("the oci URL is not valid: {why}"));
        let file = file.map_err(|why| invalid(why.to_string()))?;
        let recorded = file.to_string();
        Ok(Location {
            url: Url::parse(&recorded).map_err(|why| invalid(why.to_string()))?,
            place: Place::Artifact(Box::new(file)),
            recorded,
            published: None,
        })
    }

    fn of_url(url: Url, as_given: Option<&str>) -> Result<Location, SourceError> {
        // `as_given` is split by simpler rules than `url` was, so it may have kept a login.
        let has_no_login = |text: &String| {
            Url::parse(text).is_ok_and(|url| url.username().is_empty() && url.password().is_none())
        };
        let recorded = (as_given.map(redact::recorded).filter(has_no_login))
            .unwrap_or_else(|| redact::recorded(url.as_str()));
        let place = match url.scheme() {
            "file" => url
                .to_file_path()
                .map(Place::File)
                .map_err(|()| UrlError::OtherHost),
            "http" | "https" => Ok(Place::Web),
            // A well-formed one never comes this way.
            "oci" => return Location::of_artifact(Err(ReferenceError::Form)),
            _ => StoredObject::at(&url).map(Place::Store),
        };
        match place {
            Ok(place) => Ok(Location {
                url,
                place,
                recorded,
                published: None,
            }),
            Err(why) if url.has_host() => {
                Err(SourceError(format!("cannot read {recorded}: {why}")))
            }
            Err(why) => Err(SourceError(format!("the URL is not valid: {why}"))),
        }
    }
}

fn scheme_and_rest(text: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = text.trim_start().split_once("://")?;
    let in_a_scheme = |c: char| c.is_ascii_alphanumeric() || matches!(c, '+' | '-' | '.');
    scheme.chars().all(in_a_scheme).then_some((scheme, rest))
}

/// Absolute and free of `..`, which after a link means one thing in a path and another in a URL.
/// Other links stay: in a mounted ConfigMap they lead to a folder that each update replaces.
fn absolute(path: &Path) -> std::io::Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(path)?.components() {
        if component == Component::ParentDir {
            resolved = resolved.canonicalize().unwrap_or(resolved);
            resolved.pop();
        } else {
            resolved.push(component);
        }
    }
    Ok(resolved)
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::File(path) => f.write_str(&crate::k8s::text::printable(&path.to_string_lossy())),
            _ => f.write_str(&crate::k8s::text::printable(&self.recorded)),
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn joined(channel: &str, manifest: &str) -> Result<String, String> {
        let location = Location::parse(channel).and_then(|channel| channel.join(manifest));
        location
            .map(|location| location.to_string())
            .map_err(|error| error.to_string())
    }

    #[test]
    fn manifests_resolve_against_their_channel() {
        for (channel, manifest, expected) in [
            (
                "/my café/#1 100%/c.yaml",
                "a b/é.yaml",
                "/my café/#1 100%/a b/é.yaml",
            ),
            ("file:///my%20café/c.yaml", "../m.yaml", "/m.yaml"),
            ("file://localhost/a/c.yaml", "m.yaml", "/a/m.yaml"),
            ("/a/c.yaml", "/b/m.yaml", "/b/m.yaml"),
            ("s3://b/a/c.yaml", "x/m.yaml", "s3://b/a/x/m.yaml"),
            (
                "azureblob://a/c/d/c.yaml",
                "../m.yaml",
                "azureblob://a/c/m.yaml",
            ),
            ("oci://h.test/r:1", "x/m.yaml", "oci://h.test/r:1//x/m.yaml"),
            ("oci://h.test/r:1", "s3://b/m.yaml", "s3://b/m.yaml"),
            ("/a/c.yaml", "oci://h.test/r:1//m", "oci://h.test/r:1//m"),
            ("/a/c.yaml", "file:///b/m.yaml", "/b/m.yaml"),
            (
                "/a/c.yaml",
                "https://h.test/m.yaml",
                "https://h.test/m.yaml",
            ),
            (
                "https://me:pw@h.test/a/c.yaml?sig=s",
                "m.yaml",
                "https://h.test/a/m.yaml",
            ),
            (
                "https://h.test/a/c.yaml",
                "/etc/m.yaml",
                "https://h.test/etc/m.yaml",
            ),
        ] {
            assert_eq!(joined(channel, manifest).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn a_channel_from_the_network_names_no_local_file() {
        for manifest in [
            "file:///m.yaml",
            "FILE:/m.yaml",
            " file:m.yaml",
            "fi\tle:///m.yaml",
        ] {
            for channel in ["https://h.test/c.yaml", "oci://h.test/r:1"] {
                let error = joined(channel, manifest).unwrap_err();
                assert!(error.contains("local file"), "{error}");
            }
        }
    }

    #[test]
    fn a_relative_path_is_recorded_as_an_absolute_url() {
        let here = Url::from_directory_path(std::env::current_dir().unwrap()).unwrap();
        let recorded = Location::parse("./src/../a b.yaml").unwrap().recorded();
        assert_eq!(recorded, format!("{here}a%20b.yaml"));
    }

    #[test]
    fn no_text_holds_a_password() {
        for argument in [
            "https://me:hunter2@h.test/c.yaml",
            "https:///me:hunter2@h.test/c.yaml",
            "https://me:hunter2/x@h.test/c.yaml",
            "https://me:hunter2@h.test:port/c.yaml",
            "oci://me:hunter2@h.test/r:1",
            "oci://me:hunter2/x@h.test/r:1",
            "oci://h.test/r:1//c.yaml?token=hunter2",
            "ftp://me:hunter2@h.test/c.yaml",
            "https://h.test/c.yaml?token=hunter2",
        ] {
            let parsed = Location::parse(argument);
            let text = format!("{parsed:?} {:?}", parsed.as_ref().map(Location::recorded));
            assert!(!text.contains("hunter2"), "{text}");
        }
    }
}

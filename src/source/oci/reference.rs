//! The name of an artifact in a registry, and of a file in it.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::Url;

pub const DEFAULT_PATH: &str = "channel.yaml";
pub const DOCKER_HUB: &str = "registry-1.docker.io";

const IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~')
    .remove(b'/');

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Repository {
    /// With its port, if one was given.
    pub host: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reference {
    pub repository: Repository,
    /// The digest if one was given, and otherwise the tag.
    pub version: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ArtifactFile {
    pub reference: Reference,
    /// From the artifact's root, with no `.`, `..` or empty step.
    pub path: String,
    /// The reference as it was written.
    written: String,
}

/// None quotes the URL, since there is no telling which part of a bad one is a password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReferenceError {
    #[error(
        "the form is oci://HOST/REPOSITORY:TAG or oci://HOST/REPOSITORY@sha256:DIGEST, with the repository in lower case, and then //PATH for a file other than {DEFAULT_PATH}"
    )]
    Form,
    #[error("it cannot hold a login; use `docker login`, or a config.json in DOCKER_CONFIG")]
    Login,
    #[error("it names no version; add :TAG or @sha256:DIGEST after the repository")]
    NoVersion,
    #[error("a digest is sha256: and 64 hexadecimal digits in lower case")]
    Digest,
    #[error("the path must be relative, and stay inside the artifact")]
    Outside,
    #[error("the path must name a file, in UTF-8, with ? written as %3F and # as %23")]
    Path,
}

impl Reference {
    pub fn digest(&self) -> Option<&str> {
        is_digest(&self.version).then_some(&self.version)
    }
}

impl ArtifactFile {
    /// What follows `oci://`. A URL parser would let a `..` in the path change the repository.
    pub fn parse(text: &str) -> Result<ArtifactFile, ReferenceError> {
        let (written, path) = text.split_once("//").unwrap_or((text, DEFAULT_PATH));
        let (host, rest) = written.split_once('/').ok_or(ReferenceError::Form)?;
        if host.contains('@') {
            return Err(ReferenceError::Login);
        }
        let (rest, digest) = split(rest, '@');
        let (name, tag) = split(rest, ':');
        let is_host = is_made_of(host, |c| c.is_ascii_alphanumeric() || ".-_:[]".contains(c))
            && Url::parse(&format!("https://{host}/")).is_ok();
        let is_step = |step: &str| {
            let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
            step.starts_with(is_plain) && is_made_of(step, |c| is_plain(c) || "._-".contains(c))
        };
        let is_tag = |tag: &str| {
            !tag.starts_with(['.', '-'])
                && tag.len() <= 128
                && is_made_of(tag, |c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        if !is_host || !name.split('/').all(is_step) || !tag.is_none_or(is_tag) {
            return Err(ReferenceError::Form);
        }
        if !digest.is_none_or(is_digest) {
            return Err(ReferenceError::Digest);
        }
        let version = digest.or(tag).ok_or(ReferenceError::NoVersion)?.to_owned();
        let host = registry_of(host);
        let name = match host == DOCKER_HUB && !name.contains('/') {
            true => format!("library/{name}"),
            false => name.to_owned(),
        };
        Ok(ArtifactFile {
            reference: Reference {
                repository: Repository { host, name },
                version,
            },
            path: resolve(DEFAULT_PATH, path)?,
            written: written.to_owned(),
        })
    }

    /// The file that a relative URL in this one names.
    pub fn join(&self, relative: &str) -> Result<ArtifactFile, ReferenceError> {
        Ok(ArtifactFile {
            path: resolve(&self.path, relative)?,
            ..self.clone()
        })
    }
}

/// A file has one spelling, so that it is recorded alike however it was reached.
impl fmt::Display for ArtifactFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "oci://{}", self.written)?;
        if self.path != DEFAULT_PATH {
            write!(f, "//{}", utf8_percent_encode(&self.path, IN_A_PATH))?;
        }
        Ok(())
    }
}

/// The host that serves a registry's API. Docker Hub goes by several names.
pub fn registry_of(host: &str) -> String {
    let host = host.to_ascii_lowercase();
    match host.as_str() {
        "docker.io" | "index.docker.io" | "registry.hub.docker.com" => DOCKER_HUB.to_owned(),
        _ => host,
    }
}

pub fn is_digest(text: &str) -> bool {
    let is_hex = |c| matches!(c, '0'..='9' | 'a'..='f');
    text.strip_prefix("sha256:")
        .is_some_and(|hex| hex.len() == 64 && is_made_of(hex, is_hex))
}

fn is_made_of(text: &str, fits: impl Fn(char) -> bool) -> bool {
    !text.is_empty() && text.chars().all(fits)
}

fn split(text: &str, mark: char) -> (&str, Option<&str>) {
    text.split_once(mark)
        .map_or((text, None), |(before, after)| (before, Some(after)))
}

/// Decodes first, so that an encoded step counts as the step that it is.
fn resolve(beside: &str, relative: &str) -> Result<String, ReferenceError> {
    let decoded = percent_decode_str(relative.trim()).decode_utf8();
    let decoded = decoded.map_err(|_| ReferenceError::Path)?;
    if decoded.starts_with('/') {
        return Err(ReferenceError::Outside);
    }
    let mut steps: Vec<&str> = beside.split('/').collect();
    steps.pop();
    for step in decoded.split('/') {
        match step {
            "" | "." => {}
            ".." => drop(steps.pop().ok_or(ReferenceError::Outside)?),
            _ => steps.push(step),
        }
    }
    let is_directory = matches!(decoded.rsplit('/').next(), Some("" | "." | ".."));
    if is_directory || relative.contains(['?', '#']) {
        return Err(ReferenceError::Path);
    }
    Ok(steps.join("/"))
}

#[cfg(test)]
mod tests {
    use super::ReferenceError::*;
    use super::*;

    #[test]
    fn a_reference_names_a_registry_a_repository_a_version_and_a_file() {
        let digest = format!("sha256:{}", "a".repeat(64));
        for (text, expected) in [
            ("h.test/a/b:v1", Ok("h.test a/b v1 channel.yaml")),
            ("[::1]:5000/a:v1//d/c%20.y", Ok("[::1]:5000 a v1 d/c .y")),
            ("H.test/a@DIGEST", Ok("h.test a DIGEST channel.yaml")),
            ("h.test/a:v1@DIGEST//c", Ok("h.test a DIGEST c")),
            ("docker.io/a:1//c", Ok("registry-1.docker.io library/a 1 c")),
            (
                "index.docker.io/a/b:1//c",
                Ok("registry-1.docker.io a/b 1 c"),
            ),
            ("h.test/a", Err(NoVersion)),
            ("h.test:v1", Err(Form)),
            ("h.test:port/a:v1", Err(Form)),
            ("h.test/A:v1", Err(Form)),
            ("h.test/a/../b:v1", Err(Form)),
            ("h.test/a:v1/c.yaml", Err(Form)),
            ("h.test/a:..", Err(Form)),
            ("me:pw@h.test/a:v1", Err(Login)),
            ("h.test/a@sha256:abc", Err(Digest)),
            ("h.test/a:v1//", Err(Path)),
            ("h.test/a:v1//c?token=x", Err(Path)),
            ("h.test/a:v1//../../b:v1", Err(Outside)),
        ] {
            let parts = ArtifactFile::parse(&text.replace("DIGEST", &digest)).map(|file| {
                let Repository { host, name } = &file.reference.repository;
                let version = file.reference.version.replace(&digest, "DIGEST");
                format!("{host} {name} {version} {}", file.path)
            });
            assert_eq!(parts, expected.map(str::to_owned), "{text}");
        }
    }

    #[test]
    fn a_relative_url_stays_in_its_artifact() {
        let channel = ArtifactFile::parse("h.test/a:v1//d/c.yaml").unwrap();
        for (relative, expected) in [
            ("./é 1.yaml", Ok("oci://h.test/a:v1//d/%C3%A9%201.yaml")),
            ("../m.yaml", Ok("oci://h.test/a:v1//m.yaml")),
            ("../channel.yaml", Ok("oci://h.test/a:v1")),
            ("../../m.yaml", Err(Outside)),
            ("%2e%2e/%2E./m.yaml", Err(Outside)),
            ("..%2f..%2fm.yaml", Err(Outside)),
            ("/m.yaml", Err(Outside)),
            ("%2fm.yaml", Err(Outside)),
            ("//other.test/a:v1", Err(Outside)),
            ("", Err(Path)),
        ] {
            let joined = channel.join(relative).map(|file| file.to_string());
            assert_eq!(joined, expected.map(str::to_owned), "{relative}");
        }
    }
}

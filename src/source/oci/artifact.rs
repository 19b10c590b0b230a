//! One version of an artifact, whose layers are fetched as its files are asked for.

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use flate2::Compression;
use flate2::read::{DeflateDecoder, DeflateEncoder};
use tokio::sync::{Mutex, OnceCell};

use super::archive::{Archive, ArchiveError, Member};
use super::client::{Client, digest_of};
use super::manifest::{self, Layer};
use crate::runtime::blocking;
use crate::runtime::retry::retry;
use crate::source::failure::FetchError;
use crate::yaml::MAX_FILE_BYTES;

const NAMES_SHOWN: usize = 10;

/// What a digest has at a path, or why it has nothing there. Neither can change.
type Found<T> = Result<T, String>;

pub struct Artifact {
    pub digest: String,
    layers: Vec<Layer>,
    /// What the pass before read, compressed, since after an upgrade that is every manifest.
    kept: HashMap<String, Found<Vec<u8>>>,
    read: Mutex<HashMap<String, Found<Bytes>>>,
    /// One for each layer. A failure stands for the pass, so that its files do not each wait for it.
    contents: Vec<OnceCell<Result<Content, FetchError>>>,
    /// The size of the archives so far, which share one limit and so are unpacked one at a time.
    unpacked: Mutex<usize>,
}

enum Content {
    File(Bytes),
    Archive(Found<Archive>),
}

impl Artifact {
    pub fn of(manifest: &[u8]) -> Result<Artifact, FetchError> {
        let layers = manifest::layers(manifest).map_err(FetchError::Other)?;
        Ok(Artifact::new(digest_of(manifest), layers, HashMap::new()))
    }

    fn new(digest: String, layers: Vec<Layer>, kept: HashMap<String, Found<Vec<u8>>>) -> Artifact {
        Artifact {
            digest,
            contents: layers.iter().map(|_| OnceCell::new()).collect(),
            layers,
            kept,
            read: Mutex::default(),
            unpacked: Mutex::default(),
        }
    }

    /// Lets go of the layers, and of every file that this pass did not read.
    pub async fn put_away(self: Arc<Self>) -> Option<Artifact> {
        let mut this = Arc::into_inner(self)?;
        let compress = move || {
            let mut kept = HashMap::new();
            for (path, found) in this.read.into_inner() {
                let compressed = match (this.kept.remove(&path), found) {
                    (Some(compressed), _) => compressed,
                    (None, Ok(bytes)) => {
                        Ok(all(DeflateEncoder::new(&*bytes, Compression::fast())).ok()?)
                    }
                    (None, Err(why)) => Err(why),
                };
                kept.insert(path, compressed);
            }
            Some(Artifact::new(this.digest, this.layers, kept))
        };
        blocking::run(Duration::MAX, compress).await.ok()?
    }

    pub async fn file(&self, client: &Client, path: &str) -> Result<Bytes, FetchError> {
        let known = self.read.lock().await.get(path).cloned();
        let found = match (known, self.kept.get(path)) {
            (Some(found), _) => found,
            (None, Some(Ok(compressed))) => Ok(all(DeflateDecoder::new(&**compressed))?.into()),
            (None, Some(Err(why))) => Err(why.clone()),
            (None, None) => self.find(client, path).await?,
        };
        self.read.lock().await.insert(path.into(), found.clone());
        found.map_err(FetchError::Other)
    }

    async fn find(&self, client: &Client, path: &str) -> Result<Found<Bytes>, FetchError> {
        let layers = self.layers.iter().zip(&self.contents);
        let mut covering = layers.filter(|(layer, _)| layer.covers(path));
        let Some((layer, content)) = covering.next() else {
            return Ok(Err(self.missing(path, None)));
        };
        if covering.next().is_some() {
            return Ok(Err(format!(
                "more than one layer of the artifact may hold {path}; push each file once"
            )));
        }
        let content = content.get_or_init(|| self.fetch(client, layer)).await;
        Ok(match content.as_ref().map_err(Clone::clone)? {
            Content::File(bytes) => Ok(bytes.clone()),
            Content::Archive(Err(why)) => Err(why.clone()),
            Content::Archive(Ok(archive)) => match archive.get(path) {
                Some(Member::File(bytes)) => Ok(Bytes::copy_from_slice(bytes)),
                Some(Member::LinkOrDevice) => Err(format!(
                    "{path} is a link or a device in the artifact; push the file itself"
                )),
                None => Err(self.missing(path, Some(archive))),
            },
        })
    }

    async fn fetch(&self, client: &Client, layer: &Layer) -> Result<Content, FetchError> {
        if !layer.is_archive {
            return retry(|| client.blob(layer)).await.map(Content::File);
        }
        let mut unpacked = self.unpacked.lock().await;
        let blob = retry(|| client.blob(layer)).await?;
        let room = MAX_FILE_BYTES.saturating_sub(*unpacked);
        let archive = blocking::run(Duration::MAX, move || Archive::read(&blob, room)).await?;
        *unpacked += archive.as_ref().map_or(0, Archive::size);
        Ok(Content::Archive(archive.map_err(|error| match error {
            ArchiveError::TooLarge => format!("unpacked, {}", FetchError::TooLarge),
            ArchiveError::Refused(why) => format!("the artifact's archive {why}"),
        })))
    }

    /// Says what there is instead: in the archive that was searched, or else in the layers.
    fn missing(&self, path: &str, searched: Option<&Archive>) -> String {
        let of_layer = |layer: &Layer| match layer.is_archive {
            true => format!("{}/", layer.name),
            false => layer.name.clone(),
        };
        let names: Vec<String> = match searched {
            Some(archive) => archive.names().map(str::to_owned).collect(),
            None => self.layers.iter().map(of_layer).collect(),
        };
        let shown = names
            .iter()
            .take(NAMES_SHOWN)
            .map(|it| format!("{it:.200}"));
        let mut list = shown.collect::<Vec<_>>().join(", ");
        match names.len() {
            0 => list += "no files",
            1..=NAMES_SHOWN => {}
            count => list += &format!(" and {} more", count - NAMES_SHOWN),
        }
        let mut message = format!("the artifact has no {path}; it has {list}");
        let nested = format!("/{path}");
        if let Some(name) = names.iter().find(|name| name.ends_with(&nested)) {
            message += &format!(". To read {name:.200}, end the URL with //{name:.200}");
        } else if let Some(directory) = names.iter().find(|name| name.ends_with('/'))
            && !path.contains('/')
        {
            message += &format!(
                ". `oras push` keeps a directory's name, so a URL for a file in it ends as in //{directory:.200}{path}"
            );
        }
        message
    }
}

fn all(mut reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes)?;
    bytes.shrink_to_fit();
    Ok(bytes)
}

//! What `--trust` asks of every file of a pass.

use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::OnceCell;

use crate::addon::channel::{Diagnostic, Entry};
use crate::addon::hash::is_hash;
use crate::runtime::blocking;
use crate::signature::{Signed, TrustedKeys, verify};
use crate::source::{Location, Sources};

const MAX_FILE_BYTES: usize = 1 << 20;
const FILE_DEADLINE: Duration = Duration::from_secs(30);

/// The keys are read once for each pass, so a mounted ConfigMap can change them.
#[derive(Default)]
pub struct Trust(OnceCell<Result<TrustedKeys, String>>);

async fn read_keys(sources: &Sources) -> Result<TrustedKeys, String> {
    let mut keys = TrustedKeys::default();
    for path in &sources.policy().trust {
        let file = path.display().to_string();
        let bytes = blocking::read(path, MAX_FILE_BYTES, FILE_DEADLINE).await;
        keys.add(
            &file,
            &bytes.map_err(|error| format!("cannot read {file}: {error}"))?,
        )?;
    }
    Ok(keys)
}

impl Trust {
    /// `None` if no signature is asked for.
    pub async fn verify(
        &self,
        sources: &Sources,
        at: &Location,
        bytes: &[u8],
    ) -> Result<Option<Signed>, Diagnostic> {
        if !sources.policy().needs_signatures() {
            return Ok(None);
        }
        let keys = self.0.get_or_init(|| read_keys(sources)).await.as_ref();
        let keys =
            keys.map_err(|why| Diagnostic::new(format!("cannot verify {at}: --trust: {why}")))?;
        let signed = verify(bytes, keys, Timestamp::now());
        signed
            .map(Some)
            .map_err(|why| Diagnostic::new(format!("{at} is refused: {why}")))
    }
}

/// Says so if a signature of the channel would not cover the entry's manifest.
pub fn unpinned(entry: &Entry) -> Option<Diagnostic> {
    let message = "it has no full `manifestHash`, so a signature does not cover its manifest; run `channels pin channel`, and sign the channel after that";
    (!is_hash(&entry.manifest_hash))
        .then(|| Diagnostic::at(entry.line, message).of_addon(&entry.name))
}

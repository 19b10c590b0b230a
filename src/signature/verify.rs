//! Whether a file is what a trusted key has signed.

use jiff::{SignedDuration, Timestamp};

use super::block::{Block, BlockError, Scheme};
use super::keys::{TrustedKeys, Verdict};
use crate::yaml;

/// A cluster refuses what is older than the last file that it took. So a signer's clock that is
/// ahead by more than this would keep later files out for as long.
pub const CLOCK_SKEW: SignedDuration = SignedDuration::from_hours(1);
const SIGN_AGAIN: &str =
    "sign it with `channels sign channel FILE --key KEY`, and publish it as it then is";

/// What a trusted key has said of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signed {
    pub channel: String,
    pub time: Timestamp,
    /// Empty if the file was in no Git repository.
    pub commit: String,
    pub is_dirty: bool,
    /// The key's fingerprint and its comment.
    pub signer: String,
}

/// An error gives the cause and the way out, and quotes nothing of the file.
pub fn verify(bytes: &[u8], keys: &TrustedKeys, now: Timestamp) -> Result<Signed, String> {
    let block = Block::of(bytes).map_err(|error| match error {
        BlockError::LaterFormat => error.to_string(),
        _ => with_cause(bytes, keys, format!("{error}; {SIGN_AGAIN}")),
    })?;
    let signer = match keys.check(block.scheme, block.message, &block.signature) {
        Verdict::SignedBy(signer) => signer,
        Verdict::OtherKey(key) => {
            return Err(format!(
                "it is signed by {key}, which is not among the keys of --trust; add that key there, or sign it with one that is"
            ));
        }
        Verdict::Invalid => {
            let or_key = match block.scheme {
                Scheme::Ssh => "",
                Scheme::Cosign => {
                    ", or is signed by a cosign key that is not among those of --trust"
                }
            };
            let why = format!("it has changed since it was signed{or_key}; {SIGN_AGAIN}");
            return Err(with_cause(bytes, keys, why));
        }
    };
    let statement = block.statement;
    if statement.time.duration_since(now) > CLOCK_SKEW {
        return Err(format!(
            "it was signed at {:.0}, but here it is only {now:.0}; set the clock that is wrong, and if that is the signer's, sign it again",
            statement.time
        ));
    }
    Ok(Signed {
        channel: statement.channel,
        time: statement.time,
        commit: statement.commit,
        is_dirty: statement.is_dirty,
        signer,
    })
}

/// Git and editors change line ends and encodings, which nobody sees.
fn with_cause(bytes: &[u8], keys: &TrustedKeys, otherwise: String) -> String {
    let text = yaml::decode(bytes).unwrap_or_default();
    let unix = text.replace("\r\n", "\n");
    let is_signed = |text: &String| {
        let block = Block::of(text.as_bytes()).ok();
        let verdict = block.map(|it| keys.check(it.scheme, it.message, &it.signature));
        matches!(verdict, Some(Verdict::SignedBy(_)))
    };
    match [unix.replace('\n', "\r\n"), unix].iter().any(is_signed) {
        true => "its line ends or its encoding have changed since it was signed; publish the very bytes that were signed, and in Git give the file `-text` in .gitattributes".to_owned(),
        false => otherwise,
    }
}

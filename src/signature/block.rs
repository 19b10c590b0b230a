//! The block of comments that ends a signed file. Its last line is the signature of every byte
//! before that line.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;

const FIRST_LINE: &str = "# --- channels signature";
const VERSION: &str = " v1";
const FIELDS: [&str; 5] = [
    "channel",
    "time",
    "commit",
    "ssh-signature",
    "cosign-signature",
];

/// What the signer says of the file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statement {
    pub channel: String,
    pub time: Timestamp,
    /// Empty if the file was in no Git repository.
    pub commit: String,
    pub is_dirty: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Ssh,
    Cosign,
}

pub struct Block<'a> {
    pub message: &'a [u8],
    pub scheme: Scheme,
    pub signature: Vec<u8>,
    pub statement: Statement,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BlockError {
    #[error("it has no signature")]
    Missing,
    #[error("its signature is of a later format, which needs a newer `channels`")]
    LaterFormat,
    #[error("its signature is damaged or cut short")]
    Damaged,
    #[error("there is something after its signature, be it only an empty line")]
    Followed,
}

impl Scheme {
    fn field(self) -> &'static str {
        match self {
            Self::Ssh => "ssh-signature",
            Self::Cosign => "cosign-signature",
        }
    }

    /// The signed file.
    pub fn append(self, message: &str, signature: &[u8]) -> String {
        let (field, encoded) = (self.field(), BASE64_STANDARD.encode(signature));
        format!("{message}# {field}: {encoded}{}", line_end(message))
    }
}

fn line_end(text: &str) -> &'static str {
    if text.contains("\r\n") { "\r\n" } else { "\n" }
}

impl Statement {
    /// What is to be signed: `content`, which has no signature, and this.
    pub fn message(&self, content: &str) -> String {
        let name = serde_json::Value::from(self.channel.as_str()).to_string();
        let mut lines = vec![
            format!("{FIRST_LINE}{VERSION}"),
            format!("# channel: {}", crate::k8s::text::inert_json(&name)),
            format!("# time: {:.6}", self.time),
        ];
        if !self.commit.is_empty() {
            let state = if self.is_dirty { " dirty" } else { "" };
            lines.push(format!("# commit: {}{state}", self.commit));
        }
        let end = line_end(content);
        let gap = if content.is_empty() || content.ends_with('\n') {
            ""
        } else {
            end
        };
        format!("{content}{gap}{}{end}", lines.join(end))
    }
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|byte| *byte == b'\n')
}

/// A line's field and its value.
fn field(line: &[u8]) -> Option<(&str, &str)> {
    let line = str::from_utf8(line).ok()?.strip_prefix("# ")?;
    let line = line.strip_suffix('\n').unwrap_or(line);
    let (name, value) = line.strip_suffix('\r').unwrap_or(line).split_once(": ")?;
    FIELDS.contains(&name).then_some((name, value))
}

fn is_first_line(line: &[u8]) -> bool {
    line.starts_with(FIRST_LINE.as_bytes())
}

pub fn is_signed(bytes: &[u8]) -> bool {
    lines(bytes).any(is_first_line)
}

/// The file without its signature. What was typed after that stays.
pub fn unsigned(bytes: &[u8]) -> Vec<u8> {
    let mut is_in_block = false;
    let is_content = |line: &&[u8]| {
        is_in_block = is_first_line(line) || (is_in_block && field(line).is_some());
        !is_in_block
    };
    lines(bytes).filter(is_content).flatten().copied().collect()
}

impl<'a> Block<'a> {
    /// Reads only the block, since nothing says yet that the rest is safe to parse.
    pub fn of(bytes: &'a [u8]) -> Result<Self, BlockError> {
        let (mut start, mut offset) = (None, 0);
        for line in lines(bytes) {
            if is_first_line(line) {
                start = Some(offset);
            }
            offset += line.len();
        }
        let mut lines = lines(&bytes[start.ok_or(BlockError::Missing)?..]).peekable();
        let first = lines.next().unwrap_or_default().trim_ascii_end();
        match &first[FIRST_LINE.len()..] {
            version if version == VERSION.as_bytes() => {}
            [b' ', b'v', b'2'..=b'9'] => return Err(BlockError::LaterFormat),
            _ => return Err(BlockError::Damaged),
        }
        let mut take = |name: &str| {
            let line = lines.next_if(|line| field(line).is_some_and(|it| it.0 == name))?;
            Some((field(line)?.1, line.len()))
        };
        let channel = take("channel").and_then(|it| serde_json::from_str(it.0).ok());
        let time = take("time").and_then(|it| it.0.parse().ok());
        let commit = take("commit").map_or("", |it| it.0);
        let mut schemes = [Scheme::Ssh, Scheme::Cosign].into_iter();
        let last = schemes.find_map(|scheme| Some((scheme, take(scheme.field())?)));
        let hash = commit.strip_suffix(" dirty").unwrap_or(commit);
        let is_hash = hash.len() <= 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
        let (Some(channel), Some(time), Some((scheme, (encoded, length))), true) =
            (channel, time, last, is_hash)
        else {
            return Err(BlockError::Damaged);
        };
        if lines.next().is_some() {
            return Err(BlockError::Followed);
        }
        Ok(Self {
            message: &bytes[..bytes.len() - length],
            scheme,
            signature: BASE64_STANDARD
                .decode(encoded)
                .map_err(|_| BlockError::Damaged)?,
            statement: Statement {
                channel,
                time,
                commit: hash.to_owned(),
                is_dirty: hash != commit,
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn statement() -> Statement {
        Statement {
            channel: "a \"name\"\n# time: 0".to_owned(),
            time: "2030-01-02T03:04:05.678Z".parse().unwrap(),
            commit: "0123abcd".to_owned(),
            is_dirty: true,
        }
    }

    #[test]
    fn a_block_is_read_back_and_can_be_taken_off() {
        for content in ["", "a: b\n", "a: b\r\n# time: mine\r\n"] {
            let message = statement().message(content);
            let signed = Scheme::Cosign.append(&message, b"signature");
            let block = Block::of(signed.as_bytes()).unwrap();
            assert_eq!(block.message, message.as_bytes());
            assert_eq!(block.signature, b"signature");
            assert_eq!(block.statement, statement());
            let typed = unsigned(format!("{signed}c: d\n").as_bytes());
            assert_eq!(typed, format!("{content}c: d\n").as_bytes());
        }
    }

    #[test]
    fn a_block_ends_the_file_and_is_whole() {
        let signed = Scheme::Ssh.append(&statement().message("a: b"), b"signature");
        for (text, error) in [
            ("a: b\n".to_owned(), BlockError::Missing),
            (format!("{signed}\n"), BlockError::Followed),
            (format!("{signed}c: d"), BlockError::Followed),
            (signed.trim_end().to_owned() + "\rc: d", BlockError::Damaged),
            (signed.replace("# time", "# tune"), BlockError::Damaged),
            (signed.replace(" v1", " v2"), BlockError::LaterFormat),
            (statement().message("a: b"), BlockError::Damaged),
        ] {
            assert_eq!(Block::of(text.as_bytes()).err(), Some(error), "{text}");
        }
    }
}

//! A URL as kOps would write it down, without its credentials.

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

/// What Go's `net/url` does not let stand in a path.
const NEVER_IN_A_PATH: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');
/// What it escapes once a path needs escaping at all.
const ESCAPED_IN_A_PATH: &AsciiSet = &NEVER_IN_A_PATH
    .add(b'!')
    .add(b'#')
    .add(b'%')
    .add(b'\'')
    .add(b'(')
    .add(b')')
    .add(b'*')
    .add(b'?')
    .add(b'[')
    .add(b']');

/// Parts of the names that services give to secret query parameters.
const SECRET_WORDS: [&str; 16] = [
    "auth", "code", "cred", "expires", "hmac", "jwt", "key", "pass", "policy", "pw", "secret",
    "session", "sig", "token", "x-amz-", "x-goog-",
];
/// A value this long is taken for a token, unless its name says what else it is.
const TOKEN_LENGTH: usize = 20;
const PLAIN_NAMES: [&str; 8] = [
    "at",
    "file",
    "id",
    "name",
    "path",
    "ref",
    "version",
    "versionid",
];

/// Works on the text as it was given, since Go keeps a host's case, a default port and `..`.
pub fn recorded(url: &str) -> String {
    let (url, fragment) = split_before(url, &['#']);
    let (url, query) = split_before(url, &['?']);
    let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
    let (authority, path) = split_before(rest, &['/']);
    let host = authority.rsplit('@').next().unwrap_or_default();
    let query = without_secrets('?', query);
    let fragment = without_secrets('#', fragment);
    format!(
        "{}://{host}{}{query}{fragment}",
        scheme.to_lowercase(),
        escaped(path)
    )
}

fn split_before<'a>(text: &'a str, marks: &[char]) -> (&'a str, &'a str) {
    text.split_at(text.find(marks).unwrap_or(text.len()))
}

fn escaped(path: &str) -> String {
    if utf8_percent_encode(path, NEVER_IN_A_PATH).to_string() == path {
        return path.to_owned();
    }
    let bytes: Vec<u8> = percent_decode_str(path).collect();
    percent_encoding::percent_encode(&bytes, ESCAPED_IN_A_PATH).to_string()
}

fn without_secrets(mark: char, parameters: &str) -> String {
    let Some(parameters) = parameters.strip_prefix(mark) else {
        return String::new();
    };
    let kept: Vec<&str> = parameters
        .split('&')
        .filter(|pair| !is_secret(pair))
        .collect();
    if kept.is_empty() {
        String::new()
    } else {
        format!("{mark}{}", kept.join("&"))
    }
}

fn is_secret(parameter: &str) -> bool {
    let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
    let name = percent_decode_str(name).decode_utf8_lossy().to_lowercase();
    SECRET_WORDS.iter().any(|word| name.contains(word))
        || (name.len().max(value.len()) >= TOKEN_LENGTH && !PLAIN_NAMES.contains(&name.as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_spelt_as_go_spells_it() {
        for same in [
            "s3://Bucket/a.b/addons/bootstrap-channel.yaml",
            "https://Host.test:443/a/../b(1)%2f.yaml?ref=main&raw#top",
            "https://host.test",
            "https://host.test/a?ref=0123456789abcdef0123456789abcdef01234567",
            "file:///a/b.yaml",
        ] {
            assert_eq!(recorded(same), same);
        }
        assert_eq!(
            recorded("GS://b/my café(1)"),
            "gs://b/my%20caf%C3%A9%281%29"
        );
    }

    #[test]
    fn credentials_are_left_out() {
        for (url, rest) in [
            ("https://me:p@ss@h.test/a", ""),
            ("https://token@h.test/a", ""),
            (
                "https://h.test/a?X-Amz-Credential=k&X-Amz-Date=1&X-Amz-Signature=s",
                "",
            ),
            (
                "https://h.test/a?AWSAccessKeyId=k&Expires=1&Signature=s",
                "",
            ),
            ("https://h.test/a?sp=r&sig=s", "?sp=r"),
            ("https://h.test/a?private_%74oken=t&ref=main", "?ref=main"),
            ("https://h.test/a?t=0123456789abcdefghij", ""),
            ("https://h.test/a?0123456789abcdefghij", ""),
            ("https://h.test/a#access_token=t", ""),
        ] {
            assert_eq!(recorded(url), format!("https://h.test/a{rest}"));
        }
    }
}

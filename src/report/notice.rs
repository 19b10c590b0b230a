//! A notice as a webhook gets it.

use std::net::Ipv4Addr;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::addon::outbox::Notice;
use crate::k8s::text::{printable, shortened};

/// A notice that is sent later than this says when it was due.
const LATE: SignedDuration = SignedDuration::from_mins(5);

/// Slack and Mattermost show `text`, and ignore the other fields.
pub fn payload(notice: &Notice, cluster: &str, now: Timestamp) -> Value {
    let Notice {
        time,
        addon,
        version,
        reason,
        severity,
        message,
    } = notice;
    let subject = format!("{addon} {version}");
    let mut text = format!("{reason} in {}", shortened(cluster, 253));
    if now.duration_since(*time) > LATE {
        text += &format!(" at {time:.0}");
    }
    for part in [subject.trim(), message] {
        if !part.is_empty() {
            text += &format!(": {part}");
        }
    }
    json!({"text": inert(&text), "cluster": cluster, "addon": addon, "version": version,
        "reason": reason, "severity": severity, "message": printable(message)})
}

/// One line that mentions nobody and links to nothing, in Slack's markup or in Markdown.
///
/// The two have no escape in common, and Slack makes a link of a bare host name. So each character
/// that would be acted on gives way to one that looks like it.
fn inert(text: &str) -> String {
    let line = printable(text).replace("](", "] (");
    Vec::from_iter(line.split(' ').map(inert_word)).join(" ")
}

fn inert_word(word: &str) -> String {
    let mut numbers = word.split(|c: char| !c.is_ascii_digit() && c != '.');
    let is_address = word.to_ascii_lowercase().contains("www")
        || numbers.any(|it| it.trim_matches('.').parse::<Ipv4Addr>().is_ok());
    let chars = Vec::from_iter(word.chars());
    let inert = |(at, c): (usize, &char)| {
        let follows_digit = at > 0 && chars[at - 1].is_ascii_digit();
        let next = chars.get(at + 1);
        let precedes_digit = next.is_some_and(char::is_ascii_digit);
        match c {
            '<' => '‹',
            '>' => '›',
            // Markdown decodes an entity before it looks for mentions.
            '&' => '＆',
            '@' => '＠',
            _ if next.is_none() => *c,
            '#' => '＃',
            '~' => '∼',
            // No top-level domain starts with a digit, so a version stays as it is.
            '.' if precedes_digit && !is_address => '.',
            '.' | '。' | '．' | '｡' => '․',
            ':' if !(follows_digit && precedes_digit) => '∶',
            _ => *c,
        }
    };
    chars.iter().enumerate().map(inert).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::addon::outbox::{Reason, Severity};

    #[test]
    fn text_mentions_nobody_and_links_to_nothing() {
        for (text, shown) in [
            (
                "dns v1.2.3-rc.1: at 12:00. OK",
                "dns v1.2.3-rc.1: at 12:00. OK",
            ),
            ("<!channel> <@U1> <#C1>", "‹!channel› ‹＠U1› ‹＃C1›"),
            ("@here @all,@ann &#64;all", "＠here ＠all,＠ann ＆＃64;all"),
            ("~town-square #general", "∼town-square ＃general"),
            ("<https://a.test|b>", "‹https∶//a․test|b›"),
            ("[a](/b) ![c](d)", "[a] (/b) ![c] (d)"),
            ("a.test/b ann@a.test a。test", "a․test/b ann＠a․test a․test"),
            ("www.1a 192.0.2.1:80/a", "www․1a 192․0․2․1:80/a"),
            ("mailto:ann tel:1 s3://b", "mailto∶ann tel∶1 s3∶//b"),
            ("a\n[b]: c\u{202e}", "a\\n[b]: c\\u{202e}"),
        ] {
            assert_eq!(inert(text), shown);
        }
    }

    #[test]
    fn only_the_text_is_changed_and_a_late_one_has_its_time() {
        let notice = Notice {
            time: Timestamp::UNIX_EPOCH,
            addon: "dns.test".to_owned(),
            version: "1.0".to_owned(),
            reason: Reason::Updated,
            severity: Severity::Info,
            message: "@all".to_owned(),
        };
        assert_eq!(
            payload(&notice, "a.test", notice.time),
            json!({"text": "Updated in a․test: dns․test 1.0: ＠all", "cluster": "a.test",
                "addon": "dns.test", "version": "1.0", "reason": "Updated", "severity": "info",
                "message": "@all"})
        );
        assert_eq!(
            payload(&notice, "a", notice.time + LATE * 2)["text"],
            "Updated in a at 1970-01-01T00:00:00Z: dns․test 1.0: ＠all"
        );
    }
}

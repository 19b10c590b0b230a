//! A diff as a comment on a pull request.
//!
//! Whatever comes from a file or a cluster goes in a fenced block, where it is only text: it makes no
//! link, mentions nobody and opens no tag.

use super::changes::Changes;
use super::style::{Style, lines};
use crate::k8s::text::{counted, shortened};
use crate::plan::error::Error;

/// GitHub's limit in characters. No text has more of those than it has bytes.
const LIMIT: usize = 65_536;
/// For our own words around the summary, the errors and the warnings, and their fences.
const RESERVE: usize = 2500;
/// For those around one addon's objects, less its name.
const RESERVE_EACH: usize = 400;
/// With less room than this, an addon's objects are not worth beginning.
const LEAST_SHARE: usize = 1000;
const MOST_FOR_MESSAGES: usize = 6000;
const LONGEST_LINE: usize = 2000;
/// GitHub's parser counts the backticks of a fence only up to 255.
const LONGEST_RUN: usize = 64;

impl Changes {
    pub fn render_markdown(&self, only_summary: bool) -> String {
        let style = Style::default();
        let mut is_cut = false;
        let mut text = format!("### {}\n", self.headline());
        if let Some(note) = self.unchecked {
            text += &format!("\n{note}\n");
        }
        let errors = lines(Error::summarised(&self.errors));
        text += &fenced("text", &fitted(&errors, MOST_FOR_MESSAGES, &mut is_cut));
        let warnings = fitted(
            &lines(self.warnings.clone()),
            MOST_FOR_MESSAGES,
            &mut is_cut,
        );
        let room = |text: &str| LIMIT.saturating_sub(RESERVE + text.len() + warnings.len());

        // Each addon gets its share, so that a long one hides no other.
        let summaries = self.summaries(style);
        let share = share(&summaries, room(&text)).max(LEAST_SHARE / 4);
        let summaries = summaries.iter().map(|it| fitted(it, share, &mut is_cut));
        let summary = String::from_iter(summaries);
        text += &fenced("text", &fitted(&summary, room(&text), &mut is_cut));

        let addons = self.addons.iter().filter(|_| !only_summary);
        let (mut titles, mut bodies): (Vec<_>, Vec<_>) = addons
            .filter_map(|addon| {
                let title = format!("Objects of <code>{}</code>", escaped(&addon.key.name));
                Some((title, addon.render_objects(style)?))
            })
            .unzip();
        let (all, mut left) = (titles.len(), room(&text));
        let mut shown = 0;
        for (title, body) in titles.iter().zip(&bodies) {
            let least = title.len() + RESERVE_EACH + body.len().min(LEAST_SHARE);
            let Some(rest) = left.checked_sub(least) else {
                break;
            };
            (left, shown) = (rest, shown + 1);
        }
        titles.truncate(shown);
        bodies.truncate(shown);
        let frames: usize = titles.iter().map(|it| it.len() + RESERVE_EACH).sum();
        let share = self::share(&bodies, room(&text) - frames);
        for (title, body) in titles.iter().zip(&bodies) {
            text += &details(title, "diff", &fitted(body, share, &mut is_cut));
        }
        if !warnings.is_empty() {
            text += &details(&counted(self.warnings.len(), "warning"), "text", &warnings);
        }
        if shown < all {
            text += &format!(
                "\nThe objects of {} are left out.\n",
                counted(all - shown, "more addon")
            );
        }
        if is_cut || shown < all {
            text += "\nThis is cut to fit a comment. `channels diff channel` with `-o wide` shows all of it.\n";
        }
        text
    }

    fn headline(&self) -> String {
        match self.addons.iter().filter(|it| it.differs()).count() {
            _ if !self.errors.is_empty() => "The diff has errors, and may be incomplete".to_owned(),
            0 if self.may_differ => "Addons may change".to_owned(),
            0 => "No difference".to_owned(),
            count => format!("Changes to {}", counted(count, "addon")),
        }
    }
}

/// The most that each of `texts` may take, if together they are to fit in `room`.
fn share(texts: &[String], mut room: usize) -> usize {
    let mut sizes = Vec::from_iter(texts.iter().map(String::len));
    sizes.sort_unstable();
    for (index, size) in sizes.iter().enumerate() {
        let even = room / (sizes.len() - index);
        if *size > even {
            return even;
        }
        room -= size;
    }
    sizes.last().copied().unwrap_or_default()
}

/// The whole lines that fit in `room`, and then one that says how many do not.
fn fitted(text: &str, room: usize, is_cut: &mut bool) -> String {
    const FOR_THE_NOTE: usize = 50;
    let room = match text.len() <= room {
        true => room,
        false => room.saturating_sub(FOR_THE_NOTE),
    };
    let mut kept = String::new();
    for (index, line) in text.lines().enumerate() {
        // Only a line of nothing but backticks can close a fence.
        let is_fence = line.trim().bytes().all(|it| it == b'`');
        let limit = if is_fence { LONGEST_RUN } else { LONGEST_LINE };
        let short = shortened(line, limit);
        let short = if short.len() < line.len() || is_fence {
            &short
        } else {
            line
        };
        *is_cut |= short != line;
        if kept.len() + short.len() + 1 > room {
            *is_cut = true;
            let rest = counted(text.lines().count() - index, "more line");
            return format!("{kept}  … {rest} cut\n");
        }
        kept += short;
        kept.push('\n');
    }
    kept
}

fn fenced(language: &str, text: &str) -> String {
    if text.is_empty() {
        return String::new();
    }
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.clamp(2, LONGEST_RUN) + 1);
    format!("\n{fence}{language}\n{text}{fence}\n")
}

fn details(title: &str, language: &str, text: &str) -> String {
    let block = fenced(language, text);
    format!("\n<details><summary>{title}</summary>\n{block}\n</details>\n")
}

fn escaped(name: &str) -> String {
    let escape = |c: char| match c.is_ascii_alphanumeric() || "-_.".contains(c) {
        true => c.to_string(),
        false => format!("&#{};", u32::from(c)),
    };
    shortened(name, 63).chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::addon::record::AddonKey;
    use crate::k8s::object::ObjectId;
    use crate::report::changes::{ActionKind, AddonChanges};
    use crate::report::object_changes::{ChangeKind, ObjectChange};

    /// What CommonMark takes for markup. It panics if a fence is left open.
    fn outside_fences(text: &str) -> String {
        let (mut outside, mut fence) = (String::new(), 0);
        for line in text.lines() {
            let rest = line.trim().trim_start_matches('`');
            let run = line.trim().len() - rest.len();
            match fence {
                0 if run >= 3 => fence = run,
                0 => outside += line,
                _ if run >= fence && rest.is_empty() => fence = 0,
                _ => {}
            }
        }
        assert_eq!(fence, 0, "{text}");
        outside
    }

    #[test]
    fn a_comment_always_fits_and_keeps_text_in_its_fences() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["`", "é", "@all ", "</details>", "\n```\n"];
        for (addons, objects) in [(1, 1), (1, 400), (3, 100), (60, 5), (900, 1)] {
            let mut text = || {
                let times = random.choice([1, 3, 64, 65, 300, 2001]).unwrap();
                random.choice(pieces).unwrap().repeat(times)
            };
            let mut changes = Changes::default();
            for index in 0..addons {
                let mut addon = AddonChanges::blank(&AddonKey::new("n", &format!("a{index}")));
                addon.action = ActionKind::Upgrade;
                for _ in 0..objects {
                    let id = ObjectId::new("", "A", "", "@all");
                    let mut object = ObjectChange::new(&id, ChangeKind::Prune, String::new());
                    object.notes.push(text());
                    addon.objects.push(object);
                }
                changes.addons.push(addon);
                changes.warnings.push(text());
            }
            let comment = changes.render_markdown(false);
            let markup = outside_fences(&comment);
            assert!(comment.len() <= LIMIT, "{}", comment.len());
            assert!(!markup.contains('@') && !markup.contains('é'), "{markup}");
            assert_eq!(
                markup.matches("<details>").count(),
                markup.matches("</details>").count()
            );
            assert!(addons * objects == 1 || markup.contains("cut to fit"));
        }
    }
}

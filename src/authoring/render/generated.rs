//! Gives what a chart makes up at each render the values of an earlier render.

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use serde_json::Value;

use super::document::Document;
use super::fields::{Field, Text};
use super::pattern::{Part, Pattern, is_bcrypt};
use crate::addon::hooks::Hook;
use crate::k8s::certificates::pem_text;
use crate::k8s::text::sha256_hex;

/// bcrypt reads no more of a password.
const LONGEST_HASHED: usize = 72;

/// What happens to the values that are there to differ: checksums, times, and the names of Jobs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Triggers {
    /// They are all kept, since the earlier render is of the same chart and values.
    Copied,
    /// They are kept, to see if anything else has changed. A checksum still follows the data.
    Kept,
    /// As at each upgrade by Helm. A checksum still follows the data.
    Renewed,
}

pub struct Settled {
    pub documents: Vec<Document>,
    /// Each with the position of its document.
    pub generated: Vec<(usize, Field)>,
    /// Those of them that are there to differ.
    pub triggers: Vec<(usize, Field)>,
}

/// A generated value as each render has it, and what it becomes.
struct Token {
    texts: [String; 2],
    kept: String,
}

/// A field of text. Once the two are equal, nothing generated is left in it.
struct Slot<'a> {
    position: usize,
    field: Field,
    form: Text,
    texts: [String; 2],
    earlier: Option<&'a Document>,
}

/// The two renders have the same kinds in the same order. Of `earlier` objects with one name, the
/// first counts. `given` are the chart's values that may be passwords.
pub fn settle(
    [first, second]: [&[Document]; 2],
    earlier: &[Document],
    given: &[String],
    triggers: Triggers,
) -> Settled {
    let mut documents = first.to_vec();
    let (mut generated, mut slots, mut tokens) = (Vec::new(), Vec::new(), Vec::new());
    for (position, (document, again)) in first.iter().zip(second).enumerate() {
        for field in Field::differing(document.value(), again.value()) {
            generated.push((position, field.clone()));
            let before = predecessor(document, again, first, earlier);
            let texts = [document, again].map(|it| field.text_in(it.value()));
            if let [Some(form), Some(other)] = texts {
                slots.push(Slot {
                    texts: [form.text.clone(), other.text],
                    position,
                    field,
                    form,
                    earlier: before,
                });
            } else if let Some(before) = before {
                keep_whole(&field, &mut documents[position], again, before, &mut tokens);
            }
        }
    }
    // A password is found by its Secret's key, and from there goes into whatever contains it.
    slots.sort_by_key(|slot| (!slot.field.is_secret_value(), slot.texts[0].len()));
    let mut trigger_fields = Vec::new();
    for slot in &mut slots {
        substitute(&mut slot.texts, &tokens);
        let (field, runs) = (slot.field.clone(), Hook::runs(&first[slot.position].id()));
        let is_trigger = |part: &Part| {
            let is_mark = field.annotation().is_some() && pem_text(&part.texts[0]).is_none();
            is_mark || part.is_time() || (runs && field.pointer == "/metadata/name")
        };
        let is_kept = |part: &Part| {
            let is_renewed = triggers == Triggers::Renewed && is_trigger(part);
            !is_renewed && !is_checksum(&field, part) && !is_bcrypt(&part.texts[0])
        };
        let parts = Pattern::of(&slot.texts[0], &slot.texts[1]).parts;
        if !parts.is_empty() && parts.iter().all(is_trigger) {
            trigger_fields.push((slot.position, field.clone()));
        }
        let kept = slot.keep(first, |part, old| match is_kept(part) {
            true => kept_within_base64(part, old, &tokens).or(old.map(Into::into)),
            false => None,
        });
        tokens.extend(kept.into_iter().flat_map(Token::with_derived));
    }
    for slot in &mut slots {
        substitute(&mut slot.texts, &tokens);
        let hash = |part: &Part, old: Option<&str>| {
            let hash = Some(&*part.texts[0]).filter(|it| is_bcrypt(it))?;
            match hashed_password(hash, first, given, &tokens) {
                Some(password) => rehashed(&password, [old, Some(hash)]),
                // What it is of is not known, and may have changed.
                None => old.filter(|_| triggers == Triggers::Copied).map(Into::into),
            }
        };
        slot.keep(first, hash);
        slot.write(&mut documents);
    }
    if triggers == Triggers::Copied || has_same_data(&documents, earlier) {
        for slot in &mut slots {
            let field = slot.field.clone();
            slot.keep(first, |part, old| {
                old.filter(|_| is_checksum(&field, part)).map(Into::into)
            });
            slot.write(&mut documents);
        }
    }
    Settled {
        documents,
        generated,
        triggers: trigger_fields,
    }
}

/// For a part that is the base64 of more than a generated value, such as of `USER:PASSWORD`. To keep
/// it whole would keep out a change to the rest.
fn kept_within_base64(part: &Part, old: Option<&str>, tokens: &[Token]) -> Option<String> {
    let decoded = |text: &str| {
        let bytes = BASE64_STANDARD_NO_PAD.decode(text.trim_end_matches('='));
        String::from_utf8(bytes.ok()?).ok()
    };
    let mut texts = [decoded(&part.texts[0])?, decoded(&part.texts[1])?];
    let length = texts[0].len();
    substitute(&mut texts, tokens);
    let pattern = Pattern::of(&texts[0], &texts[1]);
    if pattern.is_bare() {
        return None;
    }
    let old = old.and_then(decoded).unwrap_or_default();
    let found = pattern.find_in(&old);
    let text = pattern.filled(|index| found[index].unwrap_or(&pattern.parts[index].texts[0]));
    match part.texts[0].len() % 4 {
        0 => Some(BASE64_STANDARD.encode(text)),
        // The padding is in the fixed text that follows.
        _ => (text.len() % 3 == length % 3).then(|| BASE64_STANDARD_NO_PAD.encode(text)),
    }
}

/// Puts what is kept in the place of each token that both texts have.
fn substitute(texts: &mut [String; 2], tokens: &[Token]) {
    for token in tokens {
        // A shorter one may be there by chance.
        let is_there = |at: usize| match token.texts[at].len() {
            0..4 => texts[at] == token.texts[at],
            _ => texts[at].contains(&token.texts[at]),
        };
        if texts[0] != texts[1] && is_there(0) && is_there(1) {
            *texts = [0, 1].map(|at| texts[at].replace(&token.texts[at], &token.kept));
        }
    }
}

/// The same object in the earlier render.
fn predecessor<'a>(
    document: &Document,
    again: &Document,
    render: &[Document],
    earlier: &'a [Document],
) -> Option<&'a Document> {
    let (id, other) = (document.id(), again.id());
    if id == other {
        let twin = earlier.iter().find(|it| it.is_same_object(document));
        return twin.or_else(|| earlier.iter().find(|it| it.id() == id));
    }
    let name = Pattern::of(&id.name, &other.name);
    earlier.iter().find(|old| {
        let old_id = old.id();
        old_id.group_kind() == id.group_kind()
            && old.source == document.source
            && name.fits(&old_id.name)
            && render.iter().all(|it| it.id() != old_id)
    })
}

/// For a number, or a Secret's random bytes.
fn keep_whole(
    field: &Field,
    document: &mut Document,
    again: &Document,
    earlier: &Document,
    tokens: &mut Vec<Token>,
) {
    let [old] = field.values_in(earlier.value(), true)[..] else {
        return;
    };
    let Some(value) = document.value_mut().pointer_mut(&field.pointer) else {
        return;
    };
    // To keep a whole list or mapping would be to keep out every real change to it.
    if value.is_object() || value.is_array() || old.is_null() {
        return;
    }
    let text = |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned);
    let other = again.value().pointer(&field.pointer).map(text);
    tokens.push(Token {
        texts: [text(value), other.unwrap_or_default()],
        kept: text(old),
    });
    *value = old.clone();
}

fn is_checksum(field: &Field, part: &Part) -> bool {
    let text = &part.texts[0];
    field.annotation().is_some_and(|key| {
        key.to_lowercase().contains("checksum")
            || (matches!(text.len(), 40 | 64) && text.chars().all(|c| c.is_ascii_hexdigit()))
    })
}

/// A generated checksum is of another run of some template, so what it covers cannot be told. It
/// stays only while no ConfigMap or Secret changes.
fn has_same_data(documents: &[Document], earlier: &[Document]) -> bool {
    let holds_data = |it: &&Document| matches!(it.id().group_kind(), ("", "ConfigMap" | "Secret"));
    documents.iter().filter(holds_data).all(|document| {
        let is_same = |old: &Document| {
            let mut keys = ["data", "stringData", "binaryData"].iter();
            old.id() == document.id() && keys.all(|key| old.value()[key] == document.value()[key])
        };
        earlier.iter().any(is_same)
    })
}

/// The value of a Secret or of the chart that the hash is of, as that value is kept.
fn hashed_password(
    hash: &str,
    render: &[Document],
    given: &[String],
    tokens: &[Token],
) -> Option<String> {
    let secrets = render.iter().filter(|it| it.id().is_secret());
    let password = secrets
        .flat_map(|it| Field::secret_values(it.value()))
        .chain(given.iter().cloned())
        .filter(|text| text.len() <= LONGEST_HASHED)
        .find(|text| bcrypt::verify(text, hash).unwrap_or(false))?;
    let token = tokens.iter().find(|it| it.texts[0] == password);
    Some(token.map_or(password, |it| it.kept.clone()))
}

/// The first of `hashes` that is of the password, or else a new one.
fn rehashed(password: &str, hashes: [Option<&str>; 2]) -> Option<String> {
    let is_right = |hash: &&str| is_bcrypt(hash) && bcrypt::verify(password, hash).unwrap_or(false);
    match hashes.into_iter().flatten().find(is_right) {
        Some(hash) => Some(hash.to_owned()),
        None => bcrypt::hash_with_result(password, 10)
            .map(|it| it.format_for_version(bcrypt::Version::TwoA))
            .ok(),
    }
}

impl Token {
    /// With what a template commonly makes of a value.
    fn with_derived(self) -> [Self; 3] {
        let derived = |derive: fn(&String) -> String| Self {
            texts: self.texts.each_ref().map(derive),
            kept: derive(&self.kept),
        };
        let encoded = derived(|text| BASE64_STANDARD.encode(text));
        let hashed = derived(|text| sha256_hex(text.as_bytes()));
        [self, encoded, hashed]
    }
}

impl Slot<'_> {
    /// Puts in each generated part what `choose` makes of the earlier render's.
    fn keep(
        &mut self,
        render: &[Document],
        choose: impl Fn(&Part, Option<&str>) -> Option<String>,
    ) -> Vec<Token> {
        let pattern = Pattern::of(&self.texts[0], &self.texts[1]);
        let old = self.earlier_text(&pattern, &render[self.position]);
        let found = pattern.find_in(old.as_deref().unwrap_or_default());
        let chosen = pattern.parts.iter().zip(found);
        let chosen: Vec<_> = chosen.map(|(part, old)| choose(part, old)).collect();
        self.texts = [0, 1].map(|at| {
            let text = |index: usize| chosen[index].as_ref();
            pattern.filled(|index| text(index).unwrap_or(&pattern.parts[index].texts[at]))
        });
        let token = |(part, kept): (Part, Option<String>)| {
            Some(Token {
                texts: part.texts,
                kept: kept?,
            })
        };
        let parts = pattern.parts.into_iter().zip(chosen);
        parts.filter_map(token).collect()
    }

    /// `None` unless just one text of the earlier object can be this field.
    fn earlier_text(&self, pattern: &Pattern, document: &Document) -> Option<String> {
        let is_bare = pattern.is_bare();
        let fixed = self.field.texts_in(document.value(), is_bare);
        let mut texts = self.field.texts_in(self.earlier?.value(), is_bare);
        texts.retain(|it| {
            (*it == self.form.text || !fixed.contains(it))
                && pattern.find_in(it).iter().any(Option::is_some)
        });
        if texts.len() > 1 {
            texts.retain(|it| pattern.fits(it));
            texts.dedup();
        }
        texts.pop().filter(|_| texts.is_empty())
    }

    fn write(&self, documents: &mut [Document]) {
        let object = documents[self.position].value_mut();
        if let Some(value) = object.pointer_mut(&self.field.pointer) {
            *value = self.form.replaced(&self.texts[0]);
        }
    }
}

//! How the settings of an addon's entry change, with its overrides applied.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::SignedDuration;
use serde_json::json;

use crate::addon::channel::{Entry, PruneKind};
use crate::addon::overrides::Effect;
use crate::addon::overrides::ignore::Ignore;
use crate::addon::window::Window;
use crate::k8s::redact;

/// A line for each setting that differs. A file that is encrypted may have given any of them, so
/// with `is_masked` they are only named. The values of `values` are never shown.
pub fn between(sides: [(&Entry, &Effect); 2], is_masked: bool) -> Vec<String> {
    let [before, after] = sides.map(|(entry, effect)| settings(entry, effect));
    let mut lines = Vec::new();
    for ((name, old), (_, new)) in before.into_iter().zip(after) {
        let shown = |items: &[String]| match items {
            [] => "none".to_owned(),
            items => items.join("; "),
        };
        match is_masked {
            _ if old == new => {}
            true => lines.push(format!("{name} changes")),
            false => lines.push(format!("{name}: {} → {}", shown(&old), shown(&new))),
        }
    }
    let [old, new] = sides.map(|it| it.0);
    let is_decrypted = |name| {
        [old, new]
            .iter()
            .any(|it| it.overrides.decrypted_values.contains(name))
    };
    let names = BTreeSet::from_iter(old.values.keys().chain(new.values.keys()));
    let changed = names.into_iter().filter(|name| {
        match (old.values.get(*name), new.values.get(*name)) {
            // It may be a stand-in. The objects that take it tell the rest.
            (Some(_), Some(_)) if is_decrypted(*name) => false,
            (old, new) => old != new,
        }
    });
    let changed = Vec::from_iter(changed.map(String::as_str));
    if !changed.is_empty() {
        lines.push(format!("values: a change to {}", changed.join(", ")));
    }
    lines
}

fn settings(entry: &Entry, effect: &Effect) -> Vec<(&'static str, Vec<String>)> {
    let flag = |is_set: bool| vec![is_set.to_string()];
    let text = |text: &str| Vec::from_iter((!text.is_empty()).then(|| text.to_owned()));
    let word = |value: serde_json::Value| text(value.as_str().unwrap_or_default());
    let rollback = entry.rollback.map(|it| match it.min_ready {
        Some(ready) => format!("after {}, minReady {}", span(it.after), span(ready)),
        None => format!("after {}", span(it.after)),
    });
    let follow = entry.gates.follow.iter().flat_map(|follow| {
        let leaders = follow.status.iter().map(|url| redact::recorded(url));
        leaders.map(|url| format!("{url}, Ready for {}", span(follow.ready_for)))
    });
    let windows = entry.gates.windows.iter().flatten().map(window);
    let health = entry.health.iter().chain(&effect.health);
    vec![
        ("kubernetesVersion", text(&entry.range_text)),
        ("follow", follow.collect()),
        ("windows", windows.collect()),
        ("rollback", Vec::from_iter(rollback)),
        ("dependsOn", entry.depends_on.clone()),
        ("prune.inventory", flag(entry.prune.inventory)),
        (
            "prune.kinds",
            entry.prune.kinds.iter().map(selector).collect(),
        ),
        (
            "needsRollingUpdate",
            word(json!(entry.needs_rolling_update)),
        ),
        ("needsPKI", flag(entry.needs_pki)),
        ("drift", word(json!(entry.drift))),
        ("recreate", flag(entry.recreate)),
        ("takeOwnership", flag(entry.take_ownership)),
        ("allowFieldLoss", flag(entry.allow_field_loss)),
        ("hooks", flag(entry.hooks)),
        ("ignore", entry.ignore.iter().map(ignore).collect()),
        ("health", health.map(|it| json!(it).to_string()).collect()),
    ]
}

fn span(duration: Duration) -> String {
    let signed = SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX);
    format!("{signed:#}").replace(' ', "")
}

fn window(window: &Window) -> String {
    let days = Vec::from_iter(window.days.iter().map(|day| format!("{day:?}")));
    let days = match days.len() {
        0 | 7 => "every day".to_owned(),
        _ => days.join(", "),
    };
    let [from, to] = [window.from, window.to].map(|it| it.strftime("%H:%M"));
    let zone = window.zone.iana_name().unwrap_or("UTC");
    format!("{days} from {from} to {to} {zone}")
}

fn selector(kind: &PruneKind) -> String {
    let mut text = [&kind.kind, ".", &kind.group].concat();
    text.truncate(text.trim_end_matches('.').len());
    if !kind.namespaces.is_empty() {
        text += &format!(" in {}", kind.namespaces.join(", "));
    }
    let terms = [kind.label_selector.to_string(), kind.field_selector.clone()];
    let terms = Vec::from_iter(terms.into_iter().filter(|it| !it.is_empty()));
    format!("{text} with {}", terms.join(" and "))
}

fn ignore(ignore: &Ignore) -> String {
    match ignore.fields.is_empty() {
        true => ignore.target.to_string(),
        false => format!("{} of {}", ignore.fields.join(", "), ignore.target),
    }
}

//! The settings that both an entry and an override can give.
//!
//! The comments on these types are also what an editor shows, through the JSON Schema.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Diagnostic;
use super::fields::{Diagnostics, Fields, quoted};
use crate::health::rule::Rule;
use crate::k8s::duration::{duration, positive_duration};
use crate::yaml::Node;

#[derive(Clone, Copy, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct AutomaticRollback {
    /// How long a new revision has to become Ready, such as `90s`. Defaults to `10m`.
    #[schemars(with = "Option<String>")]
    pub after: Duration,
    /// How long it has to stay Ready, with no container restarting. Defaults to a tenth of `after`.
    #[schemars(with = "Option<String>", rename = "minReady")]
    pub min_ready: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum DriftMode {
    /// Show changes made by hand, and leave them
    #[default]
    Report,
    /// Put back what the manifest says
    Correct,
    /// Do not look for them
    Ignore,
}

pub(super) fn rollback(entry: &mut Fields) -> Option<AutomaticRollback> {
    let mut fields = Fields::new(entry.get("rollback")?, "`rollback`", entry.diagnostics);
    let text = fields.text("after");
    let after = positive_duration(if text.is_empty() { "10m" } else { &text });
    if let Err(error) = &after {
        fields.error("after", format!("`after` is {}: {error}", quoted(&text)));
    }
    let text = fields.text("minReady");
    let min_ready = (!text.is_empty()).then(|| duration(&text)).transpose();
    if let Err(error) = &min_ready {
        fields.error(
            "minReady",
            format!("`minReady` is {}: {error}", quoted(&text)),
        );
    }
    fields.refuse_unknown_keys();
    Some(AutomaticRollback {
        after: after.ok()?,
        min_ready: min_ready.ok()?,
    })
}

pub(super) fn drift(fields: &mut Fields) -> Option<DriftMode> {
    fields.one_of(
        "drift",
        &[
            ("report", DriftMode::Report),
            ("correct", DriftMode::Correct),
            ("ignore", DriftMode::Ignore),
        ],
    )
}

pub(super) fn health_rule(node: &Node, diagnostics: &mut Diagnostics) -> Rule {
    let mut fields = Fields::new(node, "a health rule", diagnostics);
    let given = |text: String| (!text.is_empty()).then_some(text);
    let rule = Rule {
        group: fields.text("group"),
        kind: fields.text("kind"),
        conditions: fields.texts("conditions"),
        ready: given(fields.text("ready")),
        unhealthy: given(fields.text("unhealthy")),
    };
    if let Err(error) = rule.check() {
        fields
            .diagnostics
            .errors
            .push(Diagnostic::at(node.line(), error.to_string()));
    }
    fields.warn_of_unknown_keys();
    rule
}

//! Flags that several commands share.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args};

use super::exit::CommandError;
use super::klog::Klog;
use super::logging::LogFormat;
use super::screen;
use crate::addon::channel::DriftMode;
use crate::cluster::Cluster;
use crate::cluster::connect::Target;
use crate::plan::Policy;
use crate::reconcile::Reconciler;
use crate::report::format::Format;
use crate::report::style::Style;
use crate::source::{Location, Sources};

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The kubeconfig to use [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The deadline for each request, to the cluster or a source
    #[arg(long, global = true, value_name = "DURATION", default_value = "30s", value_parser = positive_duration)]
    request_timeout: Duration,
    /// The most requests to the API server in flight at once
    #[arg(long, global = true, value_name = "N", default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..=1024))]
    concurrency: u16,
    /// How much to log: from 4 each object and retry, from 6 each request
    #[arg(
        short,
        long = "v",
        global = true,
        value_name = "N",
        default_value_t = 0
    )]
    pub verbosity: u32,
    /// The form of log lines
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    #[command(flatten)]
    _klog: Klog,
}

/// What every command works with.
pub struct Environment {
    pub cluster: Cluster,
    pub sources: Sources,
    pub log_format: LogFormat,
}

impl Global {
    pub fn context(&self) -> Environment {
        let target = Target {
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.clone(),
        };
        Environment {
            cluster: Cluster::new(target, self.request_timeout, self.concurrency.into()),
            sources: Sources::new(self.request_timeout),
            log_format: self.log_format,
        }
    }
}

#[derive(Args)]
pub struct Output {
    /// Output format: table, wide, json, yaml or jsonpath=TEMPLATE
    #[arg(
        short = 'o',
        long = "output",
        value_name = "FORMAT",
        default_value = "table"
    )]
    pub format: Format,
}

impl Output {
    pub fn is_text(&self) -> bool {
        matches!(self.format, Format::Text | Format::Wide)
    }

    pub fn style(&self) -> Style {
        Style {
            wide: matches!(self.format, Format::Wide),
            ..screen::style()
        }
    }

    pub fn render(
        &self,
        report: &impl serde::Serialize,
        text: impl FnOnce(Style) -> String,
    ) -> String {
        self.format
            .structured(report)
            .unwrap_or_else(|| text(self.style()))
    }
}

#[derive(Args)]
pub struct Confirmation {
    /// Make the changes; without it nothing is written
    #[arg(short, long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_value_t = false, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), value_name = "BOOL", hide_default_value = true, hide_possible_values = true)]
    pub yes: bool,
}

#[derive(Args)]
pub struct Deletion {
    /// Delete nothing if more than this many objects would go
    #[arg(long, value_name = "N", default_value_t = 100)]
    max_deletes: usize,
    /// Treat objects that were there before as the addon's own, so that they are deleted with it
    #[arg(long)]
    take_ownership: bool,
}

impl Deletion {
    /// A reconciler with no channels, and a policy that does nothing unasked.
    pub fn reconciler(&self, context: &Environment) -> Reconciler {
        let policy = Policy {
            drift: DriftMode::Ignore,
            max_deletes: self.max_deletes,
            remove_orphans: false,
            allow_downgrade: false,
            take_ownership: self.take_ownership,
            strict: false,
        };
        Reconciler {
            cluster: context.cluster.clone(),
            sources: context.sources.clone(),
            channels: Vec::new(),
            policy,
            skip_hash_check: false,
            node: None,
        }
    }
}

/// What `apply` and `diff` both take, so that one previews the other.
#[derive(Args)]
pub struct Planning {
    /// The channels: paths, or file, http(s), s3, do, linode, hos, scw, gs, azureblob or swift URLs
    #[arg(required = true, value_name = "URL")]
    urls: Vec<String>,
    /// What to do about edits and deletions, for addons whose entry does not say
    #[arg(long, value_name = "MODE", default_value = "report")]
    drift: DriftMode,
    /// Remove addons that were recorded from these channels and are no longer in any of them
    #[arg(long)]
    remove_orphans: bool,
    #[command(flatten)]
    deletion: Deletion,
    /// Take manifests that do not match their manifestHash
    #[arg(long)]
    skip_hash_check: bool,
    /// Choose by this server's version even where a newer server chose another entry
    #[arg(long)]
    allow_downgrade: bool,
    /// Refuse an addon that uses a deprecated API, or whose CRD would drop a field that objects have
    #[arg(long)]
    strict: bool,
}

impl Planning {
    pub fn reconciler(&self, context: &Environment) -> Result<Reconciler, CommandError> {
        let mut reconciler = self.deletion.reconciler(context);
        for url in &self.urls {
            let at = Location::parse(url)?;
            reconciler.channels.retain(|earlier| *earlier != at);
            reconciler.channels.push(at);
        }
        reconciler.skip_hash_check = self.skip_hash_check;
        reconciler.policy = Policy {
            drift: self.drift,
            remove_orphans: self.remove_orphans,
            allow_downgrade: self.allow_downgrade,
            strict: self.strict,
            ..reconciler.policy
        };
        Ok(reconciler)
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum DurationError {
    #[error("expected a duration with a unit, such as 500ms, 30s or 1m0s")]
    Invalid,
    #[error("it must be more than zero")]
    Zero,
}

/// A duration as Go writes it.
pub fn duration(text: &str) -> Result<Duration, DurationError> {
    // Far beyond any use, and far short of overflowing a clock.
    const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
    let parsed = match text {
        "0" => Some(Duration::ZERO),
        _ => format!("{}{text}", if text.starts_with('.') { "0" } else { "" })
            .parse::<jiff::SignedDuration>()
            .ok()
            .and_then(|signed| signed.try_into().ok()),
    };
    parsed
        .map(|parsed: Duration| parsed.min(LONGEST))
        .ok_or(DurationError::Invalid)
}

pub fn positive_duration(text: &str) -> Result<Duration, DurationError> {
    Some(duration(text)?)
        .filter(|parsed| !parsed.is_zero())
        .ok_or(DurationError::Zero)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_go_reads_them() {
        for (text, millis) in [
            ("0", 0),
            ("0s", 0),
            ("1m0s", 60_000),
            ("1.5h", 5_400_000),
            (".5s", 500),
            ("1h2m3s4ms", 3_723_004),
            ("2000µs", 2),
            ("2000us", 2),
        ] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "60", "1d", "-1s", "soon"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}

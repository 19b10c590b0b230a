//! Flags that several commands share.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args};

use super::exit::CommandError;
use super::klog::Klog;
use super::logging::LogFormat;
use super::repeated::values_of;
use super::screen;
use crate::addon::channel::DriftMode;
use crate::cluster::Cluster;
use crate::cluster::connect::Target;
use crate::k8s::duration::{duration, positive_duration};
use crate::plan::{Goal, Policy};
use crate::reconcile::{Depth, Mode, Reconciler};
use crate::report::format::Format;
use crate::report::style::Style;
use crate::source::{Location, SourcePolicy, Sources};

pub const DEFAULT_HISTORY: usize = 5;

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The kubeconfig to use [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use; `status` takes several
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    #[arg(skip)]
    contexts: Vec<String>,
    /// The deadline for each request, to the cluster or a source
    #[arg(long, global = true, value_name = "DURATION", default_value = "30s", value_parser = positive_duration)]
    request_timeout: Duration,
    /// The most requests to the API server in flight at once
    #[arg(long, global = true, value_name = "N", default_value_t = 16, value_parser = clap::value_parser!(u16).range(1..=1024))]
    concurrency: u16,
    /// Take only channels that are signed by one of the public keys in this file; may be repeated
    #[arg(
        long,
        global = true,
        value_name = "FILE",
        env = "CHANNELS_TRUST",
        value_delimiter = ','
    )]
    trust: Vec<PathBuf>,
    /// Take files over plain http from other hosts, though neither a signature nor a hash covers them
    #[arg(long, global = true, env = "CHANNELS_ALLOW_HTTP", action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_value_t = false, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), value_name = "BOOL", hide_default_value = true, hide_possible_values = true)]
    allow_http: bool,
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
    /// Each that `--context` names. `cluster` is that of the last.
    pub contexts: Vec<String>,
    pub sources: Sources,
    pub log_format: LogFormat,
}

impl Global {
    pub fn read_repeated(&mut self, arguments: &[OsString]) {
        self.contexts = values_of("--context", arguments);
        let lists = values_of("--trust", arguments);
        let files = lists.iter().flat_map(|list| list.split(','));
        for file in files.map(PathBuf::from) {
            if !self.trust.contains(&file) {
                self.trust.push(file);
            }
        }
    }

    pub fn context(&self) -> Environment {
        let target = Target {
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.clone(),
        };
        Environment {
            cluster: Cluster::new(target, self.request_timeout, self.concurrency.into()),
            contexts: self.contexts.clone(),
            sources: Sources::new(
                self.request_timeout,
                SourcePolicy {
                    trust: self.trust.clone(),
                    allows_http: self.allow_http,
                },
            ),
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

impl Confirmation {
    pub fn depth(&self) -> Depth {
        if self.yes {
            Depth::Apply
        } else {
            Depth::Outline
        }
    }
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
    pub fn reconciler(&self, context: &Environment, goal: Goal) -> Reconciler {
        let mut reconciler = context.reconciler(goal);
        reconciler.policy.max_deletes = self.max_deletes;
        reconciler.policy.take_ownership = self.take_ownership;
        reconciler
    }
}

impl Environment {
    /// A reconciler with no channels, and a policy that does nothing unasked.
    pub fn reconciler(&self, goal: Goal) -> Reconciler {
        let policy = Policy {
            goal,
            drift: DriftMode::Ignore,
            history: DEFAULT_HISTORY,
            ..Policy::default()
        };
        Reconciler {
            cluster: self.cluster.clone(),
            sources: self.sources.clone(),
            channels: Vec::new(),
            policy,
            node: None,
            running: Default::default(),
            effects: Default::default(),
            decrypted: Default::default(),
            mode: Mode::OneOff,
        }
    }
}

/// What `apply` and `diff` both take, so that one previews the other.
#[derive(Args)]
pub struct Planning {
    /// The channels: paths, or file, http(s), oci, s3, do, linode, hos, scw, gs, azureblob or swift URLs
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
    /// Apply a CRD although its objects would lose values that the new schema has no field for
    #[arg(long)]
    allow_field_loss: bool,
    /// Refuse an addon that uses a deprecated API, or whose CRD would drop a field of its objects' status
    #[arg(long)]
    strict: bool,
    /// Apply addons without the overrides that they had from files which are not given now
    #[arg(long)]
    forget_overrides: bool,
    /// Act on this addon alone, without waiting for its dependencies; may be repeated
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// Upgrade now, without waiting for a cluster that is followed or for a window
    #[arg(long)]
    now: bool,
    /// Roll an upgrade back if it fails part-way, or is not Ready in this time [default: 10m]
    #[arg(long, value_name = "DURATION", num_args = 0..=1, require_equals = true, default_missing_value = "10m", value_parser = positive_duration)]
    rollback_on_failure: Option<Duration>,
    /// How long such an upgrade has to stay Ready, with no container restarting [default: a tenth of that time]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    min_ready: Option<Duration>,
    /// How many revisions of each addon to keep; 0 keeps none
    #[arg(long, value_name = "N", default_value_t = DEFAULT_HISTORY)]
    history: usize,
}

impl Planning {
    pub fn reconciler(&self, context: &Environment) -> Result<Reconciler, CommandError> {
        if self.skip_hash_check && context.sources.policy().needs_signatures() {
            let why = "--skip-hash-check cannot be used with --trust or CHANNELS_TRUST, since a signature covers a manifest only through its hash; run `channels pin channel`, and sign the channel again";
            return Err(CommandError(why.to_owned()));
        }
        let mut reconciler = self.deletion.reconciler(context, Goal::Apply);
        for url in &self.urls {
            let at = Location::parse(url)?;
            reconciler.channels.retain(|earlier| *earlier != at);
            reconciler.channels.push(at);
        }
        reconciler.policy = Policy {
            drift: self.drift,
            remove_orphans: self.remove_orphans,
            allow_downgrade: self.allow_downgrade,
            allow_field_loss: self.allow_field_loss,
            strict: self.strict,
            skip_hash_check: self.skip_hash_check,
            forget_overrides: self.forget_overrides,
            only: self.only.clone(),
            skips_gates: self.now,
            rollback_after: self.rollback_on_failure,
            min_ready: self.min_ready,
            history: self.history,
            ..reconciler.policy
        };
        Ok(reconciler)
    }
}

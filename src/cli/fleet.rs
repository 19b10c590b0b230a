//! `status` of several clusters at once.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::exit::{CommandError, Finished};
use super::flags::{Environment, Output};
use crate::addon::channel::DriftMode;
use crate::addon::installed::NameError;
use crate::addon::record::AddonKey;
use crate::cluster::{Cluster, connect};
use crate::monitor::{Monitor, Scope};
use crate::report::fleet::{Fleet, Reading};
use crate::report::snapshot::StatusSnapshot;
use crate::runtime::liveness::Liveness;

/// How many clusters are signed in to, and how many are read, at once. Each may start an exec
/// plugin, and opens many connections. One that does not answer at all takes no turn at reading.
const AT_ONCE: usize = 8;
/// How long a cluster has for its first answer, with the default `--request-timeout`.
const FIRST_ANSWER: Duration = Duration::from_secs(10);

/// For a command that works on one cluster, which must not quietly choose one of several.
pub fn refuse_several(contexts: &[String], but: &str) -> Result<(), CommandError> {
    if contexts.len() < 2 {
        return Ok(());
    }
    Err(CommandError::new(format!(
        "--context names several clusters, {contexts:?}, but {but}; run it once for each"
    )))
}

pub struct FleetStatus<'a> {
    pub all_contexts: bool,
    pub addons: &'a [String],
    pub drift: DriftMode,
    pub output: &'a Output,
    pub ready_for: Option<Duration>,
}

/// What the readers of all the clusters have in common.
struct Shared {
    signing_in: Semaphore,
    reading: Semaphore,
    /// A snapshot has only the addons that were asked for, and a mistyped name needs the others.
    installed: RefCell<BTreeSet<AddonKey>>,
}

impl FleetStatus<'_> {
    pub async fn run(&self, environment: &Environment) -> Result<Finished, CommandError> {
        let shared = Shared {
            signing_in: Semaphore::new(AT_ONCE),
            reading: Semaphore::new(AT_ONCE),
            installed: RefCell::default(),
        };
        let read = async |context: String| Reading {
            snapshot: self.read(environment, &context, &shared).await,
            context,
        };
        let contexts = self.contexts(environment).await?;
        let readings = futures::future::join_all(contexts.into_iter().map(read)).await;
        for name in self.addons {
            if readings.iter().all(|it| it.lacks(name)) {
                return Err(NameError::unknown(name, shared.installed.borrow().iter()).into());
            }
        }
        let fleet = Fleet {
            readings: &readings,
            names: self.addons,
            ready_for: self.ready_for,
        };
        let report = fleet.report();
        let mut code = if report.ready { 0 } else { 2 };
        for cluster in report.clusters.iter().filter(|it| !it.errors.is_empty()) {
            code = 1;
            let context = &cluster.context;
            // The table has the errors under it, and a template may print none of them.
            match self.output.is_text() {
                true => tracing::error!("context {context:?} could not be read"),
                false => tracing::error!("context {context:?}: {}", cluster.errors.join("; ")),
            }
        }
        Ok(Finished {
            stdout: self.output.render(&report, |style| fleet.render(style)),
            code,
        })
    }

    async fn contexts(&self, environment: &Environment) -> Result<Vec<String>, CommandError> {
        let (cluster, named) = (&environment.cluster, &environment.contexts);
        let refusal = if self.all_contexts && !named.is_empty() {
            "--all-contexts cannot be used with --context; leave one of them out"
        } else if self.all_contexts {
            return Ok(connect::contexts(cluster.target(), cluster.timeout()).await?);
        } else if named.iter().any(String::is_empty) {
            "one --context is empty; give each the name of a context"
        } else {
            return Ok(named.clone());
        };
        Err(CommandError::new(refusal.to_owned()))
    }

    /// Gives up on a silent cluster sooner than its requests and their retries would, since the
    /// table waits for every cluster.
    async fn read(
        &self,
        environment: &Environment,
        context: &str,
        shared: &Shared,
    ) -> Result<StatusSnapshot, String> {
        let liveness = Liveness::new();
        let cluster = environment.cluster.in_context(context);
        let cluster = cluster.with_liveness(liveness.clone());
        let silent = |time: Duration| {
            format!(
                "the API server gave no answer for {time:.0?}; a longer --request-timeout waits longer"
            )
        };

        let turn = shared.signing_in.acquire().await;
        cluster.connect().await.map_err(text)?;
        drop(turn);

        let activities = environment.cluster.activities();
        let _activity = activities.begin("", format!("reading context {context:?}"));
        let patience = cluster.timeout();
        let first_answer = (patience / 3).max(patience.min(FIRST_ANSWER));
        // Any other failure comes again below, from a request that matters.
        if timeout(first_answer, cluster.version()).await.is_err() {
            return Err(silent(first_answer));
        }

        let _turn = shared.reading.acquire().await;
        liveness.record_progress();
        let silence = async {
            while let Some(left) = patience.checked_sub(liveness.since_progress()) {
                sleep(left).await;
            }
        };
        tokio::select! {
            snapshot = self.snapshot(&cluster, shared) => snapshot,
            () = silence => Err(silent(patience)),
        }
    }

    async fn snapshot(&self, cluster: &Cluster, shared: &Shared) -> Result<StatusSnapshot, String> {
        let mut scope: Scope = None;
        if !self.addons.is_empty() {
            let installation = cluster.installation().await;
            let installation = installation
                .map_err(|error| format!("cannot read the addons' records: {error}"))?;
            let keys = || installation.listed().map(|(key, _)| key.clone());
            shared.installed.borrow_mut().extend(keys());
            let named = keys().filter(|key| self.addons.iter().any(|name| key.answers_to(name)));
            scope = Some(BTreeSet::from_iter(named));
        }
        let snapshot = Monitor::snapshot(cluster, scope, self.drift).await;
        match snapshot.is_state_unreadable {
            true => Err(snapshot.errors.join("; ")),
            false => Ok(StatusSnapshot::clone(&snapshot)),
        }
    }
}

fn text(error: impl std::error::Error) -> String {
    CommandError::from(error).0
}

//! What `/readyz`, `/readyz/addons`, `/livez`, `/metrics` and `/status` answer.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use http::StatusCode;

use super::metrics::Metrics;
use crate::addon::record::AddonKey;
use crate::plan::error::Error;
use crate::plan::outcome::Outcome;
use crate::report::format::Format;
use crate::report::snapshot::StatusSnapshot;
use crate::report::status::StatusReport;
use crate::report::style::lines;
use crate::runtime::liveness::Liveness;

pub const HEARTBEAT: Duration = Duration::from_secs(5);
/// kOps's words, which scripts may look for.
const PASSES_FAIL: &str = "apply iterations are failing";
const ADDONS_FAIL: &str = "addons are unhealthy";
const CAUSES_SHOWN: usize = 50;

/// What `/readyz` needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Readiness {
    /// The last pass succeeded, as with kOps
    Applied,
    /// That, and no addon is Unhealthy
    Live,
}

pub struct Probes {
    readiness: Readiness,
    liveness: Liveness,
    request_timeout: Duration,
    facts: Mutex<Facts>,
}

struct Facts {
    heartbeat: Instant,
    in_pass: bool,
    /// Why the last pass failed.
    pass_errors: Vec<String>,
    /// Each addon with the causes that fail it. `None` until they have been read.
    addons: Option<Vec<(AddonKey, Vec<String>)>>,
    /// The last one that was whole, and whether it still holds.
    status: Option<(StatusReport, bool)>,
    metrics: Metrics,
}

pub struct Answer {
    pub status: StatusCode,
    pub body: String,
}

fn answer(headline: &str, mut causes: Vec<String>) -> Answer {
    if causes.is_empty() {
        return Answer {
            status: StatusCode::OK,
            body: "ok\n".to_owned(),
        };
    }
    if causes.len() > CAUSES_SHOWN {
        let more = causes.split_off(CAUSES_SHOWN).len();
        causes.push(format!("and {more} more"));
    }
    Answer {
        status: StatusCode::SERVICE_UNAVAILABLE,
        body: format!("{headline}\n{}", lines(causes)),
    }
}

fn not_read_yet() -> Answer {
    let cause = "the addons have not been read yet".to_owned();
    answer("addon health is not known", vec![cause])
}

impl Probes {
    pub fn new(readiness: Readiness, liveness: Liveness, request_timeout: Duration) -> Self {
        let pass_errors = vec!["no pass has ended yet".to_owned()];
        let facts = Facts {
            heartbeat: Instant::now(),
            in_pass: false,
            pass_errors,
            addons: None,
            status: None,
            metrics: Metrics::new(),
        };
        Self {
            readiness,
            liveness,
            request_timeout,
            facts: Mutex::new(facts),
        }
    }

    fn facts(&self) -> MutexGuard<'_, Facts> {
        self.facts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn heartbeat(&self) {
        self.facts().heartbeat = Instant::now();
    }

    pub fn pass_began(&self) {
        self.liveness.record_progress();
        self.facts().in_pass = true;
    }

    pub fn pass_ended(&self, outcome: &Outcome, took: Duration) {
        let mut facts = self.facts();
        facts.in_pass = false;
        facts.pass_errors = Error::summarised(&outcome.errors());
        facts.metrics.note_pass(outcome, took);
    }

    pub fn show(&self, snapshot: &StatusSnapshot) {
        let mut facts = self.facts();
        if !snapshot.is_state_unreadable || facts.addons.is_some() {
            facts.addons = Some(
                snapshot
                    .addons
                    .iter()
                    .filter(|addon| addon.is_installed)
                    .map(|addon| (addon.key.clone(), addon.binding_causes()))
                    .collect(),
            );
        }
        match &mut facts.status {
            _ if snapshot.settled && !snapshot.is_state_unreadable => {
                facts.status = Some((StatusReport::new(snapshot, None), true));
            }
            Some((_, holds)) => *holds = false,
            None => {}
        }
        facts.metrics.note_snapshot(snapshot);
    }

    pub fn answer(&self, path: &str) -> Answer {
        let mut facts = self.facts();
        match path {
            "/status" => {
                let is_wedged = self.wedged(&facts).is_some();
                let Some((report, holds)) = &mut facts.status else {
                    return not_read_yet();
                };
                // A follower tells by the time that this runner has lost sight of its cluster.
                if *holds && !is_wedged {
                    report.time = jiff::Timestamp::now();
                }
                Answer {
                    status: StatusCode::OK,
                    body: Format::Json.structured(report).unwrap_or_default(),
                }
            }
            "/readyz" => {
                let errors: Vec<String> = self
                    .wedged(&facts)
                    .or_else(|| self.stalled(&facts))
                    .into_iter()
                    .chain(facts.pass_errors.clone())
                    .collect();
                if errors.is_empty() && self.readiness == Readiness::Live {
                    facts.health(None)
                } else {
                    answer(PASSES_FAIL, errors)
                }
            }
            "/readyz/addons" => facts.health(None),
            "/livez" => answer(
                "the loop is wedged",
                self.wedged(&facts).into_iter().collect(),
            ),
            "/metrics" => Answer {
                status: StatusCode::OK,
                body: facts.metrics.encode(),
            },
            _ => match path.strip_prefix("/readyz/addons/") {
                Some(name) => facts.health(Some(name)),
                None => Answer {
                    status: StatusCode::NOT_FOUND,
                    body: "not found\n".to_owned(),
                },
            },
        }
    }

    /// One request that times out and is answered the second time is no stall.
    fn stalled(&self, facts: &Facts) -> Option<String> {
        let silence = self.liveness.since_progress();
        let limit = self.request_timeout * 3 / 2 + Duration::from_secs(1);
        (facts.in_pass && silence > limit).then(|| {
            format!(
                "the pass has stalled: nothing has answered it for {} s",
                silence.as_secs()
            )
        })
    }

    /// Only what a restart would fix. An API server or a source that is down is not that.
    fn wedged(&self, facts: &Facts) -> Option<String> {
        let blocked = facts.heartbeat.elapsed();
        if blocked > 2 * HEARTBEAT + self.request_timeout {
            return Some(format!("the loop has not run for {} s", blocked.as_secs()));
        }
        // Longer than every attempt at one source and every pause between them.
        let idle = self.liveness.since_activity();
        let limit = 8 * (self.request_timeout + Duration::from_secs(30));
        (facts.in_pass && idle > limit)
            .then(|| format!("the pass has made no request for {} s", idle.as_secs()))
    }
}

impl Facts {
    fn health(&self, only: Option<&str>) -> Answer {
        let Some(addons) = &self.addons else {
            return not_read_yet();
        };
        let asked: Vec<_> = addons
            .iter()
            .filter(|(key, _)| only.is_none_or(|name| key.answers_to(name)))
            .collect();
        if asked.is_empty() && only.is_some() {
            return Answer {
                status: StatusCode::NOT_FOUND,
                body: "this runner has installed no addon of that name\n".to_owned(),
            };
        }
        let causes = asked.into_iter().flat_map(|(key, causes)| {
            causes
                .iter()
                .map(move |cause| format!("addon {:?}: {cause}", key.name))
        });
        answer(ADDONS_FAIL, causes.collect())
    }
}

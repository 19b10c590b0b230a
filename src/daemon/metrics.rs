//! What `/metrics` serves. Names and labels are promised, like flags.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use crate::addon::record::AddonKey;
use crate::k8s::text::printable;
use crate::plan::outcome::{Event, Outcome};
use crate::report::snapshot::StatusSnapshot;

type Labels = Vec<(&'static str, String)>;

/// A scrape has a `namespace` label of its own.
fn labels(key: &AddonKey) -> Labels {
    vec![
        ("addon", printable(&key.name).into_owned()),
        ("addon_namespace", printable(&key.namespace).into_owned()),
    ]
}

pub struct Metrics {
    registry: Registry,
    passes: Counter,
    errors: Counter,
    duration: Histogram,
    last_success: Gauge<f64, AtomicU64>,
    warnings: Gauge,
    deletes: Counter,
    corrections: Counter,
    watch_errors: Gauge,
    apply_failed: Family<Labels, Gauge>,
    health: Family<Labels, Gauge>,
    probe_failing: Family<Labels, Gauge>,
    drifted: Family<Labels, Gauge>,
    paused: Family<Labels, Gauge>,
    held: Family<Labels, Gauge>,
    rolled_back: Family<Labels, Gauge>,
    pending: Family<Labels, Gauge>,
    pending_until: Family<Labels, Gauge>,
    ready_since: Family<Labels, Gauge>,
    unknown: Family<Labels, Gauge>,
    info: Family<Labels, Gauge>,
    certificate_expiry: Family<Labels, Gauge>,
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

fn gauge(count: usize) -> i64 {
    count.try_into().unwrap_or(i64::MAX)
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("channels");
        let duration = Histogram::new(exponential_buckets(0.025, 2.0, 13));
        registry.register(
            "pass_duration_seconds",
            "How long passes took",
            duration.clone(),
        );
        let all = &mut registry;
        Self {
            passes: add(all, "passes", "Passes that have ended"),
            errors: add(all, "pass_errors", "Passes that failed"),
            last_success: add(
                all,
                "last_success_timestamp_seconds",
                "When a pass last succeeded",
            ),
            warnings: add(
                all,
                "pass_warnings",
                "Warnings and refused corrections in the last pass",
            ),
            deletes: add(all, "deleted_objects", "Objects pruned or removed"),
            corrections: add(all, "drift_corrections", "Drifted objects put back"),
            watch_errors: add(
                all,
                "watch_errors",
                "Things that live health cannot read at the moment",
            ),
            apply_failed: add(
                all,
                "addon_apply_failed",
                "1 if the addon failed in the last pass",
            ),
            health: add(
                all,
                "addon_health",
                "1 for the addon's verdict and 0 for the others",
            ),
            probe_failing: add(
                all,
                "addon_probe_failing",
                "1 if the addon fails /readyz/addons",
            ),
            drifted: add(
                all,
                "addon_drifted_objects",
                "Objects that were edited or deleted",
            ),
            held: add(
                all,
                "addon_held",
                "1 if a rollback holds the addon at the revision that addon_info names",
            ),
            rolled_back: add(
                all,
                "addon_rolled_back",
                "1 if the rollback that holds the addon was automatic",
            ),
            info: add(
                all,
                "addon_info",
                "1, with the version and hash that the addon runs",
            ),
            pending: add(
                all,
                "addon_pending",
                "1, with the reason, while the channel offers a revision that is not applied",
            ),
            pending_until: add(
                all,
                "addon_pending_until_timestamp_seconds",
                "When the upgrade's wait for another cluster or a window is over, if that is known",
            ),
            ready_since: add(
                all,
                "addon_ready_since_timestamp_seconds",
                "Since when the revision that runs has been Ready",
            ),
            unknown: add(
                all,
                "addon_health_unknown",
                "1 if some of the addon's objects cannot be read",
            ),
            certificate_expiry: add(
                all,
                "addon_certificate_expiry_timestamp_seconds",
                "When the first of the certificates in the addon's objects expires",
            ),
            paused: add(all, "addon_paused", "1 if the addon is paused"),
            duration,
            registry,
        }
    }

    pub fn note_pass(&self, outcome: &Outcome, took: Duration) {
        self.passes.inc();
        self.duration.observe(took.as_secs_f64());
        let errors = outcome.errors();
        if errors.is_empty() {
            self.last_success
                .set(jiff::Timestamp::now().as_duration().as_secs_f64());
        } else {
            self.errors.inc();
        }
        self.warnings.set(gauge(
            outcome.warnings.len() + outcome.failed_corrections().count(),
        ));
        self.deletes
            .inc_by(outcome.count(|it| matches!(it, Event::Deleted(_))) as u64);
        self.corrections
            .inc_by(outcome.count(|it| matches!(it, Event::Corrected(_))) as u64);
        let Some(scope) = &outcome.scope else { return };
        self.apply_failed.clear();
        for key in scope {
            let has_failed = errors.iter().any(|error| error.addon.as_ref() == Some(key));
            self.apply_failed
                .get_or_create(&labels(key))
                .set(has_failed.into());
        }
    }

    pub fn note_snapshot(&self, snapshot: &StatusSnapshot) {
        self.watch_errors.set(gauge(snapshot.errors.len()));
        self.health.clear();
        self.probe_failing.clear();
        self.drifted.clear();
        self.paused.clear();
        self.held.clear();
        self.rolled_back.clear();
        self.pending.clear();
        self.pending_until.clear();
        self.ready_since.clear();
        self.unknown.clear();
        self.info.clear();
        self.certificate_expiry.clear();
        for view in &snapshot.addons {
            let (addon, verdict) = (labels(&view.key), view.health().name());
            for health in ["Ready", "Progressing", "Unhealthy"] {
                self.health
                    .get_or_create(&[addon.clone(), vec![("health", health.to_owned())]].concat())
                    .set((health == verdict).into());
            }
            self.probe_failing
                .get_or_create(&addon)
                .set((!view.binding_causes().is_empty()).into());
            self.drifted
                .get_or_create(&addon)
                .set(gauge(view.drifted().count()));
            self.paused.get_or_create(&addon).set(view.paused.into());
            self.held
                .get_or_create(&addon)
                .set(view.hold.is_some().into());
            let times = [
                (
                    &self.certificate_expiry,
                    view.certificate.as_ref().map(|it| it.not_after),
                ),
                (
                    &self.pending_until,
                    view.pending.as_ref().and_then(|it| it.until),
                ),
                (&self.ready_since, view.ready_since()),
            ];
            for (metric, time) in times {
                if let Some(time) = time {
                    metric.get_or_create(&addon).set(time.as_second());
                }
            }
            let is_automatic = view.hold.as_ref().is_some_and(|it| it.cause.is_some());
            self.rolled_back
                .get_or_create(&addon)
                .set(is_automatic.into());
            self.unknown
                .get_or_create(&addon)
                .set(view.has_unread_objects().into());
            let reason = view.pending.as_ref().map(|due| format!("{:?}", due.reason));
            self.pending
                .get_or_create(
                    &[
                        addon.clone(),
                        vec![("reason", reason.clone().unwrap_or_default())],
                    ]
                    .concat(),
                )
                .set(reason.is_some().into());
            let running = [("version", &view.version), ("hash", &view.hash)]
                .map(|(name, value)| (name, printable(value).into_owned()));
            self.info
                .get_or_create(&[addon.as_slice(), &running].concat())
                .set(1);
        }
    }

    /// Prometheus's own text format, which every scraper reads. The crate writes OpenMetrics, where
    /// a counter is described without its `_total` and the end is marked.
    pub fn encode(&self) -> String {
        let mut text = String::new();
        // Writing to a `String` cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        let counters: Vec<String> = text
            .lines()
            .filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter"))
            .map(str::to_owned)
            .collect();
        counters
            .iter()
            .fold(text.replace("# EOF\n", ""), |text, name| {
                text.replace(&format!(" {name} "), &format!(" {name}_total "))
            })
    }
}

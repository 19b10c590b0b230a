//! The Lease that lets only one runner write at a time.
//!
//! No runner reads another's clock. A waiter takes over once it has itself seen the Lease stand
//! still for `ABANDONED_AFTER`, and a holder stops writing well before that.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use tokio::time::{Instant, sleep, timeout};

use super::Cluster;
use super::lease_guard::{HeldLease, LeaseGuard};
use super::objects::{get_request, post_params, unless_absent};
use super::request::{JSON, Request};
use crate::addon::state::storage::STATE_NAMESPACE;
use crate::k8s::api_error::{ApiError, Rejection};
use crate::k8s::discovery::ApiResource;
use crate::k8s::metadata::OWN_MANAGER;
use crate::k8s::object::ObjectId;
use crate::runtime::retry::jittered;
use crate::runtime::task::Task;

const NAME: &str = "kops-channels";
const RENEW_EVERY: Duration = Duration::from_secs(2);
const RENEWAL_DEADLINE: Duration = Duration::from_secs(4);
const WRITABLE_FOR: Duration = Duration::from_secs(10);
const ABANDONED_AFTER: Duration = Duration::from_secs(13);
const LOOK_EVERY: Duration = Duration::from_millis(400);
/// Short enough for the process to end within 5 s of SIGTERM.
const RELEASE_DEADLINE: Duration = Duration::from_secs(2);

fn lease_id() -> ObjectId {
    ApiResource::leases().id(STATE_NAMESPACE, NAME)
}

fn holder_of(lease: &Lease) -> &str {
    let holder = lease
        .spec
        .as_ref()
        .and_then(|spec| spec.holder_identity.as_deref());
    holder.unwrap_or_default()
}

/// Whether the cluster will not let us have a Lease. An expired credential or a proxy's 404 may
/// pass a moment later, and would leave us writing beside the holder.
fn is_denial(error: &ApiError) -> bool {
    match error.rejection() {
        Rejection::Denied | Rejection::WebhookDown => true,
        _ => error.status().is_some_and(|status| status.code == 403),
    }
}

fn identity() -> String {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname")
        .unwrap_or_else(|_| "channels".to_owned());
    format!(
        "{}_{}_{:08x}",
        host.trim(),
        std::process::id(),
        fastrand::u32(..)
    )
}

impl Cluster {
    /// Does the part of acquiring the Lease that writes nothing, while the caller has other work. What it
    /// reads may be stale by then, in which case the write conflicts.
    pub async fn prefetch_lease(&self, addons: usize) {
        // One slot stays free for the pass.
        self.open_connections(addons, 1);
        let lease = self.read_lease().await;
        self.shared.lease_seen.replace(lease.ok());
    }

    /// Whether `prefetch_lease` has found that nobody holds it.
    pub fn lease_looks_free(&self) -> bool {
        let seen = self.shared.lease_seen.borrow();
        seen.as_ref()
            .is_some_and(|lease| holder_of(lease).is_empty())
    }

    /// Whether this handle holds the Lease, and did not have to wait for it.
    pub fn had_lease_at_once(&self) -> bool {
        self.guard.as_ref().is_some_and(|guard| guard.was_free)
    }

    /// Waits for the Lease, and returns a handle that refuses to write once it is lost.
    pub async fn acquire_lease(&self) -> Result<Cluster, ApiError> {
        let guard = match self.acquire(identity()).await {
            Ok(guard) => Rc::new(guard),
            // The Lease must not block the repair of whatever refuses it.
            Err(error) if is_denial(&error) => {
                tracing::warn!(
                    "going on without {}, so two runners may write at once: {error}",
                    lease_id()
                );
                return Ok(self.clone());
            }
            Err(error) => return Err(error),
        };
        let renewal = Task::spawn(
            Cluster {
                liveness: None,
                ..self.clone()
            }
            .keep_renewing(guard.clone()),
        );
        self.shared.lease.replace(Some(HeldLease {
            guard: guard.clone(),
            _renewal: renewal,
        }));
        Ok(Cluster {
            guard: Some(guard),
            ..self.clone()
        })
    }

    /// Releases the Lease, if it is held. Failing that, others wait until it is abandoned.
    pub async fn release_lease(&self) {
        self.shared.lease_seen.take();
        self.shared.warming.take();
        let Some(guard) = self.shared.lease.take().map(|held| held.guard) else {
            return;
        };
        guard.until.set(Instant::now());
        if !matches!(
            timeout(RELEASE_DEADLINE, self.rewrite(&guard, "")).await,
            Ok(Ok(_))
        ) {
            tracing::warn!(
                "could not release {}; another runner can take it in {ABANDONED_AFTER:?}",
                lease_id()
            );
        }
    }

    async fn acquire(&self, holder: String) -> Result<LeaseGuard, ApiError> {
        let mut unchanged_since: Option<(String, Instant)> = None;
        loop {
            let lease = match self.shared.lease_seen.take() {
                Some(lease) => lease,
                None => self.read_lease().await?,
            };
            let version = lease
                .metadata
                .resource_version
                .as_deref()
                .unwrap_or_default();
            let is_available = ["", &holder].contains(&holder_of(&lease));
            let was_free = unchanged_since.is_none();
            if !is_available && unchanged_since.is_none() {
                tracing::info!(
                    "waiting for {}, which {} holds",
                    lease_id(),
                    holder_of(&lease)
                );
            }
            let since = unchanged_since
                .filter(|(seen, _)| seen == version)
                .map_or_else(Instant::now, |(_, since)| since);
            unchanged_since = Some((version.to_owned(), since));
            if is_available || since.elapsed() >= ABANDONED_AFTER {
                let sent = Instant::now();
                match self.write_lease(&lease, &holder).await {
                    // So slow a reply may be for a Lease that has been taken over since.
                    Ok(_) if sent.elapsed() > WRITABLE_FOR / 2 && holder_of(&lease) != holder => {
                        continue;
                    }
                    Ok(lease) => {
                        return Ok(LeaseGuard {
                            until: Cell::new(sent + WRITABLE_FOR),
                            holder,
                            was_free,
                            lease: RefCell::new(lease),
                        });
                    }
                    Err(error) if error.rejection() == Rejection::Conflict => {}
                    Err(error) => return Err(error),
                }
            }
            sleep(jittered(LOOK_EVERY)).await;
        }
    }

    async fn keep_renewing(self, guard: Rc<LeaseGuard>) {
        let mut pause = RENEW_EVERY;
        while guard.holds() {
            sleep(pause).await;
            let sent = Instant::now();
            pause = match timeout(RENEWAL_DEADLINE, self.rewrite(&guard, &guard.holder)).await {
                Ok(Ok(true)) if guard.holds() => {
                    guard.until.set(sent + WRITABLE_FOR);
                    RENEW_EVERY.saturating_sub(sent.elapsed())
                }
                Ok(Ok(_)) => break,
                Ok(Err(_)) | Err(_) => LOOK_EVERY,
            };
        }
        guard.until.set(Instant::now());
        tracing::warn!("lost {}; this pass writes nothing more", lease_id());
    }

    /// Writes `holder` into the Lease. Returns false if it is no longer ours.
    async fn rewrite(&self, guard: &LeaseGuard, holder: &str) -> Result<bool, ApiError> {
        loop {
            let known = guard.lease.borrow().clone();
            if holder_of(&known) != guard.holder {
                return Ok(false);
            }
            match self.write_lease(&known, holder).await {
                Ok(written) => {
                    guard.lease.replace(written);
                    return Ok(true);
                }
                // Either another runner, or a write of ours whose reply was lost.
                Err(error)
                    if matches!(error.rejection(), Rejection::Conflict | Rejection::NotFound) =>
                {
                    drop(guard.lease.replace(self.read_lease().await?))
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// A Lease with no resource version if there is none.
    async fn read_lease(&self) -> Result<Lease, ApiError> {
        let request = get_request(&ApiResource::leases(), &lease_id(), JSON)?.urgent();
        Ok(unless_absent(self.call(&request).await)?.unwrap_or_default())
    }

    /// Replaces `known`, and conflicts if that is not the latest.
    async fn write_lease(&self, known: &Lease, holder: &str) -> Result<Lease, ApiError> {
        let lease = Lease {
            metadata: ObjectMeta {
                name: Some(NAME.to_owned()),
                uid: known.metadata.uid.clone(),
                resource_version: known.metadata.resource_version.clone(),
                ..ObjectMeta::default()
            },
            spec: Some(LeaseSpec {
                holder_identity: Some(holder.to_owned()),
                lease_duration_seconds: ABANDONED_AFTER.as_secs().try_into().ok(),
                renew_time: Some(MicroTime(jiff::Timestamp::now())),
                ..LeaseSpec::default()
            }),
        };
        let params = post_params(OWN_MANAGER, false);
        let body = serde_json::to_vec(&lease).unwrap_or_default();
        let request = Request::to(
            &ApiResource::leases(),
            STATE_NAMESPACE,
            JSON,
            |api| match known.metadata.resource_version {
                Some(_) => api.replace(NAME, &params, body),
                None => api.create(&params, body),
            },
        )?;
        self.call(&request.urgent()).await
    }
}

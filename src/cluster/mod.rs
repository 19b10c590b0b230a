//! The Kubernetes API server. `Cluster` is concrete: the tests run against a real server.

mod accepted;
pub mod actor;
pub mod connect;
mod discovery;
pub mod events;
pub mod history;
mod lease;
mod lease_guard;
mod list_items;
pub mod lists;
mod nodes;
pub mod objects;
mod outbox;
mod prerequisites;
mod records;
mod request;
pub mod state;
mod throttle;
mod warming;
pub mod watch;

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1::Lease;
use tokio::sync::{Semaphore, SemaphorePermit};

use self::connect::{ConnectError, Target};
use self::lease_guard::{HeldLease, LeaseGuard};
use self::throttle::Throttle;
use crate::addon::installed::Installation;
use crate::k8s::object::{Object, ObjectId};
use crate::runtime::activity::Activities;
use crate::runtime::liveness::Liveness;
use crate::runtime::task::Task;

/// The API server learns of a changed CRD or webhook through a watch of its own, a moment late.
pub const PROPAGATION: Duration = Duration::from_secs(2);

/// How much JSON may be worked on as whole objects at once. Parsed, it takes ten to thirty times that.
const WHOLE_OBJECT_BYTES: usize = 640 << 10;

/// How many bytes of large requests may be in flight. Each reply can be as large as its request.
const IN_FLIGHT_BYTES: usize = 3 << 20;

/// A handle that is cheap to clone. Clones share connections and the limit on requests.
#[derive(Clone)]
pub struct Cluster {
    shared: Rc<Shared>,
    /// Set on the handle that a Lease's holder writes through.
    guard: Option<Rc<LeaseGuard>>,
    /// Set on the handle whose requests count as the loop's progress.
    liveness: Option<Liveness>,
    /// Set on a handle that collects the `Warning` headers of its replies.
    warnings: Option<Rc<RefCell<Vec<String>>>>,
}

struct Shared {
    target: Target,
    timeout: Duration,
    client: RefCell<Option<Rc<connect::Client>>>,
    throttle: Throttle,
    /// In bytes.
    memory: Semaphore,
    in_flight: Semaphore,
    activities: Activities,
    lease: RefCell<Option<HeldLease>>,
    /// The Lease as it was read ahead of acquiring it.
    lease_seen: RefCell<Option<Lease>>,
    warming: RefCell<Option<Task>>,
    /// When we last changed or deleted a webhook configuration or an admission policy.
    admission_changed: Cell<Option<Instant>>,
    /// The objects that a state or a manifest has shown to hold a decrypted value. None is ever
    /// taken out, since a watch may be ahead of the state that it was started from.
    decrypted: RefCell<HashSet<ObjectId>>,
    observer: RefCell<Option<Observer>>,
}

/// Takes what is installed, and when the read of that began.
type Observer = Box<dyn Fn(&Installation, Instant)>;

impl Cluster {
    /// Reads nothing yet: the pod may start before its kubeconfig is written.
    pub fn new(target: Target, timeout: Duration, concurrency: usize) -> Self {
        let shared = Shared {
            target,
            timeout,
            client: RefCell::default(),
            throttle: Throttle::new(concurrency),
            memory: Semaphore::new(WHOLE_OBJECT_BYTES),
            in_flight: Semaphore::new(IN_FLIGHT_BYTES),
            activities: Activities::default(),
            lease: RefCell::default(),
            lease_seen: RefCell::default(),
            warming: RefCell::default(),
            admission_changed: Cell::default(),
            decrypted: RefCell::default(),
            observer: RefCell::default(),
        };
        Self {
            shared: Rc::new(shared),
            guard: None,
            liveness: None,
            warnings: None,
        }
    }

    /// The cluster of another context of the same kubeconfig, which shares nothing with this one.
    pub fn in_context(&self, context: &str) -> Self {
        let target = Target {
            context: Some(context.to_owned()),
            ..self.target().clone()
        };
        Self::new(target, self.timeout(), self.concurrency())
    }

    pub fn target(&self) -> &Target {
        &self.shared.target
    }

    /// Reads the kubeconfig, or reads it again, for every clone.
    pub async fn connect(&self) -> Result<(), ConnectError> {
        let client = connect::connect(&self.shared.target, self.shared.timeout).await?;
        self.shared.client.replace(Some(Rc::new(client)));
        Ok(())
    }

    /// `None` until the kubeconfig has been read.
    pub fn client(&self) -> Option<Rc<connect::Client>> {
        self.shared.client.borrow().clone()
    }

    /// Shows `observer` each installation that any clone reads, so that it needs no request of its own.
    pub fn on_installation(&self, observer: impl Fn(&Installation, Instant) + 'static) {
        self.shared.observer.replace(Some(Box::new(observer)));
    }

    pub fn with_liveness(&self, liveness: Liveness) -> Self {
        Self {
            liveness: Some(liveness),
            ..self.clone()
        }
    }

    /// Runs `work` on a handle of its own, and also returns what the server warned that of.
    pub async fn with_warnings<T>(&self, work: impl AsyncFnOnce(&Self) -> T) -> (T, Vec<String>) {
        let warnings = Rc::<RefCell<Vec<String>>>::default();
        let result = work(&Self {
            warnings: Some(warnings.clone()),
            ..self.clone()
        })
        .await;
        (result, warnings.take())
    }

    /// For a moment, a refusal by admission may come from the rules as they were, and is retried.
    pub fn note_admission_change(&self) {
        self.shared.admission_changed.set(Some(Instant::now()));
    }

    /// From now on, what the server says of these objects is stripped of values.
    pub fn note_decrypted<'a>(&self, ids: impl IntoIterator<Item = &'a ObjectId>) {
        self.shared
            .decrypted
            .borrow_mut()
            .extend(ids.into_iter().cloned());
    }

    /// Whether the object, its status or its pods may hold a decrypted value.
    pub fn is_decrypted(&self, id: &ObjectId) -> bool {
        self.shared.decrypted.borrow().contains(id)
    }

    pub fn liveness(&self) -> Option<Liveness> {
        self.liveness.clone()
    }

    /// Waits until there is room to hold this object whole, live and after a dry run.
    pub async fn reserve(&self, object: &Object) -> Option<SemaphorePermit<'_>> {
        let bytes = object.json().len().min(WHOLE_OBJECT_BYTES);
        self.shared
            .memory
            .acquire_many(bytes.try_into().ok()?)
            .await
            .ok()
    }

    /// What the work on this cluster is doing or waiting for, for the terminal to show.
    pub fn activities(&self) -> &Activities {
        &self.shared.activities
    }

    /// As `each`, and counts the objects that are done for the addon that `addon_of` names.
    pub async fn each_counted<'a, T, R>(
        &self,
        doing: &str,
        items: Vec<T>,
        addon_of: impl Fn(&T) -> &'a str,
        work: impl AsyncFn(T) -> R,
    ) -> Vec<R> {
        let counts = self.activities().counts(doing, items.iter().map(&addon_of));
        self.each(items, async |item| {
            let addon = addon_of(&item);
            let result = work(item).await;
            counts.advance(addon);
            result
        })
        .await
    }

    /// The most requests that may be in flight.
    pub fn concurrency(&self) -> usize {
        self.shared.throttle.ceiling()
    }

    pub fn timeout(&self) -> Duration {
        self.shared.timeout
    }

    /// Runs `work` on each item, a bounded number at a time and started in order. A few more are
    /// started than may be in flight, so that one that is waiting leaves no connection idle.
    pub async fn each<T, R>(
        &self,
        items: impl IntoIterator<Item = T>,
        work: impl AsyncFn(T) -> R,
    ) -> Vec<R> {
        use futures::StreamExt;
        let work = &work;
        let numbered = futures::stream::iter(items.into_iter().enumerate())
            .map(|(index, item)| async move { (index, work(item).await) });
        let mut results: Vec<(usize, R)> = numbered
            .buffer_unordered(2 * self.concurrency())
            .collect()
            .await;
        results.sort_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }
}

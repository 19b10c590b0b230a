//! This runner's copy of the outbox, and of the state that was listed along with it.
//!
//! Both come from one list, and a write is conditional on the outbox. So no runner can write what
//! follows from an older state than the last writer saw, and no change is told twice.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Instant;

use tokio::sync::{Mutex, watch};

use crate::addon::installed::Installation;
use crate::addon::outbox::{OUTBOX, Outbox, Unreadable};
use crate::addon::state::storage::STATE_NAMESPACE;
use crate::cluster::Cluster;
use crate::cluster::objects::CONFLICT_ATTEMPTS;
use crate::k8s::api_error::{ApiError, Rejection};
use crate::plan::notices::{self, Standings};

#[derive(Debug, thiserror::Error)]
pub enum LedgerError {
    #[error("ConfigMap {STATE_NAMESPACE}/{OUTBOX} cannot be kept up to date: {0}")]
    Api(#[from] ApiError),
    #[error(
        "ConfigMap {STATE_NAMESPACE}/{OUTBOX} is from a later version of channels; run that version"
    )]
    NewerFormat,
}

pub struct Known {
    pub outbox: Outbox,
    pub standings: Rc<Standings>,
    /// The UID of the Namespace `kube-system`.
    pub cluster: String,
    /// `None` if the cluster has no outbox.
    version: Option<String>,
    /// Unless it is `Ok(true)`, the outbox is a first one that has yet to be stored.
    stored: Result<bool, Unreadable>,
    /// It holds all that was stored before this time.
    as_of: Instant,
}

pub struct Ledger {
    cluster: Cluster,
    known: watch::Sender<Option<Rc<Known>>>,
    turn: Mutex<()>,
    is_writing: Cell<bool>,
    /// Whether the cluster may have more than the copy, and no read is sure to come.
    is_behind: Cell<bool>,
    last_failure: RefCell<String>,
}

impl Ledger {
    /// It is fed by the reads that the passes and the monitor make anyway.
    pub fn follow(cluster: &Cluster) -> Rc<Self> {
        let ledger = Rc::new(Self {
            cluster: cluster.clone(),
            known: watch::Sender::default(),
            turn: Mutex::default(),
            is_writing: Cell::default(),
            is_behind: Cell::default(),
            last_failure: RefCell::default(),
        });
        let weak = Rc::downgrade(&ledger);
        cluster.on_installation(move |installation, began| {
            if let Some(ledger) = weak.upgrade() {
                ledger.take_in(installation, began);
            }
        });
        ledger
    }

    pub fn known(&self) -> Option<Rc<Known>> {
        self.known.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Option<Rc<Known>>> {
        self.known.subscribe()
    }

    /// Has the next update read the cluster first.
    pub fn fall_behind(&self) {
        self.is_behind.set(true);
    }

    fn take_in(&self, installation: &Installation, began: Instant) {
        let before = self.known();
        if self.is_writing.get() || before.as_ref().is_some_and(|it| began < it.as_of) {
            self.fall_behind();
            return self.known.send_modify(|_| {});
        }
        let standings = notices::standings(installation);
        let parsed = installation.outbox.as_ref().map(|it| it.parse());
        let first = || match before.filter(|it| it.stored != Ok(true)) {
            // What has happened since this runner first looked is news.
            Some(before) => before.outbox.clone(),
            None => notices::first_outbox(&standings),
        };
        let (outbox, stored) = match parsed {
            Some(Ok(outbox)) => (outbox, Ok(true)),
            Some(Err(why)) => (first(), Err(why)),
            None => (first(), Ok(false)),
        };
        let version = installation.outbox.as_ref();
        self.known.send_replace(Some(Rc::new(Known {
            outbox,
            standings: Rc::new(standings),
            cluster: installation.cluster.clone(),
            version: version.map(|it| it.resource_version.clone()),
            stored,
            as_of: began,
        })));
    }

    /// Stores what `edit` makes of the outbox, if that differs. It is asked again whenever another
    /// runner was first. Until the cluster has been read, it is not asked at all.
    ///
    /// A failure is logged, and gives `None`.
    pub async fn update<T: Default>(
        &self,
        edit: impl Fn(&mut Outbox, &Standings) -> T,
    ) -> Option<T> {
        let _turn = self.turn.lock().await;
        let mut attempts = 0;
        loop {
            attempts += 1;
            let error = match self.try_update(&edit).await {
                Ok(result) => {
                    self.last_failure.take();
                    return Some(result);
                }
                Err(error) => error,
            };
            let is_overtaken = matches!(&error, LedgerError::Api(it)
                if it.rejection() == Rejection::Conflict || it.is_absence());
            if !is_overtaken || attempts == CONFLICT_ATTEMPTS {
                if self.last_failure.replace(error.to_string()) != error.to_string() {
                    tracing::warn!("notices are held up, as {error}");
                }
                return None;
            }
        }
    }

    async fn try_update<T: Default>(
        &self,
        edit: impl Fn(&mut Outbox, &Standings) -> T,
    ) -> Result<T, LedgerError> {
        if self.known().is_some() && self.is_behind.take() {
            let read = self.cluster.installation().await;
            read.inspect_err(|_| self.fall_behind())?;
        }
        let Some(known) = self.known() else {
            return Ok(T::default());
        };
        if known.stored == Err(Unreadable::NewerFormat) {
            return Err(LedgerError::NewerFormat);
        }
        let mut outbox = known.outbox.clone();
        let result = edit(&mut outbox, &known.standings);
        if outbox == known.outbox && known.stored == Ok(true) {
            return Ok(result);
        }
        self.is_writing.set(true);
        let written = self.cluster.write_outbox(&outbox, known.version.as_deref());
        let written = written.await;
        self.is_writing.set(false);
        let version = written.inspect_err(|_| self.fall_behind())?;
        if known.stored.is_err() {
            tracing::warn!(
                "ConfigMap {STATE_NAMESPACE}/{OUTBOX} was damaged and is made anew, so notices may have been lost"
            );
        }
        self.known.send_replace(Some(Rc::new(Known {
            outbox,
            standings: known.standings.clone(),
            cluster: known.cluster.clone(),
            version: Some(version),
            stored: Ok(true),
            as_of: Instant::now(),
        })));
        Ok(result)
    }
}

//! What a runner knows of the Lease while it holds it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use k8s_openapi::api::coordination::v1::Lease;
use tokio::time::Instant;

use crate::runtime::task::Task;

/// Until when the holder may write. Once that has passed it stays passed.
pub struct LeaseGuard {
    pub until: Cell<Instant>,
    pub holder: String,
    /// Whether it was had at the first try.
    pub was_free: bool,
    /// As we last wrote or read it.
    pub lease: RefCell<Lease>,
}

impl LeaseGuard {
    pub fn holds(&self) -> bool {
        Instant::now() < self.until.get()
    }
}

pub struct HeldLease {
    pub guard: Rc<LeaseGuard>,
    pub _renewal: Task,
}

//! Background work that ends with its owner.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;

/// A task on this thread, stopped when this is dropped.
pub struct Task(tokio::task::JoinHandle<()>);

impl Task {
    /// A panic ends the process. A watcher that died alone would leave its last verdict standing.
    pub fn spawn(work: impl Future<Output = ()> + 'static) -> Self {
        let work = AssertUnwindSafe(work).catch_unwind();
        Self(tokio::task::spawn_local(work.map(|ended| {
            ended.unwrap_or_else(|_| std::process::abort())
        })))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

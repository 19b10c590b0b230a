//! Signs of life from the loop, for probes that are served on another thread.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

#[derive(Clone)]
pub struct Liveness(Arc<Mutex<Times>>);

struct Times {
    progress: Instant,
    activity: Instant,
}

impl Liveness {
    pub fn new() -> Self {
        let now = Instant::now();
        Self(Arc::new(Mutex::new(Times {
            progress: now,
            activity: now,
        })))
    }

    fn times(&self) -> MutexGuard<'_, Times> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Something answered.
    pub fn record_progress(&self) {
        let now = Instant::now();
        *self.times() = Times {
            progress: now,
            activity: now,
        };
    }

    /// The loop is running, though nothing may be answering it.
    pub fn record_activity(&self) {
        self.times().activity = Instant::now();
    }

    pub fn since_progress(&self) -> Duration {
        self.times().progress.elapsed()
    }

    pub fn since_activity(&self) -> Duration {
        self.times().activity.elapsed()
    }
}

//! The control planes that tests use one after another.
//!
//! With a single one for all, every run of the binary would read the state that all earlier tests
//! had left, and would wait for the Lease while any other test held it.

use std::cell::OnceCell;
use std::sync::{Arc, Mutex};

use crate::backend::Backend;
use crate::{Options, lock};

/// After about this many tests, what they have left costs the next ones more than a new start does.
const TESTS_FOR_EACH: usize = 20;

/// Each with the number of tests that it has served.
static IDLE: Mutex<Vec<(Arc<Backend>, usize)>> = Mutex::new(Vec::new());

thread_local! {
    /// Each test has a thread of its own, so this is given back when the test ends.
    static LOAN: OnceCell<Loan> = const { OnceCell::new() };
}

struct Loan {
    backend: Arc<Backend>,
    served: usize,
}

impl Drop for Loan {
    fn drop(&mut self) {
        if self.served + 1 < TESTS_FOR_EACH {
            lock(&IDLE).push((self.backend.clone(), self.served + 1));
        }
    }
}

/// The control plane of this thread. `tidy` is called when it is taken over from another.
pub fn borrow(tidy: impl FnOnce(&Arc<Backend>)) -> Arc<Backend> {
    let take = || {
        let idle = lock(&IDLE).pop();
        match idle {
            Some((backend, served)) => {
                tidy(&backend);
                Loan { backend, served }
            }
            None => Loan {
                backend: Arc::new(Backend::start(Options::default())),
                served: 0,
            },
        }
    };
    LOAN.with(|loan| loan.get_or_init(take).backend.clone())
}

//! The control planes that tests use one after another, since a start costs more than most tests.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};

use crate::backend::Backend;
use crate::reset::Baseline;
use crate::{Options, lock};

/// A server grows with what it has seen, and has only so many users.
const TESTS_FOR_EACH: usize = 100;
/// Even an idle one takes processor time from the others.
const MOST_IDLE: usize = 4;

static IDLE: Mutex<Vec<Pooled>> = Mutex::new(Vec::new());

thread_local! {
    /// Each test has a thread of its own, so these are given back when the test has ended, and
    /// with it all that it had started.
    static LOANS: RefCell<Loans> = const { RefCell::new(Loans(Vec::new())) };
}

struct Pooled {
    backend: Arc<Backend>,
    baseline: Baseline,
    served: usize,
}

struct Loans(Vec<Pooled>);

impl Drop for Loans {
    fn drop(&mut self) {
        for mut loan in self.0.drain(..) {
            loan.served += 1;
            let is_reusable = loan.served < TESTS_FOR_EACH
                && Arc::strong_count(&loan.backend) == 1
                && loan.backend.stop_controllers();
            let mut idle = lock(&IDLE);
            if is_reusable && idle.len() < MOST_IDLE {
                idle.push(loan);
            }
        }
    }
}

/// An empty control plane, for as long as this thread lives.
pub fn borrow() -> Arc<Backend> {
    let idle = lock(&IDLE).pop();
    let loan = idle.inspect(|it| it.baseline.restore(&it.backend));
    let loan = loan.unwrap_or_else(|| {
        let backend = Arc::new(Backend::start(Options::default()));
        Pooled {
            baseline: Baseline::of(&backend),
            backend,
            served: 0,
        }
    });
    let backend = loan.backend.clone();
    LOANS.with_borrow_mut(|loans| loans.0.push(loan));
    backend
}

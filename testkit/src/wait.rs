//! Waiting on conditions.

use std::time::{Duration, Instant};

/// How long anything may take. Only a failing test waits this long, so it can be generous.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// Returns once `condition` holds. Panics with the description if it never does.
#[track_caller]
pub fn wait_for(description: &str, mut condition: impl FnMut() -> bool) {
    wait_for_value(description, || condition().then_some(()));
}

/// Returns the first value that `attempt` gives. Panics with the description if it gives none.
#[track_caller]
pub fn wait_for_value<T>(description: &str, attempt: impl FnMut() -> Option<T>) -> T {
    match poll(attempt) {
        Some(value) => value,
        None => panic!("gave up waiting for {description}"),
    }
}

pub fn poll<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        if let Some(value) = attempt() {
            return Some(value);
        }
        let pause = start.elapsed() / 10;
        std::thread::sleep(pause.clamp(Duration::from_millis(2), Duration::from_millis(200)));
    }
    None
}

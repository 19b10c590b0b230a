//! Starts a watch again after it has ended.

use std::time::Duration;

use crate::runtime::retry::jittered;

/// Runs a list-and-watch, and for ever again if `follows`: at once if it had lasted, else after a
/// pause that grows.
pub async fn with_backoff(follows: bool, mut attempt: impl AsyncFnMut()) {
    const FIRST_PAUSE: Duration = Duration::from_millis(100);
    const LONGEST_PAUSE: Duration = Duration::from_secs(3);
    let mut pause = FIRST_PAUSE;
    loop {
        let start = tokio::time::Instant::now();
        attempt().await;
        if !follows {
            return;
        }
        if start.elapsed() > 3 * LONGEST_PAUSE {
            pause = FIRST_PAUSE;
        }
        tokio::time::sleep(jittered(pause)).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

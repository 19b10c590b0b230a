//! Shows what a long command is doing: in place on a terminal, and elsewhere in the log.

use std::convert::Infallible;
use std::time::Duration;

use super::screen::Live;
use crate::runtime::activity::Activities;

/// How often to look, and how long something must have lasted to be shown.
const ON_A_TERMINAL: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(300)];
const IN_THE_LOG: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(3)];

pub async fn show(activities: &Activities, may_draw: bool) -> Infallible {
    let mut live = Live::new().filter(|_| may_draw);
    let [interval, lasted] = if live.is_some() {
        ON_A_TERMINAL
    } else {
        IN_THE_LOG
    };
    let mut shown = Vec::new();
    loop {
        tokio::time::sleep(interval).await;
        let now = activities.lines(lasted);
        match &mut live {
            Some(live) => live.draw(&now),
            None => now
                .iter()
                .filter(|line| !shown.contains(*line))
                .for_each(|line| tracing::info!("{line}")),
        }
        shown = now;
    }
}

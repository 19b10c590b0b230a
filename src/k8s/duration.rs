//! Durations as Kubernetes tools write them.

use std::time::Duration;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum DurationError {
    #[error("expected a duration with a unit, such as 500ms, 30s or 1m0s")]
    Invalid,
    #[error("it must be more than zero")]
    Zero,
}

/// A duration as Go writes it.
pub fn duration(text: &str) -> Result<Duration, DurationError> {
    // Far beyond any use, and far short of overflowing a clock.
    const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
    let parsed = match text {
        "0" => Some(Duration::ZERO),
        _ => format!("{}{text}", if text.starts_with('.') { "0" } else { "" })
            .parse::<jiff::SignedDuration>()
            .ok()
            .and_then(|signed| signed.try_into().ok()),
    };
    parsed
        .map(|parsed: Duration| parsed.min(LONGEST))
        .ok_or(DurationError::Invalid)
}

pub fn positive_duration(text: &str) -> Result<Duration, DurationError> {
    Some(duration(text)?)
        .filter(|parsed| !parsed.is_zero())
        .ok_or(DurationError::Zero)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_go_reads_them() {
        for (text, millis) in [
            ("0", 0),
            ("0s", 0),
            ("1m0s", 60_000),
            ("1.5h", 5_400_000),
            (".5s", 500),
            ("1h2m3s4ms", 3_723_004),
            ("2000µs", 2),
            ("2000us", 2),
        ] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "60", "1d", "-1s", "soon"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}

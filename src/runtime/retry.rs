//! The one policy for deadlines and retries, for the cluster and for sources alike.

use std::time::Duration;

const ATTEMPTS_FOR_AN_ERROR: u32 = 6;
const ATTEMPTS_FOR_A_TIMEOUT: u32 = 2;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// A longer `Retry-After` is left to the next pass.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// How one attempt failed.
#[derive(Debug)]
pub enum RetryError<E> {
    /// Trying again would give the same answer.
    Final(E),
    /// Worth another attempt, and no sooner than the server asked.
    Transient(E, Option<Duration>),
    TimedOut(E),
}

/// Runs `attempt` until it succeeds, fails for good or has used up its attempts.
pub async fn retry<T, E, Attempt>(mut attempt: impl FnMut() -> Attempt) -> Result<T, E>
where
    Attempt: Future<Output = Result<T, RetryError<E>>>,
{
    let mut attempts = 0;
    let mut timeouts = 0;
    loop {
        attempts += 1;
        let (error, asked) = match attempt().await {
            Ok(done) => return Ok(done),
            Err(RetryError::Final(error)) => return Err(error),
            Err(RetryError::Transient(error, asked)) => (error, asked.unwrap_or_default()),
            Err(RetryError::TimedOut(error)) => {
                timeouts += 1;
                (error, Duration::ZERO)
            }
        };
        if attempts >= ATTEMPTS_FOR_AN_ERROR
            || timeouts >= ATTEMPTS_FOR_A_TIMEOUT
            || asked > LONGEST_PAUSE
        {
            return Err(error);
        }
        tokio::time::sleep(asked + jittered(FIRST_PAUSE * (1 << (attempts - 1)))).await;
    }
}

/// Between half of `pause` and all of it, so that runners do not retry in step.
pub fn jittered(pause: Duration) -> Duration {
    pause.mul_f64(0.5 + fastrand::f64() / 2.0)
}

/// A reply's `Retry-After`, given in seconds or as a date.
pub fn retry_after(headers: &http::HeaderMap) -> Option<Duration> {
    let value = headers
        .get(http::header::RETRY_AFTER)?
        .to_str()
        .ok()?
        .trim();
    if let Ok(seconds) = value.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = jiff::fmt::rfc2822::DateTimeParser::new()
        .parse_timestamp(value)
        .ok()?;
    date.duration_since(jiff::Timestamp::now()).try_into().ok()
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    async fn attempts_until_giving_up(setback: fn() -> RetryError<()>) -> u32 {
        let mut attempts = 0;
        let result: Result<(), ()> = retry(|| {
            attempts += 1;
            async { Err(setback()) }
        })
        .await;
        assert!(result.is_err());
        attempts
    }

    #[tokio::test(start_paused = true)]
    async fn attempts_are_bounded() {
        assert_eq!(attempts_until_giving_up(|| RetryError::Final(())).await, 1);
        assert_eq!(
            attempts_until_giving_up(|| RetryError::TimedOut(())).await,
            2
        );
        assert_eq!(
            attempts_until_giving_up(|| RetryError::Transient((), None)).await,
            6
        );
        assert_eq!(
            attempts_until_giving_up(|| RetryError::Transient((), Some(Duration::MAX))).await,
            1
        );
    }

    #[tokio::test(start_paused = true)]
    async fn retry_after_is_honoured() {
        let start = Instant::now();
        attempts_until_giving_up(|| RetryError::Transient((), Some(Duration::from_secs(3)))).await;
        assert!(start.elapsed() >= Duration::from_secs(15));
    }
}

//! Every delay between attempts. The only user of the `backoff` crate, which is unmaintained.

use std::time::Duration;

use backoff::{ExponentialBackoffBuilder, backoff::Backoff};

/// Delays that double from `first`, are jittered by a quarter, and never exceed `cap`.
#[derive(Clone, Copy)]
pub struct Schedule {
    first: Duration,
    cap: Duration,
}

impl Schedule {
    /// These delays follow a run that failed.
    pub const FAILURE: Self = Self { first: Duration::from_secs(1), cap: Duration::from_secs(10) };
    /// These delays pass while another worker holds the lease.
    pub const BUSY: Self = Self { first: Duration::from_millis(20), cap: Duration::from_millis(500) };
    /// These delays pass before a watch starts again.
    pub const WATCH: Self = Self { first: Duration::from_millis(200), cap: Duration::from_secs(5) };
    /// These delays lie between the tries of one request.
    pub const REQUEST: Self = Self { first: Duration::from_millis(200), cap: Duration::from_secs(2) };

    /// The delay after the `attempt`th failure in a row, counted from 1.
    ///
    /// It takes a count instead of keeping state, because the next attempt may be another process's.
    pub fn delay(self, attempt: u32) -> Duration {
        const JITTER: f64 = 0.25;
        const ATTEMPTS_TO_REACH_ANY_CAP: u32 = 32;
        let mut backoff = ExponentialBackoffBuilder::new()
            .with_initial_interval(self.first)
            .with_multiplier(2.0)
            .with_randomization_factor(JITTER)
            .with_max_interval(self.cap.div_f64(1.0 + JITTER))
            .with_max_elapsed_time(None)
            .build();
        let delays = (0..attempt.clamp(1, ATTEMPTS_TO_REACH_ANY_CAP)).filter_map(|_| backoff.next_backoff());
        delays.last().unwrap_or(self.cap).min(self.cap)
    }
}

/// The longest `Retry-After` that a request waits out. It is the most that Kubernetes asks for.
pub const LONGEST_ASKED_WAIT: Duration = Duration::from_secs(32);

/// Tries up to three times, starting no try after five seconds, or after [`LONGEST_ASKED_WAIT`] more if the server asks
/// for a wait. `asked_wait` gives `None` for an outcome that another try would not change.
pub async fn briefly<T, F: Future<Output = T>>(
    mut attempt: impl FnMut() -> F,
    asked_wait: impl Fn(&T) -> Option<Duration>,
) -> T {
    let started = tokio::time::Instant::now();
    for tries in 1..3 {
        let outcome = attempt().await;
        let Some(asked) = asked_wait(&outcome) else { return outcome };
        let patience = Duration::from_secs(5) + if asked.is_zero() { Duration::ZERO } else { LONGEST_ASKED_WAIT };
        let wait = Schedule::REQUEST.delay(tries).max(asked);
        if started.elapsed().saturating_add(wait) > patience {
            return outcome;
        }
        tokio::time::sleep(wait).await;
    }
    attempt().await
}

/// Varies `interval` by up to a tenth either way, so that timers do not fire in step.
pub fn jittered(interval: Duration) -> Duration {
    interval.mul_f64(0.9 + fastrand::f64() / 5.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_grow_to_their_cap_and_stay_jittered_there() {
        let seconds = |attempt| Schedule::FAILURE.delay(attempt).as_secs_f64();
        assert!((0.75..=1.26).contains(&seconds(1)));
        assert!((3.0..=5.01).contains(&seconds(3)));

        let late: Vec<f64> = (0..50).map(|_| seconds(u32::MAX)).collect();
        assert!(late.iter().all(|delay| (5.9..=10.0).contains(delay)), "{late:?}");
        assert!(late.iter().any(|delay| *delay != late[0]));
    }
}

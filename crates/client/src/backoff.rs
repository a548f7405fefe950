//! Pauses between attempts.

use std::time::Duration;

use crate::Error;

const FIRST: Duration = Duration::from_millis(100);
/// Low, so that a server's return is noticed within seconds.
const LONGEST: Duration = Duration::from_secs(4);
const LONGEST_ASKED: Duration = Duration::from_secs(15);

/// Jittered pauses that double from 100 ms to 4 s. Make a new one after a success.
#[derive(Clone, Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// How long to wait after `error`. A `Retry-After` is obeyed, up to 15 s.
    pub fn after(&mut self, error: &Error) -> Duration {
        self.step().max(error.retry_after().unwrap_or_default().min(LONGEST_ASKED))
    }

    pub(crate) fn step(&mut self) -> Duration {
        let ceiling = (FIRST * (1 << self.failures)).min(LONGEST);
        self.failures = (self.failures + 1).min(16);
        ceiling.mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Cause;

    #[test]
    fn pauses_grow_to_a_cap_that_only_the_server_can_raise() {
        let error = Error::new(Cause::Throttled, "busy");
        let mut backoff = Backoff::default();
        let pauses: Vec<_> = (0..100).map(|_| backoff.after(&error)).collect();
        assert!(pauses[0] <= FIRST);
        assert!(pauses[10..].iter().all(|pause| (LONGEST / 2..=LONGEST).contains(pause)));
        assert_eq!(backoff.after(&error.with_retry_after(Duration::MAX)), LONGEST_ASKED);
    }
}

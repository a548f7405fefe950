//! A member's health, as an enum and a step function.

use std::time::Duration;

use crate::Fault;

/// What the probes so far say about a member.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Health {
    /// These credentials have not been tried.
    #[default]
    Untried,
    /// Their first probe failed.
    Doubtful,
    /// The last probe passed, and took this long.
    Up(Duration),
    /// One probe failed after one that passed. The member still counts as up.
    Shaky(Duration),
    /// Two or more probes in a row failed.
    Down { fault: Fault, probes: u32 },
}

impl Health {
    /// The health after a probe that passed in the given time, or failed.
    pub(crate) fn step(self, probe: Result<Duration, Fault>) -> Self {
        match (self, probe) {
            (_, Ok(took)) => Self::Up(took),
            (Self::Untried, Err(_)) => Self::Doubtful,
            (Self::Up(took), Err(_)) => Self::Shaky(took),
            (Self::Doubtful | Self::Shaky(_), Err(fault)) => Self::Down { fault, probes: 0 },
            (Self::Down { fault: first, probes }, Err(latest)) => Self::Down {
                // Wording that varies from try to try must not rewrite the status each time.
                fault: if first.reason == latest.reason { first } else { latest },
                probes: probes.saturating_add(1),
            },
        }
    }

    /// How long to wait before the next probe. `jitter` is between 0 and 1.
    pub(crate) fn pause(&self, interval: Duration, jitter: f64) -> Duration {
        let longest = match self {
            Self::Untried => Duration::ZERO,
            Self::Doubtful | Self::Shaky(_) => Duration::from_secs(1),
            Self::Up(_) => interval,
            Self::Down { probes: ..30, .. } => Duration::from_secs(1),
            Self::Down { .. } => Duration::from_secs(4),
        };
        longest.mul_f64(0.6 + 0.2 * jitter)
    }

    /// How long the next probe may take. A member that is known to be slow gets longer.
    pub(crate) fn patience(&self) -> Duration {
        match self {
            Self::Up(took) | Self::Shaky(took) => Duration::from_secs(3) + *took * 2,
            Self::Untried | Self::Doubtful | Self::Down { .. } => Duration::from_secs(7),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUICK: Duration = Duration::from_millis(20);
    const INTERVAL: Duration = Duration::from_secs(10);

    fn failed(reason: &'static str, message: &str) -> Result<Duration, Fault> {
        Err(Fault::new(reason, message))
    }

    #[test]
    fn one_failed_probe_is_not_an_outage() {
        let shaky = Health::Up(QUICK).step(failed("Timeout", ""));
        assert_eq!(shaky, Health::Shaky(QUICK));
        assert_eq!(shaky.step(Ok(QUICK)).step(failed("Timeout", "")), Health::Shaky(QUICK));
    }

    #[test]
    fn a_hung_member_is_down_within_fifteen_seconds() {
        for mut health in [Health::Up(QUICK), Health::Untried] {
            let mut elapsed = Duration::ZERO;
            while !matches!(health, Health::Down { .. }) {
                elapsed += health.pause(INTERVAL, 1.0) + health.patience();
                health = health.step(failed("Timeout", ""));
            }
            assert!(elapsed <= Duration::from_secs(15), "{elapsed:?}");
        }
    }

    #[test]
    fn a_member_long_down_is_still_tried_every_few_seconds() {
        let down = (0..1000).fold(Health::Untried, |health, _| health.step(failed("Dns", "")));
        assert!((2.0..4.0).contains(&down.pause(INTERVAL, 1.0).as_secs_f64()));
        assert_eq!(down.step(Ok(QUICK)), Health::Up(QUICK));
    }

    #[test]
    fn a_slow_member_that_came_up_is_not_cut_off_by_the_next_probe() {
        let took = Health::Untried.patience();
        assert!(Health::Untried.step(Ok(took)).patience() > took);
    }

    #[test]
    fn the_fault_changes_only_with_its_reason() {
        let down = Health::Doubtful.step(failed("Tls", "port 1")).step(failed("Tls", "port 2"));
        assert!(matches!(&down, Health::Down { fault, .. } if fault.message == "port 1"));
        let down = down.step(failed("Dns", "no such host"));
        assert!(matches!(&down, Health::Down { fault, .. } if fault.reason == "Dns"));
    }
}

//! The rules of the election, with no I/O and no clock.
//!
//! Time is only ever compared with this process's own monotonic clock, so replicas need not agree
//! on the time of day.

use std::time::{Duration, Instant};

use confed_client::{Typed, lease_holder};
use confed_model::ResourceVersion;
use k8s_openapi::api::coordination::v1::Lease;

/// How long a standby waits for a Lease that has stopped changing.
pub(super) const LEASE_DURATION: Duration = Duration::from_secs(15);

/// How long a renewal, counted from before it was sent, entitles the leader to start writes. The
/// rest of [`LEASE_DURATION`] is for the last of them to land.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);

/// Why this process does not lead.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum LostLeadership {
    #[error("the Lease could not be renewed in time")]
    Expired,
    #[error("the Lease is now held by {0:?}")]
    Taken(String),
    #[error("the Lease was deleted")]
    Deleted,
    #[error("the Lease's version went backwards, as after a restore of the host's etcd")]
    Rewound,
}

/// What to do about the Lease that was just read.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Decision {
    /// Write our name into it, on condition that it has not changed since.
    Acquire,
    /// Leave it to its holder.
    Wait,
    /// Stop leading.
    Resign(LostLeadership),
}

enum State {
    /// `observed` is the last version that another held, and when it expires.
    Standby {
        observed: Option<(ResourceVersion, Instant)>,
    },
    Leader {
        uid: Option<String>,
        version: ResourceVersion,
        until: Instant,
    },
}

/// One candidate's view of the election.
pub(super) struct Election {
    identity: String,
    state: State,
}

impl Election {
    pub(super) fn new(identity: String) -> Self {
        Self { identity, state: State::Standby { observed: None } }
    }

    /// Takes in a read of the Lease that returned at `now`.
    pub(super) fn observe(&mut self, lease: Option<&Lease>, now: Instant) -> Decision {
        match &mut self.state {
            State::Leader { uid, version, until } => {
                let loss = match lease {
                    _ if now >= *until => LostLeadership::Expired,
                    None => LostLeadership::Deleted,
                    Some(it) if it.stored_version() < *version => LostLeadership::Rewound,
                    Some(it) if lease_holder(it) != self.identity => {
                        LostLeadership::Taken(lease_holder(it).to_owned())
                    }
                    Some(it) if it.metadata.uid != *uid => LostLeadership::Deleted,
                    Some(_) => return Decision::Acquire,
                };
                self.stand_by();
                Decision::Resign(loss)
            }
            State::Standby { observed } => {
                match lease {
                    Some(it) if ["", &self.identity].contains(&lease_holder(it)) => {
                        *observed = None
                    }
                    Some(it) if observed.is_none_or(|(seen, _)| seen != it.stored_version()) => {
                        *observed = Some((it.stored_version(), now + duration(it)));
                    }
                    // Deleting the Lease does not stop its holder, so its time is waited out.
                    _ => {}
                }
                if observed.is_some_and(|(_, end)| now < end) {
                    Decision::Wait
                } else {
                    Decision::Acquire
                }
            }
        }
    }

    /// Takes in the reply to a write that was sent at `sent`. Returns until when the leader may write.
    pub(super) fn acquired(&mut self, lease: &Lease, sent: Instant) -> Instant {
        let (uid, until) = (lease.metadata.uid.clone(), sent + RENEW_DEADLINE);
        self.state = State::Leader { uid, version: lease.stored_version(), until };
        until
    }

    /// Gives up the lead.
    pub(super) fn stand_by(&mut self) {
        self.state = State::Standby { observed: None };
    }
}

fn duration(lease: &Lease) -> Duration {
    let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds?.try_into().ok());
    seconds.map_or(LEASE_DURATION, Duration::from_secs)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn lease(holder: &str, version: u32) -> Lease {
        Lease::decode(&json!({
            "metadata": {"uid": "u", "resourceVersion": version.to_string()},
            "spec": {"holderIdentity": holder, "leaseDurationSeconds": 15},
        }))
        .unwrap()
    }

    fn clock() -> impl Fn(u64) -> Instant {
        let start = Instant::now();
        move |seconds| start + Duration::from_secs(seconds)
    }

    fn leader(since: Instant) -> Election {
        let mut machine = Election::new("me".into());
        machine.acquired(&lease("me", 10), since);
        machine
    }

    #[test]
    fn a_missing_or_released_lease_is_claimed_at_once() {
        let (at, mut machine) = (clock(), Election::new("me".into()));
        assert_eq!(machine.observe(None, at(0)), Decision::Acquire);
        assert_eq!(machine.observe(Some(&lease("other", 1)), at(1)), Decision::Wait);
        assert_eq!(machine.observe(Some(&lease("", 2)), at(2)), Decision::Acquire);
    }

    #[test]
    fn a_held_lease_is_claimed_only_after_it_stood_still_for_its_duration() {
        let (at, mut machine) = (clock(), Election::new("me".into()));
        assert_eq!(machine.observe(Some(&lease("other", 1)), at(0)), Decision::Wait);
        assert_eq!(machine.observe(Some(&lease("other", 2)), at(14)), Decision::Wait);
        assert_eq!(machine.observe(Some(&lease("other", 2)), at(28)), Decision::Wait);
        assert_eq!(machine.observe(Some(&lease("other", 2)), at(29)), Decision::Acquire);
    }

    #[test]
    fn deleting_a_held_lease_does_not_cut_the_wait_short() {
        let (at, mut machine) = (clock(), Election::new("me".into()));
        machine.observe(Some(&lease("other", 1)), at(0));
        assert_eq!(machine.observe(None, at(14)), Decision::Wait);
        assert_eq!(machine.observe(None, at(15)), Decision::Acquire);
    }

    #[test]
    fn a_leader_renews_also_after_a_write_whose_reply_was_lost() {
        let at = clock();
        assert_eq!(leader(at(0)).observe(Some(&lease("me", 10)), at(2)), Decision::Acquire);
        assert_eq!(leader(at(0)).observe(Some(&lease("me", 11)), at(9)), Decision::Acquire);
    }

    #[test]
    fn a_leader_steps_down_on_each_sign_that_it_may_not_be_one() {
        let at = clock();
        let mut recreated = lease("me", 11);
        recreated.metadata.uid = Some("v".into());
        for (seen, seconds, loss) in [
            (Some(lease("me", 10)), 10, LostLeadership::Expired),
            (Some(lease("other", 11)), 2, LostLeadership::Taken("other".into())),
            (Some(lease("me", 9)), 2, LostLeadership::Rewound),
            (Some(recreated), 2, LostLeadership::Deleted),
            (None, 2, LostLeadership::Deleted),
        ] {
            assert_eq!(leader(at(0)).observe(seen.as_ref(), at(seconds)), Decision::Resign(loss));
        }
    }
}

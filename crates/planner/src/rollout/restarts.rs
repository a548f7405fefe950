//! Restarting consumers, a few at a time.

use std::time::Duration;

use super::{MemberFacts, RestartOrder, state::Consumer, step::Turn};

/// How often a stamp is set on one workload for one change.
pub(super) const MOST_ATTEMPTS: u8 = 3;

/// How long a workload that was already unhealthy counts as restarting. It may never finish.
const UNHEALTHY_SLOT: Duration = Duration::from_secs(30);

/// How long after an attempt a missing stamp counts as removed.
pub(super) fn pause_after(attempts: u8) -> Duration {
    Duration::from_secs(2 + 2 * u64::from(attempts))
}

impl Turn<'_> {
    /// Whether a consumer that is not up counts against the cap.
    pub(super) fn takes_a_slot(&self, consumer: &Consumer) -> bool {
        let deadline = self.facts.deadline();
        let patience = if consumer.was_healthy { deadline } else { UNHEALTHY_SLOT.min(deadline) };
        consumer.restart.as_ref().is_some_and(|restart| !restart.done)
            && (consumer.vouches() || !self.clock.elapsed(consumer.since, patience))
    }

    pub(super) fn restart_consumers(&mut self, member: &MemberFacts) {
        // A member that was given something new in this step has no finding.
        let Some(finding) = self.findings.get(&member.name) else { return };
        if finding.owed.is_empty()
            || self.facts.settling
            || !member.holds
            || !self.step.released.contains(&member.name)
        {
            return;
        }
        let cap = self.facts.spec.max_concurrent_restarts.max(1) as usize;
        let (owed, free) = (finding.owed.clone(), cap.saturating_sub(finding.restarting));
        self.with_record(member, |turn, record| {
            let mut owed: Vec<_> = owed.iter().filter_map(|key| record.find(key).ok()).collect();
            owed.retain(|at| {
                record.consumers[*at].restart.as_ref().is_some_and(|it| !turn.state.withholds(it))
            });
            // First those that can tell a bad revision, and of them, those that one may have broken.
            owed.sort_by_key(|at| {
                let consumer = &record.consumers[*at];
                (!consumer.vouches(), consumer.restart.as_ref().is_some_and(|it| it.runs.is_some()))
            });
            for at in owed.into_iter().take(free) {
                let consumer = &mut record.consumers[at];
                let Some(restart) = &mut consumer.restart else { continue };
                restart.attempts += 1;
                consumer.since = turn.clock.now;
                turn.clock.elapsed(consumer.since, pause_after(restart.attempts));
                turn.step.restarts.push(RestartOrder {
                    member: member.name.clone(),
                    workload: consumer.workload.clone(),
                    stamp: restart.stamp.clone(),
                    because: restart.because.clone(),
                });
            }
        });
    }
}

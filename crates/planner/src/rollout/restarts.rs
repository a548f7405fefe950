//! Restarting consumers, a few at a time.

use std::time::Duration;

use super::{
    RestartRequest, RolloutMember,
    consumer::{Baseline, Consumer, RestartPhase, STAMP_TIMEOUT},
    step::Stepper,
};

/// How long a restart that may never finish holds up others: that of a workload that was not
/// healthy before, or one that the member refuses.
pub(super) const SLOT_TIMEOUT: Duration = Duration::from_secs(30);

impl Stepper<'_> {
    /// Whether a consumer that is not up counts against the cap.
    pub(super) fn takes_a_slot(&self, consumer: &Consumer) -> bool {
        let deadline = self.input.deadline();
        let healthy = consumer.baseline == Baseline::Healthy;
        let timeout = if healthy { deadline } else { SLOT_TIMEOUT.min(deadline) };
        consumer.restart.as_ref().is_some_and(|restart| restart.phase != RestartPhase::Done)
            && (consumer.is_decisive() || !self.clock.elapsed(consumer.since, timeout))
    }

    pub(super) fn restart_consumers(&mut self, member: &RolloutMember) {
        // A member that was given something new in this step has no assessment.
        let Some(assessment) = self.assessments.get(&member.name) else { return };
        if assessment.pending.is_empty()
            || self.input.settling
            || !member.holds
            || !self.output.released.contains(&member.name)
        {
            return;
        }
        let cap = self.input.spec.max_concurrent_restarts.max(1) as usize;
        let (pending, refused) = (assessment.pending.clone(), assessment.long_refused.clone());
        let free = cap.saturating_sub(assessment.restarting);
        self.with_record(member, |this, record| {
            let is_allowed = |at: &usize| {
                let restart = record.consumers[*at].restart.as_ref();
                restart.is_some_and(|it| !this.state.withholds(record, it))
            };
            let found = pending.iter().filter_map(|key| record.find(key).ok());
            let mut pending: Vec<_> = found.filter(is_allowed).collect();
            // First those that can tell a bad revision, and of them, those that one may have broken.
            pending.sort_by_key(|at| {
                let consumer = &record.consumers[*at];
                let restart = consumer.restart.as_ref();
                restart.map(|it| (it.tries, !consumer.is_decisive(), it.runs.is_some()))
            });
            // Those that are refused go to the back of the line, if there is one.
            let refused = refused.iter().filter_map(|key| record.find(key).ok());
            let yielding: Vec<_> = refused.take(pending.len().saturating_sub(free)).collect();
            for at in &yielding {
                if let Some(restart) = &mut record.consumers[*at].restart {
                    restart.phase = RestartPhase::Pending;
                }
            }
            for at in pending.into_iter().take(free + yielding.len()) {
                this.request_restart(member, &mut record.consumers[at]);
            }
        });
    }

    fn request_restart(&mut self, member: &RolloutMember, consumer: &mut Consumer) {
        let Some(restart) = &mut consumer.restart else { return };
        (restart.phase, restart.tries) = (RestartPhase::Sent, restart.tries.saturating_add(1));
        consumer.since = self.clock.now;
        self.clock.elapsed(consumer.since, STAMP_TIMEOUT);
        self.output.restarts.push(RestartRequest {
            member: member.name.clone(),
            workload: consumer.workload.clone(),
            stamp: restart.stamp.clone(),
            causes: restart.causes.iter().map(|(object, _)| object.clone()).collect(),
        });
    }
}

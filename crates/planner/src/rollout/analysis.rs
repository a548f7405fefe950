//! Judging a member by its consumers.

use std::time::Duration;

use confed_api::{Problem, Reason};
use confed_model::{Kind, ObjectKey};
use jiff::Timestamp;

use super::{
    PodDeletion, RolloutMember, Visibility,
    consumer::{Baseline, Consumer, ConsumerStatus, MAX_FLAPS, MAX_REVERTS},
    forward::Evidence,
    record_size::too_many_consumers,
    restarts::SLOT_TIMEOUT,
    state::{Analysis, MemberRecord, Phase},
    step::Stepper,
};

/// How long a stage waits for a workload that was rolling or scaling anyway, to see it crash.
pub(super) const UNSETTLED_WAIT: Duration = Duration::from_secs(60);
/// However short the soak, a workload that falls over more often than this is flapping.
const MIN_STEADY: Duration = Duration::from_secs(60);

/// The shortest soak of a member with consumers. A container without a probe is ready for a moment
/// before it crashes.
pub(super) const MIN_SOAK: Duration = Duration::from_secs(3);

/// A member's health under the revision that it is due.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum MemberHealth {
    /// It is not visible: see its [`Visibility`].
    #[default]
    Unknown,
    /// It does not hold all that it is due.
    Writing,
    /// This copy, which the revision does not have, is still there.
    Pruning(ObjectKey),
    /// This consumer, and perhaps others, is not up yet.
    Rolling(ObjectKey),
    /// A consumer cannot be recorded or restarted, or the copies cannot be watched. That is no fault
    /// of the revision.
    Refused(Problem),
    Healthy {
        since: Timestamp,
        /// Since when some consumer has been up with the revision.
        proof: Option<Timestamp>,
    },
    Crashing(Problem),
    Overdue(Problem),
}

impl MemberHealth {
    /// A member's health is the most severe of its consumers'.
    pub(super) fn severity(&self) -> u8 {
        match self {
            Self::Healthy { .. } => 0,
            Self::Rolling(_) => 1,
            Self::Unknown | Self::Writing | Self::Pruning(_) => 2,
            Self::Refused(_) => 3,
            Self::Overdue(_) => 4,
            Self::Crashing(_) => 5,
        }
    }
}

/// What [`Stepper::judge`] found in one member.
#[derive(Default)]
pub(super) struct Assessment {
    pub(super) health: MemberHealth,
    /// It holds all that it is due, and its visible consumers have been assessed.
    pub(super) holds: bool,
    pub(super) evidence: Vec<Evidence>,
    /// The consumers that wait for their restart.
    pub(super) pending: Vec<ObjectKey>,
    /// Those whose restart has been refused for a while.
    pub(super) long_refused: Vec<ObjectKey>,
    /// How many are restarting now.
    pub(super) restarting: usize,
}

impl Stepper<'_> {
    pub(super) fn judge(&mut self, member: &RolloutMember) {
        let assessment = self.with_record(member, |this, record| this.assess(member, record));
        self.assessments.insert(member.name.clone(), assessment);
    }

    fn assess(&mut self, member: &RolloutMember, record: &mut MemberRecord) -> Assessment {
        let mut assessment = Assessment::default();
        if !self.input.restarts {
            record.consumers.iter_mut().for_each(|consumer| consumer.restart = None);
        }
        let current = record.is_delivered();
        let intact = record.assigned.as_ref().is_none_or(|revision| self.stores.has(revision));
        let holds = member.holds && current && intact;
        if holds {
            record.active.clone_from(&record.assigned);
        }
        let Visibility::Full(visible_since) = member.visibility else {
            assessment.holds = holds && member.lacks_rights();
            if let Analysis::Running { held, .. } = &mut record.analysis
                && member.visibility != Visibility::Loading
            {
                *held = None;
            }
            return assessment;
        };
        let mut since = self.clock.now;

        let leaving =
            member.leaving.iter().find(|it| self.state.in_analysis(&member.name, it).is_none());
        if let Analysis::Running { since: started, held } = &mut record.analysis {
            match *held {
                _ if member.unwatched.is_some() => *held = None,
                Some(time) => since = time,
                None if holds && leaving.is_some() => {}
                None if holds => *held = Some(since),
                None if intact && self.is_overdue((*started).max(visible_since)) => {
                    let deadline = self.input.spec.progress_deadline;
                    let mut message =
                        format!("it did not take all of its copies within {deadline}");
                    if let Some(obstacle) = &member.obstacle {
                        message += &format!(": {}: {}", obstacle.object, obstacle.message);
                    }
                    let problem = Problem::new(Reason::DeadlineExceeded, message);
                    assessment.health = MemberHealth::Overdue(problem.in_member(&member.name));
                    return assessment;
                }
                None => {}
            }
        }
        // A copy that drifts once the revision has arrived does not hide what its consumers show.
        if !current || record.active != record.assigned {
            assessment.health =
                member.unwatched.clone().map_or(MemberHealth::Writing, MemberHealth::Refused);
            return assessment;
        }
        assessment.holds = holds;
        assessment.health = match (&member.unwatched, leaving) {
            (Some(problem), _) => MemberHealth::Refused(problem.clone()),
            _ if !holds => MemberHealth::Writing,
            (_, Some(copy)) => MemberHealth::Pruning(copy.clone()),
            _ => MemberHealth::Healthy { since, proof: None },
        };
        record.defer_restarts(member);
        self.add_moved_consumers(member, record);
        // Consumers that are not on record yet may be broken.
        if !self.has_room(member, record, &[]) || self.oversized.contains(&member.name) {
            assessment.health = MemberHealth::Refused(too_many_consumers());
        } else if record.has_arrivals(member) && assessment.health.severity() == 0 {
            assessment.health = MemberHealth::Writing;
        }
        let in_analysis =
            record.analysis != Analysis::None || record.assigned != self.state.last_good;
        let mut consumers = std::mem::take(&mut record.consumers);
        consumers.retain_mut(|consumer| {
            let mut status = self.observe(member, consumer, holds, visible_since);
            let since = consumer.since.max(visible_since);
            let evidence = self.evidence(member, record, consumer, &status, since);
            let judges_values = evidence.is_some()
                && !matches!(status, ConsumerStatus::Gone | ConsumerStatus::Reverted);
            let value_is_cause = evidence.as_ref().is_some_and(|(_, is_cause)| *is_cause);
            assessment.evidence.extend(evidence.map(|(evidence, _)| evidence));
            if value_is_cause {
                status = ConsumerStatus::BrokenByValue;
            }
            self.add_consumer(member, consumer, &status, in_analysis, since, &mut assessment)
                || judges_values
        });
        record.consumers = consumers;
        assessment.health = self.judge_copies(member, record, visible_since, assessment.health);
        assessment
    }

    fn observe(
        &mut self,
        member: &RolloutMember,
        consumer: &mut Consumer,
        holds: bool,
        visible_since: Timestamp,
    ) -> ConsumerStatus {
        let stamp = consumer.restart.as_ref().map(|restart| restart.stamp.as_str());
        let health = self.stores.health(member, &consumer.workload, stamp, consumer.changed);
        let (steady, deadline) =
            (self.input.soak(member.stage).max(MIN_STEADY), self.input.deadline());
        let Some(health) = health else { return ConsumerStatus::Gone };
        let status = consumer.observe(&health, &self.clock, steady, deadline);
        let is_our_change =
            if consumer.restart.is_some() { health.stamped } else { health.federated };
        // All of its pods were available before the change, so the change caused any that was never ready.
        if holds && is_our_change && !health.lagging && consumer.baseline == Baseline::Healthy {
            self.output.pod_deletions.extend(health.stuck_pods.iter().map(|(name, version)| {
                let pod = ObjectKey::new(Kind::new("", "Pod"), consumer.workload.namespace(), name);
                PodDeletion { member: member.name.clone(), pod, version: *version }
            }));
        }
        let since = consumer.since.max(visible_since);
        consumer.with_losses(status, &health, &member.leaving, |timeout| {
            self.clock.elapsed(since, timeout.min(deadline))
        })
    }

    /// Adds one consumer to `assessment`. Returns whether the revision still needs it on record.
    fn add_consumer(
        &mut self,
        member: &RolloutMember,
        consumer: &Consumer,
        status: &ConsumerStatus,
        in_analysis: bool,
        since: Timestamp,
        assessment: &mut Assessment,
    ) -> bool {
        let about = |reason, message: String| member.problem(&consumer.workload, reason, &message);
        let (counts, is_decisive) =
            (in_analysis && consumer.judges, in_analysis && consumer.is_decisive());
        let watched = counts && consumer.baseline != Baseline::Unhealthy;
        let rolling = MemberHealth::Rolling(consumer.workload.clone());
        let health = match status {
            ConsumerStatus::Gone => return false,
            ConsumerStatus::Inert => return counts,
            ConsumerStatus::Reverted => {
                let message = format!(
                    "its restart stamp was removed {MAX_REVERTS} times, so confed gave up and it may \
                     run the old configuration; have the tool that manages it ignore the pod \
                     template's restart.confed.dev/ annotations"
                );
                self.note(about(Reason::RestartReverted, message));
                return false;
            }
            ConsumerStatus::Up(up) => {
                if let MemberHealth::Healthy { since, proof } = &mut assessment.health
                    && counts
                {
                    *since = if watched { *up.max(since) } else { *since };
                    *proof = Some(proof.map_or(*up, |proof| proof.min(*up)));
                }
                return counts;
            }
            ConsumerStatus::BrokenByValue => {
                assessment.restarting += usize::from(self.takes_a_slot(consumer));
                rolling
            }
            ConsumerStatus::Pending => {
                assessment.pending.push(consumer.workload.clone());
                rolling
            }
            ConsumerStatus::Refused(problem) => {
                assessment.restarting += 1;
                if self.clock.elapsed(consumer.since, SLOT_TIMEOUT) {
                    assessment.long_refused.push(consumer.workload.clone());
                }
                MemberHealth::Refused(problem.clone())
            }
            ConsumerStatus::Rolling | ConsumerStatus::Crashing(_) | ConsumerStatus::Flapping => {
                assessment.restarting += usize::from(self.takes_a_slot(consumer));
                let overdue = self.overdue(status, since).map(|it| consumer.locate(member, &it));
                let returning = matches!(self.state.phase, Phase::Returning(_) | Phase::Reverting);
                match (overdue, status) {
                    (_, ConsumerStatus::Crashing(problem)) if watched && !returning => {
                        MemberHealth::Crashing(consumer.locate(member, problem))
                    }
                    (Some(problem), _) if !is_decisive || returning => {
                        if consumer.baseline == Baseline::Healthy {
                            self.note(about(Reason::NotRecovered, problem.message));
                        }
                        return counts && !returning;
                    }
                    (Some(problem), _) => MemberHealth::Overdue(problem),
                    (None, _) if !is_decisive && self.clock.elapsed(since, UNSETTLED_WAIT) => {
                        return true;
                    }
                    (None, _) => rolling,
                }
            }
        };
        if watched && health.severity() > assessment.health.severity() {
            assessment.health = health;
        }
        true
    }

    /// The failure of a consumer that is not up, if it flaps or has missed its deadline.
    pub(super) fn overdue(&self, status: &ConsumerStatus, since: Timestamp) -> Option<Problem> {
        if *status == ConsumerStatus::Flapping {
            let message = format!("it went down {MAX_FLAPS} times while it soaked");
            return Some(Problem::new(Reason::Flapping, message));
        }
        self.is_overdue(since).then(|| {
            let deadline = self.input.spec.progress_deadline;
            Problem::new(Reason::DeadlineExceeded, format!("it was not healthy within {deadline}"))
        })
    }

    fn is_overdue(&self, since: Timestamp) -> bool {
        self.clock.elapsed(since, self.input.deadline())
    }
}

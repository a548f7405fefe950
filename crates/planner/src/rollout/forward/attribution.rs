//! Attributing a consumer's failure to one change.
//!
//! Where a value shares a consumer with a revision or with other values, it is first reverted in that
//! member. If the consumer then recovers, the value was at fault. If not, the value resumes.

use confed_api::{Problem, Reason};
use confed_model::ObjectKey;
use jiff::Timestamp;

use super::state::{ForwardSource, ForwardSources, Rotation, RotationPhase, Suspicion};
use crate::rollout::{
    RolloutEvent, RolloutMember, Visibility,
    analysis::{MIN_SOAK, UNSETTLED_WAIT},
    consumer::{Baseline, Consumer, ConsumerStatus},
    stage_names,
    state::{Abort, MemberRecord, Outcome},
    step::Stepper,
};

/// What one consumer shows about the forward values that it reads.
#[derive(Clone, Debug)]
pub(in crate::rollout) struct Evidence {
    pub(super) workload: ObjectKey,
    /// The keys of those sources' items, in the order in which they changed.
    pub(super) values: Vec<ObjectKey>,
    pub(super) signal: Signal,
    /// It is being judged on a revision too.
    with_revision: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Signal {
    Up(Timestamp),
    Rolling,
    NotRestarted,
    Crashing(Problem),
    Overdue(Problem),
    /// It shows nothing either way.
    None,
}

impl Stepper<'_> {
    /// What `consumer` shows about its values, and whether a failure is theirs and not the revision's.
    pub(in crate::rollout) fn evidence(
        &self,
        member: &RolloutMember,
        record: &MemberRecord,
        consumer: &mut Consumer,
        status: &ConsumerStatus,
        since: Timestamp,
    ) -> Option<(Evidence, bool)> {
        let sources = &self.state.forward;
        consumer.values.retain(|key| {
            self.state.rotation(key).is_some_and(|it| it.members.contains_key(&member.name))
        });
        consumer.values.first()?;
        let revision = record.assigned.as_ref().filter(|_| consumer.judges);
        let revision = revision.filter(|it| Some(*it) != self.state.last_good());
        let broken = revision.is_some_and(|it| self.state.outcome(it) == Some(Outcome::Failed));
        let with_revision = revision.is_some() && !broken;
        let suspects_revision = with_revision && consumer.changed_last_by_revision;
        let is_unsettled = consumer.baseline == Baseline::Unsettled;
        let signal = match status {
            ConsumerStatus::Up(up) => Signal::Up(*up),
            ConsumerStatus::Gone | ConsumerStatus::Inert | ConsumerStatus::Reverted => Signal::None,
            _ if broken || consumer.baseline == Baseline::Unhealthy => Signal::None,
            ConsumerStatus::Pending | ConsumerStatus::Refused(_) => Signal::NotRestarted,
            ConsumerStatus::Crashing(problem) if !suspects_revision => {
                Signal::Crashing(consumer.locate(member, problem))
            }
            _ if is_unsettled && self.clock.elapsed(since, UNSETTLED_WAIT) => Signal::None,
            _ if is_unsettled => Signal::Rolling,
            _ => match self.overdue(status, since) {
                Some(_) if suspects_revision => Signal::None,
                Some(problem) => Signal::Overdue(consumer.locate(member, &problem)),
                None => Signal::Rolling,
            },
        };
        let in_analysis =
            consumer.values.iter().any(|key| sources[key].is_in_analysis(&member.name));
        let is_cause = in_analysis && matches!(signal, Signal::Crashing(_) | Signal::Overdue(_));
        let (workload, values) = (consumer.workload.clone(), consumer.values.clone());
        Some((Evidence { workload, values, signal, with_revision }, is_cause))
    }

    /// Takes a value out of each member in which a consumer of it fails.
    pub(super) fn attribute_failures(&mut self, sources: &mut ForwardSources) {
        for member in self.input.members {
            let found = self.assessments.get(&member.name).map(|it| it.evidence.clone());
            for evidence in found.into_iter().flatten() {
                let (Signal::Crashing(cause) | Signal::Overdue(cause)) = &evidence.signal else {
                    continue;
                };
                let is_suspect = |key: &&ObjectKey| {
                    sources.get(*key).is_some_and(|it| it.is_in_analysis(&member.name))
                };
                let suspects: Vec<_> = evidence.values.iter().filter(is_suspect).collect();
                let Some(&key) = suspects.last() else { continue };
                if matches!(evidence.signal, Signal::Overdue(_))
                    && !self.is_recently_confirmed(member)
                {
                    continue;
                }
                let stage = stage_names(self.input.spec)[member.stage].into();
                let others = suspects.iter().filter(|other| **other != key);
                let due = |other: &&ObjectKey| {
                    ((*other).clone(), sources[*other].due(&member.name).cloned())
                };
                let revision = self.state.due(&member.name).filter(|_| evidence.with_revision);
                let suspicion = Suspicion {
                    others: others.map(due).collect(),
                    abort: Abort { stage, cause: cause.clone() },
                    member: member.name.clone(),
                    workload: evidence.workload.clone(),
                    since: self.clock.now,
                    revision: revision.cloned(),
                };
                let alone = suspects.len() == 1 && !evidence.with_revision;
                let Some(ForwardSource { passed, rotation: Some(rotation), .. }) =
                    sources.get_mut(key)
                else {
                    break;
                };
                // A value that has been superseded fails only where it still is.
                let is_newest = rotation.has_reached(&member.name);
                rotation.send_back(&member.name, passed.as_ref());
                self.note_new_value(&member.name);
                if is_newest && alone {
                    self.stop(sources, key, suspicion);
                } else if is_newest && rotation.phase == RotationPhase::Advancing {
                    rotation.phase = RotationPhase::Suspected(suspicion);
                }
                break;
            }
        }
    }

    /// Stops or clears each value under suspicion, once its consumer shows how it does without it.
    pub(super) fn settle_suspicions(&mut self, sources: &mut ForwardSources) {
        let suspicion = |source: &ForwardSource| match &source.rotation.as_ref()?.phase {
            RotationPhase::Suspected(suspicion) => Some(suspicion.clone()),
            _ => None,
        };
        let mut open: Vec<_> = sources
            .iter()
            .filter_map(|(key, it)| Some((suspicion(it)?.since, key.clone())))
            .collect();
        // The value that was taken out last is the one that made the difference.
        open.sort_unstable();
        for (_, key) in open.iter().rev() {
            let Some(suspicion) = suspicion(&sources[key]) else { continue };
            let name = &suspicion.member;
            let revision_is_out = suspicion.revision.as_ref().is_some_and(|revision| {
                self.state.due(name) != Some(revision)
                    || self.state.outcome(revision) == Some(Outcome::Failed)
            });
            let assessment = self.assessments.get(name).filter(|assessment| assessment.holds);
            let recovered = assessment.is_some_and(|assessment| {
                let mut own =
                    assessment.evidence.iter().filter(|it| it.workload == suspicion.workload);
                own.all(|evidence| match evidence.signal {
                    Signal::Up(since) => self.clock.elapsed(since, MIN_SOAK),
                    _ => matches!(evidence.signal, Signal::None),
                })
            });
            let another_is_out = (suspicion.others.iter()).any(|(other, value)| {
                sources.get(other).and_then(|source| source.due(name)) != value.as_ref()
            });
            // Time in which the member could not be judged does not count.
            let observable = self.input.members.iter().find_map(|member| match member.visibility {
                Visibility::Full(since) if member.name == *name => Some(since.max(suspicion.since)),
                _ => None,
            });
            let timeout = self.input.deadline().saturating_mul(3);
            let is_left = !self.state.members.contains_key(name);
            if revision_is_out || is_left || (recovered && another_is_out) {
                let rotation = sources.get_mut(key).and_then(|it| it.rotation.as_deref_mut());
                rotation.into_iter().for_each(Rotation::resume);
            } else if recovered
                || observable.is_some_and(|since| self.clock.elapsed(since, timeout))
            {
                self.stop(sources, key, suspicion);
            }
        }
    }

    /// Sends every member back to the value that passed, and clears those suspected for the same failure.
    fn stop(&mut self, sources: &mut ForwardSources, key: &ObjectKey, suspicion: Suspicion) {
        for rotation in sources.values_mut().flat_map(|source| &mut source.rotation) {
            if matches!(&rotation.phase, RotationPhase::Suspected(other)
                if (&other.member, &other.workload) == (&suspicion.member, &suspicion.workload))
            {
                rotation.resume();
            }
        }
        let Some(ForwardSource { passed, rotation: Some(rotation), .. }) = sources.get_mut(key)
        else {
            return;
        };
        self.return_members(rotation, passed.as_ref());
        let message = suspicion.abort.describe(&rotation.subject(key));
        let (reason, outcome) = (Reason::ForwardStopped, Some("rolled_back"));
        self.output.events.push(RolloutEvent { warning: true, reason, message, outcome });
        rotation.phase = RotationPhase::Stopped(suspicion.abort);
        self.clock.step_again();
    }

    /// Ends the return of each member whose consumers are healthy again, or never will be.
    pub(super) fn release_returned(&mut self, key: &ObjectKey, rotation: &mut Rotation) {
        let timeout = self.input.deadline();
        rotation.members.retain(|name, analysis| {
            let Some(assessment) = self.assessments.get(name).filter(|it| it.holds) else {
                return true;
            };
            let held = *analysis.held.get_or_insert(self.clock.now);
            let mut own = assessment.evidence.iter().filter(|it| it.values.contains(key));
            own.any(|it| !matches!(it.signal, Signal::Up(_) | Signal::None))
                && !self.clock.elapsed(held, timeout)
        });
    }
}

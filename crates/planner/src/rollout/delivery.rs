//! Releasing content to a member, once its consumers and their health are on record.

use std::collections::BTreeMap;

use confed_api::Problem;
use confed_model::ObjectKey;
use jiff::Timestamp;

use super::{
    Change, Delivery, MemberFacts, Reach, Revision,
    consumer::{Baseline, Causes, Consumer, Origin, Phase, Restart},
    state::{Course, Record, Trial},
    step::Turn,
};

/// A value that no earlier restart had. It says nothing of the content.
pub(super) fn stamp(revision: Option<&Revision>, now: Timestamp) -> String {
    match revision {
        Some(revision) => format!("{now:.3} {revision}"),
        None => format!("{now:.3}"),
    }
}

impl Turn<'_> {
    /// Whether `member` can be given `revision` now, with a baseline to judge it by.
    pub(super) fn can_try(&mut self, member: &MemberFacts, revision: &Revision) -> bool {
        let last = self.state.delivered(&member.name);
        matches!(member.reach, Reach::Clear(_))
            && (!self.facts.restarts
                || self.world.change(&member.name, last, Some(revision)).is_some())
    }

    pub(super) fn deliver(&mut self, member: &MemberFacts) {
        let released = self.with_record(member, |turn, record| {
            // Between rollouts, every member is due the last known good. So is a newcomer, but not
            // before it is in view: its stage may be open, and it may hold that revision already.
            let in_view = matches!(member.reach, Reach::Clear(_) | Reach::Blind(_));
            let newcomer = record.assigned.is_none() && in_view;
            let at_rest = matches!(turn.state.course, Course::Complete | Course::Returned(_));
            if (at_rest || newcomer) && record.assigned != turn.state.last_good {
                record.assigned.clone_from(&turn.state.last_good);
                turn.findings.remove(&member.name);
            }
            !turn.facts.restarts || turn.record_intent(member, record)
        });
        if released {
            self.step.released.insert(member.name.clone());
        }
    }

    /// Returns whether the record now covers what the member is due.
    fn record_intent(&mut self, member: &MemberFacts, record: &mut Record) -> bool {
        let last = record.delivered.clone();
        // Immediate sources go on without a revision whose checkpoint is damaged.
        let revision = record.assigned.clone().filter(|revision| self.world.has(revision));
        let Some(change) = self.world.change(&member.name, last.as_ref(), revision.as_ref()) else {
            return false;
        };
        let delivery = Delivery { revision, fingerprint: change.fingerprint.clone() };
        let is_new = last.as_ref() != Some(&delivery);
        if is_new {
            if matches!(member.reach, Reach::Loading | Reach::Unreachable(_)) {
                return false;
            }
            let tagged = |keys: &[ObjectKey], origin| {
                keys.iter().map(|key| (key.clone(), origin)).collect::<Vec<_>>()
            };
            // An object that has left the release before any restart may never have been written.
            record.take_causes(|object| !self.world.gives(&member.name, object));
            record.unseen.retain(|(object, _)| self.world.gives(&member.name, object));
            record.unseen.extend(tagged(&change.staged, Origin::Staged));
            record.unseen.extend(tagged(&change.immediate, Origin::Immediate));
            record.delivered = Some(delivery);
            self.findings.remove(&member.name);
        }
        let arrived = record.unseen.iter().any(|(object, _)| !member.stuck.contains(object));
        if matches!(member.reach, Reach::Clear(_)) && (is_new || arrived) {
            self.findings.remove(&member.name);
            self.clock.step_again();
            self.enlist_consumers(member, record, &change, last.and_then(|last| last.revision));
        }
        true
    }

    fn enlist_consumers(
        &mut self,
        member: &MemberFacts,
        record: &mut Record,
        change: &Change,
        before: Option<Revision>,
    ) {
        let changed: Causes =
            record.unseen.extract_if(.., |(object, _)| !member.stuck.contains(object)).collect();
        if record.consumers.is_empty() && !changed.is_empty() {
            self.state.notes.retain(|note| note.member != member.name.as_str());
        }
        let mut causes: BTreeMap<ObjectKey, Causes> = BTreeMap::new();
        for (object, origin) in changed {
            for workload in self.world.consumers(&member.name, &object) {
                causes.entry(workload).or_default().insert((object.clone(), origin));
            }
        }
        let runs = before.clone().filter(|_| before == record.active);
        for (workload, causes) in causes {
            if !change.self_restarting.contains(&workload) {
                self.intend_restart(member, record, &workload, causes, runs.clone());
            }
        }
        let mut watched = change.rewritten.clone();
        // A revision that leaves the data here as it was is judged by all who use that data.
        if let Some(revision) = record.assigned.as_ref().filter(|_| record.trial != Trial::None)
            && self.state.course == Course::Advancing
            && before != record.assigned
            && (before.is_none() || before == self.state.last_good)
            && change.staged.is_empty()
            && watched.is_empty()
        {
            let objects = self.world.configuration(&member.name, revision);
            watched.extend(objects.iter().flat_map(|key| self.world.consumers(&member.name, key)));
        }
        for workload in watched {
            let consumer = self.consumer(member, record, &workload);
            consumer.judges = true;
            // Its new pods are no longer those with the stamp of an earlier change.
            consumer.restart.take_if(|restart| {
                restart.phase == Phase::Done || change.self_restarting.contains(&workload)
            });
        }
    }

    fn intend_restart(
        &mut self,
        member: &MemberFacts,
        record: &mut Record,
        workload: &ObjectKey,
        mut causes: Causes,
        runs: Option<Revision>,
    ) {
        let (due, known) = (record.assigned.clone(), record.find(workload).is_ok());
        let health = self.world.health(&member.name, workload, None, self.clock.now);
        let healthy = health.is_some_and(|health| Baseline::of(&health) == Baseline::Healthy);
        let consumer = self.consumer(member, record, workload);
        consumer.judges |= causes.iter().any(|(_, origin)| *origin == Origin::Staged);
        let mut runs = runs.filter(|_| !known);
        if let Some(open) =
            consumer.restart.take().filter(|it| matches!(it.phase, Phase::Owed | Phase::Sent))
        {
            runs = open.runs.filter(|_| open.tries == 0);
            causes.extend(open.causes);
        }
        let restart = Restart::new(stamp(due.as_ref(), self.clock.now), causes, runs);
        let needless = restart.is_staged() && healthy && due.is_some() && restart.runs == due;
        consumer.restart = Some(restart).filter(|_| !needless);
    }

    /// The entry of a workload that a new change concerns. One that is there keeps its baseline.
    fn consumer<'r>(
        &mut self,
        member: &MemberFacts,
        record: &'r mut Record,
        workload: &ObjectKey,
    ) -> &'r mut Consumer {
        let now = self.clock.now;
        let at = record.find(workload).unwrap_or_else(|at| {
            let health = self.world.health(&member.name, workload, None, now);
            // One that does not exist yet comes with the revision.
            let baseline = health.as_ref().map_or(Baseline::Healthy, Baseline::of);
            if let Some(message) =
                baseline.caveat().filter(|_| health.is_some_and(|health| !health.inert))
            {
                self.note(
                    Problem::new("UnhealthyBefore", message)
                        .in_member(&member.name)
                        .about(workload),
                );
            }
            record.consumers.insert(at, Consumer::new(workload.clone(), baseline, now));
            at
        });
        let consumer = &mut record.consumers[at];
        (consumer.changed, consumer.since, consumer.up, consumer.falters) = (now, now, None, 0);
        consumer
    }
}

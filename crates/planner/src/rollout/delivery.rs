//! Releasing content to a member, once its consumers and their health are on record.

use std::collections::BTreeMap;

use confed_api::Problem;
use confed_model::ObjectKey;
use jiff::Timestamp;

use super::{
    Change, Delivery, MemberFacts, Reach, Revision,
    state::{Consumer, Course, Origin, Record, Restart, Trial},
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
            // Between rollouts, every member is due the last known good; a newcomer always is.
            let at_rest = matches!(turn.state.course, Course::Complete | Course::Returned(_));
            if (at_rest || record.assigned.is_none()) && record.assigned != turn.state.last_good {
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
            record.unseen.extend(tagged(&change.staged, Origin::Staged));
            record.unseen.extend(tagged(&change.immediate, Origin::Immediate));
            record.delivered = Some(delivery);
            self.findings.remove(&member.name);
        }
        if matches!(member.reach, Reach::Clear(_)) && (is_new || !record.unseen.is_empty()) {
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
        if record.consumers.is_empty() && !record.unseen.is_empty() {
            self.state.notes.retain(|note| note.member != member.name.as_str());
        }
        let mut causes: BTreeMap<ObjectKey, Vec<(ObjectKey, Origin)>> = BTreeMap::new();
        for (object, origin) in std::mem::take(&mut record.unseen) {
            for workload in self.world.consumers(&member.name, &object) {
                causes.entry(workload).or_default().push((object.clone(), origin));
            }
        }
        let runs = before.clone().filter(|_| before == record.active);
        for (workload, causes) in causes {
            if !change.self_restarting.contains(&workload) {
                self.intend_restart(member, record, &workload, &causes, runs.clone());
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
            consumer
                .restart
                .take_if(|restart| restart.done || change.self_restarting.contains(&workload));
        }
    }

    fn intend_restart(
        &mut self,
        member: &MemberFacts,
        record: &mut Record,
        workload: &ObjectKey,
        causes: &[(ObjectKey, Origin)],
        runs: Option<Revision>,
    ) {
        let Some((because, origin)) = causes.iter().max_by_key(|(_, origin)| *origin) else {
            return;
        };
        let (due, known) = (record.assigned.clone(), record.find(workload).is_ok());
        let healthy = self.is_healthy(member, workload) == Some(true);
        let consumer = self.consumer(member, record, workload);
        consumer.judges |= causes.iter().any(|(_, origin)| *origin == Origin::Staged);
        let waiting = consumer.restart.take().filter(|restart| restart.attempts == 0);
        let origin = waiting.as_ref().map_or(*origin, |restart| restart.origin.max(*origin));
        let runs = waiting.map_or(runs.filter(|_| !known), |restart| restart.runs);
        if origin == Origin::Staged && healthy && runs.is_some() && runs == due {
            return;
        }
        let (stamp, because) = (stamp(due.as_ref(), self.clock.now), because.clone());
        consumer.restart = Some(Restart { stamp, because, origin, runs, attempts: 0, done: false });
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
            let was_healthy = self.is_healthy(member, workload).unwrap_or(true);
            if !was_healthy && health.is_some_and(|health| !health.inert) {
                let message =
                    "it was not healthy before the change, so the change is not blamed for it";
                let problem = Problem::new("UnhealthyBefore", message);
                self.note(problem.in_member(&member.name).about(workload));
            }
            let (workload, restart, up) = (workload.clone(), None, None);
            let consumer = Consumer {
                workload,
                was_healthy,
                judges: false,
                changed: now,
                since: now,
                restart,
                up,
            };
            record.consumers.insert(at, consumer);
            at
        });
        let consumer = &mut record.consumers[at];
        (consumer.changed, consumer.since, consumer.up) = (now, now, None);
        consumer
    }

    fn is_healthy(&self, member: &MemberFacts, workload: &ObjectKey) -> Option<bool> {
        let health = self.world.health(&member.name, workload, None, self.clock.now)?;
        Some(health.rolled && !health.ailing && !health.inert)
    }
}

//! Releasing content to a member, once its consumers and their health are on record.

use std::collections::{BTreeMap, BTreeSet};

use confed_api::Reason;
use confed_model::ObjectKey;
use jiff::Timestamp;

use super::{
    Delivery, DueRevisions, KeyChange, MemberRead, ReleaseDiff, Revision, RolloutMember,
    WorkloadHealth,
    consumer::{Baseline, Causes, Consumer, Origin, Restart, RestartPhase},
    state::{Analysis, MemberRecord, Phase},
    step::Stepper,
};

/// A value that no earlier restart had. It says nothing of the content.
pub(super) fn stamp(revision: Option<&Revision>, now: Timestamp) -> String {
    match revision {
        Some(revision) => format!("{now:.3} {revision}"),
        None => format!("{now:.3}"),
    }
}

impl Stepper<'_> {
    /// Whether `member` can be given `revision` now, with a baseline to judge it by.
    pub(super) fn can_try(&mut self, member: &RolloutMember, revision: &Revision) -> bool {
        let last = self.state.delivered(&member.name).cloned();
        let mut due = self.state.due_revisions(&member.name, &self.open);
        due.revision = Some(revision.clone());
        if !member.is_visible() || member.unwatched.is_some() {
            return false;
        }
        let Some(change) = self.diff(member, &last, &due) else { return false };
        let mut record = self.state.members.get(&member.name).cloned().unwrap_or_default();
        record.start_analysis(revision, self.clock.now);
        record.note_release(&change);
        let watched = self.watched(member, &record, &change, &last.and_then(|it| it.revision));
        self.has_room(member, &record, &watched)
    }

    /// What `due` would change in `member`. If that is not known, it asks for the copies to be read.
    fn diff(
        &mut self,
        member: &RolloutMember,
        last: &Option<Delivery>,
        due: &DueRevisions,
    ) -> Option<ReleaseDiff> {
        let diff = self.stores.diff(member, last.as_ref(), due);
        diff.map_err(|unread| self.read(member, MemberRead::Copies(unread))).ok()
    }

    pub(super) fn deliver(&mut self, member: &RolloutMember) {
        let released = self.with_record(member, |this, record| {
            // Between rollouts, every member is due the last known good. So is a newcomer, but not
            // before it is visible: its stage may be open, and it may hold that revision already.
            let newcomer = record.assigned.is_none() && member.is_writable();
            let at_rest = matches!(this.state.phase, Phase::Complete | Phase::Returned(_));
            // A stage's windows are for changes, and do not leave a newcomer empty.
            let is_closed = || match record.assigned {
                None => this.is_closed(&member.cluster.windows),
                Some(_) => this.is_outside_windows(member),
            };
            if (at_rest || newcomer) && record.assigned != this.state.last_good && !is_closed() {
                record.behind = false;
                record.assigned.clone_from(&this.state.last_good);
                this.assessments.remove(&member.name);
            }
            if this.state.phase == Phase::Complete {
                record.overwritten.clear();
            }
            this.record_intent(member, record)
        });
        if released {
            self.output.released.insert(member.name.clone());
        }
    }

    /// Returns whether the record now covers what the member is due.
    fn record_intent(&mut self, member: &RolloutMember, record: &mut MemberRecord) -> bool {
        let last = record.delivered.clone();
        // Immediate sources go on without a revision whose checkpoint is damaged.
        let mut due = self.state.due_by_record(&member.name, Some(record), &self.open);
        due.revision.take_if(|revision| !self.stores.has(revision));
        let Some(change) = self.diff(member, &last, &due) else { return false };
        let delivery = Delivery { revision: due.revision, fingerprint: change.fingerprint.clone() };
        let is_new = last.as_ref() != Some(&delivery);
        if is_new {
            if !member.is_writable() {
                return false;
            }
            record.note_release(&change);
            record.delivered = Some(delivery);
            self.assessments.remove(&member.name);
        }
        record.stale = false;
        if member.is_visible() && (is_new || record.has_arrivals(member)) {
            let before = last.and_then(|last| last.revision);
            let watched = self.watched(member, record, &change, &before);
            // Without room the changes stay unseen, and the member is not taken for healthy.
            if self.has_room(member, record, &watched) {
                self.assessments.remove(&member.name);
                self.clock.step_again();
                self.record_consumers(member, record, &change, before, watched);
            }
        }
        true
    }

    /// The workloads that judge `change` although no data of theirs changes.
    fn watched(
        &self,
        member: &RolloutMember,
        record: &MemberRecord,
        change: &ReleaseDiff,
        before: &Option<Revision>,
    ) -> Vec<ObjectKey> {
        let mut watched = change.rewritten.clone();
        // A revision that leaves the data here as it was is judged by all who use that data.
        if record.analysis != Analysis::None
            && self.state.phase == Phase::Advancing
            && *before != record.assigned
            && (before.is_none() || *before == self.state.last_good)
            && change.staged.is_empty()
            && watched.is_empty()
        {
            let whole = KeyChange::default();
            let users = |key| self.stores.consumers(member, key, &whole);
            watched.extend(change.configuration.iter().flat_map(users));
        }
        watched
    }

    fn record_consumers(
        &mut self,
        member: &RolloutMember,
        record: &mut MemberRecord,
        change: &ReleaseDiff,
        before: Option<Revision>,
        watched: Vec<ObjectKey>,
    ) {
        let changed: Causes =
            record.unseen.extract_if(.., |(object, _)| !member.awaits(object)).collect();
        if record.consumers.is_empty() && !changed.is_empty() {
            // The note about a check was made for this very change.
            self.state.notes.retain(|note| {
                note.member != member.name.as_str() || note.reason == Reason::CheckFailingBefore
            });
        }
        let mut keys: BTreeMap<_, _> =
            record.unseen_keys.extract_if(.., |(it, _)| !member.awaits(it)).collect();
        let mut causes: BTreeMap<ObjectKey, Causes> = BTreeMap::new();
        for (object, origin) in changed {
            let keys = keys.entry(object.clone()).or_default();
            for workload in self.stores.consumers(member, &object, keys) {
                causes.entry(workload).or_default().insert((object.clone(), origin));
            }
        }
        let up = record.consumers.iter().filter(|consumer| consumer.up.is_some());
        let up: BTreeSet<_> = up.map(|consumer| consumer.workload.clone()).collect();
        let runs = before.clone().filter(|_| before == record.active);
        for (workload, causes) in &causes {
            let is_judge = causes.iter().any(|(object, origin)| {
                *origin == Origin::Staged || self.state.in_analysis(&member.name, object).is_some()
            });
            if self.input.restarts && !change.self_restarting.contains(workload) {
                self.intend_restart(member, record, workload, causes.clone(), runs.clone());
            } else if is_judge || record.find(workload).is_ok() {
                self.consumer(member, record, workload);
            }
        }
        for workload in watched {
            let consumer = self.consumer(member, record, &workload);
            consumer.judges = true;
            // Its new pods are no longer those with the stamp of an earlier change.
            consumer.restart.take_if(|restart| {
                restart.phase == RestartPhase::Done || change.self_restarting.contains(&workload)
            });
        }
        for workload in &change.rewritten {
            causes.entry(workload.clone()).or_default();
        }
        let is_good = record.assigned == self.state.last_good;
        for (workload, causes) in &causes {
            let Ok(at) = record.find(workload) else { continue };
            let (consumer, rewritten) =
                (&mut record.consumers[at], change.rewritten.contains(workload));
            let health = self.stores.health(member, workload, None, self.clock.now);
            let health = health.unwrap_or_default();
            // Pods that crash already go on doing so until they have read the new data.
            consumer.reloads = !self.input.restarts && !rewritten && !health.failing;
            let (mut by_revision, mut by_value) = (rewritten, false);
            for (object, origin) in causes {
                let value = self.state.in_analysis(&member.name, object);
                let (staged, keys) = (*origin == Origin::Staged, &keys[object]);
                let value = value.filter(|_| !staged);
                consumer.values.retain(|known| Some(known) != value);
                consumer.values.extend(value.cloned());
                (by_revision, by_value) = (by_revision || staged, by_value || value.is_some());
                consumer.lost.retain(|(it, key)| it != object || !keys.touches(key.as_ref()));
                if value.is_some() || (staged && !is_good) {
                    consumer.lost.extend(health.losses(object, keys).cloned());
                    // What its next template requires is not known yet.
                    let removed = keys.removed.iter().filter(|_| rewritten);
                    consumer.lost.extend(removed.map(|key| (object.clone(), key.clone())));
                }
            }
            consumer.judges |= by_revision;
            if by_value || by_revision {
                let was_up = up.contains(workload) || consumer.changed_last_by_revision;
                consumer.changed_last_by_revision = was_up && !by_value && !is_good;
            }
        }
    }

    fn intend_restart(
        &mut self,
        member: &RolloutMember,
        record: &mut MemberRecord,
        workload: &ObjectKey,
        mut causes: Causes,
        runs: Option<Revision>,
    ) {
        let (due, known) = (record.assigned.clone(), record.find(workload).is_ok());
        let health = self.stores.health(member, workload, None, self.clock.now);
        let healthy = health.is_some_and(|health| Baseline::of(&health) == Baseline::Healthy);
        let consumer = self.consumer(member, record, workload);
        let mut runs = runs.filter(|_| !known);
        let is_open = |it: &Restart| matches!(it.phase, RestartPhase::Pending | RestartPhase::Sent);
        if let Some(open) = consumer.restart.take().filter(is_open) {
            runs = open.runs.filter(|_| open.tries == 0);
            causes.extend(open.causes);
        }
        let restart = Restart::new(stamp(due.as_ref(), self.clock.now), causes, runs);
        let needless = restart.is_staged() && healthy && due.is_some() && restart.runs == due;
        consumer.restart = Some(restart).filter(|_| !needless);
    }

    /// Makes a judge of each workload that has begun to use what the assigned revision created in
    /// `member`, as under hashed names. Its own change replaced its pods, so it is not restarted.
    pub(super) fn add_moved_consumers(
        &mut self,
        member: &RolloutMember,
        record: &mut MemberRecord,
    ) {
        let is_on_trial =
            self.state.phase == Phase::Advancing && record.assigned == self.state.assigned;
        let began = self.state.history.first().map(|newest| newest.time);
        let Some(began) = began.filter(|_| is_on_trial && record.expects_consumers()) else {
            return;
        };
        let created = record.created.iter().filter(|entry @ (copy, origin)| {
            *origin == Origin::Staged && copy.kind().is_config() && !record.unseen.contains(entry)
        });
        let users = created
            .flat_map(|(copy, _)| self.stores.consumers(member, copy, &KeyChange::default()));
        let users: Vec<_> = users.filter(|workload| record.find(workload).is_err()).collect();
        if users.is_empty() || !self.has_room(member, record, &users) {
            return;
        }
        for workload in users {
            let Err(at) = record.find(&workload) else { continue };
            let was_given_up = self.state.notes.iter().any(|note| {
                note.reason == Reason::RestartReverted
                    && note.member == member.name.as_str()
                    && note.object == workload.to_string()
            });
            let health = self.stores.health(member, &workload, None, began);
            let Some(health) = health.filter(|_| !was_given_up) else { continue };
            // It is rolling by now, so only its older pods tell how it was before.
            let baseline = match health {
                WorkloadHealth { failing: true, crash_loop: None, .. } => Baseline::Unhealthy,
                _ => Baseline::Healthy,
            };
            self.note_baseline(member, &workload, baseline);
            let consumer = Consumer::new(workload, baseline, self.clock.now);
            record.consumers.insert(at, Consumer { judges: true, changed: began, ..consumer });
        }
    }

    /// The entry of a workload that a new change concerns. One that is there keeps its baseline.
    fn consumer<'r>(
        &mut self,
        member: &RolloutMember,
        record: &'r mut MemberRecord,
        workload: &ObjectKey,
    ) -> &'r mut Consumer {
        let now = self.clock.now;
        let at = record.find(workload).unwrap_or_else(|at| {
            let health = self.stores.health(member, workload, None, now);
            // One that does not exist yet comes with the revision.
            let baseline = health.as_ref().map_or(Baseline::Healthy, Baseline::of);
            if health.is_some_and(|health| !health.inert) {
                self.note_baseline(member, workload, baseline);
            }
            record.consumers.insert(at, Consumer::new(workload.clone(), baseline, now));
            at
        });
        let consumer = &mut record.consumers[at];
        (consumer.changed, consumer.since, consumer.up, consumer.flaps) = (now, now, None, 0);
        consumer
    }

    fn note_baseline(&mut self, member: &RolloutMember, workload: &ObjectKey, baseline: Baseline) {
        let message = match baseline {
            Baseline::Healthy => return,
            Baseline::Unsettled => {
                "it was not fully available before the change, so only a crash loop counts against it"
            }
            Baseline::Unhealthy => {
                "it was not healthy before the change, so the change is not blamed for it"
            }
        };
        self.note(member.problem(workload, Reason::UnhealthyBefore, message));
    }
}

impl MemberRecord {
    /// Whether a change has happened in `member` whose consumers are not on record.
    pub(super) fn has_arrivals(&self, member: &RolloutMember) -> bool {
        self.unseen.iter().any(|(object, _)| !member.awaits(object))
    }

    fn note_release(&mut self, change: &ReleaseDiff) {
        // An object that has left the release before any restart may never have been written.
        let is_void = |object: &ObjectKey| {
            !change.covered.contains(object) || change.retained.contains(object)
        };
        self.take_causes(is_void);
        self.unseen.retain(|(object, _)| !is_void(object));
        for consumer in &mut self.consumers {
            consumer.lost.retain(|(object, _)| !is_void(object));
        }
        self.note_keys(change);
        self.note_creations(change);
        self.unseen.extend(change.staged.iter().map(|key| (key.clone(), Origin::Staged)));
        self.unseen.extend(change.immediate.iter().map(|it| (it.clone(), Origin::Immediate)));
    }

    /// Puts off the restarts for copies that are stuck or wait to be pruned, until that is over.
    pub(super) fn defer_restarts(&mut self, member: &RolloutMember) {
        for (object, origin) in self.take_causes(|object| member.awaits(object)) {
            if member.leaving.contains(&object) {
                self.unseen_keys.retain(|(known, _)| *known != object);
                self.unseen_keys.push((object.clone(), KeyChange::deletion()));
            }
            self.unseen.insert((object, origin));
        }
    }

    /// Adds how the objects in `change` differ to what is known of those that are still unseen.
    fn note_keys(&mut self, change: &ReleaseDiff) {
        let mut known: BTreeMap<_, _> = std::mem::take(&mut self.unseen_keys).into_iter().collect();
        for object in change.staged.iter().chain(&change.immediate) {
            let mut keys = change.keys.get(object).cloned().unwrap_or_default();
            let origins = [Origin::Staged, Origin::Immediate];
            if origins.into_iter().any(|it| self.unseen.contains(&(object.clone(), it))) {
                keys.include(known.remove(object).unwrap_or_default());
            }
            known.insert(object.clone(), keys);
        }
        self.unseen_keys = known.into_iter().collect();
    }

    fn note_creations(&mut self, change: &ReleaseDiff) {
        self.overwritten.extend(change.overwritten.iter().cloned());
        self.created.retain(|(copy, _)| !change.taken.contains(copy));
        self.created.extend(change.created.iter().map(|(copy, staged)| {
            (copy.clone(), if *staged { Origin::Staged } else { Origin::Immediate })
        }));
    }
}

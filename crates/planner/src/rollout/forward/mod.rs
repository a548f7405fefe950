//! `rollout: Forward`: each such source takes its new values through the stages by itself.
//!
//! Each source has its own rotation, so that one that is stopped holds up no other. Rotations share
//! the members' consumers with the revision, so that changes that arrive together cause one restart.

mod attribution;
mod report;
mod stages;
mod state;

use std::collections::BTreeMap;

use confed_api::Reason;
use confed_model::{MemberName, ObjectKey};

use self::state::{ForwardSource, Rotation, RotationPhase, is_copy_of};
pub(super) use self::{
    attribution::Evidence,
    state::{ForwardSources, pairs},
};
use super::{Revision, RolloutMember, consumer::Origin, step::Stepper};

/// What the host has for one forward source.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LatestValue {
    /// This value. Its name is salted like that of a revision.
    Value(Revision),
    /// It has left the sources, and its copies are to be pruned.
    Removal,
    /// It has left the sources, and its copies stay.
    Gone,
    /// The source cannot be read at the moment.
    Unknown,
}

impl LatestValue {
    /// The value, if the host has one.
    pub fn value(&self) -> Option<&Revision> {
        if let Self::Value(value) = self { Some(value) } else { None }
    }
}

/// The forward sources, by the keys of their items. One that is not here is not followed any more.
pub type LatestValues = BTreeMap<ObjectKey, LatestValue>;

/// For each value that is under way: its stage, and what it waits for.
pub(super) type Waits = BTreeMap<ObjectKey, (usize, String)>;

impl Stepper<'_> {
    /// Moves every forward source on as far as it can go now.
    pub(super) fn follow_values(&mut self) -> Waits {
        let mut sources = std::mem::take(&mut self.state.forward);
        self.observe_sources(&mut sources);
        self.settle_suspicions(&mut sources);
        self.attribute_failures(&mut sources);
        let mut waits = Waits::new();
        for (key, source) in sources.iter_mut() {
            let ForwardSource { passed, rotation: Some(rotation), .. } = source else { continue };
            match rotation.phase {
                RotationPhase::Advancing => {
                    match self.advance_value(key, passed.as_ref(), rotation) {
                        Some(wait) => _ = waits.insert(key.clone(), wait),
                        None => self.complete_value(key, source),
                    }
                }
                RotationPhase::Stopped(_) => self.release_returned(key, rotation),
                RotationPhase::Withdrawn => {
                    self.release_returned(key, rotation);
                    source.rotation.take_if(|rotation| rotation.members.is_empty());
                }
                RotationPhase::Suspected(_) => {}
            }
        }
        sources.retain(|_, source| source.passed.is_some() || source.rotation.is_some());
        self.state.forward = sources;
        self.forget_withdrawn();
        self.open = self.state.open_values(self.input.latest);
        waits
    }

    fn observe_sources(&mut self, sources: &mut ForwardSources) {
        let input = self.input;
        // A staged removal would first give a dependency to the members that never had it.
        let has_ended = |key: &ObjectKey, source: &mut ForwardSource| match input.latest.get(key) {
            Some(LatestValue::Value(_)) => false,
            Some(_) => source.follows_revision,
            None => true,
        };
        for (_, mut source) in sources.extract_if(.., has_ended) {
            self.abandon(&mut source);
        }
        for (key, latest) in input.latest {
            let value = match latest {
                LatestValue::Value(value) => Some(value),
                LatestValue::Removal => None,
                LatestValue::Gone => {
                    sources.get_mut(key).into_iter().for_each(|source| self.withdraw(source));
                    continue;
                }
                LatestValue::Unknown => continue,
            };
            let source = sources.entry(key.clone()).or_default();
            source.gone_since = None;
            let good = self.state.last_good();
            source.follows_revision =
                good.is_some_and(|it| self.stores.is_unused_dependency(key, it));
            let rotation = source.rotation.as_ref().filter(|it| it.value.as_ref() == value);
            let is_stopped = rotation.is_some_and(|it| it.is_stopped());
            if input.values_are_out && value.is_some() && !is_stopped {
                self.abandon(source);
                source.passed = value.cloned();
            } else if !input.settling && rotation.is_none() {
                if source.passed.as_ref() == value {
                    self.abandon(source);
                } else {
                    let mut rotation = Rotation::new(value.cloned(), source.rotation.take());
                    let is_same = |(passed, value)| self.stores.have_same_source([passed, value]);
                    rotation.urgent =
                        value.is_some() && !source.passed.as_ref().zip(value).is_some_and(is_same);
                    source.rotation = Some(rotation);
                }
            }
        }
        for rotation in sources.values_mut().flat_map(|source| &mut source.rotation) {
            rotation.members.retain(|name, _| self.state.members.contains_key(name));
            rotation.found.retain(|name, _| self.state.members.contains_key(name));
        }
    }

    /// Takes back a value that had not passed when its source left. The one that had is kept for a
    /// while: a Secret is often deleted and created anew, and the canary may need its old value then.
    fn withdraw(&mut self, source: &mut ForwardSource) {
        let since = *source.gone_since.get_or_insert(self.clock.now);
        match &mut source.rotation {
            None if self.clock.elapsed(since, self.input.deadline()) => source.passed = None,
            Some(rotation)
                if !self.input.settling && rotation.phase != RotationPhase::Withdrawn =>
            {
                self.return_members(rotation, source.passed.as_ref());
                (rotation.value, rotation.phase) =
                    (source.passed.clone(), RotationPhase::Withdrawn);
            }
            _ => {}
        }
    }

    /// Makes every member that has left the value that `passed` due it again.
    fn return_members(&mut self, rotation: &mut Rotation, passed: Option<&Revision>) {
        for name in rotation.members.keys().cloned().collect::<Vec<_>>() {
            if rotation.send_back(&name, passed) {
                self.note_new_value(&name);
            }
        }
    }

    /// Ends a rotation, so that every member is due the value that passed.
    fn abandon(&mut self, source: &mut ForwardSource) {
        for name in source.rotation.take().into_iter().flat_map(|it| it.members.into_keys()) {
            self.note_new_value(&name);
        }
    }

    fn complete_value(&mut self, key: &ObjectKey, source: &mut ForwardSource) {
        let Some(rotation) = source.rotation.take() else { return };
        for member in self.input.members.iter().filter(|member| !rotation.has_reached(&member.name))
        {
            self.note_new_value(&member.name);
        }
        for record in self.state.members.values_mut() {
            record.created.retain(|(copy, by)| *by == Origin::Staged || !is_copy_of(key, copy));
        }
        if rotation.consumed {
            let message = format!("{} passed every stage", rotation.subject(key));
            self.emit(false, Reason::ForwardCompleted, message);
        }
        source.passed = rotation.value;
        self.clock.step_again();
    }

    /// Tries every value again that is stopped or under suspicion. Returns whether there was one.
    pub(super) fn retry_values(&mut self) -> bool {
        let mut any = false;
        for source in self.state.forward.values_mut() {
            if let Some(old) = source.rotation.take_if(|it| it.phase != RotationPhase::Advancing) {
                (source.rotation, any) = (Some(Rotation::new(old.value.clone(), Some(old))), true);
            }
        }
        any
    }

    /// Notes that `member` is due another value. Its assessment no longer counts.
    fn note_new_value(&mut self, member: &MemberName) {
        if let Some(record) = self.state.members.get_mut(member) {
            record.stale = true;
        }
        self.assessments.remove(member);
        self.clock.step_again();
    }

    /// Forgets the copies that a value created, once its rotation is over and they have gone.
    fn forget_withdrawn(&mut self) {
        for member in self.input.members {
            if self.assessments.get(&member.name).is_some_and(|it| it.holds) {
                self.with_record(member, |this, record| {
                    let is_judged = !record.consumers.is_empty();
                    record.created.retain(|(copy, by)| {
                        is_judged || *by == Origin::Staged || this.state.rotation_of(copy).is_some()
                    });
                });
            }
        }
    }

    /// Notes that the assigned revision passed in `member` together with the values in analysis there.
    pub(super) fn note_proven_together(&mut self, member: &RolloutMember) {
        let state = &mut *self.state;
        let consumers = state.members.get(&member.name).into_iter().flat_map(|it| &it.consumers);
        for key in consumers.filter(|it| it.judges).flat_map(|it| &it.values) {
            if let Some(rotation) = state.forward.get_mut(key).and_then(|it| it.rotation.as_mut()) {
                rotation.precedes.clone_from(&state.assigned);
            }
        }
    }

    /// A value that has to reach `member` before the assigned revision, which may depend on it.
    pub(super) fn awaited_value(&self, member: &RolloutMember) -> Option<&ObjectKey> {
        self.open.iter().find(|key| {
            self.state.rotation(key).is_some_and(|it| {
                it.phase == RotationPhase::Advancing
                    && it.precedes.is_some()
                    && it.precedes == self.state.assigned
                    && !it.has_reached(&member.name)
            })
        })
    }
}

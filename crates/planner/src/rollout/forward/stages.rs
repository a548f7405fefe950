//! Taking a forward value through the stages. Nothing but a failure holds it for long.

use std::task::Poll;

use confed_api::Reason;
use confed_model::ObjectKey;
use jiff::Timestamp;

use super::{
    attribution::Signal,
    state::{Rotation, is_copy_of},
};
use crate::rollout::{
    MemberRead, Revision, RolloutMember, Visibility, analysis::MIN_SOAK, clock::after, stage_names,
    step::Stepper,
};

/// A member's health under a forward value.
enum ValueHealth {
    /// Its consumers will pass or fail by themselves.
    Working(String),
    /// It cannot be judged as it is.
    Blocked(String),
    /// Its consumers have shown nothing against the value since then, if it has any.
    Healthy(Option<Timestamp>),
}

/// Whether confed sees all that it is allowed to. Any other failure of a watch is an outage.
fn is_observable(member: &RolloutMember) -> bool {
    member.is_visible() || member.lacks_rights()
}

impl Stepper<'_> {
    /// The stage that the value is in, and what it waits for. `None` once it has passed them all.
    pub(super) fn advance_value(
        &mut self,
        key: &ObjectKey,
        passed: Option<&Revision>,
        rotation: &mut Rotation,
    ) -> Option<(usize, String)> {
        let members = self.input.members;
        rotation.stages_unknown =
            self.input.stages_unknown.then(|| rotation.stages_unknown.unwrap_or(self.clock.now));
        if let Some(since) = rotation.stages_unknown
            && !(rotation.urgent && self.clock.elapsed(since, self.input.deadline()))
        {
            return Some((0, "waiting for a malformed selector to be fixed".into()));
        }
        if rotation.value.is_none() && self.stores.is_used_by_outgoing_revision(key) {
            self.return_members(rotation, passed);
            rotation.resume();
            return Some((0, "waiting for the revision that stops using it to complete".into()));
        }
        // Time in which the whole fleet is out of reach or suspended is no reason to skip a stage.
        if !members.iter().any(|it| it.is_writable()) {
            rotation.blocked.clear();
            return Some((0, "waiting for a member to roll out to".into()));
        }
        if !rotation.consumed {
            rotation.consumed =
                members.iter().any(|it| it.is_visible() && self.stores.is_read(it, key));
            let is_known = |it: &RolloutMember| {
                is_observable(it) || matches!(it.visibility, Visibility::Unreachable(_))
            };
            if rotation.consumed && passed.is_some() {
                let message = format!("rolling out {}", rotation.subject(key));
                self.emit(false, Reason::ForwardStarted, message);
            } else if !rotation.consumed && members.iter().all(is_known) {
                return None;
            }
        }
        // The waits for members that are out of reach run side by side, whatever their stages.
        rotation.blocked.retain(|name, _| self.state.members.contains_key(name));
        for member in members.iter().filter(|member| !is_observable(member)) {
            rotation.blocked.entry(member.name.clone()).or_insert(self.clock.now);
        }
        let stages = stage_names(self.input.spec);
        let wait = (stages.iter().enumerate()).find_map(|(at, name)| {
            Some((at, self.run_value_stage(at, name, key, passed, rotation)?))
        });
        let stage = wait.as_ref().map(|(stage, _)| *stage);
        for member in members.iter().filter(|it| is_observable(it) && Some(it.stage) != stage) {
            rotation.blocked.remove(&member.name);
        }
        wait
    }

    fn run_value_stage(
        &mut self,
        stage: usize,
        name: &str,
        key: &ObjectKey,
        passed: Option<&Revision>,
        rotation: &mut Rotation,
    ) -> Option<String> {
        let input = self.input;
        let open: Vec<_> = (input.members.iter().filter(|member| member.stage == stage))
            .filter(|member| !rotation.members.get(&member.name).is_some_and(|it| it.passed))
            .collect();
        let mut free = input.max_concurrent(stage);
        let (trying, waiting): (Vec<&RolloutMember>, Vec<_>) =
            open.iter().partition(|member| rotation.has_reached(&member.name));
        let (mut working, mut blocked, mut healthy) = (None, None, Vec::new());
        for member in trying.into_iter().chain(waiting) {
            if !rotation.has_reached(&member.name) && is_observable(member) {
                if free == 0 {
                    rotation.blocked.remove(&member.name);
                    continue;
                }
                // With no value that passed, what the member holds is noted before it is written over.
                let name = &member.name;
                let is_noted =
                    rotation.found.contains_key(name) || rotation.members.contains_key(name);
                if passed.is_some() || is_noted {
                    self.assign_value(member, rotation);
                } else if let Poll::Ready(value) = self.stores.held_value(member, key) {
                    rotation.found.insert(name.clone(), value);
                    self.assign_value(member, rotation);
                } else {
                    self.read(member, MemberRead::HeldValue(key.clone()));
                }
            }
            let health = self.value_health(member, key, rotation);
            if !matches!(health, ValueHealth::Blocked(_)) {
                rotation.blocked.remove(&member.name);
            }
            match health {
                ValueHealth::Working(why) => (working, free) = (Some(why), free.saturating_sub(1)),
                ValueHealth::Blocked(why) => {
                    let since =
                        rotation.blocked.entry(member.name.clone()).or_insert(self.clock.now);
                    if !self.clock.elapsed(*since, input.deadline()) {
                        blocked = Some(why);
                        free = free.saturating_sub(usize::from(is_observable(member)));
                    }
                }
                ValueHealth::Healthy(since) => healthy.extend(since.map(|since| (member, since))),
            }
        }
        if let Some(why) = working.or(blocked) {
            return Some(why);
        }
        if let Some(since) = healthy.iter().map(|(_, since)| *since).max() {
            let began = *rotation.soaking.entry(name.into()).or_insert(since);
            let latest = after(began, input.deadline());
            let end = after(since, input.soak(stage).max(MIN_SOAK)).min(latest);
            if !self.clock.has_come(end) {
                return Some(format!("soaking until {end:.0}"));
            }
            let silent: Vec<_> =
                healthy.iter().filter(|(it, _)| !self.is_confirmed(it, end.max(since))).collect();
            if let Some((member, _)) = silent.first()
                && !self.clock.elapsed(end.max(since), input.deadline())
            {
                return Some(format!("waiting for {} to answer", member.name));
            }
        }
        rotation.soaking.remove(name);
        for member in open {
            if !rotation.has_reached(&member.name) {
                self.assign_value(member, rotation);
            }
            rotation.members.entry(member.name.clone()).and_modify(|it| it.passed = true);
        }
        None
    }

    fn assign_value(&mut self, member: &RolloutMember, rotation: &mut Rotation) {
        rotation.assign(&member.name, rotation.value.clone());
        self.note_new_value(&member.name);
    }

    fn value_health(
        &self,
        member: &RolloutMember,
        key: &ObjectKey,
        rotation: &mut Rotation,
    ) -> ValueHealth {
        let (name, urgent) = (&member.name, rotation.urgent);
        let has = |copies: &[ObjectKey]| copies.iter().any(|copy| is_copy_of(key, copy));
        let Some(analysis) = rotation.members.get_mut(name).filter(|_| is_observable(member))
        else {
            let (Visibility::Unreachable(problem) | Visibility::Partial(problem)) =
                &member.visibility
            else {
                return ValueHealth::Blocked(format!("waiting for {name} to be listed"));
            };
            rotation.members.entry(name.clone()).and_modify(|analysis| analysis.held = None);
            return match self.is_skipped(member) {
                true => ValueHealth::Healthy(None),
                false => ValueHealth::Blocked(format!("waiting for {name}: {}", problem.message)),
            };
        };
        let Some(assessment) =
            self.assessments.get(name).filter(|it| it.holds && !has(&member.failed))
        else {
            return ValueHealth::Blocked(format!("waiting for {name} to take its copies"));
        };
        let mut unseen = self.state.members.get(name).into_iter().flat_map(|it| &it.unseen);
        if member.is_visible()
            && unseen.any(|(copy, _)| is_copy_of(key, copy) && !member.awaits(copy))
        {
            return ValueHealth::Blocked(format!("reading its consumers in {name}"));
        }
        let mut blocked =
            member.unwatched.as_ref().map(|it| format!("waiting for {name}: {}", it.message));
        if has(&member.leaving) {
            let why = format!("waiting for it to be pruned in {name}");
            if !urgent {
                return ValueHealth::Working(why);
            }
            blocked = Some(why);
        }
        let held = *analysis.held.get_or_insert(self.clock.now);
        let mut since = None;
        for evidence in assessment.evidence.iter().filter(|it| it.values.contains(key)) {
            let workload = &evidence.workload;
            match evidence.signal {
                Signal::Up(up) if self.clock.elapsed(up.max(held), MIN_SOAK) => {
                    since = since.max(Some(up.max(held)));
                }
                Signal::Up(_) | Signal::Rolling | Signal::Crashing(_) => {
                    let why = format!("waiting for {workload} in {name} to be healthy");
                    return ValueHealth::Working(why);
                }
                Signal::NotRestarted => {
                    blocked = Some(format!("waiting for {workload} in {name} to be restarted"));
                }
                Signal::Overdue(_) => {
                    return ValueHealth::Working(format!("waiting for {name} to answer"));
                }
                // The soak is time for it to recover, and for people to notice.
                Signal::None => since = since.max(Some(held)),
            }
        }
        blocked.map_or(ValueHealth::Healthy(since), ValueHealth::Blocked)
    }
}

//! Taking a revision through the stages: entry gates, then the members, then exit gates.

use std::task::Poll;

use confed_api::Reason;
use jiff::Timestamp;

use super::{
    Revision, RolloutMember,
    analysis::{MIN_SOAK, MemberHealth},
    clock::after,
    gates::{ENTRY_GATES, EXIT_GATES, Wait, WaitOn},
    stage_names,
    state::{Analysis, Outcome, Phase},
    step::Stepper,
};

/// One stage of the assigned revision, as its gates see it.
pub(super) struct Stage<'a> {
    pub(super) position: usize,
    pub(super) name: &'a str,
    pub(super) revision: &'a Revision,
    /// It has no members, or only skipped ones.
    pub(super) is_empty: bool,
    /// Its members that are not skipped or tolerated as unreachable, and have not passed.
    pub(super) open: Vec<&'a RolloutMember>,
    /// The next stage that has members.
    pub(super) next: Option<usize>,
}

impl Stepper<'_> {
    /// Takes the assigned revision as far as the gates allow. `None` once it is complete.
    pub(super) fn advance(&mut self) -> Option<Wait> {
        let revision = &self.state.assigned.clone()?;
        let names = stage_names(self.input.spec);
        let mut members = vec![Vec::new(); names.len()];
        for member in self.input.members.iter().filter(|member| !self.is_skipped(member)) {
            members[member.stage].push(member);
        }
        let work = |text: &str| Some(Wait { stage: 0, on: WaitOn::Work(text.into()) });
        let Some(last) = members.iter().rposition(|members| !members.is_empty()) else {
            return work("waiting for a member to roll out to");
        };
        if !self.stores.has(revision) || self.input.pinned().is_some_and(|pin| pin != *revision) {
            return work("waiting for a checkpoint");
        }
        for (position, name) in names.into_iter().enumerate().take(last + 1) {
            let (all, is_open) = (&members[position], |it| it != Analysis::Passed);
            let (is_empty, open) = (all.is_empty(), self.awaited(position, all, is_open));
            let next = (position + 1..=last).find(|at| !members[*at].is_empty());
            let stage = Stage { position, name, revision, is_empty, open, next };
            if let Err(on) = self.run_stage(&stage) {
                let is_exit = matches!(on, WaitOn::Proof(_) | WaitOn::Recovery(_));
                return Some(Wait {
                    stage: if is_exit { self.exit_approval(&stage) } else { position },
                    on,
                });
            }
        }
        let baking =
            members.iter().enumerate().flat_map(|(at, all)| self.awaited(at, all, |_| true));
        if let Err(on) = self.bake(&baking.collect::<Vec<_>>()) {
            return Some(Wait { stage: last, on });
        }
        self.state.set_outcome(Outcome::Completed);
        self.state.phase = Phase::Complete;
        self.state.accept();
        self.state.members.values_mut().for_each(|record| record.analysis = Analysis::None);
        self.clock.step_again();
        None
    }

    /// Those of a stage's members, `all`, that are open, less the unreachable ones if the stage
    /// tolerates that many. A revision that no member has judged does not pass.
    fn awaited<'m>(
        &self,
        stage: usize,
        all: &[&'m RolloutMember],
        is_open: fn(Analysis) -> bool,
    ) -> Vec<&'m RolloutMember> {
        let mut awaited = all.to_vec();
        awaited.retain(|member| is_open(self.analysis(member)));
        let limit = self.input.spec.stages.get(stage).map_or(0, |it| it.max_unreachable as usize);
        let count = awaited.iter().filter(|member| member.is_unreachable()).count();
        if (1..=limit).contains(&count) && (count < all.len() || self.has_passed_members(stage)) {
            awaited.retain(|member| !member.is_unreachable());
        }
        awaited
    }

    /// Whether the revision has passed in a member of a stage before this one.
    pub(super) fn has_passed_members(&self, stage: usize) -> bool {
        let mut earlier = self.input.members.iter().filter(|member| member.stage < stage);
        earlier.any(|member| self.analysis(member) == Analysis::Passed)
    }

    fn run_stage(&mut self, stage: &Stage) -> Result<(), WaitOn> {
        if self.state.passed.contains(stage.name) && stage.open.is_empty() {
            return Ok(());
        }
        ENTRY_GATES.iter().try_for_each(|gate| gate(self, stage))?;
        self.admit(stage)?;
        EXIT_GATES.iter().try_for_each(|gate| gate(self, stage))?;

        self.state.proven |= self.is_proven(stage);
        for member in &stage.open {
            self.with_record(member, |_, record| record.analysis = Analysis::Passed);
            self.note_proven_together(member);
        }
        if self.state.passed.insert(stage.name.into()) && !stage.is_empty {
            let message = format!("{} passed stage {}", stage.revision, stage.name);
            self.emit(false, Reason::StagePassed, message);
        }
        Ok(())
    }

    /// Assigns the revision to as many members as `maxConcurrent` and the windows allow.
    fn admit(&mut self, stage: &Stage) -> Result<(), WaitOn> {
        if self.input.settling {
            return Ok(());
        }
        let changing = stage.open.iter().filter(|it| self.is_trying(it) && !self.is_steady(it));
        let mut free = self.input.max_concurrent(stage.position).saturating_sub(changing.count());
        let mut held = None;
        for member in &stage.open {
            if free > 0
                && !self.is_trying(member)
                && !self.is_outside_windows(member)
                && self.awaited_value(member).is_none()
                && self.can_try(member, stage.revision)
            {
                match self.take_baseline(member) {
                    Poll::Ready(Ok(())) => {
                        self.assign(member, stage.revision);
                        self.state.announced.clear();
                    }
                    Poll::Ready(Err(on)) => _ = held.get_or_insert(on),
                    Poll::Pending => {}
                }
                free -= 1;
            }
        }
        held.map_or(Ok(()), Err)
    }

    /// Whether `member` is healthy, and its consumers have been for the shortest soak.
    pub(super) fn is_steady(&self, member: &RolloutMember) -> bool {
        matches!(*self.health(member), MemberHealth::Healthy { since, proof }
            if proof.is_none() || self.clock.elapsed(since, MIN_SOAK))
    }

    /// When the first consumer that proves the revision healthy will have soaked, if there is one.
    pub(super) fn proven_at(&self, stage: &Stage) -> Option<Timestamp> {
        let proofs = stage.open.iter().filter_map(|member| match self.health(member) {
            MemberHealth::Healthy { proof, .. } => *proof,
            _ => None,
        });
        proofs.min().map(|up| after(up, self.input.soak(stage.position).max(MIN_SOAK)))
    }

    pub(super) fn analysis(&self, member: &RolloutMember) -> Analysis {
        self.state.members.get(&member.name).map_or(Analysis::None, |record| record.analysis)
    }

    /// Whether the assigned revision has been let into `member`.
    pub(super) fn is_trying(&self, member: &RolloutMember) -> bool {
        self.analysis(member) != Analysis::None
            && self.state.due(&member.name) == self.state.assigned()
    }
}

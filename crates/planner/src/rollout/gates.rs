//! The conditions that a revision meets to enter a stage, and to leave it.
//!
//! A new gate is a function here, an entry in [`ENTRY_GATES`] or [`EXIT_GATES`], and a [`WaitOn`] if it
//! needs a message of its own. One that waits for a time asks `step.clock`, which schedules the next
//! step. One that needs data asks with `step.read`, as [`freshness`] does. One that applies to the
//! whole rollout acts where `stage.next` is `None`. Forward values pass no gate: see `forward/`.

use confed_api::{ApprovalPolicy, Problem};
use jiff::Timestamp;

use super::{
    RolloutMember, Visibility,
    analysis::{MIN_SOAK, MemberHealth},
    clock::after,
    commands::APPROVE,
    record_size::too_many_consumers,
    stage_names,
    stages::Stage,
    state::{Analysis, Phase},
    step::Stepper,
};

type StageGate = fn(&mut Stepper, &Stage) -> Result<(), WaitOn>;

/// Checked in order before any member of a stage is given the revision.
pub(super) const ENTRY_GATES: &[StageGate] = &[valid_spec, pause, files_parse, approval];
/// Checked in order before a stage passes.
pub(super) const EXIT_GATES: &[StageGate] = &[health, soak, recovery, proof, freshness];

/// What a rollout waits for.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Wait {
    pub(super) stage: usize,
    pub(super) on: WaitOn,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum WaitOn {
    /// Something that ends without a person.
    Work(String),
    /// A member that can neither pass nor fail as it is.
    Member(Problem),
    /// A check or a window, with the time at which that ends if it is known.
    Held(Box<Problem>, Option<Timestamp>),
    /// An edit of a check or a window that cannot be used.
    Fix(Problem),
    Soak(Timestamp),
    Bake(Timestamp),
    Resume,
    Approval,
    /// Other content, or a person who overrules these files that no longer parse.
    BrokenFiles(Vec<Problem>),
    /// An approval, because no consumer in the stage at this position proved the revision healthy.
    Proof(usize),
    /// An approval, or the recovery of a check that an earlier revision broke.
    Recovery(Problem),
}

fn valid_spec(step: &mut Stepper, _: &Stage) -> Result<(), WaitOn> {
    step.invalid.clone().map_or(Ok(()), |problem| Err(WaitOn::Fix(problem)))
}

fn pause(step: &mut Stepper, _: &Stage) -> Result<(), WaitOn> {
    require(!step.is_paused(), WaitOn::Resume)
}

/// No file that parsed in the last known good has ceased to.
fn files_parse(step: &mut Stepper, stage: &Stage) -> Result<(), WaitOn> {
    let input = step.input;
    let overruled =
        input.spec.allow_broken_files || input.commands.allows_broken_files(stage.revision);
    let Some(good) = step.state.last_good().filter(|_| !overruled) else { return Ok(()) };
    let broken = step.stores.broken_files(good, stage.revision);
    require(broken.is_empty(), WaitOn::BrokenFiles(broken))
}

fn approval(step: &mut Stepper, stage: &Stage) -> Result<(), WaitOn> {
    // A withdrawn approval stops only the members that do not have the revision yet.
    let all_in = !stage.open.is_empty() && stage.open.iter().all(|member| step.is_trying(member));
    let approved = !step.is_manual(stage.position) || step.is_approved(stage, stage.position);
    require(approved || all_in, WaitOn::Approval)
}

/// Every member holds the revision, and its consumers are up.
fn health(step: &mut Stepper, stage: &Stage) -> Result<(), WaitOn> {
    let unready = stage.open.iter().filter(|it| !step.is_trying(it) || !step.is_healthy(it));
    // The status names a member that needs a person, if there is one.
    let blocker = unready.min_by_key(|member| {
        let is_waiting = !step.is_trying(member);
        let is_in_sight = (member.is_visible() && !step.oversized.contains(&member.name))
            || member.visibility == Visibility::Loading;
        (is_in_sight, is_waiting, is_waiting && step.is_outside_windows(member))
    });
    blocker.map_or(Ok(()), |member| Err(step.wait_for(member)))
}

/// The soak is over. Every check has had values through it, and the last is no breach that counts.
fn soak(step: &mut Stepper, stage: &Stage) -> Result<(), WaitOn> {
    let (soak, end) = (step.input.soak(stage.position), step.soak_end(stage));
    let end = step.await_checks(&stage.open, soak, end)?;
    require(step.clock.has_come(end), WaitOn::Soak(end))
}

/// No check is still broken by an earlier revision, or a person approved the revision in spite of that.
fn recovery(step: &mut Stepper, stage: &Stage) -> Result<(), WaitOn> {
    let Some(problem) = step.unrecovered_check(&stage.open) else { return Ok(()) };
    require(step.is_exit_approved(stage), WaitOn::Recovery(problem))
}

/// A consumer came up with the revision, a check passes, or a person approved it without that.
fn proof(step: &mut Stepper, stage: &Stage) -> Result<(), WaitOn> {
    let may_leave =
        !step.needs_proof(stage) || step.is_proven(stage) || step.is_exit_approved(stage);
    require(may_leave, WaitOn::Proof(stage.position))
}

/// A live read after the soak confirms what the watches showed.
fn freshness(step: &mut Stepper, stage: &Stage) -> Result<(), WaitOn> {
    step.await_answers(&stage.open, step.soak_end(stage))
}

fn require(is_met: bool, on: WaitOn) -> Result<(), WaitOn> {
    if is_met { Ok(()) } else { Err(on) }
}

impl Stepper<'_> {
    /// Holds a revision that has passed the last stage until `members` have baked.
    pub(super) fn bake(&mut self, members: &[&RolloutMember]) -> Result<(), WaitOn> {
        let (bake, now) = (self.input.spec.bake.get(), self.clock.now);
        if bake.is_zero() {
            return Ok(());
        }
        if self.state.baking_since.is_none() {
            let checks = self.state.members.values_mut().flat_map(|it| it.checks.values_mut());
            checks.for_each(|check| check.measure_from(now));
        }
        let end = after(*self.state.baking_since.get_or_insert(now), bake);
        if let Some(member) = members.iter().find(|it| !self.is_healthy(it)) {
            return Err(self.wait_for(member));
        }
        let end = self.await_checks(members, bake, end)?;
        require(self.clock.has_come(end), WaitOn::Bake(end))?;
        self.await_answers(members, end)
    }

    fn await_answers(&mut self, members: &[&RolloutMember], end: Timestamp) -> Result<(), WaitOn> {
        let silent: Vec<_> = members.iter().filter(|it| !self.is_confirmed(it, end)).collect();
        let Some(member) = silent.first() else { return Ok(()) };
        Err(WaitOn::Work(format!("waiting for {} to answer", member.name)))
    }

    fn is_healthy(&self, member: &RolloutMember) -> bool {
        matches!(self.health(member), MemberHealth::Healthy { .. })
    }

    /// The stage whose approval lets a revision out of `stage`. The approval that let it into a
    /// manual stage does not also let it out.
    pub(super) fn exit_approval(&self, stage: &Stage) -> usize {
        stage.next.filter(|_| self.is_manual(stage.position)).unwrap_or(stage.position)
    }

    fn is_exit_approved(&self, stage: &Stage) -> bool {
        let mut stages = stage.next.into_iter().chain([self.exit_approval(stage)]);
        stages.any(|at| self.is_approved(stage, at))
    }

    pub(super) fn is_proven(&self, stage: &Stage) -> bool {
        self.proven_at(stage).is_some() || self.has_passing_check(&stage.open)
    }

    /// Whether a person has paused the rollout. If that ends by itself, the next step is due then.
    pub(super) fn is_paused(&self) -> bool {
        let commands = self.input.commands;
        commands.pause_end().inspect(|end| _ = self.clock.has_come(*end));
        commands.paused(self.clock.now)
    }

    fn soak_end(&self, stage: &Stage) -> Timestamp {
        let soak = self.input.soak(stage.position);
        let ends = stage.open.iter().filter_map(|member| match *self.health(member) {
            MemberHealth::Healthy { since, proof: None } => Some(after(since, soak)),
            MemberHealth::Healthy { since, .. } => Some(after(since, soak.max(MIN_SOAK))),
            _ => None,
        });
        let proven = self.proven_at(stage).filter(|_| self.needs_proof(stage));
        ends.chain(proven).max().unwrap_or(Timestamp::MIN)
    }

    fn needs_proof(&self, stage: &Stage) -> bool {
        self.input.restarts
            && !self.input.spec.allow_no_consumers
            && self.state.last_good.is_some()
            && !self.state.passed.contains(stage.name)
            && !(stage.is_empty && self.state.proven)
    }

    /// Why `member` has not passed.
    pub(super) fn wait_for(&self, member: &RolloutMember) -> WaitOn {
        let name = &member.name;
        let is_queued = self.state.phase == Phase::Advancing && !self.is_trying(member);
        match (&member.visibility, self.health(member)) {
            (Visibility::Unreachable(problem) | Visibility::Partial(problem), _)
            | (_, MemberHealth::Refused(problem)) => {
                WaitOn::Member(problem.clone().in_member(name))
            }
            _ if self.oversized.contains(name) => {
                WaitOn::Member(too_many_consumers().in_member(name))
            }
            _ if is_queued && self.is_outside_windows(member) => self.wait_for_windows(member),
            _ if is_queued && self.awaited_value(member).is_some() => {
                WaitOn::Work(format!("waiting for a forward value to reach {name} first"))
            }
            (_, MemberHealth::Pruning(copy)) => {
                WaitOn::Work(format!("waiting for {copy} to be pruned in {name}"))
            }
            (_, MemberHealth::Rolling(workload)) => {
                WaitOn::Work(format!("waiting for {workload} in {name} to be healthy"))
            }
            (_, MemberHealth::Healthy { .. }) if self.analysis(member) != Analysis::None => {
                WaitOn::Work(format!("waiting for {name} to stay healthy"))
            }
            _ => match (self.analysis(member), &member.obstacle) {
                // It held the revision, so this is no fault of that, and no deadline runs.
                (Analysis::Running { held: Some(_), .. }, Some(problem)) => {
                    WaitOn::Member(problem.clone().in_member(name))
                }
                _ => WaitOn::Work(format!("waiting for {name} to take its copies")),
            },
        }
    }

    fn is_manual(&self, stage: usize) -> bool {
        self.input.spec.stages.get(stage).is_some_and(|it| it.approval == ApprovalPolicy::Manual)
    }

    fn is_approved(&self, stage: &Stage, position: usize) -> bool {
        let (name, revision) = (stage_names(self.input.spec)[position], stage.revision.as_str());
        self.input.spec.approvals.iter().any(|it| it.stage == name && it.revision == revision)
            || self.input.commands.listed(APPROVE, revision).any(|listed| listed == name)
    }
}

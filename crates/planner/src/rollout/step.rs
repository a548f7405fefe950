//! One step of a rollout.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet, HashSet},
};

use confed_api::{Problem, Reason};
use confed_model::{MemberName, ObjectKey, ResourceVersion};
use jiff::Timestamp;

use super::{
    LatestValue, MetricQuery, Progress, Revision, RolloutMember, State, StepInput, Stores,
    analysis::{Assessment, MemberHealth},
    checks::{CheckResult, invalid_check},
    clock::Clock,
    commands::SKIP,
    state::MemberRecord,
};
use crate::Windows;

const MAX_NOTES: usize = 20;

/// What to do once the state is stored.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct StepOutput {
    /// The members that may be given their due revisions, and the newest immediate sources.
    /// Any other keeps what was released before, unless it is no longer due that revision.
    pub released: HashSet<MemberName>,
    /// The workloads to stamp.
    pub restarts: Vec<RestartRequest>,
    /// The pods to delete. Each is listed in every step, for as long as it is to go.
    pub pod_deletions: Vec<PodDeletion>,
    /// What the step needed and did not have. Each is listed in every step until it is answered.
    pub reads: Vec<(MemberName, MemberRead)>,
    /// The events to publish.
    pub events: Vec<RolloutEvent>,
    /// The status.
    pub progress: Progress,
    /// When to step again, if nothing changes before.
    pub wake: Option<Timestamp>,
}

/// A live read in a member, whose answer a later step gets in its input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MemberRead {
    /// These copies, for [`Stores::diff`].
    Copies(Vec<ObjectKey>),
    /// The copies of this forward source, for [`Stores::held_value`].
    HeldValue(ObjectKey),
    /// Whether the member answers and the watches of these workloads are current, for
    /// [`RolloutMember::confirmed_at`].
    Freshness(Vec<ObjectKey>),
    /// The query of a check, for [`RolloutMember::samples`].
    Metric(MetricQuery),
}

/// A workload to restart.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RestartRequest {
    /// Where it is.
    pub member: MemberName,
    /// The workload.
    pub workload: ObjectKey,
    /// The value for its pod template's annotation.
    pub stamp: String,
    /// The objects of its configuration that changed.
    pub causes: Vec<ObjectKey>,
}

/// A pod that keeps its StatefulSet from recovering.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct PodDeletion {
    /// Where it is.
    pub member: MemberName,
    /// The pod.
    pub pod: ObjectKey,
    /// The version at which it was seen never to have been ready.
    pub version: ResourceVersion,
}

/// An event on the Propagation.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RolloutEvent {
    /// Its type is `Warning`.
    pub warning: bool,
    /// Its reason.
    pub reason: Reason,
    /// Its message.
    pub message: String,
    /// The rollout came to rest: `completed`, `rolled_back` or `paused`.
    pub outcome: Option<&'static str>,
}

/// A step that is being worked out.
pub(super) struct Stepper<'a> {
    pub(super) state: &'a mut State,
    pub(super) input: &'a StepInput<'a>,
    pub(super) stores: &'a dyn Stores,
    pub(super) clock: Clock,
    pub(super) output: StepOutput,
    pub(super) assessments: BTreeMap<MemberName, Assessment>,
    /// [`State::open_values`], once the forward sources have been followed.
    pub(super) open: Vec<ObjectKey>,
    pub(super) checks: BTreeMap<MemberName, Vec<CheckResult>>,
    /// The members with more consumers than their records can take.
    pub(super) oversized: BTreeSet<MemberName>,
    /// The windows of each stage, and whether they are closed, once one of its members has asked.
    pub(super) windows: Vec<(Windows, OnceCell<bool>)>,
    /// A check or a window that cannot be used. No revision goes further until it is fixed.
    pub(super) invalid: Option<Problem>,
}

/// Advances `state`. Repeated with the same input, it soon reaches a fixed point.
pub fn step(state: &mut State, input: &StepInput, stores: &dyn Stores) -> StepOutput {
    let placed: HashSet<_> = input.members.iter().map(|member| &member.name).collect();
    state.members.retain(|name, _| placed.contains(name));
    let windows = input.spec.stages.iter().map(|stage| Windows::new(&stage.windows));
    let mut this = Stepper {
        state,
        input,
        stores,
        clock: Clock { now: input.now, wake: None.into() },
        output: StepOutput::default(),
        assessments: BTreeMap::new(),
        open: Vec::new(),
        checks: BTreeMap::new(),
        oversized: BTreeSet::new(),
        windows: windows.chain([Windows::default()]).map(|it| (it, OnceCell::new())).collect(),
        invalid: None,
    };
    this.invalid = invalid_check(input).or_else(|| this.invalid_windows());

    // Members are judged first, since `holds` speaks of what they were due before this step.
    input.members.iter().for_each(|member| this.judge(member));
    input.members.iter().for_each(|member| this.judge_checks(member));
    this.run_command();
    let value_waits = this.follow_values();
    this.choose_revision();
    let wait = this.move_revision();
    for member in input.members {
        this.deliver(member);
        this.restart_consumers(member);
    }
    this.state.trim(input.spec);
    this.trim_profiles();
    this.report(wait);
    this.report_values(&value_waits);
    this.report_held_removal();
    StepOutput { wake: this.clock.wake.get(), ..this.output }
}

impl Stepper<'_> {
    fn trim_profiles(&mut self) {
        if self.state.profiles.is_empty() {
            return;
        }
        let mut profiles = std::mem::take(&mut self.state.profiles);
        let latest = self.input.latest.values().filter_map(LatestValue::value);
        let revisions = self.state.kept().chain(&self.input.newest);
        let used: HashSet<_> = revisions.chain(self.state.kept_values()).chain(latest).collect();
        profiles.retain(|name| self.state.members.contains_key(name), |name| used.contains(name));
        self.state.profiles = profiles;
    }

    /// Runs `work` on a member's record, which is out of the state meanwhile.
    pub(super) fn with_record<T>(
        &mut self,
        member: &RolloutMember,
        work: impl FnOnce(&mut Self, &mut MemberRecord) -> T,
    ) -> T {
        let mut record = self.state.members.remove(&member.name).unwrap_or_default();
        let result = work(self, &mut record);
        self.state.members.insert(member.name.clone(), record);
        result
    }

    pub(super) fn health(&self, member: &RolloutMember) -> &MemberHealth {
        self.assessments.get(&member.name).map_or(&MemberHealth::Writing, |it| &it.health)
    }

    /// Assigns `revision` to `member`, and starts its analysis afresh.
    pub(super) fn assign(&mut self, member: &RolloutMember, revision: &Revision) {
        self.with_record(member, |this, record| this.start_copy_analysis(member, record));
        self.with_record(member, |this, record| record.start_analysis(revision, this.clock.now));
        self.assessments.remove(&member.name);
        self.checks.remove(&member.name);
        // A member that needs no write would otherwise give no cause for another step.
        self.clock.step_again();
    }

    /// Whether a freshness check of `member` succeeded at `since` or later. If not, it asks for one.
    /// A member or a watch that has only just gone silent still looks as it last did.
    pub(super) fn is_confirmed(&mut self, member: &RolloutMember, since: Timestamp) -> bool {
        if member.confirmed_at.is_some_and(|at| at >= since) {
            return true;
        }
        let consumers =
            self.state.members.get(&member.name).into_iter().flat_map(|it| &it.consumers);
        let judges = consumers.filter(|it| it.judges || !it.values.is_empty());
        let workloads = judges.map(|it| it.workload.clone()).collect();
        self.read(member, MemberRead::Freshness(workloads));
        false
    }

    pub(super) fn read(&mut self, member: &RolloutMember, read: MemberRead) {
        self.output.reads.push((member.name.clone(), read));
    }

    pub(super) fn is_skipped(&self, member: &RolloutMember) -> bool {
        let Some(assigned) = &self.state.assigned else { return false };
        self.input.commands.listed(SKIP, assigned.as_str()).any(|name| name == member.name.as_str())
    }

    pub(super) fn emit(&mut self, warning: bool, reason: Reason, message: String) {
        self.output.events.push(RolloutEvent { warning, reason, message, outcome: None });
    }

    /// Keeps `problem` in the status until the next change, and emits one event for it.
    pub(super) fn note(&mut self, problem: Problem) {
        if self.state.notes.len() < MAX_NOTES && !self.state.notes.contains(&problem) {
            self.emit(true, problem.reason.clone(), super::report::describe(&problem));
            self.state.notes.push(problem);
        }
    }
}
